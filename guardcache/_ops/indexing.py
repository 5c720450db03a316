"""Reading and storing items: basic, integer-array and boolean indices."""

import operator
from typing import Any, NamedTuple

import numpy as np

from guardcache._ops.elementwise import UFUNCS
from guardcache._ops.lowering import Builder, NotLoweredError, lowering_for, require_array
from guardcache._ops.operands import normalize_axis
from guardcache._ops.registry import define, rule_for
from guardcache._ops.rule import (
    Call,
    Shape,
    constant,
    describe,
    is_number,
    is_unknown_scalar,
    refuse,
    replaced,
    stand_in,
)
from guardcache.sir import MetaInfo, Op, Size, Symbol, ValueKind
from guardcache.sir.internal import (
    Operands,
    Relation,
    index_parts,
    is_array,
    is_unknown,
    meta_of,
    product,
)

_BOUNDS = {int, type(None)}


class _Selection(NamedTuple):
    shape: Shape
    is_item: bool  # one integer for each axis: the result is a scalar
    is_view: bool


def slice_length(call: Call, part: slice, size: Size) -> Size:
    bounds = (part.start, part.stop, part.step)
    if part == slice(None):
        return size
    if any(map(is_unknown_scalar, bounds)) or is_unknown(size):
        slice(*stand_in(bounds)).indices(1)  # rejects what is not an integer
        return call.unknown("slice", size, part)
    step = 1 if part.step is None else call.sizes.specialize(call.size(constant(part.step)))
    if step == 0:
        refuse("a slice's step cannot be zero")
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def clamp(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        position = call.size(bound)
        if call.sizes.at_least(position, 0):
            return position if call.sizes.at_least(highest, position) else highest
        return position + size if call.sizes.at_least(position + size, lowest) else lowest

    if step > 0:
        span = clamp(part.stop, highest) - clamp(part.start, lowest)
    else:
        span = clamp(part.start, highest) - clamp(part.stop, lowest)
    return (span + abs(step) - 1) // abs(step) if call.sizes.at_least(span, 0) else 0


class _Part(NamedTuple):
    """An integer or an array among the parts of an index."""

    shape: Shape
    is_mask: bool


def _classify(call: Call, part: Any) -> _Part:
    if type(part) is int:
        return _Part((), False)
    shape = () if is_number(part) else call.shape(part)
    kind = np.asarray(stand_in(part)).dtype.kind
    if kind not in "biu" or (kind == "b" and not shape):
        refuse("an index must be an integer, a slice, or an array of integers or booleans")
    return _Part(shape, kind == "b")


def _select_statically(shape: Shape, parts: tuple[Any, ...]) -> _Selection | None:
    """A short cut for what unrolled loops are full of: constant integers and slices, in bounds."""
    if len(parts) > len(shape):
        return None
    kept: list[Size] = []
    for part, size in zip(parts, shape, strict=False):
        if type(size) is not int:
            return None
        if type(part) is slice and {type(part.start), type(part.stop), type(part.step)} <= _BOUNDS:
            kept.append(len(range(size)[part]))
        elif type(part) is not int or not -size <= part < size:
            return None
    kept += shape[len(parts) :]
    return _Selection(tuple(kept), not kept, bool(kept))


def _select(call: Call, array: Any, index: Any) -> _Selection:
    if not is_array(array):
        refuse("only an array can be indexed")
    shape = call.shape(array)
    parts = index if isinstance(index, tuple) else (index,)
    if selection := _select_statically(shape, parts):
        return selection
    arrays = {
        position: _classify(call, part)
        for position, part in enumerate(parts)
        if not (part is None or part is Ellipsis or isinstance(part, slice))
    }
    indexed = sum(isinstance(part, slice) for part in parts)
    indexed += sum(len(part.shape) if part.is_mask else 1 for part in arrays.values())
    if indexed > len(shape) or sum(part is Ellipsis for part in parts) > 1:
        refuse("too many indices for the array")

    kept: list[Size] = []
    picked: list[Shape] = []
    picked_at = axis = 0
    for position, part in enumerate(parts):
        if part is None:
            kept.append(1)
        elif part is Ellipsis:
            kept += shape[axis : axis + len(shape) - indexed]
            axis += len(shape) - indexed
        elif isinstance(part, slice):
            kept.append(slice_length(call, part, shape[axis]))
            axis += 1
        else:
            picked.append(_pick(call, part, arrays[position], shape[axis:]))
            picked_at = len(kept)
            axis += len(arrays[position].shape) if arrays[position].is_mask else 1
    kept += shape[axis:]

    if arrays and max(arrays) - min(arrays) >= len(arrays):
        picked_at = 0  # index arrays that are not adjacent put their axes first
    kept[picked_at:picked_at] = call.broadcast(*picked)
    is_item = not kept and len(arrays) == len(parts)
    is_view = not is_item and not any(picked) and not any(map(is_array, parts))
    return _Selection(tuple(kept), is_item, is_view)


def _pick(call: Call, index: Any, part: _Part, sizes: Shape) -> Shape:
    """The shape that an integer or array index contributes, given the axes that it starts at."""
    if part.is_mask:
        if not call.same_shape(part.shape, sizes[: len(part.shape)]):
            refuse("a boolean index does not match the array's shape")
        return (call.unknown("nonzero", index),)
    # Otherwise the result's shape does not depend on the bounds, and the statement checks them.
    if type(index) is int and isinstance(sizes[0], int) and not -sizes[0] <= index < sizes[0]:
        refuse(f"index {index} is out of bounds for size {sizes[0]}")
    return part.shape


def _getitem(call: Call, a: Any, index: Any, /) -> MetaInfo:
    selection = _select(call, a, index)
    dtype = meta_of(a).dtype
    if selection.is_item:
        return MetaInfo((), np.dtype(dtype.type), kind=ValueKind.SCALAR)
    if selection.is_view:
        call.aliases.append(a)
    return MetaInfo(selection.shape, dtype)


def _setitem(call: Call, a: Any, index: Any, value: Any, /) -> None:
    selection = _select(call, a, index)
    shape = () if is_number(value) else call.shape(value)
    while len(shape) > len(selection.shape) and shape[0] == 1 and not selection.is_item:
        shape = shape[1:]
    # `x[mask] = y[mask]`: the statement itself compares the counts.
    if not any(map(is_unknown, shape + selection.shape)):
        call.require_broadcasts_to(shape, selection.shape)


define(Op.of_function(operator.getitem), _getitem, view=Relation.INDEX)
define(Op.of_function(operator.setitem), _setitem, mutates=True)


@lowering_for("getitem")
def _lower_getitem(build: Builder, a: Any, index: Any) -> Symbol:
    require_array(a)
    goes_back = any(type(part) is slice and _step(part) < 0 for part in index_parts(index))
    name = "backward_getitem" if goes_back else "getitem"
    return build.call(name, build.tensor(a), basic_index(build, index))


def basic_index(build: Builder, index: Any) -> Any:
    for part in index_parts(index):
        if type(part) is slice:
            _step(part)
        elif not (part is None or part is Ellipsis or type(part) is int):
            raise NotLoweredError("only constant integers and slices are lowered")
    return build.sizes(index)


def _step(part: slice) -> int:
    if part.step is not None and type(part.step) is not int:
        raise NotLoweredError("only a constant step is lowered")
    return part.step or 1


def _ufunc_at(call: Call, a: Any, indices: Any, /, *operands: Any) -> None:
    selection = _select(call, a, indices)
    for operand in operands:
        call.require_broadcasts_to(call.shape(operand), selection.shape)
    scalars = [np.asarray(stand_in(operand)).dtype.type(1) for operand in operands]
    call.probe(np.ones(1, meta_of(a).dtype), [0], *scalars)


for _ufunc in UFUNCS:
    if _ufunc.nout == 1:
        define(
            Op(f"np.{_ufunc.__name__}.at", _ufunc.at), _ufunc_at, mutates=True, buffers_overlap=True
        )


@rule_for("put putmask place put_along_axis fill_diagonal", methods="put", mutates=True)
def _put(call: Call, a: Any, /, *args: Any, **options: Any) -> None:
    """There is no result to describe, so the statement is left to check its arguments."""
    if not is_array(a):
        refuse("only an array can be stored to")


@rule_for("take_along_axis")
def _take_along_axis(call: Call, arr: Any, indices: Any, axis: Any = -1) -> MetaInfo:
    shape, picks = call.shape(arr), call.shape(indices)
    if axis is not None:
        picks = call.broadcast(replaced(shape, call.axis(axis, len(shape)), 1), picks)
    call.stand_in_size = 2  # so that an index of one is in bounds
    return describe(call.example(), picks)


@rule_for("take", methods="take", normalize=normalize_axis)
def _take(call: Call, a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    shape = (product(call.shape(a)),) if axis is None else call.shape(a)
    position = 0 if axis is None else call.axis(axis, len(shape))
    example = call.probe(a, np.zeros_like(stand_in(indices)), axis, mode=mode)
    return describe(example, shape[:position] + call.shape(indices) + shape[position + 1 :])


@rule_for("diagonal", methods="diagonal", view=Relation.OTHER_VIEW, read_only=True)
def _diagonal(call: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    shape = call.shape(a)
    axes = call.axes((axis1, axis2), len(shape))
    rows, columns = (shape[axis] for axis in axes)
    others = [size for axis, size in enumerate(shape) if axis not in axes]
    if is_unknown_scalar(offset):
        return call.result((*others, call.unknown("diagonal", rows, columns, offset)))
    offset = call.size(constant(offset))
    rows, columns = rows + min(offset, 0), columns - max(offset, 0)
    return call.result((*others, call.or_zero(call.smaller(rows, columns))))


def _diag_view(old: MetaInfo, new: MetaInfo, operands: Operands) -> Relation:
    return Relation.COPY if old.ndim == 1 else Relation.OTHER_VIEW


@rule_for("diag", view=_diag_view)
def _diag(call: Call, v: Any, k: Any = 0) -> Any:
    shape = call.shape(v)
    if len(shape) != 1:
        return _diagonal(call, v, k)
    return call.result((shape[0] + abs(constant(k)),) * 2)


@rule_for("diagflat")
def _diagflat(call: Call, v: Any, k: Any = 0) -> Any:
    return call.result((product(call.shape(v)) + abs(constant(k)),) * 2)


@rule_for("triu tril")
def _triangle(call: Call, m: Any, k: Any = 0) -> Any:
    call.size(k)
    shape = call.shape(m)
    return call.result(shape * 2 if len(shape) == 1 else shape)
