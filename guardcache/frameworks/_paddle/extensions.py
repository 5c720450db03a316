"""How Paddle exchanges values with NumPy, and models of `PyLayer` and `recompute`."""

import contextlib
import sys
from typing import Any

import paddle
from paddle import Tensor, is_grad_enabled, no_grad

from guardcache.frameworks._paddle.isolation import without_autocast
from guardcache.frameworks._paddle.trial import place_of
from guardcache.frameworks.extensions import Extensions, Model
from guardcache.sir import MetaInfo

_APPLY = vars(paddle.base.core.eager.PyLayer)["apply"]
_RECOMPUTE_MODULE = "paddle.distributed.fleet.recompute.recompute"


class _Context(paddle.autograd.PyLayerContext):  # type: ignore[misc]
    """The real one is written in C, and keeps what its base class stores in these attributes."""

    def __init__(self) -> None:
        self.non_differentiable = self.not_inplace_tensors = ()


def _tensors_in(values: Any) -> list[Any]:
    """Paddle looks into one level of lists and tuples."""
    groups = [each if isinstance(each, (list, tuple)) else [each] for each in values]
    return [each for group in groups for each in group if isinstance(each, Tensor)]


def _recorded(result: Any, inputs: Any, exceptions: Any, updated: Any) -> Any:
    if isinstance(result, (list, tuple)):
        result = [*result] if isinstance(result, list) else (*result,)
    outputs = _tensors_in(result if isinstance(result, (list, tuple)) else [result])
    return result, (inputs if is_grad_enabled() else (), outputs, exceptions, updated)


def _apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    context, inputs = _Context(), _tensors_in([*args, *kwargs.values()])
    with no_grad():
        result = cls.forward(context, *args, **kwargs)
    kept: tuple[Any, ...] = context.not_inplace_tensors
    updated = [each for each in inputs if not any(each is other for other in kept)]
    return _recorded(result, inputs, context.non_differentiable, updated)


def _recompute(
    function: Any,
    *args: Any,
    use_reentrant: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    if not use_reentrant:
        return function(*args, **kwargs), None
    with no_grad():
        result = function(*args, **kwargs)
    return _recorded(result, _tensors_in([*args, *kwargs.values()]), (), ())


class PaddleExtensions(Extensions):
    conversions = (paddle.to_tensor, paddle.as_tensor, paddle.asarray, paddle.from_numpy)
    shares_with_numpy = False

    def model_of(self, function: object) -> Model | None:
        if function is getattr(sys.modules.get(_RECOMPUTE_MODULE), "recompute", None):
            return Model(_recompute, refused_keywords=("offload_indices",))
        return Model(_apply) if function is _APPLY else None

    def stand_in(self, meta: MetaInfo, fill: int) -> Any:
        with without_autocast():
            tensor = paddle.full(list(meta.shape), fill, "int64").astype(meta.dtype)
            tensor = tensor._copy_to(place_of(meta.device), True)
            if meta.requires_grad:
                tensor.stop_gradient = False
                tensor = tensor.clone()  # a leaf would refuse in-place operators
        tensor.stop_gradient = not meta.requires_grad
        return tensor

    def isolated(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()


EXTENSIONS = PaddleExtensions()
