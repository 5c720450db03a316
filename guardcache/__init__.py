"""Guards and a code cache for JIT compilers."""

from guardcache._errors import GraphBreakError, GuardCacheError, NotSupportedTensorArgumentError
from guardcache._jit import jit
from guardcache.core import CodeCache, Frame, GuardTree
from guardcache.profiling.inspection import clear, explain, stats

__all__ = [
    "CodeCache",
    "Frame",
    "GraphBreakError",
    "GuardCacheError",
    "GuardTree",
    "NotSupportedTensorArgumentError",
    "clear",
    "explain",
    "jit",
    "stats",
]
