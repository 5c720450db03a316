"""Letting one thread build while the others that want the same thing wait."""

import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class _Flight:
    """A build in progress."""

    def __init__(self) -> None:
        self.pilot = threading.get_ident()
        self.has_landed = False
        self.in_the_air = threading.Lock()
        self.in_the_air.acquire()


class _Airspace:
    """The builds of all wrappers, since a deadlock can span several."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        # Re-entrant, because a finalizer that runs while it is held may call a wrapper.
        self._lock = threading.RLock()
        self._flights: dict[Hashable, _Flight] = {}
        self._awaited: dict[int, _Flight] = {}  # by waiting thread

    @contextmanager
    def turn(self, subject: Hashable) -> Iterator[None]:
        """Run the block when no other thread runs one for `subject`, or if waiting would hang."""
        own = _Flight()
        try:
            while (ahead := self._queue(subject, own)) is not None:
                try:
                    with ahead.in_the_air:
                        pass
                finally:
                    with self._lock:
                        self._awaited.pop(own.pilot, None)
            yield
        finally:
            with self._lock:
                own.has_landed = True
                if self._flights.get(subject) is own:
                    del self._flights[subject]
            own.in_the_air.release()

    def _queue(self, subject: Hashable, own: _Flight) -> _Flight | None:
        """The flight to wait for, or None to go ahead."""
        with self._lock:
            ahead = self._flights.setdefault(subject, own)
            blocker: _Flight | None = ahead
            while blocker is not None and not blocker.has_landed:
                if blocker.pilot == own.pilot:
                    return None
                blocker = self._awaited.get(blocker.pilot)
            self._awaited[own.pilot] = ahead
            return ahead


_airspace = _Airspace()
turn = _airspace.turn

if hasattr(os, "register_at_fork"):  # the child has none of the threads that were building
    os.register_at_fork(after_in_child=_airspace.reset)
