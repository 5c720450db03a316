"""Telling values apart: plain data, things that stand for code, and library code."""

import enum
import functools
import os
import sys
import types
from typing import Any

import numpy as np

from guardcache.core import Dispatcher

_ATOMS = {type(None), bool, int, float, complex, str, bytes, bytearray, range, type(...)}
_FRAMEWORK_CONSTANTS = {"dtype", "device", "layout", "memory_format", "DataType", "VarType"}
_MAX_PLAIN_DEPTH = 16
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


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
    names = namespace_of(value)
    return "__wrapped__" in names or "py_func" in names or hasattr(value, "__code__")


def is_bound(value: object) -> bool:
    """Whether the value is a method that holds its object."""
    if isinstance(value, types.BuiltinFunctionType):
        return value.__self__ is not None and not isinstance(value.__self__, types.ModuleType)
    is_of_nanobind = type(value).__name__ == "nb_bound_method"
    return is_of_nanobind or isinstance(value, types.MethodType | types.MethodWrapperType)


def namespace_of(value: object) -> dict[str, Any]:
    """An object's own `__dict__`, without asking its `__getattr__`."""
    try:
        namespace = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return namespace if isinstance(namespace, dict) else {}


def slots_of(cls: type) -> list[str]:
    """The names that `__slots__` gives to its instances."""
    return [
        name
        for base in filter(is_python_class, cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in list(vars(base).items())
        if isinstance(member, types.MemberDescriptorType)
    ]


def package_of(value: object) -> str:
    """The top-level package that defines a function, a class or a module."""
    return _module_name(value).partition(".")[0]


def _module_name(value: object) -> str:
    if isinstance(value, types.FunctionType):
        name = value.__globals__.get("__name__")
    elif isinstance(value, types.ModuleType):
        name = namespace_of(value).get("__name__")
    else:
        name = getattr(value, "__module__", None)
    return name if isinstance(name, str) else ""


def is_installed(value: object) -> bool:
    """Whether a function, class or module belongs to Python or to an installed package."""
    package = package_of(value)
    if package == "guardcache" or package in sys.builtin_module_names:
        # A class that `exec` defines without a `__name__` claims to be from builtins.
        return not (package == "builtins" and isinstance(value, type) and is_python_class(value))
    if package == "__main__" or (isinstance(value, type) and _is_made_for_caller(value, package)):
        return False
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(package)
    names = namespace_of(module)
    if not names.get("__file__"):  # a namespace package, whose parts can be anywhere
        names = namespace_of(sys.modules.get(_module_name(value))) or names
    file = names.get("__file__") or next(iter(names.get("__path__", ())), None)
    if not isinstance(file, str):
        return False
    if package in sys.stdlib_module_names and file.startswith(_STANDARD_LIBRARY):
        return True
    return not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


def _is_made_for_caller(cls: type, package: str) -> bool:
    """`ABCMeta(...)`, `new_class` and `make_dataclass` give a class their own module's name."""
    if package not in ("abc", "types") or not is_python_class(cls):
        return False
    return vars(sys.modules[package]).get(cls.__name__) is not cls


def is_python_class(cls: type) -> bool:
    heap_type, immutable_type = 1 << 9, 1 << 8
    return cls.__flags__ & (heap_type | immutable_type) == heap_type


def is_special(name: object) -> bool:
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))
