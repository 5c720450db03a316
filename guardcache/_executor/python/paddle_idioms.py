"""What only Paddle does, in its layers, its `size` and strides, and its `auto_cast`."""

from inspect import CO_GENERATOR
from types import BuiltinFunctionType
from typing import Any, TypeGuard

from guardcache._executor.arrays import layers
from guardcache._executor.arrays.strides import derive_strides
from guardcache._executor.errors import Unsupported
from guardcache._executor.python.namespaces import own_attribute
from guardcache._executor.python.operators import binary
from guardcache._executor.state.class_facts import class_entry
from guardcache._executor.state.rules import ATTRIBUTES, CALLS, OPERATORS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    ArrayMethod,
    Constant,
    Function,
    Instance,
    Tensor,
    TensorFunction,
    Variable,
)
from guardcache.core import ConstantExprNode
from guardcache.frameworks.capture import capture_of, framework_of
from guardcache.frameworks.loading import import_part
from guardcache.sir import Op
from guardcache.sir.internal import product


@CALLS.register_for(Function)
def _store_again(
    trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    """Skip the `__setattr__` of all layers if the attribute already has this text."""
    if not isinstance(callee, Function) or callee.code.co_name != "__setattr__" or len(args) != 3:
        return None
    capture = capture_of(callee.scope.function)
    if not capture or callee.code is not capture.layers.base.__setattr__.__code__ or kwargs:
        return None
    layer, name = trace.examine(args[0]), trace.known(args[1])
    if not isinstance(layer, Instance) or trace.class_of(args[2]).value is not str:
        return None
    old = own_attribute(trace, layer, name)
    if old is None or class_entry(trace, layer.cls, name) or layers.member(trace, layer, name):
        return None
    old = trace.examine(old)
    is_same = isinstance(old, Constant) and old.value is trace.known(args[2])
    return NONE if is_same else None


def _as_number(trace: Trace, variable: Variable) -> Variable:
    """The number of items, in the place of a tensor's `size` that is both an int and callable."""
    if (
        isinstance(variable, ArrayMethod)
        and variable.name == "size"
        and _is_paddles(variable.receiver)
    ):
        return trace.numbers.of_size(product(variable.receiver.meta.shape))
    return variable


@OPERATORS.register
def _operator(trace: Trace, function: Any, left: Variable, right: Variable) -> Variable | None:
    first, second = _as_number(trace, left), _as_number(trace, right)
    return None if first is left and second is right else binary(trace, function, first, second)


def _is_paddles(variable: Variable) -> TypeGuard[Tensor]:
    return isinstance(variable, Tensor) and variable.capture.name == "paddle"


@ATTRIBUTES.register
def _attribute(trace: Trace, owner: Variable, name: str) -> Variable | None:
    if name == "strides" and _is_paddles(owner):
        _require_unchanged_strides(trace)
    return ArrayMethod(owner, name) if name == "size" and _is_paddles(owner) else None


@CALLS.register
def _ask_layout(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> None:
    match callee:
        case ArrayMethod(name="is_contiguous" | "stride" | "get_strides") if _is_paddles(
            callee.receiver
        ):
            _require_unchanged_strides(trace)


def _require_unchanged_strides(trace: Trace) -> None:
    """`contiguous()` changes its operand. No strides are derived through a call that does so."""
    for tensor in filter(_is_paddles, list(trace.origins)):
        derive_strides(trace, tensor)


@CALLS.register_for(Function)
def _auto_cast(
    trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    """Give `with` a manager that sets modes. A generator could leave its blocks out of order."""
    if not isinstance(callee, Function) or callee.code.co_name != "auto_cast":
        return None
    frame, capture = trace.frames[-1], capture_of(callee.scope.function)
    following = [each.op for each in frame.instructions[frame.position + 1 : frame.position + 3]]
    if following != ["COPY", "LOAD_SPECIAL"] or frame.function.code.co_flags & CO_GENERATOR:
        return None
    if not capture or capture.name != "paddle":
        return None
    autocast = import_part("paddle", "autocast")
    if callee.code is not autocast.CODE:
        return None
    steps = [
        TensorFunction(step, capture, Op.of_function(step), source=ConstantExprNode(step))
        for step in (autocast.enter_auto_cast, autocast.leave_auto_cast)
    ]
    block = trace.read(ConstantExprNode(autocast.Block))
    return trace.call(block, *steps, *args, **kwargs)


@CALLS.register_for(Function)
def _initial_states(
    trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    """Only where Paddle's own code asks one of its own cells, so that the shapes are plain."""
    if not isinstance(callee, Function) or callee.code.co_name != "get_initial_states" or not args:
        return None
    capture = capture_of(callee.scope.function)
    if not capture or capture.name != "paddle":
        return None
    steps = import_part("paddle", "layer_steps")
    asker = trace.frames[-1].function.code
    if callee.code is not steps.INITIAL_STATES or asker.co_filename != callee.code.co_filename:
        return None
    if not capture.is_own_layer(trace.class_of(args[0]).value):
        return None
    model = trace.read(ConstantExprNode(steps.initial_states))
    return trace.call(model, *args, **kwargs)


@CALLS.register
def _kernel(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    """A few of Paddle's layers call a kernel without the public function around it."""
    if not isinstance(callee, Constant) or type(callee.value) is not BuiltinFunctionType:
        return None
    caller = trace.frames[-1].function.scope.function
    if framework_of(caller) != "paddle" or not (capture := capture_of(caller)):
        return None
    steps = import_part("paddle", "layer_steps")
    if callee.value not in steps.KERNELS or not caller.__module__.startswith(steps.CALLERS):
        return None
    model, function = steps.KERNELS[callee.value]
    op = Op(str(capture.function_name(function)), function)
    run = TensorFunction(function, capture, op, source=ConstantExprNode(function))
    return trace.call(trace.read(ConstantExprNode(model)), run, *args, **kwargs)


@CALLS.register
def _unique_name(
    trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    """Each new layer counts up for its name, so a guard on that would never pass again."""
    if not isinstance(callee, Function) or callee.code.co_name != "generate" or len(args) != 1:
        return None
    if callee.scope.function.__module__ != "paddle.base.unique_name":
        return None
    for function in (frame.function for frame in trace.frames):
        is_container = function.scope.function.__module__ == "paddle.nn.layer.container"
        if is_container and function.code.co_name == "__getitem__":
            return args[0]  # a slice of a container has no parameters of its own to name
    raise Unsupported("Paddle makes a new name, as it does for each new layer")
