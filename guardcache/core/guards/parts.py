"""Taking a compound value apart, so that a snapshot can compare it piece by piece."""

import collections
import sys
import types
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np

Parts = tuple[Any, ...]


def _flatten(pairs: Iterable[tuple[Any, Any]]) -> Parts:
    return tuple(chain.from_iterable(list(pairs)))


def _attributes(value: Any) -> Parts:
    return (vars(value),)


def _array_parts(value: Any) -> Parts:
    array = np.ndarray.view(value, np.ndarray) if isinstance(value, np.ndarray) else np.array(value)
    dtype = array.dtype
    contents: object
    if dtype.names:  # the padding between fields is not content
        contents = tuple(array[name] for name in dtype.names)
    elif dtype.hasobject:
        contents = array.tolist()
    elif dtype.char in "gG":  # nor is the padding of a long double
        contents = [str(item) for item in array.flat]
    else:
        contents = array.tobytes()
    return dtype, array.shape, contents


# Each reads through the base class, whatever a subclass overrides.
_SPLITTERS: dict[type, Callable[[Any], Parts]] = {
    int: lambda value: (int.__add__(value, 0),),
    float: lambda value: (float.__float__(value),),
    complex: lambda value: (complex.__complex__(value),),
    str: lambda value: (str.__str__(value),),
    bytes: lambda value: (bytes.__bytes__(value),),
    bytearray: lambda value: (bytes(bytearray.copy(value)),),
    tuple: lambda value: tuple(tuple.__iter__(value)),
    list: lambda value: tuple(list.copy(value)),
    set: lambda value: (set(set.__iter__(value)),),
    frozenset: lambda value: (frozenset(frozenset.__iter__(value)),),
    dict: lambda value: _flatten(dict.items(value)),
    slice: lambda value: (value.start, value.stop, value.step),
    range: lambda value: (value.start, value.stop, value.step),
    collections.OrderedDict: lambda value: _flatten(collections.OrderedDict.items(value)),
    collections.defaultdict: lambda value: (*_flatten(dict.items(value)), value.default_factory),
    collections.deque: lambda value: (*collections.deque.__iter__(value), value.maxlen),
    collections.ChainMap: _attributes,
    collections.UserDict: _attributes,
    collections.UserList: _attributes,
    types.MappingProxyType: lambda value: _flatten(value.items()),
    types.MethodType: lambda value: (value.__func__, value.__self__),
    types.SimpleNamespace: _attributes,
    np.ndarray: _array_parts,
    np.generic: _array_parts,
}
_SPLITTERS_BY_ID = {id(cls): splitter for cls, splitter in _SPLITTERS.items()}


def _moment_parts(value: Any) -> Parts:
    return value.isoformat(), value.fold, value.tzinfo


# Their `==` overlooks what code can read: the digits and sign of a number, or a time's zone.
# They go by name, so that their modules need not be imported.
_SPLITTERS_BY_NAME: dict[tuple[str, str], Callable[[Any], Parts]] = {
    ("decimal", "Decimal"): lambda value: tuple(value.as_tuple()),
    ("datetime", "datetime"): _moment_parts,
    ("datetime", "time"): _moment_parts,
    ("datetime", "timezone"): lambda value: (value.utcoffset(None), value.tzname(None)),
}


def is_pure_python(cls: type) -> bool:
    """Whether its instances hold nothing but their attributes."""
    own = [vars(base).get("__new__") for base in cls.__mro__[:-1]]
    is_native = any(isinstance(each, types.BuiltinFunctionType) for each in own)
    return not is_native and isinstance(cls.__eq__, types.FunctionType)


def splitter_for(cls: type) -> Callable[[Any], Parts] | None:
    """The function that takes instances of `cls` apart, or None if their insides are unknown."""
    if id(cls) in _SPLITTERS_BY_ID:
        return _SPLITTERS_BY_ID[id(cls)]
    for (module, name), splitter in _SPLITTERS_BY_NAME.items():
        if cls is getattr(sys.modules.get(module), name, None):
            return splitter
    for base in cls.__mro__:
        if id(base) in _SPLITTERS_BY_ID:
            split_base = _SPLITTERS_BY_ID[id(base)]
            return lambda value: (*split_base(value), object.__getstate__(value))
    if hasattr(cls, "__dataclass_fields__") and cls.__eq__ is not vars(object)["__eq__"]:
        return lambda value: (object.__getstate__(value),)
    return None
