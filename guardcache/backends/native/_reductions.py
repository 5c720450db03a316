"""Reductions and products."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from guardcache._ops.lowering import NotLoweredError, lowering_for
from guardcache._ops.reductions import REDUCING_UFUNCS
from guardcache.backends.native._code import MAX_SIZE, Int, Term, bounds, most, product
from guardcache.backends.native._indexing import scatter
from guardcache.backends.native._kernel import Kernel
from guardcache.backends.native._memory import array_of, compute, in_c_order, in_memory
from guardcache.backends.native._nests import Reduction, load, run_loop
from guardcache.backends.native._scalars import (
    as_int,
    as_scalar,
    cast,
    cast_scalar,
    item_of,
    new_scalar,
)
from guardcache.backends.native._ufuncs import apply, broadcast, expression, select
from guardcache.backends.native._values import (
    Array,
    DType,
    Formula,
    Selection,
    dense_strides,
    is_dense,
    is_pending,
    limits,
    literal,
    order_of,
    positions,
    scalar_of,
)

_TINY = 512  # multiplications, for which a call of BLAS costs more than it saves
_LARGE = 2**22  # multiplications, during which other threads should get to run


def _items(k: Kernel, a: Any) -> Array | Formula:
    a = in_memory(k, a) if isinstance(a, Selection) else a
    if not isinstance(a, Array | Formula) or not a.shape:
        raise NotLoweredError("an operand is not an array with axes")
    return a


def _reduction(ufunc: np.ufunc, dtype: DType) -> Reduction:
    how, identity = expression(ufunc.__name__, dtype), ufunc.identity
    if how is None:
        raise NotLoweredError(f"it is not lowered for {dtype}")
    if identity is None:
        identity = ((-np.inf, np.inf) if dtype.kind == "f" else limits(dtype))[ufunc is np.minimum]
    return Reduction(how, literal(dtype.type(identity)).text, ufunc.__name__)


def reduce(
    k: Kernel, ufunc: np.ufunc, a: Any, axes: Sequence[int], dtype: DType, keepdims: bool = False
) -> Any:
    reduction, value = _reduction(ufunc, dtype), cast(k, a, dtype)
    for axis in axes if ufunc.identity is None else ():
        k.require_between(value.shape[axis], 1, MAX_SIZE)
    kept = [axis for axis in range(len(value.shape)) if keepdims or axis not in axes]
    shape = tuple(1 if axis in axes else value.shape[axis] for axis in kept)
    order = [kept.index(axis) for axis in order_of(value) if axis in kept]
    total = k.allocate(dtype, shape, order) if kept else k.scratch(dtype, ())
    strides = [0 if x in axes else total.strides[kept.index(x)] for x in range(len(value.shape))]
    compute(k, total.view(value.shape, strides), value, reduction)
    return total if kept else item_of(k, total)


@lowering_for(" ".join(REDUCING_UFUNCS), "native")
def _reduce(k: Kernel, a: Any, axis: Any, keepdims: bool, dtype: Any = None) -> Any:
    ufunc = REDUCING_UFUNCS[k.statement.primitive.name]
    if isinstance(a, Selection) and not a.stored and ufunc is np.add and not keepdims and axis:
        a = select(k, a.mask, a.source, a.dtype.type(0), a.dtype)
        axis = range(len(a.shape))
    return reduce(k, ufunc, _items(k, a), axis, k.result.dtype, keepdims)


def _axes(a: Array | Formula, axis: Any) -> Sequence[int]:
    axes = range(len(a.shape)) if axis is None else axis if type(axis) is tuple else [axis]
    if not all(type(each) is int for each in axes):
        raise NotLoweredError("an option is not a constant")
    return [each % len(a.shape) for each in axes]


@lowering_for("count_nonzero", "native")
def _count_nonzero(k: Kernel, a: Any, axis: Any, keepdims: bool) -> Any:
    a = _items(k, a)
    return reduce(k, np.add, cast(k, a, np.dtype(bool)), _axes(a, axis), k.result.dtype, keepdims)


def _average(k: Kernel, a: Any, axes: Sequence[int], keepdims: bool, ddof: int = 0) -> Any:
    dtype = a.dtype if a.dtype.kind in "fc" else np.dtype(float)
    count = most(product(a.shape[axis] for axis in axes) - ddof, 0)
    return apply(k, np.divide, reduce(k, np.add, a, axes, dtype, keepdims), scalar_of(count))


@lowering_for("mean", "native")
def _mean(k: Kernel, a: Any, axis: Any, keepdims: bool) -> Any:
    a = _items(k, a)
    return _average(k, a, _axes(a, axis), keepdims)


@lowering_for("var std", "native")
def _variance(k: Kernel, a: Any, axis: Any, ddof: Any, keepdims: bool) -> Any:
    a = array_of(k, _items(k, a))
    if a.dtype.kind == "c" or type(ddof) is not int:
        raise NotLoweredError("only real numbers with a constant `ddof` are lowered")
    axes = _axes(a, axis)
    squares = apply(k, np.square, apply(k, np.subtract, a, _average(k, a, axes, True)))
    variance = _average(k, squares, axes, keepdims, ddof)
    return apply(k, np.sqrt, variance) if k.statement.primitive.name == "std" else variance


@lowering_for("linalg.norm", "native")
def _norm(k: Kernel, x: Any, axis: Any, keepdims: bool) -> Any:
    x, dtype = _items(k, x), k.result.dtype
    squares = apply(k, np.square, cast(k, x, dtype))
    return apply(k, np.sqrt, reduce(k, np.add, squares, _axes(x, axis), dtype, keepdims))


@lowering_for("argmax argmin", "native")
def _position_of_extreme(k: Kernel, a: Any, axis: Any, keepdims: bool) -> Any:
    """The least position that holds the extreme, or a NaN. Unlike a search, this vectorises."""
    a = array_of(k, _items(k, a))
    if len(a.shape) == 1 and bounds(a.shape[0])[0] > _TINY:
        raise NotLoweredError("NumPy is as fast")
    axes, ufunc = _axes(a, axis), np.maximum if "max" in k.statement.primitive.name else np.minimum
    extreme = reduce(k, ufunc, a, axes, a.dtype, keepdims=True)
    strides = (
        dense_strides(a.shape) if axis is None else [int(x in axes) for x in range(len(a.shape))]
    )
    how = f"({{0}} == {{1}}) | ({{0}} != {{0}}) ? {{2}} : {MAX_SIZE}"
    found = Formula(k.result.dtype, a.shape, how, (a, extreme, positions(a.shape, tuple(strides))))
    return reduce(k, np.minimum, found, axes, found.dtype, keepdims)


@lowering_for("matmul", "native")
def _matmul(k: Kernel, x1: Any, x2: Any) -> Any:
    return _dot(k, x1, x2)


@lowering_for("dot", "native")
def _dot(k: Kernel, a: Any, b: Any) -> Any:
    a, b, dtype = _items(k, a), _items(k, b), k.result.dtype
    if len(a.shape) > 2 >= len(b.shape) and is_dense(a := array_of(k, a)):  # one tall matrix
        tall = a.view((product(a.shape[:-1]), a.shape[-1]), (a.shape[-1], 1))
        flat, shape = array_of(k, _product(k, tall, b, dtype)), (*a.shape[:-1], *b.shape[1:])
        if is_dense(flat):
            return flat.view(shape, dense_strides(shape))
    if max(len(a.shape), len(b.shape)) > 2:
        raise NotLoweredError("stacks of matrices go to its BLAS")
    is_large = bounds(product([*a.shape, *b.shape[1:]]))[0] >= _LARGE
    if is_large and len(a.shape) == len(b.shape) == 2 and dtype.kind in "fc":
        raise NotLoweredError("large products go to its BLAS")
    return _product(k, a, b, dtype)


def _product(k: Kernel, a: Any, b: Any, dtype: DType) -> Any:
    inner = k.same_size(a.shape[-1], b.shape[0])
    shape, is_pair = (*a.shape[:-1], *b.shape[1:]), len(a.shape) == len(b.shape) == 1
    work = product([*shape, inner])
    a, b = cast(k, a, dtype), cast(k, b, dtype)
    # A matrix that is not in memory yet is cheaper to reduce as it is computed.
    is_fused = len(shape) == 1 and is_pending(a if len(a.shape) == 2 else b)
    if is_pair or is_fused or dtype.kind not in "fc" or bounds(work)[1] <= _TINY:
        if len(b.shape) == 2:
            a = array_of(k, a).with_axes([*range(len(a.shape)), None])
        terms = apply(k, np.multiply, a, b)
        return reduce(k, np.add, terms, [len(terms.shape) - len(b.shape)], dtype)
    a, b, loop = array_of(k, a), array_of(k, b), k.inner_loop(np.matmul, [dtype] * 3)
    result = k.allocate(dtype, shape)
    left = a if len(a.shape) == 2 else a.with_axes([None, 0])
    right = b if len(b.shape) == 2 else b.with_axes([0, None])
    rows, columns = left.shape[0], right.shape[1]
    steps: list[Int] = [0, 0, 0, *left.strides, *right.strides, columns, 1]
    steps = [step * dtype.itemsize for step in steps]
    k.code.line(run_loop(loop, [a.data, b.data, result.data], [1, rows, inner, columns], steps))
    k.spend(work)
    return result


@lowering_for("einsum", "native")
def _einsum(k: Kernel, subscripts: Any, operands: Any) -> Any:
    text = subscripts.replace(" ", "") if type(subscripts) is str else ""
    if len(operands) < 2 or not re.fullmatch("[a-zA-Z,]+(->[a-zA-Z]*)?", text):
        raise NotLoweredError("only products without an ellipsis are lowered")
    inputs, arrow, output = text.partition("->")
    labels = sorted(set(inputs) - {","})
    kept = list(output) if arrow else [each for each in labels if inputs.count(each) == 1]
    labels = kept + [each for each in labels if each not in kept]
    dtype, factors = k.result.dtype, []
    for own, operand in zip(inputs.split(","), operands, strict=True):
        if len(set(own)) < len(own):
            raise NotLoweredError("diagonals are not lowered")
        axes = [own.index(each) if each in own else None for each in labels]
        factors.append(cast(k, array_of(k, operand).with_axes(axes), dtype))
    terms, shape = factors[0], broadcast(k, [each.shape for each in factors])
    for factor in factors[1:]:
        how = expression("multiply", dtype)
        terms = Formula(dtype, shape, str(how), (terms, factor))
    return reduce(k, np.add, terms, range(len(kept), len(labels)), dtype)


@lowering_for("bincount", "native")
def _bincount(k: Kernel, x: Any, weights: Any, minlength: Any) -> Array:
    x, dtype = array_of(k, _items(k, x)), k.result.dtype
    if x.dtype.kind not in "iu" or x.dtype == np.uint64:
        raise NotLoweredError("only integers are lowered")
    value = cast(k, 1 if weights is None else _items(k, weights), dtype)
    k.require_between(k.same_size(*x.shape, *(value.shape or x.shape)), 1, MAX_SIZE)
    # As unsigned numbers, the negative ones are the largest.
    largest = reduce(k, np.maximum, x, [0], np.dtype(np.uint64)).text
    least_length = as_int(k, minlength)
    k.require(f"{largest} < {MAX_SIZE}")
    k.require_between(least_length, 0, MAX_SIZE)
    length = Term(k.code.let("i64", f"most({largest} + 1, {least_length})"), 0, MAX_SIZE)
    counts = k.allocate(dtype, (length,), zeroed=True)
    scatter(k, counts, x, value, "{0} + {1}")
    return counts


@lowering_for("histogram", "native")
def _histogram(k: Kernel, a: Any, bins: Any, range: Any, weights: Any) -> tuple[Array, Array]:
    code, real = k.code, np.dtype(float)
    given = [_items(k, each) for each in (a, weights) if each is not None]
    if any(each.dtype != real for each in given) or type(bins) is not int or bins > _LARGE:
        raise NotLoweredError("only equal bins of float64 are lowered")
    items, *others = (in_c_order(k, array_of(k, each)) for each in given)
    for sizes in zip(items.shape, *(each.shape for each in others), strict=True):
        k.same_size(sizes[0], sizes[-1])
    ends = range or [
        reduce(k, f, items, _axes(items, None), real) for f in (np.minimum, np.maximum)
    ]
    if any(x.dtype.char in "fF" for each in ends for x in as_scalar(k, each).choices):
        raise NotLoweredError("the range is not of float64")
    first, last = (cast_scalar(k, as_scalar(k, each), real) for each in ends)
    step = new_scalar(k, np.float64, f"({last.text} - {first.text}) / {bins}")
    largest = f"(__builtin_fabs({first.text}) + __builtin_fabs({last.text}))"
    k.require(f"{step.text} > 1e-14 * {largest} + 1e-290 && {largest} < 0x1p53")  # edges are apart
    shape = (bins + 1,)
    edges = array_of(k, Formula(real, shape, "{} * {} + {}", (positions(shape, (1,)), step, first)))
    code.line(f"{edges.data}[{bins}] = {last.text};")
    counts = k.allocate(k.result.dtype, (bins,), zeroed=True)
    at, size = code.new_name("i64"), product(items.shape)
    with code.block(f"for (i64 {at} = 0; {at} < {size}; {at}++)"):
        item, weight = load(items, at), load(others[0], at) if others else 1
        with code.block(f"if ({item} >= {first.text} && {item} <= {last.text})"):
            code.line(
                f"{counts.data}[bin_of({item}, {edges.data}, {bins}, 1 / {step.text})] += {weight};"
            )
    k.spend(size)
    return counts, edges
