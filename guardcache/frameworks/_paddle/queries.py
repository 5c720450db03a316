"""The questions about a tensor that need no trial: its meta, its strides or a number's type."""

from collections.abc import Callable
from typing import Any

import paddle

from guardcache.frameworks._paddle.trial import place_of
from guardcache.frameworks.capture import Call, CannotCaptureError, Inference, Shape, Strides
from guardcache.sir import MetaInfo, Symbol


def _empty(meta: MetaInfo) -> Any:
    return paddle.empty([0], meta.dtype)


def _on_empty_tensor(name: str) -> Callable[[MetaInfo], Any]:
    return lambda meta: getattr(_empty(meta), name)()


def _size(meta: MetaInfo, axis: int | None = None) -> Any:
    return Shape(paddle.Size, list(meta.shape)) if axis is None else meta.shape[axis]


def _stride(meta: MetaInfo, strides: Strides, axis: int | None = None) -> Any:
    return list(strides) if axis is None else strides[axis]


def _is_contiguous(meta: MetaInfo, strides: Strides) -> bool:
    """Paddle compares all strides, even those of axes with one item."""
    expected: Any = 1
    for size, stride in zip(reversed(meta.shape), reversed(strides), strict=True):
        if stride != expected:
            return False
        expected *= size
    return True


_META_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    "shape": _size,
    "ndim": lambda meta: meta.ndim,
    "dtype": lambda meta: meta.dtype,
    "place": lambda meta: place_of(meta.device),
    "device": lambda meta: paddle.device.Device(place_of(meta.device)),
    "stop_gradient": lambda meta: not meta.requires_grad,
    "requires_grad": lambda meta: meta.requires_grad,
    "itemsize": lambda meta: _empty(meta).itemsize,
}
_DTYPE_TESTS = ("element_size", "is_floating_point", "is_complex", "is_integer")
_META_METHODS: dict[str, Callable[..., Any]] = {
    "is_tensor": lambda meta: True,
    "is_dense": lambda meta: True,
    "is_dist": lambda meta: False,
    "size": _size,
    "dim": lambda meta: meta.ndim,
    "ndimension": lambda meta: meta.ndim,
    **{name: _on_empty_tensor(name) for name in _DTYPE_TESTS},
}
_LAYOUT_METHODS: dict[str, Callable[..., Any]] = {
    "stride": _stride,
    "get_strides": lambda meta, strides: list(strides),
    "is_contiguous": _is_contiguous,
}
ATTRIBUTES = frozenset({*_META_ATTRIBUTES, "strides"})
METHODS = frozenset({*_META_METHODS, *_LAYOUT_METHODS})


def answer(call: Call) -> Inference | None:
    """None if the call is no such question."""
    op, (tensor, *args) = call.op, call.args or (None,)
    if type(tensor) is not Symbol or tensor.name not in call.tensors or call.kwargs:
        return None
    meta, name = call.tensors[tensor.name], op.name.rpartition(".")[2]
    if not args and (op.method == "item" or op.function in (int, float)):
        return _number(meta, None if op.method else op.function)
    if name not in (ATTRIBUTES if op.attribute else METHODS):
        return None
    if any(type(arg) is Symbol and arg.name in call.numbers for arg in args):
        raise TypeError(f"`{op}` needs a constant axis")
    if len(args) > (name in ("size", "stride")) or any(type(arg) is not int for arg in args):
        raise CannotCaptureError(f"`{op}` gets arguments other than an axis")
    query = _META_ATTRIBUTES.get(name) if op.attribute else _META_METHODS.get(name)
    try:
        if query is not None:
            return Inference(query(meta, *args), is_query=True)
        if tensor.name not in call.strides:
            return Inference(None, is_query=True, needs_strides=(tensor.name,))
        if 0 in meta.shape:
            raise CannotCaptureError("the strides of an empty tensor are needed")
        query = _stride if op.attribute else _LAYOUT_METHODS[name]
        return Inference(query(meta, call.strides[tensor.name], *args), is_query=True)
    except IndexError:
        raise CannotCaptureError(f"`{op}` gets an axis that the tensor lacks") from None


def _number(meta: MetaInfo, kind: Any) -> Inference:
    """`item()` and its kin give a number of which only the type is known."""
    empty = _empty(meta)
    if not set(meta.shape) <= {1} or empty.is_complex():
        raise CannotCaptureError("a tensor that is not one real number is converted to a number")
    own = float if empty.is_floating_point() else bool if meta.dtype == paddle.bool else int
    return Inference(MetaInfo.from_number_type(kind or own))
