"""The oldest version of each framework that guardcache works with, as in `pyproject.toml`."""

import functools
import re
import sys
import warnings

OLDEST = {"torch": (2, 8), "paddle": (3, 3), "jax": (0, 7)}


@functools.cache
def too_old(name: str) -> str | None:
    """Why this framework, which must be imported, is not used, if so. It warns the first time."""
    version = str(sys.modules[name].__version__)
    found = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if found >= OLDEST[name] or not any(found):  # Paddle's development builds are 0.0.0
        return None
    oldest = ".".join(map(str, OLDEST[name]))
    reason = f"{name} {version} is too old: guardcache needs {name} {oldest} or newer"
    message = f"{reason}. Until it is upgraded, jit compiles nothing with it."
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning as warning:  # a translation would take that for a fault of its own
        warnings.showwarning(warning, RuntimeWarning, __file__, 0)
    return reason
