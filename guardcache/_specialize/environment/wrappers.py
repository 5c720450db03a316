"""Finding the user's own code inside the objects of a library, such as a decorator's result."""

import functools
import gc
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from guardcache._inspect import kinds
from guardcache._specialize.environment.functions import find_cell
from guardcache._specialize.environment.walk import Walk
from guardcache._specialize.ledger import Part
from guardcache._specialize.objects import libraries
from guardcache.core import (
    AttributeExprNode,
    CallExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ItemExprNode,
)

_UNUSED = ConstantExprNode(None)


def holds_own_code(walk: Walk, value: object) -> bool:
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
            pending += [held for _, held in _insides(_UNUSED, value)]
    return False


def own_code_in(walk: Walk, expr: ExprNodeBase, wrapper: object) -> list[Part]:
    if not _can_run(wrapper):
        return []
    return [part for part in _insides(expr, wrapper) if holds_own_code(walk, part[1])]


def _is_written_by_user(walk: Walk, value: object) -> bool:
    if isinstance(value, types.FunctionType):
        return not walk.is_library(value)
    cls = value if isinstance(value, type) else type(value)
    return kinds.is_python_class(cls) and not walk.is_library(cls)


def _can_run(value: object) -> bool:
    return callable(value) or hasattr(type(value), "__get__")


def _insides(expr: ExprNodeBase, wrapper: Any) -> Iterator[Part]:
    for base in type(wrapper).__mro__:
        for name in libraries.HOLDERS.get(base, ()):
            yield AttributeExprNode(expr, name), getattr(wrapper, name)
    for name, held in list(kinds.namespace_of(wrapper).items()):
        yield AttributeExprNode(expr, name), held
    if isinstance(wrapper, types.FunctionType):
        for name in wrapper.__code__.co_freevars:
            yield find_cell(expr, wrapper, name)
        for name, defaults in (
            ("__defaults__", enumerate(wrapper.__defaults__ or ())),
            ("__kwdefaults__", dict(wrapper.__kwdefaults__ or {}).items()),
        ):
            for key, held in defaults:
                yield ItemExprNode(AttributeExprNode(expr, name), ConstantExprNode(key)), held
    for name in kinds.slots_of(type(wrapper)):
        yield AttributeExprNode(expr, name), getattr(wrapper, name, None)
    if type(wrapper) is np.ufunc and wrapper.__name__.endswith("(vectorized)"):
        yield CallExprNode(_vectorized_function, expr), _vectorized_function(wrapper)


def _vectorized_function(ufunc: object) -> object:
    """What `np.frompyfunc` was given, which only the collector is shown."""
    return next(filter(callable, gc.get_referents(ufunc)), None)
