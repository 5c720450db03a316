"""Keeps the decoration on `jit(model)` and `jit(model.step)` when they are pickled.

These are ordinary bound methods, which pickle, multiprocessing and loky all send as
`getattr(method.__self__, method.__func__.__name__)`: that would arrive as the plain method. So the
name brings the decorated function along, and turns into that of a class attribute which binds it.
The attribute is removed when the unpickler lets go of that name.
"""

from __future__ import annotations

import contextlib
import types
import warnings
import weakref
from typing import Any

from guardcache._support.text import printable
from guardcache.core import Dispatcher, function_of

_IMMUTABLE_TYPE = 1 << 8
# From CPython 3.13 on, a class that has changed 1000 times loses its attribute cache for good. So a
# function that keeps coming keeps its attribute, for as long as it lives.
_MAX_REMOVALS = 20


def bind(dispatcher: Dispatcher, instance: object) -> types.MethodType:
    owner = instance if isinstance(instance, type) else type(instance)
    if not owner.__flags__ & _IMMUTABLE_TYPE:
        mark_as_method(dispatcher, owner)
    return types.MethodType(dispatcher, instance)


def mark_as_method(dispatcher: Dispatcher, owner: type) -> None:
    name = vars(dispatcher)["__name__"] = _Name(function_of(dispatcher).__name__)
    name.dispatcher, name.owner = weakref.ref(dispatcher), owner


def owner_of(dispatcher: Dispatcher) -> type | None:
    name = vars(dispatcher).get("__name__")
    return name.owner if isinstance(name, _Name) else None


def temporary_name(dispatcher: Dispatcher) -> str:
    """A name under which `getattr` finds `dispatcher`, bound. Pickles name this."""
    name: _Name = vars(dispatcher)["__name__"]
    attribute = name.kept or _TemporaryName.add_to(name.owner, _Binder(dispatcher))
    name.loads += 1
    if name.loads > _MAX_REMOVALS:
        name.kept = attribute
    return attribute


class _TemporaryName(str):
    """The name of a class attribute, which lasts as long as this string."""

    owner: type

    @classmethod
    def add_to(cls, owner: type, value: object) -> _TemporaryName:
        name = cls(f"_guardcache_{id(value):x}")
        name.owner = owner
        setattr(owner, str(name), value)
        return name

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # the class may have refused it
            delattr(self.owner, str(self))


class _Binder:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = weakref.ref(dispatcher)

    def __get__(self, instance: object, owner: type) -> Any:
        dispatcher = self._dispatcher()
        return dispatcher and types.MethodType(dispatcher, owner if instance is None else instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ()  # in a class that goes by value


announce, Arrival = temporary_name, types.SimpleNamespace  # as the pickles of release 0.1 say


class _Name(str):
    dispatcher: weakref.ref[Dispatcher]
    owner: type
    loads = 0
    kept: _TemporaryName | None = None

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        import pickle

        from guardcache._pickling.cloudpickling import running_cloudpickler

        dispatcher = self.dispatcher()
        try:
            if running_cloudpickler() is None:
                pickle.dumps(dispatcher)
        except Exception as error:
            message = f"{self} is pickled without its decoration: {error}"
            warnings.warn(printable(message), RuntimeWarning, 2)
            dispatcher = None
        return (temporary_name, (dispatcher,)) if dispatcher else (str, (str(self),))

    def __deepcopy__(self, memo: object) -> str:
        return self

    def __copy__(self) -> str:
        return self
