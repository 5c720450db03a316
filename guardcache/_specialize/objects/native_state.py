"""Guarding an object of an extension module by what its getters give, as its state is hidden.

It is read again on every hit. Most of what it gives is a new object each time, so that is split
into parts that can be compared.
"""

import io
import operator
import types
from typing import Any, NamedTuple

from guardcache._inspect import kinds
from guardcache._inspect.lookup import find_in_mro
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.objects import libraries
from guardcache._specialize.objects.native_types import MAX_PARTS, SUMMARIES, Getter, native_type
from guardcache._support.quiet import quietly
from guardcache.core import (
    CallExprNode,
    ConstantExprNode,
    DictKeysMatchGuard,
    ExprNodeBase,
    GuardBase,
    TypeMatchGuard,
    ValueMatchGuard,
)
from guardcache.frameworks import describe_tensor

_MAX_DEPTH = 8  # of objects, as some give a new one of their own kind without end
_TOO_MANY = "..."

_Part = tuple[str, object, int]  # a name, a value, and how many objects deep to look into it


class StateChecks(NamedTuple):
    checks: list[tuple[GuardBase, ExprNodeBase]]
    held: list[Sourced]  # objects of Python's that it keeps, which are still to be guarded
    refusal: str | None = None  # why these checks are not enough


class _Failure(str):
    """Stands for a getter that raises, as that of an optional field may until it is set."""


def state_of(value: object) -> dict[str, object]:
    return quietly(_flatten, value, native_type(type(value)).getters)


def fields_of(value: object) -> dict[str, object]:
    return quietly(_flatten, value, native_type(type(value)).fields)


def state_checks(owner: Sourced, *, is_compared: bool = False) -> StateChecks:
    """With `is_compared`, the object's own `==` is a check already."""
    value = owner.value
    native = native_type(type(value))
    if not (native.getters or native.is_extension) or _has_other_guards(value):
        return StateChecks([], [])
    if is_compared and (native.is_frozen or not native.is_extension):
        return StateChecks([], [])
    read = fields_of if is_compared else state_of
    state, second = owner.apply(read), read(value)
    if all(type(part) is _Failure for part in state.value.values()):
        is_opaque = native.has_methods and not libraries.is_buffer(value)
        return _refuse(owner, "none of its state") if is_opaque else StateChecks([], [])
    if _TOO_MANY in state.value:
        return _refuse(owner, "too much to compare")
    found = StateChecks([(DictKeysMatchGuard(state.value), state.source)], [])
    for name, part in state.value.items():
        _check_part(found, state.item(name, part), second.get(name))
    return found


def argument_state_checks(owner: Sourced) -> StateChecks:
    """The same, but of the standard library only locks and open files are trusted not to change."""
    value, native = owner.value, native_type(type(owner.value))
    if not native.is_extension and _has_other_guards(value):
        return StateChecks([], [owner] if libraries.is_buffer(value) else [])
    if native.is_extension or native.getters:
        return state_checks(owner)
    is_iterator = isinstance(find_in_mro(type(value), "__next__"), types.WrapperDescriptorType)
    is_file = isinstance(value, io.IOBase) and not isinstance(value, io.StringIO | io.BytesIO)
    if (is_iterator or native.has_methods) and not (is_file or hasattr(type(value), "acquire")):
        return _refuse(owner, "none of its state")
    return StateChecks([], [])


def _refuse(owner: Sourced, shows: str) -> StateChecks:
    kind = f"{type(owner.value).__qualname__}, an extension's object that shows {shows}"
    refusal = f"{owner.source} is a {kind}, so it could change unseen between calls"
    return StateChecks([], [], refusal)


def _has_other_guards(value: Any) -> bool:
    if kinds.is_plain(value) or kinds.is_code(value) or describe_tensor(value) is not None:
        return True
    if not native_type(type(value)).is_extension:
        return libraries.is_buffer(value) and ".contents" not in native_type(type(value)).fields
    return callable(value) and isinstance(getattr(value, "__name__", None), str)  # a function


def _check_part(found: StateChecks, part: Sourced, second: object) -> None:
    """`second` is another reading of it, which tells whether it is a new object each time."""
    first, expr = part
    if first is second and not kinds.is_plain(first):
        if native_type(type(first)).is_extension:  # a wrapper that lasts only while it is held
            is_same = CallExprNode(operator.is_, expr, ConstantExprNode(first))
            found.checks.append((ValueMatchGuard(True), is_same))
        else:
            found.held.append(part)
        return
    try:
        guard = ValueMatchGuard(first)
    except (TypeError, ValueError):
        guard = None
    is_steady = guard is not None and guard.check(second)
    found.checks.append((guard if guard and is_steady else TypeMatchGuard(type(first)), expr))


def _flatten(owner: object, getters: dict[str, Getter]) -> dict[str, object]:
    flat: dict[str, object] = {}
    met = {id(owner): owner}
    pending = _read_getters(owner, "", getters, _MAX_DEPTH)
    for name, value, depth in pending:  # which grows
        if len(pending) > MAX_PARTS:
            return {_TOO_MANY: None}
        if type(value) is _Failure or kinds.is_plain(value):
            flat[name] = value
        elif libraries.is_mutable_tensor(value):
            kind, _, contents = libraries.tensor_state(value) or (None, None, None)
            flat[name] = kind, contents  # and not its address, as it may be a copy
        elif (parts := [] if id(value) in met else _parts_of(value, name, depth)) is None:
            flat[name] = value
        else:
            met[id(value)] = value
            flat[name] = type(value).__qualname__
            pending += parts
    return flat


def _parts_of(value: Any, name: str, depth: int) -> list[_Part] | None:
    if type(value) is dict:
        value = list(value.items())
    if type(value) in (tuple, list, set, frozenset):
        return [(f"{name}[{index}]", item, depth) for index, item in enumerate(tuple(value))]
    native = native_type(type(value))
    if any(base.__name__ == "_CData" for base in type(value).__mro__):
        target = _read_getters(value, name, native.getters, depth) if depth else []
        return [(f"{name}.bytes", bytes(value), depth), *target]  # the target of a ctypes pointer
    if not (native.is_extension and native.getters) or _has_other_guards(value):
        return None
    return _read_getters(value, name, native.getters, depth) if depth else []


def _read_getters(value: object, name: str, getters: dict[str, Getter], depth: int) -> list[_Part]:
    """Beside a summary, fields are followed only one object deep, as they may make a tree."""
    found = {step: _try_getter(getter, value) for step, getter in getters.items()}
    summaries = {step for step in SUMMARIES if step in found and type(found[step]) is not _Failure}
    shallow = min(depth - 1, 1) if summaries else depth - 1
    return [
        (name + step, part, depth - 1 if step in summaries else shallow)
        for step, part in found.items()
    ]


def _try_getter(getter: Getter, value: object) -> object:
    try:
        return getter(value)
    except Exception as error:
        return _Failure(type(error).__name__)
