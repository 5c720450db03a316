"""Calling pure functions of constants while translating."""

import operator
import re
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache.executor.errors import Unsupported, WouldRaise
from guardcache.executor.trace import SCALAR_TYPES, Trace
from guardcache.executor.variables import (
    Constant,
    Variable,
    literal,
)

_FOLDED_TYPES = (range, slice, np.dtype, np.finfo, np.iinfo, types.UnionType)


def fold(
    trace: Trace, function: Callable[..., Any], /, *args: Variable, **kwargs: Variable
) -> Variable:
    """Call a pure function of constants now."""
    values = [trace.known(arg) for arg in args]
    keywords = {name: trace.known(arg) for name, arg in kwargs.items()}
    _require_repeatable(function, values)
    try:
        result = function(*values, **keywords)
    except Exception as error:
        raise WouldRaise(f"{type(error).__name__}: {error}") from None
    if type(result) in (tuple, list):
        trace.spend(len(result))
    elif type(result) not in SCALAR_TYPES and not isinstance(result, _FOLDED_TYPES):
        raise Unsupported(f"{trace.describe(Constant(function))} gives a {type(result).__name__}")
    if type(result) in (str, bytes, int, float, complex):
        for arg, value in zip(args, values, strict=True):
            if value is result:  # as in `str(text)`, where the caller gets its own object back
                return trace.examine(arg)
    return literal(result)


def _require_repeatable(function: Callable[..., Any], values: list[Any]) -> None:
    """Give up on the few calls of pure functions that do more than depend on their arguments."""
    if function is operator.invert and type(values[0]) is bool and sys.version_info >= (3, 12):
        raise Unsupported("`~` on a bool warns")
    texts = [value for value in values if type(value) is str]
    if function is format:
        specifications = texts[-1:] if len(values) == 2 else []
    elif function is str.format and texts:
        specifications = re.findall(r":([^{}]*)}", texts[0])
        # A nested field can supply the specification.
        specifications += texts[1:] if re.search(r":[^{}]*{", texts[0]) else []
    else:
        return
    if any(specification.endswith("n") for specification in specifications):
        raise Unsupported("the format `n` depends on the locale")
