"""Lists, tuples and dicts: reading, changing and iterating over them."""

import collections.abc
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

from guardcache._executor.arrays import ndarrays
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python.attributes import optional_attribute, special_method
from guardcache._executor.python.folding import try_out
from guardcache._executor.python.keys import (
    is_plain_key,
    key_of,
    key_to_find,
    key_variable,
    note_key,
)
from guardcache._executor.state.class_facts import (
    inherits,
    is_data_descriptor,
    is_subclass,
    require_tuple_methods,
)
from guardcache._executor.state.exceptions import ending_iteration
from guardcache._executor.state.heap import DELETED, MAX_ITEMS, Layout
from guardcache._executor.state.nesting import require_stack
from guardcache._executor.state.new_objects import holds_object
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Class,
    Constant,
    Entries,
    GraphValue,
    Instance,
    Iterator,
    Mapping,
    MappingView,
    Namespace,
    NewInstance,
    NewSet,
    Range,
    Sequence,
    Span,
    Tensor,
    Variable,
    is_same,
    literal,
    new_list,
    new_tuple,
)
from guardcache._inspect.lookup import builtin_base, find_in_mro, is_one_of
from guardcache._inspect.sourced import Sourced
from guardcache.core import (
    CallExprNode,
    ConstantExprNode,
    DictKeysMatchGuard,
    ExprNodeBase,
    ItemExprNode,
    OwnAttributeExprNode,
    ValueMatchGuard,
)
from guardcache.core.reflection import meets_own_eq

Variables = collections.abc.Iterator[Variable]
DICT_CLASSES = (dict, collections.OrderedDict, collections.defaultdict)
SETS = (set, frozenset)
_WHOLE = ConstantExprNode(slice(None))


def sequence_inside(trace: Trace, variable: Variable, cls: type) -> Sequence:
    """Return a list or a tuple, or the items of an instance of a subclass, to be read."""
    match variable := trace.examine(variable):
        case Sequence() if variable.is_list == (cls is list):
            return variable
        case NewInstance(contents=Sequence() as items) if items.cls.value is cls:
            return items
        case Instance(source=ExprNodeBase() as source) if issubclass(variable.cls.value, cls):
            # No rule changes such an object, so a copy stays right.
            copied = CallExprNode(vars(cls)["__getitem__"], source, _WHOLE)
            return sequence_inside(trace, trace.read(copied), cls)
    raise Unsupported(f"{trace.describe(variable)} is not a {cls.__name__}")


def as_list(trace: Trace, variable: Variable) -> Sequence:
    """Return a list that can be changed."""
    variable = trace.examine(variable)
    if isinstance(variable, Instance | NewInstance) and variable.exists_at_run_time:
        raise Unsupported(f"{trace.describe(variable)} is not a plain list")
    return sequence_inside(trace, variable, list)


def dict_inside(trace: Trace, variable: Variable) -> Mapping:
    """Return a dict, or the entries of an instance of a subclass."""
    match variable := trace.examine(variable):
        case Mapping():
            return variable
        case NewInstance(contents=Mapping() as entries):
            return entries
        case Instance() if is_one_of(base := builtin_base(variable.cls.value), DICT_CLASSES):
            if isinstance(variable.cls, Class):
                is_subclass(trace, variable.cls, Constant(base))
            return Entries(None, variable.value, source=variable.source, owner=variable, base=base)
    raise Unsupported(f"{trace.describe(variable)} is not a plain dict")


def as_dict(trace: Trace, variable: Variable) -> Mapping:
    """Return a dict, or a copy of another mapping as `**` reads it."""
    variable = trace.examine(variable)
    if isinstance(variable, Mapping):
        return variable
    if optional_attribute(trace, variable, "keys") is None:
        raise WouldRaise(f"{trace.describe(variable)} is not a mapping", TypeError)
    return Mapping({key_of(trace, key): content for key, content in pairs_in(trace, variable)})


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
            raise WouldRaise(f"{trace.describe(sequence)} has no item {position}", IndexError)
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
        raise WouldRaise(f"{trace.describe(target)} has no item {position}", IndexError)
    return position


def pop_list_item(trace: Trace, target: Sequence, index: Variable) -> Variable:
    at = position_in(trace, target, index)
    item = trace.items_of(target)[at]
    change_list(trace, target, operator.delitem, at)
    return item


# Dicts


