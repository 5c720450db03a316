"""Lists, tuples and dicts: reading, changing and iterating over them."""

import collections.abc
import enum
import itertools
import operator
from collections.abc import Callable
from typing import Any

from guardcache._executor.arrays import ndarrays
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python.attributes import special_method
from guardcache._executor.python.folding import try_out
from guardcache._executor.state.class_facts import inherits, require_tuple_methods
from guardcache._executor.state.heap import DELETED, MAX_ITEMS, Layout
from guardcache._executor.state.trace import SCALAR_TYPES, Trace
from guardcache._executor.state.variables import (
    Class,
    Constant,
    GraphValue,
    Instance,
    Iterator,
    Mapping,
    MappingView,
    NewBuiltin,
    NewInstance,
    Sequence,
    Variable,
    literal,
    new_list,
    new_tuple,
)
from guardcache._inspect.lookup import is_immutable_class, is_one_of
from guardcache._inspect.sourced import Sourced
from guardcache.core import CallExprNode, ConstantExprNode, DictKeysMatchGuard, IdMatchGuard
from guardcache.core.reflection import meets_own_eq

Variables = collections.abc.Iterator[Variable]
DICT_CLASSES = (dict, collections.OrderedDict, collections.defaultdict)


def as_list(trace: Trace, variable: Variable) -> Sequence:
    variable = trace.examine(variable)
    if not (isinstance(variable, Sequence) and variable.is_list):
        raise Unsupported(f"{trace.describe(variable)} is not a plain list")
    return variable


def as_dict(trace: Trace, variable: Variable) -> Mapping:
    """Return a dict, or the entries of an `OrderedDict` or a `defaultdict`."""
    variable = trace.examine(variable)
    if isinstance(variable, Instance | NewBuiltin) and is_one_of(variable.cls.value, DICT_CLASSES):
        if isinstance(variable, NewBuiltin):
            return variable.contents
        return Mapping(None, variable.value, source=variable.source)
    if not isinstance(variable, Mapping):
        raise Unsupported(f"{trace.describe(variable)} is not a plain dict")
    return variable


def _holder(container: Sequence | Mapping) -> Sourced:
    assert container.source is not None
    return Sourced(container.value, container.source)


# Sequences


def sequence_item(trace: Trace, sequence: Sequence, index: Variable) -> Variable:
    position = trace.known(index)
    is_unchanged = not (sequence.is_list and trace.heap.list_changes)
    if sequence.source is not None and is_unchanged and type(position) is int:
        # One item says nothing about the length, so the sequence may grow without a miss.
        item = trace.item(sequence.source, position)
        if item is None:
            raise WouldRaise(f"{trace.describe(sequence)} has no item {position}")
        return item
    found: Variable | list[Variable] = try_out(operator.getitem, trace.items_of(sequence), position)
    if isinstance(found, list):
        trace.budget.copy(len(found))
        if sequence.cls.value is tuple and position.step in (None, 1) and found == sequence.items:
            return sequence  # CPython does not copy a whole tuple
        return new_list(found) if sequence.is_list else new_tuple(found)
    return found


def change_list(trace: Trace, target: Sequence, change: Callable[..., object], *args: Any) -> None:
    """Call `change(items, *args)`, now and at run time. An argument is an item, items or an int."""
    if target.exists_at_run_time:
        wrap: dict[type, Any] = {int: Constant, list: new_tuple}
        real = [wrap[type(arg)](arg) if type(arg) in wrap else arg for arg in args]
        trace.graph.effect(change, target, *real)
    if target.source is None:
        change(trace.items_of(target), *args)
    else:
        trace.heap.list_changes.add(_holder(target), (change, *args))


def extend_list(trace: Trace, target: Sequence, iterable: Variable) -> None:
    if isinstance(trace.examine(iterable), Iterator | Instance | NewInstance | Class):
        # A generator, such as that of an `__iter__`, may look at the list while it grows.
        for item in iterate(trace, iterable):
            change_list(trace, target, list.append, item)
    else:
        change_list(trace, target, list.extend, unpack(trace, iterable))


def position_in(trace: Trace, target: Sequence, index: Variable) -> int:
    position = trace.known(index)
    if type(position) is not int:
        raise Unsupported("a list is changed at something other than an integer")
    if not -len(trace.items_of(target)) <= position < len(trace.items_of(target)):
        raise WouldRaise(f"{trace.describe(target)} has no item {position}")
    return position


