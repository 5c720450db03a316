"""Imports our modules for a framework, or says why its version is not supported."""

import functools
import importlib
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

OLDEST = {"torch": (2, 8), "paddle": (3, 3), "jax": (0, 7)}  # as in pyproject.toml


def import_part(name: str, module: str) -> Any:
    """A module of our package for this framework. All use of its private names is in there."""
    return importlib.import_module(f"{__package__}._{name}.{module}")


def load_if_supported(name: str, load: Callable[[], T]) -> T | str:
    """`load()`, or else why this framework, which must be imported, is not used."""
    try:
        return too_old(name) or load()
    except (AttributeError, ImportError) as error:  # a later version has dropped a private name
        return _warn(f"this version of {name} is not supported: {error}", "Until it is")


@functools.cache
def too_old(name: str) -> str | None:
    """Why this framework is too old, if it is. It warns the first time."""
    version = str(sys.modules[name].__version__)
    found = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if found >= OLDEST[name] or not any(found):  # Paddle's development builds are 0.0.0
        return None
    oldest = ".".join(map(str, OLDEST[name]))
    reason = f"{name} {version} is too old: guardcache needs {name} {oldest} or newer"
    return _warn(reason, "Until it is upgraded")


def _warn(reason: str, how_long: str) -> str:
    message = f"{reason}. {how_long}, jit compiles nothing with it."
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning as warning:  # a translation would take that for a fault of its own
        warnings.showwarning(warning, RuntimeWarning, __file__, 0)
    return reason
