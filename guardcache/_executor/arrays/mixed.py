"""Turn a call that involves both NumPy and a framework into a statement.

NumPy's rule for the same call on arrays alone gives the symbolic shape. Which library then does the
work, and whether it copies, is up to both of them, so a trial run on stand-ins gives the rest.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from guardcache import _ops as ops
from guardcache._executor.arrays.array_rules import infer, mark_held
from guardcache._executor.arrays.emit import NeedsConstants, Operands
from guardcache._executor.arrays.tensor_inputs import assume_mode, assume_modes
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    External,
    GraphValue,
    Number,
    Sequence,
    Tensor,
    Variable,
)
from guardcache.frameworks.capture import Capture, capture_of
from guardcache.frameworks.exchange import Outcome, run_trial, twin_of
from guardcache.frameworks.extensions import extensions_of
from guardcache.sir import Op, Statement, StatementKind, ValueKind
from guardcache.sir.internal import example_of, is_unknown, map_symbols, meta_of

_AS_ARRAY: Any = ops.find_function(np.asarray)
_MAX_LEAVES = 64  # that are looked at: past them, a mixed call is refused like a bad operand


def emit(
    trace: Trace,
    op: Op,
    args: tuple[Variable, ...],
    kwargs: dict[str, Variable],
    library: Capture | ops.Operator,
) -> Variable | None:
    """`library` is the framework whose call it is, or NumPy's operator. None if nothing mixes."""
    leaves = _leaves([*args, *kwargs.values()])
    operator: ops.Operator | None
    if isinstance(library, ops.Operator):
        capture, operator = next(filter(None, map(_framework_of, leaves)), None), library
    elif op.method == "numpy" or any(map(_is_numpys, leaves)):
        capture, operator = library, ops.find_function(op.function)
    else:
        return None
    if capture is None or (extensions := extensions_of(capture)) is None:
        return None
    converts = op.function in extensions.conversions or (op.method == "numpy" and not operator)
    if operator is None and not (converts and args):
        return None

    def attempt(operands: Operands) -> tuple[Statement, ops.Inference]:
        lowered, keywords = operands.lower_call(args, kwargs)
        twins = {each: twin_of(each) for each in operands.variables}
        call = map_symbols(
            (lowered, keywords) if operator else (lowered[:1], {}), twins.__getitem__
        )
        twin = infer(trace, operator or _AS_ARRAY, *call)
        _require_plain_shape(op, twin, is_certain=not operator or bool(operator.primitive.ufunc))
        statement = Statement(op, lowered, keywords, kind=StatementKind.TENSOR)
        statement.mutates = tuple(each for each in twins if twins[each] in twin.mutates)
        statement.aliases = tuple(each for each in twins if twins[each] in twin.aliases)
        return statement, twin

    def takes(operand: Variable) -> bool:
        if isinstance(operand, GraphValue):
            return operand.meta.kind is not ValueKind.TENSOR  # which refuses one of several types
        return _framework_of(operand) is capture

    assume_modes(trace, capture)
    operands = Operands(trace, f"`{op}`", takes, asks_oracle=True)
    statement, twin = operands.infer(attempt)
    for mode in capture.modes_of_call(op, statement.args, dict(statement.kwargs)):
        assume_mode(trace, mode)
    oracle = trace.numbers.oracle
    for size in (size for each in statement.inputs for size in meta_of(each).shape):
        # The libraries make exceptions for these sizes: NumPy takes `tensor([1])` for the index 1.
        if not is_unknown(size) and not oracle.at_least(size, 2):
            oracle.specialize(size)
    numbers = {s: each.value for s, each in operands.variables.items() if type(each) is Number}
    outcome = run_trial(capture, statement, converts, numbers, trace.settings)
    if isinstance(outcome, str):
        raise Unsupported(f"`{op}` is applied to an array and a tensor, and {outcome}")
    return _define(operands, capture, statement, twin, outcome)


def _leaves(variables: Iterable[Variable]) -> Iterator[Any]:
    """Each is a variable, or the present value of one. Nothing is assumed of them yet."""
    pending: list[Any] = list(variables)
    for _ in range(_MAX_LEAVES):
        if not pending:
            return
        if (cls := type(each := pending.pop())) is External or cls is Sequence:
            pending.append(getattr(each, "items", None) or each.value)
        elif cls is tuple or cls is list:
            pending += each[:_MAX_LEAVES]
        else:
            yield each


def _is_numpys(leaf: Any) -> bool:
    if type(leaf) is GraphValue:
        return leaf.meta.kind is not ValueKind.NUMBER
    return issubclass(type(leaf), np.ndarray | np.generic)


def _framework_of(leaf: Any) -> Capture | None:
    if issubclass(type(leaf), Variable):
        return leaf.capture if type(leaf) is Tensor else None
    capture = capture_of(leaf)
    return capture if capture and issubclass(type(leaf), capture.tensor_types) else None


def _require_plain_shape(op: Op, twin: ops.Inference, is_certain: bool) -> None:
    if twin.container is not None:
        raise Unsupported(f"`{op}` makes several values of an array and a tensor")
    sizes = {size for meta in twin.metas for size in meta.shape}
    if any(map(is_unknown, sizes)):
        raise Unsupported(f"the shape from `{op}` depends on the contents of an array")
    # A framework may order the axes in its own way, which the trial has to be able to show.
    if not is_certain and len(set(map(example_of, sizes))) < len(sizes):
        raise NeedsConstants(f"the axes from `{op}` cannot be told apart", TypeError())


def _define(
    operands: Operands, capture: Capture, statement: Statement, twin: ops.Inference, found: Outcome
) -> Variable:
    trace, meta = operands.trace, found.meta
    statement.mutates, statement.aliases = found.mutates, found.aliases
    mark_held(operands)
    if meta is None:
        operands.emit(statement, ())
        return operands.variables[found.returns] if found.returns else NONE
    like = twin.returns.meta if twin.returns else twin.metas[0] if twin.metas else None
    if like is None or tuple(map(example_of, like.shape)) != meta.shape:
        raise Unsupported(f"`{statement.op}` gives another shape than it does for arrays")
    meta = trace.numbers.simplified(dataclasses.replace(meta, shape=like.shape))
    (symbol,) = operands.emit(statement, [meta])
    if meta.kind is ValueKind.TENSOR:
        return Tensor(capture, meta, symbol=symbol)
    return GraphValue(trace.numbers.oracle, symbol=symbol)
