"""Adding profiles up."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from typing import Any, TypeVar

from guardcache.profiling import model
from guardcache.profiling.model import (
    Advice,
    CacheProfile,
    Cause,
    EntryProfile,
    GuardProfile,
    Snapshot,
    Timeline,
)

T = TypeVar("T")

_OTHERS = CacheProfile(name="other caches", kind="cache", file="", line=0, instances=0)


def merge_snapshots(snapshots: Sequence[Snapshot]) -> Snapshot:
    """The sum. Where rows look alike, the nth of one snapshot joins the nth of another."""
    rows = chain.from_iterable(_numbered(snapshot.caches) for snapshot in snapshots)
    groups = grouped(rows, lambda row: (row[0], identity_of(row[1])))
    return Snapshot(
        limit_caches([merge_caches([cache for _, cache in group]) for group in groups]),
        seconds=max((snapshot.seconds for snapshot in snapshots), default=0.0),
        processes=sum(snapshot.processes for snapshot in snapshots) or 1,
        left_out=tuple(dict.fromkeys(kind for each in snapshots for kind in each.left_out)),
    )


def limit_caches(caches: Sequence[CacheProfile]) -> tuple[CacheProfile, ...]:
    """At most `MAX_CACHES` rows with the same totals: the least used become "other caches"."""
    if len(caches) <= model.MAX_CACHES:
        return tuple(caches)
    named = [n for n, cache in enumerate(caches) if identity_of(cache) != identity_of(_OTHERS)]
    kept = set(sorted(named, key=lambda n: -caches[n].calls)[: model.MAX_CACHES - 1])
    rest = merge_caches([_OTHERS, *(cache for n, cache in enumerate(caches) if n not in kept)])
    # Code and advice mean nothing without the function that they are about.
    others = dataclasses.replace(rest, source=None, entries=(), capacities=(), what_ifs=())
    return (*(caches[n] for n in sorted(kept)), others)


def merge_caches(caches: Sequence[CacheProfile]) -> CacheProfile:
    """The sum of one row or more, under the name of the first."""
    if len(caches) == 1:
        return caches[0]
    breaks = dict.fromkeys((each for cache in caches for each in cache.breaks), 0.0)
    for each, seconds in chain.from_iterable(cache.break_seconds for cache in caches):
        breaks[each] = breaks.get(each, 0.0) + seconds
    kept = list(breaks)[: model.MAX_BREAKS]
    return dataclasses.replace(
        caches[0],
        source=_first(cache.source for cache in caches),
        **_sums(caches, "instances", "hits", "misses", "fallbacks", "evictions", "invalidations"),
        **_sums(caches, "lookup_seconds", "compile_seconds", "fallback_seconds"),
        **_sums(caches, "graph_seconds", "plain_seconds"),
        timeline=_merge_timelines([cache.timeline for cache in caches]),
        causes=_merge_causes(each for cache in caches for each in cache.causes),
        guards=_merge_guards(each for cache in caches for each in cache.guards),
        entries=_merge_entries(each for cache in caches for each in cache.entries),
        breaks=tuple(kept),
        break_seconds=tuple((each, breaks[each]) for each in kept if breaks[each]),
        capacities=_merge_capacities(caches),
        what_ifs=_merge_advice(each for cache in caches for each in cache.what_ifs),
    )


def identity_of(cache: CacheProfile) -> Hashable:
    return cache.kind, cache.name, cache.file, cache.line, cache.max_entries


def _numbered(caches: Iterable[CacheProfile]) -> Iterator[tuple[int, CacheProfile]]:
    seen: Counter[Hashable] = Counter()
    for cache in caches:
        seen[identity_of(cache)] += 1
        yield seen[identity_of(cache)], cache


def _merge_timelines(timelines: Sequence[Timeline]) -> Timeline:
    period = max(timeline.period_seconds for timeline in timelines)
    sums: defaultdict[int, tuple[int, int, int]] = defaultdict(lambda: (0, 0, 0))
    for timeline in timelines:
        ratio = round(period / timeline.period_seconds)
        for n, (hits, misses, fallbacks) in enumerate(timeline.counts):
            before = sums[n // ratio]
            sums[n // ratio] = (before[0] + hits, before[1] + misses, before[2] + fallbacks)
    return Timeline(period, tuple(sums.values()))


def _merge_capacities(caches: Sequence[CacheProfile]) -> tuple[tuple[int, int], ...]:
    if not any(cache.capacities for cache in caches):
        return ()
    rises: Counter[int] = Counter()
    for cache in caches:
        before = 0
        for size, hits in cache.capacities or [(1, cache.hits)]:
            rises[size] += hits - before
            before = hits
    sizes = sorted(size for size, rise in rises.items() if rise or size == 1)
    return tuple(zip(sizes, accumulate(rises[size] for size in sizes), strict=True))


def _merge_causes(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    groups = grouped(causes, lambda cause: (cause.example.cause, cause.example.expression))
    sums = [Cause(sum(cause.count for cause in group), group[-1].example) for group in groups]
    return tuple(sorted(sums, key=lambda cause: -cause.count)[: model.MAX_CAUSES])


def _merge_guards(guards: Iterable[GuardProfile]) -> tuple[GuardProfile, ...]:
    sums = [
        GuardProfile(
            group[0].text,
            origin=_first(guard.origin for guard in group),
            **_sums(group, "passes", "failures"),
            # This is the time of one check, which noise can only lengthen.
            seconds=min((g.seconds for g in group if g.seconds is not None), default=None),
        )
        for group in grouped(guards, lambda guard: guard.text)
    ]
    sums.sort(key=lambda guard: (-guard.failures, -guard.passes * (guard.seconds or 0.0)))
    return tuple(sums[: model.MAX_GUARDS])


def _merge_entries(entries: Iterable[EntryProfile]) -> tuple[EntryProfile, ...]:
    sums = [
        dataclasses.replace(
            group[0],
            **_sums(group, "hits", "compilations"),
            is_fallback=all(entry.is_fallback for entry in group),
            sir=_first(entry.sir for entry in group),
            operators=_first(entry.operators for entry in group),
        )
        for group in grouped(entries, lambda entry: (entry.guards, entry.resumes_at))
    ]
    return tuple(sorted(sums, key=lambda entry: -entry.hits)[: model.MAX_ENTRIES])


def _merge_advice(advice: Iterable[Advice]) -> tuple[Advice, ...]:
    sums = [
        dataclasses.replace(group[0], gained_hits=sum(each.gained_hits for each in group))
        for group in grouped(advice, lambda each: (each.subjects, each.change))
    ]
    return tuple(sorted(sums, key=lambda each: -each.gained_hits)[: model.MAX_ADVICE])


def _sums(rows: Sequence[object], *fields: str) -> dict[str, Any]:
    """A sum is unknown if any of its terms is."""
    columns = {field: [getattr(row, field) for row in rows] for field in fields}
    return {field: None if None in terms else sum(terms) for field, terms in columns.items()}


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    groups: defaultdict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)