def dict_get(trace: Trace, mapping: Mapping, key: Variable) -> Variable | None:
    return _entry(trace, mapping, key_to_find(trace, key))


def require_entry(
    trace: Trace, mapping: Variable, key: Variable, content: Variable | None
) -> Variable:
    if content is None:
        raise WouldRaise(f"{trace.describe(mapping)} lacks a key", KeyError, [key])
    return content


def _entry(trace: Trace, mapping: Mapping, key: Any) -> Variable | None:
    if mapping.entries is not None:
        return mapping.entries.get(key)
    holder = _holder(mapping)
    stored = trace.heap.load(holder, key)
    if stored is not None:
        return None if stored is DELETED else stored
    if isinstance(mapping, Namespace) and type(key) is str:
        owner = mapping.owner
        if owner.source and not is_data_descriptor(find_in_mro(trace.class_of(owner).value, key)):
            return trace.fetch(OwnAttributeExprNode(owner.source, key))  # which a plan can skip
    if type(mapping.value) is dict and not holds_object(key):
        return trace.item(holder.source, key)
    # A defaultdict would make the entry that a guard asks for, and a subclass could run code.
    if not has_key(trace, holder, key):
        return None
    if is_one_of(type(mapping.value), DICT_CLASSES):
        return trace.fetch(ItemExprNode(holder.source, _expr_for(trace, key)))
    return trace.fetch(CallExprNode(dict.get, holder.source, _expr_for(trace, key)))


def _expr_for(trace: Trace, key: Any) -> ExprNodeBase:
    """How a guard gets a key of an outside container."""
    if not holds_object(key):
        return ConstantExprNode(key)
    variable = key_variable(trace, key)
    if variable.source is None or isinstance(variable, Tensor):
        raise Unsupported(f"{trace.describe(variable)} is a key of an outside container")
    return variable.source


def has_key(trace: Trace, table: Sourced, key: Any) -> bool:
    """Whether an outside set, or an outside dict of any class, has the key when the call starts."""
    operands = table.source, _expr_for(trace, key)
    key = operands[1].eval(trace.frame)
    if trace.assume.truth(CallExprNode(meets_own_eq, *operands), meets_own_eq(table.value, key)):
        raise Unsupported(f"`{table.source}` has a key with an __eq__ of its own")
    contains: Any = dict.__contains__ if issubclass(type(table.value), dict) else operator.contains
    return trace.assume.truth(CallExprNode(contains, *operands), contains(table.value, key))


def dict_set(trace: Trace, mapping: Mapping, key: Variable, content: Variable) -> None:
    name = key_of(trace, key)
    if trace.graph.is_in_block and is_same(_entry(trace, mapping, name), content):
        return
    _repeat(trace, mapping, operator.setitem, key, content)
    if mapping.entries is not None:
        mapping.entries[name] = content
    else:
        trace.heap.store(_holder(mapping), name, content)


def dict_pop(trace: Trace, mapping: Mapping, key: Variable) -> Variable | None:
    name = key_of(trace, key)
    content = _entry(trace, mapping, name)
    if content is not None:
        _repeat(trace, mapping, operator.delitem, key)
        if mapping.entries is not None:
            del mapping.entries[name]
            mapping.removals += 1
        else:
            trace.heap.store(_holder(mapping), name, DELETED)
    return content


def _repeat(trace: Trace, mapping: Mapping, change: Callable[..., object], *args: Variable) -> None:
    """Make a change at run time too, if there is an object to make it to."""
    if isinstance(mapping, Entries) and isinstance(trace.class_of(mapping.owner), Class):
        change = getattr(mapping.base, f"__{change.__name__}__")
    if mapping.exists_at_run_time:
        trace.graph.effect(change, mapping, *args)


def dict_update(trace: Trace, mapping: Mapping, other: Variable) -> None:
    for key, content in pairs_in(trace, other):
        dict_set(trace, mapping, key, content)


