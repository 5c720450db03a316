"""Fill in what the fake tensors of older versions of torch lack."""

import contextlib
import importlib
from typing import Any

torch: Any = importlib.import_module("torch")  # untyped, so that mypy agrees with or without it
_Mode: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

_ENCODER_LAYER = torch.ops.aten._transformer_encoder_layer_fwd.default
_HAS_GAPS = _ENCODER_LAYER not in importlib.import_module("torch._decomp").meta_table


def filling_gaps() -> contextlib.AbstractContextManager[Any]:
    return _Filler() if _HAS_GAPS else contextlib.nullcontext()


class _Filler(_Mode):  # type: ignore[misc]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is _ENCODER_LAYER:
            return torch.empty_like(args[0])
        # Only the rules in Python take symbolic sizes. Around the whole call, the dispatcher for
        # them would also replace operators by others that alias less.
        with torch._C._EnablePythonDispatcher():
            return op(*args, **(kwargs or {}))
