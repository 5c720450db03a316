"""What a profile does when a cache misses, gains an entry or loses one."""

from __future__ import annotations

import functools
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

from guardcache._support.forks import on_fork_in_child
from guardcache.core import CodeCache, Frame
from guardcache.core.atomic import while_holding
from guardcache.core.history.recorder import Lane, Recorder
from guardcache.core.records import Break, CheckFacts, Fact, Miss
from guardcache.profiling import model
from guardcache.profiling.call_class import TrackedClass
from guardcache.profiling.rehearsal import Rehearsals
from guardcache.profiling.replay import MissedCall, Replay

REMEMBERED_CLASSES = 4096  # in a lane, besides those that have an entry
_MAX_LANES = 256
_MAX_THREADS = 256

# One for all trackers, since a finalizer that runs under one could otherwise wait for another.
_lock = threading.RLock()

on_fork_in_child(_lock._at_fork_reinit)  # type: ignore[attr-defined]

_F = TypeVar("_F", bound=Callable[..., Any])


def exclusive(method: _F) -> _F:
    """Run it while no other thread is in such a method."""

    @functools.wraps(method)
    def locked(*args: Any) -> Any:
        return while_holding(_lock, method, *args)

    return cast(_F, locked)


class Tracker(Recorder):
    """All that one profile knows of one cache, with the parts after its graph breaks."""

    def __init__(self, started: int, cache: CodeCache) -> None:
        super().__init__(started, cache.max_entries)
        self.cache = weakref.ref(cache)
        self.owner, self.max_entries = cache._journal.owner, cache.max_entries
        self.lanes: dict[Hashable, TrackedLane] = {}
        self.replay = Replay(min(self.max_entries or REMEMBERED_CLASSES, 2**20))
        self.causes: dict[tuple[str, str | None], model.Cause] = {}
        self.failures: Counter[tuple[str, str | None]] = Counter()  # by text and origin
        self.breaks = dict.fromkeys(cache._history()[0][-model.MAX_BREAKS :])
        self.retired: list[TrackedClass] = []
        self.specs: dict[str, Any] = {}
        self.sirs_kept = 0

    def lane_for(self, cache: CodeCache) -> TrackedLane | None:
        """`cache` is the whole, or a part of it."""
        key = cache._part_key
        if key not in self.lanes and (key is None or len(self.lanes) < _MAX_LANES):
            self.lanes[key] = TrackedLane(self, key is None, key[0] if key else None)
            self.lanes[key].start_warm(cache)
        return self.lanes.get(key)

    @exclusive
    def compiled(self, seconds: float, graphs: int) -> None:
        self.compile_seconds += seconds
        self.is_graphless &= not graphs

    def broke(self, found: Break) -> None:
        if len(self.breaks) < model.MAX_BREAKS:
            self.breaks[found] = None

    @exclusive
    def emptied(self, invalidations: int) -> None:
        self.invalidations += invalidations
        self.replay.restart()
        for lane in list(self.lanes.values()):
            lane.retire(list(lane.classes.values()))

    def dismantle(self) -> None:
        """Undo its cycles, which could wait long for a full collection."""
        self.emptied(0)
        for lane in self.lanes.values():
            lane.dismantle()
        self.lanes, self.retired = {}, []

    def count_cause(self, miss: Miss, amount: int) -> None:
        key = miss.cause, miss.expression
        if key not in self.causes and len(self.causes) >= 4 * model.MAX_CAUSES:
            key, miss = (miss.cause, None), Miss(miss.cause, called_from=miss.called_from)
        earlier = self.causes.get(key, model.Cause(0, miss))
        self.causes[key] = model.Cause(
            earlier.count + amount, miss if amount > 0 else earlier.example
        )

    def count_failure(self, check: CheckFacts) -> None:
        if len(self.failures) >= 2 * model.MAX_GUARDS:
            self.failures = Counter(dict(self.failures.most_common(model.MAX_GUARDS)))
        self.failures[check.text, check.made_at] += 1


class _OpenMiss(NamedTuple):
    """One that no entry has answered yet."""

    miss: Miss
    call: MissedCall
    since: float


