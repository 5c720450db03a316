"""Paddle's operators, settings and tensors in a saved program."""

import functools
import inspect
import math
import operator
import re
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import numpy as np
import paddle

from guardcache.core import CallExprNode, ExprNodeBase
from guardcache.core.tensors.adapters import TensorInfo
from guardcache.frameworks._paddle.adapter import Adapter
from guardcache.frameworks._paddle.capture import CAPTURE
from guardcache.frameworks._paddle.layer_steps import OPERATORS
from guardcache.frameworks._paddle.thread_state import (
    DEFAULT_DTYPE,
    autocast_dtype,
    autocast_settings,
    has_views,
)
from guardcache.frameworks.saving import Bytes, Memory, Mode, Saving, contiguous_strides

_core = paddle.base.core

_NAMESPACES = (
    "",
    ".nn.functional",
    ".linalg",
    ".fft",
    ".signal",
    ".nn.functional.conv",
    ".base.core",
)
_CONVOLUTIONS = ("conv2d", "conv3d", "depthwise_conv2d")
_VIEWS = ("T", "mT")
# These reach files, addresses or hooks, or make a view whose bounds nothing checks.
_REFUSED = re.compile(r"dlpack|share_|hook|sparse|as_strided|\.(apply_?|set_|resize_|load|save)$")
_DTYPES = (
    *("bool", "uint8", "int8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
)
# NumPy holds the bits of a bfloat16 in a uint16, which Paddle reads back as such.
_IN_NUMPY = {getattr(paddle, name): name.replace("bfloat", "uint") for name in _DTYPES}


class PaddleSaving(Saving):
    capture = CAPTURE
    constants = MappingProxyType({f"paddle.{name}": getattr(paddle, name) for name in _DTYPES})
    dtype_type, device_type = _core.DataType, _core.Place
    block_types = (paddle.no_grad, paddle.enable_grad)
    device_methods = MappingProxyType({"cuda": "gpu"})
    modes = MappingProxyType(
        {
            "paddle.is_grad_enabled": _core._has_grad,
            "paddle.get_default_dtype": paddle.get_default_dtype,
            "paddle.autocast_dtype": autocast_dtype,
            "paddle.autocast_settings": autocast_settings,
            "paddle.has_views": has_views,
        }
    )

    def operators(self) -> dict[str, Callable[..., Any]]:
        return _operators()

    def allows(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        if function is not paddle.nn.functional.conv._conv_nd:
            return True
        # It calls whichever of Paddle's kernels this argument names.
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        return given.get("op_type", "conv2d") in _CONVOLUTIONS

    def modes_of(self, expr: ExprNodeBase, value: Any) -> list[Mode] | None:
        if expr == DEFAULT_DTYPE:
            return [Mode("paddle.get_default_dtype", (), value)]
        return self._mode_of_call(expr, value) if type(expr) is CallExprNode else None

    def turns_on_autocast(self, name: str, value: Any) -> bool:
        return name == "paddle.autocast_settings"

    def parse_device(self, name: str | int) -> Any:
        try:
            return paddle.base.framework._get_paddle_place(
                name if type(name) is str else f"gpu:{name}"
            )
        except ValueError:  # as for the name of a dtype
            return None

    def device_name(self, device: Any) -> str:
        return Adapter().device_name(device) or str(device)

    def device(self, name: str) -> Any:
        return paddle.to_tensor([0], place=name).place

    def move(self, tensor: Any, device: Any) -> Any:
        return tensor if tensor.place._equals(device) else tensor.to(device)

    def memory_of(self, tensor: Any) -> Memory:
        """Each tensor is stored apart, in C order."""

        def read() -> Bytes:
            return np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)

        shape, start = tuple(tensor.shape), tensor.data_ptr()
        last = sum((n - 1) * step for n, step in zip(shape, tensor.get_strides(), strict=True))
        span = start, start + (last + 1) * tensor.element_size() * all(shape)
        return Memory(id(tensor), read, span, contiguous_strides(shape))

    def allocate(self, content: Bytes, device: Any) -> Any:
        return content, device

    def tensor_in(self, memory: Any, like: TensorInfo, offset: int) -> Any:
        assert like.shape is not None
        content, device = memory
        items = content.view(_IN_NUMPY[like.dtype])
        is_whole = not offset and math.prod(like.shape) == len(items)
        if not is_whole or like.strides != contiguous_strides(like.shape):
            raise ValueError("it does not fill its memory")
        tensor = paddle.to_tensor(items.reshape(like.shape), place=device)
        if like.type is not paddle.Tensor:
            tensor = paddle.base.framework.EagerParamBase.from_tensor(tensor)
        tensor.stop_gradient = not like.requires_grad
        return tensor


@functools.cache
def _operators() -> dict[str, Callable[..., Any]]:
    """Those that are captured, under every name that they have."""
    found = dict(OPERATORS)
    for path in _NAMESPACES:
        namespace = functools.reduce(getattr, path.split(".")[1:], paddle)
        for name, value in list(vars(namespace).items()):
            if CAPTURE.function_name(value):
                found[f"paddle{path}.{name}"] = value
    for name in dir(paddle.Tensor):
        if CAPTURE.member_kind(paddle.Tensor, name) == "method":
            found[f"paddle.Tensor.{name}"] = getattr(paddle.Tensor, name)
    found |= {f"paddle.Tensor.{name}": operator.attrgetter(name) for name in _VIEWS}
    refused = {id(function) for name, function in found.items() if _REFUSED.search(name)}
    return {name: function for name, function in found.items() if id(function) not in refused}


SAVING = PaddleSaving()
