"""Find out what a call does, by the cheapest trial that can tell."""

import contextlib
import dataclasses
import functools
import logging
import operator
from collections.abc import Iterator
from typing import Any

import torch

from guardcache._support.forks import fork_blocking_lock
from guardcache._support.settings import preserving_settings
from guardcache.frameworks._torch import real_trial, unknown_sizes
from guardcache.frameworks.capture import Call, CannotCaptureError, Inference, Strides
from guardcache.frameworks.loading import import_part
from guardcache.sir import MetaInfo, Symbol
from guardcache.sir.internal import meta_of

_LAYOUT_QUERIES = ("stride", "is_contiguous")
_MAX_LISTED = 64  # items of `tolist()`

_lock = fork_blocking_lock()  # `isolated` changes settings of the whole process


def infer(call: Call) -> Inference:
    if call.op.method in ("item", "tolist") or call.op.function in (int, float):
        return _as_numbers(call)
    if call.op.method in _LAYOUT_QUERIES and not call.strides:
        return Inference(None, is_query=True, needs_strides=tuple(call.tensors))
    if call.op.function in (operator.getitem, operator.setitem):
        tensor, index, *value = call.args
        call = dataclasses.replace(call, args=(tensor, _at_zero(index), *value))
    return unknown_sizes.infer(call, _infer_on_any)


def _at_zero(index: Any) -> Any:
    """Which item an int picks makes no difference to the metas, but torch would fix its value."""
    if type(index) is tuple or type(index) is list:
        return type(index)(map(_at_zero, index))
    return 0 if type(index) is Symbol and meta_of(index).python_type is int else index


def _infer_on_any(call: Call) -> Inference:
    with isolated():
        inference = real_trial.infer(call)
    return inference or infer_on_fakes(call)


def infer_on_fakes(call: Call) -> Inference:
    module = _fake_trial()
    with isolated():
        inference: Inference = module.infer(call)
    return inference


def strides_of_results(call: Call) -> tuple[Strides | None, ...]:
    """Fake tensors are only sure of views. The strides of other results take a real run."""
    with isolated():
        strides = real_trial.strides_of_results(call)
    return strides or infer_on_fakes(call).view_strides


def _as_numbers(call: Call) -> Inference:
    """`item()` and its kin give numbers of which only the type is known."""
    meta = call.args[0].meta
    dtype, is_list = meta.dtype, call.op.method == "tolist" and meta.ndim
    kind: Any = float if dtype.is_floating_point else bool if dtype is torch.bool else int
    kind = kind if call.op.method else call.op.function
    number = MetaInfo.from_number_type(kind)
    if len(call.args) == 1 and not call.kwargs and not dtype.is_complex:
        if not is_list and set(meta.shape) <= {1}:
            return Inference(number)
        if is_list and meta.ndim == 1 and meta.shape[0] in range(_MAX_LISTED):
            return Inference([number] * meta.shape[0])
    raise CannotCaptureError(f"`{call.op}` needs the contents of a tensor")


@functools.cache
def _fake_trial() -> Any:
    """Fake tensors import torch's compiler, which takes seconds and changes settings."""
    return preserving_settings(import_part, "torch", "fake_trial")


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Keep the trial from the user's hooks, caches and logs, and from using up a warning."""
    log = logging.getLogger("torch._subclasses.fake_tensor")
    with _lock, contextlib.ExitStack() as undo:
        undo.callback(setattr, log, "disabled", log.disabled)
        log.disabled = True
        undo.callback(torch.set_warn_always, torch.is_warn_always_enabled())
        torch.set_warn_always(True)
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        undo.enter_context(torch._C._DisableFuncTorch())
        if torch._C._autograd._top_saved_tensors_default_hooks(True):
            hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda kept: kept)
            undo.enter_context(hooks)
        yield
