"""Replaces NumPy's Python wrappers by the calls that they would end up making.

A lowering takes the statement and then the wrapper's own arguments, the first an exact ndarray.
It returns None for any case in which it could not promise the same bits.
"""

import dataclasses
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from guardcache.backends.eager._averages import lower_mean, lower_std, lower_var
from guardcache.backends.eager._steps import EXACT_IN_FLOAT32, FLOATS, Lowered, as_operand, step
from guardcache.sir import MetaInfo, Op, Statement, StatementKind, Symbol
from guardcache.sir.internal import IN_PLACE, is_array, is_large, meta_of, symbols_in

_FLOAT32 = np.finfo(np.float32)
_ARITHMETIC = {
    getattr(operator, prefix + name)
    for prefix in ("", "i")
    for name in ("add", "sub", "mul", "truediv")
}
_DOT, _RAVEL = Op.of_method("dot"), Op.of_method("ravel")
_GETITEM = Op.of_function(operator.getitem)


def lower(statements: Sequence[Statement]) -> list[Statement]:
    return [new for statement in statements for new in _lower(statement) or [statement]]


def _lower(statement: Statement) -> Lowered:
    if statement.kind is not StatementKind.NUMPY or not statement.args:
        return None
    op, args, kwargs = statement.op, statement.args, statement.kwargs
    if op.function in _ARITHMETIC:
        return _convert_number(statement)
    lowering = _LOWERINGS.get(op.method or op.function)
    if lowering is None or not is_array(args[0]):
        return None
    if lowering not in _TAKE_TWO_ARRAYS and symbols_in((args[1:], dict(kwargs))):
        return None
    return lowering(statement, *args, **kwargs) if _takes(lowering, len(args), *kwargs) else None


@functools.cache
def _takes(lowering: Callable[..., Lowered], positional: int, *keywords: str) -> bool:
    try:
        inspect.signature(lowering).bind(None, *range(positional), **dict.fromkeys(keywords))
    except TypeError:  # an option such as `where=`, which only the wrapper handles
        return False
    return True


def _convert_number(statement: Statement) -> Lowered:
    left, right = statement.args
    array, number = (left, right) if is_array(left) else (right, left)
    if not is_array(array) or type(number) not in (int, float) or is_large(array):
        return None
    meta = meta_of(array)
    converts_silently = float(_FLOAT32.tiny) <= abs(number) <= EXACT_IN_FLOAT32
    updates_number = array is right and statement.op.function in IN_PLACE
    if meta.dtype not in FLOATS or not converts_silently or updates_number:
        return None
    operand = as_operand(number, meta.dtype)
    args = (array, operand) if array is left else (operand, array)
    converted = step(statement, statement.op, args, *statement.outputs)
    converted.mutates = statement.mutates
    return [converted]


def _accumulation(ufunc: np.ufunc) -> Callable[..., Lowered]:
    reduce = Op(f"np.{ufunc.__name__}.reduce", ufunc.reduce)

    def lowering(
        source: Statement, a: Symbol, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
    ) -> Lowered:
        return [step(source, reduce, (a, axis, dtype, None, keepdims), *source.outputs)]

    return lowering


def _selection(ufunc: np.ufunc, dtype: type | None = None) -> Callable[..., Lowered]:
    accumulation = _accumulation(ufunc)

    def lowering(
        source: Statement, a: Symbol, axis: Any = None, *, keepdims: Any = False
    ) -> Lowered:
        return accumulation(source, a, axis, dtype, keepdims=keepdims)

    return lowering


def _split(source: Statement, a: Symbol, indices_or_sections: Any, axis: Any = 0) -> Lowered:
    sizes = [meta_of(part).shape[axis] for part in source.outputs]
    if type(indices_or_sections) is not int or not all(type(size) is int for size in sizes):
        return None
    leading = (slice(None),) * (axis % meta_of(a).ndim)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        step(source, _GETITEM, (a, (*leading, slice(start, stop))), part)
        for (start, stop), part in zip(bounds, source.outputs, strict=True)
    ]


def _dot(source: Statement, a: Symbol, b: Any) -> Lowered:
    return [step(source, _DOT, (a, b), *source.outputs)]


def _outer(source: Statement, a: Symbol, b: Any) -> Lowered:
    if not is_array(b):
        return None
    # Only the kind of these metas matters, as `np.multiply` never reuses a buffer.
    left, right, column, row = (Symbol("part", MetaInfo((), meta_of(a).dtype)) for _ in range(4))
    return [
        step(source, _RAVEL, (a,), left),
        step(source, _GETITEM, (left, np.s_[:, None]), column),
        step(source, _RAVEL, (b,), right),
        step(source, _GETITEM, (right, np.s_[None, :]), row),
        step(source, Op.of_function(np.multiply), (column, row), *source.outputs),
    ]


def _norm(source: Statement, x: Symbol) -> Lowered:
    (result,) = source.outputs
    if meta_of(x).dtype not in FLOATS:
        return None
    items, squared = Symbol("items", x.meta, named=True), Symbol("squared", result.meta)
    return [
        step(source, _RAVEL, (x, "K"), items),
        step(source, _DOT, (items, items), squared),
        step(source, Op.of_function(np.sqrt), (squared,), result),
    ]


def _same_method(name: str) -> Callable[..., Lowered]:
    method = Op.of_method(name)

    def lowering(source: Statement, a: Symbol, /, *args: Any, **kwargs: Any) -> Lowered:
        if kwargs.keys() - {"axis", "keepdims"} or (name == "reshape" and len(args) != 1):
            return None
        return [dataclasses.replace(source, op=method)]

    return lowering


_REDUCTIONS: dict[str, Callable[..., Lowered]] = {
    "sum": _accumulation(np.add),
    "prod": _accumulation(np.multiply),
    "max": _selection(np.maximum),
    "min": _selection(np.minimum),
    "any": _selection(np.logical_or, bool),
    "all": _selection(np.logical_and, bool),
    "mean": lower_mean,
    "var": lower_var,
    "std": lower_std,
}
_FORWARDED = ("reshape", "transpose", "swapaxes", "ravel", "argmax", "argmin", "cumsum", "cumprod")
_TAKE_TWO_ARRAYS = (_dot, _outer)

# By function, or by the name of a method.
_LOWERINGS: dict[Any, Callable[..., Lowered]] = {
    **_REDUCTIONS,
    **{getattr(np, name): lowering for name, lowering in _REDUCTIONS.items()},
    **{getattr(np, name): _same_method(name) for name in _FORWARDED},
    np.amax: _REDUCTIONS["max"],
    np.amin: _REDUCTIONS["min"],
    np.dot: _dot,
    np.outer: _outer,
    np.linalg.norm: _norm,
    np.split: _split,
    np.array_split: _split,
}
