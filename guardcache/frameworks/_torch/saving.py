"""torch's operators, settings and tensors in a saved program."""

import functools
import operator
import re
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS

from guardcache.core import CallExprNode, DispatchKeysExprNode, ExprNodeBase, operator_of
from guardcache.core.tensors.adapters import TensorInfo
from guardcache.frameworks._torch import settings, thread_state
from guardcache.frameworks._torch.capture import CAPTURE
from guardcache.frameworks.saving import Bytes, Memory, Mode, Saving

_NAMESPACES = ("", ".nn.functional", ".linalg", ".fft", ".special", "._C", "._C._nn", ".Tensor")
_VIEWS = ("T", "mT", "H", "mH", "real", "imag", "data")
# These reach files, addresses or hooks, or trust indices that nothing has checked.
_REFUSED = re.compile(
    r"from_file|frombuffer|storage|data_ptr|share_memory|hook|sparse|dlpack|record_stream"
    r"|\.(apply_|map_|map2_|set_|module_load|__(reduce_ex|setstate|deepcopy|dir|array\w*)__)$"
)
_CONSTANT_TYPES = (torch.dtype, torch.layout, torch.memory_format)


def autocast_devices() -> str:
    return " ".join(thread_state.autocast_devices())


class TorchSaving(Saving):
    capture = CAPTURE
    constants = MappingProxyType(
        {str(c): c for c in list(vars(torch).values()) if type(c) in _CONSTANT_TYPES}
    )
    dtype_type, device_type = torch.dtype, torch.device
    device_methods = MappingProxyType({"cuda": "cuda", "xpu": "xpu"})
    # These decide dtypes and gradients, or are put back by a program that changes them.
    modes = MappingProxyType(
        {
            "torch.is_grad_enabled": torch.is_grad_enabled,
            "torch.is_inference_mode_enabled": torch.is_inference_mode_enabled,
            "torch.get_default_dtype": torch.get_default_dtype,
            "torch.autocast_devices": autocast_devices,
            "torch.is_autocast_enabled": torch.is_autocast_enabled,
            "torch.get_autocast_dtype": torch.get_autocast_dtype,
            "torch.is_autocast_cache_enabled": torch.is_autocast_cache_enabled,
            "torch.autocast_depth": settings.autocast_depth,
        }
    )

    def operators(self) -> dict[str, Callable[..., Any]]:
        return _operators()

    def find_operator(self, name: str) -> Callable[..., Any] | None:
        found = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)(?:\.(\w+))?", name)
        if found is None:
            return super().find_operator(name)
        namespace, short_name, overload = found.groups()
        if namespace == "aten":
            is_listed = any(f"torch{each}.{short_name}" in _operators() for each in _NAMESPACES)
        else:  # one that this process has defined with `torch.library.custom_op`
            definition = OPDEFS.get(f"{namespace}::{short_name}")
            is_listed = bool(definition) and not f"{definition._init_fn.__module__}.".startswith(
                "torch."
            )
        packet: Any = is_listed and getattr(getattr(torch.ops, namespace), short_name, None)
        if type(packet) is not torch._ops.OpOverloadPacket:
            return None
        if overload is not None and overload not in packet.overloads():
            return None
        target: Callable[..., Any] = getattr(packet, overload) if overload else packet
        return target

    def modes_of(self, expr: ExprNodeBase, value: Any) -> list[Mode] | None:
        function = operator_of(expr) if type(expr) is CallExprNode else None
        if type(expr) is DispatchKeysExprNode or function is thread_state.dispatch_keys:
            devices = " ".join(re.findall(r"autocast:(\w+)", value))
            return [Mode("torch.autocast_devices", (), devices)]
        return self._mode_of_call(expr, value) if function else None

    def turns_on_autocast(self, name: str, value: Any) -> bool:
        return name in ("torch.autocast_devices", "torch.set_autocast_enabled") and bool(value)

    def parse_device(self, name: str | int) -> torch.device | None:
        try:
            return torch.device(name)
        except RuntimeError:
            return None

    def device_name(self, device: Any) -> str:
        return str(torch.device(device))

    def device(self, name: str) -> torch.device:
        return torch.empty(0, device=name).device  # which has an index, as "cuda" has not

    def move(self, tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
        return tensor.to(device)

    def memory_of(self, tensor: torch.Tensor) -> Memory:
        storage = tensor.untyped_storage()

        def read() -> Bytes:
            whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            content: Bytes = whole.cpu().numpy()
            return content

        span = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        return Memory(storage._cdata, read, span, tensor.stride(), int(tensor.storage_offset()))

    def allocate(self, content: Bytes, device: torch.device) -> Any:
        # A copy has the alignment of torch's own tensors, on which the last bits can depend.
        return torch.tensor(content, device=device).untyped_storage()

    def tensor_in(self, memory: Any, like: TensorInfo, offset: int) -> torch.Tensor:
        assert like.shape is not None
        assert like.strides is not None
        dtype: Any = like.dtype
        last = offset + sum(
            (n - 1) * step for n, step in zip(like.shape, like.strides, strict=True)
        )
        if all(like.shape) and (last + 1) * dtype.itemsize > memory.nbytes():
            raise ValueError("it reaches beyond its memory")
        with torch.inference_mode(False):  # or it could never be updated outside that mode
            tensor = torch.empty(0, dtype=dtype, device=memory.device)
            tensor.set_(memory, offset, like.shape, like.strides)
            if like.type is torch.nn.Parameter:
                return torch.nn.Parameter(tensor, like.requires_grad)
            return tensor.requires_grad_(like.requires_grad)


@functools.cache
def _operators() -> dict[str, Callable[..., Any]]:
    """Those that are captured, under every name that they have."""
    found: dict[str, Callable[..., Any]] = {}
    for path in _NAMESPACES:
        namespace = functools.reduce(getattr, path.split(".")[1:], torch)
        for owner in getattr(namespace, "__mro__", [namespace]):
            for name, value in list(vars(owner).items()):
                if CAPTURE.function_name(value):
                    found.setdefault(f"torch{path}.{name}", value)
    found |= {f"torch.Tensor.{name}": operator.attrgetter(name) for name in _VIEWS}
    found |= {"torch.Size": torch.Size}
    refused = {id(function) for name, function in found.items() if _REFUSED.search(name)}
    return {name: function for name, function in found.items() if id(function) not in refused}


SAVING = TorchSaving()
