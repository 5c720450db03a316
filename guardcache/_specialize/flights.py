"""Letting one thread build while the others that want the same thing wait.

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


class _Flight:
    """A build in progress."""

    def __init__(self) -> None:
        self.pilot = threading.get_ident()
        self.is_listed = self.has_landed = False
        self.in_the_air = threading.Lock()


class _Airspace:
    """The builds of all wrappers, since a deadlock can span several."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Re-entrant, because a finalizer that runs while it is held may call a wrapper.
        self._lock = threading.RLock()
        self._flights: dict[Hashable, _Flight] = {}
        self._awaited: dict[int, _Flight] = {}  # by waiting thread

    def in_turn(self, subject: Hashable, work: Callable[[], T]) -> T:
        """Call `work` when no other thread does for `subject`, or if waiting could hang."""
        if sys.is_finalizing():  # daemon threads have stopped for good, in mid-flight or not
            return work()
        own = _Flight()
        result: T = while_holding(own.in_the_air, self._fly, subject, own, work)
        return result

    def _fly(self, subject: Hashable, own: _Flight, work: Callable[[], T]) -> T:
        try:
            self._wait(subject, own)
            return work()
        finally:
            own.has_landed = True
            if own.is_listed:
                self._flights.pop(subject, None)

    def _wait(self, subject: Hashable, own: _Flight) -> None:
        try:
            while ahead := while_holding(self._lock, self._queue, subject, own):
                if _is_importing():
                    break
                while_holding(ahead.in_the_air, lambda: None)
        finally:
            self._awaited.pop(own.pilot, None)

    def _queue(self, subject: Hashable, own: _Flight) -> _Flight | None:
        """The flight to wait for, or None to go ahead."""
        ahead = blocker = self._flights.get(subject)
        if ahead is None:
            own.is_listed, self._flights[subject] = True, own
            return None
        while blocker is not None and not blocker.has_landed:
            if blocker.pilot == own.pilot:
                return None
            blocker = self._awaited.get(blocker.pilot)
        self._awaited[own.pilot] = ahead
        return ahead


def _is_importing() -> bool:
    """If so this thread holds the lock of a module, which the build ahead may need."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_filename == "<frozen importlib._bootstrap>" for frame, _ in frames)


_airspace = _Airspace()
in_turn = _airspace.in_turn

on_fork_in_child(_airspace.reset)  # the child has none of the threads that were building
