"""Turn operations on tensors into statements, with the metas that their framework infers."""

import dataclasses
from collections.abc import Callable
from typing import Any

from guardcache import _ops as ops
from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._executor.arrays.ndarrays import MAX_RETRIES
from guardcache._executor.arrays.tensor_inputs import assume_mode, assume_modes, assume_strides
from guardcache._executor.errors import Unsupported
from guardcache._executor.state import costs
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    GraphValue,
    Layer,
    Number,
    Record,
    Sequence,
    Slice,
    Tensor,
    TensorMethod,
    Variable,
    literal,
    new_tuple,
)
from guardcache._inspect.lookup import ABSENT, peek
from guardcache._support.quiet import quietly
from guardcache.core import StoredAttributeExprNode
from guardcache.frameworks.capture import (
    SET_ATTRIBUTE,
    CannotCaptureError,
    Capture,
    Inference,
    LayerOperand,
    Same,
    Shape,
    Strides,
)
from guardcache.sir import MetaInfo, Op, Size, Statement, StatementKind, Symbol, SymbolicSize
from guardcache.sir.internal import BUILD, map_symbols

_INFERENCE_STEPS = 80
_PIECE_STEPS = 8


def attribute(trace: Trace, tensor: Tensor, name: str) -> Variable:
    capture, changes = tensor.capture, trace.tensors.flag_changes
    if name == capture.grad_attribute and changes not in ([], [tensor]):
        raise Unsupported(f"`{name}` is read after it was changed in place for some tensor")
    kind = capture.member_kind(tensor.meta.python_type, name)
    if kind == "attribute":
        return emit(trace, capture, Op.of_attribute(name), (tensor,), {})
    if kind == "method":
        if tensor.source is not None and trace.fetch(StoredAttributeExprNode(tensor.source, name)):
            raise Unsupported(f"{trace.describe(tensor)} has its own `{name}`")
        parts = tensor, Constant(name)
        return TensorMethod(lambda _: trace.graph.run_later(getattr, *parts), tensor, name)
    whose = "the instance" if peek(tensor.meta.python_type, name) is ABSENT else "the tensor"
    raise Unsupported(f"there is no rule for `{name}`, an attribute of {whose}")


def store_attribute(trace: Trace, tensor: Tensor, name: str, content: Variable) -> None:
    emit(trace, tensor.capture, SET_ATTRIBUTE, (tensor, Constant(name), content), {})


def apply(trace: Trace, function: Callable[..., Any], *args: Variable) -> Variable:
    """Apply one of Python's operators, to operands of which one is a tensor."""
    capture = next(each.capture for each in args if isinstance(each, Tensor))
    if isinstance(args[0], Sequence):
        raise Unsupported("an operator is applied to a sequence and a tensor")
    return emit(trace, capture, Op.of_function(function), args, {})


def length(trace: Trace, tensor: Tensor) -> Variable:
    if not tensor.meta.ndim:
        raise Unsupported("the length of a tensor without axes is needed")
    return _size(trace, tensor.meta.shape[0], [tensor])


def rows(trace: Trace, iterable: Variable) -> Variable:
    """What iteration over a tensor gives. Any other variable is returned as it is."""
    tensor = trace.examine(iterable)
    if isinstance(tensor, Tensor) and (method := tensor.capture.rows_method):
        return emit(trace, tensor.capture, Op.of_method(method), (tensor,), {})
    return iterable


def record(trace: Trace, cls: type, items: list[Variable]) -> Sequence:
    """A tuple or a list, or a framework's subclass of one."""
    if cls is tuple or cls is list:
        return Sequence(Constant(cls), items)
    make = getattr(cls, "_make", cls)  # a named tuple takes its items one by one
    return Record(
        Constant(cls), items, define=lambda _: trace.graph.run_later(make, new_tuple(items))
    )


