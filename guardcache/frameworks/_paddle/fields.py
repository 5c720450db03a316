"""Where Paddle keeps a tensor's metadata."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
import paddle

from guardcache.frameworks.probing import CAN_PROBE, WORD, find, find_switch, read, wrapped_address

_SEARCHED_BYTES = 256  # a search ends at its field
_PLACE_OF = "_ZNK3phi11DenseTensor5placeEv"
_AUTOGRAD_OF = "_ZNK6paddle6Tensor17get_autograd_metaEv"


class Fields(NamedTuple):
    """Offsets in bytes, in a `phi::DenseTensor` unless noted."""

    impl: int  # in the Python object, as is the next
    autograd: int
    sizes: int  # 9 of them, and then the rank in 32 bits
    strides: int  # likewise
    dtype: int
    offset: int
    holder: int
    data: int  # in the `phi::Allocation`, as is the next
    place: int  # the device's index and type in 8 bits each, and a word for plug-in devices
    stop_gradient: int  # in the `AutogradMeta`
    dense_tensor: int  # no offset, but the first word of a `phi::DenseTensor`


def locate_fields() -> Fields | None:
    try:
        return _locate() if CAN_PROBE else None
    except (AttributeError, LookupError, OSError, RuntimeError, TypeError, ValueError):
        return None


def _sample(shape: tuple[int, ...], dtype: str) -> Any:
    return paddle.base.core.eager.Tensor(np.zeros(shape, dtype), paddle.CPUPlace())


def _impl_of(tensor: Any) -> int:
    return wrapped_address(tensor.get_tensor())


def _call(symbol: str, address: int) -> int:
    method = ctypes.PyDLL(paddle.base.libpaddle.__file__)[symbol]
    method.restype = ctypes.c_size_t
    return int(method(ctypes.c_size_t(address)))


def _locate() -> Fields:
    a, b = (
        _sample((2, 3, 4, 5, 1, 6, 1, 7, 8), "float64"),
        _sample((3, 1, 2, 1, 5, 1, 1, 2, 4), "bool"),
    )
    impls = [(_impl_of(tensor), tensor) for tensor in (a, b)]
    object_bytes = paddle.Tensor.__basicsize__
    impl = find("Q", [(id(tensor), address) for address, tensor in impls], object_bytes)
    places = [_call(_PLACE_OF, address) for address, _ in impls]
    if {read("bbQ", place) for place in places} != {(0, 1, 0)}:
        raise LookupError("place")
    holder, place = _find_holder(impls[0][0], places[0])
    holders = [read("Q", address + holder)[0] for address, _ in impls]
    a.stop_gradient = False
    meta = _call(_AUTOGRAD_OF, id(a) + impl)
    part = a._slice(1, 2)

    def in_impl(layout: str, values: Any) -> int:
        return find(layout, [(at, *values(tensor)) for at, tensor in impls], _SEARCHED_BYTES)

    return Fields(
        impl=impl,
        autograd=find("Q", [(id(a), meta)], object_bytes),
        sizes=in_impl("9qi", lambda tensor: (*tensor.shape, 9)),
        strides=in_impl("9qi", lambda tensor: (*tensor.get_strides(), 9)),
        dtype=in_impl("i", lambda tensor: [11 if tensor is a else 1]),  # phi's numbers for the two
        offset=find(
            "q", [(_impl_of(part), part.data_ptr() - a.data_ptr()), (impls[0][0], 0)], holder
        ),
        holder=holder,
        data=find("Q", [(holders[0], a.data_ptr()), (holders[1], b.data_ptr())], place),
        place=place,
        stop_gradient=find_switch("i", meta, 8 * WORD, lambda on: setattr(a, "stop_gradient", on)),
        dense_tensor=read("Q", impls[0][0])[0],
    )


def _find_holder(impl: int, place: int) -> tuple[int, int]:
    """The offset of the pointer to the object that holds the place, and that of the place in it."""
    for offset in range(0, _SEARCHED_BYTES, WORD):
        if 0 < (inside := place - read("Q", impl + offset)[0]) < 8 * WORD:
            return offset, inside
    raise LookupError("holder")
