"""Turn operations on tensors into statements, with the metas that their framework infers."""

import dataclasses
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from guardcache import _ops as ops
from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._executor.arrays import mixed
from guardcache._executor.arrays.emit import NeedsConstants, Operands, current_meta
from guardcache._executor.arrays.strides import Origin, ask_input, assume_strides, derive_strides
from guardcache._executor.arrays.tensor_inputs import assume_mode, assume_modes
from guardcache._executor.errors import Unsupported
from guardcache._executor.state import costs
from guardcache._executor.state.class_facts import class_entry, inherits
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    ArrayMethod,
    Constant,
    GraphValue,
    Layer,
    Record,
    Sequence,
    Tensor,
    Variable,
    literal,
)
from guardcache._inspect.lookup import is_one_of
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
from guardcache.sir import MetaInfo, Op, Size, Statement, StatementKind, SymbolicSize, ValueKind
from guardcache.sir.internal import BUILD, meta_of

_INFERENCE_STEPS = 80
_PIECE_STEPS = 8


def attribute(trace: Trace, tensor: Tensor, name: str) -> Variable | None:
    capture, changes = tensor.capture, trace.flag_changes
    if name in (capture.grad_attribute, "requires_grad") and changes not in ([], [tensor]):
        raise Unsupported(f"`{name}` is read after it was changed in place for some tensor")
    kind = capture.member_kind(tensor.meta.python_type, name)
    if kind == "attribute":
        return emit(trace, capture, Op.of_attribute(name), (tensor,), {})
    if kind == "method":
        if tensor.source is not None and trace.fetch(StoredAttributeExprNode(tensor.source, name)):
            raise Unsupported(f"{trace.describe(tensor)} has its own `{name}`")
        return ArrayMethod(tensor, name)
    cls = trace.class_of(tensor)
    if class_entry(trace, cls, name) or class_entry(trace, cls, "__getattr__"):
        raise Unsupported(f"there is no rule for `{name}`, an attribute of the tensor")
    return _own_attribute(trace, tensor, name)


def _own_attribute(trace: Trace, tensor: Variable, name: str) -> Variable | None:
    """Read what a program has stored on a tensor. A new one starts with nothing."""
    if not trace.heap.was_stored(name):
        if tensor.source is not None:
            return trace.fetch(StoredAttributeExprNode(tensor.source, name))
        origin = trace.origins.get(tensor)
        if origin and not any(_own_attribute(trace, each, name) for each in origin.aliases):
            stored: Variable | None = origin.attributes.get(name)
            return stored
    raise Unsupported(f"there is no rule for `{name}`, an attribute of the instance")


def _store_on_new(trace: Trace, tensor: Variable, name: Variable, content: Variable) -> bool:
    """Set an attribute of the program's own, if no other variable can be this tensor."""
    origin, cls, key = trace.origins.get(tensor), trace.class_of(tensor), trace.known(name)
    if origin is None or origin.aliases or class_entry(trace, cls, key):
        return False
    if not inherits(trace, cls, "__setattr__", object):
        return False
    trace.graph.effect(setattr, tensor, name, content)
    trace.origins[tensor] = dataclasses.replace(
        origin, attributes=origin.attributes | {key: content}
    )
    return True


def are_same(trace: Trace, left: Tensor, right: Tensor) -> bool | None:
    """Whether two variables are one object, if the statements that made them tell."""
    for new in (left, right):
        if new in trace.origins and not trace.origins[new].aliases:
            other = right if new is left else left
            if other.source or (other in trace.origins and not trace.origins[other].aliases):
                return new is other
    return None


def apply(trace: Trace, function: Callable[..., Any], *args: Variable) -> Variable:
    """Apply one of Python's operators, to operands of which one is a tensor."""
    capture = next(each.capture for each in args if isinstance(each, Tensor))
    if isinstance(args[0], Sequence):
        raise Unsupported("an operator is applied to a sequence and a tensor")
    return emit(trace, capture, Op.of_function(function), args, {})