def emit(
    trace: Trace, capture: Capture, op: Op, args: tuple[Variable, ...], kwargs: dict[str, Variable]
) -> Variable:
    """Infer a call, add its statement unless it is a query, and return its result."""
    inference, call = _infer(trace, capture, op, args, kwargs, {})
    if strides := _strides_for(trace, inference, call):
        general = inference  # which holds for any strides
        inference, call = _infer(trace, capture, op, args, kwargs, strides)
        inference = dataclasses.replace(
            inference, aliases=general.aliases, has_certain_flags=general.has_certain_flags
        )
    oracle, operands = trace.numbers.oracle, call.operands
    for left, relation, right in inference.conditions:
        (oracle.equal if relation in ("==", "!=") else oracle.at_least)(left, right)
    if inference.is_query:
        tensors = [each for each in operands.values() if isinstance(each, Tensor)]
        return _answer(trace, inference.result, tensors)
    changes = trace.tensors.flag_changes
    if not inference.has_certain_flags or (changes and inference.mutates):
        changes.append(NONE)
    for name, meta in inference.changed.items():
        _change_meta(trace, operands[name], meta)

    def real(operand: Symbol) -> Any:
        return trace.graph.argument(operands[operand.name])

    real_args, real_kwargs = map_symbols((call.args, call.kwargs), real)
    statement = Statement(op, real_args, real_kwargs, kind=StatementKind.TENSOR)
    statement.mutates = tuple(real(Symbol(name)) for name in inference.mutates)
    statement.aliases = tuple(real(Symbol(name)) for name in inference.aliases)
    result = _define(trace, capture, statement, inference.result, operands)
    parts = trace.items_of(result) if isinstance(result, Sequence) else [result]
    for part, known in zip(parts, inference.view_strides, strict=False):
        if known is not None:
            trace.tensors.strides[part] = known
    return result


def _strides_for(trace: Trace, inference: Inference, call: "_Call") -> dict[str, Strides]:
    """All the strides that the inference needs, or none."""
    found = {}
    for name in inference.needs_strides:
        tensor = call.operands[name]
        assert isinstance(tensor, Tensor)
        if (strides := assume_strides(trace, tensor)) is not None:
            found[name] = strides
        elif tensor.meta.python_type is not tensor.capture.tensor_types[0]:
            raise Unsupported("the class of a result depends on strides that are not known")
    return found if len(found) == len(inference.needs_strides) else {}


def _change_meta(trace: Trace, tensor: Variable, meta: MetaInfo) -> None:
    assert isinstance(tensor, Tensor)
    # Any other tensor may be this very one, so only a break can tell which shapes have changed.
    if meta != dataclasses.replace(
        current_meta(trace, tensor.meta), requires_grad=meta.requires_grad
    ):
        raise Unsupported("the shape or type of a tensor is changed in place")
    tensor.meta = meta
    trace.tensors.flag_changes.append(tensor)


def _define(
    trace: Trace, capture: Capture, statement: Statement, result: Any, operands: dict[str, Variable]
) -> Variable:
    """Emit the statement, with outputs for the tensors in `result`."""
    graph = trace.graph
    statement.location, statement.unpacks = graph.location(), isinstance(result, tuple | list)
    parts = result if statement.unpacks else [result]
    if statement.unpacks or isinstance(result, MetaInfo):
        statement.outputs = tuple(
            graph.new_symbol(part if isinstance(part, MetaInfo) else None) for part in parts
        )
    graph.emit(statement)
    items: list[Variable] = []
    for index, part in enumerate(parts):
        if isinstance(part, MetaInfo):
            items.append(Tensor(capture, part, symbol=statement.outputs[index]))
        elif isinstance(part, tuple | list):
            nested = statement.outputs[index : index + 1]
            unpacking = Statement(BUILD, nested, kind=StatementKind.TENSOR, aliases=nested)
            items.append(_define(trace, capture, unpacking, part, operands))
        else:
            items.append(operands[part.name] if isinstance(part, Same) else NONE)
    return record(trace, type(result), items) if statement.unpacks else items[0]


def _answer(trace: Trace, result: Any, tensors: list[Tensor]) -> Variable:
    if isinstance(result, Shape):
        return record(trace, result.cls, [_size(trace, size, tensors) for size in result.sizes])
    if isinstance(result, tuple | list):
        return record(trace, type(result), [_answer(trace, part, tensors) for part in result])
    return _size(trace, result, tensors) if isinstance(result, SymbolicSize) else literal(result)


def _size(trace: Trace, size: Size, tensors: list[Tensor]) -> Variable:
    if isinstance(size, int) or not size.is_data_dependent:
        return trace.numbers.of_size(size)
    for tensor in tensors:
        if size in tensor.meta.shape:
            graph, args = trace.graph, (tensor.symbol, tensor.meta.shape.index(size))
            symbol = graph.new_symbol(MetaInfo.from_number_type(int, size))
            kind, location = StatementKind.SYMBOLIC, graph.location()
            graph.emit(Statement(ops.SIZE_OF.op, args, {}, (symbol,), kind=kind, location=location))
            return GraphValue(trace.numbers.oracle, symbol=symbol)
    raise Unsupported("a size that the framework cannot infer is needed")


def current_meta(trace: Trace, meta: MetaInfo) -> MetaInfo:
    """Replace the sizes that guards have settled by their values."""
    if all(type(size) is int for size in meta.shape):
        return meta
    shape = list(meta.shape)
    for axis, size in enumerate(shape):
        if isinstance(size, SymbolicSize) and not size.is_data_dependent:
            known = trace.numbers.of_size(size)
            shape[axis] = known.value if isinstance(known, Constant) else size
    return dataclasses.replace(meta, shape=tuple(shape))


