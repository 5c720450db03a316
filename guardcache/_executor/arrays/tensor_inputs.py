"""Guard the tensors, operators and modes of a framework as they are read from the frame."""

import dataclasses
import sys
from collections.abc import Hashable
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.numbers import MIN_SYMBOLIC_SIZE
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, Record, Tensor, TensorFunction, Variable
from guardcache._inspect.lookup import is_one_of, name_of
from guardcache.core import (
    AttributeExprNode,
    BinaryExprNode,
    ConstantExprNode,
    ExprNodeBase,
    ItemExprNode,
    ValueMatchGuard,
)
from guardcache.core.tensors.guards import TensorClassGuard
from guardcache.frameworks import describe_tensor
from guardcache.frameworks.capture import Capture, capture_of, framework_of, load_capture
from guardcache.sir import MetaInfo, Op, Size


def assume_modes(trace: Trace, capture: Capture) -> Hashable:
    """Assume that the framework's modes stay as they are, and return their values."""
    if capture not in trace.modes:
        values = tuple(assume_mode(trace, mode) for mode in capture.modes())
        if reason := capture.why_unavailable():
            raise Unsupported(reason)
        trace.modes[capture] = values
    return trace.modes[capture]


def assume_mode(trace: Trace, mode: ExprNodeBase) -> Hashable:
    value: Hashable = mode.eval(trace.frame)
    trace.assume.exactly(mode, ValueMatchGuard(value))
    return value


def classify(trace: Trace, source: ExprNodeBase, value: Any) -> Variable | None:
    """Examine a tensor, an operator or a constant of a framework. None for anything else."""
    capture = capture_of(value)
    if capture is None:
        if framework := framework_of(value):
            trace.assume.of_type(source, type(value))
            raise Unsupported(str(load_capture(framework)))
        return None
    if issubclass(type(value), capture.tensor_types):
        return _tensor_input(trace, capture, source, value)
    if issubclass(type(value), capture.layers.base):
        trace.budget.allow_for(id(value))
        return None
    is_answered = trace.needs.is_torch_compiler and is_one_of(value, capture.compiler_queries)
    if name := value.__name__ if is_answered else capture.function_name(value):
        trace.assume.identical(source, value)
        return TensorFunction(value, capture, Op.of_function(value, name), source=source)
    if is_one_of(type(value), capture.shape_types):
        trace.assume.of_type(source, type(value))
        return Record(Constant(type(value)), None, value, source=source)
    if capture.is_constant(value) and type(value).__hash__ is None:
        trace.assume.identical(source, value)
        return Constant(value, source=source)
    if capture.is_constant(value):
        assume_equal(trace, source, value)
        return Constant(value, source=source)
    return None


def assume_equal(trace: Trace, source: ExprNodeBase, constant: object) -> None:
    trace.assume.of_type(source, type(constant))
    trace.assume.truth(BinaryExprNode(source, ConstantExprNode(constant), "=="), True)


def read_meta(
    trace: Trace, capture: Capture, source: ExprNodeBase, tensor: Any, may_vary: bool = False
) -> MetaInfo:
    """Guard a tensor of the frame, and describe it with a variable for each varying size."""
    trace.assume.of_type(source, type(tensor))
    if not is_one_of(type(tensor), capture.tensor_types):
        raise Unsupported(f"`{source}` is a {name_of(type(tensor))}, a subclass of tensors")
    info = describe_tensor(tensor)
    if info is None or info.shape is None:
        raise Unsupported(f"`{source}` is a tensor without a fixed shape")
    meta = capture.meta_of(info)
    shape: tuple[Size, ...] = info.shape
    if meta is not None and may_vary:
        shape = tuple(_read_size(trace, source, *each) for each in enumerate(info.shape))
    ranges = [(n, n) if isinstance(n, int) else (MIN_SYMBOLIC_SIZE, sys.maxsize) for n in shape]
    trace.assume.exactly(source, TensorClassGuard(tensor, ranges))
    if meta is None:
        raise Unsupported(f"`{source}` is not a dense tensor with memory of its own")
    return meta if shape == meta.shape else dataclasses.replace(meta, shape=shape)


def _read_size(trace: Trace, source: ExprNodeBase, axis: int, size: int) -> Size:
    expr = ItemExprNode(AttributeExprNode(source, "shape"), ConstantExprNode(axis))
    number = trace.numbers.read(expr, size) if size >= MIN_SYMBOLIC_SIZE else None
    if number is None or number.size is None:
        return size
    trace.numbers.oracle.minimums[str(number.size)] = MIN_SYMBOLIC_SIZE
    return number.size


def _tensor_input(trace: Trace, capture: Capture, source: ExprNodeBase, value: Any) -> Tensor:
    assume_modes(trace, capture)  # first, so that no mode sees what the tensor's guard reads
    is_parameter = type(value) is not capture.tensor_types[0]
    meta = read_meta(trace, capture, source, value, may_vary=not is_parameter)
    symbol = trace.graph.input(source)
    symbol.meta = meta
    return Tensor(capture, meta, source=source, symbol=symbol)
