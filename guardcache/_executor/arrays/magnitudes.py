"""How large a Python int that the graph computes can be, such as `2 * i + 1` in a captured loop.

NumPy picks the dtype of a lone int by its value, so `np.sqrt(i)` needs to know that it fits int64.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, GraphValue, Magnitude, Number, Variable

_MODEST = 2**30  # what a symbolic number is guarded to stay below, once that is needed
_LIMIT = 2**62

_RULES: dict[object, Callable[[Iterable[int]], int]] = {
    **dict.fromkeys((operator.add, operator.iadd, operator.sub, operator.isub), sum),
    **dict.fromkeys((operator.mul, operator.imul), math.prod),
    **dict.fromkeys((operator.floordiv, operator.mod, operator.neg, abs, min, max, range), max),
}


def _magnitude_of(variable: Variable) -> Magnitude | None:
    if isinstance(variable, GraphValue):
        return variable.magnitude
    if not isinstance(variable, Constant | Number) or type(variable.value) is not int:
        return None
    if isinstance(variable, Constant):
        return Magnitude(abs(variable.value), frozenset())
    return Magnitude(_MODEST, frozenset([variable])) if abs(variable.value) < _MODEST else None


def note(trace: Trace, result: Variable, function: Any, operands: Iterable[Variable]) -> None:
    """`result` is `function(*operands)`, or for `range` one of its items."""
    if function not in _RULES or not isinstance(result, GraphValue):
        return
    parts = [_magnitude_of(trace.symbolic(each)) for each in operands]
    known = [each for each in parts if each]
    if len(known) == len(parts) and (most := _RULES[function](p.most for p in known)) < _LIMIT:
        result.magnitude = Magnitude(most, frozenset().union(*(each.numbers for each in known)))


def assume(trace: Trace, magnitude: Magnitude) -> None:
    for number in sorted(magnitude.numbers, key=lambda each: str(each.size)):
        for test, bound in ((operator.lt, _MODEST), (operator.gt, -_MODEST)):
            trace.numbers.decide(trace.numbers.compute(test, number, Constant(bound)))
