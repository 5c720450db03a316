"""The spans of `enumerate`, `zip`, `reversed` and `product`, from those of what they walk over."""

import functools
import operator
from collections.abc import Callable, Generator
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.python.containers import iterate
from guardcache._executor.python.operators import binary
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, Iterator, Span, Variable, new_tuple

_ZERO, _ONE = Constant(0), Constant(1)
_NEUTRAL = {operator.add: 0, operator.sub: 0, operator.mul: 1, operator.floordiv: 1}


def _is(variable: Variable, value: int | None) -> bool:
    return type(variable) is Constant and variable.value == value


def _compute(
    trace: Trace, value: Variable, *steps: tuple[Callable[..., Any], Variable]
) -> Variable:
    """Apply operators from left to right, but none that would change nothing."""
    for function, operand in steps:
        if not _is(operand, _NEUTRAL.get(function)):
            value = binary(trace, function, value, operand)
    return value


def _from_zero(trace: Trace, span: Span) -> Span:
    """The same items by their count. Its stop may be negative if there are none."""
    old = functools.cache(span.bounds)

    def bounds() -> list[Variable]:
        start, stop, step = old()
        if type(step) is not Constant:
            raise Unsupported("the step of a range varies, and its items have to be counted")
        rounding = operator.add, Constant(step.value - (1 if step.value > 0 else -1))
        count = _compute(trace, stop, (operator.sub, start), rounding, (operator.floordiv, step))
        return [_ZERO, count, _ONE]

    def item(count: Variable) -> Variable:
        start, _, step = old()
        return span.at(_compute(trace, count, (operator.mul, step), (operator.add, start)))

    return Span(bounds, item)


def iterator(trace: Trace, span: Span) -> Iterator:
    """For an iterator whose items are best found by their index even if its loop is unrolled."""

    def items() -> Generator[Variable]:
        for index in iterate(trace, trace.call(Constant(range), *span.bounds())):
            yield span.at(index)

    return Iterator(items(), span=span)


def mapped(span: Span, function: Callable[[Variable], Variable]) -> Span:
    return Span(span.bounds, lambda index: function(span.at(index)))


def enumerated(trace: Trace, span: Span, first: int) -> Span:
    bounds = functools.cache(span.bounds)

    def item(index: Variable) -> Variable:
        start, _, step = bounds()
        steps = (operator.sub, start), (operator.floordiv, step), (operator.add, Constant(first))
        return new_tuple([_compute(trace, index, *steps), span.at(index)])

    return Span(bounds, item)


def zipped(trace: Trace, parts: list[Span | None]) -> Span | None:
    spans = [_from_zero(trace, each) for each in parts if each]

    def bounds() -> list[Variable]:
        stops = [each.bounds()[1] for each in spans]
        return [_ZERO, trace.call(Constant(min), *stops, stops[0]), _ONE]

    def item(index: Variable) -> Variable:
        return new_tuple([each.at(index) for each in spans])

    return Span(bounds, item) if len(spans) == len(parts) > 0 else None


def backwards(trace: Trace, span: Span) -> Span:
    def bounds() -> list[Variable]:
        start, stop, step = span.bounds()
        if _is(step, 1) or _is(step, -1):
            last = binary(trace, operator.sub, stop, step)
        else:
            steps = (operator.sub, _ONE), (operator.mul, step), (operator.add, start)
            last = _compute(trace, _from_zero(trace, span).bounds()[1], *steps)
        return [last, *(binary(trace, operator.sub, each, step) for each in (start, _ZERO))]

    return Span(bounds, span.item or (lambda index: index))


def product(trace: Trace, factors: list[Span]) -> Span:
    """Every combination as a tuple, in which the last item changes fastest."""
    spans = [_from_zero(trace, each) for each in factors]

    @functools.cache
    def counts() -> list[Variable]:
        return [trace.call(Constant(max), each.bounds()[1], _ZERO) for each in spans]

    def bounds() -> list[Variable]:
        return [_ZERO, _compute(trace, _ONE, *((operator.mul, each) for each in counts())), _ONE]

    def item(index: Variable) -> Variable:
        places = []
        for count in counts()[:0:-1]:
            places.append(binary(trace, operator.mod, index, count))
            index = binary(trace, operator.floordiv, index, count)
        return new_tuple(map(Span.at, spans, [index, *places[::-1]]))

    return Span(bounds, item)
