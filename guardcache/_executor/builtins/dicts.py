"""`dict`, `OrderedDict` and `defaultdict`, and their methods."""

import functools
from collections import OrderedDict, defaultdict
from typing import Any

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.containers import as_dict
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Mapping,
    MappingView,
    NewBuiltin,
    Variable,
)
from guardcache._inspect.lookup import find_in_mro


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
) -> None:
    for addition in filter(None, (other, Mapping(entries))):
        containers.dict_update(trace, as_dict(trace, mapping), addition)


def _get_entry(trace: Trace, mapping: Variable, key: Variable, /) -> Variable:
    content = containers.dict_get(trace, as_dict(trace, mapping), key)
    if content is not None:
        return content
    if trace.class_of(mapping).value is not defaultdict:
        raise WouldRaise(f"{trace.describe(mapping)} lacks a key")
    content = trace.call(
        mapping.args[0]
        if isinstance(mapping, NewBuiltin)
        else trace.field(mapping, "default_factory")
    )
    _set_entry(trace, mapping, key, content)
    return content


def _set_entry(trace: Trace, mapping: Variable, key: Variable, content: Variable, /) -> None:
    containers.dict_set(trace, as_dict(trace, mapping), key, content)


def _delete_entry(trace: Trace, mapping: Variable, key: Variable, /) -> None:
    _pop_entry(trace, mapping, key)


def _clear(trace: Trace, mapping: Variable, /) -> None:
    entries = as_dict(trace, mapping)
    for key in containers.keys_of(trace, entries):
        containers.dict_pop(trace, entries, containers.key_variable(trace, key))


@rule_for(dict.fromkeys)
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
    "keys": lambda trace, mapping, /: MappingView(as_dict(trace, mapping), "keys"),
    "values": lambda trace, mapping, /: MappingView(as_dict(trace, mapping), "values"),
    "items": lambda trace, mapping, /: MappingView(as_dict(trace, mapping), "items"),
}


def _dict_rule(method: Any, rule: Rule) -> Rule:
    """Keep a rule from a class that overrides the method, as in `dict.pop(ordered, key)`."""

    @functools.wraps(rule)
    def checked(
        trace: Trace, mapping: Variable, /, *args: Variable, **kwargs: Variable
    ) -> Variable | None:
        as_dict(trace, mapping)
        if find_in_mro(trace.class_of(mapping).value, method.__name__) is not method:
            raise Unsupported(f"{trace.describe(mapping)} has its own {method.__name__}")
        return rule(trace, mapping, *args, **kwargs)

    return checked


def _copy(trace: Trace, original: Variable, /) -> Variable:
    return Mapping(containers.entries_of(trace, as_dict(trace, original)))


RULES |= {
    dict: lambda trace, other=None, /, **entries: _filled(trace, Mapping({}), other, entries),
    OrderedDict: lambda trace, other=None, /, **entries: _filled(
        trace, trace.graph.new_builtin(OrderedDict), other, entries
    ),
    defaultdict: lambda trace, factory=NONE, other=None, /, **entries: _filled(
        trace, trace.graph.new_builtin(defaultdict, factory), other, entries
    ),
    dict.copy: _dict_rule(dict.copy, _copy),
    **{
        find_in_mro(cls, name): _dict_rule(find_in_mro(cls, name), rule)
        for cls in containers.DICT_CLASSES
        for name, rule in _DICT_METHODS.items()
    },
}
