"""Find the operators whose dtype under autocast fake tensors cannot tell.

Autocast stays on inside a kernel that has no rule for it, and so reaches any matrix product there.
On fake tensors such a kernel does not run, and its result seems to stay float32.
"""

import contextlib
import importlib
from typing import Any

from guardcache.frameworks._torch.thread_state import autocast_devices
from guardcache.frameworks.capture import CannotCaptureError

torch: Any = importlib.import_module("torch")  # untyped, so that mypy agrees with or without it
_Mode: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
_leaves: Any = importlib.import_module("torch.utils._pytree").tree_leaves
_decompositions: Any = importlib.import_module("torch._decomp").decomposition_table

_SIMPLE_TAGS = ("core", "pointwise", "reduction", "nondeterministic_seeded")


def refusing_unsure_dtypes() -> contextlib.AbstractContextManager[Any]:
    return _Watch() if autocast_devices() else contextlib.nullcontext()


class _Watch(_Mode):  # type: ignore[misc]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if _leads_with_float32(args) and _leads_with_float32(result) and _is_opaque(op):
            raise CannotCaptureError(f"autocast can change the dtype inside `{op}`")
        return result


def _leads_with_float32(value: Any) -> bool:
    tensors = [each for each in _leaves(value) if isinstance(each, torch.Tensor)]
    return bool(tensors) and tensors[0].dtype is torch.float32


def _is_opaque(op: Any) -> bool:
    return not (
        op.is_view
        or op._schema.is_mutable
        or op in _decompositions
        or op.name() in ("aten::max", "aten::min")  # older versions have no tag for reductions
        or any(tag.name in _SIMPLE_TAGS for tag in op.tags)
        or torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "AutocastCPU")
    )
