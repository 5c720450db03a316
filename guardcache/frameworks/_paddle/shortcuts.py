"""The kernels that Paddle's commonest Python functions end up calling, for the default backend.

Inference has already made the call, so its constant arguments pass the function's checks. A rule
takes those arguments that it can honour, and gives None if it cannot promise the very same call.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import paddle
from paddle import _C_ops

from guardcache.sir import Op, Statement, Symbol
from guardcache.sir.internal import meta_of

_F = paddle.nn.functional
_KernelCall = tuple[Any, ...] | None  # a function, and then its arguments
# Other versions may call other kernels. In a build for CUDA, flags choose among some.
_IS_KNOWN_VERSION = paddle.__version__.startswith("3.3.")
_HAS_CUDA = paddle.is_compiled_with_cuda()


def shorten(statement: Statement) -> Statement:
    op = statement.op
    rule = _RULES.get(getattr(paddle.Tensor, op.method, None) if op.method else op.function)
    devices = {each.meta.device[:3] for each in statement.inputs if each.meta}
    if rule is None or not _IS_KNOWN_VERSION or not devices <= {"cpu", "gpu"}:
        return statement
    try:
        call = rule(*statement.args, **statement.kwargs)
    except TypeError:  # another spelling, or an option that only the function handles
        return statement
    if call is None:
        return statement
    return dataclasses.replace(statement, op=Op(op.name, call[0]), args=call[1:], kwargs={})


def _are_ints(values: Any) -> bool:
    return type(values) in (list, tuple) and all(
        type(each) is int or (type(each) is Symbol and meta_of(each).python_type is int)
        for each in values
    )


def _unary(kernel: Callable[..., Any], x: Symbol, name: object = None) -> _KernelCall:
    return kernel, x


def _hardsigmoid(
    x: Symbol, slope: float = 0.1666667, offset: float = 0.5, name: object = None
) -> _KernelCall:
    return _C_ops.hardsigmoid, x, slope, offset


def _softmax(x: Symbol, axis: int = -1, dtype: Any = None, name: object = None) -> _KernelCall:
    return (_C_ops.softmax, x, axis) if dtype is None else None


def _linear(x: Symbol, weight: Symbol, bias: Any = None, name: object = None) -> _KernelCall:
    return None if _HAS_CUDA else (_C_ops.linear, x, weight, bias)


def _transpose(x: Symbol, perm: Any) -> _KernelCall:
    return (_C_ops.transpose, x, perm) if _are_ints(perm) else None


def _reshape(x: Symbol, shape: Any) -> _KernelCall:
    if not _are_ints(shape) or len(shape) == meta_of(x).ndim:  # it could return `x` itself
        return None
    return _C_ops.reshape, x, list(shape)


def _matmul(
    x: Symbol, y: Symbol, transpose_x: Any = False, transpose_y: Any = False
) -> _KernelCall:
    return _C_ops.matmul, x, y, transpose_x, transpose_y


def _layer_norm(
    x: Symbol, normalized_shape: Any, weight: Any = None, bias: Any = None, epsilon: float = 1e-05
) -> _KernelCall:
    shape = meta_of(x).shape
    sizes = [normalized_shape] if type(normalized_shape) is int else list(normalized_shape)
    if list(shape[-len(sizes) :]) != sizes:  # then the function has to compare them on each call
        return None
    return _C_ops.layer_norm, x, weight, bias, epsilon, len(shape) - len(sizes)


def _dropout(
    x: Symbol,
    p: Any = 0.5,
    axis: Any = None,
    training: Any = True,
    inplace: Any = False,
    mode: str = "upscale_in_train",
    name: object = None,
) -> _KernelCall:
    is_usual = axis is None and inplace is False and mode == "upscale_in_train"
    if not is_usual or type(p) is not float or not p or type(training) is not bool:
        return None
    return _run_dropout, x, p, not training


def _run_dropout(x: Any, p: float, is_test: bool) -> Any:
    seed = paddle.static.default_main_program().random_seed
    return _C_ops.dropout(x, None, p, is_test, "upscale_in_train", seed, seed != 0)


def _batch_norm(
    x: Symbol,
    running_mean: Symbol,
    running_var: Symbol,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: Any = None,
) -> _KernelCall:
    if use_global_stats is not None or type(training) is not bool:
        return None
    tensors, layout = (x, running_mean, running_var, weight, bias), data_format[1] == "C"
    options = not training, momentum, epsilon, "NCHW" if layout else "NHWC", not training, False
    return _run_batch_norm, *tensors, *options


def _run_batch_norm(*args: Any) -> Any:
    return _C_ops.batch_norm(*args)[0]


def _convolution(
    x: Symbol,
    weight: Symbol,
    *,
    bias: Any,
    stride: Any,
    padding: Any,
    padding_algorithm: str,
    dilation: Any,
    groups: int,
    data_format: str,
    channel_dim: int,
    op_type: str,
    use_cudnn: bool,
) -> _KernelCall:
    args, call = (x, weight, stride, padding, padding_algorithm), None
    if op_type == "conv2d":
        call = _C_ops.conv2d, *args, dilation, groups, data_format
    elif op_type == "depthwise_conv2d" and not _HAS_CUDA:
        call = _C_ops.depthwise_conv2d, *args, groups, dilation, data_format
    if call is None or bias is None:
        return call
    shape = [1] * meta_of(x).ndim
    shape[channel_dim] = -1
    return _run_with_bias, bias, shape, *call


def _run_with_bias(bias: Any, shape: list[int], kernel: Callable[..., Any], *args: Any) -> Any:
    return _C_ops.add(kernel(*args), _C_ops.reshape(bias, shape))


_RULES: dict[object, Callable[..., _KernelCall]] = {
    **{
        getattr(_F, name): functools.partial(_unary, getattr(_C_ops, name))
        for name in ("relu", "relu6", "hardswish")
    },
    _F.hardsigmoid: _hardsigmoid,
    _F.softmax: _softmax,
    _F.linear: _linear,
    _F.layer_norm: _layer_norm,
    _F.dropout: _dropout,
    _F.batch_norm: _batch_norm,
    _F.conv._conv_nd: _convolution,
    paddle.transpose: _transpose,
    paddle.reshape: _reshape,
    paddle.matmul: _matmul,
}
