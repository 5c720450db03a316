"""Running the backends' kernels on torch."""

import contextlib
from collections.abc import Iterator

import torch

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
