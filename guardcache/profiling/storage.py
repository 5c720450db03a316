"""A profile as JSON, in the format of docs/profiling.md.

Every field is spelled out, so that a change to the model cannot change the format by accident.
"""

import errno
import json
import math
import os
from itertools import pairwise
from typing import Any, cast, get_args

from guardcache._errors import LoadError
from guardcache.core.records import Break, Miss
from guardcache.profiling.document import Value, parse
from guardcache.profiling.files import write_text
from guardcache.profiling.model import (
    MAX_ADVICE,
    SHORTEST_PERIOD,
    Advice,
    CacheProfile,
    Cause,
    EntryProfile,
    GuardProfile,
    Kind,
    Snapshot,
    Timeline,
)

FORMAT = "guardcache-profile"
VERSION = 1
MAX_BYTES = 128 << 20

_TOO_LARGE = f"larger than {MAX_BYTES >> 20} MiB"


def write(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    text = dumps(snapshot)
    if len(text) > MAX_BYTES:
        raise OSError(errno.EFBIG, f"The profile is {_TOO_LARGE}", os.fspath(path))
    write_text(path, text)


def read(path: str | os.PathLike[str]) -> Snapshot:
    name = os.fsdecode(path)
    with open(name, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise LoadError(f"it is {_TOO_LARGE}")
        return loads(data)
    except LoadError as error:
        raise LoadError(f"cannot read {name!r}: {error}") from None


def dumps(snapshot: Snapshot) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "seconds": snapshot.seconds,
        "processes": snapshot.processes,
        "calls": snapshot.calls,
        "hit_rate": snapshot.hit_rate,
        "caches": [_write_cache(cache) for cache in snapshot.caches],
    }
    return json.dumps(document, separators=(",", ":"), allow_nan=False) + "\n"


def loads(data: str | bytes) -> Snapshot:
    document = parse(data)
    if type(document) is not dict or document.get("format") != FORMAT:
        raise LoadError(f'it is not a profile: it has no "format": "{FORMAT}"')
    top = Value(document, "")
    if (version := top["version"].count(least=1)) > VERSION:
        raise LoadError(
            f"it has version {version} of the format, which is newer than this guardcache "
            f"reads ({VERSION}): upgrade guardcache"
        )
    return Snapshot(
        caches=tuple(map(_read_cache, top["caches"].items())),
        seconds=top["seconds"].seconds(),
        processes=top["processes"].count(least=1),
    )


def _write_cache(cache: CacheProfile) -> dict[str, Any]:
    return {
        "name": cache.name,
        "kind": cache.kind,
        "file": cache.file,
        "line": cache.line,
        "max_entries": cache.max_entries,
        "instances": cache.instances,
        "calls": cache.calls,
        "hit_rate": cache.hit_rate,
        "hits": cache.hits,
        "misses": cache.misses,
        "fallbacks": cache.fallbacks,
        "evictions": cache.evictions,
        "invalidations": cache.invalidations,
        "lookup_seconds": cache.lookup_seconds,
        "compile_seconds": cache.compile_seconds,
        "fallback_seconds": cache.fallback_seconds,
        "timeline": {
            "period_seconds": cache.timeline.period_seconds,
            "periods": [
                {"hits": hits, "misses": misses, "fallbacks": fallbacks}
                for hits, misses, fallbacks in cache.timeline.counts
            ],
        },
        "causes": [_write_cause(cause) for cause in cache.causes],
        "guards": [_write_guard(guard) for guard in cache.guards],
        "entries": [_write_entry(entry) for entry in cache.entries],
        "breaks": [{"file": b.file, "line": b.line, "reason": b.reason} for b in cache.breaks],
        "capacities": [{"max_entries": size, "hits": hits} for size, hits in cache.capacities],
        "what_ifs": [
            {"subjects": each.subjects, "change": each.change, "gained_hits": each.gained_hits}
            for each in cache.what_ifs
        ],
        "source": cache.source,
    }


def _write_cause(cause: Cause) -> dict[str, Any]:
    miss = cause.example
    return {
        "count": cause.count,
        "cause": miss.cause,
        "expression": miss.expression,
        "expected": miss.expected,
        "actual": miss.actual,
        "guard_origin": miss.guard_origin,
        "guard_made_at": miss.guard_made_at,
        "called_from": miss.called_from,
        "resumes_at": miss.resumes_at,
    }


def _write_guard(guard: GuardProfile) -> dict[str, Any]:
    return {
        "text": guard.text,
        "origin": guard.origin,
        "passes": guard.passes,
        "failures": guard.failures,
        "seconds": guard.seconds,
    }


def _write_entry(entry: EntryProfile) -> dict[str, Any]:
    return {
        "hits": entry.hits,
        "compilations": entry.compilations,
        "is_fallback": entry.is_fallback,
        "resumes_at": entry.resumes_at,
        "guards": entry.guards,
        "sir": entry.sir,
    }


def _read_cache(cache: Value) -> CacheProfile:
    if cache["kind"].data not in get_args(Kind):
        cache["kind"].refuse(f"one of {', '.join(get_args(Kind))}")
    hits, misses, fallbacks = _read_counts(cache)
    limit = cache["max_entries"]
    what_ifs = cache["what_ifs"].items()[:MAX_ADVICE]  # `advice` compares each with every other
    return CacheProfile(
        name=cache["name"].text(),
        kind=cast(Kind, cache["kind"].data),
        file=cache["file"].text(),
        line=cache["line"].count(),
        source=cache["source"].text_or_none(),
        max_entries=None if limit.data is None else limit.count(least=1),
        instances=cache["instances"].count(least=1),
        hits=hits,
        misses=misses,
        fallbacks=fallbacks,
        evictions=cache["evictions"].count(),
        invalidations=cache["invalidations"].count(),
        lookup_seconds=cache["lookup_seconds"].seconds(),
        compile_seconds=cache["compile_seconds"].seconds(),
        fallback_seconds=cache["fallback_seconds"].seconds(),
        timeline=_read_timeline(cache["timeline"]),
        causes=tuple(map(_read_cause, cache["causes"].items())),
        guards=tuple(map(_read_guard, cache["guards"].items())),
        entries=tuple(map(_read_entry, cache["entries"].items())),
        breaks=tuple(map(_read_break, cache["breaks"].items())),
        capacities=_read_capacities(cache["capacities"], hits, hits + misses + fallbacks),
        what_ifs=tuple(_read_advice(a, misses + fallbacks) for a in what_ifs),
    )


def _read_counts(counts: Value) -> tuple[int, int, int]:
    return counts["hits"].count(), counts["misses"].count(), counts["fallbacks"].count()


def _read_timeline(timeline: Value) -> Timeline:
    period = timeline["period_seconds"].seconds()
    if period < SHORTEST_PERIOD or math.frexp(period)[0] != 0.5:
        timeline["period_seconds"].refuse(f"a power of two, from {SHORTEST_PERIOD} up")
    return Timeline(period, tuple(map(_read_counts, timeline["periods"].items())))


def _read_cause(cause: Value) -> Cause:
    example = Miss(
        cause=cause["cause"].text(),
        expression=cause["expression"].text_or_none(),
        expected=cause["expected"].text_or_none(),
        actual=cause["actual"].text_or_none(),
        guard_origin=cause["guard_origin"].text_or_none(),
        guard_made_at=cause["guard_made_at"].text_or_none(),
        called_from=cause["called_from"].text_or_none(),
        resumes_at=cause["resumes_at"].text_or_none(),
    )
    return Cause(cause["count"].count(least=1), example)


def _read_guard(guard: Value) -> GuardProfile:
    return GuardProfile(
        text=guard["text"].text(),
        origin=guard["origin"].text_or_none(),
        passes=guard["passes"].count(),
        failures=guard["failures"].count(),
        seconds=None if guard["seconds"].data is None else guard["seconds"].seconds(),
    )


def _read_entry(entry: Value) -> EntryProfile:
    return EntryProfile(
        guards=tuple(guard.text() for guard in entry["guards"].items()),
        hits=entry["hits"].count(),
        compilations=entry["compilations"].count(),
        is_fallback=entry["is_fallback"].flag(),
        sir=entry["sir"].text_or_none(),
        resumes_at=entry["resumes_at"].text_or_none(),
    )


def _read_break(place: Value) -> Break:
    return Break(place["file"].text(), place["line"].count(), place["reason"].text())


def _read_capacities(curve: Value, hits: int, calls: int) -> tuple[tuple[int, int], ...]:
    steps = curve.items()
    sizes = [step["max_entries"].count(least=1) for step in steps]
    if steps:
        if sizes[0] != 1 or any(a >= b for a, b in pairwise(sizes)):
            raise LoadError(f"the max_entries of {curve.place} must start at 1 and rise")
        steps[-1]["hits"].count(least=hits, most=calls)  # no limit can beat having none
    return tuple(zip(sizes, [step["hits"].count(most=calls) for step in steps], strict=True))


def _read_advice(advice: Value, most: int) -> Advice:
    return Advice(
        subjects=tuple(subject.text() for subject in advice["subjects"].items()),
        change=advice["change"].text(),
        gained_hits=advice["gained_hits"].count(most=most),
    )