@CALLS.register_for(Constant)
def _to_number(
    trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords
) -> Variable | None:
    if not (isinstance(callee, Constant) and is_one_of(callee.value, (int, float))):
        return None
    tensor = trace.symbolic(args[0]) if len(args) == 1 and not kwargs else None
    if isinstance(tensor, Tensor) and tensor.capture.gives_numbers:
        return emit(trace, tensor.capture, Op.of_function(callee.value), args, {})
    return None


def length(trace: Trace, tensor: Tensor) -> Variable:
    if not tensor.meta.ndim:
        raise Unsupported("the length of a tensor without axes is needed")
    return _size(trace, tensor.meta.shape[0], [tensor])


def rows(trace: Trace, iterable: Variable) -> Variable:
    """What iteration over a tensor gives. Any other variable is returned as it is."""
    tensor = trace.examine(iterable)
    if not isinstance(tensor, Tensor):
        return iterable
    if method := tensor.capture.rows_method:
        return emit(trace, tensor.capture, Op.of_method(method), (tensor,), {})
    indices = map(Constant, range(trace.known(length(trace, tensor))))
    return record(tuple, [apply(trace, operator.getitem, tensor, index) for index in indices])


def record(cls: type, items: list[Variable]) -> Sequence:
    """A tuple or a list, or a framework's subclass of one."""
    return (Sequence if cls is tuple or cls is list else Record)(Constant(cls), items)


def emit(
    trace: Trace, capture: Capture, op: Op, args: tuple[Variable, ...], kwargs: dict[str, Variable]
) -> Variable:
    """Infer a call, add its statement unless it is a query, and return its result."""
    if mixed_result := mixed.emit(trace, op, args, kwargs, capture):
        return mixed_result
    if op is SET_ATTRIBUTE and _store_on_new(trace, *args):
        return NONE
    assume_modes(trace, capture)
    operands = Operands(trace, f"a {capture.name} call", partial(_takes, capture))
    inference, statement = operands.infer(partial(_infer, capture, op, args, kwargs, {}))
    needs_layout = inference.is_query and inference.needs_strides and not kwargs
    if needs_layout and (answer := ask_input(trace, op, args)):
        return answer
    if strides := _strides_for(trace, inference, operands.by_name()):
        general = inference  # which holds for any strides
        inference, statement = operands.infer(partial(_infer, capture, op, args, kwargs, strides))
        inference = dataclasses.replace(
            inference, aliases=general.aliases, has_certain_flags=general.has_certain_flags
        )
    oracle, named = trace.numbers.oracle, operands.by_name()
    for left, relation, right in inference.conditions:
        (oracle.equal if relation in ("==", "!=") else oracle.at_least)(left, right)
    if inference.is_query and isinstance(inference.result, Same):
        return named[inference.result.name]
    if inference.is_query:
        tensors = [each for each in named.values() if isinstance(each, Tensor)]
        return _answer(trace, inference.result, tensors)
    changes = trace.flag_changes
    if not inference.has_certain_flags or (changes and inference.mutates):
        changes.append(NONE)
    for name, meta in inference.changed.items():
        _change_meta(trace, named[name], meta)
    symbols = {symbol.name: symbol for symbol in operands.variables}
    statement.mutates = tuple(symbols[name] for name in inference.mutates)
    statement.aliases = tuple(symbols[name] for name in inference.aliases)
    call = op, statement.args, dict(statement.kwargs)
    result = _define(operands, capture, statement, inference.result)
    parts = trace.items_of(result) if isinstance(result, Sequence) else [result]
    sources = tuple(named[name] for name in inference.aliases)
    for index, part in enumerate(parts):
        if isinstance(part, Tensor) and part.symbol in statement.outputs:
            trace.origins[part] = Origin(call, named, trace.settings, index, sources)
    for part, known in zip(parts, inference.view_strides, strict=False):
        if known is not None:
            trace.strides[part] = known
    return result


def _strides_for(
    trace: Trace, inference: Inference, named: dict[str, Variable]
) -> dict[str, Strides]:
    """All the strides that the inference needs, or none."""
    found = {}
    for name in inference.needs_strides:
        tensor = named[name]
        assert isinstance(tensor, Tensor)
        if inference.is_query:
            found[name] = derive_strides(trace, tensor)
        elif (strides := assume_strides(trace, tensor)) is not None:
            found[name] = strides
        elif tensor.meta.python_type is not tensor.capture.tensor_types[0]:
            raise Unsupported("the class of a result depends on strides that are not known")
    return found if len(found) == len(inference.needs_strides) else {}


