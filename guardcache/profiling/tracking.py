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
from guardcache.core import CacheView, CodeCache, Frame, Handler
from guardcache.core.atomic import while_holding
from guardcache.core.history.journal import Owner
from guardcache.core.history.recorder import Observer, Recorder
from guardcache.core.records import Break, CheckFacts, Fact, Miss, Path, TimeSplit
from guardcache.profiling import advice, model
from guardcache.profiling.call_class import TrackedClass
from guardcache.profiling.prediction import Predictor
from guardcache.profiling.replay import MissedCall, Replay

REMEMBERED_CLASSES = 4096  # by one observer, besides those that have an entry
_MAX_OBSERVERS = 256
_MAX_THREADS = 256

# One for all trackers, since a finalizer that runs under one could otherwise wait for another.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


on_fork_in_child(_renew_lock)

_F = TypeVar("_F", bound=Callable[..., Any])


def exclusive(method: _F) -> _F:
    """Run it while no other thread is in such a method."""

    @functools.wraps(method)
    def locked(*args: Any) -> Any:
        return while_holding(_lock, method, *args)

    return cast(_F, locked)


class Tracker(Recorder):
    """All that one profile knows of one cache, with the parts after its graph breaks."""

    def __init__(self, started: int, owner: Owner, max_entries: int | None) -> None:
        super().__init__(started, max_entries)
        self.owner, self.max_entries = owner, max_entries
        self.observers: dict[Hashable, TrackingObserver] = {}
        self.replay = Replay(min(max_entries or REMEMBERED_CLASSES, 2**20))
        self.causes: dict[tuple[str, str | None], model.Cause] = {}
        self.failures: Counter[tuple[str, str | None]] = Counter()  # by text and origin
        self.breaks: dict[Break, None] = {}
        self.retired: list[TrackedClass] = []
        self.specs: dict[str, Any] = {}
        self.options: tuple[str, ...] = ()
        self.sirs_kept = 0

    def is_gone(self) -> bool:
        """Whether no more calls can come."""
        return False

    def detach(self) -> None:
        """Have the cache let go of the profile."""

    def time_split(self) -> TimeSplit:
        return TimeSplit(0, {})

    def change_for(self, subjects: tuple[Path, ...], evidence: advice.Evidence) -> str:
        return advice.change_for(subjects, evidence)

    def widening(self, gained_hits: int) -> model.Advice:
        """The change after which calls would have had their `widened` classes."""
        return model.Advice(("dynamic",), advice.DYNAMIC, gained_hits)

    def revise(self, row: model.CacheProfile) -> model.CacheProfile:
        """Its last word on the row that was made of it."""
        return row

    @exclusive
    def compiled(self, seconds: float, graphs: int) -> None:
        self.compile_seconds += seconds
        self.is_graphless &= not graphs

    @exclusive
    def lost(self, evictions: int, invalidations: int) -> None:
        self.evictions += evictions
        self.invalidations += invalidations

    def broke(self, found: Break) -> None:
        if len(self.breaks) < model.MAX_BREAKS:
            self.breaks[found] = None

    @exclusive
    def emptied(self, invalidations: int) -> None:
        self.invalidations += invalidations
        self.replay.restart()
        for observer in list(self.observers.values()):
            observer.retire(list(observer.classes.values()))

    def break_cycles(self) -> None:
        """Undo its cycles, which could wait long for a full collection."""
        self.emptied(0)
        for observer in self.observers.values():
            observer.break_cycles()
        self.observers, self.retired = {}, []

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


