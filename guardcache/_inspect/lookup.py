"""Questions about real classes, asked so that no metaclass gets to run its code."""

import types
from collections.abc import Callable, Iterable
from typing import Any

ABSENT = object()  # there is no such attribute, item or variable
OPAQUE = object()  # only running code would tell
LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15
_IMMUTABLE_TYPE_FLAG = 1 << 8

flags_of: Callable[[Any], int] = vars(type)["__flags__"].__get__
mro_of: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
name_of: Callable[[type], str] = vars(type)["__name__"].__get__
class_dict: Callable[[type], dict[str, Any]] = vars(type)["__dict__"].__get__


def is_one_of(value: object, candidates: Iterable[object]) -> bool:
    """Like `in`, but without the `__eq__` and `__hash__` that a metaclass can define."""
    return id(value) in map(id, candidates)


def is_immutable_class(value: object) -> bool:
    return issubclass(type(value), type) and bool(flags_of(value) & _IMMUTABLE_TYPE_FLAG)


def find_in_mro(cls: type, name: str) -> Any:
    """The first entry of that name along the MRO, unbound, or ABSENT."""
    for base in mro_of(cls):
        if name in (entries := class_dict(base)):
            return entries[name]
    return ABSENT
