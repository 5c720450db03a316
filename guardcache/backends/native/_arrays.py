"""Making arrays, and changing their shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from guardcache._ops.lowering import NotLoweredError, lowering_for
from guardcache.backends.native._code import (
    MAX_SIZE,
    Int,
    Term,
    bounds,
    most,
    product,
    range_length,
)
from guardcache.backends.native._indexing import vector_of, window
from guardcache.backends.native._kernel import Kernel
from guardcache.backends.native._memory import array_of, compute, store
from guardcache.backends.native._scalars import as_int, as_scalar, cast, cast_scalar
from guardcache.backends.native._ufuncs import apply, select
from guardcache.backends.native._values import (
    Array,
    Formula,
    Operand,
    Shape,
    dense_strides,
    formula_of,
    is_dense,
    is_value,
    order_of,
    positions,
    scalar_of,
)

_CLEARED_LAZILY = 2**15  # items. The system clears the pages of a larger array on first use.


def _shape(k: Kernel, sizes: Sequence[Any]) -> Shape:
    shape: list[Int] = []
    for size in (as_int(k, each) for each in sizes):
        k.require_between(size, 0, MAX_SIZE)
        if isinstance(size, Term):
            size = Term(
                size.text, max(size.low, 0), min(size.high, MAX_SIZE), size.guess, size.offset
            )
        elif not 0 <= size <= MAX_SIZE:
            raise NotLoweredError("a size is out of range")
        shape.append(size)
    return tuple(shape)


def _operand(k: Kernel, a: Any) -> Array | Formula:
    return a if isinstance(a, Formula) else array_of(k, a)


def _order(a: Operand, order: str) -> Sequence[int]:
    axes = range(len(a.shape))
    if order not in ("C", "F", "K"):
        raise NotLoweredError("this order is not lowered")
    return {"C": axes, "F": axes[::-1], "K": order_of(a)}[order]


def _filled(k: Kernel, shape: Shape, order: Sequence[int], fill_value: Any) -> Array | Formula:
    name, dtype = k.statement.primitive.name.removesuffix("_like"), k.result.dtype
    if name in ("empty", "ndarray"):
        return k.allocate(dtype, shape, order)
    if (
        name == "zeros"
        and list(order) == sorted(order)
        and bounds(product(shape))[1] > _CLEARED_LAZILY
    ):
        return k.allocate(dtype, shape, zeroed=True)
    value = as_scalar(k, {"zeros": 0, "ones": 1}.get(name, fill_value))
    return formula_of(cast_scalar(k, value, dtype, is_checked=True), shape, order)


@lowering_for("empty ndarray zeros ones full", "native")
def _new(k: Kernel, shape: Any, dtype: Any, fill_value: Any = None) -> Any:
    return _filled(k, _shape(k, shape), range(len(shape)), fill_value)


@lowering_for("empty_like zeros_like ones_like full_like", "native")
def _new_like(k: Kernel, a: Any, dtype: Any, fill_value: Any = None) -> Any:
    a = _operand(k, a)
    return _filled(k, a.shape, order_of(a), fill_value)


@lowering_for("arange", "native")
def _arange(k: Kernel, bounds: Any, dtype: Any) -> Formula:
    numbers = [as_int(k, each) for each in bounds]
    start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    if (
        not isinstance(step, int)
        or not 0 < abs(step) < 2**15
        or k.result.dtype.name not in ("int64", "float64")
    ):
        raise NotLoweredError("only a constant step and 64 bits are lowered")
    for each in (start, stop):
        k.require_between(each, -MAX_SIZE // 2, MAX_SIZE // 2)
    shape = _shape(k, [scalar_of(k.code.named(range_length(start, stop, step)))])
    return Formula(k.result.dtype, shape, "{} + {}", (positions(shape, (step,)), scalar_of(start)))


@lowering_for("copy", "native")
def _copy(k: Kernel, a: Any, order: str) -> Any:
    a = _operand(k, a)
    return formula_of(cast(k, a, k.result.dtype), a.shape, _order(a, order))


@lowering_for("astype array", "native")
def _convert(k: Kernel, a: Any, dtype: Any) -> Any:
    if isinstance(a, list | tuple):
        return vector_of(k, a, k.result.dtype)
    return _copy(k, a, "K")


@lowering_for("bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64", "native")
def _numpy_scalar(k: Kernel, value: Any) -> Any:
    value = as_scalar(k, value)
    return cast_scalar(k, value, k.result.dtype, any(x.dtype.kind == "f" for x in value.choices))


@lowering_for("fill", "native")
def _fill(k: Kernel, a: Any, value: Any) -> None:
    a = array_of(k, a)
    store(k, a, cast_scalar(k, as_scalar(k, value), a.dtype, is_checked=True))


@lowering_for("triu tril", "native")
def _triangle(kernel: Kernel, m: Any, k: Any) -> Any:
    m = _operand(kernel, m)
    if len(m.shape) < 2:
        raise NotLoweredError("the operand is a vector")
    test = np.greater_equal if kernel.statement.primitive.name == "triu" else np.less_equal
    is_kept = apply(kernel, test, positions(m.shape[-2:], (-1, 1)), scalar_of(as_int(kernel, k)))
    return select(kernel, is_kept, m, m.dtype.type(0), m.dtype)


@lowering_for("transpose", "native")
def _transpose(k: Kernel, a: Any, axes: Any) -> Any:
    return array_of(k, a).with_axes(axes)


@lowering_for("expand_dims", "native")
def _expand_dims(k: Kernel, a: Any, axis: Any) -> Any:
    a = array_of(k, a)
    axes: list[int | None] = list(range(len(a.shape)))
    axes.insert(_axis(axis, len(axes) + 1), None)
    return a.with_axes(axes)


def _axis(axis: Any, ndim: int) -> int:
    axis = axis[0] if type(axis) is tuple and len(axis) == 1 else axis
    if type(axis) is not int:
        raise NotLoweredError("only one constant axis is lowered")
    return axis % ndim


@lowering_for("flip", "native")
def _flip(k: Kernel, m: Any, axis: Any) -> Any:
    a = array_of(k, m)
    for at in range(len(a.shape)) if axis is None else [_axis(axis, len(a.shape))]:
        strides = [-step if x == at else step for x, step in enumerate(a.strides)]
        a = window(k, a, at, a.shape[at] - 1, a.shape[at]).view(a.shape, strides)
    return a.view(a.shape, a.strides)


@lowering_for("diff", "native")
def _diff(k: Kernel, a: Any, axis: Any) -> Any:
    a = array_of(k, a)
    at = _axis(axis, len(a.shape))
    length = most(a.shape[at] - 1, 0)
    ufunc = np.not_equal if a.dtype == bool else np.subtract
    return apply(k, ufunc, window(k, a, at, 1, length), window(k, a, at, 0, length))


@lowering_for("reshape ravel", "native")
def _reshape(k: Kernel, a: Any, shape: Any = (-1,)) -> Any:
    a = array_of(k, a)
    if not is_dense(a):
        raise NotLoweredError("the array may have to be copied")
    is_free = [type(each) is int and each < 0 for each in shape]
    sizes = list(_shape(k, [each for each, free in zip(shape, is_free, strict=True) if not free]))
    total, known = product(a.shape), product(sizes)
    k.require_countable(tuple(sizes))
    if any(is_free):
        k.require_between(known, 1, MAX_SIZE)
        if known == 0:
            raise NotLoweredError("it raises")
        sizes.insert(is_free.index(True), k.code.named(range_length(0, total, known)))
    k.same_size(product(sizes), total)
    return a.view(sizes, dense_strides(tuple(sizes)))


@lowering_for("flatten", "native")
def _flatten(k: Kernel, a: Any) -> Any:
    return _reshape(k, _copy(k, a, "C"))


@lowering_for("concatenate stack vstack hstack", "native")
def _join(k: Kernel, arrays: Any, axis: Any = 0) -> Array:
    if type(arrays) is not tuple:
        raise NotLoweredError("the operand is not a sequence")
    name, ndim = k.statement.primitive.name, k.result.ndim
    parts = [_operand(k, each) for each in arrays]
    at = int(ndim > 1) if name == "hstack" else _axis(axis, ndim)
    if name == "stack" or (name == "vstack" and all(len(each.shape) == 1 for each in parts)):
        parts = [_expand_dims(k, each, at) for each in parts]
    if any(len(each.shape) != ndim for each in parts):
        raise NotLoweredError("the arrays differ in their number of axes")
    shape = list(parts[0].shape)
    for part in parts:
        shape = [n if x == at else k.same_size(n, part.shape[x]) for x, n in enumerate(shape)]
    shape[at] = k.code.named(sum(part.shape[at] for part in parts))
    items = [cast(k, part, k.result.dtype) for part in parts]
    orders = {tuple(order_of(part)) for part in parts}
    result = k.allocate(k.result.dtype, tuple(shape), orders.pop() if len(orders) == 1 else None)
    start: Int = 0
    for item in items:
        compute(k, window(k, result, at, start, item.shape[at]), item)
        start += item.shape[at]
    return result


@lowering_for("roll", "native")
def _roll(k: Kernel, a: Any, shift: Any, axis: Any) -> Array:
    a, shift = array_of(k, a), as_int(k, shift)
    at = _axis(0 if axis is None and len(a.shape) == 1 else axis, max(len(a.shape), 1))
    size, result = a.shape[at], k.allocate(a.dtype, a.shape, order_of(a))
    if isinstance(shift, int) and isinstance(size, int):
        shift %= max(size, 1)
    else:
        shift = k.code.named(Term(f"modulo({shift}, {size})", 0, bounds(size)[1]))
    rest = size - shift
    compute(k, window(k, result, at, shift, rest), window(k, a, at, 0, rest))
    compute(k, window(k, result, at, 0, shift), window(k, a, at, rest, shift))
    return result


@lowering_for("pad", "native")
def _pad(k: Kernel, array: Any, pad_width: Any, mode: Any) -> Array:
    a = _operand(k, array)
    if mode not in ("constant", "edge") or any(
        map(is_value, np.ravel(np.array(pad_width, object)))
    ):
        raise NotLoweredError("only zeros and edges of a constant width are lowered")
    widths = np.broadcast_to(pad_width, (len(a.shape), 2)).tolist()
    shape = tuple(size + sum(pair) for size, pair in zip(a.shape, widths, strict=True))
    inner = result = k.allocate(a.dtype, shape)
    for axis, size in enumerate(a.shape):
        k.require_between(size, int(mode == "edge"), MAX_SIZE)
        inner = window(k, inner, axis, widths[axis][0], size)
    compute(k, inner, a)
    zero = vector_of(k, [a.dtype.type(0)], a.dtype)
    for axis, ((before, after), size) in enumerate(zip(widths, a.shape, strict=True)):
        for start, width, edge in ((0, before, before), (before + size, after, before + size - 1)):
            source = window(k, result, axis, edge, 1) if mode == "edge" else zero
            compute(k, window(k, result, axis, start, width), source)
    return result
