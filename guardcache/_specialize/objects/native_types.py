"""How to read the state of the instances of a class that is written in C, C++, Cython or Rust."""

import builtins
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from guardcache._inspect import lookup
from guardcache._inspect.lookup import find_in_mro
from guardcache._inspect.packages import package_of

Getter = Callable[[Any], object]

MAX_PARTS = 10_000

_LANGUAGE_TYPES = {
    id(each) for each in (*vars(builtins).values(), *vars(types).values()) if type(each) is type
}
_TRUSTED_PACKAGES = {"typing", "_typing", "io", "_io"}  # a stream's fields change as it is used
# Of attributes that only give other libraries an address.
_ADDRESS_PREFIXES = ("ctypes", "cffi", "_ctypes", "_cffi", "_pybind11_")
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_NOT_NATIVE = (types.FunctionType, operator.attrgetter, operator.itemgetter, types.NoneType)

_WHOLE_STATE: dict[str, Getter] = {
    "__getstate__": operator.methodcaller("__getstate__"),
    "__reduce__": lambda value: value.__reduce__()[1:3],
    "__repr__": repr,
}
# The getters that are meant to stand for all of an object.
SUMMARIES = (".__getstate__()", ".__reduce__()", ".__hash__()")


class NativeType(NamedTuple):
    """The getters of an instance's state, by how each is spelled after the instance's name."""

    fields: dict[str, Getter]
    others: dict[str, Getter]
    is_extension: bool = False  # as opposed to a class of Python's or of its standard library
    is_frozen: bool = False  # it hashes by value, and has no field that is known to be writable
    has_methods: bool = False

    @property
    def getters(self) -> dict[str, Getter]:
        return self.fields | self.others


_NOTHING = NativeType({}, {})
_known: weakref.WeakKeyDictionary[type, NativeType] = weakref.WeakKeyDictionary()


def native_type(cls: type) -> NativeType:
    found = _known.get(cls)
    if found is None:
        found = _known[cls] = _examine(cls)
    return found


def _is_native(cls: type) -> bool:
    """Binding tools make classes that look like Python's, but for their constructor or methods."""
    if not lookup.is_python_class(cls):
        return True
    members = list(vars(cls).values())
    return isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType) or any(
        isinstance(member, _C_METHODS) and member.__objclass__ is cls for member in members
    )


def _is_standard(cls: type) -> bool:
    package = package_of(cls)
    if package == "builtins":  # which a binding tool may leave as the module of its classes
        return not cls.__flags__ & lookup.HEAP_TYPE_FLAG
    return package in sys.stdlib_module_names


def _examine(cls: Any) -> NativeType:
    bases = [
        base
        for base in cls.__mro__
        if id(base) not in _LANGUAGE_TYPES and package_of(base) not in _TRUSTED_PACKAGES
    ]
    natives = list(filter(_is_native, bases))
    is_extension = not all(map(_is_standard, natives))
    is_hashed = cls.__hash__ not in (None, object.__hash__) and cls.__eq__ is not object.__eq__
    if not natives or (is_hashed and not is_extension) or hasattr(cls, "__get__"):
        return _NOTHING
    if is_hashed and hasattr(cls, "__members__") and hasattr(cls, "__int__"):  # pybind11's enums
        return NativeType({}, {".__int__()": int}, is_extension, True)
    if any(base.__name__ == "DenseTensor" and package_of(base) == "paddle" for base in bases):
        return NativeType({}, {}, True, has_methods=True)  # a look at an empty one ends the process
    members = {
        name: find_in_mro(cls, name)
        for base in (bases if is_extension else natives)
        for name in list(vars(base))
        if type(name) is str and not name.startswith(_ADDRESS_PREFIXES)
    }
    fields = {name: each for name, each in members.items() if _is_field(name, each)}
    methods = {name for name, each in members.items() if _is_native_method(each)}
    is_writable = any(getattr(each, "fset", None) for each in fields.values())
    return NativeType(
        {f".{name}": operator.attrgetter(name) for name in fields},
        _other_getters(cls, methods, is_hashed) if is_extension else _standard_getters(cls),
        is_extension,
        is_hashed and not is_writable,
        any(not lookup.is_special(name) or name in ("__call__", "__getitem__") for name in methods),
    )


def _is_field(name: str, member: object) -> bool:
    if lookup.is_special(name):
        return False
    if isinstance(member, property):
        return not isinstance(member.fget, _NOT_NATIVE)
    return isinstance(member, lookup.ACCESSORS)


def _is_native_method(member: object) -> bool:
    is_method = callable(member) and lookup.is_descriptor(member)
    return is_method and not isinstance(member, (*_NOT_NATIVE, staticmethod))


def _standard_getters(cls: type) -> dict[str, Getter]:
    if cls is itertools.count:
        return {".__repr__()": repr}
    if hasattr(cls, "hexdigest"):  # SHAKE, which has no size of its own, asks for one
        return {
            ".digest()": lambda value: value.digest() if value.digest_size else value.digest(32)
        }
    return {}


def _other_getters(cls: type, methods: set[str], is_hashed: bool) -> dict[str, Getter]:
    if is_hashed:
        return {".__hash__()": hash}
    getters = {f".{name}()": view for name, view in _WHOLE_STATE.items() if name in methods}
    if "__len__" in methods:
        getters[".__len__()"] = len
        if "items" in methods:
            getters[".items()"] = lambda value: list(value.items())
        elif "__next__" not in methods and (
            hasattr(cls, "__iter__") or hasattr(cls, "__getitem__")
        ):
            getters[".__iter__()"] = _first_items
    return getters


def _first_items(value: Any) -> list[object]:
    return list(itertools.islice(value, min(len(value), MAX_PARTS + 1)))
