"""Operators and builtins on symbolic numbers. Each gives None if it needs constants after all."""

import functools
import itertools
import math
import operator
import types
from collections.abc import Callable
from typing import Any, TypeGuard

from guardcache._executor.arrays import ndarrays
from guardcache._executor.errors import WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.state import costs
from guardcache._executor.state.nesting import require_small_bound
from guardcache._executor.state.numbers import size_of
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Constant,
    GraphValue,
    Iterator,
    Number,
    Operand,
    Range,
    Sequence,
    Slice,
    Variable,
    new_tuple,
)
from guardcache._inspect.lookup import is_one_of
from guardcache._ops import sum_of
from guardcache.sir import ValueKind
from guardcache.sir.internal import COMPARISON, IN_PLACE, meta_of

Function = Callable[..., Any]
Rule = Callable[[Trace, Function, tuple[Variable, ...]], Variable | None]

_MAX_STEPS = 1_000  # a longer computation is folded, since its statements might not fit the graph

_STEPS_PER_OPERATION = 20  # sizes are put in a canonical form

_REAL_TYPES = (bool, int, float)
_NOT_IN_PLACE = {each: getattr(operator, f"__{each.__name__[1:]}__") for each in IN_PLACE}
_RING = {operator.add, operator.sub, operator.mul, operator.neg}
_DIVISIONS = {operator.floordiv, operator.mod}
_NEVER_RAISE = {*COMPARISON, abs, min, max}
_NEVER_RAISE_ON_INTS = {*_RING, operator.and_, operator.or_, operator.xor, operator.invert}
_NEVER_RAISE_ON_FLOATS = {*_RING, math.isnan, math.isinf, math.isfinite}
_IDENTITIES = {
    int: {operator.pos, operator.index, int, round, math.floor, math.ceil, math.trunc},
    float: {operator.pos, float},
}


def apply(trace: Trace, function: Function, args: tuple[Variable, ...]) -> Variable | None:
    """Apply an operator, or a pure function of one or two numbers that gives a number."""
    operands = _operands(trace, args)
    if operands is None or len(operands) > 2 or trace.numbers.steps >= _MAX_STEPS:
        return None
    function = _NOT_IN_PLACE.get(function, operator.pow if function is pow else function)
    trace.budget.spend(_STEPS_PER_OPERATION)
    costs.charge(trace.budget, function, [operand.value for operand in operands])
    if len(operands) == 1 and function in _IDENTITIES[type(operands[0].value)]:
        return operands[0]
    sizes = [size for size in map(size_of, operands) if size is not None]
    if len(sizes) == len(operands) and function in _RING | _DIVISIONS:
        if function in _DIVISIONS and trace.numbers.oracle.equal(sizes[1], 0):
            raise WouldRaise("ZeroDivisionError: integer division by zero")
        size = function(*sizes)
        if isinstance(size, int):
            return Constant(size)
        return trace.numbers.compute(function, *operands, size=size)
    if function is operator.pow and not _has_one_type_of_power(trace, *operands):
        return None
    return trace.numbers.compute(function, *operands, may_raise=_may_raise(function, operands))


def _is_real(variable: Variable) -> TypeGuard[Operand]:
    return isinstance(variable, Number | Constant) and is_one_of(type(variable.value), _REAL_TYPES)


def _operands(trace: Trace, args: tuple[Variable, ...]) -> list[Operand] | None:
    """Return the arguments if they are all real numbers, and one of them is symbolic."""
    operands: list[Operand] = []
    for arg in args:
        arg = trace.symbolic(arg)
        if not _is_real(arg):
            return None
        is_flag = isinstance(arg, Number) and type(arg.value) is bool
        operands.append(Constant(trace.known(arg)) if is_flag else arg)
    return operands if any(isinstance(each, Number) for each in operands) else None


def _may_raise(function: Function, operands: list[Operand]) -> bool:
    if function in _NEVER_RAISE:
        return False
    if not any(type(each.value) is float for each in operands):
        return function not in _NEVER_RAISE_ON_INTS
    if any(isinstance(each, Number) and type(each.value) is int for each in operands):
        return True  # it may be too large for a float
    if function is operator.truediv:
        return isinstance(operands[1], Number)
    return function not in _NEVER_RAISE_ON_FLOATS


def _has_one_type_of_power(trace: Trace, *operands: Operand) -> bool:
    """Guard what settles the type: `2 ** -1` is a float, and `(-1) ** 0.5` is complex."""
    if len(operands) != 2:
        return False
    base, exponent = operands
    if type(exponent.value) is float:
        is_whole = isinstance(exponent, Constant) and exponent.value.is_integer()
        return is_whole or not _holds(trace, operator.lt, base, Constant(0))
    if type(base.value) is not float:
        _holds(trace, operator.lt, exponent, Constant(0))
    return True


def _holds(trace: Trace, comparison: Function, left: Operand, right: Operand) -> bool:
    if isinstance(left, Constant) and isinstance(right, Constant):
        return bool(comparison(left.value, right.value))
    return trace.numbers.decide(trace.numbers.compute(comparison, left, right))


