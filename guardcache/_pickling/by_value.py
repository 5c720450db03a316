"""Sends functions by value so that a worker compiles them once, not once for each task.

The decorated functions of one pickle go as a group: a pickle of their own, with their code,
globals, cells and options. A worker that has seen the same bytes uses the functions that it made of
them then. That cuts them off from the rest of the pickle, so it is done only if nothing there can
change what they read. Otherwise they go as plain functions do, and arrive new each time.
"""

from __future__ import annotations

import contextlib
import enum
import hashlib
import io
import operator
import pickle
import sys
import types
import weakref
from typing import Any, NamedTuple

import numpy as np

from guardcache._pickling import decorations, loaded
from guardcache._pickling.cloudpickling import Cloudpickler, is_sent_by_value
from guardcache._pickling.writes import changed_by, effects_of
from guardcache.core import Dispatcher, function_of

# Nobody can tell a copy of these from the original, unless by what they hold.
_STATELESS = (
    *(str, bytes, tuple, frozenset, range, slice, complex, type, enum.Enum, Dispatcher),
    *(types.CodeType, types.FunctionType, types.BuiltinFunctionType, types.MethodType),
    *(types.ModuleType, types.CellType, types.GenericAlias, types.UnionType),
    *(staticmethod, classmethod, property, np.dtype, np.generic, np.ufunc),
)


def reduce(dispatcher: Dispatcher, cloud: Cloudpickler) -> tuple[Any, ...]:
    group = _groups.get(cloud.pickler)
    if group is None or group.root_id != id(cloud.root):
        group = _groups[cloud.pickler] = _Group(cloud.base, cloud.root)
    if dispatcher in group.members:
        return operator.getitem, (group, group.members.index(dispatcher))
    return decorations.reduce(dispatcher, cloud.base)


class _Group:
    """The decorated functions that one pickle holds by value, or none if they cannot go apart."""

    def __init__(self, base: type, root: object) -> None:
        self.root_id, self._base = id(root), base
        self.members: list[Dispatcher] = []
        # The pickler at work may know more types than its base, or else will raise by itself.
        with contextlib.suppress(Exception):
            rest = _survey(base, root, "skip")
            whole = _survey(base, rest.decorated, "whole", keep_bytes=True)
            if not (_may_be_written(base, whole, rest) or _share_state(base, whole, rest)):
                self.members, self._data = rest.decorated, whole.data

    def __reduce__(self) -> tuple[Any, ...]:
        return load_group, (self._data, self._base)


_groups = weakref.WeakKeyDictionary[object, _Group]()  # by pickler


def load_group(data: bytes, base: type) -> list[Dispatcher]:
    """Pickles name this."""
    key = hashlib.sha256(data).digest()
    members, state = loaded.get(key) or ([], None)
    # A task may have changed what they hold, which the next one must not see.
    if state is None or state != _state_of(base, members):
        members = pickle.loads(data)
        loaded.put(key, (members, _state_of(base, members)), len(data))
    return list(members)


def _state_of(base: type, members: list[Dispatcher]) -> bytes | None:
    """A digest of the functions alone: a compiler may well keep notes of its own."""
    try:
        return hashlib.sha256(_survey(base, members, "function", keep_bytes=True).data).digest()
    except Exception:
        return None


class _Survey(NamedTuple):
    data: bytes
    objects: dict[int, Any]  # all that it holds, by id
    functions: list[types.FunctionType]  # those that go by value
    decorated: list[Dispatcher]  # likewise


def _survey(base: Any, root: object, decorated_as: str, keep_bytes: bool = False) -> _Survey:
    """Pickle `root`, with its decorated functions "whole", as their "function", or "skip" them."""
    functions: list[types.FunctionType] = []
    decorated: list[Dispatcher] = []

    def reduce(obj: Any) -> Any:
        if not issubclass(type(obj), Dispatcher) or not decorations.decoration_of(obj):
            reduced = base.reducer_override(pickler, obj)
            if isinstance(obj, types.FunctionType) and reduced is not NotImplemented:
                functions.append(obj)
            return reduced
        name = decorations.global_name(obj)
        if name and not is_sent_by_value(name[0], base):
            return decorations.find, name
        decorated.append(obj)
        if decorated_as == "whole":
            return decorations.reduce(obj, base)
        return dict, (), None if decorated_as == "skip" else function_of(obj)

    pickler = base(file := io.BytesIO(), 5, None if keep_bytes else lambda buffer: False)
    pickler.reducer_override = reduce
    pickler.dump(root)
    del pickler.reducer_override  # or the cycle would keep all that was pickled
    objects = {address: held for address, (_, held) in pickler.memo.copy().items()}
    return _Survey(file.getvalue(), objects, functions, decorated)


def _may_be_written(base: type, group: _Survey, rest: _Survey) -> bool:
    """Whether any function of the pickle may change a variable that the group names."""
    names = {name for each in group.functions for name in effects_of(each.__code__).names}
    writers = (*rest.functions, *_survey(base, rest.decorated, "function").functions)
    return any(effects_of(f.__code__).is_unbounded or changed_by(f) & names for f in writers)


def _share_state(base: type, one: _Survey, other: _Survey) -> bool:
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
    exempt = _survey(base, notes, "skip").objects
    return any(id(held) not in exempt and not _is_stateless(held) for held in shared)


def _is_stateless(value: Any) -> bool:
    if isinstance(value, _STATELESS):
        return True
    module = sys.modules.get(getattr(value, "__module__", ""))
    return callable(value) and getattr(module, getattr(value, "__name__", ""), None) is value