class CacheTracker(Tracker):
    """Of one of our own caches."""

    def __init__(self, started: int, cache: CodeCache) -> None:
        journal = CacheView(cache).journal
        super().__init__(started, journal.owner, cache.max_entries)
        self.cache = weakref.ref(cache)
        self.breaks = dict.fromkeys(journal.recent_breaks()[-model.MAX_BREAKS :])
        self._times, self._times_at_start = journal.times, journal.times.read()

    def observer_for(self, cache: CacheView) -> TrackingObserver | None:
        """`cache` is the whole, or a part of it."""
        key = cache.part_key
        if key not in self.observers and (key is None or len(self.observers) < _MAX_OBSERVERS):
            self.observers[key] = TrackingObserver(self, key is None, key[0] if key else None)
            self.observers[key].take_existing_entries(cache)
        return self.observers.get(key)

    def is_gone(self) -> bool:
        return self.cache() is None

    def detach(self) -> None:
        if (cache := self.cache()) is not None:
            CacheView(cache).detach_observers()

    def time_split(self) -> TimeSplit:
        if self.owner.kind != "jit":
            return super().time_split()
        return self._times.read().since(self._times_at_start)


class _PendingMiss(NamedTuple):
    """One that no entry has answered yet."""

    miss: Miss
    call: MissedCall
    since: float


class TrackingObserver(Observer):
    """The cache calls its methods, which are named for what happened."""

    def __init__(self, tracker: Tracker, is_whole: bool, place: str | None) -> None:
        self.place = place
        self.classes: dict[int, TrackedClass] = {}
        self._first: TrackedClass | None = None
        self._pending: dict[int, _PendingMiss] = {}  # by thread
        self._entry_count = 0
        self._evicted: dict[int, object] = {}
        self._predictors = {False: Predictor(False), True: Predictor(True)}

    def take_existing_entries(self, cache: CacheView) -> None:
        """Another limit would have kept more, or fewer, of the entries from before the profile."""
        self._evicted = cache.journal.evicted_chains()
        for fingerprint in self._evicted:
            self.classes[fingerprint] = TrackedClass(self, fingerprint)
            self.note_use(self.classes[fingerprint])
        self.take_recent()  # their checks are unknown, so they cannot be replayed
        entries = cache.describe_entries(REMEMBERED_CLASSES)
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

    def break_cycles(self) -> None:
        self._first, self._pending = None, {}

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
        if len(self._pending) > _MAX_THREADS:
            self._pending.clear()
        self._pending[threading.get_ident()] = _PendingMiss(miss, call, time.perf_counter())

    @exclusive
    def retracted(self) -> None:
        if pending := self._pending.pop(threading.get_ident(), None):
            self.recorder.count_cause(pending.miss, -1)
            pending.call.blamed = None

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
        pending = self._pending.get(threading.get_ident())
        if pending is None or miss is None:
            self.note_use(added)
        else:
            self._answer(pending.call, added)
            if pending.call.starts_call and miss is not pending.miss:
                tracker.count_cause(pending.miss, -1)
                tracker.count_cause(miss, 1)
            if tracker.owner.code is None:  # a bare cache: its user compiles before the insert
                tracker.compile_seconds += time.perf_counter() - pending.since

    def handled(self, frame: Frame, handler: Handler, cache: CodeCache) -> None:
        """A dispatcher's handler has dealt with this thread's miss, with or without an entry."""
        pending = self._pending.pop(threading.get_ident(), None)
        self.recorder.specs = dict(handler.specs)
        self.recorder.options = tuple(handler.keyword_options)
        if pending is None:
            return
        call = pending.call
        if call.served is None:  # `jit` has stopped translating, just when advice is most wanted
            described = self._predictors[False].describe(frame, handler, cache)
            if described is not None:
                self._answer(call, self.classify(*described))
        if handler.dynamic is False:
            call.widened = self._predictors[True].describe(frame, handler, cache)
            if call.served is not None:
                call.served.widened = call.widened

    @exclusive
    def died(self, classes: tuple[TrackedClass, ...]) -> None:
        """An entry's object has. `classes` are what the entry was known as, in any observer."""
        self.recorder.invalidations += self.is_whole
        self.retire([each for each in classes if each.observer is self])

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