def pairs_in(
    trace: Trace, other: Variable, by_keys: bool = False
) -> collections.abc.Iterator[list[Variable]]:
    """Yield the keys and values that `dict.update` takes. `by_keys` respects every override."""
    other = trace.examine(other)
    is_object = isinstance(other, Instance | NewInstance | Class)
    if isinstance(other, Mapping) or (
        is_object and not by_keys and inherits(trace, trace.class_of(other), "__iter__", dict)
    ):
        for key, content in entries_of(trace, dict_inside(trace, other)).items():
            yield [key_variable(trace, key), content]
    elif is_object and (keys := optional_attribute(trace, other, "keys")):
        listed = iterate(trace, trace.call(keys))
        for key in listed if by_keys else list(listed):
            yield [key, trace.call(Constant(operator.getitem), other, key)]
    else:
        require_tuple_methods(trace, other, "keys")  # with which it would count as a mapping
        if by_keys and is_object and optional_attribute(trace, other, "items"):
            raise Unsupported(f"{trace.describe(other)} has `items` but no `keys`")
        yield from (unpack_exactly(trace, pair, 2) for pair in iterate(trace, other))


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
    if type(value) is dict and all(map(is_plain_key, keys := list(value))):
        trace.assume.exactly(source, DictKeysMatchGuard(keys))
        for key in keys:
            note_key(trace, key)
        return keys
    keys = _listed_keys(trace, CallExprNode(dict.keys, source))
    if mapping.base is collections.OrderedDict:
        # It hashes its keys to give their order, so the raw table is checked before it.
        keys = _listed_keys(trace, CallExprNode(collections.OrderedDict.keys, source))
    return keys


def _listed_keys(trace: Trace, container: ExprNodeBase) -> list[Any]:
    listed = CallExprNode(tuple, container)
    keys = listed.eval(trace.frame)
    if all(type(key) is str for key in keys):
        trace.assume.exactly(listed, ValueMatchGuard(keys))
        return list(keys)
    return [key_of(trace, key) for key in unpack(trace, trace.external(listed, keys))]


def entries_of(trace: Trace, mapping: Mapping) -> dict[Any, Variable]:
    return dict(_live_entries(trace, mapping, keys_of(trace, mapping)))


def _live_entries(
    trace: Trace, mapping: Mapping, keys: list[Any]
) -> collections.abc.Iterator[tuple[Any, Variable]]:
    for key in keys:
        content = _entry(trace, mapping, key)
        assert content is not None
        yield key, content


# Sets


def is_set(variable: Variable) -> bool:
    return isinstance(variable, Instance | NewSet) and is_one_of(variable.cls.value, SETS)


def sample_of(trace: Trace, keys: Variable, in_order: bool = False) -> Any:
    """Return a real container of the same class and keys. A set has the same order if asked."""
    require_stack()
    match keys:
        case NewSet() if in_order:
            made = keys.maker(*[sample_of(trace, arg, in_order) for arg in keys.args])
            for change, operand in keys.changes:
                is_single = change in (set.add, set.discard)
                change(
                    made, key_of(trace, operand) if is_single else sample_of(trace, operand, True)
                )
        case NewSet():
            made = keys.cls.value(keys.members)
        case Instance() if not in_order:
            made = keys.cls.value(_outside_members(trace, keys))
        case Constant():
            made = keys.value
        case Mapping():
            made = dict.fromkeys(keys_of(trace, keys))
        case MappingView():
            made = sample_of(trace, keys.mapping).keys()
        case Sequence():
            made = [key_of(trace, item) for item in trace.items_of(keys)]
        case _:
            raise Unsupported(f"the order of a set depends on that of {trace.describe(keys)}")
    trace.budget.spend(1 + len(made) / 8)
    return made


def _outside_members(trace: Trace, members: Instance) -> list[Any]:
    assert members.source is not None
    trace.heap.note_use_of_set(is_change=False)
    trace.heap.require_few_items(Sourced(members.value, members.source))
    return _listed_keys(trace, members.source)


def _iterate_set(trace: Trace, members: Instance | NewSet) -> Variables:
    if isinstance(members, Instance):
        yield from (key_variable(trace, key) for key in _outside_members(trace, members))
        return
    keys, changes = sample_of(trace, members, in_order=True), len(members.changes)
    if len(keys) > 1 and not all(map(is_plain_key, keys)):
        raise Unsupported("the order of a set depends on the addresses of its members")
    for key in keys:
        yield key_variable(trace, key)
        if len(members.changes) != changes:
            raise Unsupported("a set changes while it is iterated over")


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
        case Instance() | NewSet() if is_set(iterable):
            return _iterate_set(trace, iterable)
        case Instance() | NewInstance() | Class():
            return trace.nesting.draw_from(iterator_over(trace, iterable))
        case Constant(value=None | int() | float()):
            raise WouldRaise(f"{trace.describe(iterable)} is not iterable", TypeError)
    raise Unsupported(f"{trace.describe(iterable)} is iterated over")


