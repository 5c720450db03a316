"""Checks of the shape of JSON."""

import keyword
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from guardcache._errors import LoadError

T = TypeVar("T")
Array = np.ndarray[Any, Any]

_MAX_AXES = 64


def quote(data: object) -> str:
    """Something from a file, short and without control characters, for a message."""
    return reprlib.repr(data)


def expect(data: object, cls: type[T], what: str) -> T:
    if type(data) is not cls:
        raise LoadError(f"{what} must be of type {cls.__name__}, not {quote(data)}")
    return data


def field(record: object, key: str, cls: type[T]) -> T:
    return expect(expect(record, dict, f"what holds {key!r}").get(key), cls, repr(key))


def item(items: Sequence[T], index: object, what: str) -> T:
    if type(index) is not int or not 0 <= index < len(items):
        raise LoadError(f"there is no {what} {quote(index)}")
    return items[index]


def named(table: Mapping[str, T], name: object, what: str) -> T:
    if type(name) is not str or name not in table:
        raise LoadError(f"there is no {what} {quote(name)}")
    return table[name]


def read_shape(record: object) -> list[int | None]:
    sizes = field(record, "shape", list)
    if len(sizes) > _MAX_AXES or not all(n is None or (type(n) is int and n >= 0) for n in sizes):
        raise LoadError(f"{quote(sizes)} is not a shape")
    return sizes


def identifier(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise LoadError(f"{quote(name)} is not a name that an argument can have")
    return name
