"""Guards and a code cache for JIT compilers.

PYTEST_DONT_REWRITE, or pytest would warn if a package with a plugin was imported before it.
"""

import os as _os
import typing as _typing

from guardcache._custom_op import custom_op
from guardcache._errors import (
    CacheMissError,
    CustomOpError,
    GlobalChangeError,
    GraphBreakError,
    GuardCacheError,
    LoadError,
    NotSupportedTensorArgumentError,
    SaveError,
)
from guardcache._jit import jit
from guardcache._specialize import specialize
from guardcache._support.forks import watch_forks as _watch_forks
from guardcache._support.include import get_include
from guardcache.core import CodeCache, Frame, GuardTree
from guardcache.profiling.inspection import clear, explain, frozen, stats
from guardcache.profiling.profile import Profile, profile
from guardcache.saved import FunctionInfo, Layer, load, save

__all__ = [
    "Array",
    "ByType",
    "CacheMissError",
    "CodeCache",
    "Const",
    "CustomOpError",
    "DiskCache",
    "Fields",
    "Frame",
    "FunctionInfo",
    "GlobalChangeError",
    "GraphBreakError",
    "GuardCacheError",
    "GuardTree",
    "Identity",
    "Ignore",
    "Int",
    "Key",
    "Layer",
    "LoadError",
    "Native",
    "NotSupportedTensorArgumentError",
    "Profile",
    "SaveError",
    "clear",
    "custom_op",
    "explain",
    "frozen",
    "get_include",
    "jit",
    "load",
    "profile",
    "register_stable_form",
    "save",
    "specialize",
    "stats",
]

if _typing.TYPE_CHECKING:
    from guardcache._disk import DiskCache
    from guardcache._native import Native
    from guardcache._specialize.objects.stable_forms import register_stable_form
    from guardcache._specialize.specs import (
        Array,
        ByType,
        Const,
        Fields,
        Identity,
        Ignore,
        Int,
        Key,
    )
else:
    # These load on first use: the classes of the specs alone would be a fifth of this import.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        module = {
            "DiskCache": "_disk",
            "Native": "_native",
            "register_stable_form": "_specialize.objects.stable_forms",
        }.get(name, "_specialize.specs")
        return globals().setdefault(name, getattr(import_module(f"guardcache.{module}"), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_watch_forks()

if "GUARDCACHE_PROFILE_FOLDERS" in _os.environ:  # a parent process runs `profile(workers=True)`
    from guardcache.profiling.workers.process import join as _join

    _join(_os.environ["GUARDCACHE_PROFILE_FOLDERS"])
