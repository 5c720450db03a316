"""Constants as JSON and back."""

import math
import struct
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import guardcache._ops  # noqa: F401  # before its parts, or racing threads could deadlock
from guardcache._errors import LoadError, SaveError
from guardcache._ops.rule import NUMPY_SCALAR_TYPES
from guardcache.core.wording import brief
from guardcache.saved._fields import Array, expect, item, named, quote
from guardcache.saved._operators import find_operator, name_of_function
from guardcache.saved._tensors import (
    TensorReader,
    TensorWriter,
    is_of_framework,
    is_unique_to_framework,
    saving_named,
)
from guardcache.sir import Symbol

_DTYPES = {cls.__name__: np.dtype(cls) for cls in NUMPY_SCALAR_TYPES}
_COLLECTIONS = {cls.__name__: cls for cls in (tuple, list, set, frozenset)}
_BUILTINS = (bool, int, float, complex, str, bytes, dict, slice, range, *_COLLECTIONS.values())
_TYPES: dict[str, type] = {
    **{cls.__name__: cls for cls in (*_BUILTINS, types.NoneType, types.EllipsisType)},
    **{f"numpy.{cls.__name__}": cls for cls in (*NUMPY_SCALAR_TYPES, np.ndarray)},
}
_TYPE_NAMES = {id(cls): name for name, cls in _TYPES.items()}
_SINGLETONS = {"ellipsis": ..., "numpy.mgrid": np.mgrid, "numpy.ogrid": np.ogrid}
_SINGLETON_NAMES = {id(value): name for name, value in _SINGLETONS.items()}


def write_dtype(dtype: np.dtype[Any]) -> str:
    name: str = dtype.type.__name__
    if name not in _DTYPES or not dtype.isnative or dtype.metadata is not None:
        raise SaveError(f"the dtype {dtype} is not a plain one of booleans or numbers")
    return name


def read_dtype(name: object) -> np.dtype[Any]:
    return named(_DTYPES, name, "dtype")


def is_unique(value: object) -> bool:
    """Whether a loaded copy of the value is the very object that a caller would pass."""
    if isinstance(value, np.dtype):
        return value is _DTYPES.get(value.type.__name__)
    is_named = id(value) in _TYPE_NAMES or id(value) in _SINGLETON_NAMES
    if value is None or type(value) is bool or is_named or name_of_function(value):
        return True
    return is_unique_to_framework(value)


class ValueWriter:
    """Spells the constants of one file, and collects the arrays among them."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.variables: dict[Symbol, int] = {}  # of the entry or block that is being written
        self.has_blocks = False
        self.tensors = TensorWriter(self.arrays)
        self._positions: dict[int, int] = {}

    def write(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls is bool or cls is str:
            return value
        if cls is int:
            return value if abs(value) < 2**53 else {"int": hex(value)}
        if cls is float:
            return value if math.isfinite(value) else {"float": struct.pack(">d", value).hex()}
        if cls is Symbol:
            return {"variable": self.variables[value]}
        if cls is complex:
            return {"complex": self._write_all((value.real, value.imag))}
        if cls is bytes:
            return {"bytes": value.hex()}
        if any(cls is each for each in _COLLECTIONS.values()):
            return {cls.__name__: self._write_all(value)}
        if cls is dict:
            return {"dict": [self._write_all(pair) for pair in value.items()]}
        if cls is slice or cls is range:
            return {cls.__name__: self._write_all((value.start, value.stop, value.step))}
        if cls is np.ndarray:
            return {"array": self._position_of(value)}
        return self._write_named(value)

    def _write_named(self, value: Any) -> Any:
        cls = type(value)
        if id(cls) in _TYPE_NAMES and issubclass(cls, np.generic):
            return {"scalar": self._position_of(np.array(value))}
        if issubclass(cls, np.dtype):
            return {"dtype": write_dtype(value)}
        if id(value) in _TYPE_NAMES:
            return {"type": _TYPE_NAMES[id(value)]}
        if id(value) in _SINGLETON_NAMES:
            return {"object": _SINGLETON_NAMES[id(value)]}
        if name := name_of_function(value):
            return {"function": name}
        if record := self.tensors.write(value):
            return record
        raise SaveError(f"the format cannot hold {brief(value)}")

    def _write_all(self, values: Any) -> list[Any]:
        return [self.write(value) for value in values]

    def _position_of(self, array: Array) -> int:
        if id(array) not in self._positions:
            write_dtype(array.dtype)
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._positions[id(array)]


class ValueReader:
    """Reads constants. Those of a statement may be its entry's `variables`, but no functions."""

    def __init__(
        self,
        arrays: Sequence[Array],
        tensors: TensorReader,
        variables: Sequence[Symbol] | None = None,
    ) -> None:
        self.arrays, self.tensors = arrays, tensors
        self._variables = variables

    def read(self, data: object) -> Any:
        if data is None or type(data) in (bool, int, float, str):
            return data
        if type(data) is dict and len(data) == 1:
            [(tag, content)] = data.items()
            if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](self._read_all(content))
            if tag == "function" and self._variables is None:
                return find_operator(content).function
            return named(_READERS, tag, "kind of value")(self, content)
        raise LoadError(f"{quote(data)} is not a value")

    def _read_all(self, content: object) -> list[Any]:
        return [self.read(each) for each in expect(content, list, "a collection")]

    def _scalar(self, position: object) -> Any:
        array = item(self.arrays, position, "array")
        if array.ndim:
            raise LoadError(f"array {position} is not a scalar")
        return array[()]

    def _type(self, name: object) -> type:
        if self._variables is not None and (name == "numpy.ndarray" or is_of_framework(name)):
            raise LoadError(f"a statement cannot take the class {quote(name)}")
        return (
            self.tensors.named_class(name) if is_of_framework(name) else named(_TYPES, name, "type")
        )

    def _object(self, name: object) -> Any:
        return (
            self.tensors.constant(name)
            if is_of_framework(name)
            else named(_SINGLETONS, name, "object")
        )

    def _device(self, content: object) -> Any:
        match content:
            case [str(framework), str(name)]:
                return self.tensors.device(saving_named(framework), name)
        raise LoadError(f"{quote(content)} is not a device")


_READERS: dict[str, Callable[[ValueReader, Any], Any]] = {
    "int": lambda _, text: int(expect(text, str, "a large int"), 16),
    "float": lambda _, text: struct.unpack(">d", bytes.fromhex(text))[0],
    "bytes": lambda _, text: bytes.fromhex(text),
    "complex": lambda reader, parts: complex(*reader._read_all(parts)),
    "slice": lambda reader, parts: slice(*reader._read_all(parts)),
    "range": lambda reader, parts: range(*reader._read_all(parts)),
    "dict": lambda reader, pairs: dict(map(reader._read_all, expect(pairs, list, "a dict"))),
    "array": lambda reader, position: item(reader.arrays, position, "array"),
    "scalar": ValueReader._scalar,
    "dtype": lambda _, name: read_dtype(name),
    "type": ValueReader._type,
    "object": ValueReader._object,
    "tensor": lambda reader, position: reader.tensors.tensor(position),
    "device": ValueReader._device,
    "variable": lambda reader, position: item(reader._variables or (), position, "variable"),
}
