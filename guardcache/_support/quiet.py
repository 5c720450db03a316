"""All that we do to the warning filters: silencing one call, and keeping them as they are."""

import contextlib
import contextvars
import threading
import warnings
from collections.abc import Callable, Iterator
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
    filters, pattern = _filters(), _Pattern()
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


@contextlib.contextmanager
def preserving_filters() -> Iterator[None]:
    filters = _filters()
    before = [each for each in list(filters) if type(each[1]) is not _Pattern]
    yield
    # Those of `quietly` come and go by themselves.
    filters[:] = [each for each in filters if type(each[1]) is _Pattern] + before


def _filters() -> Any:
    return getattr(warnings, "_get_filters", lambda: warnings.filters)()  # per context since 3.14


def _ignoring_errors(function: Callable[..., T], args: tuple[Any, ...]) -> T:
    np.seterr(all="ignore")  # NumPy keeps this in the context
    return function(*args)
