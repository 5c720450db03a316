"""An array as memory: its bytes, strides and other views of them."""

from typing import Any

import numpy as np

from guardcache._ops.elementwise import same_items_view
from guardcache._ops.indexing import slice_length
from guardcache._ops.registry import define, rule_for
from guardcache._ops.rule import Call, constant, describe, padded, refuse, replaced, stand_in
from guardcache.sir import MetaInfo, Op
from guardcache.sir.internal import Relation, is_array, meta_of, product

FLAGS = frozenset(name for name in dir(np.empty(0).flags) if not name.startswith("_"))


@rule_for(attributes="nbytes")
def _nbytes(call: Call, a: Any, /) -> MetaInfo:
    return MetaInfo.from_number_type(int, product(call.shape(a)) * meta_of(a).dtype.itemsize)


@rule_for(attributes="strides", reads_layout=True)
def _strides(call: Call, a: Any, /) -> tuple[MetaInfo, ...]:
    """Layouts are not guarded, so strides are read when the graph runs."""
    return (MetaInfo.from_number_type(int),) * len(call.shape(a))


@rule_for(methods="view", view=same_items_view)
def _view(call: Call, a: Any, /, *args: Any, **dtype: Any) -> MetaInfo:
    shape, old = call.shape(a), meta_of(a).dtype
    constant((args, dtype))
    if not shape:
        return describe(call.example())
    # 32 items of any dtype make a whole number of any other.
    example = call.probe(np.ones(padded((32,), len(shape)), old), *args, **dtype)
    width = shape[-1] * old.itemsize
    if not call.same_size(width % example.itemsize, 0):
        refuse("the last axis does not hold a whole number of the new items")
    return describe(example, (*shape[:-1], width // example.itemsize))


@rule_for("lib.stride_tricks.sliding_window_view", view=Relation.OTHER_VIEW, read_only=True)
def _sliding_window_view(call: Call, x: Any, window_shape: Any, axis: Any = None) -> MetaInfo:
    shape, windows = call.shape(x), call.new_shape(window_shape)
    for position, window in zip(call.axes(axis, len(shape)), windows, strict=True):
        if not call.sizes.at_least(shape[position], window):
            refuse("the window is larger than the array")
        shape = replaced(shape, position, shape[position] - window + 1)
    return describe(call.probe(x, (1,) * len(windows), axis), shape + windows)


@rule_for("lib.stride_tricks.as_strided", aliases=True, reads_layout=True)
def _as_strided(call: Call, x: Any, shape: Any, strides: Any, *, writeable: Any = True) -> MetaInfo:
    sizes = call.new_shape(shape)
    if not is_array(x) or len(strides) != len(sizes):
        refuse("an array is needed, and one stride for each axis")
    return describe(call.probe(x, (1,) * len(sizes), (0,) * len(sizes)), sizes)


@rule_for("shares_memory may_share_memory", reads_layout=True)
def _shares_memory(call: Call, a: Any, b: Any, /) -> Any:
    call.shape(a), call.shape(b)
    return call.result_or_number()


def flat_item(array: Any, index: Any) -> Any:
    return array.flat[index]


def set_flat_item(array: Any, index: Any, value: Any) -> None:
    array.flat[index] = value


def read_flag(array: Any, name: str) -> Any:
    if name not in FLAGS:  # a saved program can give any name
        raise ValueError(f"an array has no flag {name!r}")
    return getattr(array.flags, name)


def _flat_item(call: Call, a: Any, index: Any, /) -> MetaInfo:
    dtype = meta_of(a).dtype
    if isinstance(index, slice):
        return MetaInfo((slice_length(call, index, product(call.shape(a))),), dtype)
    if isinstance(index, tuple) or np.asarray(stand_in(index)).dtype.kind != "i":
        refuse("`flat` is indexed by a slice or by integers")
    shape = call.shape(index)
    return MetaInfo(shape, dtype) if shape else describe(dtype.type(0))


def _set_flat_item(call: Call, a: Any, index: Any, value: Any, /) -> None:
    if not _flat_item(call, a, index).shape and call.shape(value):
        refuse("one item is set to a sequence")


def _read_flag(call: Call, a: Any, name: Any, /) -> MetaInfo:
    return call.result_or_number()


define(Op.of_function(flat_item), _flat_item)
define(Op.of_function(set_flat_item), _set_flat_item, mutates=True)
define(Op.of_function(read_flag), _read_flag, reads_layout=True)
