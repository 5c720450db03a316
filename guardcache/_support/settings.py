"""Putting back the settings of the process that a framework changes as it starts or compiles."""

import contextlib
import logging
import multiprocessing
import os
import random
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from guardcache._support.forks import fork_blocking_lock, on_fork_in_child
from guardcache._support.quiet import preserving_filters, quietly
from guardcache._support.signals import preserving_c_handlers

T = TypeVar("T")

# Any other variable that changes meanwhile is taken for the work of the program's other threads.
_FRAMEWORKS_VARIABLE = re.compile(
    r"_?(CINN|CUDA_MODULE|CUSTOM_DEVICE|FLAGS|JAX|KMP|MKL|NVIDIA_TF32|OMP|PADDLE|TF|TORCH[A-Z]*"
    r"|TPU|TRITON|XLA)_"
)

_lock = fork_blocking_lock()
_calls: list[int] = []  # the thread of each call of `preserving_settings` that is under way
_undo = contextlib.ExitStack()


def run_isolated(work: Callable[..., T], *args: Any) -> T:
    """Have a framework start or compile. The program gets none of its warnings or settings."""
    return preserving_settings(lambda: quietly(work, *args))


def preserving_settings(work: Callable[..., T], *args: Any) -> T:
    """`work(*args)`, after which logging, filters, signals and variables are as they were.

    Calls that overlap share one record, or the later would put back what the earlier had changed.
    """
    try:
        with _lock:
            _calls.append(threading.get_ident())
            if len(_calls) == 1:
                _undo.callback(sys.setrecursionlimit, sys.getrecursionlimit())
                for preserve in (_root_logger, preserving_filters, _environment, _start_method):
                    _undo.enter_context(preserve())
                _undo.enter_context(preserving_c_handlers())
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


on_fork_in_child(_forget_other_threads)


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
def _environment() -> Iterator[None]:
    before = dict(os.environ)
    yield
    for name in filter(_FRAMEWORKS_VARIABLE.match, {*before, *os.environ}):
        if name not in before:
            os.environ.pop(name, None)
        elif os.environ.get(name) != before[name]:
            os.environ[name] = before[name]


@contextlib.contextmanager
def _start_method() -> Iterator[None]:
    """Inductor's progress bar makes a lock, which settles on the default method for good."""
    was_open = multiprocessing.get_start_method(allow_none=True) is None
    yield
    default = multiprocessing.get_all_start_methods()[0]
    if was_open and multiprocessing.get_start_method(allow_none=True) == default:
        multiprocessing.set_start_method(None, force=True)


@contextlib.contextmanager
def preserving_seeds() -> Iterator[None]:
    """Importing Paddle or JAX draws random numbers. Another thread must not get its own twice."""
    is_alone = threading.active_count() == 1
    python, numpy = random.getstate(), np.random.get_state(legacy=False)
    yield
    if is_alone:
        random.setstate(python)
        np.random.set_state(numpy)
