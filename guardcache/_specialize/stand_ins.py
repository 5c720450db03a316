"""A `TensorInfo` in place of an array, by which `resolve` builds for a call without its memory."""

import math
import operator
import sys
from typing import Any

import numpy as np

from guardcache._specialize.classifier import MAX_DEPTH
from guardcache._specialize.specs import Array, ByType, Spec
from guardcache.core.tensors.adapters import (
    StandIn,
    TensorAdapter,
    TensorInfo,
    adapter_for,
    imported_adapters,
)
from guardcache.core.tensors.arrays import reading_for

_CONTAINERS = (tuple, list, dict)


def with_stand_ins(name: str, value: Any, spec: Spec | None) -> Any:
    """The argument with a `StandIn` for each `TensorInfo`; the same object if it holds none."""
    takes_arrays = spec is None or isinstance(spec, Array | ByType)
    if not takes_arrays or (isinstance(spec, ByType) and TensorInfo in spec.specs):
        return value
    return _replace(name, value, {}, 0)


def _replace(name: str, value: Any, done: dict[int, Any], depth: int) -> Any:
    if type(value) is TensorInfo:
        try:
            return _stand_in(value)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"the TensorInfo for {name} is wrong: {error}") from None
    cls = type(value)
    is_record = issubclass(cls, tuple) and hasattr(cls, "_make") and cls is not StandIn
    if not (is_record or any(cls is each for each in _CONTAINERS)) or depth > MAX_DEPTH:
        return value
    if id(value) not in done:
        done[id(value)] = value
        old = dict(value) if cls is dict else dict(enumerate(value))
        new = {key: _replace(name, item, done, depth + 1) for key, item in old.items()}
        if any(map(operator.is_not, old.values(), new.values())):
            make = cls._make if is_record else cls
            done[id(value)] = new if cls is dict else make(new.values())
    return done[id(value)]


def _stand_in(info: TensorInfo) -> StandIn:
    """What `info` leaves out is filled in as for a new array: contiguous and aligned."""
    if not isinstance(info.type, type):
        raise TypeError(f"type must be a class, not {info.type!r}")
    cls = _concrete_class(info)
    adapter = adapter_for(cls)
    shape = None if info.shape is None else tuple(map(operator.index, info.shape))
    if not all(0 <= size <= sys.maxsize for size in shape or ()):
        raise ValueError(f"shape must hold sizes, not be {shape}")
    strides = _strides(info, shape)
    if adapter is None and info.strides is None and strides and 0 in (shape or ()):
        strides = (0,) * len(strides)  # as NumPy makes an empty array
    if strides is None and adapter is None:
        raise ValueError(f"a {cls.__name__} has a shape, and the layout 'C', 'F' or 'strided'")
    device = _device(info.device, adapter)
    is_allocated = info.is_allocated and device != "meta"
    address = info.address
    if address is None and is_allocated and strides is not None:
        address = 0
    made = StandIn(
        *info._replace(
            type=cls,
            dtype=_dtype(info.dtype, adapter),
            shape=shape,
            strides=strides,
            device=device,
            address=address,
            is_allocated=is_allocated,
            traits=tuple(info.traits),
        )
    )
    made.reading = reading_for(made, adapter is not None)
    return made


def _concrete_class(info: TensorInfo) -> type:
    """An abstract class, such as `jax.Array`, stands for that of its framework's tensors."""
    if adapter_for(info.type) is None:
        for adapter in imported_adapters():
            if adapter.name == info.framework and issubclass(adapter.tensor_types[0], info.type):
                return adapter.tensor_types[0]
    return info.type


def _strides(info: TensorInfo, shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
    if shape is None:
        return None
    if info.strides is not None:
        if len(info.strides) != len(shape):
            raise ValueError(f"strides has {len(info.strides)} axes, but shape has {len(shape)}")
        return tuple(map(operator.index, info.strides))
    sizes = [max(size, 1) for size in shape]
    if info.layout == "F":
        return tuple(math.prod(sizes[:axis]) for axis in range(len(sizes)))
    if info.layout in ("C", "strided"):  # which is the default
        return tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
    return None


def _dtype(dtype: Any, adapter: TensorAdapter | None) -> Any:
    if adapter is None or adapter.name == "jax":
        if dtype is None:  # which NumPy would read as float64
            raise TypeError("dtype must not be None")
        return np.dtype(dtype)
    if adapter.dtype_types and not isinstance(dtype, adapter.dtype_types):
        raise TypeError(f"dtype must be one of {adapter.name}'s, not {dtype!r}")
    return dtype


def _device(device: Any, adapter: TensorAdapter | None) -> str:
    name = device if isinstance(device, str) else adapter and adapter.device_name(device)
    if not isinstance(name, str):
        raise TypeError(f"device must be a str or a framework's device, not {device!r}")
    framework = adapter and adapter.name
    is_numbered = framework == "jax" or (
        framework in ("torch", "paddle") and name not in ("cpu", "meta", "gpu_pinned")
    )
    return f"{name}:0" if is_numbered and ":" not in name else name
