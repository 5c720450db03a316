"""All that we do to signal handlers: keeping them as they are, and holding Ctrl-C back."""

import contextlib
import ctypes
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")

_SIGACTION_BYTES = 256  # more than `struct sigaction` takes on any platform
_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *args: -1
# Not those that are ignored by default: setting that action again would drop one that is pending.
_SIGNALS = signal.valid_signals() - {
    getattr(signal, name, None) for name in ("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH")
}


@contextlib.contextmanager
def preserving_c_handlers() -> Iterator[None]:
    """Put back each signal's action as C sees it, unless Python has been given another handler."""
    saved = [(number, signal.getsignal(number), _save_action(number)) for number in _SIGNALS]
    yield
    for number, handler, restore in saved:
        if signal.getsignal(number) is handler:
            restore()


def uninterrupted(work: Callable[..., T], *args: Any) -> T:
    """`work(*args)`, and then any SIGINT that came meanwhile. A second one is not kept waiting.

    This is for work that leaves a framework in a state which only the framework can undo.
    """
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
    restore = _save_action(signal.SIGINT)
    try:
        signal.signal(signal.SIGINT, handler)
    finally:
        restore()


def _save_action(number: int) -> Callable[[], object]:
    """A function that restores it. That runs no Python code, which an interrupt could cut short."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    is_known = _sigaction(number, None, action) == 0
    return functools.partial(_sigaction, number, action if is_known else None, None)
