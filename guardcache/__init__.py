"""Guards and a code cache for JIT compilers."""

from guardcache._errors import (
    CacheMissError,
    GraphBreakError,
    GuardCacheError,
    NotSupportedTensorArgumentError,
)
from guardcache._include import get_include
from guardcache._jit import jit
from guardcache.core import CodeCache, Frame, GuardTree
from guardcache.profiling.inspection import clear, explain, frozen, stats

__all__ = [
    "CacheMissError",
    "CodeCache",
    "Frame",
    "GraphBreakError",
    "GuardCacheError",
    "GuardTree",
    "NotSupportedTensorArgumentError",
    "clear",
    "explain",
    "frozen",
    "get_include",
    "jit",
    "stats",
]
