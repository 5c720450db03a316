"""Running the backends' kernels on torch, and compiling them with inductor."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from guardcache._support.quiet import quietly
from guardcache._support.settings import run_isolated

Function = Callable[..., Any]

# Earlier, inductor's C++ skips the rounding to half precision, whatever its options say.
KEEPS_CASTS = torch.__version__ >= (2, 13)


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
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


def compile_with_inductor(function: Function, is_dynamic: bool) -> Function:
    distribution = torch.distributions.Distribution
    validates = distribution._validate_args
    compiled = run_isolated(
        lambda: torch.compile(function, backend=_inductor(), dynamic=is_dynamic)
    )
    # The first use of the compiler turns these checks off for the whole process.
    distribution.set_default_validate_args(validates)
    is_first = True

    def call(*operands: Any) -> Any:
        """The first call imports much of the compiler. Any call may trace again, and so warn."""
        nonlocal is_first
        results = (run_isolated if is_first else quietly)(compiled, *operands)
        is_first = False
        return results

    return call


@functools.cache
def _inductor() -> Function:
    """A backend for `torch.compile`. A backward pass is compiled as it first runs."""
    compiler = importlib.import_module("torch._inductor.compile_fx")
    # One of the patterns takes a cast to a narrower float and back for no cast at all.
    options = {"emulate_precision_casts": True} if KEEPS_CASTS else {"pattern_matcher": False}
    # These take `x * 0` for 0, and compute on `arange` and constants as if no dtype had limits.
    options |= {"joint_graph_constant_folding": False, "constant_and_index_propagation": False}

    def compile_pass(*args: Any, **kwargs: Any) -> Any:
        return run_isolated(lambda: compiler.compile_fx_inner(*args, **kwargs))

    def inductor(graph: Any, examples: list[Any]) -> Any:
        return run_isolated(compiler.compile_fx, graph, examples, compile_pass, options)

    return inductor
