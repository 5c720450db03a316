"""Operators that rearrange items: reshapes, transposes, joins and splits."""

import itertools
from typing import Any

import numpy as np

from guardcache.ops._indexing import slice_length
from guardcache.ops._registry import rule_for
from guardcache.ops._rule import (
    Call,
    Shape,
    constant,
    describe,
    is_array,
    meta_of,
    refuse,
    stand_in,
)
from guardcache.sir import MetaInfo, Size
from guardcache.sir._sizes import product

_MAX_PARTS = 1024  # each part of a split is a symbol


def _replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@rule_for("reshape", aliases=True)
def _reshape(call: Call, a: Any, /, shape: Any, order: Any = "C") -> MetaInfo:
    total = product(call.shape(a))
    sizes = call.size_list(shape)
    free = [axis for axis, size in enumerate(sizes) if not call.sizes.at_least(size, 0)]
    if free:
        others = product(_replaced(sizes, free[0], 1))
        if len(free) > 1 or not call.sizes.equal(sizes[free[0]], -1) or call.sizes.equal(others, 0):
            refuse(f"the sizes {sizes} are ambiguous")
        sizes = _replaced(sizes, free[0], total // others)
    if not call.sizes.equal(product(sizes), total):
        refuse(f"cannot reshape an array of size {total} into shape {shape}")
    return describe(call.probe(a, (1,) * len(sizes), order=order), sizes)


@rule_for(methods="reshape", aliases=True)
def _reshape_method(call: Call, a: Any, first: Any, /, *sizes: Any, order: Any = "C") -> MetaInfo:
    return _reshape(call, a, (first, *sizes) if sizes else first, order)


@rule_for("ravel", methods="ravel", aliases=True)
@rule_for(methods="flatten")
def _ravel(call: Call, a: Any, order: Any = "C") -> Any:
    return call.result((product(call.shape(a)),))


@rule_for("transpose", attributes="T", aliases=True)
def _transpose(call: Call, a: Any, axes: Any = None) -> Any:
    shape = call.shape(a)
    order = call.axes(axes, len(shape))
    return call.result(shape[::-1] if axes is None else [shape[axis] for axis in order])


@rule_for(methods="transpose", aliases=True)
def _transpose_method(call: Call, a: Any, /, *axes: Any) -> Any:
    return _transpose(call, a, axes[0] if len(axes) == 1 else axes or None)


@rule_for("swapaxes", methods="swapaxes", aliases=True)
@rule_for("matrix_transpose", attributes="mT", aliases=True)
def _swapaxes(call: Call, a: Any, axis1: Any = -2, axis2: Any = -1) -> Any:
    shape = list(call.shape(a))
    first, second = call.axis(axis1, len(shape)), call.axis(axis2, len(shape))
    shape[first], shape[second] = shape[second], shape[first]
    return call.result(shape)


@rule_for("moveaxis", aliases=True)
def _moveaxis(call: Call, a: Any, source: Any, destination: Any) -> Any:
    shape = call.shape(a)
    sources = call.axes(source, len(shape))
    moved = dict(zip(call.axes(destination, len(shape)), sources, strict=True))
    others = (axis for axis in range(len(shape)) if axis not in sources)
    order = [moved[axis] if axis in moved else next(others) for axis in range(len(shape))]
    return call.result(shape[axis] for axis in order)


@rule_for("expand_dims", aliases=True)
def _expand_dims(call: Call, a: Any, axis: Any) -> Any:
    shape = list(call.shape(a))
    for position in sorted(call.axes(axis, len(shape) + len(call.size_list(axis)))):
        shape.insert(position, 1)
    return call.result(shape)


@rule_for("squeeze", methods="squeeze", aliases=True)
def _squeeze(call: Call, a: Any, axis: Any = None) -> MetaInfo:
    shape = call.shape(a)
    axes = call.axes(axis, len(shape))
    dropped = tuple(position for position in axes if call.sizes.equal(shape[position], 1))
    if axis is not None and dropped != axes:
        refuse("an axis to squeeze is not of size one")
    call.example()
    kept = [size for position, size in enumerate(shape) if position not in dropped]
    return describe(call.probe(a, dropped), kept)


@rule_for("broadcast_to", aliases=True)
def _broadcast_to(call: Call, array: Any, shape: Any) -> MetaInfo:
    target = call.new_shape(shape)
    call.require_broadcasts_to(call.shape(array), target)
    return describe(call.probe(array, (1,) * len(target)), target)


@rule_for("atleast_1d atleast_2d", aliases=True)
def _atleast(call: Call, a: Any, /) -> Any:
    return call.result(_padded(call.shape(a), call.example().ndim))


def _padded(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


@rule_for("flip fliplr flipud", aliases=True)
def _flip(call: Call, m: Any, axis: Any = None) -> Any:
    constant(axis)
    return call.result(call.shape(m))


@rule_for("roll")
def _roll(call: Call, a: Any, shift: Any, axis: Any = None) -> Any:
    constant(axis)
    call.size_list(shift)
    return call.result(call.shape(a))


@rule_for("repeat", methods="repeat")
def _repeat(call: Call, a: Any, repeats: Any, axis: Any = None) -> MetaInfo:
    (count,) = call.new_shape((repeats,))
    shape = (product(call.shape(a)),) if axis is None else call.shape(a)
    position = 0 if axis is None else call.axis(axis, len(shape))
    return describe(call.probe(a, 1, axis), _replaced(shape, position, shape[position] * count))


@rule_for("tile")
def _tile(call: Call, a: Any, /, reps: Any) -> MetaInfo:
    shape, counts = call.shape(a), call.new_shape(reps)
    pairs = zip(_padded(shape, len(counts)), _padded(counts, len(shape)), strict=True)
    return describe(call.probe(a, (1,) * len(counts)), map(product, pairs))


def _shapes_of(call: Call, arrays: Any) -> list[Shape]:
    if not isinstance(arrays, tuple | list) or not arrays:
        refuse("the arrays must be given in a tuple or list")
    return [call.shape(array) for array in arrays]


def _join(call: Call, arrays: Any, shapes: list[Shape], axis: Any) -> MetaInfo:
    """The result of the call, which concatenates `arrays` as if they had these shapes."""
    position = call.axis(axis, len(shapes[0]))
    frame = _replaced(shapes[0], position, 0)
    for shape in shapes:
        if len(shape) != len(frame) or not call.same_shape(_replaced(shape, position, 0), frame):
            refuse("the arrays differ in shape outside the joined axis")
    # Lists have more than one item, so they would not fit the stand-ins of arrays.
    items = [_shrunk(array) for array in arrays]
    example = call.probe(items, *call.args[1:], **call.kwargs)
    return describe(example, _replaced(frame, position, sum(shape[position] for shape in shapes)))


def _shrunk(array: Any) -> Any:
    if not isinstance(array, tuple | list):
        return array
    whole = np.asarray(stand_in(array))
    return np.ones((1,) * whole.ndim, whole.dtype)


@rule_for("concatenate")
def _concatenate(call: Call, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> MetaInfo:
    constant(dtype)
    shapes = _shapes_of(call, arrays)
    if axis is None:
        return _join(call, arrays, [(product(shape),) for shape in shapes], 0)
    return _join(call, arrays, shapes, axis)


@rule_for("stack")
def _stack(call: Call, arrays: Any, /, axis: Any = 0) -> MetaInfo:
    shapes = _shapes_of(call, arrays)
    position = call.axis(axis, len(shapes[0]) + 1)
    return _join(call, arrays, [(*s[:position], 1, *s[position:]) for s in shapes], position)


@rule_for("vstack")
def _vstack(call: Call, arrays: Any, /) -> MetaInfo:
    return _join(call, arrays, [_padded(shape, 2) for shape in _shapes_of(call, arrays)], 0)


@rule_for("hstack")
def _hstack(call: Call, arrays: Any, /) -> MetaInfo:
    shapes = [_padded(shape, 1) for shape in _shapes_of(call, arrays)]
    return _join(call, arrays, shapes, 0 if len(shapes[0]) == 1 else 1)


@rule_for("column_stack")
def _column_stack(call: Call, arrays: Any, /) -> MetaInfo:
    shapes = [shape + (1,) * (2 - len(shape)) for shape in _shapes_of(call, arrays)]
    return _join(call, arrays, shapes, 1)


@rule_for("split array_split", aliases=True)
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
        if call.op.function is np.split and not call.sizes.equal(total % count, 0):
            refuse("the split does not result in an equal division")
        longer = call.sizes.specialize(total % count)
        sizes = [total // count + int(part < longer) for part in range(count)]
    return [MetaInfo(_replaced(shape, position, size), meta_of(ary).dtype) for size in sizes]
