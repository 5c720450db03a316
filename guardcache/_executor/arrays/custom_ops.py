"""Turn the call of a custom operator into one statement."""

import dataclasses
from typing import Any

from guardcache._executor.arrays import ndarrays, tensors
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Constant,
    GraphValue,
    Instance,
    Number,
    Sequence,
    Tensor,
    Variable,
    literal,
    new_tuple,
)
from guardcache._ops.custom import CustomCall, CustomOp
from guardcache._ops.custom.inference import MetaRuleError, infer_custom
from guardcache._ops.custom.schema import Argument, Schema
from guardcache.core import IdMatchGuard
from guardcache.sir import MetaInfo, Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import map_symbols, symbols_in


def call(
    trace: Trace, callee: Instance, args: tuple[Variable, ...], kwargs: dict[str, Variable]
) -> Variable:
    operator: CustomOp = callee.value
    schema = operator.schema
    assert callee.source is not None
    trace.assume.also(callee.source, IdMatchGuard(operator))
    trace.examine(trace.field(callee, "revision"))
    try:
        bound = schema.bind(args, kwargs, _default)
    except TypeError as error:
        raise WouldRaise(str(error)) from None
    if operator.meta_rule is None and not all(each.type.is_mutated for each in schema.results):
        raise Unsupported(f"{schema.name} has no meta rule: give it one with `register_meta`")
    return _emit(trace, *_infer(trace, operator, bound))


def _default(value: Any) -> Variable:
    if type(value) is list:
        return Sequence(Constant(list), [literal(item) for item in value])
    return literal(value)


class _Operands:
    """The arguments of a call, with a provisional symbol for each value of the graph."""

    def __init__(self, trace: Trace, schema: Schema, bound: dict[str, Variable]) -> None:
        self._trace, self._schema = trace, schema
        self.variables: dict[Symbol, Variable] = {}
        self.varying: dict[str, list[Variable]] = {}  # the numbers in each argument
        self.lowered = {each.name: self._lower(each, bound[each.name]) for each in schema.arguments}
        self.tensors = [each for each in self.variables.values() if isinstance(each, Tensor)]
        kinds = [symbol.meta.kind for symbol in self.variables if symbol.meta]
        captures = {tensor.capture for tensor in self.tensors}
        if len(captures) + (ValueKind.ARRAY in kinds) > 1:
            raise Unsupported(f"{schema.name} is given arrays or tensors of different libraries")

    def _lower(self, argument: Argument, variable: Variable, is_item: bool = False) -> Any:
        trace, kind = self._trace, argument.type
        wants_list = kind.is_list and not is_item
        wants_tensor = kind.base == "Tensor" and not wants_list
        match trace.symbolic(variable):
            case Constant(value=value) if kind.base != "Tensor" or value is None:
                return value
            case Sequence(cls=Constant(value=cls)) as items if wants_list and cls in (tuple, list):
                return cls(self._lower(argument, each, True) for each in trace.items_of(items))
            case Tensor() | GraphValue() as value if wants_tensor:
                if value.meta.kind is not ValueKind.NUMBER:
                    meta = tensors.current_meta(trace, value.meta)
                    return self._operand(argument, value, meta, *tensors.varying_sizes(trace, meta))
            case GraphValue() as scalar if kind.base != "Tensor" and not scalar.meta.ndim:
                return self._operand(argument, scalar, scalar.meta)
            case Number() as number if kind.base != "Tensor":
                if type(number.value) is bool or kind.base == "bool":
                    return trace.known(number)
                meta = MetaInfo.from_number_type(type(number.value), number.size)
                return self._operand(argument, number, meta, number)
        raise Unsupported(
            f"{trace.describe(variable)} is passed as `{argument.name}` of {self._schema.name},"
            f" which takes {'a list of ' * kind.is_list}{kind.base}"
        )

    def _operand(
        self, argument: Argument, variable: Variable, meta: MetaInfo, *numbers: Variable
    ) -> Symbol:
        if isinstance(variable, GraphValue):
            ndarrays.assume_dtype(self._trace, variable)
        symbol = Symbol(argument.name, meta)
        self.variables[symbol] = variable
        if numbers:
            self.varying.setdefault(argument.name, []).extend(numbers)
        return symbol

    def new_tensor(self) -> MetaInfo | None:
        """What a result is like in all but its shape and dtype, if it is a tensor."""
        if not self.tensors:
            return None
        first = self.tensors[0]
        return dataclasses.replace(
            first.meta,
            requires_grad=any(tensor.meta.requires_grad for tensor in self.tensors),
            tensor_type=first.capture.tensor_types[0],
        )


def _infer(
    trace: Trace, operator: CustomOp, bound: dict[str, Variable]
) -> tuple[_Operands, CustomCall, list[MetaInfo]]:
    """Apply the rule, making constants of the numbers that it cannot take as symbols."""
    oracle = trace.numbers.oracle
    for retries_left in range(ndarrays.MAX_RETRIES, -1, -1):
        operands = _Operands(trace, operator.schema, bound)
        try:
            return operands, *infer_custom(
                operator, operands.lowered, oracle, operands.new_tensor()
            )
        except Exception as error:
            varying = operands.varying
            if not varying or not retries_left:
                if isinstance(error, MetaRuleError):
                    raise Unsupported(str(error)) from None
                reason = f"raised {type(error).__name__}: {error}"
                raise Unsupported(f"the meta rule of {operator.schema.name} {reason}") from None
            tensors.make_constant(trace, varying, error, retries_left)
    raise AssertionError("the last attempt returns or raises")


def _emit(
    trace: Trace, operands: _Operands, function: CustomCall, metas: list[MetaInfo]
) -> Variable:
    schema, graph = function.operator.schema, trace.graph
    real = map_symbols(operands.lowered, lambda symbol: graph.argument(operands.variables[symbol]))
    mutated = [real[each.name] for each in schema.arguments if each.type.is_mutated]
    viewed = [real[r.source] for r in schema.results if r.source and not r.type.is_mutated]
    outputs = tuple(map(graph.new_symbol, metas))
    graph.emit(
        Statement(
            Op(schema.name, function),
            *schema.split(real),
            outputs,
            kind=StatementKind.TENSOR if operands.tensors else StatementKind.NUMPY,
            location=graph.location(),
            unpacks=len(outputs) > 1,
            mutates=tuple(dict.fromkeys(symbols_in(mutated))),
            aliases=tuple(dict.fromkeys(symbols_in(viewed))),
        )
    )
    if operands.tensors:
        trace.tensors.flag_changes.append(NONE)  # only the body knows what needs a gradient

    new = zip(outputs, metas, strict=True)
    results: list[Variable] = []
    for result in schema.results:
        if result.type.is_mutated and result.source:
            results.append(operands.variables.get(operands.lowered[result.source], NONE))
            continue
        symbol, meta = next(new)
        if operands.tensors:
            results.append(Tensor(operands.tensors[0].capture, meta, symbol=symbol))
        else:
            results.append(GraphValue(trace.numbers.oracle, symbol=symbol))
    return new_tuple(results) if len(results) > 1 else results[0] if results else NONE
