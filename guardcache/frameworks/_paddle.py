"""The adapter for Paddle."""

import importlib
from typing import Any

from guardcache.core.adapters import TensorAdapter, TensorInfo

paddle: Any = importlib.import_module("paddle")  # untyped, so that mypy agrees with or without it


class Adapter(TensorAdapter):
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
            device=str(tensor.place).removeprefix("Place(").removesuffix(")"),
            requires_grad=not tensor.stop_gradient,
            itemsize=tensor.element_size() if is_dense else 0,
            is_allocated=is_dense,
        )

    def address(self, tensor: Any) -> int | None:
        return int(tensor.data_ptr())


def _layout(tensor: Any) -> str | None:
    if tensor.is_dense():
        return "strided" if tensor._is_dense_tensor_hold_allocation() else "lazy"
    if tensor.is_dist():
        return "distributed"
    if tensor.is_sparse():
        return "sparse_coo" if tensor.is_sparse_coo() else "sparse_csr"
    return "selected_rows" if tensor.is_selected_rows() else None