def _change_meta(trace: Trace, tensor: Variable, meta: MetaInfo) -> None:
    assert isinstance(tensor, Tensor)
    # Any other tensor may be this very one, so only a break can tell which shapes have changed.
    before = current_meta(trace, tensor.meta)
    if meta != dataclasses.replace(before, requires_grad=meta.requires_grad):
        raise Unsupported("the shape or type of a tensor is changed in place")
    tensor.meta = meta
    is_new = tensor in trace.origins and not trace.origins[tensor].aliases
    if not is_new or any(tensor.symbol in each.aliases for each in trace.graph.statements):
        trace.flag_changes.append(tensor)


def _define(operands: Operands, capture: Capture, statement: Statement, result: Any) -> Variable:
    """Emit the statement, with outputs for the tensors in `result`."""
    statement.unpacks = isinstance(result, tuple | list)
    parts = result if statement.unpacks else [result]
    metas = [part if isinstance(part, MetaInfo) else None for part in parts]
    operands.emit(statement, metas if statement.unpacks or isinstance(result, MetaInfo) else ())
    items: list[Variable] = []
    for index, part in enumerate(parts):
        if isinstance(part, MetaInfo) and part.kind is ValueKind.NUMBER:
            items.append(GraphValue(operands.trace.numbers.oracle, symbol=statement.outputs[index]))
        elif isinstance(part, MetaInfo):
            symbol = statement.outputs[index]  # whose meta has the graph's names for unknown sizes
            items.append(Tensor(capture, meta_of(symbol), symbol=symbol))
        elif isinstance(part, tuple | list):
            nested = statement.outputs[index : index + 1]
            unpacking = Statement(BUILD, nested, kind=StatementKind.TENSOR, aliases=nested)
            items.append(_define(operands, capture, unpacking, part))
        else:
            items.append(operands.by_name()[part.name] if isinstance(part, Same) else NONE)
    return record(type(result), items) if statement.unpacks else items[0]


def _answer(trace: Trace, result: Any, tensors: list[Tensor]) -> Variable:
    if isinstance(result, Shape):
        return record(result.cls, [_size(trace, size, tensors) for size in result.sizes])
    if isinstance(result, tuple | list):
        return record(type(result), [_answer(trace, part, tensors) for part in result])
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


def _takes(capture: Capture, operand: Variable) -> bool:
    if isinstance(operand, GraphValue):  # a number that depends on the contents of a tensor
        return operand.meta.python_type in (int, float)
    return type(operand) is Layer or (type(operand) is Tensor and operand.capture is capture)


def _infer(
    capture: Capture,
    op: Op,
    args: tuple[Variable, ...],
    kwargs: dict[str, Variable],
    strides: dict[str, Strides],
    operands: Operands,
) -> tuple[Inference, Statement]:
    """Ask the framework. The statement has provisional symbols, and no outputs yet."""
    trace = operands.trace
    lowered, keywords = operands.lower_call(args, kwargs)
    statement = Statement(op, lowered, keywords, kind=StatementKind.TENSOR)
    trace.budget.spend(costs.pieces_of(op, lowered, keywords, capture.name) * _PIECE_STEPS)
    if args and isinstance(layer := args[0], Layer):
        lowered = (LayerOperand(lowered[0].name, layer.value, layer.key), *lowered[1:])
    more = [assume_mode(trace, each) for each in capture.modes_of_call(op, lowered, keywords)]
    modes = trace.modes[capture], *more
    try:
        inference = quietly(capture.infer, op, lowered, keywords, modes, strides, trace.settings)
    except CannotCaptureError as error:
        raise Unsupported(str(error)) from None
    except (NotSupportedTensorArgumentError, TypeError) as error:
        raise NeedsConstants(f"{capture.name} cannot infer `{op}`: {error}", error) from None
    # Equal calls get one cached object. Earlier translations must not lower the charge.
    if id(inference) not in trace.inferences:
        trace.inferences[id(inference)] = inference
        trace.budget.spend(_INFERENCE_STEPS)
    return inference, statement
