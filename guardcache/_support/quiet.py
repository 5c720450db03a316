"""Silences warnings during one call, without a trace on those of the program."""

import contextvars
import threading
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


class _Pattern(threading.local):
    """Takes the place of a filter's message pattern, and matches only where it is told to.

    Matching runs no Python code, so a thread that warns cannot see the filters shift under it.
    """

    match: Callable[[str], object] = frozenset().__contains__


def quietly(function: Callable[..., T], *args: Any) -> T:
    """Call `function`. This is no context manager, as an interrupt can cut those short."""
    # `catch_warnings` would reset every once-per-location registry, and is not thread-safe.
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    pattern = _Pattern()
    ignore = ("ignore", pattern, Warning, None, 0)
    pattern.match = id  # which is true of every message
    try:
        filters.insert(0, ignore)
        return contextvars.copy_context().run(_ignoring_errors, function, args)
    finally:
        del pattern.match  # another thread's `catch_warnings` may have copied the filter
        try:  # noqa: SIM105
            filters.remove(ignore)
        except ValueError:  # or have reset the filters
            pass


def _ignoring_errors(function: Callable[..., T], args: tuple[Any, ...]) -> T:
    np.seterr(all="ignore")  # NumPy keeps this in the context
    return function(*args)
