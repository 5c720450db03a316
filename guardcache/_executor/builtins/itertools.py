"""`itertools`. Its real functions do the work, on iterators of variables."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from guardcache._executor.errors import WouldRaise
from guardcache._executor.python import spans
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.containers import iterate, span_of, unpack
from guardcache._executor.python.folding import fold
from guardcache._executor.python.operators import is_identical
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Iterator,
    Range,
    Span,
    Variable,
    new_tuple,
)


def _start(trace: Trace, tool: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Variable:
    def wrap(item: Any) -> Variable:
        if type(item) is tuple:
            trace.budget.copy(len(item))
        return new_tuple(item) if type(item) is tuple else item

    # Some tools start by drawing from an iterator, where the translation may give up.
    try:
        return Iterator(map(wrap, tool(*args, **kwargs)))
    except (TypeError, ValueError, OverflowError) as error:
        raise WouldRaise(str(error)) from None


def _tool_rule(tool: Callable[..., Any]) -> Rule:
    """Make the rule for a tool that takes one iterable, and then constants."""

    def rule(trace: Trace, iterable: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
        items = iterate(trace, iterable)
        keywords = {name: trace.known(arg) for name, arg in kwargs.items()}
        return _start(trace, tool, items, *map(trace.known, args), **keywords)

    return rule


_TOOLS = (itertools.pairwise, itertools.islice, itertools.combinations, itertools.permutations)
RULES.update({tool: _tool_rule(tool) for tool in (*_TOOLS, itertools.cycle)})
RULES[itertools.repeat] = lambda trace, item, /, *times: _start(
    trace, itertools.repeat, item, *map(trace.known, times)
)
RULES[itertools.zip_longest] = lambda trace, /, *iterables, fillvalue=NONE: _start(
    trace, itertools.zip_longest, *[iterate(trace, each) for each in iterables], fillvalue=fillvalue
)


@rule_for(itertools.chain.from_iterable)
def _chain(trace: Trace, iterables: Variable, /) -> Variable:
    parts = iterate(trace, iterables)
    return Iterator(item for part in parts for item in iterate(trace, part))


RULES[itertools.chain] = lambda trace, /, *iterables: _chain(trace, new_tuple(iterables))


@rule_for(itertools.product)
def _product(trace: Trace, /, *iterables: Variable, repeat: Variable | None = None) -> Variable:
    times = trace.known(fold(trace, operator.index, repeat or Constant(1)))
    trace.budget.spend(abs(times) * max(len(iterables), 1))
    ranges = [span for each in iterables if (span := _span_of_range(trace, each))]
    if trace.needs.takes_blocks and len(ranges) == len(iterables) > 0 and times > 0:
        return spans.iterator(trace, spans.product(trace, ranges * times))
    pools = [unpack(trace, each) for each in iterables] if times > 0 else []
    return _start(trace, itertools.product, *pools, repeat=times)


def _span_of_range(trace: Trace, iterable: Variable) -> Span | None:
    is_range = type(iterable) is Range or (
        type(iterable) is Constant and type(iterable.value) is range
    )
    return span_of(trace, iterable) if is_range else None


@rule_for(itertools.accumulate)
def _accumulate(
    trace: Trace, iterable: Variable, func: Variable = NONE, *, initial: Variable = NONE
) -> Variable:
    combine = Constant(operator.add) if is_identical(trace, func, NONE) else func
    first = None if is_identical(trace, initial, NONE) else initial
    step = functools.partial(trace.call, combine)
    return _start(trace, itertools.accumulate, iterate(trace, iterable), step, initial=first)
