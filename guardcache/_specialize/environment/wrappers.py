"""Finding the user's own code inside the objects of a library, such as a decorator's result."""

import functools
import gc
import types
from collections.abc import Iterator

import numpy as np

from guardcache._inspect.lookup import (
    instance_dict,
    is_descriptor,
    is_python_class,
    is_special,
    slots_of,
)
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.environment.paths import find_cell
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.objects.libraries import wrapper_fields
from guardcache.core import AttributeExprNode


def holds_user_code(walk: Walk, value: object) -> bool:
    """Whether calling the value, or reading it from a class, can run code of the user's."""
    pending, seen = [value], {}
    while pending:
        value = pending.pop()
        if id(value) in seen or not _can_run(value):
            continue
        seen[id(value)] = value
        if type(value) is functools.partial or _is_written_by_user(walk, value):
            return True
        if not isinstance(value, type):
            pending += [held.value for held in _contents(Sourced.constant(value))]
    return False


def user_code_in(walk: Walk, wrapper: Sourced) -> list[Sourced]:
    contents = _contents(wrapper) if _can_run(wrapper.value) else ()
    return [held for held in contents if holds_user_code(walk, held.value)]


def _is_written_by_user(walk: Walk, value: object) -> bool:
    if isinstance(value, types.FunctionType):
        return not walk.is_library(value)
    cls = value if isinstance(value, type) else type(value)
    return is_python_class(cls) and not walk.is_library(cls)


def _can_run(value: object) -> bool:
    return callable(value) or is_descriptor(value)


def _contents(wrapper: Sourced) -> Iterator[Sourced]:
    value = wrapper.value
    yield from map(wrapper.attribute, wrapper_fields(value))
    for name, held in list(instance_dict(value).items()):
        yield (member := Sourced(held, AttributeExprNode(wrapper.source, name)))
        if type(held) in (dict, list, tuple) and not is_special(name):  # such as its overloads
            items = list(held.items() if type(held) is dict else enumerate(held))
            yield from [member.item(*item) for item in items if type(item[1]) is type(value)]
    if isinstance(value, types.FunctionType):
        yield from [find_cell(wrapper, name) for name in value.__code__.co_freevars]
        for index, held in enumerate(value.__defaults__ or ()):
            yield wrapper.attribute("__defaults__").item(index, held)
        for name, held in dict(value.__kwdefaults__ or {}).items():
            yield wrapper.attribute("__kwdefaults__").item(name, held)
    yield from [wrapper.attribute(name, None) for name in slots_of(type(value))]
    if type(value) is np.ufunc and value.__name__.endswith("(vectorized)"):
        yield wrapper.apply(_vectorized_function)


def _vectorized_function(ufunc: object) -> object:
    """What `np.frompyfunc` was given, which only the collector is shown."""
    return next(filter(callable, gc.get_referents(ufunc)), None)
