"""`dict`, `OrderedDict` and `defaultdict`, and their methods, which subclasses inherit."""

import functools
from collections import OrderedDict, defaultdict
from typing import Any

from guardcache._executor.builtins.objects import new_instance, require_callable
from guardcache._executor.errors import Unsupported
from guardcache._executor.python import containers, operators
from guardcache._executor.python.attributes import load_attribute, special_method
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.containers import dict_inside
from guardcache._executor.python.keys import key_of, key_variable
from guardcache._executor.state.class_facts import inherits
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Entries,
    Mapping,
    MappingView,
    NewBuiltin,
    NewInstance,
    Variable,
)
from guardcache._inspect.lookup import builtin_base, find_in_mro


def _get(trace: Trace, mapping: Variable, key: Variable, default: Variable = NONE, /) -> Variable:
    return containers.dict_get(trace, dict_inside(trace, mapping), key) or default


def _pop_entry(
    trace: Trace, mapping: Variable, key: Variable, default: Variable | None = None, /
) -> Variable:
    content = containers.dict_pop(trace, dict_inside(trace, mapping), key) or default
    return containers.require_entry(trace, mapping, key, content)


def _setdefault(
    trace: Trace, mapping: Variable, key: Variable, default: Variable = NONE, /
) -> Variable:
    if _calls_own_methods(trace, mapping):
        if operators.contains(trace, mapping, key):
            return operators.get_item(trace, mapping, key)
    elif content := containers.dict_get(trace, dict_inside(trace, mapping), key):
        return content
    _store(trace, mapping, key, default)
    return default


def _calls_own_methods(trace: Trace, mapping: Variable) -> bool:
    """Unlike those of `dict`, the methods of `OrderedDict` respect what a subclass overrides."""
    return dict_inside(trace, mapping).base is OrderedDict


def _store(trace: Trace, mapping: Variable, key: Variable, content: Variable) -> None:
    store = operators.set_item if _calls_own_methods(trace, mapping) else _set_entry
    store(trace, mapping, key, content)


def _update(
    trace: Trace, mapping: Variable, other: Variable | None = None, /, **entries: Variable
) -> None:
    for addition in filter(None, (other, Mapping(entries))):
        by_keys = _calls_own_methods(trace, mapping)
        for key, content in containers.pairs_in(trace, addition, by_keys):
            _store(trace, mapping, key, content)


def _get_entry(trace: Trace, mapping: Variable, key: Variable, /) -> Variable:
    content = containers.dict_get(trace, dict_inside(trace, mapping), key)
    if content is None and (fallback := special_method(trace, mapping, "__missing__")):
        return trace.call(fallback, key)
    return containers.require_entry(trace, mapping, key, content)


@rule_for(defaultdict.__missing__)
def _make_default(trace: Trace, mapping: Variable, key: Variable, /) -> Variable:
    if isinstance(mapping, NewBuiltin):
        factory = mapping.args[0]
    else:
        factory = load_attribute(trace, mapping, "default_factory")
    if operators.is_identical(trace, factory, NONE):
        return containers.require_entry(trace, mapping, key, None)
    operators.set_item(trace, mapping, key, content := trace.call(factory))
    return content


def _set_entry(trace: Trace, mapping: Variable, key: Variable, content: Variable, /) -> None:
    containers.dict_set(trace, dict_inside(trace, mapping), key, content)


def _delete_entry(trace: Trace, mapping: Variable, key: Variable, /) -> None:
    _pop_entry(trace, mapping, key)


def _clear(trace: Trace, mapping: Variable, /) -> None:
    entries = dict_inside(trace, mapping)
    for key in containers.keys_of(trace, entries):
        containers.dict_pop(trace, entries, key_variable(trace, key))


@rule_for(dict.fromkeys)
def _from_keys(trace: Trace, keys: Variable, content: Variable = NONE, /) -> Variable:
    return Mapping({key_of(trace, key): content for key in containers.unpack(trace, keys)})


def _view_rule(part: str) -> Rule:
    return lambda trace, mapping, /: MappingView(dict_inside(trace, mapping), part)


_DICT_METHODS: dict[str, Rule] = {
    "__getitem__": _get_entry,
    "__setitem__": _set_entry,
    "__delitem__": _delete_entry,
    "__contains__": lambda trace, mapping, key, /: Constant(
        containers.dict_get(trace, dict_inside(trace, mapping), key) is not None
    ),
    "__len__": lambda trace, mapping, /: Constant(
        len(containers.layout_of(trace, dict_inside(trace, mapping)).keys)
    ),
    "__iter__": lambda trace, keys, /: containers.iterator_over(trace, dict_inside(trace, keys)),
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
    ) -> Variable | None:
        if find_in_mro(dict_inside(trace, mapping).base, method.__name__) is not method:
            raise Unsupported(f"{trace.describe(mapping)} has its own {method.__name__}")
        return rule(trace, trace.examine(mapping), *args, **kwargs)

    return checked


def _copy(trace: Trace, original: Variable, /) -> Variable:
    if not inherits(trace, trace.class_of(original), "__iter__", dict):
        raise Unsupported(f"{trace.describe(original)} is copied")
    return Mapping(containers.entries_of(trace, dict_inside(trace, original)))


def _with_entries(made: NewInstance) -> NewInstance:
    made.contents = Entries({}, owner=made, base=builtin_base(made.cls.value))
    return made


@rule_for(dict.__new__)
def _new_subclass(trace: Trace, cls: Variable, /, *_: Variable, **__: Variable) -> Variable:
    return _with_entries(new_instance(trace, cls, dict, OrderedDict))


def _filled(
    trace: Trace, made: Variable, other: Variable | None, entries: dict[str, Variable]
) -> Variable:
    _update(trace, made, other, **entries)
    return made


@rule_for(defaultdict)
def _new_defaultdict(
    trace: Trace, factory: Variable = NONE, other: Variable | None = None, /, **entries: Variable
) -> Variable:
    if not operators.is_identical(trace, factory, NONE):
        require_callable(trace, factory)
    made = NewBuiltin(Constant(defaultdict), maker=defaultdict, args=[factory])
    return _filled(trace, _with_entries(made), other, entries)


RULES |= {
    dict: lambda trace, other=None, /, **entries: _filled(trace, Mapping({}), other, entries),
    OrderedDict: lambda trace, other=None, /, **entries: _filled(
        trace, _with_entries(NewBuiltin(Constant(OrderedDict), maker=OrderedDict)), other, entries
    ),
    dict.copy: _dict_rule(dict.copy, _copy),
    **{cls.__init__: _dict_rule(cls.__init__, _update) for cls in (dict, OrderedDict)},
    **{
        find_in_mro(cls, name): _dict_rule(find_in_mro(cls, name), rule)
        for cls in containers.DICT_CLASSES
        for name, rule in _DICT_METHODS.items()
    },
}
