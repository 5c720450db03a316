"""How torch exchanges values with NumPy, and models of `autograd.Function` and `checkpoint`."""

import functools
import sys
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, no_grad, zeros_like
from torch.autograd import Function

from guardcache._support.settings import preserving_settings
from guardcache.frameworks.extensions import Extensions, Model
from guardcache.frameworks.loading import import_part
from guardcache.sir import MetaInfo

_APPLY = vars(Function)["apply"].__func__
_NO_SETUP = Function.setup_context


class _Context(torch.autograd.function.FunctionCtx):  # type: ignore[misc]
    """The real one is written in C, and keeps what its base class stores in these attributes."""

    def __init__(self, inputs: tuple[Any, ...]) -> None:
        self.__inputs = inputs
        self.to_save = self.dirty_tensors = self.non_differentiable = ()

    @property
    def needs_input_grad(self) -> tuple[bool, ...]:
        return tuple([isinstance(each, Tensor) and each.requires_grad for each in self.__inputs])

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save


def _with_defaults(forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    code = forward.__code__
    if len(args) >= code.co_argcount:
        return args
    names = code.co_varnames[: code.co_argcount]
    given = dict(zip(names[::-1], (forward.__defaults__ or ())[::-1], strict=False)) | kwargs
    return (*args, *[given[name] for name in names[len(args) :]])


def _forward(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
    has_setup = cls.setup_context is not _NO_SETUP
    inputs = _with_defaults(cls.forward, args, kwargs) if has_setup else (*args, *kwargs.values())
    context = _Context(inputs)
    with no_grad():
        if has_setup:
            result = cls.forward(*args, **kwargs)
            cls.setup_context(context, inputs, result)
        else:
            result = cls.forward(context, *args, **kwargs)
    return context, inputs, (*result,) if isinstance(result, tuple) else result


def _outputs_in(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _record(context: Any, inputs: Any, result: Any) -> Any:
    tensors = [each for each in _outputs_in(result) if isinstance(each, Tensor)]
    outputs = [each for each in tensors if each.is_floating_point() or each.is_complex()]
    recorded = inputs if is_grad_enabled() else ()
    return recorded, outputs, context.non_differentiable, context.dirty_tensors


def _apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    context, inputs, result = _forward(cls, args, kwargs)
    return result, _record(context, inputs, result)


def _apply_with_backward(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    records = is_grad_enabled() and any(_Context((*args, *kwargs.values())).needs_input_grad)
    context, inputs, result = _forward(cls, args, kwargs)
    if records:
        backward = cls.vjp if cls.backward is Function.backward else cls.backward
        with no_grad():
            outputs = _outputs_in(result)
            backward(context, *[zeros_like(y) if isinstance(y, Tensor) else None for y in outputs])
    return result, _record(context, inputs, result)


def _checkpoint(
    function: Any,
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    **kwargs: Any,
) -> Any:
    if use_reentrant is not None and not use_reentrant:
        return function(*args, **kwargs), None
    with no_grad():
        result = function(*args, **kwargs)
    result = (*result,) if isinstance(result, tuple) else result
    return result, _record(_Context(args), args, result)


class TorchExtensions(Extensions):
    conversions = (torch.from_numpy, torch.as_tensor, torch.asarray, torch.tensor)
    shares_with_numpy = True
    lazy_namespaces = (type(torch.ops), torch._ops._OpNamespace, torch._ops.OpOverloadPacket)

    def model_of(self, function: Any) -> Model | None:
        checkpoint: Any = getattr(sys.modules.get("torch.utils.checkpoint"), "checkpoint", None)
        if function is checkpoint:
            recompute = functools.partial(checkpoint, use_reentrant=False)
            return Model(_checkpoint, ("context_fn", "debug", "early_stop"), recompute=recompute)
        return Model(_apply, with_backward=_apply_with_backward) if function is _APPLY else None

    def stand_in(self, meta: MetaInfo, fill: int) -> Any:
        with torch.inference_mode(False), torch.enable_grad():
            tensor = torch.full(meta.shape, fill, dtype=meta.dtype, device=meta.device)
            if meta.python_type is not Tensor:
                return meta.python_type(tensor, meta.requires_grad)
            # A leaf would refuse in-place operators.
            return tensor.requires_grad_().clone() if meta.requires_grad else tensor

    def isolated(self) -> Any:
        return preserving_settings(import_part, "torch", "inference").isolated()


EXTENSIONS = TorchExtensions()
