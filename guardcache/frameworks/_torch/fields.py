"""Where torch keeps a tensor's metadata."""

from typing import Any, NamedTuple

from guardcache.frameworks.probing import CAN_PROBE, WORD, find, find_filled, find_switch, read

_SEARCHED_BYTES = 208  # the most that torch lets a TensorImpl take. A search ends at its field
_AUTOGRAD_BYTES = 256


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
    requires_grad: int  # in the `AutogradMeta`, as is the next
    grad_fn: int
    plain_autograd: int  # no offset, but the first word of an `AutogradMeta` that is not a view's


def locate_fields(torch: Any) -> Fields | None:
    if not CAN_PROBE:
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
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return None


def _locate(torch: Any) -> Fields:
    base = torch.empty(4000, dtype=torch.complex64)
    a, b = base.as_strided((2, 3, 4, 6, 7), (8, 9, 10, 11, 12), 13), base[17:]
    meta, flags = torch.empty(3, dtype=torch.int32, device="meta"), torch.empty(3, dtype=torch.bool)
    views = [a, b, a.conj(), a._neg_view(), meta]
    storages = [tensor.untyped_storage() for tensor in (base, flags)]

    def in_impl(layout: str, *samples: tuple[Any, ...]) -> int:
        return find(
            layout, [(tensor._cdata, *values) for tensor, *values in samples], _SEARCHED_BYTES
        )

    sizes = in_impl("11q", (a, 5, *a.shape, *a.stride()))
    _check_long_sizes(base.as_strided((1, 2, 3, 4, 5, 6), (7, 8, 9, 10, 11, 12)), sizes)
    return Fields(
        impl=find("Q", [(id(t), t._cdata) for t in views], torch._C.TensorBase.__basicsize__),
        dispatch_keys=in_impl("Q", *[(t, torch._C._dispatch_keys(t).raw_repr()) for t in views]),
        # c10's numbers for the dtype and the device, no device index, and "has a device".
        dtype=in_impl("Hbb?", (a, 9, 0, -1, 1), (flags, 11, 0, -1, 1), (meta, 3, 14, -1, 1)),
        sizes=sizes,
        storage_offset=in_impl("q", (a, 13), (b, 17), (base, 0)),
        storage=in_impl("Q", (base, storages[0]._cdata), (flags, storages[1]._cdata)),
        data=find("Q", [(storage._cdata, storage.data_ptr()) for storage in storages], 6 * WORD),
        **_locate_autograd(torch, sizes),
    )


def _check_long_sizes(tensor: Any, offset: int) -> None:
    rank, pointer = read("qQ", tensor._cdata + offset)
    # If more sizes were inline now, the first would stand where the pointer does.
    is_pointer = rank == tensor.ndim and pointer != tensor.shape[0]
    if not is_pointer or read(f"{2 * rank}q", pointer) != (*tensor.shape, *tensor.stride()):
        raise LookupError("sizes")


def _locate_autograd(torch: Any, end: int) -> dict[str, int]:
    leaf, result = (torch.zeros(3, dtype=torch.float32, device="cpu") for _ in range(2))
    autograd = find_filled(leaf._cdata, end, leaf.requires_grad_)
    (meta,) = read("Q", result.requires_grad_()._cdata + autograd)
    flag = find_switch("B", meta, _AUTOGRAD_BYTES, result.requires_grad_)
    return {
        "autograd": autograd,
        "requires_grad": flag,
        "grad_fn": find_filled(meta, flag, lambda: result.add_(leaf)),
        "plain_autograd": read("Q", meta)[0],
    }
