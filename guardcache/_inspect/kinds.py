"""Telling values apart: labels, plain data, and things that stand for code."""

import enum
import functools
import types
from typing import Any

import numpy as np

from guardcache._inspect.lookup import instance_dict
from guardcache._inspect.packages import package_of
from guardcache.core import Dispatcher

_ATOMS = {type(None), bool, int, float, complex, str, bytes, bytearray, range, type(...)}
_FRAMEWORK_CONSTANTS = {"dtype", "device", "layout", "memory_format", "DataType", "VarType"}
_MAX_PLAIN_DEPTH = 16


def is_label(value: object) -> bool:
    """Whether the value names a choice, as a string, an enum or a dtype does."""
    cls = type(value)
    if value is None or value is ...:
        return True
    if issubclass(cls, (bool, str, bytes, enum.Enum, np.bool_, np.dtype)):
        return True
    return is_framework_constant(value)


def is_framework_constant(value: object) -> bool:
    cls = type(value)
    return cls.__name__ in _FRAMEWORK_CONSTANTS and package_of(cls) in ("torch", "paddle")


def is_plain(value: Any) -> bool:
    """Whether one `ValueMatchGuard` sees all that there is to the value."""
    return _is_plain(value, 0, {})


def _is_plain(value: Any, depth: int, plain: dict[tuple[int, int], object]) -> bool:
    """`plain` has the containers that passed, by id and depth, as one may be met many times."""
    cls = type(value)
    if type(cls) is type and cls in _ATOMS:
        return True
    if cls is slice:
        items = (value.start, value.stop, value.step)
    elif cls is dict or cls is tuple or cls is list or cls is set or cls is frozenset:
        if (id(value), depth) in plain:
            return True
        items = (*value, *value.values()) if cls is dict else tuple(value)
    else:
        return issubclass(cls, (np.generic, np.dtype)) or is_framework_constant(value)
    if depth >= _MAX_PLAIN_DEPTH or not all(_is_plain(item, depth + 1, plain) for item in items):
        return False
    plain[id(value), depth] = value
    return True


def is_code(value: object) -> bool:
    """Whether the value is a function, a class, a module, or a wrapper around a function."""
    if issubclass(type(value), (types.FunctionType, type, types.ModuleType, functools.partial)):
        return True
    if not callable(value):
        return False
    if isinstance(value, Dispatcher | np.ufunc | types.MethodDescriptorType):
        return True
    if isinstance(value, types.BuiltinFunctionType):
        return not is_bound(value)
    names = instance_dict(value)
    return "__wrapped__" in names or "py_func" in names or hasattr(value, "__code__")


def is_bound(value: object) -> bool:
    """Whether the value is a method that holds its object."""
    if isinstance(value, types.BuiltinFunctionType):
        return value.__self__ is not None and not isinstance(value.__self__, types.ModuleType)
    is_of_nanobind = type(value).__name__ == "nb_bound_method"
    return is_of_nanobind or isinstance(value, types.MethodType | types.MethodWrapperType)
