"""Rules for the methods of lists, tuples, dicts and sets."""

import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.builtin_rules import RULES, Rule
from guardcache._executor.python.containers import as_dict, as_list
from guardcache._executor.python.folding import try_out
from guardcache._executor.python.made import Made, make
from guardcache._executor.python.operators import equals
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Mapping,
    MappingView,
    Sequence,
    Variable,
    new_list,
)
from guardcache._inspect.lookup import peek

_LAST = Constant(-1)


def _append(trace: Trace, target: Variable, item: Variable, /) -> Variable:
    containers.append_to_list(trace, as_list(trace, target), item)
    return NONE


def _extend(trace: Trace, target: Variable, iterable: Variable, /) -> Variable:
    containers.extend_list(trace, as_list(trace, target), iterable)
    return NONE


def _insert(trace: Trace, target: Variable, index: Variable, item: Variable, /) -> Variable:
    at = trace.known(index)
    try_out(list.insert, [], at, None)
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


def _rearranging_rule(method: Callable[..., None]) -> Rule:
    def rule(trace: Trace, target: Variable, /) -> Variable:
        containers.change_list(trace, as_list(trace, target), method, method)
        return NONE

    return rule


def _searching_rule(cls: type, search: Rule) -> Rule:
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


def _remove(trace: Trace, target: Variable, unwanted: Variable, /) -> Variable:
    target = as_list(trace, target)
    containers.pop_list_item(trace, target, _index(trace, target, unwanted))
    return NONE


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


def _view_rule(part: str) -> Rule:
    return lambda trace, mapping, /: MappingView(as_dict(trace, mapping), part)


def _get_entry(trace: Trace, mapping: Variable, key: Variable, /) -> Variable:
    content = containers.dict_get(trace, as_dict(trace, mapping), key)
    if content is not None:
        return content
    if trace.class_of(mapping).value is not defaultdict:
        raise WouldRaise(f"{trace.describe(mapping)} lacks a key")
    content = trace.call(
        mapping.args[0] if isinstance(mapping, Made) else trace.field(mapping, "default_factory")
    )
    _set_entry(trace, mapping, key, content)
    return content


def _set_entry(trace: Trace, mapping: Variable, key: Variable, content: Variable, /) -> Variable:
    containers.dict_set(trace, as_dict(trace, mapping), key, content)
    return NONE


def _delete_entry(trace: Trace, mapping: Variable, key: Variable, /) -> Variable:
    _pop_entry(trace, mapping, key)
    return NONE


def _clear(trace: Trace, mapping: Variable, /) -> Variable:
    entries = as_dict(trace, mapping)
    for key in containers.keys_of(trace, entries):
        containers.dict_pop(trace, entries, containers.key_variable(trace, key))
    return NONE


def _from_keys(trace: Trace, keys: Variable, content: Variable = NONE, /) -> Variable:
    return Mapping({containers.key_of(trace, k): content for k in containers.unpack(trace, keys)})


def _filled(
    trace: Trace, made: Variable, other: Variable | None, entries: dict[str, Variable]
) -> Variable:
    _update(trace, made, other, **entries)
    return made


_DICT_METHODS: dict[str, Rule] = {
    "__getitem__": _get_entry,
    "__setitem__": _set_entry,
    "__delitem__": _delete_entry,
    "__contains__": lambda trace, mapping, key, /: Constant(
        containers.dict_get(trace, as_dict(trace, mapping), key) is not None
    ),
    "__len__": lambda trace, mapping, /: Constant(
        len(containers.layout_of(trace, as_dict(trace, mapping)).keys)
    ),
    "__iter__": lambda trace, keys, /: containers.iterator_over(trace, as_dict(trace, keys)),
    "get": _get,
    "pop": _pop_entry,
    "clear": _clear,
    "setdefault": _setdefault,
    "update": _update,
    **{part: _view_rule(part) for part in ("keys", "values", "items")},
}


def _dict_rule(method: Any, rule: Rule) -> Rule:
    """Keep a rule from a class that overrides the method, as in `dict.pop(ordered, key)`."""

    @functools.wraps(rule)
    def checked(
        trace: Trace, mapping: Variable, /, *args: Variable, **kwargs: Variable
    ) -> Variable:
        as_dict(trace, mapping)
        if peek(trace.class_of(mapping).value, method.__name__) is not method:
            raise Unsupported(f"{trace.describe(mapping)} has its own {method.__name__}")
        return rule(trace, mapping, *args, **kwargs)

    return checked


def _copy(trace: Trace, original: Variable, /) -> Variable:
    return Mapping(containers.entries_of(trace, as_dict(trace, original)))


# Sets. Only their members are followed, and not the order, which depends on their history.


def members_of(trace: Trace, made: Variable) -> dict[Any, Variable]:
    if not isinstance(made, Made) or made.cls.value is not set:
        raise Unsupported(f"{trace.describe(made)} is not a set that the function made")
    assert made.contents.entries is not None
    return made.contents.entries


def _new_set(trace: Trace, iterable: Variable | None = None, /) -> Variable:
    made = make(trace, set)
    if iterable is not None:
        _add_all(trace, made, iterable)
    return made


def _add_all(trace: Trace, made: Variable, iterable: Variable, /) -> Variable:
    members, iterable = members_of(trace, made), trace.examine(iterable)
    if isinstance(iterable, Mapping | Constant):  # these may size the table ahead
        trace.graph.effect(set.update, made, iterable)
        for item in containers.unpack(trace, iterable):
            members.setdefault(containers.key_of(trace, item), item)
    else:
        for item in containers.iterate(trace, iterable):
            _add(trace, made, item)
    return NONE


def _add(trace: Trace, made: Variable, item: Variable, /) -> Variable:
    members_of(trace, made).setdefault(containers.key_of(trace, item), item)
    trace.graph.effect(set.add, made, item)
    return NONE


_RULES: dict[object, Rule] = {
    list.append: _append,
    list.extend: _extend,
    list.insert: _insert,
    list.pop: _pop_item,
    list.remove: _remove,
    list.clear: _rearranging_rule(list.clear),
    list.reverse: _rearranging_rule(list.reverse),
    list.copy: lambda trace, original, /: new_list(
        containers.unpack(trace, as_list(trace, original))
    ),
    list.index: _searching_rule(list, _index),
    list.count: _searching_rule(list, _count),
    tuple.index: _searching_rule(tuple, _index),
    tuple.count: _searching_rule(tuple, _count),
    dict: lambda trace, other=None, /, **entries: _filled(trace, Mapping({}), other, entries),
    OrderedDict: lambda trace, other=None, /, **entries: _filled(
        trace, make(trace, OrderedDict), other, entries
    ),
    defaultdict: lambda trace, factory=NONE, other=None, /, **entries: _filled(
        trace, make(trace, defaultdict, factory), other, entries
    ),
    dict.fromkeys: _from_keys,
    dict.copy: _dict_rule(dict.copy, _copy),
    **{
        peek(cls, name): _dict_rule(peek(cls, name), rule)
        for cls in containers.DICT_CLASSES
        for name, rule in _DICT_METHODS.items()
    },
    set: _new_set,
    set.add: _add,
    set.update: _add_all,
    set.__len__: lambda trace, made, /: Constant(len(members_of(trace, made))),
    set.__contains__: lambda trace, made, item, /: Constant(
        containers.key_of(trace, item) in members_of(trace, made)
    ),
}
RULES.update(_RULES)