def iterator_over(trace: Trace, iterable: Variable) -> Iterator:
    return as_iterator(trace, iter_of(trace, iterable))


def as_iterator(trace: Trace, iterator: Variable) -> Iterator:
    """Wrap an object that has a `__next__`."""
    if isinstance(iterator, Iterator):
        return iterator
    items = _ask_until(trace, StopIteration, iterator, "__next__")
    return Iterator(items, remake=_itself, sources=[iterator])


def _itself(count: int | None, iterator: object) -> object:
    return iterator


def advanced(count: int | None, iterable: collections.abc.Iterable[object]) -> object:
    """A real iterator that has given `count` items, or all of them."""
    iterator = iter(iterable)
    collections.deque(itertools.islice(iterator, count), 0)
    return iterator


def span_of(trace: Trace, iterable: Variable) -> Span | None:
    match iterable:
        case Range(bounds=bounds):
            return Span(bounds.copy)
        case Constant(value=range(start=start, stop=stop, step=step)):
            return Span(lambda: [Constant(start), Constant(stop), Constant(step)])
        case GraphValue() if iterable.meta.ndim:
            row = functools.partial(ndarrays.apply, trace, operator.getitem, iterable)
            return Span(
                lambda: [Constant(0), ndarrays.size_along(trace, iterable, 0), Constant(1)], row
            )
    return None


def iter_of(trace: Trace, iterable: Variable) -> Variable:
    """Do what `iter` does."""
    iterable = iterable if type(iterable) is Range else trace.examine(iterable)
    if span := span_of(trace, iterable):  # a block needs neither the length nor the items
        items = itertools.chain.from_iterable(map(functools.partial(iterate, trace), [iterable]))
        return Iterator(items, remake=advanced, sources=[iterable], span=span)
    if isinstance(iterable, Iterator):
        return iterable
    if isinstance(iterable, Mapping | MappingView):
        view = MappingView(iterable, "keys") if isinstance(iterable, Mapping) else iterable
        check = _watch_keys(trace, view.mapping)
        return Iterator(
            iterate(trace, view), remake=advanced, sources=[view], require_unchanged=check
        )
    if is_set(iterable):
        return Iterator(iterate(trace, iterable))
    if not isinstance(iterable, Instance | NewInstance | Class):
        return Iterator(iterate(trace, iterable), remake=advanced, sources=[iterable])
    if method := special_method(trace, iterable, "__iter__"):
        iterator = trace.examine(trace.call(method))
        if isinstance(iterator, Iterator) or special_method(trace, iterator, "__next__"):
            return iterator
        raise Unsupported(f"{trace.describe(iterator)} is not an iterator")
    if not special_method(trace, iterable, "__getitem__"):
        raise WouldRaise(f"{trace.describe(iterable)} is not iterable", TypeError)
    return Iterator(_ask_until(trace, IndexError, iterable, "__getitem__", itertools.count()))


def _ask_until(
    trace: Trace, end: type[Exception], owner: Variable, name: str, counter: Any = None
) -> Variables:
    while method := special_method(trace, owner, name):
        item = None
        with ending_iteration(trace, end):
            item = trace.call(method, *([Constant(next(counter))] if counter else []))
        if item is None:
            return
        yield item
    raise Unsupported(f"{trace.describe(owner)} is not an iterator")


def _iterate_sequence(trace: Trace, sequence: Sequence) -> Variables:
    for index in itertools.count():
        items = trace.items_of(sequence)
        if index >= len(items):
            return
        yield items[index]


def _watch_keys(trace: Trace, mapping: Mapping) -> Callable[[], None]:
    first = layout_of(trace, mapping)
    count, removals = len(first.keys), first.removals

    def require_same_keys() -> None:
        now = layout_of(trace, mapping)
        if (len(now.keys), now.removals) != (count, removals):
            raise Unsupported("a dict changes while it is iterated over")

    return require_same_keys


def _iterate_view(trace: Trace, view: MappingView) -> Variables:
    require_same_keys = _watch_keys(trace, view.mapping)
    keys = list(layout_of(trace, view.mapping).keys)
    trace.budget.copy(len(keys))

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
        raise WouldRaise(
            f"{trace.describe(iterable)} does not unpack into {count} values", ValueError
        )
    return items
