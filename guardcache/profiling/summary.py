"""Turning what a tracker has gathered into a row of the profile."""

import inspect
import linecache
import tokenize
from collections import Counter
from itertools import accumulate
from typing import cast

from guardcache.core.history.journal import Owner
from guardcache.profiling import advice, model
from guardcache.profiling.call_class import TrackedClass
from guardcache.profiling.model import Advice, CacheProfile, EntryProfile, GuardProfile, Timeline
from guardcache.profiling.tracking import Tracker

_MAX_SOURCE_LINES = 1000


def summarize(tracker: Tracker) -> CacheProfile:
    timeline = _timeline(tracker)
    hits, misses, fallbacks = (sum(period[k] for period in timeline.counts) for k in range(3))
    remembered = [
        each for observer in tracker.observers.values() for each in observer.classes.values()
    ]
    classes = [each for each in (*tracker.retired, *remembered) if each.hits or each.compilations]
    causes = sorted((c for c in tracker.causes.values() if c.count > 0), key=lambda c: -c.count)
    owner = tracker.owner
    # If nothing in the function can be compiled, then no change to the cache would make a hit.
    can_hit = not tracker.is_graphless or hits > 0
    split = tracker.time_split()
    breaks = tuple(tracker.breaks.copy())
    row = CacheProfile(
        name=owner.name,
        kind=cast(model.Kind, owner.kind),
        file=owner.file,
        line=owner.line,
        source=_source_of(owner),
        max_entries=tracker.max_entries,
        hits=hits,
        misses=misses,
        fallbacks=fallbacks,
        evictions=tracker.evictions,
        invalidations=tracker.invalidations,
        lookup_seconds=tracker.lookup_seconds,
        compile_seconds=tracker.compile_seconds,
        fallback_seconds=tracker.fallback_seconds,
        graph_seconds=split.graph_seconds,
        plain_seconds=split.plain_seconds,
        timeline=timeline,
        causes=tuple(causes[: model.MAX_CAUSES]),
        guards=_guards(classes, tracker.failures),
        entries=_entries(classes),
        breaks=breaks,
        break_seconds=tuple((each, n) for each in breaks if (n := split.seconds_after(each))),
        capacities=_capacities(tracker, hits, hits + misses + fallbacks) if can_hit else ((1, 0),),
        what_ifs=_what_ifs(tracker, classes, misses + fallbacks) if can_hit else (),
    )
    return tracker.revise(row)


def _timeline(tracker: Tracker) -> Timeline:
    doublings, periods = tracker.timeline()
    # A call that turns out to be no hit is taken back, perhaps in a later period than it began in.
    for k in range(3):
        excess = 0
        for period in reversed(periods):
            period[k], excess = max(period[k] - excess, 0), max(excess - period[k], 0)
    return Timeline(model.SHORTEST_PERIOD * 2**doublings, tuple((h, m, f) for h, m, f in periods))


def _source_of(owner: Owner) -> str | None:
    if owner.code is None:
        return None
    lines = linecache.getlines(owner.file)[owner.line - 1 :][:_MAX_SOURCE_LINES]
    try:
        return "".join(inspect.getblock(lines)) if lines else None
    except (SyntaxError, tokenize.TokenError):  # the file has changed, or this is a lambda
        return lines[0]


def _entries(classes: list[TrackedClass]) -> tuple[EntryProfile, ...]:
    return tuple(
        EntryProfile(
            tuple(check.text for check in each.checks),
            each.hits,
            each.compilations,
            each.is_fallback,
            each.sir,
            each.observer.place,  # type: ignore[attr-defined]
            each.operators,
        )
        for each in sorted(classes, key=lambda each: -each.hits)[: model.MAX_ENTRIES]
    )


def _guards(
    classes: list[TrackedClass], failed: Counter[tuple[str, str | None]]
) -> tuple[GuardProfile, ...]:
    origins: dict[str, str | None] = {}
    passes, failures, seconds = Counter[str](), Counter[str](), dict[str, float]()
    for each in classes:
        for check in each.checks:
            origins.setdefault(check.text, check.made_at)
            passes[check.text] += each.hits
        for check, taken in zip(each.checks, each.seconds, strict=False):
            seconds[check.text] = min(taken, seconds.get(check.text, taken))
    for (text, origin), count in failed.copy().items():
        origins.setdefault(text, origin)
        failures[text] += count
    guards = [GuardProfile(t, origins[t], passes[t], failures[t], seconds.get(t)) for t in origins]
    guards.sort(key=lambda guard: (-guard.failures, -guard.passes * (guard.seconds or 0)))
    return tuple(guards[: model.MAX_GUARDS])


def _capacities(tracker: Tracker, hits: int, calls: int) -> tuple[tuple[int, int], ...]:
    """Counted from the limit that it really had, where the hits are known."""
    calls_at = {1: 0} | tracker.calls_by_distance()
    limit = tracker.max_entries or max(calls_at)
    offset = hits - sum(count for distance, count in calls_at.items() if distance <= limit)
    totals = (min(max(offset + total, 0), calls) for total in accumulate(calls_at.values()))
    first_size: dict[int, int] = {}
    for size, total in zip(calls_at, totals, strict=True):
        first_size.setdefault(total, size)
    return tuple((size, total) for total, size in first_size.items())


def _what_ifs(tracker: Tracker, classes: list[TrackedClass], missed: int) -> tuple[Advice, ...]:
    replay = tracker.replay
    replay.run_log()
    varying = {path for scenario in replay.scenarios.values() for path in scenario.subjects}
    chains = [each.checks for each in classes]
    evidence = advice.Evidence(tracker.owner.kind, chains, varying, tracker.specs, tracker.options)
    found = [
        Advice(
            tuple(path.text for path in scenario.subjects),
            tracker.change_for(scenario.subjects, evidence),
            min(replay.gain_of(scenario), missed),
        )
        for scenario in replay.scenarios.values()
        if replay.gain_of(scenario) > 0
    ]
    if replay.dynamic is not None and replay.gain_of(replay.dynamic) > 0:
        gain = min(replay.gain_of(replay.dynamic), missed)
        found.insert(0, tracker.widening(gain))
    best: dict[tuple[str, ...], Advice] = {}
    for each in sorted(found, key=lambda each: -each.gained_hits):
        best.setdefault(each.subjects, each)
    return tuple(best.values())
