"""The `"torch"` and `"inductor"` backends."""

import contextlib
import importlib
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache.backends._offload.target import Function, Target

torch: Any = importlib.import_module("torch")

_DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
_NAMED_AS_IN_NUMPY = (
    "absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin bitwise_and"
    " bitwise_or bitwise_xor ceil concatenate copysign cos cosh cumprod cumsum divide einsum exp"
    " expm1 floor floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log"
    " log10 log1p log2 logical_and logical_not logical_or logical_xor matmul maximum mean minimum"
    " multiply negative not_equal remainder reshape sign sin sinh sqrt stack subtract sum tan tanh"
    " trunc where all any"
)


def _prod(tensor: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    for axis in sorted(axes, reverse=True):
        tensor = torch.prod(tensor, axis, keepdims)
    return tensor


def _scope() -> Any:
    """Autocast would compute NumPy's float32 products in bfloat16."""
    if torch.is_autocast_enabled("cpu"):
        return torch.autocast("cpu", enabled=False)
    return contextlib.nullcontext()


def _compile(function: Function, is_dynamic: bool) -> Function:
    distribution = torch.distributions.Distribution
    validates = distribution._validate_args
    compiled: Function = torch.compile(function, backend="inductor", dynamic=is_dynamic)
    # The first use of the compiler turns these checks off for the whole process.
    distribution.set_default_validate_args(validates)
    return compiled


_TORCH = Target(
    "torch",
    dtypes={np.dtype(name): getattr(torch, name) for name in _DTYPES.split()},
    primitives={name: getattr(torch, name) for name in _NAMED_AS_IN_NUMPY.split()}
    | {
        "astype": lambda tensor, dtype: tensor.to(dtype),
        "copy": lambda tensor: tensor.clone(memory_format=torch.contiguous_format),
        "equal": torch.eq,
        "float_floor_divide": torch.floor_divide,
        "float_remainder": torch.remainder,
        "getitem": operator.getitem,
        "invert": torch.bitwise_not,
        "max": torch.amax,
        "min": torch.amin,
        "power": torch.pow,
        "prod": _prod,
        "rint": torch.round,
        "transpose": torch.permute,
    },
    from_array=torch.from_numpy,
    to_array=torch.Tensor.numpy,
    scope=_scope,
)

_INDUCTOR = replace(
    _TORCH,
    name="inductor",
    # It generates no code for complex numbers, and rounds the quotient of floats before its floor.
    dtypes={dtype: own for dtype, own in _TORCH.dtypes.items() if dtype.kind != "c"},
    primitives={name: f for name, f in _TORCH.primitives.items() if not name.startswith("float_")},
    compile=_compile,
    compiled_tensor_type=torch.Tensor,
)

TARGETS = {"torch": _TORCH, "inductor": _INDUCTOR}
