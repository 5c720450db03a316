"""Turn the call of a custom operator into one statement."""

import dataclasses
from functools import partial
from typing import Any

from guardcache._executor.arrays import ndarrays
from guardcache._executor.arrays.emit import NeedsConstants, Operands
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
from guardcache._ops.custom.schema import Type
from guardcache.core import IdMatchGuard
from guardcache.sir import MetaInfo, Op, Statement, StatementKind, ValueKind
from guardcache.sir.internal import is_array, symbols_in


def call(
    trace: Trace, callee: Instance, args: tuple[Variable, ...], kwargs: dict[str, Variable]
) -> Variable:
    operator: CustomOp = callee.value
    schema = operator.schema
    assert callee.source is not None
    trace.assume.also(callee.source, IdMatchGuard(operator))
    trace.examine(trace.field(callee, "revision"))
    try:
        bound = schema.bind(args, kwargs, literal)
    except TypeError as error:
        raise WouldRaise(str(error)) from None
    if operator.meta_rule is None and not all(each.type.is_mutated for each in schema.results):
        raise Unsupported(f"{schema.name} has no meta rule: give it one with `register_meta`")
    operands = Operands(trace, schema.name, lambda operand: True)
    return _emit(operands, *operands.infer(partial(_infer, operator, bound)))


def _fits(trace: Trace, kind: Type, variable: Variable, is_item: bool = False) -> bool:
    """Whether a variable can be an argument of this type. The operator checks constants itself."""
    wants_list = kind.is_list and not is_item
    wants_tensor = kind.base == "Tensor" and not wants_list
    match trace.symbolic(variable):
        case Constant(value=value):
            return kind.base != "Tensor" or value is None
        case Sequence(cls=Constant(value=cls)) as items if wants_list and cls in (tuple, list):
            return all(_fits(trace, kind, each, True) for each in trace.items_of(items))
        case Tensor():
            return wants_tensor
        case GraphValue(meta=meta) as array:
            ndarrays.assume_dtype(trace, array)
            is_numpy = meta.kind is not ValueKind.NUMBER
            return is_numpy if wants_tensor else kind.base != "Tensor" and not meta.ndim
        case Number() as number:
            if kind.base == "bool":
                trace.examine(number)
            return kind.base != "Tensor"
    return False


def _tensors_in(operands: Operands) -> list[Tensor]:
    return [each for each in operands.variables.values() if isinstance(each, Tensor)]


def _infer(
    operator: CustomOp, bound: dict[str, Variable], operands: Operands
) -> tuple[dict[str, Any], CustomCall, list[MetaInfo]]:
    trace, schema = operands.trace, operator.schema
    for name, kind in ((each.name, each.type) for each in schema.arguments):
        if not _fits(trace, kind, bound[name]):
            raise Unsupported(
                f"{trace.describe(bound[name])} is passed as `{name}` of {schema.name},"
                f" which takes {'a list of ' * kind.is_list}{kind.base}"
            )
    lowered = {each.name: operands.lower(bound[each.name], each.name) for each in schema.arguments}
    tensors = _tensors_in(operands)
    if len({each.capture for each in tensors}) + any(map(is_array, operands.variables)) > 1:
        raise Unsupported(f"{schema.name} is given arrays or tensors of different libraries")
    like = None  # what a result is like in all but its shape and dtype, if it is a tensor
    if tensors:
        like = dataclasses.replace(
            tensors[0].meta,
            requires_grad=any(each.meta.requires_grad for each in tensors),
            tensor_type=tensors[0].capture.tensor_types[0],
        )
    try:
        return lowered, *infer_custom(operator, lowered, trace.numbers.oracle, like)
    except MetaRuleError as error:
        raise NeedsConstants(str(error), error) from None
    except Exception as error:
        reason = f"the meta rule of {schema.name} raised {type(error).__name__}: {error}"
        raise NeedsConstants(reason, error) from None


def _emit(
    operands: Operands, lowered: dict[str, Any], function: CustomCall, metas: list[MetaInfo]
) -> Variable:
    trace, schema, tensors = operands.trace, function.operator.schema, _tensors_in(operands)
    mutated = [lowered[each.name] for each in schema.arguments if each.type.is_mutated]
    viewed = [lowered[r.source] for r in schema.results if r.source and not r.type.is_mutated]
    statement = Statement(
        Op(schema.name, function),
        *schema.split(lowered),
        kind=StatementKind.TENSOR if tensors else StatementKind.NUMPY,
        unpacks=len(metas) > 1,
        mutates=tuple(symbols_in(mutated)),
        aliases=tuple(symbols_in(viewed)),
    )
    outputs = operands.emit(statement, metas)
    if tensors:
        trace.flag_changes.append(NONE)  # only the body knows what needs a gradient

    new = zip(outputs, metas, strict=True)
    results: list[Variable] = []
    for result in schema.results:
        if result.type.is_mutated and result.source:
            results.append(operands.variables.get(lowered[result.source], NONE))
            continue
        symbol, meta = next(new)
        if tensors:
            results.append(Tensor(tensors[0].capture, meta, symbol=symbol))
        else:
            results.append(GraphValue(trace.numbers.oracle, symbol=symbol))
    return new_tuple(results) if len(results) > 1 else results[0] if results else NONE
