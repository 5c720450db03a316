"""The classes whose instances are seen through a function that their user has registered."""

import operator
import types
from collections.abc import Callable
from typing import Any, TypeVar

from guardcache._inspect.lookup import HEAP_TYPE_FLAG, flags_of, instance_dict, mro_of
from guardcache._inspect.packages import package_of
from guardcache._inspect.reads import Step, paths_returned_by
from guardcache._inspect.sourced import Sourced
from guardcache.core import ValueMatchGuard

T = TypeVar("T")

# By the id of the class, which is kept alive, as a metaclass may have its own `==`.
_forms: dict[int, tuple[type, Callable[[Any], object]]] = {}


def register_stable_form(cls: type[T], form: Callable[[T], object]) -> None:
    """Let `form(obj)` stand for each instance of `cls` or of a subclass, under `specialize`.

    It gives data and functions, which are guarded and go into `request.key`. It must be pure.
    """
    if not isinstance(cls, type):
        raise TypeError(f"cls must be a class, not {type(cls).__name__}")
    if not can_have_form(cls):
        raise ValueError(f"cls cannot be the builtin {cls.__name__}, of which forms are made")
    if not callable(form):
        raise TypeError(f"form must be callable, not {type(form).__name__}")
    _forms[id(cls)] = cls, form


def can_have_form(cls: type) -> bool:
    return package_of(cls) != "builtins" or bool(flags_of(cls) & HEAP_TYPE_FLAG)


def registrations() -> tuple[object, ...]:
    """What changes when a form is registered."""
    return tuple(_forms.values())


def registered_form(value: object) -> Callable[[Any], object] | None:
    """That of its nearest base class."""
    if _forms:
        for base in mro_of(type(value)):
            if id(base) in _forms:
                return _forms[id(base)][1]
    return None


def language_of(function: types.FunctionType) -> str | None:
    """If a decorator gave its name to an object that has a form, the package of that class."""
    first, *rest = function.__qualname__.split(".")
    found = function.__globals__.get(first)
    for name in rest:
        found = (vars(found) if isinstance(found, type) else instance_dict(found)).get(name)
    return None if registered_form(found) is None else package_of(type(found))


def parts_of_form(found: Sourced) -> tuple[list[Sourced], object]:
    """What the form of a value is made of, and plain data that says how.

    A form that only picks attributes and items need not run on a hit: they are its parts.
    """
    form = registered_form(found.value)
    assert form is not None
    try:
        result = found.apply(form)
    except Exception as error:
        error.add_note(f"in the stable form of {found.source}, a {type(found.value).__qualname__}")
        raise
    if result.value is found.value:
        raise TypeError(f"the stable form of {found.source} gives the object itself")
    paths, layout = _picked_by(form)
    parts = [_follow(found, steps) for steps in paths] if paths else [result]
    if not _is_steady(result.value, form(found.value)):
        raise TypeError(
            f"the stable form of {found.source} differs each time that it is asked for. It must "
            "give plain data, and functions and objects that the instance holds"
        )
    return parts, layout


def _picked_by(form: Callable[[Any], object]) -> tuple[list[tuple[Step, ...]], object]:
    if type(form) is operator.attrgetter:
        names: Any = form.__reduce__()[1]
        return [tuple(Step(True, each) for each in name.split(".")) for name in names], names
    picked = paths_returned_by(form.__code__) if type(form) is types.FunctionType else None
    return picked or ([], None)


def _follow(found: Sourced, steps: tuple[Step, ...]) -> Sourced:
    for is_attribute, key in steps:
        if not is_attribute:
            found = found.item(key, found.value[key])
            continue
        stored, fetched = found.stored(str(key)), found.attribute(str(key))
        found = stored if stored.value is fetched.value else fetched  # a hit can skip the first
    return found


def _is_steady(first: object, second: object) -> bool:
    if first is second:
        return True
    if registered_form(first) is not None:  # its own form is checked in turn
        return type(first) is type(second)
    if isinstance(first, dict) and isinstance(second, dict):
        first, second = [*first.items()], [*second.items()]
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(_is_steady, first, second))
    try:
        return ValueMatchGuard(first).check(second)
    except (TypeError, ValueError):  # which classing it reports better
        return True