def varying_sizes(trace: Trace, meta: MetaInfo) -> list[Variable]:
    """The numbers in a shape that a guard could settle."""
    sizes = [size for size in meta.shape if isinstance(size, SymbolicSize)]
    return [trace.numbers.of_size(size) for size in sizes if not size.is_data_dependent]


def make_constant(
    trace: Trace, varying: dict[str, list[Variable]], error: Exception, retries_left: int
) -> None:
    """Settle the numbers of the operand that inference failed on or, in doubt, of all of them."""
    name = error.name if isinstance(error, NotSupportedTensorArgumentError) else None
    for each in [name] if name in varying and retries_left > 1 else varying:
        for number in varying[each]:
            trace.examine(number)


class _Call:
    """Arguments as inference sees them. Operands are named by position, so that it can cache."""

    def __init__(
        self,
        trace: Trace,
        capture: Capture,
        args: tuple[Variable, ...],
        kwargs: dict[str, Variable],
    ) -> None:
        self._trace, self._capture = trace, capture
        self._symbols: dict[Variable, Symbol] = {}
        self.operands: dict[str, Variable] = {}
        self.varying: dict[str, list[Variable]] = {}  # the numbers in each operand
        self.args = tuple(map(self._lower, args))
        self.kwargs = {name: self._lower(arg) for name, arg in kwargs.items()}

    def _lower(self, variable: Variable) -> Any:
        trace = self._trace
        match trace.symbolic(variable):
            case Tensor() as tensor if tensor.capture is self._capture:
                meta = current_meta(trace, tensor.meta)
                return self._operand(tensor, meta, *varying_sizes(trace, meta))
            case Layer() as layer:
                return self._operand(layer, None)
            case Number() as number if type(number.value) is not bool:
                meta = MetaInfo.from_number_type(type(number.value), number.size)
                return self._operand(number, meta, number)
            case GraphValue() as size if size.meta.python_type is int and size.meta.value:
                return self._operand(size, size.meta)
            case Number() | Constant():
                return trace.known(variable)
            case Sequence(cls=Constant()) as sequence:
                items = trace.items_of(sequence)
                with trace.nesting.walk(sequence):
                    return (list if sequence.is_list else tuple)(map(self._lower, items))
            case Slice(bounds=bounds):
                return slice(*map(self._lower, bounds))
        raise Unsupported(f"{trace.describe(variable)} is passed to a {self._capture.name} call")

    def _operand(self, variable: Variable, meta: MetaInfo | None, *numbers: Variable) -> Symbol:
        if variable not in self._symbols:
            name = f"a{len(self._symbols)}"
            self._symbols[variable], self.operands[name] = Symbol(name, meta), variable
            if numbers:
                self.varying[name] = list(numbers)
        return self._symbols[variable]


def _infer(
    trace: Trace,
    capture: Capture,
    op: Op,
    args: tuple[Variable, ...],
    kwargs: dict[str, Variable],
    strides: dict[str, Strides],
) -> tuple[Inference, _Call]:
    """Ask the framework, making constants of the numbers that it cannot take as symbols."""
    modes = assume_modes(trace, capture)
    for retries_left in range(MAX_RETRIES, -1, -1):
        call = _Call(trace, capture, args, kwargs)
        lowered = call.args
        if args and isinstance(layer := args[0], Layer):
            lowered = (LayerOperand(lowered[0].name, layer.value, layer.key), *lowered[1:])
        more = [
            assume_mode(trace, each) for each in capture.modes_of_call(op, lowered, call.kwargs)
        ]
        trace.budget.spend(costs.pieces_of(op, call.args, call.kwargs, capture.name) * _PIECE_STEPS)
        try:
            inference = quietly(capture.infer, op, lowered, call.kwargs, (modes, *more), strides)
        except CannotCaptureError as error:
            raise Unsupported(str(error)) from None
        except (NotSupportedTensorArgumentError, TypeError) as error:
            if not call.varying or not retries_left:
                raise Unsupported(f"{capture.name} cannot infer `{op}`: {error}") from None
            make_constant(trace, call.varying, error, retries_left)
        else:
            # Equal calls get one cached object. Earlier translations must not lower the charge.
            if id(inference) not in trace.tensors.inferences:
                trace.tensors.inferences[id(inference)] = inference
                trace.budget.spend(_INFERENCE_STEPS)
            return inference, call
    raise AssertionError("the last attempt returns or raises")
