"""Sends functions by value so that a worker compiles them once, not once for each task.

The decorated functions of one pickle go as a parcel: a pickle of their own, with their code,
globals, cells and options. A worker that has seen the same bytes uses the functions that it made of
them then. That cuts them off from the rest of the pickle, so it is done only if nothing there can
change what they read. Otherwise they go as plain functions do, and arrive new each time.
"""

from __future__ import annotations

import enum
import functools
import hashlib
import io
import operator
import pickle
import sys
import types
from typing import Any, NamedTuple

import numpy as np

from guardcache._pickling import loaded, recipes
from guardcache._pickling.picklers import Cloudpickler, is_sent_by_value
from guardcache._pickling.writes import changed_by, effects_of
from guardcache.core import Dispatcher, function_of

# Nobody can tell a copy of these from the original, unless by what they hold.
_INERT = (
    *(str, bytes, tuple, frozenset, range, slice, complex, type, enum.Enum, Dispatcher),
    *(types.CodeType, types.FunctionType, types.BuiltinFunctionType, types.MethodType),
    *(types.ModuleType, types.CellType, types.GenericAlias, types.UnionType),
    *(staticmethod, classmethod, property, np.dtype, np.generic, np.ufunc),
)


class Parcel:
    """The decorated functions that one pickle holds by value."""

    def __init__(self, cloud: Cloudpickler) -> None:
        self._base = cloud.base
        self._members: list[Dispatcher] = []
        self._data = b""
        try:
            self._pack(cloud)
        except Exception:
            self._members = []  # the pickler at work may know more types, or else will say so

    @classmethod
    def of(cls, cloud: Cloudpickler) -> Parcel:
        held: tuple[int, Parcel] | None = vars(cloud.pickler).get("_guardcache_parcel")
        if held is None or held[0] != id(cloud.root):
            held = vars(cloud.pickler)["_guardcache_parcel"] = id(cloud.root), cls(cloud)
        return held[1]

    def reduce(self, dispatcher: Dispatcher) -> tuple[Any, ...] | None:
        if dispatcher not in self._members:
            return None
        return operator.getitem, (self, self._members.index(dispatcher))

    def __reduce__(self) -> tuple[Any, ...]:
        return unpack, (self._data, self._base)

    def _pack(self, cloud: Cloudpickler) -> None:
        rest = _survey(cloud, cloud.root, "skip")
        whole = _survey(cloud, rest.decorated, "whole", keep_bytes=True)
        bodies = _survey(cloud, rest.decorated, "function")
        names = {name for each in whole.functions for name in effects_of(each.__code__).names}
        for function in (*rest.functions, *bodies.functions):
            if effects_of(function.__code__).is_unbounded or changed_by(function) & names:
                return
        if not _share_state(cloud, whole, rest):
            self._members, self._data = rest.decorated, whole.data


def unpack(data: bytes, base: Any) -> list[Dispatcher]:
    """The functions of a parcel. Pickles name this."""
    cloud, key = Cloudpickler(None, base, None), hashlib.sha256(data).digest()
    members, state = loaded.get(key) or ([], None)
    # A task may have changed what they hold, which the next one must not see.
    if state is None or state != _state_of(cloud, members):
        members = pickle.loads(data)
        loaded.put(key, (members, _state_of(cloud, members)), len(data))
    return list(members)


def _state_of(cloud: Cloudpickler, members: list[Dispatcher]) -> bytes | None:
    """A digest of the functions alone: a compiler may well keep notes of its own."""
    try:
        return hashlib.sha256(_survey(cloud, members, "function", keep_bytes=True).data).digest()
    except Exception:
        return None


class _Survey(NamedTuple):
    data: bytes
    objects: dict[int, Any]  # all that it holds, by id
    functions: list[types.FunctionType]  # those that go by value
    decorated: list[Dispatcher]  # likewise


def _survey(
    cloud: Cloudpickler, root: object, decorated_as: str, keep_bytes: bool = False
) -> _Survey:
    """Pickle `root`, with its decorated functions "whole", as their "function", or "skip" them."""
    file = io.BytesIO()
    pickler = _surveyor_for(cloud.base)(file, 5, None if keep_bytes else lambda buffer: False)
    pickler.cloud, pickler.decorated_as = cloud, decorated_as
    pickler.functions, pickler.decorated = [], []
    pickler.dump(root)
    objects = {address: held for address, (_, held) in pickler.memo.copy().items()}
    return _Survey(file.getvalue(), objects, pickler.functions, pickler.decorated)


@functools.cache
def _surveyor_for(base: Any) -> type[Any]:
    class Surveyor(base):  # type: ignore[misc]
        def reducer_override(self, obj: Any) -> Any:
            if type(obj) is not Dispatcher or recipes.recipe_of(obj) is None:
                reduced = super().reducer_override(obj)
                if isinstance(obj, types.FunctionType) and reduced is not NotImplemented:
                    self.functions.append(obj)
                return reduced
            place = recipes.place_of(obj)
            if place and not is_sent_by_value(place[0], self.cloud):
                return recipes.find, place
            self.decorated.append(obj)
            if self.decorated_as == "whole":
                return recipes.reduce(obj, self.cloud)
            return dict, (), None if self.decorated_as == "skip" else function_of(obj)

    return Surveyor


def _share_state(cloud: Cloudpickler, one: _Survey, other: _Survey) -> bool:
    shared = [held for address, held in one.objects.items() if address in other.objects]
    modules = {"__main__", *(each.__module__ for each in one.functions)}
    # Annotations, the fields of a dataclass and the like describe code, and are not its state.
    notes = [
        value
        for held in shared
        if isinstance(held, type) and held.__dict__.get("__module__") in modules
        for name, value in vars(held).items()
        if name.startswith("__") and not callable(value)
    ]
    notes += [each.__annotations__ for each in one.functions]
    exempt = _survey(cloud, notes, "skip").objects
    return any(id(held) not in exempt and not _is_inert(held) for held in shared)


def _is_inert(value: Any) -> bool:
    if isinstance(value, _INERT):
        return True
    module = sys.modules.get(getattr(value, "__module__", ""))
    return callable(value) and getattr(module, getattr(value, "__name__", ""), None) is value
