"""Calling pure functions of constants while translating."""

import operator
import string
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.state import costs
from guardcache._executor.state.trace import SCALAR_TYPES, Trace
from guardcache._executor.state.variables import Constant, Variable, literal
from guardcache._inspect.lookup import is_immutable_class

_FOLDED_TYPES = (range, slice, np.dtype, np.finfo, np.iinfo, types.UnionType)
_CERTAIN_ERRORS = (ArithmeticError, LookupError, TypeError, ValueError)  # unlike a lack of memory


def try_out(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a builtin on the program's constants. What it raises, the program would raise."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise _would_raise(error) from None


def _would_raise(error: Exception, arguments: list[Variable] | None = None) -> WouldRaise:
    is_certain = isinstance(error, _CERTAIN_ERRORS) and is_immutable_class(type(error))
    kind = type(error) if is_certain else None
    return WouldRaise(f"{type(error).__name__}: {error}", kind, arguments)


def fold(
    trace: Trace, function: Callable[..., Any], /, *args: Variable, **kwargs: Variable
) -> Variable:
    """Call a pure function of constants now."""
    values = [trace.known(arg) for arg in args]
    keywords = {name: trace.known(arg) for name, arg in kwargs.items()}
    if function is operator.invert and type(values[0]) is bool and sys.version_info >= (3, 12):
        raise Unsupported("`~` on a bool warns")
    costs.charge(trace.budget, function, [*values, *keywords.values()])
    try:
        result = function(*values, **keywords)
    except Exception as error:  # these are the real operands, so its message is the real one too
        is_message = all(type(arg) is str for arg in error.args)
        raise _would_raise(error, list(map(literal, error.args)) if is_message else None) from None
    _require_no_locale(function, values, keywords)
    if type(result) in (tuple, list):
        trace.budget.spend(len(result))
    elif type(result) not in SCALAR_TYPES and not isinstance(result, _FOLDED_TYPES):
        raise Unsupported(f"{trace.describe(Constant(function))} gives a {type(result).__name__}")
    if type(result) in (str, bytes, int, float, complex):
        for arg, value in zip(args, values, strict=True):
            if value is result:  # as in `str(text)`, where the caller gets its own object back
                return trace.examine(arg)
    if type(result) in (str, bytes):
        trace.budget.allocate(len(result))
    return literal(result)


def _require_no_locale(
    function: Callable[..., Any], values: list[Any], keywords: dict[str, Any]
) -> None:
    if function is format or getattr(function, "__name__", "") == "__format__":
        _refuse_locale(values[-1] if len(values) == 2 else "")
    elif function is str.format and ":" in values[0]:
        try:
            _LocaleFinder().vformat(values[0], values[1:], keywords)
        except (LookupError, ValueError):  # before 3.14 it cannot number a field like `{.real}`
            raise Unsupported("the fields of a format string cannot be followed") from None


def _refuse_locale(specification: str) -> None:
    if specification.endswith("n"):
        raise Unsupported("the format `n` depends on the locale")


class _LocaleFinder(string.Formatter):
    """Sees each specification whole, once the fields that are nested in it are filled in."""

    def format_field(self, value: Any, format_spec: str) -> str:
        _refuse_locale(format_spec)
        return format(value, format_spec)
