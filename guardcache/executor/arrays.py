"""Turn operations on arrays into statements, by the rules in `guardcache.ops`."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from guardcache import ops
from guardcache._errors import NotSupportedTensorArgumentError
from guardcache.executor.errors import Unsupported, WouldRaise
from guardcache.executor.trace import Trace
from guardcache.executor.variables import (
    NONE,
    ArrayMethod,
    Constant,
    GraphValue,
    Sequence,
    Variable,
    literal,
    parts_of,
)
from guardcache.sir import Symbol
from guardcache.sir._statement import is_large


def shape_of(array: GraphValue) -> tuple[int, ...]:
    shape = tuple(size for size in array.meta.shape if isinstance(size, int))
    if len(shape) != array.meta.ndim:
        raise Unsupported("a size that depends on the contents of an array is needed")
    return shape


def length(array: GraphValue) -> int:
    if not array.meta.ndim:
        raise WouldRaise("a scalar has no length")
    return shape_of(array)[0]


_META_ATTRIBUTES: dict[str, Callable[[GraphValue], Any]] = {
    "shape": shape_of,
    "size": lambda array: math.prod(shape_of(array)),
    "ndim": lambda array: array.meta.ndim,
    "dtype": lambda array: array.meta.dtype,
    "itemsize": lambda array: array.meta.dtype.itemsize,
}


def attribute(trace: Trace, array: GraphValue, name: str) -> Variable | None:
    if not hasattr(array.meta.python_type, name):
        return None
    if name in _META_ATTRIBUTES and ops.is_supported_dtype(array.meta.dtype):
        return literal(_META_ATTRIBUTES[name](array))
    if operator := ops.find_attribute(array.meta, name):
        return _emit(trace, operator, (array,), {})
    if ops.find_method(array.meta, name):
        return ArrayMethod(array, name)
    raise Unsupported(f"there is no rule for the array attribute `{name}`")


def call_method(
    trace: Trace, method: ArrayMethod, /, *args: Variable, **kwargs: Variable
) -> Variable:
    operator = ops.find_method(method.receiver.meta, method.name)
    assert operator is not None
    return _emit(trace, operator, (method.receiver, *args), kwargs)


def apply(trace: Trace, function: object, /, *args: Variable, **kwargs: Variable) -> Variable:
    operator = ops.find_function(function)
    if operator is None:
        raise Unsupported(f"there is no rule for {trace.describe(Constant(function))}")
    return _emit(trace, operator, args, kwargs)


def _emit(
    trace: Trace, operator: ops.Operator, args: Iterable[Variable], kwargs: dict[str, Variable]
) -> Variable:
    operands: dict[Symbol, GraphValue] = {}
    lowered = [_lower(trace, arg, operands) for arg in args]
    keywords = {name: _lower(trace, arg, operands) for name, arg in kwargs.items()}
    try:
        inference = ops.infer(operator, lowered, keywords)
    except (ops.UnsupportedCallError, NotSupportedTensorArgumentError) as error:
        raise Unsupported(str(error)) from None
    for symbol, operand in operands.items():
        if operand.source is None and is_large(symbol):
            symbol.named = _is_held(trace, operand)
    outputs = [trace.graph.new_symbol(meta) for meta in inference.metas]
    trace.graph.emit(inference.statement(outputs, trace.graph.location()))

    results: list[Variable] = [GraphValue(symbol=symbol) for symbol in outputs]
    if inference.returns is not None:
        return operands[inference.returns]
    if inference.container is not None:
        return Sequence(Constant(inference.container), results)
    return results[0] if results else NONE


def _lower(trace: Trace, variable: Variable, operands: dict[Symbol, GraphValue]) -> Any:
    variable = trace.examine(variable)
    if isinstance(variable, GraphValue):
        assert variable.symbol is not None
        operands[variable.symbol] = variable
        return variable.symbol
    if isinstance(variable, Sequence) and isinstance(variable.cls, Constant):
        items = trace.items_of(variable)
        return variable.cls.value([_lower(trace, item, operands) for item in items])
    if isinstance(variable, Constant):
        return variable.value
    raise Unsupported(f"{trace.describe(variable)} is passed to an array operation")


def _is_held(trace: Trace, array: GraphValue) -> bool:
    """Whether anything but the running operation refers to the array.

    Reuse of a buffer changes the layout of the result and so the last bits of later sums. The
    backend has to allow it exactly where plain Python would.
    """
    pending = [each for frame in trace.frames for each in (*frame.stack, *frame.locals.values())]
    seen: set[Variable] = set()
    while pending:
        variable = pending.pop()
        if variable is array:
            return True
        if variable not in seen:
            seen.add(variable)
            pending += parts_of(variable)
    return False
