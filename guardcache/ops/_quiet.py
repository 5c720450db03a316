"""Silences NumPy while it runs on stand-ins, without a trace on the program's own warnings."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np


class _ThisThread:
    """Takes the place of a filter's message pattern, so that other threads still warn."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self._thread


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    # `catch_warnings` would reset every once-per-location registry, and is not thread-safe.
    filters: Any = getattr(warnings, "_get_filters", lambda: warnings.filters)()
    ignore = ("ignore", _ThisThread(), Warning, None, 0)
    filters.insert(0, ignore)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with contextlib.suppress(ValueError):  # another thread may have reset the filters
            filters.remove(ignore)
