"""Turn operations on arrays into statements, by the rules in `guardcache._ops`."""

from collections.abc import Callable
from operator import getitem, mul

from guardcache import _ops as ops
from guardcache._executor.arrays import magnitudes, mixed
from guardcache._executor.arrays.array_rules import infer, mark_held
from guardcache._executor.arrays.emit import Operands
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    ArrayMethod,
    Constant,
    GraphValue,
    Number,
    Sequence,
    Variable,
    literal,
    new_tuple,
)
from guardcache.core import NumPyDtypeMatchGuard
from guardcache.sir import StatementKind, ValueKind
from guardcache.sir.internal import all_statements, is_unknown, meta_of, product


def assume_dtype(trace: Trace, value: GraphValue) -> None:
    """The guard on a scalar's class leaves open a unit of time, a length or the fields."""
    meta = value.meta
    if value.source and meta.kind is ValueKind.SCALAR and not ops.is_supported_dtype(meta.dtype):
        trace.assume.also(value.source, NumPyDtypeMatchGuard(meta.dtype))


def length(array: GraphValue) -> int:
    """Return the length, and assume that it stays so."""
    if not array.meta.ndim:
        raise WouldRaise("a scalar has no length")
    if is_unknown(array.meta.shape[0]):
        raise Unsupported("a size that depends on the contents of an array is needed")
    return array.oracle.specialize(array.meta.shape[0])


def size_along(trace: Trace, array: GraphValue, axis: int) -> Variable:
    size = array.meta.shape[axis]
    if is_unknown(size):
        return _emit(trace, ops.SIZE_OF, (array, Constant(axis)), {})
    return trace.numbers.of_size(size)


def _shape(trace: Trace, array: GraphValue) -> Variable:
    return new_tuple(size_along(trace, array, axis) for axis in range(array.meta.ndim))


def _size(trace: Trace, array: GraphValue) -> Variable:
    shape = array.meta.shape
    total: Variable = trace.numbers.of_size(product(n for n in shape if not is_unknown(n)))
    for axis, size in enumerate(shape):
        if is_unknown(size):
            total = apply(trace, mul, size_along(trace, array, axis), total)
    return total


_OF_ANY_NUMBER = ("real", "imag")
_META_ATTRIBUTES: dict[str, Callable[[Trace, GraphValue], Variable]] = {
    "shape": _shape,
    "size": _size,
    "ndim": lambda trace, array: literal(array.meta.ndim),
    "dtype": lambda trace, array: literal(array.meta.dtype),
    "itemsize": lambda trace, array: literal(array.meta.dtype.itemsize),
}


def attribute(trace: Trace, array: GraphValue, name: str) -> Variable | None:
    assert array.symbol is not None
    meta = meta_of(array.symbol)  # which may have alternatives
    if name in _OF_ANY_NUMBER and not meta.shape and ops.is_supported_dtype(meta.dtype):
        return _emit(trace, ops.ATTRIBUTES[name], (array,), {})
    if not hasattr(array.meta.python_type, name):
        return None
    if name in _META_ATTRIBUTES and ops.is_supported_dtype(array.meta.dtype):
        return _META_ATTRIBUTES[name](trace, array)
    if operator := ops.find_attribute(array.meta, name):
        return _emit(trace, operator, (array,), {})
    if ops.find_method(array.meta, name):
        return ArrayMethod(array, name)
    raise Unsupported(f"there is no rule for the array attribute `{name}`")


def set_shape(trace: Trace, array: GraphValue, shape: Variable) -> None:
    """From here on the variable stands for a view, so no other one may be the same object."""
    made, others = array.symbol, list(all_statements(trace.graph.statements))
    maker = next((each for each in others if made in each.outputs), None)
    shared = [each for each in others if made in each.aliases or (each is maker and each.aliases)]
    if (
        maker is None
        or maker.blocks
        or trace.graph.is_in_block
        or any(each.op.function is not getitem for each in shared)
        or any(each.kind is not StatementKind.NUMPY for each in others if made in each.inputs)
    ):
        raise Unsupported("the shape is changed of an array that others may hold")
    array.symbol = apply(trace, ops.with_shape, array, shape).symbol


def raise_error(trace: Trace, name: str, args: list[Variable], **options: Variable) -> None:
    if not all(isinstance(trace.symbolic(each), Constant | Number | GraphValue) for each in args):
        raise Unsupported("an exception is raised with more than text, numbers and arrays")
    _emit(trace, ops.RAISE, (Constant(name), *args), options)


def call_method(
    trace: Trace,
    array: GraphValue,
    name: str,
    args: tuple[Variable, ...],
    kwargs: dict[str, Variable],
) -> Variable:
    operator = ops.find_method(array.meta, name)
    assert operator is not None
    return _emit(trace, operator, (array, *args), kwargs)


def apply(trace: Trace, function: object, /, *args: Variable, **kwargs: Variable) -> Variable:
    operator = ops.find_function(function)
    if operator is None:
        raise Unsupported(f"there is no rule for {trace.describe(Constant(function))}")
    return _emit(trace, operator, args, kwargs)


def _emit(
    trace: Trace, operator: ops.Operator, args: tuple[Variable, ...], kwargs: dict[str, Variable]
) -> Variable:
    if result := mixed.emit(trace, operator.op, args, kwargs, operator):
        return result
    operands = Operands(trace, "an array operation", _is_array, asks_oracle=True)
    inference = operands.infer(lambda _: infer(trace, operator, *operands.lower_call(args, kwargs)))
    mark_held(operands)
    metas = map(trace.numbers.simplified, inference.metas)
    outputs = operands.emit(inference.statement(()), metas)

    results: list[Variable] = [GraphValue(trace.numbers.oracle, symbol=each) for each in outputs]
    if inference.returns is not None:
        return operands.variables[inference.returns]
    if inference.container is not None:
        return Sequence(Constant(inference.container), results)
    if results and inference.kind is StatementKind.SYMBOLIC:
        magnitudes.note(trace, results[0], operator.op.function, args)
    return results[0] if results else NONE


def _is_array(operand: Variable) -> bool:
    return type(operand) is GraphValue
