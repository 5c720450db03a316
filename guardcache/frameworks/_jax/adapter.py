"""The adapter for JAX. Tracers and arrays of random keys are not tensors to it."""

from typing import Any

import jax
from jax._src.array import ArrayImpl

from guardcache.core.tensors.adapters import TensorAdapter, TensorInfo


class Adapter(TensorAdapter):
    name = "jax"
    tensor_types = (ArrayImpl,)  # making an array to find its class would start the backends

    def describe(self, tensor: Any) -> TensorInfo | None:
        if tensor.is_deleted():
            return None
        sharding = tensor.sharding
        devices = sharding._device_assignment
        is_whole = len(devices) == 1
        traits = ["weak type"] if tensor.weak_type else []
        if not is_whole:
            traits.append(str(sharding))
        if sharding.memory_kind not in (None, devices[0].default_memory().kind):
            traits.append(f"in {sharding.memory_kind}")
        strides = _strides(tensor) if is_whole else None
        return TensorInfo(
            self.name,
            type(tensor),
            tensor.dtype,
            tensor.shape,
            strides,
            layout="tiled" if is_whole else "sharded",
            device=",".join([_device_name(device) for device in devices]),
            itemsize=tensor.dtype.itemsize,
            traits=tuple(traits),
        )

    def address(self, tensor: Any) -> int | None:
        is_whole = len(tensor.sharding._device_assignment) == 1
        return int(tensor.unsafe_buffer_pointer()) if is_whole else None

    def device_name(self, device: object) -> str | None:
        return _device_name(device) if isinstance(device, jax.Device) else None


def _device_name(device: Any) -> str:
    return f"{device.platform}:{device.id}"


def _strides(tensor: Any) -> tuple[int, ...] | None:
    layout = tensor.format.layout
    if getattr(layout, "tiling", None) or getattr(layout, "_tiling", None):  # as in JAX 0.7.0
        return None
    strides, step = [0] * tensor.ndim, 1
    for axis in reversed(range(tensor.ndim) if layout is None else layout.major_to_minor):
        strides[axis] = step
        step *= tensor.shape[axis]
    return tuple(strides)
