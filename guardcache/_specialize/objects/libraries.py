"""What is known about the objects of libraries, which are otherwise trusted not to change."""

import collections
import dataclasses
import functools
import inspect
import operator
import sys
import types
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from guardcache._inspect.kinds import is_bound
from guardcache._inspect.lookup import instance_dict, is_one_of
from guardcache._inspect.packages import package_of
from guardcache._specialize.canonical import Form, form_of
from guardcache.core import (
    FUNCTION_ATTRIBUTE,
    Dispatcher,
    Launcher,
    SubscriptDispatcher,
    SubscriptMethod,
)
from guardcache.frameworks import TensorInfo, describe_tensor
from guardcache.frameworks.loading import import_part

# Objects that are no more than these attributes.
WRAPPER_FIELDS: dict[type, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.singledispatchmethod: ("dispatcher",),
    types.MethodType: ("__func__", "__self__"),
    super: ("__thisclass__", "__self__"),
    Dispatcher: (FUNCTION_ATTRIBUTE,),
    SubscriptDispatcher: (FUNCTION_ATTRIBUTE,),
    SubscriptMethod: ("__func__", "__self__"),
    Launcher: ("_dispatcher", "_subscript"),
}
COLLECTIONS = (tuple, list, set, frozenset, collections.deque, collections.UserList, Mapping)
DICT_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
WEAK_REFERENCES = (weakref.ref, *weakref.ProxyTypes)

_GETTER_TYPES = (operator.attrgetter, operator.methodcaller)
_REFLECTORS = (
    getattr,
    hasattr,
    vars,
    dir,
    inspect.getattr_static,
    inspect.getmembers,
    *_GETTER_TYPES,
)
_WITH_USER_ATTRIBUTES = {
    *[("torch", "Module"), ("paddle", "Layer")],
    *[("argparse", "Namespace"), ("optparse", "Values"), ("_thread", "_local")],
}


def wrapper_fields(value: object) -> list[str]:
    return [name for base in type(value).__mro__ for name in WRAPPER_FIELDS.get(base, ())]


def is_reflective(value: object) -> bool:
    """Whether calling it reads attributes whose names are not in the caller's bytecode."""
    return issubclass(type(value), _GETTER_TYPES) or is_one_of(value, _REFLECTORS)


def has_user_attributes(value: object) -> bool:
    """Whether it is one, such as a dataclass or a layer, whose attributes are its user's to set."""
    bases = {(package_of(base), base.__name__) for base in type(value).__mro__}
    return dataclasses.is_dataclass(type(value)) or not bases.isdisjoint(_WITH_USER_ATTRIBUTES)


def is_module_state(value: object) -> bool:
    """Whether it is its module's own state, as the generator that `np.random.rand` is bound to."""
    members = list(instance_dict(sys.modules.get(getattr(type(value), "__module__", ""))).values())
    return any(is_bound(member) and member.__self__ is value for member in members)


def is_mutable_tensor(value: object) -> bool:
    info = describe_tensor(value)
    return info is not None and info.framework != "jax"


def is_single_dispatch(value: object) -> bool:
    is_function = isinstance(value, types.FunctionType) and package_of(value) == "functools"
    return is_function and "registry" in instance_dict(value)


def is_buffer(value: Any) -> bool:
    try:
        with memoryview(value):
            return True
    except (TypeError, ValueError, BufferError):
        return False


def referent_of(reference: Any) -> object:
    if type(reference) is weakref.ref:
        return reference()
    try:
        return reference.__reduce_ex__.__self__  # a proxy shows it only through its methods
    except ReferenceError:
        return None


def items_of_array(array: Any) -> tuple[object, ...]:
    return tuple(np.asarray(array).flat)


def state_of_enum_member(member: object) -> dict[str, object]:
    """Those of its attributes that can change, and are not the enum's bookkeeping."""
    state = dict(instance_dict(member))
    value = state.get("_value_")
    state = {name: held for name, held in state.items() if not name[:1] == name[-1:] == "_"}
    is_fixed = isinstance(value, int | float | str | bytes | types.NoneType)
    return state if is_fixed else {"_value_": value, **state}


def wrapper_form(wrapper: object, members: dict[str, Any]) -> Form:
    """A form for a library's wrapper, if we know where it keeps the options that it was given."""
    if "targetoptions" in members and not members.get("locals"):  # Numba's
        is_fixed = not getattr(wrapper, "_can_compile", True)  # it was given its signatures
        overloads = members.get("overloads", {}).values() if is_fixed else ()
        signatures = [str(overload.signature) for overload in overloads]
        return form_of((type(wrapper), members["targetoptions"], signatures))
    if is_single_dispatch(wrapper):
        return "singledispatch"
    return "lru_cache" if "cache_parameters" in members else None


def tensor_state(tensor: Any) -> tuple[object, ...] | None:
    """All that can change in a tensor while it stays the same object.

    The count of writes misses those through `.data`, a NumPy view or `set_value`, so the contents
    are read where that does not mean waiting for a device.
    """
    info = describe_tensor(tensor)
    if info is None:
        return None
    contents = _contents(tensor, info)
    return (
        (info.type, str(info.dtype), info.shape, info.strides, info.layout, info.device),
        (info.requires_grad, info.is_conj, info.is_neg, info.traits, info.address),
        _count_of_writes(tensor) if contents is None else contents,
    )


def _contents(tensor: Any, info: TensorInfo) -> bytes | None:
    if info.device != "cpu" or not info.is_allocated:
        return None
    if info.framework == "paddle":
        return bytes(tensor.numpy().tobytes())
    is_torch = info.framework == "torch"
    return import_part("torch", "adapter").contents(tensor, info) if is_torch else None


def _count_of_writes(tensor: object) -> object:
    try:
        return getattr(tensor, "_version", None), getattr(tensor, "inplace_version", None)
    except RuntimeError:  # torch's inference tensors
        return None