def pop_list_item(trace: Trace, target: Sequence, index: Variable) -> Variable:
    at = position_in(trace, target, index)
    item = trace.items_of(target)[at]
    change_list(trace, target, operator.delitem, at)
    return item


# Dicts


def _is_plain_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_plain_key, key))
    return (is_one_of(type(key), SCALAR_TYPES) and key == key) or is_immutable_class(key)


def key_of(trace: Trace, key: Variable) -> Any:
    """Return a value that is hashed and compared as the key is, without any of the user's code."""
    key = trace.examine(key)
    if isinstance(key, Instance) and issubclass(key.cls.value, enum.Enum):
        assert key.source is not None
        trace.assume.also(key.source, IdMatchGuard(key.value))
        if (
            inherits(trace, key.cls, "__hash__", enum.Enum, int, str)
            and inherits(trace, key.cls, "__eq__", object, int, str)
            and inherits(trace, key.cls, "__getattribute__", object, int, str)
        ):
            return key.value
    value = trace.known(key)
    if not _is_plain_key(value):
        raise Unsupported(f"{trace.describe(key)} is used as a key")
    return value


def key_variable(trace: Trace, key: Any) -> Variable:
    """Undo `key_of`."""
    is_member = issubclass(type(key), enum.Enum)
    return trace.external(ConstantExprNode(key), key) if is_member else literal(key)


def dict_get(trace: Trace, mapping: Mapping, key: Variable) -> Variable | None:
    return _entry(trace, mapping, key_of(trace, key))


def _entry(trace: Trace, mapping: Mapping, key: Any) -> Variable | None:
    if mapping.entries is not None:
        return mapping.entries.get(key)
    holder = _holder(mapping)
    stored = trace.heap.load(holder, key)
    if stored is not None:
        return None if stored is DELETED else stored
    # A defaultdict would make the entry that a guard asks for.
    if type(mapping.value) is not dict and not has_key(trace, holder, key):
        return None
    return trace.item(holder.source, key)


def has_key(trace: Trace, table: Sourced, key: Any) -> bool:
    """Whether an outside set, or an outside dict of any class, has the key when the call starts."""
    operands = table.source, ConstantExprNode(key)
    if trace.assume.truth(CallExprNode(meets_own_eq, *operands), meets_own_eq(table.value, key)):
        raise Unsupported(f"`{table.source}` has a key with an __eq__ of its own")
    contains: Any = dict.__contains__ if isinstance(table.value, dict) else operator.contains
    return trace.assume.truth(CallExprNode(contains, *operands), contains(table.value, key))


def dict_set(trace: Trace, mapping: Mapping, key: Variable, content: Variable) -> None:
    name = key_of(trace, key)
    if mapping.exists_at_run_time:
        trace.graph.effect(operator.setitem, mapping, key, content)
    if mapping.entries is not None:
        mapping.entries[name] = content
    else:
        trace.heap.store(_holder(mapping), name, content)


def dict_pop(trace: Trace, mapping: Mapping, key: Variable) -> Variable | None:
    name = key_of(trace, key)
    content = _entry(trace, mapping, name)
    if content is not None:
        if mapping.exists_at_run_time:
            trace.graph.effect(operator.delitem, mapping, key)
        if mapping.entries is not None:
            del mapping.entries[name]
            mapping.removals += 1
        else:
            trace.heap.store(_holder(mapping), name, DELETED)
    return content


def dict_update(trace: Trace, mapping: Mapping, other: Variable) -> None:
    other = trace.examine(other)
    if isinstance(other, Mapping | Instance | NewInstance | Class):
        for key, content in entries_of(trace, as_dict(trace, other)).items():
            dict_set(trace, mapping, key_variable(trace, key), content)
        return
    require_tuple_methods(trace, other, "keys")  # with which it would count as a mapping
    for pair in iterate(trace, other):
        dict_set(trace, mapping, *unpack_exactly(trace, pair, 2))


def keys_of(trace: Trace, mapping: Mapping) -> list[Any]:
    keys = layout_of(trace, mapping).keys
    trace.budget.spend(len(keys) / 2)
    return list(keys)