def _items(trace: Trace, args: tuple[Variable, ...]) -> tuple[Variable, ...]:
    """Look at the items of a lone iterable, as far as they are numbers, and leave it as it was."""
    whole = trace.symbolic(args[0]) if len(args) == 1 else None
    if isinstance(whole, Sequence) and isinstance(whole.cls, Constant):
        return tuple(containers.iterate(trace, whole))
    if not isinstance(whole, Iterator):
        return ()
    items = []
    for item in iter(whole.take, None):
        trace.budget.spend(1)
        items.append(item)
        if not _is_real(trace.symbolic(item)):
            break
    whole.remaining = itertools.chain(items, whole.remaining)
    return tuple(items)


def _exhaust(args: tuple[Variable, ...]) -> None:
    if isinstance(args[0], Iterator):
        args[0].remaining = iter(())


def _extreme(trace: Trace, function: Function, args: tuple[Variable, ...]) -> Variable | None:
    operands = _operands(trace, args if len(args) > 1 else _items(trace, args))
    if operands is None:
        return None
    _exhaust(args)
    beats = operator.lt if function is min else operator.gt

    def choose(best: Operand, rival: Operand) -> Operand:
        is_alike = type(best.value) is type(rival.value)
        chosen = apply(trace, function, (best, rival)) if is_alike else None
        if isinstance(chosen, Number):
            return chosen
        return rival if _holds(trace, beats, rival, best) else best  # the type depends on it

    return functools.reduce(choose, operands)


def _total(trace: Trace, function: Function, args: tuple[Variable, ...]) -> Variable | None:
    operands = _operands(trace, _items(trace, args))
    kinds = {type(each.value) for each in operands or ()}
    if operands is None or kinds not in ({int}, {float}):
        return None
    _exhaust(args)
    if function is sum and kinds == {float}:
        return trace.numbers.compute(sum_of, *operands)
    step = operator.add if function is sum else operator.mul
    total: Variable = operands[0]
    for operand in operands[1:]:
        pair = total, operand
        total = apply(trace, step, pair) or Constant(step(*map(trace.known, pair)))
    return total


def _divmod(trace: Trace, function: Function, args: tuple[Variable, ...]) -> Variable | None:
    operands = _operands(trace, args)
    if operands is None or [type(each.value) for each in operands] != [int, int]:
        return None
    quotient, remainder = apply(trace, operator.floordiv, args), apply(trace, operator.mod, args)
    return quotient and remainder and new_tuple([quotient, remainder])


def _len(trace: Trace, function: Function, args: tuple[Variable, ...]) -> Variable | None:
    sized = trace.symbolic(args[0]) if len(args) == 1 else None
    if isinstance(sized, GraphValue) and sized.meta.ndim:
        return ndarrays.size_along(trace, sized, 0)
    return None


def _slice(trace: Trace, function: Function, args: tuple[Variable, ...]) -> Variable | None:
    return build_slice(trace, list(args)) if 1 <= len(args) <= 3 else None


def _range(trace: Trace, function: Function, args: tuple[Variable, ...]) -> Variable | None:
    if not (trace.needs.takes_blocks and 1 <= len(args) <= 3):
        return None
    bounds = [trace.symbolic(each) for each in args]
    bounds = [Constant(0)] * (len(args) == 1) + bounds + [Constant(1)] * (len(args) < 3)
    if all(type(each) is Constant for each in bounds) or not all(map(_is_integer, bounds)):
        return None
    frame, step = trace.frames[-1], bounds[2]
    if isinstance(step, GraphValue):  # if it is zero, the loop has to raise in this call's place
        if frame.waiting_rules or frame.instructions[frame.position + 1].op != "GET_ITER":
            return None
    elif isinstance(step, Number | Constant) and not trace.numbers.decide(step):
        return None
    return Range([_as_int(trace, each) for each in bounds])


def _is_integer(variable: Variable) -> bool:
    if isinstance(variable, GraphValue) and variable.symbol is not None:
        meta = meta_of(variable.symbol)
        kinds = {each.dtype.kind for each in meta.alternatives or [meta]}
        return meta.kind is not ValueKind.ARRAY and kinds <= {"i", "u"}
    return isinstance(variable, Number | Constant) and type(variable.value) is int


def _as_int(trace: Trace, integer: Variable) -> Variable:
    if isinstance(integer, GraphValue) and integer.symbol is not None:
        meta = meta_of(integer.symbol)
        if meta.kind is not ValueKind.NUMBER or meta.alternatives:
            return ndarrays.apply(trace, operator.index, integer)
    return integer


def build_slice(trace: Trace, parts: list[Variable]) -> Variable:
    bounds = [trace.symbolic(part) for part in parts]
    for bound in bounds:
        require_small_bound(bound)
    if any(isinstance(bound, Number | GraphValue) for bound in bounds):
        return Slice(bounds)
    return Constant(slice(*map(trace.known, bounds)))


_MATH = {each for each in vars(math).values() if type(each) is types.BuiltinFunctionType}
_RULES: dict[object, Rule] = {
    **dict.fromkeys(_MATH - {math.frexp, math.modf}, apply),
    **dict.fromkeys((abs, float, int, pow, round, operator.index), apply),
    **dict.fromkeys((min, max), _extreme),
    **dict.fromkeys((sum, math.prod), _total),
    divmod: _divmod,
    len: _len,
    range: _range,
    slice: _slice,
}


def call(trace: Trace, function: object, args: tuple[Variable, ...]) -> Variable | None:
    """Call a builtin, if there is a rule that keeps its arguments or its result symbolic."""
    if callable(function) and function in _RULES:
        return _RULES[function](trace, function, args)
    return None
