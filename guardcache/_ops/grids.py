"""Grids, ranges of indices, and windows."""

import math
import operator
from typing import Any

import numpy as np

from guardcache._ops.creation import MAX_EXACT_BOUND
from guardcache._ops.registry import define, rule_for
from guardcache._ops.rule import (
    Call,
    Shape,
    constant,
    describe,
    describe_each,
    refuse,
    replaced,
    stand_in,
)
from guardcache.sir import MetaInfo, Op, Size, SymbolicSize
from guardcache.sir.internal import is_array, product

GRID_ITEM = type(np.mgrid).__getitem__


def _grid(call: Call, grid: Any, key: Any, /) -> Any:
    """`np.mgrid[key]` and `np.ogrid[key]`."""
    if grid is not np.mgrid and grid is not np.ogrid:
        refuse("the grid is neither np.mgrid nor np.ogrid")
    parts = key if isinstance(key, tuple) else (key,)
    if not parts or not all(isinstance(part, slice) for part in parts):
        refuse("a grid is indexed by slices")
    sizes = tuple(_points(call, part) for part in parts)
    small = tuple(map(_one_point, parts))
    if not isinstance(key, tuple):
        return describe(call.probe(grid, *small), sizes)
    example = call.probe(grid, small)
    if grid.sparse:
        return describe_each(example, _open_shapes(sizes))
    return describe(example, (len(sizes), *sizes))


def _points(call: Call, part: slice) -> Size:
    start = 0 if part.start is None else part.start
    step = 1 if part.step is None else constant(part.step)
    examples = stand_in((start, part.stop))
    if not all(type(bound) in (int, float) and abs(bound) < MAX_EXACT_BOUND for bound in examples):
        refuse("the bounds must be Python numbers of a modest size")
    if type(step) is complex:
        return int(abs(step))
    if type(step) is int and step > 0 and float not in map(type, examples):
        call.shape((start, part.stop))  # they must fit in int64
        points = (call.size(part.stop) - call.size(start) + step - 1) // step
    else:
        points = math.ceil((constant(part.stop) - constant(start)) / step)
    if (
        type(step) not in (int, float)
        or abs(step) >= MAX_EXACT_BOUND
        or not call.sizes.at_least(points, 1)
    ):
        refuse("the grid must have points, a modest step apart")
    return call.range_length(points)


def _one_point(part: slice) -> slice:
    """A slice of the same types."""
    bounds = zip(stand_in((part.start, part.stop, part.step)), (0, 1, 1), strict=True)
    return slice(*[None if bound is None else type(bound)(small) for bound, small in bounds])


def _open_shapes(sizes: Shape) -> list[Shape]:
    return [replaced((1,) * len(sizes), axis, size) for axis, size in enumerate(sizes)]


define(Op("grid_item", GRID_ITEM), _grid)


@rule_for("meshgrid")
def _meshgrid(
    call: Call, /, *vectors: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> Any:
    shapes = _open_shapes(tuple(product(call.shape(vector)) for vector in vectors))
    if indexing == "xy" and len(shapes) > 1:
        shapes = [(second, first, *others) for first, second, *others in shapes]
    if not constant(copy):
        call.aliases += filter(is_array, vectors)
    return call.results(*(shapes if constant(sparse) else [call.broadcast(*shapes)] * len(shapes)))


@rule_for("indices")
def _indices(call: Call, dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    sizes = tuple(map(call.range_length, call.new_shape(tuple(dimensions))))
    example = call.probe((1,) * len(sizes), constant(dtype), constant(sparse))
    if sparse:
        return describe_each(example, _open_shapes(sizes))
    return describe(example, (len(sizes), *sizes))


@rule_for("ix_")
def _ix(call: Call, /, *vectors: Any) -> Any:
    sizes = []
    for vector in vectors:
        (size,) = call.shape(vector) if is_array(vector) else call.filled_shape(vector)
        sizes.append(SymbolicSize.unknown() if np.asarray(stand_in(vector)).dtype == bool else size)
    call.aliases += filter(is_array, vectors)
    return call.results(*_open_shapes(tuple(sizes)))


@rule_for("triu_indices tril_indices")
def _triangle_indices(call: Call, n: Any, k: Any = 0, m: Any = None) -> Any:
    rows, columns = map(call.range_length, call.new_shape(constant((n, n if m is None else m))))
    assert isinstance(rows, int)
    assert isinstance(columns, int)
    is_upper = call.op.function is np.triu_indices
    in_first_row = operator.index(constant(k)) + (not is_upper)
    lower = int(np.clip(np.arange(rows) + in_first_row, 0, columns).sum())
    count = rows * columns - lower if is_upper else lower
    return describe_each(call.probe(1), [(count,)] * 2)


@rule_for("diag_indices")
def _diag_indices(call: Call, n: Any) -> Any:
    return describe_each(call.probe(1), [(call.range_length(call.count(n)),)] * 2)


@rule_for("unravel_index")
def _unravel_index(call: Call, indices: Any, shape: Any) -> Any:
    ndim = len(call.new_shape(shape))
    return describe_each(
        call.probe(indices, (2,) + (1,) * (ndim - 1)), [call.shape(indices)] * ndim
    )


@rule_for("hanning hamming bartlett blackman")
def _window(call: Call, M: Any) -> MetaInfo:
    return describe(call.probe(2), (call.range_length(call.or_zero(call.size(M))),))


@rule_for("vander")
def _vander(call: Call, x: Any, N: Any = None, increasing: Any = False) -> MetaInfo:
    (rows,) = call.shape(x)
    return describe(call.probe(x, 1, increasing), (rows, rows if N is None else call.count(N)))
