"""Tells whether cloudpickle is at work, which unlike pickle sends `__main__` by value.

`__reduce__` is told neither which pickler calls it nor what else the pickle holds, so the calling
frame is read. Whatever is not recognised there counts as plain pickle.
"""

import sys
from types import FrameType
from typing import Any, NamedTuple


class Cloudpickler(NamedTuple):
    """A running `cloudpickle.Pickler.dump`. Some libraries have their own copy of that class."""

    pickler: Any
    base: Any  # that class
    root: object  # what it was asked to pickle


def running_cloudpickler() -> Cloudpickler | None:
    """The cloudpickler that called `__reduce__`, or None for any other pickler."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).startswith("guardcache."):
        frame = frame.f_back
    # The pickler proper is written in C, so the next frame is the one that called it.
    if frame is None or frame.f_code.co_varnames[:2] != ("self", "obj"):
        return None
    pickler = frame.f_locals.get("self")
    for base in type(pickler).__mro__:
        if "cloudpickle" in base.__module__ and "dump" in vars(base):
            return Cloudpickler(pickler, base, frame.f_locals.get("obj"))
    return None


def is_sent_by_value(module: str, base: type) -> bool:
    """Whether cloudpickle sends the plain functions of `module` by value."""
    registry = getattr(sys.modules[base.__module__], "list_registry_pickle_by_value", set)
    return any(f"{module}.".startswith(f"{name}.") for name in ("__main__", *registry()))
