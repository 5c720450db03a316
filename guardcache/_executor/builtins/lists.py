"""The methods of lists and tuples."""

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from guardcache._executor.builtins.objects import new_instance
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.containers import as_list, change_list, sequence_inside
from guardcache._executor.python.folding import try_out
from guardcache._executor.python.operators import binary, equals, set_item
from guardcache._executor.state.class_facts import class_entry, is_subclass
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Constant,
    Iterator,
    Sequence,
    Variable,
    new_list,
    new_tuple,
)
from guardcache.sir.internal import COMPARISON

_LAST = Constant(-1)


@rule_for(list.append)
def _append(trace: Trace, target: Variable, item: Variable, /) -> None:
    change_list(trace, as_list(trace, target), list.append, item)


@rule_for(list.extend)
def _extend(trace: Trace, target: Variable, iterable: Variable, /) -> None:
    containers.extend_list(trace, as_list(trace, target), iterable)


@rule_for(list.insert)
def _insert(trace: Trace, target: Variable, index: Variable, item: Variable, /) -> None:
    try_out(list.insert, [], at := trace.known(index), None)
    change_list(trace, as_list(trace, target), list.insert, operator.index(at), item)


@rule_for(list.pop)
def _pop_item(trace: Trace, target: Variable, index: Variable = _LAST, /) -> Variable:
    return containers.pop_list_item(trace, as_list(trace, target), index)


def _reading_rule(cls: type, read: Rule) -> Rule:
    """Apply a rule to the items themselves, whatever methods a subclass has."""

    @functools.wraps(read)
    def rule(trace: Trace, sequence: Variable, /, *args: Variable) -> Variable | None:
        return read(trace, sequence_inside(trace, sequence, cls), *args)

    return rule


@rule_for(list.__iadd__)
def _add_in_place(trace: Trace, target: Variable, iterable: Variable, /) -> Variable:
    _refuse_radd(trace, iterable)
    _extend(trace, target, iterable)
    return target


def _refuse_radd(trace: Trace, right: Variable) -> None:
    """The operator asks it before it joins sequences, but a call of the method does not."""
    if class_entry(trace, trace.class_of(right), "__radd__"):
        raise Unsupported(f"{trace.describe(right)} has its own __radd__")


def _operator_rule(cls: type, function: Callable[..., Any]) -> Rule:
    def rule(trace: Trace, left: Variable, right: Variable, /) -> Variable:
        if function is operator.add:
            _refuse_radd(trace, right)
        elif not is_subclass(trace, trace.class_of(right), Constant(cls)):
            return Constant(NotImplemented)
        first, second = (
            trace.items_of(sequence_inside(trace, each, cls)) for each in (left, right)
        )
        return binary(
            trace, function, Sequence(Constant(cls), first), Sequence(Constant(cls), second)
        )

    return rule


def _index(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
    for position, item in enumerate(containers.iterate(trace, sequence)):
        if equals(trace, item, wanted):
            return Constant(position)
    raise WouldRaise(f"{trace.describe(sequence)} does not hold the item", ValueError)


@rule_for(list.remove)
def _remove(trace: Trace, target: Variable, unwanted: Variable, /) -> None:
    target = as_list(trace, target)
    containers.pop_list_item(trace, target, _index(trace, target, unwanted))


def _count(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
    return Constant(sum(equals(trace, item, wanted) for item in containers.unpack(trace, sequence)))


@rule_for(list.__new__)
def _new_list(trace: Trace, cls: Variable, /, *_: Variable, **__: Variable) -> Variable:
    made = new_instance(trace, cls, list)
    made.contents = new_list(())
    return made


@rule_for(list.__init__)
def _fill(trace: Trace, target: Variable, iterable: Variable | None = None, /) -> None:
    change_list(trace, as_list(trace, target), list.clear)
    _extend(trace, target, iterable or new_tuple(()))


@rule_for(tuple.__new__)
def _new_tuple(trace: Trace, cls: Variable, items: Variable | None = None, /) -> Variable:
    made = new_instance(trace, cls, tuple)
    made.contents = new_tuple(containers.unpack(trace, items) if items else ())
    return Sequence(made.cls, made.contents.items) if trace.is_named_tuple(made.cls) else made


_READING: dict[str, Rule] = {
    "index": _index,
    "count": _count,
    "__getitem__": lambda trace, items, index, /: containers.sequence_item(trace, items, index),
    "__len__": lambda trace, items, /: Constant(len(trace.items_of(items))),
    "__iter__": lambda trace, items, /: Iterator(containers.iterate(trace, items)),
    "__contains__": lambda trace, items, wanted, /: Constant(
        any(equals(trace, item, wanted) for item in trace.items_of(items))
    ),
}
RULES |= {
    getattr(c, n): _reading_rule(c, rule) for c in (list, tuple) for n, rule in _READING.items()
}
for _cls, _function in itertools.product((list, tuple), (*COMPARISON, operator.add)):
    RULES[getattr(_cls, f"__{_function.__name__}__")] = _operator_rule(_cls, _function)
RULES[list.copy] = _reading_rule(
    list, lambda trace, old, /: new_list(containers.unpack(trace, old))
)
RULES[list.clear] = lambda trace, rows, /: change_list(trace, as_list(trace, rows), list.clear)
RULES[list.reverse] = lambda trace, rows, /: change_list(trace, as_list(trace, rows), list.reverse)
RULES[list.__setitem__] = lambda trace, rows, at, item, /: set_item(
    trace, as_list(trace, rows), at, item
)
