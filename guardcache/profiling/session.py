"""One running profile: the caches that it follows, and their figures so far."""

import time

from guardcache._support.forks import on_fork_in_child
from guardcache.core import CodeCache
from guardcache.core.history.audience import set_listeners
from guardcache.profiling.merging import identity_of, limit_caches, merge_caches
from guardcache.profiling.model import CacheProfile, Snapshot
from guardcache.profiling.summary import summarize
from guardcache.profiling.tracking import TrackedLane, Tracker, exclusive

_ROOM_FOR_DEAD = 256  # caches that are gone and still have a row each

_running: list["Session"] = []


class Session:
    """Sessions can overlap, and any thread may start, read or stop one."""

    def __init__(self) -> None:
        self._started = time.perf_counter_ns()
        self._trackers: list[Tracker] = []
        self._by_address: dict[int, Tracker] = {}
        self._folded: tuple[CacheProfile, ...] = ()
        self._next_fold = _ROOM_FOR_DEAD
        self._final: Snapshot | None = None

    @exclusive
    def start(self) -> None:
        self._started = time.perf_counter_ns()
        _running.append(self)
        set_listeners([each.lane_for for each in _running])

    def stop(self) -> None:
        for tracker in self._finish():
            if (cache := tracker.cache()) is not None:
                cache._leave_profiles()

    @exclusive
    def _finish(self) -> list[Tracker]:
        if self in _running:
            _running.remove(self)
            set_listeners([each.lane_for for each in _running])
        self._final = self.snapshot()
        trackers, self._trackers, self._by_address, self._folded = self._trackers, [], {}, ()
        for tracker in trackers:
            tracker.dismantle()
        return trackers

    @exclusive
    def snapshot(self) -> Snapshot:
        if self._final is not None:
            return self._final
        seconds = (time.perf_counter_ns() - self._started) / 1e9
        rows = [*self._folded, *_rows_of(self._trackers)]
        return Snapshot(tuple(limit_caches(rows)), seconds)

    def lane_for(self, cache: CodeCache) -> TrackedLane | None:
        """Called by a cache, or by a part of one, the first time that it has something to tell."""
        whole = cache._whole or cache
        return None if whole._journal.owner.kind == "private" else self._lane_for(cache, whole)

    @exclusive
    def _lane_for(self, cache: CodeCache, whole: CodeCache) -> TrackedLane | None:
        tracker = self._by_address.get(id(whole))
        if tracker is None or tracker.cache() is not whole:
            if len(self._trackers) >= self._next_fold:
                self._fold_the_dead()
            tracker = self._by_address[id(whole)] = Tracker(self._started, whole)
            self._trackers.append(tracker)
        return tracker.lane_for(cache)

    def _fold_the_dead(self) -> None:
        """Sum the rows of caches that are gone, as a program can make and drop any number."""
        dead: list[Tracker] = []
        trackers, self._trackers = self._trackers, []
        for tracker in trackers:
            (dead if tracker.cache() is None else self._trackers).append(tracker)
        self._by_address = {id(tracker.cache()): tracker for tracker in self._trackers}
        self._next_fold = 2 * len(self._trackers) + _ROOM_FOR_DEAD
        alike: dict[object, list[CacheProfile]] = {}
        for row in (*self._folded, *_rows_of(dead)):
            alike.setdefault(identity_of(row), []).append(row)
        self._folded = tuple(limit_caches([merge_caches(rows) for rows in alike.values()]))
        for tracker in dead:
            tracker.dismantle()


def _rows_of(trackers: list[Tracker]) -> list[CacheProfile]:
    return [row for row in map(summarize, trackers.copy()) if row.calls]


def _leave_to_the_parent() -> None:
    """A forked child would count into copies that nobody reads."""
    _running.clear()
    set_listeners(())


on_fork_in_child(_leave_to_the_parent)
