"""Reshapes, transposes and repeats."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from guardcache._ops.lowering import Builder, NotLoweredError, lowering_for, require_array
from guardcache._ops.operands import normalize_axes, normalize_axis
from guardcache._ops.registry import define, rule_for, spelling_of
from guardcache._ops.rule import (
    Call,
    Shape,
    constant,
    describe,
    is_unknown_scalar,
    padded,
    rank,
    refuse,
    replaced,
)
from guardcache.sir import MetaInfo, Op, Size, Symbol, SymbolicSize
from guardcache.sir.internal import Operands, Relation, is_array, product


@rule_for("reshape", view=Relation.COPY_OR_VIEW)
def _reshape(call: Call, a: Any, /, shape: Any, order: Any = "C") -> MetaInfo:
    total = product(call.shape(a))
    given = shape if isinstance(shape, tuple | list) else (shape,)
    if any(map(is_unknown_scalar, given)):  # any of which may be -1
        sizes = tuple(_size_in_reshape(call, each) for each in given)
        return describe(call.probe(a, (1,) * len(sizes), order=order), sizes)
    sizes = call.size_list(shape)
    free = [axis for axis, size in enumerate(sizes) if not call.sizes.at_least(size, 0)]
    if free:
        others = product(replaced(sizes, free[0], 1))
        if len(free) > 1 or not call.sizes.equal(sizes[free[0]], -1) or call.sizes.equal(others, 0):
            refuse(f"the sizes {sizes} are ambiguous")
        sizes = replaced(sizes, free[0], total // others)
    if not call.same_size(product(sizes), total):
        refuse(f"cannot reshape an array of size {total} into shape {shape}")
    return describe(call.probe(a, (1,) * len(sizes), order=order), sizes)


def _size_in_reshape(call: Call, given: Any) -> Size:
    if not is_unknown_scalar(given):
        size = call.size(given)
        return size if call.sizes.at_least(size, 0) else SymbolicSize.unknown()
    call.count(given)  # which rejects what is no integer
    return SymbolicSize.unknown()


def with_shape(array: Any, shape: Any) -> Any:
    view = array.view()
    view.shape = shape
    return view


def _with_shape(call: Call, a: Any, shape: Any, /) -> MetaInfo:
    if not is_array(a):
        refuse("only an array can be given a shape")
    return _reshape(Call(Op.of_function(np.reshape), (), {}, call.sizes), a, shape)


define(Op.of_function(with_shape), _with_shape, aliases=True, reads_layout=True)


@spelling_of("reshape", methods="reshape")
def _reshape_method(reshape: Any, a: Any, first: Any, /, *sizes: Any, order: Any = "C") -> Any:
    return reshape(a, (first, *sizes) if sizes else first, order)


@lowering_for("reshape")
def _lower_reshape(build: Builder, a: Any, shape: Any) -> Symbol:
    if not all(type(size) is int or isinstance(size, Symbol) for size in shape):
        raise NotLoweredError("only the plain call is lowered")
    return build.call("reshape", build.tensor(a), build.sizes(shape))


@rule_for("ravel", methods="ravel", view=Relation.COPY_OR_VIEW)
@rule_for(methods="flatten", layout="C")
def _ravel(call: Call, a: Any, order: Any = "C") -> Any:
    return call.result((product(call.shape(a)),))


@lowering_for("ravel flatten")
def _lower_ravel(build: Builder, a: Any) -> Symbol:
    tensor = build.tensor(a) if build.primitive.aliases else build.call("copy", build.tensor(a))
    return build.call("reshape", tensor, (-1,))


def _axes_of(a: Any, axes: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(constant(axes), rank(a))


def _normalize_transpose(operands: Operands) -> None:
    a, axes = operands["a"], operands["axes"]
    operands["axes"] = _axes_of(a, range(rank(a))[::-1] if axes is None else axes)


@rule_for(
    "transpose", attributes="T=transpose", view=Relation.PERMUTATION, normalize=_normalize_transpose
)
def _transpose(call: Call, a: Any, axes: Any = None) -> Any:
    shape = call.shape(a)
    order = call.axes(axes, len(shape))
    return call.result(shape[::-1] if axes is None else [shape[axis] for axis in order])


@spelling_of("transpose", methods="transpose")
def _transpose_method(transpose: Any, a: Any, /, *axes: Any) -> Any:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@spelling_of("transpose", "swapaxes matrix_transpose", methods="swapaxes", attributes="mT")
def _swapaxes(transpose: Any, a: Any, axis1: Any = -2, axis2: Any = -1) -> Any:
    order = list(range(rank(a)))
    (first,), (second,) = _axes_of(a, axis1), _axes_of(a, axis2)
    order[first], order[second] = second, first
    return transpose(a, order)


@spelling_of("transpose", "moveaxis")
def _moveaxis(transpose: Any, a: Any, source: Any, destination: Any) -> Any:
    moved = dict(zip(_axes_of(a, destination), _axes_of(a, source), strict=True))
    others = (axis for axis in range(rank(a)) if axis not in moved.values())
    return transpose(a, [moved[axis] if axis in moved else next(others) for axis in range(rank(a))])


@lowering_for("transpose")
def _lower_transpose(build: Builder, a: Any, axes: Any) -> Symbol:
    require_array(a)
    return build.call("transpose", build.tensor(a), axes)


@rule_for("expand_dims", view=Relation.RESHAPE)
def _expand_dims(call: Call, a: Any, axis: Any) -> Any:
    shape = list(call.shape(a))
    for position in sorted(call.axes(axis, len(shape) + len(call.size_list(axis)))):
        shape.insert(position, 1)
    return call.result(shape)


@rule_for("squeeze", methods="squeeze", view=Relation.RESHAPE)
def _squeeze(call: Call, a: Any, axis: Any = None) -> MetaInfo:
    shape = call.shape(a)
    axes = call.axes(axis, len(shape))
    dropped = tuple(position for position in axes if call.sizes.equal(shape[position], 1))
    if axis is not None and dropped != axes:
        refuse("an axis to squeeze is not of size one")
    call.example()
    kept = [size for position, size in enumerate(shape) if position not in dropped]
    return describe(call.probe(a, dropped), kept)


@rule_for("broadcast_to", view=Relation.OTHER_VIEW, read_only=True)
def _broadcast_to(call: Call, array: Any, shape: Any) -> MetaInfo:
    target = call.new_shape(shape)
    call.require_broadcasts_to(call.shape(array), target)
    return describe(call.probe(array, (1,) * len(target)), target)


@rule_for("broadcast_arrays", read_only=True)
def _broadcast_arrays(call: Call, /, *arrays: Any) -> Any:
    call.aliases += filter(is_array, arrays)
    return call.results(*[call.broadcast(*map(call.shape, arrays))] * len(arrays))


@rule_for("atleast_1d atleast_2d atleast_3d", view=Relation.RESHAPE, aliases=False)
def _atleast(call: Call, /, *arrays: Any) -> Any:
    ndim = call.probe(0).ndim
    shapes = [at_least_dimensions(call.shape(array), ndim) for array in arrays]
    call.aliases += filter(is_array, arrays)
    return call.result(shapes[0]) if len(shapes) == 1 else call.results(*shapes)


def at_least_dimensions(shape: Shape, ndim: int) -> Shape:
    return (*padded(shape, 2), 1) if ndim == 3 and len(shape) < 3 else padded(shape, ndim)


@rule_for("rot90", view=Relation.SELECTION)
def _rot90(call: Call, m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    constant(axes)
    return (
        _swapaxes(partial(_transpose, call), m, *axes)
        if constant(k) % 2
        else call.result(call.shape(m))
    )


@rule_for("flip", view=Relation.SELECTION, normalize=partial(normalize_axes, array="m"))
@rule_for("fliplr flipud", view=Relation.SELECTION)
def _flip(call: Call, m: Any, axis: Any = None) -> Any:
    constant(axis)
    return call.result(call.shape(m))


@rule_for("roll")
def _roll(call: Call, a: Any, shift: Any, axis: Any = None) -> Any:
    constant(axis)
    if len(call.shape(shift)) > 1:
        refuse("the shift must be a scalar or a vector")
    if axis is not None:
        call.broadcast(call.shape(shift), np.shape(axis))
    return call.result(call.shape(a))


@rule_for("repeat", methods="repeat", normalize=normalize_axis)
def _repeat(call: Call, a: Any, repeats: Any, axis: Any = None) -> MetaInfo:
    shape = (product(call.shape(a)),) if axis is None else call.shape(a)
    position = 0 if axis is None else call.axis(axis, len(shape))
    if counts := call.shape(repeats):
        call.require_broadcasts_to(counts, (shape[position],))
        return describe(call.example(), replaced(shape, position, SymbolicSize.unknown()))
    length = shape[position] * call.count(repeats)
    return describe(call.probe(a, 1, axis), replaced(shape, position, length))


@rule_for("tile")
def _tile(call: Call, a: Any, /, reps: Any) -> MetaInfo:
    shape, counts = call.shape(a), call.new_shape(reps)
    pairs = zip(padded(shape, len(counts)), padded(counts, len(shape)), strict=True)
    return describe(call.probe(a, (1,) * len(counts)), map(product, pairs))
