"""Rules for the methods of lists, tuples and dicts."""

from collections.abc import Callable

from guardcache.executor import containers
from guardcache.executor.containers import as_dict, as_list
from guardcache.executor.errors import Unsupported, WouldRaise
from guardcache.executor.operators import equals
from guardcache.executor.trace import Trace
from guardcache.executor.variables import (
    NONE,
    Constant,
    Mapping,
    MappingView,
    Sequence,
    Variable,
    new_list,
)

_LAST = Constant(-1)


def _append(trace: Trace, target: Variable, item: Variable, /) -> Variable:
    containers.append_to_list(trace, as_list(trace, target), item)
    return NONE


def _extend(trace: Trace, target: Variable, iterable: Variable, /) -> Variable:
    containers.extend_list(trace, as_list(trace, target), iterable)
    return NONE


def _insert(trace: Trace, target: Variable, index: Variable, item: Variable, /) -> Variable:
    at = trace.known(index)
    if not isinstance(at, int):
        raise WouldRaise("the position in a list is not an integer")
    containers.change_list(
        trace,
        as_list(trace, target),
        lambda items: items.insert(at, item),
        list.insert,
        index,
        item,
    )
    return NONE


def _pop_item(trace: Trace, target: Variable, index: Variable = _LAST, /) -> Variable:
    return containers.pop_list_item(trace, as_list(trace, target), index)


def _rearranging_rule(method: Callable[..., None]) -> Callable[..., Variable]:
    def rule(trace: Trace, target: Variable, /) -> Variable:
        containers.change_list(trace, as_list(trace, target), method, method)
        return NONE

    return rule


def _searching_rule(cls: type, search: Callable[..., Variable]) -> Callable[..., Variable]:
    def rule(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
        sequence = trace.examine(sequence)
        if not isinstance(sequence, Sequence) or sequence.is_list != (cls is list):
            raise Unsupported(f"{trace.describe(sequence)} is not a plain {cls.__name__}")
        return search(trace, sequence, wanted)

    return rule


def _index(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
    for position, item in enumerate(containers.iterate(trace, sequence)):
        if equals(trace, item, wanted):
            return Constant(position)
    raise WouldRaise(f"{trace.describe(sequence)} does not hold the item")


def _count(trace: Trace, sequence: Variable, wanted: Variable, /) -> Variable:
    return Constant(sum(equals(trace, item, wanted) for item in containers.unpack(trace, sequence)))


def _get(trace: Trace, mapping: Variable, key: Variable, default: Variable = NONE, /) -> Variable:
    return containers.dict_get(trace, as_dict(trace, mapping), key) or default


def _pop_entry(
    trace: Trace, mapping: Variable, key: Variable, default: Variable | None = None, /
) -> Variable:
    content = containers.dict_pop(trace, as_dict(trace, mapping), key) or default
    if content is None:
        raise WouldRaise(f"{trace.describe(mapping)} lacks a key")
    return content


def _setdefault(
    trace: Trace, mapping: Variable, key: Variable, default: Variable = NONE, /
) -> Variable:
    content = containers.dict_get(trace, as_dict(trace, mapping), key)
    if content is None:
        containers.dict_set(trace, as_dict(trace, mapping), key, default)
    return content or default


def _update(
    trace: Trace, mapping: Variable, other: Variable | None = None, /, **entries: Variable
) -> Variable:
    for addition in filter(None, (other, Mapping(entries))):
        containers.dict_update(trace, as_dict(trace, mapping), addition)
    return NONE


def _view_rule(part: str) -> Callable[..., Variable]:
    return lambda trace, mapping, /: MappingView(as_dict(trace, mapping), part)


CONTAINER_RULES: dict[object, Callable[..., Variable]] = {
    list.append: _append,
    list.extend: _extend,
    list.insert: _insert,
    list.pop: _pop_item,
    list.clear: _rearranging_rule(list.clear),
    list.reverse: _rearranging_rule(list.reverse),
    list.copy: lambda trace, original, /: new_list(trace.items_of(as_list(trace, original))),
    list.index: _searching_rule(list, _index),
    list.count: _searching_rule(list, _count),
    tuple.index: _searching_rule(tuple, _index),
    tuple.count: _searching_rule(tuple, _count),
    dict.get: _get,
    dict.pop: _pop_entry,
    dict.setdefault: _setdefault,
    dict.update: _update,
    dict.copy: lambda trace, old, /: Mapping(containers.entries_of(trace, as_dict(trace, old))),
    dict.keys: _view_rule("keys"),
    dict.values: _view_rule("values"),
    dict.items: _view_rule("items"),
}
