"""Run a small call on real zeros, which is many times as fast as fake tensors and imports nothing.

The trial stops before any kernel of which it is not known that it only computes, and that the
shapes of its results follow from those of its operands.
"""

import contextlib
import functools
import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from guardcache.frameworks._torch.trial import FixedSizes, Trial
from guardcache.frameworks.capture import Call, Inference, Strides

_MAX_ITEMS = 2**20  # of all operands. Past it, fake tensors are faster.
_MAX_ITEMS_FOR_STRIDES = 2**26
_PLAIN_TAGS = frozenset({"core", "pointwise", "reduction"})
_UNSURE_TAGS = frozenset(
    {"data_dependent_output", "dynamic_output_shape", "nondeterministic_seeded", "inplace_view"}
)
_PLAIN_KERNELS = frozenset(
    {"_unsafe_view", "_safe_softmax", "native_batch_norm", "nll_loss_forward", "stack", "roll"}
    | {"zeros", "ones", "zeros_like", "ones_like", "empty_like", "full_like", "arange", "eye"}
    | {"new_zeros", "new_ones", "new_empty", "new_full", "fill_", "zero_", "copy_", "tril", "triu"}
    | {"masked_fill", "masked_fill_", "baddbmm", "mv", "dot", "unsafe_split", "mkldnn_rnn_layer"}
    | {"gelu", "hardswish", "softplus", "floor_divide", "squeeze_", "transpose_", "as_strided_"}
    | {"_grouped_mm", "histc", "_weight_norm_interface", "index_add_"}
)


class _Refusal(Exception):
    pass


def infer(call: Call) -> Inference | None:
    """None if fake tensors have to be asked, as they are about every error."""
    if _is_within(call, _MAX_ITEMS):
        with contextlib.suppress(Exception):
            return _RealTrial(call, _Watcher()).run()
    return None


def strides_of_results(call: Call) -> tuple[Strides | None, ...]:
    """The strides that a call gives, if those of all its operands are given. Empty if unknown."""
    if _is_within(call, _MAX_ITEMS_FOR_STRIDES):
        with contextlib.suppress(Exception):
            result = _RealTrial(call, watcher := _Watcher()).result()
            if not watcher.is_random:  # some operators choose other kernels under any mode
                result = _RealTrial(call, contextlib.nullcontext()).result()
            parts = result if isinstance(result, tuple | list) else [result]
            return tuple(x.stride() if isinstance(x, torch.Tensor) else None for x in parts)
    return ()


def _is_within(call: Call, limit: int) -> bool:
    metas = call.tensors.values()
    sizes: list[Any] = [size for meta in metas for size in meta.shape]
    if call.layer or call.numbers or any(type(size) is not int for size in sizes):
        return False
    leaves = tree_leaves((call.args, call.kwargs))
    devices = [str(each) for each in leaves if type(each) is torch.device]
    devices += [str(call.kwargs.get("device")), *(meta.device for meta in metas)]
    if {*devices, torch.get_default_device().type} - {"cpu", "None"} or _acts_unseen(call, leaves):
        return False
    counts = math.prod(abs(each) or 1 for each in leaves if type(each) is int)  # `repeat(n, n)`
    elements: Any = sum(math.prod(meta.shape) for meta in metas)
    return bool(max(counts, elements) <= limit)


def _acts_unseen(call: Call, leaves: list[Any]) -> bool:
    """Whether it may start a device, or read a tensor's memory, without any kernel to show it."""
    name = call.op.name
    moves = name.endswith(("to", "type")) and any(type(each) in (str, int) for each in leaves)
    is_device = hasattr(getattr(torch, name, None), "is_available") or "pin_memory" in (
        name,
        *call.kwargs,
    )
    is_packed = any(word in name for word in ("lstm", "gru", "rnn", "pack", "tensor_split"))
    has_indices = any(not meta.dtype.is_floating_point for meta in call.tensors.values())
    return moves or is_device or (is_packed and has_indices)


class _RealTrial(Trial):
    def __init__(self, call: Call, mode: Any) -> None:
        super().__init__(call, True, FixedSizes())
        self._mode = mode

    def make(self, shape: Any, strides: Any, dtype: Any, device: Any) -> Any:
        if strides is None:
            return torch.zeros(shape, dtype=dtype)
        tensor = torch.empty_strided(shape, strides, dtype=dtype)
        tensor.untyped_storage().fill_(0)
        return tensor

    def running(self) -> Any:
        return self._mode


class _Watcher(TorchDispatchMode):  # type: ignore[misc]
    is_random = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op._opname
        if name == "bernoulli_":  # dropout
            self.is_random, kwargs = True, kwargs | {"generator": torch.Generator()}
        elif name == "_scaled_dot_product_flash_attention_for_cpu":
            pass  # it takes no dropout
        elif name == "index":
            if any(each is not None and each.dtype is not torch.int64 for each in args[1]):
                raise _Refusal
        elif not _is_plain(op):
            raise _Refusal
        return op(*args, **kwargs)


@functools.cache
def _is_plain(op: Any) -> bool:
    tags = {tag.name for tag in op.tags}
    is_simple = (op.is_view or tags & _PLAIN_TAGS) and not tags & _UNSURE_TAGS
    return op.namespace == "aten" and bool(is_simple or op._opname in _PLAIN_KERNELS)
