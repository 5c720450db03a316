"""Following a path such as `config.sizes[0]`, with a guard for each step that it relies on."""

import enum
import functools
import types

import numpy as np

from guardcache._inspect import kinds, lookup
from guardcache._inspect.lookup import ABSENT, OPAQUE, find_in_mro, instance_dict
from guardcache._inspect.packages import is_installed
from guardcache._inspect.reads import Path, Step
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.objects.libraries import COLLECTIONS
from guardcache.core import (
    CellExprNode,
    Dispatcher,
    FunctionExprNode,
    FunctionGlobalExprNode,
    GlobalVarExprNode,
    LocalVarExprNode,
)

_INDIVISIBLE = (*COLLECTIONS, np.ndarray, enum.Enum, super, Dispatcher)


def find_variable(walk: Walk, function: Sourced, path: Path, line: int) -> Sourced:
    """The global or the cell at which a path starts."""
    walk.origin = f"{function.value.__code__.co_filename}:{line}"
    if path.scope == "cell":
        return walk.specified.note(path.name, find_cell(function, path.name), function.value)
    name, names, builtins = path.name, function.value.__globals__, function.value.__builtins__
    if type(names.get(name)) is lookup.LAZY_IMPORT:
        eval(name, names)  # reading it puts the real object in its place
    reader = walk.readers.setdefault((id(names), id(builtins)), function.source)
    is_root = isinstance(reader, FunctionExprNode)
    source = GlobalVarExprNode(name) if is_root else FunctionGlobalExprNode(reader, name)
    found = Sourced(names.get(name, builtins.get(name, ABSENT)), source)
    return walk.specified.note(name, found, names)


def find_cell(function: Sourced, name: str) -> Sourced:
    is_root = isinstance(function.source, FunctionExprNode)
    source = LocalVarExprNode(name) if is_root else CellExprNode(function.source, name)
    return Sourced(lookup.cells_of(function.value).get(name, ABSENT), source)


def follow_path(walk: Walk, found: Sourced, steps: tuple[Step, ...]) -> None:
    """Take as many steps as can be taken, and have what they lead to guarded as a whole."""
    while steps and (reached := take_step(walk, found, steps[0])):
        found, steps = reached, steps[1:]
    walk.attributes.update(str(step.key) for step in steps if step.is_attribute)
    walk.queue(found)


def take_step(walk: Walk, owner: Sourced, step: Step) -> Sourced | None:
    """Where the step leads, or None if only the whole of `owner` can answer for it."""
    value = owner.value
    if value is ABSENT or owner.source in walk.specified.by_source:
        return None
    if step.is_attribute:
        found = _attribute(walk, owner, str(step.key))
        if found is not None and found.value is not ABSENT and isinstance(value, types.ModuleType):
            walk.specified.note(str(step.key), found, instance_dict(value))
        return found
    if type(value) is dict:
        item = value.get(step.key, ABSENT)
    elif (type(value) is list or type(value) is tuple) and type(step.key) is int:
        item = value[step.key] if -len(value) <= step.key < len(value) else ABSENT
    else:
        return None
    walk.same_type(owner)
    return owner.item(step.key, item)


def _attribute(walk: Walk, owner: Sourced, name: str) -> Sourced | None:
    value, cls = owner.value, type(owner.value)
    if issubclass(cls, _INDIVISIBLE) or kinds.is_plain(value) or kinds.is_bound(value):
        return None
    if name == "__dict__" or (isinstance(value, enum.EnumType) and name in value.__members__):
        return None
    inherited = find_in_mro(cls, name)
    has_fallback = _has_fallback(value)
    if isinstance(value, types.ModuleType) or isinstance(inherited, functools.cached_property):
        is_missing = not hasattr(value, name)  # the first read may also store it
        if is_missing and isinstance(value, types.ModuleType) and walk.is_library(value):
            has_fallback = False  # as for `wp.tid`, which only Warp's compiler knows
    own = owner.stored(name)
    is_stored = own.value is not ABSENT and own.value is not OPAQUE
    if is_stored and (not isinstance(value, type) or _binds_nothing(own.value)):
        walk.same_object(owner)
        return own
    if own.value is ABSENT and (inherited is not ABSENT or not has_fallback):
        walk.same_object(owner)
        if inherited is ABSENT and not lookup.is_python_class(cls):  # which cannot gain it
            return own
        walk.absent(own)
        if not lookup.is_descriptor(inherited):
            return owner.cls().stored(name)._replace(value=inherited)
    if _is_method(own.value if is_stored else inherited):
        return None
    # Every hit has to ask for it, which tells nothing if it is a new object each time.
    found = owner.attribute(name, ABSENT)
    if not kinds.is_plain(found.value) and getattr(value, name, ABSENT) is not found.value:
        return None
    walk.same_object(owner)
    return found


def _has_fallback(owner: object) -> bool:
    if isinstance(owner, types.ModuleType) and "__getattr__" in instance_dict(owner):
        return True
    return find_in_mro(type(owner), "__getattr__") is not ABSENT


def _binds_nothing(entry: object) -> bool:
    """Whether reading this entry from its class hands the class to no code."""
    is_function = isinstance(entry, types.FunctionType | staticmethod | Dispatcher)
    return is_function or not lookup.is_descriptor(entry)


def _is_method(entry: object) -> bool:
    """Whether a class's entry hands the object to a method, or to a getter that can be followed."""
    if isinstance(entry, property):
        return not is_installed(entry.fget)
    return lookup.is_descriptor(entry) and (callable(entry) or isinstance(entry, classmethod))
