"""One running profile: the caches that it follows, and their figures so far."""

import time
from collections.abc import Hashable
from typing import TypeVar, cast

from guardcache._support.forks import on_fork_in_child
from guardcache.core import CacheView, CodeCache
from guardcache.core.history.journal import Owner
from guardcache.core.history.observers import set_observer_factories
from guardcache.profiling.merging import grouped, identity_of, limit_caches, merge_caches
from guardcache.profiling.model import MAX_CACHES, CacheProfile, Snapshot
from guardcache.profiling.others import KINDS, hooks, usage
from guardcache.profiling.summary import summarize
from guardcache.profiling.tracking import CacheTracker, Tracker, TrackingObserver, exclusive

_MAX_DEAD_CACHES = 256  # caches that are gone and still have a row each

running: tuple["Session", ...] = ()  # a new tuple whenever one starts or stops

_T = TypeVar("_T", bound=Tracker)


class Session:
    """Sessions can overlap, and any thread may start, read or stop one."""

    def __init__(self, include: tuple[str, ...] = ()) -> None:
        self.include = include
        self._marks, self._used = usage.marks(), set[str]()
        self._of_others: dict[Hashable, Tracker] = {}
        self._started = time.perf_counter_ns()
        self._trackers: list[Tracker] = []
        self._by_address: dict[int, CacheTracker] = {}
        self._merged_rows: tuple[CacheProfile, ...] = ()
        self._next_merge = _MAX_DEAD_CACHES
        self._final: Snapshot | None = None

    def start(self) -> None:
        self._begin()
        hooks.hold(self.include, self)

    @exclusive
    def _begin(self) -> None:
        self._started = time.perf_counter_ns()
        _set_running((*running, self))

    def stop(self) -> None:
        try:
            hooks.release(self)
        finally:
            for tracker in self._finish():
                tracker.detach()

    @exclusive
    def _finish(self) -> list[Tracker]:
        if self in running:
            _set_running(tuple(each for each in running if each is not self))
        self._final = self.snapshot()
        trackers, self._trackers, self._by_address, self._merged_rows = self._trackers, [], {}, ()
        self._of_others = {}
        for tracker in trackers:
            tracker.break_cycles()
        return trackers

    @exclusive
    def snapshot(self) -> Snapshot:
        if self._final is not None:
            return self._final
        seconds = (time.perf_counter_ns() - self._started) / 1e9
        rows = [*self._merged_rows, *_rows_of(self._trackers)]
        self.note_other_jits()
        left_out = tuple(kind for kind in KINDS if kind in self._used and kind not in self.include)
        return Snapshot(limit_caches(rows), seconds, left_out=left_out)

    @exclusive
    def note_other_jits(self) -> None:
        """Remember which have compiled so far, since they can empty their tables."""
        self._used |= {kind for kind, _ in usage.marks() - self._marks}

    @exclusive
    def compilation(self) -> tuple[int, float]:
        """The misses so far, and the seconds spent compiling, without the work of a snapshot."""
        misses = sum(row.misses for row in self._merged_rows)
        misses += sum(tracker.count_misses() for tracker in self._trackers)
        seconds = sum(row.compile_seconds for row in self._merged_rows)
        return misses, seconds + sum(tracker.compile_seconds for tracker in self._trackers)

    @exclusive
    def row_for(
        self, cls: type[_T], owner: Owner, max_entries: int | None, variant: Hashable
    ) -> _T | None:
        """The tracker of another library's function, or None if its kind is not included."""
        if owner.kind not in self.include or self._final is not None:
            return None
        key: Hashable = owner._replace(code=None), max_entries, variant
        if key not in self._of_others and len(self._of_others) >= MAX_CACHES:
            key = owner, max_entries = Owner(owner.kind, "other caches", "", 0), None
        if key not in self._of_others:
            self._of_others[key] = cls(self._started, owner, max_entries)
            self._trackers.append(self._of_others[key])
        return cast(_T, self._of_others[key])

    def observer_for(self, cache: CodeCache) -> TrackingObserver | None:
        """Called by a cache, or by a part of one, the first time that it has something to tell."""
        view = CacheView(cache)
        return None if view.journal.owner.kind == "private" else self._observer_for(view)

    @exclusive
    def _observer_for(self, cache: CacheView) -> TrackingObserver | None:
        whole = cache.whole
        tracker = self._by_address.get(id(whole))
        if tracker is None or tracker.cache() is not whole:
            if len(self._trackers) >= self._next_merge:
                self._merge_dead_caches()
            tracker = self._by_address[id(whole)] = CacheTracker(self._started, whole)
            self._trackers.append(tracker)
        return tracker.observer_for(cache)

    def _merge_dead_caches(self) -> None:
        """Sum the rows of caches that are gone, as a program can make and drop any number."""
        dead: list[Tracker] = []
        trackers, self._trackers = self._trackers, []
        for tracker in trackers:
            (dead if tracker.is_gone() else self._trackers).append(tracker)
        self._by_address = {at: each for at, each in self._by_address.items() if not each.is_gone()}
        self._next_merge = 2 * len(self._trackers) + _MAX_DEAD_CACHES
        alike = grouped([*self._merged_rows, *_rows_of(dead)], identity_of)
        self._merged_rows = limit_caches([merge_caches(rows) for rows in alike])
        for tracker in dead:
            tracker.break_cycles()


def _rows_of(trackers: list[Tracker]) -> list[CacheProfile]:
    return [row for row in map(summarize, trackers.copy()) if row.calls]


def _set_running(sessions: tuple[Session, ...]) -> None:
    global running
    running = sessions
    set_observer_factories([each.observer_for for each in sessions])


def _stop_in_child() -> None:
    """A forked child would count into copies that nobody reads."""
    for each in running:
        hooks.release(each)
    _set_running(())


on_fork_in_child(_stop_in_child)
