"""Lowers `mean`, `var` and `std` of floats to the ufunc calls that NumPy would make."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache._ops.lowering import lowering_for
from guardcache.backends.eager._steps import (
    EXACT_IN_FLOAT32,
    FLOATS,
    Lowered,
    as_operand,
    shortest_axis,
    step,
)
from guardcache.sir import MetaInfo, Op, Statement, Symbol
from guardcache.sir.internal import is_array, meta_of

_SUM = Op("np.add.reduce", np.add.reduce)
_DIVIDE = Op.of_function(operator.truediv)
_DIVIDE_IN_PLACE = Op.of_function(operator.itruediv)
# `np.var` changed its spelling of the square, which shows in the text of an overflow warning.
_SQUARE: Any = np.square if np.lib.NumpyVersion(np.__version__) >= "2.4.0" else np.multiply


@lowering_for("mean", "eager")
def _mean(source: Statement, a: Symbol, axis: Any, keepdims: bool) -> Lowered:
    if not _is_lowered(a):
        return None
    (result,) = source.outputs
    steps, divisor = _count(source, a, axis, 0, result, np.mean)
    return steps + _average(source, a, axis, keepdims, divisor, result)


@lowering_for("var", "eager")
def _var(source: Statement, a: Symbol, axis: Any, ddof: Any, keepdims: bool) -> Lowered:
    if not _is_lowered(a) or type(ddof) is not int or not 0 <= ddof < EXACT_IN_FLOAT32:
        return None
    (result,) = source.outputs
    # Only the kind of these metas matters below, and `np.subtract` never reuses a buffer.
    mean = Symbol("mean", MetaInfo((), meta_of(a).dtype))
    deviation = Symbol("deviation", a.meta, named=True)
    count_freedom, freedom = _count(source, a, axis, ddof, result, np.var)
    count_items: list[Statement] = []
    items = freedom
    if ddof or not is_array(result):
        count_items, items = _count(source, a, axis, 0, mean, None)
    return [
        *count_freedom,
        *count_items,
        *_average(source, a, axis, True, items, mean),
        step(source, Op.of_function(np.subtract), (a, mean), deviation),
        step(source, Op.of_function(_SQUARE), (deviation,) * _SQUARE.nargs),
        *_average(source, deviation, axis, keepdims, freedom, result),
    ]


@lowering_for("std", "eager")
def _std(source: Statement, a: Symbol, axis: Any, ddof: Any, keepdims: bool) -> Lowered:
    (result,) = source.outputs
    variance = Symbol("variance", result.meta, named=True)
    as_variance = dataclasses.replace(source, outputs=(variance,))
    steps = _var(as_variance, a, axis, ddof, keepdims)
    args = (variance, variance) if is_array(result) else (variance,)
    return steps and [*steps, step(source, Op.of_function(np.sqrt), args, result)]


def _is_lowered(a: Symbol) -> bool:
    return meta_of(a).dtype in FLOATS and meta_of(a).ndim > 0


def _count(
    source: Statement,
    a: Symbol,
    axes: tuple[int, ...],
    ddof: int,
    quotient: Symbol,
    warns_as: Callable[..., Any] | None,
) -> tuple[list[Statement], Any]:
    """The divisor for a sum along `axes`, and the statements that find it if it is not constant."""
    meta = meta_of(a)
    dtype = meta.dtype if is_array(quotient) else None
    count = math.prod(meta.shape[axis] for axis in axes) - ddof
    if isinstance(count, int) and count > 0:
        return [], _as_divisor(count, dtype)

    def count_items(array: Any) -> Any:
        shape, items = array.shape, 1
        for position in axes:
            items *= shape[position]
        if items > ddof:
            return _as_divisor(items - ddof, dtype)
        if warns_as is not None:
            with np.errstate(all="ignore"):
                warns_as(np.empty(0))  # that there are too few items, in NumPy's own words
        return _as_divisor(0, dtype)

    divisor = Symbol("count", MetaInfo((), meta.dtype))
    return [step(source, Op.of_function(count_items), (a,), divisor)], divisor


def _as_divisor(count: int, dtype: np.dtype[Any] | None) -> Any:
    """NumPy divides by an `intp`, and so in float64.

    Rounded to float32 that is the float32 quotient, provided that the count is exact there.
    """
    if dtype is None or count > EXACT_IN_FLOAT32:
        return np.intp(count)
    return as_operand(count, dtype)


def _average(
    source: Statement, a: Symbol, axis: Any, keepdims: Any, divisor: Any, result: Symbol
) -> list[Statement]:
    total = Symbol("total", result.meta)
    add_up = step(source, _SUM, (a, shortest_axis(a, axis), None, None, keepdims), total)
    if is_array(result):
        return [add_up, step(source, _DIVIDE_IN_PLACE, (total, divisor), result)]
    if meta_of(result).dtype == np.float64:
        return [add_up, step(source, _DIVIDE, (total, divisor), result)]
    wide = Symbol("wide", MetaInfo.from_numpy(np.float64()))
    narrow = step(source, Op("np.float32", np.float32), (wide,), result)
    return [add_up, step(source, _DIVIDE, (total, divisor), wide), narrow]
