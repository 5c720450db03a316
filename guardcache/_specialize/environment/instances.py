"""Guarding an instance as a whole: its items, its attributes and its class."""

import collections
import enum
import threading
import types
from collections.abc import Iterable, Mapping

import numpy as np

from guardcache._inspect import kinds, lookup
from guardcache._inspect.lookup import ABSENT, find_in_mro, instance_dict
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import form_of
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.environment.wrappers import user_code_in
from guardcache._specialize.objects import libraries
from guardcache._specialize.objects.native_state import state_checks
from guardcache._specialize.objects.native_types import native_type
from guardcache.core import AttributeExprNode, DictKeysMatchGuard, LengthMatchGuard, ValueMatchGuard
from guardcache.frameworks import describe_tensor


def guard_instance(walk: Walk, found: Sourced) -> None:
    value, cls = found.value, type(found.value)
    if cls in libraries.WEAK_REFERENCES:
        walk.queue(found.apply(libraries.referent_of))
        return
    is_users = not walk.is_library(cls)
    if is_users:
        walk.queue(found.cls())
    if isinstance(value, enum.Enum):
        walk.add_to_key(form_of(value))
        for name, held in libraries.state_of_enum_member(value).items():
            walk.queue(Sourced(held, AttributeExprNode(found.source, name)))
        return
    has_state = is_users or cls is types.SimpleNamespace
    if isinstance(value, collections.defaultdict):
        walk.queue(found.attribute("default_factory"))
    if isinstance(value, BaseException):
        walk.queue(found.attribute("args"))
    if libraries.is_mutable_tensor(value):
        state = found.apply(libraries.tensor_state)
        walk.check(ValueMatchGuard(state.value), state.source, None)
    if isinstance(value, np.ndarray):
        _guard_array(walk, found)
    elif isinstance(value, libraries.COLLECTIONS):
        _guard_items(walk, found)
    elif isinstance(value, libraries.DICT_VIEWS):
        _guard_items(walk, found.attribute("mapping"))
    elif isinstance(value, int | float | str | bytes):
        walk.add_to_key(form_of(value))
    elif libraries.has_user_attributes(value) and not is_users:
        walk.add_to_key(form_of(cls))
        has_state = True
    elif has_state:
        bases = [base for base in cls.__mro__[:-1] if base is not types.SimpleNamespace]
        native = native_type(cls)
        if not all(map(lookup.is_python_class, bases)) or native.getters or native.has_methods:
            walk.add_to_key(None)  # it has state that Python does not show
    else:
        _guard_library_object(walk, found)
    is_trusted = not is_users and getattr(found.source, "attr_name", None) == "__self__"
    if not isinstance(value, np.ndarray) and not (is_trusted and libraries.is_module_state(value)):
        _guard_native_state(walk, found)
    if has_state:
        _guard_state(walk, found)
    if not is_users and not kinds.is_code(value):
        walk.queue_attributes(found)


def _guard_native_state(walk: Walk, found: Sourced) -> None:
    state = state_checks(found)
    if state.refusal and not isinstance(found.value, (*libraries.COLLECTIONS, BaseException)):
        raise ValueError(
            f"{state.refusal}. Pass it as an argument under Key(fn), or under "
            "Identity() if it never changes, or use on_global_change='ignore'"
        )
    for guard, source in state.checks:
        walk.check(guard, source, "")
    walk.queue(*state.held)


def _guard_items(walk: Walk, found: Sourced) -> None:
    items: Iterable[tuple[object, object]]
    copy = found.apply(dict if isinstance(found.value, Mapping) else tuple)
    if type(found.value) in (dict, list, tuple):  # guards can read these without making a copy
        copy = Sourced(copy.value, found.source)
    elif kinds.is_plain(copy.value):
        walk.same_value(copy)
        return
    if isinstance(copy.value, dict):
        keys, items = copy.apply(tuple), copy.value.items()
        walk.check(DictKeysMatchGuard(copy.value), copy.source, form_of(keys.value))
        if not kinds.is_plain(keys.value):
            walk.queue(*[keys.item(index, key) for index, key in enumerate(keys.value)])
    else:
        has_order = not isinstance(found.value, set | frozenset)
        walk.check(LengthMatchGuard(len(copy.value)), copy.source, "" if has_order else None)
        items = enumerate(copy.value)
    walk.queue(*[copy.item(key, item) for key, item in items])


def _guard_state(walk: Walk, found: Sourced) -> None:
    value = found.value
    is_per_thread = isinstance(value, threading.local)
    if find_in_mro(type(value), "__dict__") is not ABSENT or is_per_thread:
        copy = dict(vars(value) if is_per_thread else instance_dict(value))
        state = Sourced(copy, AttributeExprNode(found.source, "__dict__"))
        walk.check(DictKeysMatchGuard(copy), state.source, form_of(tuple(copy)))
        for name, held in copy.items():
            is_stored = type(name) is str and (stored := found.stored(name)).value is held
            if name == "__doc__" and is_stored and type(held) in (str, types.NoneType):
                walk.documented.append(found)  # which `functools.wraps` has copied
            else:
                walk.queue(stored if is_stored else state.item(name, held))
    for base in type(value).__mro__:
        for name, member in list(vars(base).items()):
            if isinstance(member, types.MemberDescriptorType) and not lookup.is_special(name):
                walk.queue(found.attribute(name, ABSENT))


def _guard_library_object(walk: Walk, found: Sourced) -> None:
    """Trust it to stay as it is, but for the user's functions that it wraps."""
    value, members = found.value, dict(instance_dict(found.value))
    if "py_func" in members:  # Numba compiles it into its callers, wherever it comes from
        walk.packages.add_kernel(members["py_func"])
    wrapped = user_code_in(walk, found)
    if libraries.is_single_dispatch(value):
        wrapped.append(found.attribute("registry"))
    walk.queue(*wrapped)
    walk.add_to_key(libraries.wrapper_form(value, members) if wrapped else form_of(value))
    if describe_tensor(value) is None and libraries.is_buffer(value):
        walk.same_value(found.apply(bytes))


def _guard_array(walk: Walk, array: Sourced) -> None:
    walk.same_value(array)
    if array.value.dtype == object:
        items = array.apply(libraries.items_of_array)
        if not kinds.is_plain(items.value):
            _guard_items(walk, items)
