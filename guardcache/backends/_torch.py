"""The `"torch"` and `"inductor"` backends."""

import contextlib
import functools
import importlib
import operator
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache._support.forks import started_before_fork
from guardcache._support.quiet import quietly
from guardcache.backends._offload.target import Function, Target, as_guest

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
_SINGLE_PRODUCTS = {("matmul", np.dtype("float32")), ("einsum", np.dtype("float32"))}
# Earlier, inductor's C++ skips the rounding to half precision, whatever its options say.
_KEEPS_CASTS = torch.__version__ >= (2, 13)
_UNROUNDED = () if _KEEPS_CASTS else ("torch.float16", "torch.bfloat16")


def _prod(tensor: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    for axis in sorted(axes, reverse=True):
        tensor = torch.prod(tensor, axis, keepdims)
    return tensor


@contextlib.contextmanager
def _scope() -> Iterator[None]:
    """Keep the caller's autocast, modes and transforms from the arithmetic on arrays."""
    transforms = torch._C._functorch
    with contextlib.ExitStack() as undo:
        if torch.is_autocast_enabled("cpu"):
            undo.enter_context(torch.autocast("cpu", enabled=False))
        if torch._C._len_torch_function_stack():
            undo.enter_context(torch._C.DisableTorchFunction())
        if torch._C._len_torch_dispatch_stack():
            undo.enter_context(torch.utils._python_dispatch._disable_current_modes())
        while transforms.peek_interpreter_stack() is not None:
            undo.callback(transforms.push_dynamic_layer_stack, transforms.pop_dynamic_layer_stack())
        if (tracing := torch._C._get_tracing_state()) is not None:
            undo.callback(torch._C._set_tracing_state, tracing)
            torch._C._set_tracing_state(None)
        yield


def _obstacle(calls: Collection[tuple[str, np.dtype[Any]]]) -> str:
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


def _obstacle_to_inductor(calls: Collection[tuple[str, np.dtype[Any]]]) -> str:
    if "inductor" in started_before_fork:
        return "inductor's threads do not survive a fork"
    return _obstacle(calls)


def _memory(operand: Any) -> Iterator[range]:
    is_layer = isinstance(operand, torch.nn.Module)
    for tensor in (*operand.parameters(), *operand.buffers()) if is_layer else (operand,):
        if isinstance(tensor, torch.Tensor):
            storage = tensor.untyped_storage()
            yield range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _compile(function: Function, is_dynamic: bool) -> Function:
    distribution = torch.distributions.Distribution
    validates = distribution._validate_args
    compiled = as_guest(lambda: torch.compile(function, backend=_inductor(), dynamic=is_dynamic))
    # The first use of the compiler turns these checks off for the whole process.
    distribution.set_default_validate_args(validates)
    is_first = True

    def call(*operands: Any) -> Any:
        """The first call imports much of the compiler. Any call may trace again, and so warn."""
        nonlocal is_first
        results = (as_guest if is_first else quietly)(compiled, *operands)
        is_first = False
        return results

    return call


@functools.cache
def _inductor() -> Function:
    """A backend for `torch.compile`. A backward pass is compiled as it first runs."""
    compiler = importlib.import_module("torch._inductor.compile_fx")
    # One of the patterns takes a cast to a narrower float and back for no cast at all.
    options = {"emulate_precision_casts": True} if _KEEPS_CASTS else {"pattern_matcher": False}
    # These take `x * 0` for 0, and compute on `arange` and constants as if no dtype had limits.
    options |= {"joint_graph_constant_folding": False, "constant_and_index_propagation": False}

    def compile_pass(*args: Any, **kwargs: Any) -> Any:
        return as_guest(lambda: compiler.compile_fx_inner(*args, **kwargs))

    def inductor(graph: Any, examples: list[Any]) -> Any:
        return as_guest(compiler.compile_fx, graph, examples, compile_pass, options)

    return inductor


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
    obstacle=_obstacle,
)

_INDUCTOR = replace(
    _TORCH,
    name="inductor",
    # It generates no code for complex numbers, and rounds the quotient of floats before its floor.
    dtypes={
        dtype: own
        for dtype, own in _TORCH.dtypes.items()
        if dtype.kind != "c" and str(own) not in _UNROUNDED
    },
    primitives={name: f for name, f in _TORCH.primitives.items() if not name.startswith("float_")},
    compile=_compile,
    obstacle=_obstacle_to_inductor,
    compiled_tensor_type=torch.Tensor,
    uncompiled_dtypes=_UNROUNDED,
    memory=_memory,
)

TARGETS = {"torch": _TORCH, "inductor": _INDUCTOR}
