"""From a statement as it was spelled to its primitive and its operands."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from guardcache._errors import GuardCacheError
from guardcache._ops.custom import custom_operator
from guardcache._ops.registry import ATTRIBUTES, METHODS, Operator, find_function
from guardcache._ops.rule import constant, rank
from guardcache.sir import Statement, StatementKind, Update
from guardcache.sir.internal import Control, Operands, Primitive

# What a call that was written by hand, or that NumPy would reject, can raise while it is read.
_MALFORMED = (GuardCacheError, AttributeError, LookupError, TypeError, ValueError)
# Operands that have one form in every primitive.
_FORMS: dict[str, Callable[[Any], Any]] = {
    "shape": lambda shape: tuple(shape) if type(shape) in (tuple, list) else (shape,),
    "dtype": lambda dtype: np.dtype(constant(dtype)),
    "keepdims": lambda keepdims: bool(constant(keepdims)),
    "order": lambda order: order.upper(),
    "arrays": lambda arrays: tuple(arrays) if type(arrays) is list else arrays,
}
_NOT_NUMPY = (StatementKind.TENSOR, StatementKind.PYTHON)
_without_rules = functools.cache(Primitive)
# The ops that guardcache itself puts into graphs, by the id of their function.
OWN_OPERATORS: dict[int, Operator] = {}


def primitive_of(statement: Statement) -> Primitive:
    op = statement.op
    if operator := _operator_of(statement):
        return operator.primitive
    if statement.blocks:
        return _without_rules(op.name)
    if isinstance(op.function, Update):
        inner = op.function.statement.primitive.name
        return _without_rules("scatter" if inner == "setitem" else f"update[{inner}]")
    is_tensor = statement.kind is StatementKind.TENSOR
    if custom_operator(statement) or (is_tensor and "." in op.name):
        return _without_rules(op.name)
    return _without_rules(f"{'tensor' if is_tensor else 'python'}.{op.name}")


def operands_of(statement: Statement) -> Operands:
    function, args, kwargs = statement.op.function, statement.args, statement.kwargs
    if isinstance(function, Update):
        return replace(function.statement, args=args, kwargs=kwargs).operands
    if isinstance(function, Control):
        head, carried, captured = function.split(args)
        names = ("start", "stop", "step") if function.name == "for" else ("condition",)
        return dict(zip(names, head, strict=False), carried=carried, captured=captured)
    with contextlib.suppress(*_MALFORMED):
        if operator := _operator_of(statement):
            bind = functools.partial(_bind, operator.primitive)
            adapter = operator.adapter
            return adapter(bind, *args, **kwargs) if adapter else bind(*args, **kwargs)
        if custom := custom_operator(statement):
            return custom.schema.bind(args, kwargs)
    return {"args": args, "kwargs": dict(kwargs)}


def _operator_of(statement: Statement) -> Operator | None:
    op = statement.op
    if own := OWN_OPERATORS.get(id(op.function)):
        return own
    if statement.kind in _NOT_NUMPY:
        return None
    if op.method:
        return METHODS.get(op.method)
    return ATTRIBUTES.get(op.attribute) if op.attribute else find_function(op.function)


@functools.cache
def parameters_of(rule: Any) -> tuple[list[str], str, Operands]:
    """Of the parameters after the first: the positional ones, the starred one, and the defaults."""
    spec = inspect.getfullargspec(rule)
    defaults = dict(zip(spec.args[-len(spec.defaults or ()) :], spec.defaults or (), strict=False))
    starred = {spec.varargs: ()} if spec.varargs else {}
    return spec.args[1:], spec.varargs or "args", starred | defaults | (spec.kwonlydefaults or {})


def _bind(primitive: Primitive, /, *args: Any, **kwargs: Any) -> Operands:
    """An argument that the rule does not know is kept, so that no pass overlooks it."""
    names, starred, defaults = parameters_of(primitive.rule)
    operands = dict(zip(names, args, strict=False))
    if len(args) > len(names):
        operands[starred] = args[len(names) :]
    operands |= {name: value for name, value in defaults.items() if name not in operands} | kwargs
    for name in operands.keys() & _FORMS:
        if operands[name] is not None:
            operands[name] = _FORMS[name](operands[name])
    if primitive.normalize:
        primitive.normalize(operands)
    return operands


def normalize_axes(operands: Operands, array: str = "a") -> None:
    """Make `axis` the sorted tuple of the axes of the array that it stands for."""
    ndim, axis = rank(operands[array]), constant(operands["axis"])
    axes = range(ndim) if axis is None else normalize_axis_tuple(axis, ndim)
    operands["axis"] = tuple(sorted(axes))


def normalize_axis(operands: Operands, ndim: int | None = None) -> None:
    """Count `axis` from the first of `ndim` axes, or of those of `a`. None stays None."""
    if operands["axis"] is not None and (ndim := rank(operands["a"]) if ndim is None else ndim):
        (operands["axis"],) = normalize_axis_tuple(constant(operands["axis"]), ndim)
