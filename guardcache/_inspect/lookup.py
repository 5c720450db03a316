"""Questions about classes and their instances, asked so that none of their own code runs."""

import contextlib
import types
from collections.abc import Callable, Iterable
from typing import Any

ABSENT = object()  # there is no such attribute, item or variable
OPAQUE = object()  # only running code would tell
LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15
ACCESSORS = (types.GetSetDescriptorType, types.MemberDescriptorType)  # fields that C code reads
HEAP_TYPE_FLAG, _IMMUTABLE_TYPE_FLAG = 1 << 9, 1 << 8

flags_of: Callable[[Any], int] = vars(type)["__flags__"].__get__
mro_of: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
name_of: Callable[[type], str] = vars(type)["__name__"].__get__
class_dict: Callable[[type], dict[str, Any]] = vars(type)["__dict__"].__get__


def is_one_of(value: object, candidates: Iterable[object]) -> bool:
    """Like `in`, but without the `__eq__` and `__hash__` that a metaclass can define."""
    return id(value) in map(id, candidates)


def is_immutable_class(value: object) -> bool:
    return issubclass(type(value), type) and bool(flags_of(value) & _IMMUTABLE_TYPE_FLAG)


def builtin_base(cls: type) -> type:
    """The class written in C that gives the instances of `cls` their layout."""
    while not is_immutable_class(cls):
        cls = vars(type)["__base__"].__get__(cls)
    return cls


def is_python_class(cls: type) -> bool:
    return bool(flags_of(cls) & HEAP_TYPE_FLAG) and not is_immutable_class(cls)


def is_special(name: object) -> bool:
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))


def is_descriptor(entry: object) -> bool:
    return hasattr(type(entry), "__get__")


def find_in_mro(cls: type, name: str) -> Any:
    """The first entry of that name along the MRO, unbound, or ABSENT."""
    for base in mro_of(cls) or cls.__mro__:  # some built-in classes get theirs on first use
        if name in (entries := class_dict(base)):
            return entries[name]
    return ABSENT


def instance_dict(value: object) -> dict[str, Any]:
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
        for base in filter(is_python_class, mro_of(cls))
        if "__slots__" in class_dict(base)
        for name, member in list(class_dict(base).items())
        if isinstance(member, types.MemberDescriptorType)
    ]


def cells_of(function: types.FunctionType) -> dict[str, Any]:
    """The values of its closure by name, without those that are not set yet."""
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            cells[name] = cell.cell_contents
    return cells
