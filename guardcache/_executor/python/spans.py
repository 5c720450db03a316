"""The spans of `enumerate`, `zip` and `reversed`, from those of what they walk over."""

import functools
import operator

from guardcache._executor.errors import Unsupported
from guardcache._executor.python.operators import binary
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, Span, Variable, new_tuple


def _is(variable: Variable, value: int) -> bool:
    return type(variable) is Constant and variable.value == value


def enumerated(trace: Trace, span: Span, first: int) -> Span:
    bounds = functools.cache(span.bounds)

    def item(index: Variable) -> Variable:
        start, _, step = bounds()
        count = index if _is(start, 0) else binary(trace, operator.sub, index, start)
        count = count if _is(step, 1) else binary(trace, operator.floordiv, count, step)
        count = binary(trace, operator.add, count, Constant(first)) if first else count
        return new_tuple([count, span.at(index)])

    return Span(bounds, item)


def zipped(trace: Trace, parts: list[Span | None]) -> Span | None:
    spans = [each for each in parts if each]

    def bounds() -> list[Variable]:
        starts, stops, steps = zip(*[each.bounds() for each in spans], strict=True)
        if not (all(_is(each, 0) for each in starts) and all(_is(each, 1) for each in steps)):
            raise Unsupported("`zip` walks over a range that does not count from zero by ones")
        return [starts[0], trace.call(Constant(min), *stops, stops[0]), steps[0]]

    def item(index: Variable) -> Variable:
        return new_tuple([each.at(index) for each in spans])

    return Span(bounds, item) if len(spans) == len(parts) > 0 else None


def backwards(trace: Trace, span: Span) -> Span:
    def bounds() -> list[Variable]:
        start, stop, step = span.bounds()
        if not (_is(step, 1) or _is(step, -1)):
            raise Unsupported("a range that skips numbers is reversed")
        pairs = (stop, step), (start, step), (Constant(0), step)
        return [binary(trace, operator.sub, *pair) for pair in pairs]

    return Span(bounds, span.item or (lambda index: index))