class TrackedLane(Lane):
    """The cache calls its methods, which are named for what happened."""

    def __init__(self, tracker: Tracker, is_whole: bool, place: str | None) -> None:
        self.place = place
        self.classes: dict[int, TrackedClass] = {}
        self._first: TrackedClass | None = None
        self._open: dict[int, _OpenMiss] = {}  # by thread
        self._entry_count = 0
        self._ghosts: dict[int, object] = {}
        self._rehearsals = {False: Rehearsals(False), True: Rehearsals(True)}

    def start_warm(self, cache: CodeCache) -> None:
        """Another limit would have kept more, or fewer, of the entries from before the profile."""
        self._ghosts = cache._journal.ghosts()
        for fingerprint in self._ghosts:
            self.classes[fingerprint] = TrackedClass(self, fingerprint)
            self.note_use(self.classes[fingerprint])
        self.take_recent()  # their checks are unknown, so they cannot be replayed
        entries = cache._describe_entries(REMEMBERED_CLASSES)
        self._entry_count = len(entries)
        for described in entries:
            self.note_use(self.classify(*described))

    @exclusive
    def classify(
        self, fingerprint: int, checks: tuple[CheckFacts, ...], is_fallback: bool
    ) -> TrackedClass:
        if fingerprint not in self.classes:
            room = REMEMBERED_CLASSES + self._entry_count
            if len(self.classes) > room + room // 8:
                self.retire(self.by_last_use()[:-room])
            self.classes[fingerprint] = TrackedClass(self, fingerprint)
        found = self.classes[fingerprint]
        if not found.checks:
            found.describe(checks, is_fallback, self._first)
            self._first = self._first or found
        return found

    def retire(self, classes: list[TrackedClass]) -> None:
        """They will not be known again. The most used ones stay for the report."""
        tracker = self.recorder
        for each in classes:
            self.forget(each)
            if self.classes.pop(each.fingerprint, None) is each:
                tracker.retired.append(each)
        if len(tracker.retired) > 2 * model.MAX_ENTRIES:
            tracker.retired = sorted(tracker.retired, key=lambda c: -c.hits)[: model.MAX_ENTRIES]

    def dismantle(self) -> None:
        self._first, self._open = None, {}

    @exclusive
    def missed(self, miss: Miss, failed: CheckFacts | None, starts_call: bool) -> None:
        tracker = self.recorder
        if self.is_whole:
            self.note_miss(None)
        if starts_call:
            tracker.count_cause(miss, 1)
        if failed is not None:
            tracker.count_failure(failed)
        call = MissedCall(starts_call, _blame(miss, failed))
        tracker.replay.add(self.take_recent(), call)
        if len(self._open) > _MAX_THREADS:
            self._open.clear()
        self._open[threading.get_ident()] = _OpenMiss(miss, call, time.perf_counter())

    @exclusive
    def retracted(self) -> None:
        if opened := self._open.pop(threading.get_ident(), None):
            self.recorder.count_cause(opened.miss, -1)
            opened.call.blamed = None

    def added(
        self, added: TrackedClass, miss: Miss | None, detail: object, evictions: int, entries: int
    ) -> None:
        """`miss` is the one that the entry answers, with its final cause."""
        self._count_entry(added, miss, evictions, entries)
        added.keep_sir(detail)

    @exclusive
    def _count_entry(
        self, added: TrackedClass, miss: Miss | None, evictions: int, entries: int
    ) -> None:
        tracker = self.recorder
        added.compilations += 1
        tracker.evictions += evictions if self.is_whole else 0
        self._entry_count = entries
        opened = self._open.get(threading.get_ident())
        if opened is None or miss is None:
            self.note_use(added)
        else:
            self._answer(opened.call, added)
            if opened.call.starts_call and miss is not opened.miss:
                tracker.count_cause(opened.miss, -1)
                tracker.count_cause(miss, 1)
            if tracker.owner.kind == "cache":  # its user compiles between lookup and insert
                tracker.compile_seconds += time.perf_counter() - opened.since

    def handled(self, frame: Frame, handler: Any, cache: CodeCache) -> None:
        """A dispatcher's handler has dealt with this thread's miss, with or without an entry."""
        opened = self._open.pop(threading.get_ident(), None)
        self.recorder.specs = getattr(handler, "array_specs", {})
        if opened is None or not hasattr(handler, "rehearse"):
            return
        call = opened.call
        if call.served is None:  # `jit` has stopped translating, just when advice is most wanted
            described = self._rehearsals[False].describe(frame, handler, cache)
            if described is not None:
                self._answer(call, self.classify(*described))
        if handler.dynamic is False:
            call.widened = self._rehearsals[True].describe(frame, handler, cache)
            if call.served is not None:
                call.served.widened = call.widened

    @exclusive
    def died(self, classes: tuple[TrackedClass, ...]) -> None:
        """An entry's object has. `classes` are what the entry was known as, in any lane."""
        self.recorder.invalidations += self.is_whole
        self.retire([each for each in classes if each.lane is self])

    @exclusive
    def _answer(self, call: MissedCall, served: TrackedClass) -> None:
        self.recorder.replay.add(self.take_recent())
        self.note_miss(served)
        call.served = served


def _blame(miss: Miss, failed: CheckFacts | None) -> Fact | None:
    """The fact of the failed check that the miss speaks of."""
    if failed is None:
        return None
    named = (f for f in failed.facts if any(path.text == miss.expression for path in f.paths))
    return next(named, next(iter(failed.facts), None))
