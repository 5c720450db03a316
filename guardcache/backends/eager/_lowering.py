"""Replaces NumPy's Python wrappers by the calls that they would end up making.

A lowering takes the statement and then the wrapper's own arguments, the first an exact ndarray.
It returns None for any case in which it could not promise the same bits.
"""

import dataclasses
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from guardcache.sir import MetaInfo, Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir._statement import is_large, symbols_in
from guardcache.sir._syntax import IN_PLACE

Lowered: TypeAlias = list[Statement] | None

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_EXACT_IN_FLOAT32 = 2**24
_FLOAT32 = np.finfo(np.float32)
_ARITHMETIC = {
    getattr(operator, prefix + name)
    for prefix in ("", "i")
    for name in ("add", "sub", "mul", "truediv")
}
_SUM = Op("np.add.reduce", np.add.reduce)
_DIVIDE = Op.of_function(operator.truediv)
_DIVIDE_IN_PLACE = Op.of_function(operator.itruediv)
_GETITEM = Op.of_function(operator.getitem)
# `np.var` changed its spelling of the square, which shows in the text of an overflow warning.
_VAR_CALLS_SQUARE = np.lib.NumpyVersion(np.__version__) >= "2.4.0"


def lower(statements: Sequence[Statement]) -> list[Statement]:
    return [new for statement in statements for new in _lower(statement) or [statement]]


def _lower(statement: Statement) -> Lowered:
    if statement.kind is not StatementKind.NUMPY or not statement.args:
        return None
    op, args, kwargs = statement.op, statement.args, statement.kwargs
    if op.function in _ARITHMETIC:
        return _convert_number(statement)
    lowering = _LOWERINGS.get(op.method or op.function)
    if lowering is None or not _is_array(args[0]) or symbols_in((args[1:], dict(kwargs))):
        return None
    try:
        _signature(lowering).bind(statement, *args, **kwargs)
    except TypeError:  # an option such as `where=`, which only the wrapper handles
        return None
    return lowering(statement, *args, **kwargs)


_signature = functools.cache(inspect.signature)


def _is_array(value: Any) -> bool:
    return isinstance(value, Symbol) and bool(value.meta and value.meta.kind is ValueKind.ARRAY)


def _meta(symbol: Symbol) -> MetaInfo:
    assert symbol.meta is not None
    return symbol.meta


def _step(source: Statement, op: Op, args: tuple[Any, ...], *outputs: Symbol) -> Statement:
    aliases = source.aliases
    return Statement(op, args, {}, outputs, location=source.location, aliases=aliases)


