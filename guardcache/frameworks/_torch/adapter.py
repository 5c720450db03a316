"""The adapter for torch."""

import sys
from typing import Any

import numpy as np
import torch

from guardcache.core.tensors.adapters import BuiltInAdapter, DistInfo, TensorInfo
from guardcache.core.tensors.field_readers import TorchReader
from guardcache.core.tensors.readers import DLPackReader, has_exchange_api
from guardcache.frameworks._torch.fields import locate_fields


class Adapter(BuiltInAdapter):
    name = "torch"
    tensor_types = (torch.Tensor, torch.nn.Parameter)
    dtype_types = (torch.dtype,)
    is_grad_enabled = staticmethod(torch.is_grad_enabled)

    def describe(self, tensor: Any) -> TensorInfo | None:
        if type(tensor) in self.tensor_types:
            with torch._C.DisableTorchFunction():  # modes need not see what a guard reads
                return _describe(tensor)
        if torch.nn.parameter.is_lazy(tensor):
            return TensorInfo(
                self.name,
                type(tensor),
                tensor.dtype,
                shape=None,
                layout="lazy",
                device=str(tensor.device),
                requires_grad=tensor.requires_grad,
                is_allocated=False,
            )
        try:
            return _describe(tensor)
        except (RuntimeError, TypeError):  # how a subclass refuses an operator
            return None

    def address(self, tensor: Any) -> int | None:
        with torch._C.DisableTorchFunction():
            return int(torch.Tensor.data_ptr(tensor))

    def device_name(self, device: object) -> str | None:
        return str(device) if isinstance(device, torch.device) else None

    def dist_info(self, tensor: Any) -> DistInfo | None:
        module = sys.modules.get("torch.distributed.tensor")
        if module is None or not isinstance(tensor, module.DTensor):
            return None
        mesh = tensor.device_mesh
        return DistInfo(
            tuple(mesh.shape),
            tuple(mesh.mesh.flatten().tolist()),
            mesh.mesh_dim_names,
            tuple(map(repr, tensor.placements)),
            tuple(tensor._local_tensor.shape),
        )

    def fast_reader(self, tensor_type: type) -> TorchReader | DLPackReader | None:
        base = torch._C.TensorBase
        if fields := locate_fields(torch):
            return TorchReader(self, fields, base.requires_grad)
        if not has_exchange_api(tensor_type):
            return None
        return DLPackReader(
            self,
            tensor_type,
            base.requires_grad,
            grad_value=True,
            flags=(base.is_conj, base.is_neg),
            dtype=base.dtype,  # uint4 exports as uint8
        )


def contents(tensor: Any, info: TensorInfo) -> bytes | None:
    """The items of an allocated tensor on the CPU."""
    if info.shape is None or info.strides is None:
        return None
    if 0 in info.shape:
        return b""
    # As bytes, because NumPy lacks many of torch's dtypes.
    size = info.itemsize
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        memory = torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage())
        start = tensor.storage_offset() * size
        strides = [*[stride * size for stride in info.strides], 1]
        try:  # unlike `numpy()`, DLPack leaves the storage resizable
            view = np.ndarray((*info.shape, size), np.uint8, np.from_dlpack(memory), start, strides)
        except (TypeError, ValueError):  # the storage has shrunk under it
            return None
        return view.tobytes()


def _describe(tensor: Any) -> TensorInfo:
    layout = _layout(tensor)
    shape = None if tensor.is_nested else _concrete(tensor.shape)
    is_dense = layout == "strided" and shape is not None
    is_allocated = is_dense and _holds_memory(tensor)
    lacks_memory = is_dense and not is_allocated and not tensor.is_meta
    return TensorInfo(
        "torch",
        type(tensor),
        tensor.dtype,
        shape,
        strides=_concrete(tensor.stride()) if is_dense else None,
        layout=layout,
        device=str(tensor.device),
        requires_grad=tensor.requires_grad,
        is_conj=tensor.is_conj(),
        is_neg=tensor.is_neg(),
        itemsize=tensor.dtype.itemsize,
        is_allocated=is_allocated,
        traits=("no memory",) if lacks_memory else (),
    )


def _layout(tensor: Any) -> str:
    if tensor.is_nested:
        return "nested"
    if torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # under vmap, grad and the like
        return "transformed"
    return str(tensor.layout).removeprefix("torch.").lstrip("_")


def _concrete(sizes: Any) -> tuple[int, ...] | None:
    return tuple(sizes) if all(type(size) is int for size in sizes) else None


def _holds_memory(tensor: Any) -> bool:
    with torch._C.DisableTorchFunction():
        if not torch._C._has_storage(tensor):
            return False
        storage = torch.Tensor.untyped_storage(tensor)
        if storage.device.type == "meta":  # fake tensors too
            return False
        try:
            # Wrappers, zero tensors and tensors whose storage was freed have no memory.
            return bool(storage.data_ptr() != 0 or torch.Tensor.numel(tensor) == 0)
        except RuntimeError:
            return False
