"""Holding Ctrl-C back while a framework is in a state that only it can undo."""

import ctypes
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from guardcache._support.host import _SIGACTION_BYTES, _sigaction

T = TypeVar("T")


def uninterrupted(work: Callable[..., T], *args: Any) -> T:
    """`work(*args)`, and then any SIGINT that came meanwhile. A second one is not kept waiting."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        return work(*args)
    held: list[FrameType | None] = []
    is_holding = True

    def hold(number: int, frame: FrameType | None) -> None:
        if is_holding and not held:
            held.append(frame)
        else:
            held.clear()
            handler(number, frame)

    try:
        _set_python_handler(hold)
    except ValueError:  # only the main interpreter gets signals
        return work(*args)
    try:
        return work(*args)
    finally:
        try:
            _set_python_handler(handler)
        finally:
            is_holding = False
        if held:
            handler(signal.SIGINT, held.pop())


def _set_python_handler(handler: Callable[[int, FrameType | None], object]) -> None:
    """`signal.signal` alone would also drop the handler and the flags that C code has set."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(signal.SIGINT, None, action)
    try:
        signal.signal(signal.SIGINT, handler)
    finally:
        _sigaction(signal.SIGINT, action, None)
