"""Calls of functions written in C: one small rule each, or folding for the pure ones."""

import cmath
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from guardcache import _ops as ops
from guardcache._executor.arrays import ndarrays
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import operators
from guardcache._executor.python.folding import fold
from guardcache._executor.state.trace import SCALAR_TYPES, Trace
from guardcache._executor.state.variables import NONE, Constant, GraphValue, Tensor, Variable

Rule = Callable[..., Variable | None]  # None stands for Python's None
_R = TypeVar("_R", bound=Rule)
RULES: dict[object, Rule] = {}
ZERO, FALSE = Constant(0), Constant(False)

_PURE = frozenset(
    {abs, ascii, bin, chr, complex, divmod, float, format, hex, int, oct, ord, pow, range, repr}
    | {round, slice, str, operator.index, np.dtype, np.issubdtype, np.finfo, np.iinfo}
    | {np.lib.array_utils.normalize_axis_index}
    | {f for m in (math, cmath) for f in vars(m).values() if type(f) is types.BuiltinFunctionType}
)


def rule_for(*functions: object) -> Callable[[_R], _R]:
    """Register a model. It takes the trace, and then the arguments of its builtin as variables."""

    def register(rule: _R) -> _R:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def call_builtin(
    trace: Trace, callee: Constant, args: tuple[Variable, ...], kwargs: dict[str, Variable]
) -> Variable:
    function = callee.value
    if not callable(function):
        raise WouldRaise(f"{trace.describe(callee)} is not callable", TypeError)
    if function in RULES:
        if not _takes(RULES[function], len(args), *kwargs):
            raise Unsupported(f"there is no rule for this call of {trace.describe(callee)}")
        return RULES[function](trace, *args, **kwargs) or NONE
    if function is abs and len(args) == 1 and isinstance(trace.symbolic(args[0]), Tensor):
        return operators.unary(trace, operator.abs, *args)
    is_pure = function in _PURE or getattr(function, "__objclass__", None) in SCALAR_TYPES
    if is_pure and not any(isinstance(trace.examine(arg), GraphValue) for arg in args):
        return fold(trace, function, *args, **kwargs)
    if function is pow and len(args) == 2 and not kwargs:
        return operators.binary(trace, operator.pow, *args)
    if ops.find_function(function):
        return ndarrays.apply(trace, function, *args, **kwargs)
    if is_pure:
        raise Unsupported(f"{trace.describe(callee)} needs the contents of an array")
    raise Unsupported(f"{trace.describe(callee)} is called, and there is no rule for it")


@functools.lru_cache(maxsize=1024)
def _takes(rule: Rule, count: int, *keywords: str) -> bool:
    try:
        inspect.signature(rule).bind(None, *range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True
