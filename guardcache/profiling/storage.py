"""A profile as JSON, in the format of docs/profiling.md.

Every field is spelled out, so that a change to the model cannot change the format by accident.
"""

import errno
import json
import math
import os
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, get_args

from guardcache._errors import LoadError
from guardcache._support.files import write_text
from guardcache.core.records import Break, Miss
from guardcache.profiling.document import Value, or_none, parse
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
from guardcache.profiling.others import KINDS

FORMAT = "guardcache-profile"
VERSION = 2  # which adds the kinds of other libraries, and null for what they do not tell
MAX_BYTES = 128 << 20

_TOO_LARGE = f"larger than {MAX_BYTES >> 20} MiB"
_OUTCOMES = ("hits", "misses", "fallbacks")

# Fields that are stored just as the model has them, each with the method that reads it.
_Fields = dict[str, Callable[[Value], Any]]
_IDENTITY: _Fields = {
    "name": Value.text,
    "kind": lambda kind: kind.one_of(get_args(Kind)),
    "file": Value.text,
    "line": Value.count,
    "max_entries": or_none(Value.positive),
    "instances": Value.positive,
}
_TOTALS: _Fields = {
    **dict.fromkeys(_OUTCOMES, Value.count),
    **dict.fromkeys(("evictions", "invalidations"), or_none(Value.count)),
    "lookup_seconds": or_none(Value.seconds),
    **dict.fromkeys(("compile_seconds", "fallback_seconds"), Value.seconds),
    **dict.fromkeys(("graph_seconds", "plain_seconds"), Value.seconds),
}
_MISS: _Fields = {
    "cause": Value.text,
    **dict.fromkeys(("expression", "expected", "actual"), or_none(Value.text)),
    **dict.fromkeys(("guard_origin", "guard_made_at"), or_none(Value.text)),
    **dict.fromkeys(("called_from", "resumes_at"), or_none(Value.text)),
}
_GUARD: _Fields = {
    "text": Value.text,
    "origin": or_none(Value.text),
    "passes": Value.count,
    "failures": Value.count,
    "seconds": or_none(Value.seconds),
}
_ENTRY: _Fields = {
    "hits": Value.count,
    "compilations": Value.count,
    "is_fallback": Value.flag,
    "resumes_at": or_none(Value.text),
    "guards": Value.texts,
    "sir": or_none(Value.text),
    "operators": or_none(Value.count),
}
_BREAK: _Fields = {"file": Value.text, "line": Value.count, "reason": Value.text}
_OPTIONAL = {"graph_seconds": 0, "plain_seconds": 0, "operators": None}  # with their defaults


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
    # Older releases can read a profile that needs nothing of version 2.
    is_new = any(c.kind in KINDS or c.lookup_seconds is None for c in snapshot.caches)
    document = {
        "format": FORMAT,
        "version": VERSION if is_new else 1,
        "seconds": snapshot.seconds,
        "processes": snapshot.processes,
        "calls": snapshot.calls,
        "hit_rate": snapshot.hit_rate,
        "caches": [_write_cache(cache) for cache in snapshot.caches],
    } | ({"left_out": snapshot.left_out} if snapshot.left_out else {})
    return json.dumps(document, separators=(",", ":"), allow_nan=False) + "\n"


def loads(data: str | bytes) -> Snapshot:
    document = parse(data)
    if type(document) is not dict or document.get("format") != FORMAT:
        raise LoadError(f'it is not a profile: it has no "format": "{FORMAT}"')
    top = Value(document, "")
    if (version := top["version"].positive()) > VERSION:
        raise LoadError(
            f"it has version {version} of the format, which is newer than this guardcache "
            f"reads ({VERSION}): upgrade guardcache"
        )
    return Snapshot(
        caches=tuple(map(_read_cache, top["caches"].items())),
        seconds=top["seconds"].seconds(),
        processes=top["processes"].positive(),
        left_out=tuple(str(each.one_of(KINDS)) for each in top.get("left_out", []).items()),
    )


def _write(record: object, fields: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(record, name) for name in fields}


def _read(record: Value, fields: _Fields) -> dict[str, Any]:
    return {
        name: read(record.get(name, _OPTIONAL[name]) if name in _OPTIONAL else record[name])
        for name, read in fields.items()
    }


def _write_cache(cache: CacheProfile) -> dict[str, Any]:
    seconds = dict(cache.break_seconds)
    return {
        **_write(cache, _IDENTITY),
        "calls": cache.calls,
        "hit_rate": cache.hit_rate,
        **_write(cache, _TOTALS),
        "timeline": {
            "period_seconds": cache.timeline.period_seconds,
            "periods": [dict(zip(_OUTCOMES, each, strict=True)) for each in cache.timeline.counts],
        },
        "causes": [{"count": each.count, **_write(each.example, _MISS)} for each in cache.causes],
        "guards": [_write(guard, _GUARD) for guard in cache.guards],
        "entries": [_write(entry, _ENTRY) for entry in cache.entries],
        "breaks": [
            _write(b, _BREAK) | {"plain_seconds": seconds.get(b, 0.0)} for b in cache.breaks
        ],
        "capacities": [{"max_entries": size, "hits": hits} for size, hits in cache.capacities],
        "what_ifs": [_write(a, ("subjects", "change", "gained_hits")) for a in cache.what_ifs],
        "source": cache.source,
    }


def _read_cache(cache: Value) -> CacheProfile:
    hits, misses, fallbacks = _read_counts(cache)
    what_ifs = cache["what_ifs"].items()[:MAX_ADVICE]  # `advice` compares each with every other
    breaks = [
        (Break(**_read(each, _BREAK)), each.get("plain_seconds", 0).seconds())
        for each in cache["breaks"].items()
    ]
    return CacheProfile(
        **_read(cache, _IDENTITY | _TOTALS),
        source=or_none(Value.text)(cache["source"]),
        timeline=_read_timeline(cache["timeline"]),
        causes=tuple(map(_read_cause, cache["causes"].items())),
        guards=tuple(GuardProfile(**_read(each, _GUARD)) for each in cache["guards"].items()),
        entries=tuple(EntryProfile(**_read(each, _ENTRY)) for each in cache["entries"].items()),
        breaks=tuple(each for each, _ in breaks),
        break_seconds=tuple((each, seconds) for each, seconds in breaks if seconds),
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
    return Cause(cause["count"].positive(), Miss(**_read(cause, _MISS)))


def _read_capacities(curve: Value, hits: int, calls: int) -> tuple[tuple[int, int], ...]:
    steps = curve.items()
    sizes = [step["max_entries"].positive() for step in steps]
    if steps:
        if sizes[0] != 1 or any(a >= b for a, b in pairwise(sizes)):
            raise LoadError(f"the max_entries of {curve.place} must start at 1 and rise")
        steps[-1]["hits"].count(least=hits, most=calls)  # no limit can beat having none
    return tuple(zip(sizes, [step["hits"].count(most=calls) for step in steps], strict=True))


def _read_advice(advice: Value, most: int) -> Advice:
    gained_hits = advice["gained_hits"].count(most=most)
    return Advice(advice["subjects"].texts(), advice["change"].text(), gained_hits)