def layout_of(trace: Trace, mapping: Mapping) -> Layout:
    if mapping.entries is not None:
        return Layout(mapping.entries, mapping.removals)
    return trace.heap.layout_of(_holder(mapping), lambda: _first_keys(trace, mapping))


def _first_keys(trace: Trace, mapping: Mapping) -> list[Any]:
    """Read the keys that an outside dict has when the call starts."""
    value, source = _holder(mapping)
    if type(value) is dict and all(map(_is_plain_key, keys := list(value))):
        trace.assume.exactly(source, DictKeysMatchGuard(keys))
        return keys
    # An OrderedDict hashes its keys to give their order, so the raw table is checked before it.
    for view in (CallExprNode(dict.keys, source), source):
        listed = CallExprNode(tuple, view)
        found = unpack(trace, trace.external(listed, listed.eval(trace.frame)))
        keys = [key_of(trace, key) for key in found]
    return keys


def entries_of(trace: Trace, mapping: Mapping) -> dict[Any, Variable]:
    return dict(_live_entries(trace, mapping, keys_of(trace, mapping)))


def _live_entries(
    trace: Trace, mapping: Mapping, keys: list[Any]
) -> collections.abc.Iterator[tuple[Any, Variable]]:
    for key in keys:
        content = _entry(trace, mapping, key)
        assert content is not None
        yield key, content


# Iteration


def iterate(trace: Trace, iterable: Variable) -> Variables:
    """Start to iterate, as `iter` does. Items are read as late as Python reads them."""

    def charge(item: Variable) -> Variable:
        budget.spend(1 / 2)
        return item

    budget = trace.budget
    return map(charge, _start_iterating(trace, trace.examine(iterable)))


def _start_iterating(trace: Trace, iterable: Variable) -> Variables:
    match iterable:
        case Iterator():
            return trace.nesting.draw_from(iterable)
        case Sequence():
            return _iterate_sequence(trace, iterable)
        case Mapping():
            return _iterate_view(trace, MappingView(iterable, "keys"))
        case MappingView():
            return _iterate_view(trace, iterable)
        case Constant(value=range() as values) if values[MAX_ITEMS:]:
            raise Unsupported(f"a loop is too long to unroll: over {MAX_ITEMS} iterations")
        case Constant(value=range() | str() | bytes() | frozenset() as values):
            return map(literal, values)
        case GraphValue():
            rows = range(ndarrays.length(iterable))
            return (ndarrays.apply(trace, operator.getitem, iterable, Constant(i)) for i in rows)
        case Instance() | NewInstance() | Class() if method := special_method(
            trace, iterable, "__iter__"
        ):
            iterator = trace.call(method)
            if isinstance(iterator, Iterator):
                return trace.nesting.draw_from(iterator)
    raise Unsupported(f"{trace.describe(iterable)} is iterated over")


def iterator_over(trace: Trace, iterable: Variable) -> Iterator:
    return iterable if isinstance(iterable, Iterator) else Iterator(iterate(trace, iterable))


def _iterate_sequence(trace: Trace, sequence: Sequence) -> Variables:
    for index in itertools.count():
        items = trace.items_of(sequence)
        if index >= len(items):
            return
        yield items[index]


def _iterate_view(trace: Trace, view: MappingView) -> Variables:
    first = layout_of(trace, view.mapping)
    trace.budget.copy(len(first.keys))
    keys, removals = list(first.keys), first.removals

    def require_same_keys() -> None:
        now = layout_of(trace, view.mapping)
        if (len(now.keys), now.removals) != (len(keys), removals):
            raise Unsupported("a dict changes while it is iterated over")

    def advance() -> Variables:
        require_same_keys()
        for key, content in _live_entries(trace, view.mapping, keys):
            if view.part == "items":
                yield new_tuple([key_variable(trace, key), content])
            else:
                yield content if view.part == "values" else key_variable(trace, key)
            require_same_keys()

    return advance()


def unpack(trace: Trace, iterable: Variable) -> list[Variable]:
    return list(iterate(trace, iterable))


def unpack_exactly(trace: Trace, iterable: Variable, count: int) -> list[Variable]:
    items = list(itertools.islice(iterate(trace, iterable), count + 1))
    if len(items) != count:
        raise WouldRaise(f"{trace.describe(iterable)} does not unpack into {count} values")
    return items
