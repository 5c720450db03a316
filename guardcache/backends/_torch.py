"""The `"torch"` and `"inductor"` backends, and those that `fx` makes."""

import operator
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from guardcache._support.forks import started_before_fork
from guardcache.backends._offload.target import Function, Target
from guardcache.backends._torch_compilers import UNROUNDED, compile_kernel, tensor_compiler
from guardcache.frameworks.loading import import_part

_runtime = import_part("torch", "runtime")

_DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
_NAMED_AS_IN_NUMPY = (
    "absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin bitwise_and"
    " bitwise_or bitwise_xor ceil concatenate copysign cos cosh cumprod cumsum divide einsum exp"
    " expm1 floor floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log"
    " log10 log1p log2 logical_and logical_not logical_or logical_xor matmul maximum mean minimum"
    " multiply negative not_equal remainder reshape sign sin sinh sqrt stack subtract sum tan tanh"
    " trunc where all any"
)
_SINGLE_PRODUCTS = {("matmul", np.dtype("float32")), ("einsum", np.dtype("float32"))}


def _prod(tensor: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    for axis in sorted(axes, reverse=True):
        tensor = torch.prod(tensor, axis, keepdims)
    return tensor


def _why_unavailable(calls: Collection[tuple[str, np.dtype[Any]]]) -> str:
    """These settings are the whole process's, so a call cannot change them for itself."""
    if "torch" in started_before_fork and torch.get_num_threads() > 1:
        return "torch's threads do not survive a fork; call torch.set_num_threads(1) in the child"
    if not _SINGLE_PRODUCTS.isdisjoint(calls) and _rounds_products():
        return "torch is set to multiply float32 matrices in lower precision"
    return ""


def _rounds_products() -> bool:
    if hasattr(torch.backends.mkldnn, "matmul"):  # since torch 2.9
        return torch.backends.mkldnn.matmul.fp32_precision not in ("none", "ieee")
    return bool(torch.get_float32_matmul_precision() == "medium")


def _why_inductor_unavailable(calls: Collection[tuple[str, np.dtype[Any]]]) -> str:
    if "inductor" in started_before_fork:
        return "inductor's threads do not survive a fork"
    return _why_unavailable(calls)


_TORCH = Target(
    "torch",
    dtypes={np.dtype(name): getattr(torch, name) for name in _DTYPES.split()},
    functions={name: getattr(torch, name) for name in _NAMED_AS_IN_NUMPY.split()}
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
    scope=_runtime.without_modes,
    why_unavailable=_why_unavailable,
)

_INDUCTOR = replace(
    _TORCH,
    name="inductor",
    # It generates no code for complex numbers, and rounds the quotient of floats before its floor.
    dtypes={
        dtype: own
        for dtype, own in _TORCH.dtypes.items()
        if dtype.kind != "c" and own not in UNROUNDED
    },
    functions={name: f for name, f in _TORCH.functions.items() if not name.startswith("float_")},
    compile=compile_kernel,
    passes_constants=True,  # fakes do not mix with real tensors
    why_unavailable=_why_inductor_unavailable,
    tensors=tensor_compiler("inductor"),
)

TARGETS = {"torch": _TORCH, "inductor": _INDUCTOR}


def fx_target(compiler: str | Function) -> Target:
    """It leaves arrays to NumPy."""
    if isinstance(compiler, str) and compiler == "inductor":
        return replace(_INDUCTOR, functions={})
    name = compiler if isinstance(compiler, str) else getattr(compiler, "__name__", None)
    name = str(name or type(compiler).__name__)
    tensors = tensor_compiler(compiler)
    return replace(_TORCH, name=name, functions={}, why_unavailable=lambda _: "", tensors=tensors)
