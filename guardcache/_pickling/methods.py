"""Keeps the decoration on `jit(model)` and `jit(model.step)` when they are pickled.

These are ordinary bound methods, which pickle, multiprocessing and loky all send as
`getattr(method.__self__, method.__func__.__name__)`: that would arrive as the plain method. So the
name brings the decorated function along, and turns into that of an attribute which binds it.
"""

from __future__ import annotations

import threading
import types
import warnings
import weakref
from typing import Any

from guardcache._support.text import printable
from guardcache.core import Dispatcher, function_of

_IMMUTABLE_TYPE = 1 << 8
_arriving = threading.local()  # by attribute name, a weak reference to the function to bind


def bind(dispatcher: Dispatcher, instance: object) -> types.MethodType:
    owner = instance if isinstance(instance, type) else type(instance)
    if not owner.__flags__ & _IMMUTABLE_TYPE:
        mark(dispatcher, owner)
    return types.MethodType(dispatcher, instance)


def mark(dispatcher: Dispatcher, owner: type) -> None:
    name = vars(dispatcher)["__name__"] = _Name(function_of(dispatcher).__name__)
    name.dispatcher, name.owner = weakref.ref(dispatcher), owner


def owner_of(dispatcher: Dispatcher) -> type | None:
    name = vars(dispatcher).get("__name__")
    return name.owner if isinstance(name, _Name) else None


def announce(dispatcher: Dispatcher) -> str:
    """The name under which `getattr` will now find `dispatcher`, bound. Pickles name this."""
    name = vars(dispatcher)["__name__"]
    attribute = f"_guardcache_{name}"
    if attribute not in vars(name.owner):
        setattr(name.owner, attribute, Arrival(attribute))
    setattr(_arriving, attribute, weakref.ref(dispatcher))
    return attribute


class Arrival:
    def __init__(self, attribute: str) -> None:
        self.attribute = attribute

    def __get__(self, instance: object, owner: type) -> Any:
        dispatcher = getattr(_arriving, self.attribute, lambda: None)()
        if dispatcher is None:
            return self
        return types.MethodType(dispatcher, owner if instance is None else instance)


class _Name(str):
    dispatcher: weakref.ref[Dispatcher]
    owner: type

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        import pickle

        from guardcache._pickling.picklers import running_cloudpickler

        dispatcher = self.dispatcher()
        try:
            if running_cloudpickler() is None:
                pickle.dumps(dispatcher)
        except Exception as error:
            message = f"{self} is pickled without its decoration: {error}"
            warnings.warn(printable(message), RuntimeWarning, 2)
            dispatcher = None
        return (announce, (dispatcher,)) if dispatcher else (str, (str(self),))

    def __deepcopy__(self, memo: object) -> str:
        return self

    def __copy__(self) -> str:
        return self
