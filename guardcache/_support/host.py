"""Putting back the settings of the process that a framework changes as it starts or compiles."""

import contextlib
import ctypes
import logging
import multiprocessing
import os
import random
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from guardcache._support.forks import lock_that_forks_wait_for

T = TypeVar("T")

_SIGACTION_BYTES = 256  # more than `struct sigaction` takes on any platform
# Not those that are ignored by default: setting that action again would drop one that is pending.
_SIGNALS = signal.valid_signals() - {
    getattr(signal, name, None) for name in ("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH")
}
# Any other variable that changes meanwhile is taken for the work of the program's other threads.
_FRAMEWORKS_VARIABLE = re.compile(
    r"_?(CINN|CUDA_MODULE|CUSTOM_DEVICE|FLAGS|JAX|KMP|MKL|NVIDIA_TF32|OMP|PADDLE|TF|TORCH[A-Z]*"
    r"|TPU|TRITON|XLA)_"
)

_lock = lock_that_forks_wait_for()
_calls: list[int] = []  # the thread of each call of `leaving_settings` that is under way
_undo = contextlib.ExitStack()


def leaving_settings(work: Callable[..., T], *args: Any) -> T:
    """`work(*args)`, after which logging, filters, signals and variables are as they were.

    Calls that overlap share one record, or the later would put back what the earlier had changed.
    """
    try:
        with _lock:
            _calls.append(threading.get_ident())
            if len(_calls) == 1:
                for keep in (_root_logger, _filters, _environment, _recursion_limit, _start_method):
                    _undo.enter_context(keep())
                for number in _SIGNALS:
                    _undo.enter_context(keeping_c_handler(number))
        return work(*args)
    finally:
        with _lock:
            with contextlib.suppress(ValueError):  # if an interrupt came first
                _calls.remove(threading.get_ident())
            if not _calls:
                _undo.close()


def _forget_other_threads() -> None:
    _calls[:] = [thread for thread in _calls if thread == threading.get_ident()]
    if not _calls:
        _undo.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)

_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else lambda *args: -1


@contextlib.contextmanager
def keeping_c_handler(number: int) -> Iterator[None]:
    """Put back a signal's action as C sees it, unless Python has been given another handler."""
    handler, action = signal.getsignal(number), ctypes.create_string_buffer(_SIGACTION_BYTES)
    is_known = _sigaction(number, None, action) == 0
    try:
        yield
    finally:
        if is_known and signal.getsignal(number) is handler:
            _sigaction(number, action, None)


@contextlib.contextmanager
def _root_logger() -> Iterator[None]:
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    yield
    for handler in [each for each in root.handlers if each not in handlers]:
        root.removeHandler(handler)
    if root.level != level:
        root.setLevel(level)


@contextlib.contextmanager
def _filters() -> Iterator[None]:
    """`catch_warnings` would have each warning that is shown once shown again."""
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    before = list(filters)
    yield
    # Those of `quietly` come and go by themselves.
    passing = [each for each in filters if isinstance(each[1], threading.local)]
    filters[:] = passing + [each for each in before if not isinstance(each[1], threading.local)]


@contextlib.contextmanager
def _environment() -> Iterator[None]:
    before = dict(os.environ)
    yield
    for name in filter(_FRAMEWORKS_VARIABLE.match, {*before, *os.environ}):
        if name not in before:
            os.environ.pop(name, None)
        elif os.environ.get(name) != before[name]:
            os.environ[name] = before[name]


@contextlib.contextmanager
def _recursion_limit() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    yield
    sys.setrecursionlimit(limit)


@contextlib.contextmanager
def _start_method() -> Iterator[None]:
    """Inductor's progress bar makes a lock, which settles on the default method for good."""
    was_open = multiprocessing.get_start_method(allow_none=True) is None
    yield
    default = multiprocessing.get_all_start_methods()[0]
    if was_open and multiprocessing.get_start_method(allow_none=True) == default:
        multiprocessing.set_start_method(None, force=True)


@contextlib.contextmanager
def keeping_seeds() -> Iterator[None]:
    """Importing Paddle or JAX draws random numbers. Another thread must not get its own twice."""
    is_alone = threading.active_count() == 1
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    yield
    if is_alone:
        random.setstate(python)
        np.random.set_state(numpy)
