"""Guarding what stands in an annotation.

A class or a construct of `typing` is only named there, and none of its code runs. So it is guarded
by identity and described in the key. Anything else is guarded as if the code had read it.
"""

import enum
import inspect
import types
import typing
from collections.abc import Iterator
from typing import Any

from guardcache._inspect import kinds
from guardcache._inspect.lookup import ABSENT, instance_dict, is_special
from guardcache._inspect.packages import is_installed, package_of
from guardcache._inspect.reads import Step
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import class_name, form_of
from guardcache._specialize.environment.paths import follow_path, take_step
from guardcache._specialize.environment.walk import Walk
from guardcache._support.quiet import quietly

_TYPING_PACKAGES = ("typing", "typing_extensions", "annotationlib")
_NO_DEFAULT = getattr(typing, "NoDefault", object)  # its class claims to be from builtins
_TYPE_FIELDS = (
    *("__origin__", "__args__", "__forward_arg__", "__supertype__", "__value__"),
    *("__bound__", "__constraints__", "__default__"),
)
_VALUE_FIELDS = ("__name__", "__metadata__", "__unpacked__")


def follow_annotation(
    walk: Walk, found: Sourced, steps: tuple[Step, ...]
) -> tuple[list[str], bool]:
    """Guard a path, and return the strings at its end that stand for types.

    Also say whether its last step gives a type a parameter, as in `list["a"]` but not `TYPES["a"]`.
    """
    while steps and not _is_missing_from_module(found.value, steps[0]):
        if (reached := take_step(walk, found, steps[0])) is None:
            break
        found, steps = reached, steps[1:]
    value = found.value
    if found.source in walk.specified.by_source:
        walk.queue(found)
        return [], False
    if steps and isinstance(value, types.ModuleType):
        walk.same_object(found)
        return [], False
    takes_types = bool(steps) and not isinstance(value, typing.Mapping) and not _is_literal(value)
    is_computed = isinstance(value, type) and any(step.is_attribute for step in steps)
    if not _is_type(value) or (is_computed and not isinstance(value, enum.EnumType)):
        follow_path(walk, found, steps)
        return [value] if type(value) is str else [], takes_types
    walk.same_object(found)
    for owner, name in ((value, "__class_getitem__"), (type(value), "__getitem__")):
        _follow_subscript(walk, owner, name)
    return guard_parts(walk, value), takes_types


def _is_missing_from_module(module: object, step: Step) -> bool:
    """Whether only a library's `__getattr__` could answer, which may warn or fail each time."""
    if not isinstance(module, types.ModuleType) or not is_installed(module):
        return False
    name, members = str(step.key), instance_dict(module)
    if name in members or not hasattr(module, "__getattr__"):
        return False
    return _field(module, name) is ABSENT


def _follow_subscript(walk: Walk, owner: object, name: str) -> None:
    """The user's own meaning of `Vector[3]` is code that does run."""
    method = inspect.getattr_static(owner, name, None) if isinstance(owner, type) else None
    function = getattr(method, "__func__", method)
    if isinstance(function, types.FunctionType) and not walk.is_library(function):
        walk.queue(Sourced.constant(owner))


def guard_parts(walk: Walk, annotation: object) -> list[str]:
    """For an annotation whose identity is guarded. Return its strings that stand for types."""
    strings: list[str] = []
    numbers: dict[int, tuple[int, object]] = {}
    # With whether a string is a type there, and whether the part is only a detail of some class.
    pending = [(annotation, True, False)]
    while pending:
        part, is_type, is_detail = pending.pop()
        if type(part) is tuple:
            walk.add_to_key(f"tuple {len(part)}")
            pending += [(item, is_type, is_detail) for item in part]
        elif _is_type(part):
            is_new = id(part) not in numbers
            number, _ = numbers.setdefault(id(part), (len(numbers), part))
            walk.add_to_key(f"type {number}")
            if is_new and isinstance(part, type):
                pending += [(each, False, True) for each in _details_of(walk, part)]
            elif is_new:
                pending += [(*each, is_detail) for each in _fields_of(walk, part)]
        elif is_detail:
            if type(part).__hash__ is not None and not kinds.is_code(part):
                walk.add_to_key(form_of(part) or "")
        elif kinds.is_label(part) or type(part) in (int, float):
            walk.add_to_key(form_of(part))
            strings += [part] if is_type and type(part) is str else []
        else:
            walk.add_to_key("object")
            walk.queue(Sourced.constant(part))
    return strings


def _is_type(value: object) -> bool:
    if issubclass(type(value), (type, types.GenericAlias, types.UnionType)):
        return True
    return package_of(type(value)) in _TYPING_PACKAGES or value is _NO_DEFAULT


def _is_literal(value: object) -> bool:
    return _is_type(value) and _field(value, "_name") == "Literal"


def _fields_of(walk: Walk, construct: object) -> Iterator[tuple[object, bool]]:
    walk.add_to_key(class_name(type(construct)))
    has_types = not _is_literal(_field(construct, "__origin__"))
    for name in (*_TYPE_FIELDS, *_VALUE_FIELDS):
        if (held := _field(construct, name)) is not ABSENT:
            walk.add_to_key(name)
            yield held, has_types and name in _TYPE_FIELDS


def _details_of(walk: Walk, cls: type) -> Iterator[object]:
    """What tells a class from another of its name: its bases, its constants and its fields."""
    if walk.is_library(cls) and (form := form_of(cls)):
        walk.add_to_key(form)
        return
    walk.queue_fields(Sourced.constant(cls))
    yield class_name(cls), cls.__bases__
    yield tuple(item for item in list(vars(cls).items()) if not is_special(item[0]))


def _field(owner: object, name: str) -> Any:
    try:
        return quietly(getattr, owner, name)
    except Exception:  # one that is evaluated lazily may name what only a type checker imports
        return ABSENT
