"""Single flight: one thread builds, while the others that want the same thing wait.

An interrupt can come at the start of any Python function, so none is relied on to clean up.
"""

import sys
import threading
import traceback
from collections.abc import Callable, Hashable
from typing import TypeVar

from guardcache._support.forks import on_fork_in_child
from guardcache.core.atomic import while_holding

T = TypeVar("T")


class _Build:
    """A build in progress."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.is_registered = self.is_done = False
        self.running = threading.Lock()


class _SingleFlight:
    """The builds of all wrappers, since a deadlock can span several."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Re-entrant, because a finalizer that runs while it is held may call a wrapper.
        self._lock = threading.RLock()
        self._builds: dict[Hashable, _Build] = {}
        self._awaited: dict[int, _Build] = {}  # by waiting thread

    def run(self, key: Hashable, work: Callable[[], T]) -> T:
        """Call `work` when no other thread does for `key`, or if waiting could hang."""
        if sys.is_finalizing():  # daemon threads have stopped for good, even within a build
            return work()
        own = _Build()
        result: T = while_holding(own.running, self._run_in_turn, key, own, work)
        return result

    def _run_in_turn(self, key: Hashable, own: _Build, work: Callable[[], T]) -> T:
        try:
            self._wait(key, own)
            return work()
        finally:
            own.is_done = True
            if own.is_registered:
                self._builds.pop(key, None)

    def _wait(self, key: Hashable, own: _Build) -> None:
        try:
            while ahead := while_holding(self._lock, self._queue, key, own):
                if _is_importing():
                    break
                while_holding(ahead.running, lambda: None)
        finally:
            self._awaited.pop(own.thread, None)

    def _queue(self, key: Hashable, own: _Build) -> _Build | None:
        """The build to wait for, or None to go ahead."""
        ahead = blocker = self._builds.get(key)
        if ahead is None:
            own.is_registered, self._builds[key] = True, own
            return None
        while blocker is not None and not blocker.is_done:
            if blocker.thread == own.thread:
                return None
            blocker = self._awaited.get(blocker.thread)
        self._awaited[own.thread] = ahead
        return ahead


def _is_importing() -> bool:
    """If so this thread holds the lock of a module, which the build ahead may need."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame, _ in frames)


_single_flight = _SingleFlight()
run = _single_flight.run

on_fork_in_child(_single_flight.reset)  # the child has none of the threads that were building