@functools.lru_cache(maxsize=1024)
def _as_operand(number: float, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A ufunc takes a 0-d array as it is, but converts a number anew on every call."""
    array = np.array(number, dtype)
    array.flags.writeable = False
    return array


def _convert_number(statement: Statement) -> Lowered:
    left, right = statement.args
    array, number = (left, right) if _is_array(left) else (right, left)
    if not _is_array(array) or type(number) not in (int, float) or is_large(array):
        return None
    meta = _meta(array)
    converts_silently = float(_FLOAT32.tiny) <= abs(number) <= _EXACT_IN_FLOAT32
    updates_number = array is right and statement.op.function in IN_PLACE
    if meta.dtype not in _FLOATS or not converts_silently or updates_number:
        return None
    operand = _as_operand(number, meta.dtype)
    args = (array, operand) if array is left else (operand, array)
    return [dataclasses.replace(statement, args=args)]


def _accumulation(ufunc: np.ufunc) -> Callable[..., Lowered]:
    reduce = Op(f"np.{ufunc.__name__}.reduce", ufunc.reduce)

    def lowering(
        source: Statement, a: Symbol, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
    ) -> Lowered:
        return [_step(source, reduce, (a, axis, dtype, None, keepdims), *source.outputs)]

    return lowering


def _selection(ufunc: np.ufunc, dtype: type | None = None) -> Callable[..., Lowered]:
    accumulation = _accumulation(ufunc)

    def lowering(
        source: Statement, a: Symbol, axis: Any = None, *, keepdims: Any = False
    ) -> Lowered:
        return accumulation(source, a, axis, dtype, keepdims=keepdims)

    return lowering


def _count(a: Symbol, axis: Any) -> int:
    """How many items a mean is over, or 0 if that is not a case to lower.

    NumPy divides in float64. Rounded to float32 that is the float32 quotient, provided that the
    count is exact there.
    """
    meta = _meta(a)
    if meta.dtype not in _FLOATS or not meta.shape:
        return 0
    axes = range(meta.ndim) if axis is None else axis if type(axis) is tuple else (axis,)
    count = math.prod(meta.shape[axis] for axis in axes)
    return count if isinstance(count, int) and count <= _EXACT_IN_FLOAT32 else 0


def _average(
    source: Statement, a: Symbol, axis: Any, keepdims: Any, count: int, result: Symbol
) -> list[Statement]:
    total = Symbol("total", result.meta)
    dtype = _meta(a).dtype
    if _is_array(result):
        divide = _step(source, _DIVIDE_IN_PLACE, (total, _as_operand(count, dtype)), result)
    else:
        divide = _step(source, _DIVIDE, (total, dtype.type(count)), result)
    return [_step(source, _SUM, (a, axis, None, None, keepdims), total), divide]


def _mean(source: Statement, a: Symbol, axis: Any = None, *, keepdims: Any = False) -> Lowered:
    count = _count(a, axis)
    return _average(source, a, axis, keepdims, count, *source.outputs) if count else None


def _var(
    source: Statement, a: Symbol, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Lowered:
    count = _count(a, axis)
    if type(ddof) is not int or not 0 <= ddof < count:
        return None
    # Only the kind of these metas matters below, and `np.subtract` never reuses a buffer.
    mean = Symbol("mean", MetaInfo((), _meta(a).dtype))
    deviation = Symbol("deviation", a.meta, named=True)
    square = np.square if _VAR_CALLS_SQUARE else np.multiply
    return [
        *_average(source, a, axis, True, count, mean),
        _step(source, Op.of_function(np.subtract), (a, mean), deviation),
        _step(source, Op.of_function(square), (deviation,) * square.nargs),
        *_average(source, deviation, axis, keepdims, count - ddof, *source.outputs),
    ]


def _std(
    source: Statement, a: Symbol, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Lowered:
    (result,) = source.outputs
    variance = Symbol("variance", result.meta, named=True)
    as_variance = dataclasses.replace(source, outputs=(variance,))
    steps = _var(as_variance, a, axis, ddof=ddof, keepdims=keepdims)
    args = (variance, variance) if _is_array(result) else (variance,)
    return steps and [*steps, _step(source, Op.of_function(np.sqrt), args, result)]


def _split(source: Statement, a: Symbol, indices_or_sections: Any, axis: Any = 0) -> Lowered:
    sizes = [_meta(part).shape[axis] for part in source.outputs]
    if type(indices_or_sections) is not int or not all(type(size) is int for size in sizes):
        return None
    leading = (slice(None),) * (axis % _meta(a).ndim)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        _step(source, _GETITEM, (a, (*leading, slice(start, stop))), part)
        for (start, stop), part in zip(bounds, source.outputs, strict=True)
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
    "mean": _mean,
    "var": _var,
    "std": _std,
}
_FORWARDED = ("reshape", "transpose", "swapaxes", "ravel", "argmax", "argmin", "cumsum", "cumprod")

# By function, or by the name of a method.
_LOWERINGS: dict[Any, Callable[..., Lowered]] = {
    **_REDUCTIONS,
    **{getattr(np, name): lowering for name, lowering in _REDUCTIONS.items()},
    **{getattr(np, name): _same_method(name) for name in _FORWARDED},
    np.amax: _REDUCTIONS["max"],
    np.amin: _REDUCTIONS["min"],
    np.split: _split,
    np.array_split: _split,
}
