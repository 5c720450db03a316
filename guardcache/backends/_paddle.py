"""The backends `"paddle"` and `"paddle_static"`."""

import contextlib
import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from guardcache.backends._offload.target import Array, Function, Target, TensorCompiler
from guardcache.backends._paddle_static import (
    back_up,
    compile_program,
    is_own_warning,
    why_not_compiled,
)

_DTYPES = "bool uint8 int8 int16 int32 int64 float32 float64 complex64 complex128"
_NAMED_AS_IN_NUMPY = (
    "add bitwise_and bitwise_or bitwise_xor ceil copysign cos cosh cumprod cumsum"
    " divide einsum expm1 floor floor_divide greater_equal isfinite isinf isnan"
    " less_equal log log10 log1p log2 logical_and logical_not logical_or logical_xor maximum"
    " minimum multiply remainder reshape sign sin sinh stack subtract tan tanh"
    " transpose trunc where"
)
_RENAMED = (
    "absolute:abs arccos:acos arccosh:acosh arcsin:asin arcsinh:asinh arctan:atan arctan2:atan2"
    " arctanh:atanh astype:cast concatenate:concat greater:greater_than invert:bitwise_not"
    " less:less_than power:pow rint:round"
)


def _reduction(name: str) -> Function:
    reduce = getattr(paddle, name)
    return lambda tensor, axes, keepdims: reduce(tensor, axis=list(axes), keepdim=keepdims)


def _only(function: Function, is_right: Callable[[Any], bool]) -> Function:
    """Refuse the dtypes for which Paddle's operator runs, but gives other values than NumPy's."""

    def restricted(tensor: Any, *args: Any) -> Any:
        if not is_right(tensor):
            raise TypeError(f"{function.__name__} differs from NumPy's on {tensor.dtype}")
        return function(tensor, *args)

    return restricted


def _position(find: Function) -> Function:
    """Paddle passes over NaNs, whereas NumPy gives the first."""

    def position(tensor: Any, axis: int) -> Any:
        if not tensor.is_floating_point():
            return find(tensor, axis)
        nans = paddle.isnan(tensor)
        first_nan = paddle.argmax(paddle.cast(nans, "int32"), axis)
        return paddle.where(paddle.any(nans, axis), first_nan, find(tensor, axis))

    return position


def _equal(a: Any, b: Any) -> Any:
    """Paddle's own test takes floats that are very close for equal."""
    if a.is_complex():
        return paddle.logical_and(_equal(a.real(), b.real()), _equal(a.imag(), b.imag()))
    if not a.is_floating_point():
        return paddle.equal(a, b)
    return paddle.logical_and(paddle.less_equal(a, b), paddle.greater_equal(a, b))


def _exp(tensor: Any) -> Any:
    """Paddle's stops falling at a denormal, so that `exp(-inf)` would not be zero."""
    result = paddle.exp(tensor)
    return paddle.where(result < paddle.finfo(result.dtype).tiny, paddle.zeros_like(result), result)


def _sqrt(tensor: Any) -> Any:
    """Paddle's is NaN for a float32 infinity."""
    return paddle.where(tensor > paddle.finfo(tensor.dtype).max, tensor, paddle.sqrt(tensor))


def _from_array(array: Array) -> Any:
    return paddle.from_dlpack(array.__dlpack__())


def _scope() -> Any:
    return contextlib.nullcontext() if paddle.in_dynamic_mode() else paddle.base.dygraph.guard()


_PADDLE = Target(
    "paddle",
    dtypes={np.dtype(name): getattr(paddle, name) for name in _DTYPES.split()},
    functions={name: getattr(paddle, name) for name in _NAMED_AS_IN_NUMPY.split()}
    | {pair.split(":")[0]: getattr(paddle, pair.split(":")[1]) for pair in _RENAMED.split()}
    | {name: _reduction(name) for name in ("all", "any", "max", "mean", "min", "prod", "sum")}
    | {
        "argmax": _position(paddle.argmax),
        "argmin": _position(paddle.argmin),
        # It rounds complex128 to single precision, and multiplies integer matrices as floats.
        "exp": _only(_exp, lambda tensor: not tensor.is_complex()),
        "matmul": _only(paddle.matmul, lambda t: t.is_floating_point() or t.is_complex()),
        "copy": lambda tensor: tensor.contiguous().clone(),
        "equal": _equal,
        "not_equal": lambda a, b: paddle.logical_not(_equal(a, b)),
        "sqrt": _sqrt,
        "getitem": operator.getitem,
        "negative": lambda tensor: paddle.multiply(tensor, paddle.full_like(tensor, -1)),
    },
    from_array=_from_array,
    to_array=np.from_dlpack,
    scope=_scope,
)

_STATIC = dataclasses.replace(
    _PADDLE,
    name="paddle_static",
    functions={},
    tensors=TensorCompiler(
        paddle.Tensor, compile_program, why_not_compiled, back_up=back_up, may_wait=is_own_warning
    ),
)

TARGETS = {"paddle": _PADDLE, "paddle_static": _STATIC}
