"""Ask NumPy's rules about a call, and find out which of its operands are temporaries."""

from typing import Any

from guardcache import _ops as ops
from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._executor.arrays.emit import NeedsConstants, Operands
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Constant,
    External,
    GraphValue,
    Number,
    Variable,
    parts_of,
)
from guardcache.sir.internal import is_large

_HOLD_NO_ARRAY = frozenset({GraphValue, Constant, Number, External})


def infer(trace: Trace, operator: ops.Operator, args: Any, kwargs: Any) -> ops.Inference:
    try:
        return ops.infer(operator, args, kwargs, trace.numbers.oracle)
    except (ops.UnsupportedCallError, NotSupportedTensorArgumentError) as error:
        is_about_types = isinstance(error.__cause__, TypeError)
        if isinstance(error, ops.UnsupportedCallError) and not is_about_types:
            raise Unsupported(str(error)) from None
        raise NeedsConstants(str(error), error) from None


def mark_held(operands: Operands) -> None:
    for symbol, operand in operands.variables.items():
        if operand.source is None and is_large(symbol):
            symbol.named = _is_held(operands.trace, operand)


def _is_held(trace: Trace, array: Variable) -> bool:
    """Whether anything but the running operation refers to the array.

    Reuse of a buffer changes the layout of the result and so the last bits of later sums. The
    backend has to allow it exactly where plain Python would.
    """
    pending = [group for frame in trace.frames for group in (frame.stack, frame.locals.values())]
    seen: set[Variable] = set()
    while pending:
        group = pending.pop()
        trace.budget.spend(len(group) / 64)
        if array in group:
            return True
        # This runs for each operand, so a long list of results must take no step of Python an item.
        if not _HOLD_NO_ARRAY.issuperset(map(type, group)):
            holders = {each for each in group if type(each) not in _HOLD_NO_ARRAY} - seen
            trace.budget.spend(len(holders) / 4)
            seen |= holders
            pending += map(parts_of, holders)
    return False
