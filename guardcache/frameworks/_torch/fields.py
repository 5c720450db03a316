"""Finds where torch keeps a tensor's metadata, so that guards can read it without linking.

Each of torch's accessors costs as much as a whole cache hit, yet only reads a field of the tensor's
C++ object. The offsets of those fields are not assumed: they are looked for in sample tensors,
without following any pointer that torch has not vouched for. If one is missing, guards use DLPack.
"""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

_WORD = 8
_SEARCHED_BYTES = 208  # the most that torch lets a TensorImpl take. A search ends at its field


class Fields(NamedTuple):
    """Offsets in bytes, in a `c10::TensorImpl` unless noted."""

    impl: int  # in the Python object
    dispatch_keys: int  # 64 bits that tell conjugate, negative, sparse, meta and so on
    dtype: int  # 16 bits, then the device's type and index in 8 bits each
    sizes: int  # the rank, then 5 sizes and 5 strides, or a pointer to them if there are more
    storage_offset: int
    autograd: int  # a pointer that is null until the tensor takes part in autograd
    storage: int
    data: int  # in the `c10::StorageImpl`


def locate_fields(torch: Any) -> Fields | None:
    if ctypes.sizeof(ctypes.c_void_p) != _WORD:
        return None
    try:
        # Whatever modes the caller is in must neither see nor change the samples.
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
            torch.inference_mode(False),
        ):
            return _locate(torch)
    except (AttributeError, LookupError, RuntimeError, TypeError):
        return None


def _locate(torch: Any) -> Fields:
    base = torch.empty(4000, dtype=torch.complex64)
    a, b = base.as_strided((2, 3, 4, 6, 7), (8, 9, 10, 11, 12), 13), base[17:]
    meta, flags = torch.empty(3, dtype=torch.int32, device="meta"), torch.empty(3, dtype=torch.bool)
    views = [a, b, a.conj(), a._neg_view(), meta]
    storages = [tensor.untyped_storage() for tensor in (base, flags)]

    def in_impl(layout: str, *samples: tuple[Any, ...]) -> int:
        return _find(layout, [(tensor._cdata, *values) for tensor, *values in samples])

    sizes = in_impl("11q", (a, 5, *a.shape, *a.stride()))
    _check_long_sizes(base.as_strided((1, 2, 3, 4, 5, 6), (7, 8, 9, 10, 11, 12)), sizes)
    return Fields(
        impl=_find("Q", [(id(t), t._cdata) for t in views], torch._C.TensorBase.__basicsize__),
        dispatch_keys=in_impl("Q", *[(t, torch._C._dispatch_keys(t).raw_repr()) for t in views]),
        # c10's numbers for the dtype and the device, no device index, and "has a device".
        dtype=in_impl("Hbb?", (a, 9, 0, -1, 1), (flags, 11, 0, -1, 1), (meta, 3, 14, -1, 1)),
        sizes=sizes,
        storage_offset=in_impl("q", (a, 13), (b, 17), (base, 0)),
        autograd=_find_autograd(torch.empty(3, dtype=torch.float32), sizes),
        storage=in_impl("Q", (base, storages[0]._cdata), (flags, storages[1]._cdata)),
        data=_find("Q", [(storage._cdata, storage.data_ptr()) for storage in storages], 6 * _WORD),
    )


def _read(layout: str, address: int) -> tuple[int, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def _find(layout: str, samples: Sequence[tuple[int, ...]], size: int = _SEARCHED_BYTES) -> int:
    """The first offset at which each sample, an address and then values, has its values."""
    for offset in range(0, size - struct.calcsize(layout) + 1, _WORD):
        if all(_read(layout, sample[0] + offset) == sample[1:] for sample in samples):
            return offset
    raise LookupError(layout)


def _check_long_sizes(tensor: Any, offset: int) -> None:
    rank, pointer = _read("qQ", tensor._cdata + offset)
    # If more sizes were inline now, the first would stand where the pointer does.
    is_pointer = rank == tensor.ndim and pointer != tensor.shape[0]
    if not is_pointer or _read(f"{2 * rank}q", pointer) != (*tensor.shape, *tensor.stride()):
        raise LookupError("sizes")


def _find_autograd(tensor: Any, end: int) -> int:
    layout = f"{end // _WORD}Q"
    before = _read(layout, tensor._cdata)
    tensor.requires_grad = True
    after = _read(layout, tensor._cdata)
    changed = [index for index, word in enumerate(before) if word == 0 and after[index] != 0]
    if len(changed) != 1:
        raise LookupError("autograd")
    return changed[0] * _WORD
