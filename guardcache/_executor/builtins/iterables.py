"""The builtins that walk over iterables, such as `zip`, `sum` and `sorted`.

An exhausted `zip` takes another item from its first iterable whenever it is asked again. A
generator would stay exhausted, so iterators are wrapped in `map` and the like instead.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

from guardcache._executor.arrays import ndarrays
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers, operators, spans
from guardcache._executor.python.attributes import special_method
from guardcache._executor.python.builtin_calls import FALSE, RULES, ZERO, Rule, rule_for
from guardcache._executor.python.containers import iterate, iterator_over, unpack
from guardcache._executor.python.folding import fold, try_out
from guardcache._executor.python.keys import is_plain_key, key_variable
from guardcache._executor.python.operators import is_identical, truth
from guardcache._executor.state.class_facts import require_tuple_methods
from guardcache._executor.state.exceptions import ending_iteration, suppressing
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    GraphValue,
    Instance,
    Iterator,
    NewInstance,
    NewSet,
    Range,
    Sequence,
    Variable,
    new_list,
    new_tuple,
)

RULES[iter] = lambda trace, iterable, /: containers.iter_of(trace, iterable)
RULES[list] = lambda trace, iterable=None, /: new_list(unpack(trace, iterable) if iterable else ())
RULES[any] = lambda trace, tests, /: Constant(any(truth(trace, t) for t in iterate(trace, tests)))
RULES[all] = lambda trace, tests, /: Constant(all(truth(trace, t) for t in iterate(trace, tests)))


@rule_for(tuple)
def _tuple(trace: Trace, iterable: Variable | None = None, /) -> Variable:
    if iterable is None:
        return new_tuple(())
    examined = trace.examine(iterable)
    is_tuple = isinstance(examined, Sequence) and examined.cls.value is tuple
    return examined if is_tuple else new_tuple(unpack(trace, examined))


@rule_for(next)
def _next(trace: Trace, iterator: Variable, default: Variable | None = None, /) -> Variable:
    if default is None and not (isinstance(iterator, Iterator) and iterator.cls is None):
        method = special_method(
            trace, iterator, "send" if isinstance(iterator, Iterator) else "__next__"
        )
        if method is not None:
            return trace.call(method, *[NONE] * isinstance(iterator, Iterator))
    item = containers.as_iterator(trace, iterator).take() or default
    if item is None:
        raise WouldRaise("next() gets an exhausted iterator", StopIteration, [])
    return item


@rule_for(enumerate)
def _enumerate(trace: Trace, iterable: Variable, start: Variable = ZERO) -> Variable:
    first = trace.known(fold(trace, operator.index, start))
    inner = iterator_over(trace, iterable)
    pairs = enumerate(iterate(trace, inner), first)
    items = itertools.starmap(lambda at, item: new_tuple([Constant(at), item]), pairs)
    span = inner.span and spans.enumerated(trace, inner.span, first)
    return Iterator(items, remake=_enumerated, sources=[inner, Constant(first)], span=span)


def _enumerated(count: int | None, inner: Any, first: int) -> object:
    return enumerate(inner, first + (count or 0))


def _zipped(count: int | None, strict: bool, *inners: Any) -> object:
    return zip(*inners, strict=strict)


def _wrapped(count: int | None, cls: Callable[..., object], *args: Any) -> object:
    return cls(*args)


def _reversed_from(count: int | None, sequence: Any) -> object:
    return containers.advanced(count, reversed(sequence))


@rule_for(zip)
def _zip(trace: Trace, /, *iterables: Variable, strict: Variable = FALSE) -> Variable:
    is_strict, inners = truth(trace, strict), [iterator_over(trace, each) for each in iterables]
    rows = zip(*[iterate(trace, each) for each in inners], strict=is_strict)

    def advance(_: None) -> Variable:
        try:
            return new_tuple(next(rows))
        except ValueError as error:
            raise WouldRaise(str(error), ValueError) from None

    items, sources = map(advance, itertools.repeat(None)), [Constant(is_strict), *inners]
    span = None if is_strict else spans.zipped(trace, [each.span for each in inners])
    return Iterator(items, remake=_zipped, sources=sources, span=span)


@rule_for(map)
def _map(trace: Trace, function: Variable, first: Variable, /, *others: Variable) -> Variable:
    inners = [iterator_over(trace, each) for each in (first, *others)]
    rows = zip(*[iterate(trace, each) for each in inners], strict=False)
    items = itertools.starmap(functools.partial(trace.call, function), rows)
    zipped = spans.zipped(trace, [each.span for each in inners])
    span = zipped and spans.mapped(zipped, lambda row: trace.call(function, *unpack(trace, row)))
    return Iterator(items, remake=_wrapped, sources=[Constant(map), function, *inners], span=span)


@rule_for(reversed)
def _reversed(trace: Trace, sequence: Variable, /) -> Variable:
    sequence = sequence if type(sequence) is Range else trace.examine(sequence)
    if forwards := containers.span_of(trace, sequence):
        walks = (iterate(trace, _reversed_items(trace, each)) for each in [sequence])
        items, span = itertools.chain.from_iterable(walks), spans.backwards(trace, forwards)
        return Iterator(items, remake=_reversed_from, sources=[sequence], span=span)
    return _reversed_items(trace, sequence)


def _reversed_items(trace: Trace, sequence: Variable) -> Variable:
    sequence = trace.examine(sequence)
    is_object = isinstance(sequence, Instance | NewInstance)
    if is_object and (method := special_method(trace, sequence, "__reversed__")):
        return trace.call(method)
    is_constant = isinstance(sequence, Constant) and type(sequence.value) in (range, str, bytes)
    if not (is_object or is_constant or isinstance(sequence, Sequence | GraphValue)):
        raise Unsupported(f"{trace.describe(sequence)} is reversed")
    require_tuple_methods(trace, sequence, "__reversed__")

    def item_at(position: int) -> Variable:
        with (ending_iteration if is_object else suppressing)(trace, IndexError):
            return operators.get_item(trace, sequence, Constant(position))
        raise Unsupported("a sequence shrinks while it is reversed")

    def require_same_length() -> None:
        if is_object or operators.length(trace, sequence) != length:
            raise Unsupported("a sequence may have changed while it is reversed")

    length = operators.length(trace, sequence)
    items = map(item_at, reversed(range(length)))
    return Iterator(
        items, remake=_reversed_from, sources=[sequence], require_unchanged=require_same_length
    )


@rule_for(sum)
def _sum(trace: Trace, iterable: Variable, /, start: Variable = ZERO) -> Variable:
    # Leading Python numbers go through the real sum(), which may compensate for rounding.
    numbers, total = [start], None
    for item in iterate(trace, iterable):
        if total is None and all(isinstance(trace.examine(v), Constant) for v in (start, item)):
            numbers.append(item)
        else:
            total = operators.binary(trace, operator.add, total or _add_up(trace, numbers), item)
    return total or _add_up(trace, numbers)


def _add_up(trace: Trace, numbers: list[Variable]) -> Variable:
    start, *rest = numbers
    if not rest and not isinstance(trace.examine(start), Constant):
        return start
    return fold(trace, lambda first, *others: sum(others, first), *numbers)


def _sort_key(trace: Trace, key: Variable, item: Variable) -> Any:
    return trace.known(item if is_identical(trace, key, NONE) else trace.call(key, item))


def _extreme_rule(choose: Callable[..., Any]) -> Rule:
    def rule(trace: Trace, first: Variable, /, *rest: Variable, key: Variable = NONE) -> Variable:
        items = iter((first, *rest)) if rest else iterate(trace, first)
        if key is NONE:
            listed = list(items)
            if len(listed) > 1 and any(type(trace.symbolic(v)) is GraphValue for v in listed):
                return ndarrays.apply(trace, choose, *listed)
            items = iter(listed)
        pairs = [(item, _sort_key(trace, key, item)) for item in items]
        chosen: Variable = try_out(choose, pairs, key=operator.itemgetter(1))[0]
        return chosen

    return rule


RULES.update({choose: _extreme_rule(choose) for choose in (min, max)})


@rule_for(sorted)
def _sorted(
    trace: Trace, iterable: Variable, /, *, key: Variable = NONE, reverse: Variable = FALSE
) -> Variable:
    if isinstance(iterable, NewSet) and key is NONE and all(map(is_plain_key, iterable.members)):
        # Such members have a total order, so that of the set does not matter.
        iterable = new_tuple(key_variable(trace, member) for member in iterable.members)
    pairs = [(item, _sort_key(trace, key, item)) for item in unpack(trace, iterable)]
    try_out(pairs.sort, key=operator.itemgetter(1), reverse=trace.known(reverse))
    return new_list(item for item, _ in pairs)


@rule_for(list.sort)
def _sort(
    trace: Trace, target: Variable, /, *, key: Variable = NONE, reverse: Variable = FALSE
) -> None:
    target = containers.as_list(trace, target)
    items = new_tuple(trace.items_of(target))
    statements = len(trace.graph.statements)
    if key is not NONE and target.exists_at_run_time:
        raise Unsupported("a list that others can see is sorted in place by a key")
    containers.change_list(trace, target, list.clear)  # as a key function sees it
    try:
        ordered = _sorted(trace, items, key=key, reverse=reverse)
    except WouldRaise as error:  # a handler would see the list half sorted
        raise Unsupported(str(error)) from None
    if trace.items_of(target) or (key is not NONE and len(trace.graph.statements) > statements):
        raise Unsupported("the key of a sort has side effects")
    containers.extend_list(trace, target, ordered)


@rule_for(filter)
def _filter(trace: Trace, test: Variable, iterable: Variable, /) -> Variable:
    test = Constant(bool) if is_identical(trace, test, NONE) else test
    inner = iterator_over(trace, iterable)
    items = filter(lambda item: truth(trace, trace.call(test, item)), iterate(trace, inner))
    return Iterator(items, remake=_wrapped, sources=[Constant(filter), test, inner])


@rule_for(functools.reduce)
def _reduce(
    trace: Trace, function: Variable, iterable: Variable, initial: Variable | None = None, /
) -> Variable:
    items = iterate(trace, iterable)
    result = initial or next(items, None)
    if result is None:
        raise WouldRaise("reduce() gets an empty iterable")
    for item in items:
        result = trace.call(function, result, item)
    return result


def _collecting_rule(function: Callable[..., Any]) -> Rule:
    """Make the rule for a pure function whose last argument is any iterable."""

    def rule(trace: Trace, first: Variable, /, *rest: Variable) -> Variable:
        *leading, iterable = first, *rest
        return fold(trace, function, *leading, new_tuple(unpack(trace, iterable)))

    return rule


RULES.update({each: _collecting_rule(each) for each in (str.join, math.prod, math.fsum)})
