"""`set` and `frozenset`, and their methods."""

import dataclasses
from collections.abc import Callable
from typing import Any

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import containers
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.containers import SETS, sample_of
from guardcache._executor.python.folding import fold, try_out
from guardcache._executor.python.keys import key_of, key_to_find, key_variable
from guardcache._executor.state.heap import DELETED
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    Instance,
    Iterator,
    Mapping,
    MappingView,
    NewSet,
    Variable,
    new_tuple,
)
from guardcache._inspect.sourced import Sourced
from guardcache.core import ExprNodeBase, LengthMatchGuard

_COMBINING = ("copy", "union", "intersection", "difference", "symmetric_difference")
_TESTS = ("issubset", "issuperset", "isdisjoint")
_UPDATES = ("update", "intersection_update", "difference_update", "symmetric_difference_update")
_OPERATORS = ("or", "and", "sub", "xor")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_KEYS: Any = type({}.keys())


def _as_it_is_now(trace: Trace, operand: Variable) -> Variable:
    """A copy that later changes do not reach, and that C code walks in the same way."""
    match operand := trace.examine(operand):
        case NewSet():
            trace.budget.copy(len(operand.changes) + len(operand.members))
            changes, members = list(operand.changes), dict(operand.members)
            return dataclasses.replace(operand, changes=changes, members=members, symbol=None)
        case Mapping():
            return Mapping(dict.fromkeys(containers.keys_of(trace, operand), NONE))
        case MappingView(part="keys") if operand.mapping.base is dict:
            keys = containers.keys_of(trace, operand.mapping)
            return MappingView(Mapping(dict.fromkeys(keys, NONE)), "keys")
        case Constant(value=frozenset()):
            return operand
        case Instance() if containers.is_set(operand):  # which cannot be changed from now on
            return operand
    return new_tuple(containers.unpack(trace, operand))


def _computing_rule(function: Callable[..., Any], takes_only_sets: bool = False) -> Rule:
    def rule(trace: Trace, /, *operands: Variable) -> Variable:
        first = getattr(function, "__objclass__", None)
        classes = [trace.class_of(operand).value for operand in operands]
        if (first and classes[0] is not first) or (
            takes_only_sets and not all(each in (*SETS, _KEYS) for each in classes)
        ):
            raise Unsupported(f"{function.__qualname__} is applied to something other than a set")
        args = [_as_it_is_now(trace, operand) for operand in operands]
        result = try_out(function, *[sample_of(trace, arg) for arg in args])
        if type(result) not in SETS:
            return Constant(result)
        if type(result) is frozenset and classes[:1] == [frozenset] and len(args) == 1:
            return operands[0]
        members = dict.fromkeys(result)
        return NewSet(Constant(type(result)), maker=function, args=args, members=members)

    return rule


def _as_new_set(trace: Trace, made: Variable) -> NewSet:
    if not isinstance(made, NewSet) or made.cls.value is not set:
        raise Unsupported(f"{trace.describe(made)} is not a set that the function made")
    return made


def _note_change(trace: Trace, made: NewSet, change: Callable[..., Any], operand: Variable) -> None:
    made.changes.append((change, operand))
    if made.exists_at_run_time:
        trace.graph.effect(change, made, operand)


def _member_rule(change: Callable[..., Any]) -> Rule:
    def rule(trace: Trace, target: Variable, item: Variable, /) -> None:
        target, key = trace.examine(target), key_of(trace, item)
        if isinstance(target, Instance) and target.source and target.cls.value is set:
            trace.heap.note_use_of_set(is_change=True)
            trace.graph.effect(change, target, item)
            content = NONE if change is set.add else DELETED
            trace.heap.store(Sourced(target.value, target.source), key, content)
            return
        made = _as_new_set(trace, target)
        if change is set.add:
            made.members.setdefault(key)
        else:
            made.members.pop(key, None)
        _note_change(trace, made, change, key_variable(trace, key))

    return rule


RULES |= {change: _member_rule(change) for change in (set.add, set.discard)}


@rule_for(set.remove)
def _remove(trace: Trace, target: Variable, item: Variable, /) -> None:
    if not trace.known(_contains(trace, target, item)):
        raise WouldRaise(f"{trace.describe(target)} lacks a member", KeyError, [item])
    trace.call(Constant(set.discard), target, item)


def _updating_rule(change: Callable[..., Any], is_operator: bool = False) -> Rule:
    def rule(trace: Trace, target: Variable, other: Variable, /) -> Variable | None:
        made = _as_new_set(trace, target)
        if other is made or (is_operator and trace.class_of(other).value not in SETS):
            raise Unsupported(f"there is no rule for this call of {change.__qualname__}")
        if isinstance(other, Iterator) and change is set.update:  # it may look at the set
            for item in containers.iterate(trace, other):
                trace.call(Constant(set.add), made, item)
            return None
        operand = _as_it_is_now(trace, other)
        change(members := sample_of(trace, made), sample_of(trace, operand))
        made.members = dict.fromkeys(members)
        _note_change(trace, made, change, operand)
        return made if is_operator else None

    return rule


def _contains(trace: Trace, members: Variable, item: Variable, /) -> Variable:
    match members := trace.examine(members):
        case NewSet():
            return Constant(key_to_find(trace, item) in members.members)
        case Instance(source=ExprNodeBase() as source) if containers.is_set(members):
            holder, key = Sourced(members.value, source), key_of(trace, item)
            if stored := trace.heap.load(holder, key):
                return Constant(stored is not DELETED)
            return Constant(containers.has_key(trace, holder, key))
    return fold(trace, frozenset.__contains__, members, item)


def _length(trace: Trace, members: Variable, /) -> Variable:
    match members := trace.examine(members):
        case NewSet():
            return Constant(len(members.members))
        case Instance(source=ExprNodeBase() as source) if containers.is_set(members):
            trace.heap.note_use_of_set(is_change=False)
            trace.assume.also(source, LengthMatchGuard(len(members.value)))
            return Constant(len(members.value))
    return fold(trace, frozenset.__len__, members)


_cls: Any
for _cls in SETS:
    RULES |= {_cls: _computing_rule(_cls), _cls.__contains__: _contains, _cls.__len__: _length}
    for _name in (*_COMBINING, *_TESTS):
        RULES[getattr(_cls, _name)] = _computing_rule(getattr(_cls, _name))
for _cls in (*SETS, _KEYS):
    for _name in (*_OPERATORS, *(f"r{name}" for name in _OPERATORS), *_COMPARISONS):
        _method = getattr(_cls, f"__{_name}__")
        RULES[_method] = _computing_rule(_method, takes_only_sets=True)
for _name, _operator in zip(_UPDATES, _OPERATORS, strict=True):
    RULES[getattr(set, _name)] = _updating_rule(getattr(set, _name))
    RULES[getattr(set, f"__i{_operator}__")] = _updating_rule(getattr(set, _name), is_operator=True)
