"""Rules for the functions that stand for syntax, such as `operator.add`, and for `len`."""

import enum
import operator
from collections.abc import Callable
from typing import Any

from guardcache._executor.arrays import ndarrays, tensors
from guardcache._executor.python import operators
from guardcache._executor.python.builtin_calls import FALSE, RULES, Rule, rule_for
from guardcache._executor.python.folding import fold
from guardcache._executor.python.keys import key_of
from guardcache._executor.python.operators import truth
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, GraphValue, Instance, Tensor, Variable
from guardcache.sir.internal import BINARY, COMPARISON, IN_PLACE, is_array


def _unary_rule(function: Callable[..., Any]) -> Rule:
    return lambda trace, operand, /: operators.unary(trace, function, operand)


def _binary_rule(function: Callable[..., Any]) -> Rule:
    return lambda trace, left, right, /: operators.binary(trace, function, left, right)


RULES.update({each: _binary_rule(each) for each in (*BINARY, *COMPARISON, *IN_PLACE)})
RULES[operator.getitem] = _binary_rule(operator.getitem)
RULES.update({each: _unary_rule(each) for each in (operator.neg, operator.pos, operator.invert)})
RULES[operator.not_] = lambda trace, tested, /: Constant(not truth(trace, tested))
RULES[operator.contains] = lambda trace, a, b, /: Constant(operators.contains(trace, a, b))


@rule_for(len)
def _len(trace: Trace, sized: Variable, /) -> Variable:
    sized = trace.examine(sized)
    if isinstance(sized, Tensor):
        return tensors.length(trace, sized)
    return Constant(operators.length(trace, sized))


@rule_for(operator.setitem)
def _setitem(trace: Trace, container: Variable, key: Variable, content: Variable, /) -> None:
    operators.set_item(trace, container, key, content)


def _comparing_rule(method: Any) -> Rule:
    """Make the rule for a comparison that an `IntEnum` or a `StrEnum` inherits."""

    def plain(trace: Trace, operand: Variable) -> Variable:
        operand, base = trace.examine(operand), method.__objclass__
        if isinstance(operand, Instance) and all(
            issubclass(operand.cls.value, c) for c in (enum.Enum, base)
        ):
            (value,) = base.__getnewargs__(key_of(trace, operand))
            return Constant(value)
        return operand

    return lambda trace, left, right, /: fold(
        trace, method, plain(trace, left), plain(trace, right)
    )


for _method in (getattr(cls, f"__{f.__name__}__") for cls in (int, str) for f in COMPARISON):
    RULES[_method] = _comparing_rule(_method)


@rule_for(bool)
def _bool(trace: Trace, tested: Variable = FALSE, /) -> Variable:
    if trace.needs.takes_blocks and type(tested) is GraphValue and not is_array(tested.symbol):
        return ndarrays.apply(trace, bool, tested)
    return Constant(truth(trace, tested))
