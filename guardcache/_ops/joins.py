"""Joining, splitting and padding."""

import itertools
from typing import Any

import numpy as np

from guardcache._ops.indexing import slice_length
from guardcache._ops.lowering import Builder, NotLoweredError, lowering_for
from guardcache._ops.operands import normalize_axis
from guardcache._ops.reductions import along
from guardcache._ops.registry import rule_for
from guardcache._ops.rule import (
    Call,
    Shape,
    constant,
    describe,
    padded,
    rank,
    refuse,
    replaced,
    stand_in,
)
from guardcache._ops.shapes import at_least_dimensions
from guardcache.sir import MetaInfo, Size, Symbol, SymbolicSize
from guardcache.sir.internal import Relation, is_array, meta_of, product

_MAX_PARTS = 1024  # each part of a split is a symbol


def _shapes_of(call: Call, arrays: Any) -> list[Shape]:
    if not isinstance(arrays, tuple | list) or not arrays:
        refuse("the arrays must be given in a tuple or list")
    return [call.shape(array) for array in arrays]


def _join(call: Call, shapes: list[Shape], axis: Any) -> MetaInfo:
    """The result of the call, which concatenates arrays of these shapes."""
    position = call.axis(axis, len(shapes[0]))
    frame = replaced(shapes[0], position, 0)
    for shape in shapes:
        if len(shape) != len(frame) or not call.same_shape(replaced(shape, position, 0), frame):
            refuse("the arrays differ in shape outside the joined axis")
    length = sum(shape[position] for shape in shapes)
    return describe(call.example(), replaced(frame, position, length))


@rule_for("concatenate", layout="K", normalize=lambda o: normalize_axis(o, rank(o["arrays"]) - 1))
def _concatenate(call: Call, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> MetaInfo:
    constant(dtype)
    shapes = _shapes_of(call, arrays)
    if axis is None:
        return _join(call, [(product(shape),) for shape in shapes], 0)
    return _join(call, shapes, axis)


@rule_for("stack", normalize=lambda o: normalize_axis(o, rank(o["arrays"])))
def _stack(call: Call, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> MetaInfo:
    constant(dtype)
    shapes = _shapes_of(call, arrays)
    position = call.axis(axis, len(shapes[0]) + 1)
    return _join(call, [(*s[:position], 1, *s[position:]) for s in shapes], position)


@lowering_for("concatenate stack")
def _lower_join(build: Builder, arrays: Any, axis: Any) -> Symbol:
    if not isinstance(arrays, tuple) or axis is None:
        raise NotLoweredError("only a list of arrays along an axis is lowered")
    return build.call(build.primitive.name, list(map(build.tensor, arrays)), axis)


@rule_for("vstack")
def _vstack(call: Call, arrays: Any, /) -> MetaInfo:
    return _join(call, [padded(shape, 2) for shape in _shapes_of(call, arrays)], 0)


@rule_for("dstack")
def _dstack(call: Call, arrays: Any, /) -> MetaInfo:
    return _join(call, [at_least_dimensions(shape, 3) for shape in _shapes_of(call, arrays)], 2)


@rule_for("append")
def _append(call: Call, arr: Any, values: Any, axis: Any = None) -> MetaInfo:
    return _concatenate(call, (arr, values), axis)


@rule_for("hstack")
def _hstack(call: Call, arrays: Any, /) -> MetaInfo:
    shapes = [padded(shape, 1) for shape in _shapes_of(call, arrays)]
    return _join(call, shapes, 0 if len(shapes[0]) == 1 else 1)


@rule_for("column_stack")
def _column_stack(call: Call, arrays: Any, /) -> MetaInfo:
    shapes = [shape + (1,) * (2 - len(shape)) for shape in _shapes_of(call, arrays)]
    return _join(call, shapes, 1)


@rule_for("split array_split", view=Relation.SELECTION)
def _split(call: Call, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[MetaInfo]:
    if not is_array(ary):
        refuse("only an array can be split")
    shape = call.shape(ary)
    position = call.axis(axis, len(shape))
    total = shape[position]
    if isinstance(indices_or_sections, tuple | list):
        bounds = itertools.pairwise((None, *indices_or_sections, None))
        sizes = [slice_length(call, slice(start, stop), total) for start, stop in bounds]
    else:
        count = call.sizes.specialize(call.size(constant(indices_or_sections)))
        if not 0 < count <= _MAX_PARTS:
            refuse(f"the number of sections must be from 1 to {_MAX_PARTS}")
        if call.op.function is not np.array_split and not call.sizes.equal(total % count, 0):
            refuse("the split does not result in an equal division")
        longer = call.sizes.specialize(total % count)
        sizes = [total // count + int(part < longer) for part in range(count)]
    return [MetaInfo(replaced(shape, position, size), meta_of(ary).dtype) for size in sizes]


@rule_for("vsplit hsplit dsplit", view=Relation.SELECTION)
def _split_by_name(call: Call, ary: Any, indices_or_sections: Any) -> list[MetaInfo]:
    ndim = len(call.shape(ary))
    call.probe(ary, 1)  # each needs some number of axes
    axis = {"np.vsplit": 0, "np.hsplit": min(1, ndim - 1), "np.dsplit": 2}[call.op.name]
    return _split(call, ary, indices_or_sections, axis)


@rule_for("delete")
def _delete(call: Call, arr: Any, obj: Any, axis: Any = None) -> MetaInfo:
    shape = along(call, arr, axis)
    position = call.axis(axis or 0, len(shape))
    length: Size
    if isinstance(obj, slice):
        length = shape[position] - slice_length(call, obj, shape[position])
    elif np.asarray(stand_in(obj)).dtype.kind not in ("biu" if call.shape(obj) else "iu"):
        refuse("what is deleted must be given by integers, a mask or a slice")
    else:
        length = SymbolicSize.unknown() if call.shape(obj) else call.or_zero(shape[position] - 1)
    return describe(call.probe(arr, 0, axis), replaced(shape, position, length))


@rule_for("pad")
def _pad(
    call: Call, array: Any, pad_width: Any, mode: Any = "constant", **options: Any
) -> MetaInfo:
    shape = call.shape(array)
    call.require_broadcasts_to(call.shape(pad_width), (len(shape), 2))
    if is_array(pad_width):
        refuse("the widths must be numbers")
    widths = np.broadcast_to(np.array(pad_width, object), (len(shape), 2))
    sizes = [size + sum(map(call.count, pair)) for size, pair in zip(shape, widths, strict=True)]
    return describe(call.probe(array, 1, mode, **options), sizes)
