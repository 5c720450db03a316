"""Dispatch modes that make up for what fake tensors get wrong."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table, meta_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from guardcache.frameworks._torch.thread_state import autocast_devices
from guardcache.frameworks.capture import CannotCaptureError

_SIMPLE_TAGS = ("core", "pointwise", "reduction", "nondeterministic_seeded")
_ENCODER_LAYER = torch.ops.aten._transformer_encoder_layer_fwd.default


@contextlib.contextmanager
def corrections(name: str = "") -> Iterator[None]:
    """The modes for a call of the operator of this name."""
    with contextlib.ExitStack() as modes:
        if name.endswith("grouped_mm"):
            modes.enter_context(_GroupedProduct())
        if _ENCODER_LAYER not in meta_table:
            modes.enter_context(_MissingRules())
        if autocast_devices():
            modes.enter_context(_AutocastCheck())
        yield


class _MissingRules(TorchDispatchMode):  # type: ignore[misc]
    """Supplies the rules that the fake tensors of older versions of torch lack."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is _ENCODER_LAYER:
            return torch.empty_like(args[0])
        # Only the rules in Python take symbolic sizes. Around the whole call, the dispatcher for
        # them would also replace operators by others that alias less.
        with torch._C._EnablePythonDispatcher():
            return op(*args, **(kwargs or {}))


class _GroupedProduct(TorchDispatchMode):  # type: ignore[misc]
    """The rule for fake tensors takes only bfloat16, unlike the kernels."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.name() != "aten::_grouped_mm":
            return op(*args, **(kwargs or {}))
        operands: list[Any] = [*args, None, None, None]
        left, right, offsets, _, dtype = operands[:5]
        groups = offsets.shape if left.ndim == 2 else left.shape[:1]
        shape = left.shape[-2], right.shape[-1]
        return left.new_empty((*groups, *shape) if left.ndim == right.ndim else shape, dtype=dtype)


class _AutocastCheck(TorchDispatchMode):  # type: ignore[misc]
    """Refuses the operators whose dtype under autocast fake tensors cannot tell.

    Autocast stays on inside a kernel that has no rule for it, and so reaches any matrix product
    there. On fake tensors such a kernel does not run, and its result seems to stay float32.
    """

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if _leads_with_float32(args) and _leads_with_float32(result) and _is_opaque(op):
            raise CannotCaptureError(f"autocast can change the dtype inside `{op}`")
        return result


def _leads_with_float32(value: Any) -> bool:
    tensors = [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]
    return bool(tensors) and tensors[0].dtype is torch.float32


def _is_opaque(op: Any) -> bool:
    return not (
        op.is_view
        or op._schema.is_mutable
        or op in decomposition_table
        or op.name() in ("aten::max", "aten::min")  # older versions have no tag for reductions
        or any(tag.name in _SIMPLE_TAGS for tag in op.tags)
        or torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "AutocastCPU")
    )
