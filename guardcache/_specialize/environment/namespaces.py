"""Guarding a namespace as a whole, of which code may read any attribute through a local variable.

Bytecode shows the name of such an attribute but not its owner. So each module, class or object that
is guarded as a whole, but not with all that it holds, gets a guard for each such name that it has.
"""

import types
from collections.abc import Iterable

from guardcache._inspect import lookup
from guardcache._inspect.kinds import is_plain
from guardcache._inspect.lookup import ABSENT, OPAQUE, find_in_mro, instance_dict
from guardcache._inspect.reads import Step
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import class_name, form_of
from guardcache._specialize.environment.paths import follow_path, take_step
from guardcache._specialize.environment.user_classes import guard_member, guard_user_class
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.environment.wrappers import holds_user_code
from guardcache.core import Dispatcher, LengthMatchGuard

_NAMES_OF_CLASS = ("__name__", "__qualname__")  # which are not among its entries


def guard_namespace(walk: Walk, owner: Sourced) -> None:
    value = owner.value
    if isinstance(value, types.ModuleType):
        walk.add_to_key(form_of(value))
    elif walk.is_library(value):
        walk.add_to_key(form_of(value) or (None if "<locals>" in value.__qualname__ else ""))
        walk.add_to_key(class_name(value))
    elif not lookup.is_python_class(value):  # from an extension, of whose code nothing is known
        walk.add_to_key(class_name(value))
    else:
        guard_user_class(walk, owner)
    can_be_set = not isinstance(value, type) or lookup.is_python_class(value)
    if can_be_set:
        walk.queue_attributes(owner)


def guard_attributes(walk: Walk, owner: Sourced, guarded: set[str]) -> None:
    """Guard those that are not in `guarded` yet, and add them to it."""
    value = owner.value
    if isinstance(value, type):
        names, guard = _names_for_class(walk, value), _guard_on_class
    elif isinstance(value, types.ModuleType):
        names, guard = _names_for_module(walk, value), _guard_on_module
    else:
        names, guard = _names_for_object(walk, value), _guard_on_object
    if _is_read_by_any_name(walk, value):
        entries = owner.attribute("__dict__")
        names |= _ordinary(list(entries.value))
        if "__dict__" not in guarded:
            walk.check(LengthMatchGuard(len(entries.value)), entries.source, "")
            guarded.add("__dict__")
    for name in sorted(names - guarded):
        guarded.add(name)
        guard(walk, owner, name)


def _is_read_by_any_name(walk: Walk, owner: object) -> bool:
    if not walk.is_reflective and walk.attributes.isdisjoint(("__dict__", "__getattribute__")):
        return False
    if isinstance(owner, types.FunctionType):
        return not all(map(lookup.is_special, list(vars(owner))))
    return isinstance(owner, type | types.ModuleType) and not walk.is_library(owner)


def _read_among(walk: Walk, members: Iterable[str]) -> set[str]:
    return walk.attributes.intersection(list(members))


def _ordinary(names: Iterable[str]) -> set[str]:
    return {name for name in names if not lookup.is_special(name)}


def _names_for_class(walk: Walk, cls: type) -> set[str]:
    names = {name for base in cls.__mro__ for name in _read_among(walk, vars(base))}
    names = {
        name for name in names if not lookup.is_special(name) or is_plain(find_in_mro(cls, name))
    }
    for name in _ordinary(walk.names.intersection(list(vars(cls)))):
        if hasattr(type(vars(cls).get(name)), "__set__"):  # assigning to it runs code
            names.add(name)
    names |= _read_among(walk, _NAMES_OF_CLASS)
    has_fallback = holds_user_code(walk, find_in_mro(cls, "__getattr__"))
    return names | _ordinary(walk.attributes if has_fallback else walk.optional_attributes)


def _guard_on_class(walk: Walk, owner: Sourced, name: str) -> None:
    if name in _NAMES_OF_CLASS:
        walk.queue(owner.attribute(name))
    else:
        guard_member(walk, owner, name)


def _names_for_module(walk: Walk, module: types.ModuleType) -> set[str]:
    expected = walk.optional_attributes if walk.is_library(module) else walk.attributes
    return _read_among(walk, instance_dict(module)) | _ordinary(expected)


def _guard_on_module(walk: Walk, owner: Sourced, name: str) -> None:
    members = instance_dict(owner.value)
    if name not in members and walk.is_library(owner.value):  # asking for it could import or warn
        _guard_absence(walk, owner, name)
    elif reached := take_step(walk, owner, Step(True, name)):
        walk.queue(reached)
    elif "__getattr__" in members:  # which gives a new object each time
        walk.queue(owner.stored("__getattr__")._replace(value=members["__getattr__"]))


def _names_for_object(walk: Walk, owner: object) -> set[str]:
    names = _read_among(walk, instance_dict(owner))
    for base in filter(lookup.is_python_class, type(owner).__mro__):
        names |= _ordinary(_read_among(walk, vars(base)))
    if isinstance(owner, Dispatcher):
        names -= {"resolve", "replace", "discard"}
    return names | _ordinary(walk.optional_attributes)


def _guard_on_object(walk: Walk, owner: Sourced, name: str) -> None:
    cls = type(owner.value)
    inherited = find_in_mro(cls, name)
    if isinstance(inherited, types.MemberDescriptorType):
        walk.queue(owner.attribute(name, ABSENT))
    elif name in instance_dict(owner.value):
        if (held := owner.stored(name)).value is OPAQUE:
            follow_path(walk, owner, (Step(True, name),))
        else:
            walk.queue(held)
    else:
        # Any other descriptor may store what it gives, and that is no change.
        if isinstance(inherited, types.FunctionType) or not lookup.is_descriptor(inherited):
            _guard_absence(walk, owner, name)
        if inherited is not ABSENT and lookup.is_python_class(cls):
            guard_member(walk, owner.cls(), name)


def _guard_absence(walk: Walk, owner: Sourced, name: str) -> None:
    if (found := owner.stored(name)).value is ABSENT:
        walk.absent(found)
