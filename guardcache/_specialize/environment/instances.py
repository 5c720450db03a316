"""Guarding an instance as a whole: its items, its attributes and its class."""

import collections
import enum
import threading
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from guardcache._inspect import kinds
from guardcache._specialize.canonical import form_of
from guardcache._specialize.environment.paths import COLLECTIONS
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.environment.wrappers import own_code_in
from guardcache._specialize.ledger import ABSENT, class_entry, stored
from guardcache._specialize.objects import libraries, native_state
from guardcache._specialize.objects.native_types import showing_of
from guardcache.core import (
    AttributeExprNode,
    CallExprNode,
    ConstantExprNode,
    DictKeysMatchGuard,
    ExprNodeBase,
    ItemExprNode,
    LengthMatchGuard,
    StoredAttributeExprNode,
    TypeExprNode,
    ValueMatchGuard,
)
from guardcache.frameworks import describe_tensor


def guard_instance(walk: Walk, expr: ExprNodeBase, value: Any) -> None:
    cls = type(value)
    if cls in libraries.WEAK_REFERENCES:
        walk.later(CallExprNode(libraries.referent_of, expr), libraries.referent_of(value))
        return
    is_own = not walk.is_library(cls)
    if is_own:
        walk.later(TypeExprNode(expr), cls)
    if isinstance(value, enum.Enum):
        walk.ledger.note(form_of(value))
        for name, held in libraries.state_of_enum_member(value).items():
            walk.later(AttributeExprNode(expr, name), held)
        return
    has_state = is_own or cls is types.SimpleNamespace
    if isinstance(value, collections.defaultdict):
        walk.later(AttributeExprNode(expr, "default_factory"), value.default_factory)
    if isinstance(value, BaseException):
        walk.later(AttributeExprNode(expr, "args"), value.args)
    if libraries.is_mutable_tensor(value):
        state = CallExprNode(libraries.tensor_state, expr)
        walk.ledger.check(ValueMatchGuard(libraries.tensor_state(value)), state, None)
    if isinstance(value, np.ndarray):
        _guard_array(walk, expr, value)
    elif isinstance(value, COLLECTIONS):
        _guard_items(walk, expr, value)
    elif isinstance(value, libraries.DICT_VIEWS):
        _guard_items(walk, AttributeExprNode(expr, "mapping"), value.mapping)
    elif isinstance(value, int | float | str | bytes):
        walk.ledger.note(form_of(value))
    elif libraries.is_filled_by_user(value) and not is_own:
        walk.ledger.note(form_of(cls))
        has_state = True
    elif has_state:
        bases = [base for base in cls.__mro__[:-1] if base is not types.SimpleNamespace]
        showing = showing_of(cls)
        if not all(map(kinds.is_python_class, bases)) or showing.views or showing.has_methods:
            walk.ledger.note(None)  # it has state that Python does not show
    else:
        _guard_library_object(walk, expr, value)
    is_trusted = not is_own and getattr(expr, "attr_name", None) == "__self__"
    is_trusted = is_trusted and libraries.is_behind_a_function(value)
    if not isinstance(value, np.ndarray) and not is_trusted:
        _guard_shown(walk, expr, value)
    if has_state:
        _guard_state(walk, expr, value)
    if not is_own and not kinds.is_code(value):
        walk.leave_open(expr, value)


def _guard_shown(walk: Walk, expr: ExprNodeBase, value: object) -> None:
    shown = native_state.examine(expr, value)
    if shown.refusal and not isinstance(value, (*COLLECTIONS, BaseException)):
        raise ValueError(
            f"{shown.refusal}. Pass it as an argument under Key(fn), or under "
            "Identity() if it never changes, or use on_global_change='ignore'"
        )
    for guard, piece in shown.checks:
        walk.ledger.check(guard, piece, "")
    for part in shown.held:
        walk.later(*part)


def _guard_items(walk: Walk, expr: ExprNodeBase, value: Any) -> None:
    items: Iterable[tuple[object, object]]
    exact: Callable[[Any], Any] = dict if isinstance(value, Mapping) else tuple
    if type(value) not in (dict, list, tuple):
        expr = CallExprNode(exact, expr)
    snapshot = exact(value)
    if kinds.is_plain(snapshot) and type(value) not in (dict, list, tuple):
        walk.ledger.same_value(expr, snapshot)
        return
    if isinstance(snapshot, dict):
        walk.ledger.check(DictKeysMatchGuard(snapshot), expr, form_of(tuple(snapshot)))
        items = snapshot.items()
        if not kinds.is_plain(tuple(snapshot)):
            for index, key in enumerate(snapshot):
                keys = CallExprNode(tuple, expr)
                walk.later(ItemExprNode(keys, ConstantExprNode(index)), key)
    else:
        has_order = not isinstance(value, set | frozenset)
        walk.ledger.check(LengthMatchGuard(len(snapshot)), expr, "" if has_order else None)
        items = enumerate(snapshot)
    for key, item in items:
        walk.later(ItemExprNode(expr, ConstantExprNode(key)), item)


def _guard_state(walk: Walk, expr: ExprNodeBase, value: object) -> None:
    is_per_thread = isinstance(value, threading.local)
    state = dict(vars(value) if is_per_thread else kinds.namespace_of(value))
    if class_entry(type(value), "__dict__") is not ABSENT or is_per_thread:
        names = AttributeExprNode(expr, "__dict__")
        walk.ledger.check(DictKeysMatchGuard(state), names, form_of(tuple(state)))
        for name, held in state.items():
            if type(name) is str and stored(value, name) is held:
                walk.later(StoredAttributeExprNode(expr, name), held)
            else:
                walk.later(ItemExprNode(names, ConstantExprNode(name)), held)
    for base in type(value).__mro__:
        for name, member in list(vars(base).items()):
            if isinstance(member, types.MemberDescriptorType) and not kinds.is_special(name):
                walk.later(AttributeExprNode(expr, name), getattr(value, name, ABSENT))


def _guard_library_object(walk: Walk, expr: ExprNodeBase, value: Any) -> None:
    """Trust it to stay as it is, but for the user's functions that it wraps."""
    members = dict(kinds.namespace_of(value))
    if "py_func" in members:  # Numba compiles it into its callers, wherever it comes from
        walk.adopt(members["py_func"])
    wrapped = own_code_in(walk, expr, value)
    if libraries.is_single_dispatch(value):
        wrapped.append((AttributeExprNode(expr, "registry"), members["registry"]))
    for part in wrapped:
        walk.later(*part)
    walk.ledger.note(libraries.wrapper_form(value, members) if wrapped else form_of(value))
    if describe_tensor(value) is None and libraries.is_buffer(value):
        walk.ledger.same_value(CallExprNode(bytes, expr), bytes(value))


def _guard_array(walk: Walk, expr: ExprNodeBase, array: Any) -> None:
    walk.ledger.same_value(expr, array)
    if array.dtype == object and not kinds.is_plain(items := libraries.items_of_array(array)):
        _guard_items(walk, CallExprNode(libraries.items_of_array, expr), items)
