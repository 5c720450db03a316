"""One running profile: the caches that it follows, and their figures so far."""

import time

from guardcache._support.forks import on_fork_in_child
from guardcache.core import CacheView, CodeCache
from guardcache.core.history.observers import set_observer_factories
from guardcache.profiling.merging import grouped, identity_of, limit_caches, merge_caches
from guardcache.profiling.model import CacheProfile, Snapshot
from guardcache.profiling.summary import summarize
from guardcache.profiling.tracking import Tracker, TrackingObserver, exclusive

_MAX_DEAD_CACHES = 256  # caches that are gone and still have a row each

_running: list["Session"] = []


class Session:
    """Sessions can overlap, and any thread may start, read or stop one."""

    def __init__(self) -> None:
        self._started = time.perf_counter_ns()
        self._trackers: list[Tracker] = []
        self._by_address: dict[int, Tracker] = {}
        self._merged_rows: tuple[CacheProfile, ...] = ()
        self._next_merge = _MAX_DEAD_CACHES
        self._final: Snapshot | None = None

    @exclusive
    def start(self) -> None:
        self._started = time.perf_counter_ns()
        _running.append(self)
        set_observer_factories([each.observer_for for each in _running])

    def stop(self) -> None:
        for tracker in self._finish():
            if (cache := tracker.cache()) is not None:
                CacheView(cache).detach_observers()

    @exclusive
    def _finish(self) -> list[Tracker]:
        if self in _running:
            _running.remove(self)
            set_observer_factories([each.observer_for for each in _running])
        self._final = self.snapshot()
        trackers, self._trackers, self._by_address, self._merged_rows = self._trackers, [], {}, ()
        for tracker in trackers:
            tracker.break_cycles()
        return trackers

    @exclusive
    def snapshot(self) -> Snapshot:
        if self._final is not None:
            return self._final
        seconds = (time.perf_counter_ns() - self._started) / 1e9
        rows = [*self._merged_rows, *_rows_of(self._trackers)]
        return Snapshot(limit_caches(rows), seconds)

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
            tracker = self._by_address[id(whole)] = Tracker(self._started, whole)
            self._trackers.append(tracker)
        return tracker.observer_for(cache)

    def _merge_dead_caches(self) -> None:
        """Sum the rows of caches that are gone, as a program can make and drop any number."""
        dead: list[Tracker] = []
        trackers, self._trackers = self._trackers, []
        for tracker in trackers:
            (dead if tracker.cache() is None else self._trackers).append(tracker)
        self._by_address = {id(tracker.cache()): tracker for tracker in self._trackers}
        self._next_merge = 2 * len(self._trackers) + _MAX_DEAD_CACHES
        alike = grouped([*self._merged_rows, *_rows_of(dead)], identity_of)
        self._merged_rows = limit_caches([merge_caches(rows) for rows in alike])
        for tracker in dead:
            tracker.break_cycles()


def _rows_of(trackers: list[Tracker]) -> list[CacheProfile]:
    return [row for row in map(summarize, trackers.copy()) if row.calls]


def _stop_in_child() -> None:
    """A forked child would count into copies that nobody reads."""
    _running.clear()
    set_observer_factories(())


on_fork_in_child(_stop_in_child)
