"""Counts the time of a compiler that works only when its result is first called."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar


class Timer(threading.local):
    """It belongs to one function, and tells `record` how long each block took."""

    def __init__(self, record: Callable[[float], None] = lambda seconds: None) -> None:
        self._record = record
        self._is_counting = False

    @contextlib.contextmanager
    def counting(self, *, by_caller: bool = False) -> Iterator[None]:
        """A block inside another is not counted twice. Within one, `current_timer` gives this."""
        started, was_counting = time.perf_counter(), self._is_counting
        token, self._is_counting = _current.set(self), True
        try:
            yield
        finally:
            _current.reset(token)
            self._is_counting = was_counting
            if not (was_counting or by_caller):
                self._record(time.perf_counter() - started)


_current: ContextVar[Timer] = ContextVar("timer")


def current_timer() -> Timer:
    """The timer of the function that is being compiled, to keep for later."""
    return _current.get(None) or Timer()
