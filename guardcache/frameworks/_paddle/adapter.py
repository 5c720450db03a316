"""The adapter for Paddle."""

from typing import Any

import paddle

from guardcache.core.tensors.adapters import BuiltInAdapter, DistInfo, TensorInfo
from guardcache.core.tensors.field_readers import PaddleReader
from guardcache.core.tensors.readers import DLPackReader, has_exchange_api
from guardcache.frameworks._paddle.fields import locate_fields


class Adapter(BuiltInAdapter):
    name = "paddle"
    tensor_types = (paddle.Tensor, paddle.base.framework.EagerParamBase)
    dtype_types = (paddle.base.core.DataType, paddle.base.core.VarDesc.VarType)
    is_grad_enabled = staticmethod(paddle.is_grad_enabled)

    def describe(self, tensor: Any) -> TensorInfo | None:
        layout = _layout(tensor)
        if layout is None:
            return None
        is_dense = layout == "strided"
        shape = tuple(tensor.shape)
        return TensorInfo(
            self.name,
            type(tensor),
            tensor.dtype,
            shape if all(size >= 0 for size in shape) else None,
            strides=tuple(tensor.get_strides()) if is_dense else None,
            layout=layout,
            device=_device(tensor),
            requires_grad=not tensor.stop_gradient,
            itemsize=tensor.element_size() if is_dense else 0,
            is_allocated=is_dense,
        )

    def address(self, tensor: Any) -> int | None:
        return int(tensor.data_ptr())

    def device_name(self, device: object) -> str | None:
        return _place_name(device) if isinstance(device, paddle.base.core.Place) else None

    def dist_info(self, tensor: Any) -> DistInfo | None:
        if not tensor.is_dist():
            return None
        mesh = tensor.process_mesh
        return DistInfo(
            tuple(mesh.shape),
            tuple(mesh.process_ids),
            tuple(mesh.dim_names),
            tuple(map(str, tensor.placements)),
            tuple(tensor._local_shape),
        )

    def fast_reader(self, tensor_type: type) -> PaddleReader | DLPackReader | None:
        if fields := locate_fields():
            return PaddleReader(self, fields)
        if not has_exchange_api(tensor_type):
            return None
        return DLPackReader(
            self,
            tensor_type,
            paddle.Tensor.stop_gradient,
            grad_value=False,
            precondition=paddle.Tensor.is_dense,  # the export takes that on trust
        )


def _place_name(place: object) -> str:
    return str(place).removeprefix("Place(").removesuffix(")")


def _device(tensor: Any) -> str:
    try:
        return _place_name(tensor.place)
    except RuntimeError:  # its memory was released
        return "undefined:0"


def _layout(tensor: Any) -> str | None:
    if tensor.is_dense():
        return "strided" if tensor._is_dense_tensor_hold_allocation() else "lazy"
    if tensor.is_dist():
        return "distributed"
    if tensor.is_sparse():
        return "sparse_coo" if tensor.is_sparse_coo() else "sparse_csr"
    return "selected_rows" if tensor.is_selected_rows() else None
