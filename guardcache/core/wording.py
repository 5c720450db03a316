"""How guards and expressions speak of values, without keeping them or running their code."""

import enum
import os
import sys
import types
import warnings
from typing import Any, NamedTuple

import numpy as np

from guardcache._support.extent import TooLarge, count_parts
from guardcache._support.text import printable

MAX_DTYPE_DEPTH = 50  # copying a level takes a dozen frames
MAX_DTYPE_PARTS = 1_000_000
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_MAX_LENGTH = 80
_MAX_ITEMS = 8
_MAX_DEPTH = 3
_MAX_INT_BITS = 256
_LITERALS = (type(None), bool, int, float, complex, type(...))
_NAMED = (types.FunctionType, types.BuiltinFunctionType, np.ufunc)
_BRACKETS: dict[type, str] = {tuple: "()", list: "[]", set: "{}", frozenset: "{}"}


class Mismatch(NamedTuple):
    """Why a value fails a guard. `cause` is a short category such as "dtype" or "shape"."""

    expression: str
    cause: str
    expected: str
    actual: str


def type_mismatch(name: str, expected: str, value: object) -> Mismatch:
    return Mismatch(f"type({name})", "type", expected, type_name(type(value)))


def calling_frame() -> types.FrameType | None:
    """The innermost frame that is not guardcache's own."""
    frame: types.FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def calling_place() -> str | None:
    """The "file:line" of the user's code that led here."""
    return _place_of(calling_frame())


def warn_caller(message: str) -> None:
    """Give a `RuntimeWarning` that blames the user's call."""
    frame: types.FrameType | None = sys._getframe()
    caller, level = calling_frame(), 1
    while frame is not None and frame is not caller:
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), RuntimeWarning, stacklevel=level)


def making_place() -> str | None:
    """The "file:line" that called the compiled code that asks, unless it is guardcache's own."""
    frame = sys._getframe().f_back
    return None if frame and frame.f_code.co_filename.startswith(_PACKAGE) else _place_of(frame)


def _place_of(frame: types.FrameType | None) -> str | None:
    return None if frame is None else sys.intern(f"{frame.f_code.co_filename}:{frame.f_lineno}")


def type_name(cls: type) -> str:
    """The name of a class, without asking its metaclass."""
    return printable(str(type.__dict__["__name__"].__get__(cls)))


def require_limited_nesting(dtype: np.dtype) -> None:
    """Raise `TooLarge` for a dtype that NumPy would take too long to print or compare."""

    def fields_of(each: np.dtype) -> list[np.dtype]:
        return [each.base[name] for name in each.base.names or ()]

    count_parts(dtype, fields_of, MAX_DTYPE_DEPTH, MAX_DTYPE_PARTS)


def dtype_name(dtype: np.dtype) -> str:
    try:
        require_limited_nesting(dtype)
    except TooLarge:
        return f"<structured dtype of {dtype.itemsize} bytes>"
    return str(dtype)


def brief(value: Any, depth: int = 0) -> str:
    """A short `repr` that never calls a method of the user's."""
    text = printable(_spell(value, depth))
    return text if len(text) <= _MAX_LENGTH else text[: _MAX_LENGTH - 3] + "..."


def _spell(value: Any, depth: int) -> str:
    cls = type(value)
    if type(cls) is type:  # only then is comparing and hashing the class free of user code
        if cls is int and value.bit_length() > _MAX_INT_BITS:
            return f"<int of {value.bit_length()} bits>"
        if cls in _LITERALS or (cls.__module__ == "numpy" and issubclass(cls, np.number | np.bool)):
            return repr(value)
        if cls is range:
            bounds = (value.start, value.stop, value.step)
            return f"range{brief(bounds[:2] if value.step == 1 else bounds)}"
        if cls in (str, bytes):
            return repr(value[:_MAX_LENGTH])
        if cls in _NAMED:
            return str(value.__name__)
        if cls in (types.MethodDescriptorType, types.WrapperDescriptorType):
            return str(value.__qualname__)
        if cls is types.ModuleType:
            return f"<module {brief(vars(value).get('__name__'))}>"
        if cls is np.ndarray:
            return f"<{dtype_name(value.dtype)} array of shape {value.shape}>"
        if depth < _MAX_DEPTH and (cls in _BRACKETS or cls in (dict, slice)):
            return _spell_container(value, depth + 1)
    if issubclass(cls, type):
        return type_name(value)
    if issubclass(cls, np.dtype):
        return dtype_name(value)
    if issubclass(cls, enum.Enum):
        return f"{type_name(cls)}.{object.__getattribute__(value, '_name_')}"
    if cls is not tuple and issubclass(cls, tuple) and depth < _MAX_DEPTH:
        items = tuple.__getitem__(value, slice(_MAX_ITEMS + 1))
        return type_name(cls) + _spell_container(items, depth + 1)
    return f"<{type_name(cls)} at {id(value):#x}>"


def _spell_container(value: Any, depth: int) -> str:
    if isinstance(value, slice):
        return f"slice{brief((value.start, value.stop, value.step), depth)}"
    if isinstance(value, dict):
        pairs = list(value.items())[:_MAX_ITEMS]
        items = [f"{brief(key, depth)}: {brief(item, depth)}" for key, item in pairs]
    else:
        first = value[:_MAX_ITEMS] if type(value) in (tuple, list) else list(value)[:_MAX_ITEMS]
        items = [brief(item, depth) for item in first]
    if len(value) > _MAX_ITEMS:
        items.append("...")
    brackets = _BRACKETS.get(type(value), "{}")
    comma = "," if isinstance(value, tuple) and len(value) == 1 else ""
    return f"{brackets[0]}{', '.join(items)}{comma}{brackets[1]}"
