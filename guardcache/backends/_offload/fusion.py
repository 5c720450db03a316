"""Makes one kernel of statements that have stores between them, by functionalizing them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from guardcache._ops.custom import custom_call
from guardcache._ops.generated import SCATTER
from guardcache._ops.lowering import NotLoweredError
from guardcache.backends._offload.builder import lower
from guardcache.backends._offload.kernel import Kernel
from guardcache.backends._offload.placement import (
    PlacedGraph,
    place_nothing,
    place_stepwise,
    split_store,
)
from guardcache.backends._offload.target import Target
from guardcache.backends.eager import compile_function
from guardcache.sir import (
    FunctionalGraph,
    FunctionalizationError,
    Graph,
    Op,
    Statement,
    StatementKind,
    Symbol,
    Update,
    functionalize,
)
from guardcache.sir.internal import Run, example_of, meta_of, split_into_runs

_CREATION = "zeros ones empty full zeros_like ones_like empty_like full_like eye arange linspace"
# The one kernel copies whole arrays. That cannot pay if the work is this much smaller.
_MAX_COPIED_PER_TOUCHED = 4
_MIN_COSTLY_ITEMS = 32 * 1024
# XLA fuses each one into all later ones: fifty updates of a row take it ten seconds.
_MAX_SMALL_STORES = 16


def place(graph: Graph, target: Target) -> PlacedGraph:
    """Decide what runs where. A target that can scatter also takes the stores."""
    has_arrays = any(each.kind is StatementKind.NUMPY for each in graph.statements)
    if target.tensors is not None and not (target.functions and has_arrays):
        same = graph.inputs, graph.outputs, graph.statements, graph.name
        return PlacedGraph(*same, target.name, graph.statements)
    if reason := target.why_unavailable(()):  # even trying a function out could hang
        return place_nothing(graph, target, reason)
    if "scatter" not in target.functions:
        return place_stepwise(graph, target)
    # The statements that are not NumPy's must see each store that was made before them.
    runs = split_into_runs(graph.statements, graph.outputs, _is_array_work)
    parts = [_place_run(run, graph.name, target) for _, run in runs]
    return PlacedGraph(
        graph.inputs,
        graph.outputs,
        graph.statements,
        graph.name,
        target.name,
        [statement for part in parts for statement in part.program],
        [kernel for part in parts for kernel in part.kernels],
        [note for part in parts for note in part.notes],
    )


def _is_array_work(statement: Statement) -> bool:
    is_numpy = statement.kind in (StatementKind.NUMPY, StatementKind.SYMBOLIC)
    return is_numpy and not custom_call(statement)


def _place_run(run: Run, name: str, target: Target) -> PlacedGraph:
    graph = Graph(run.inputs, run.outputs, run.statements, name)
    stepwise = place_stepwise(graph, target)
    if not stepwise.kernels or not any(each.mutates for each in run.statements):
        return stepwise
    try:
        fusion = Fusion(functionalize(graph), stepwise, target)
    except (FunctionalizationError, NotLoweredError) as reason:
        return replace(stepwise, notes=[*stepwise.notes, f"# store by store: {reason}"])
    call = run.as_call(Op(target.name, fusion))
    return replace(stepwise, program=[call], kernels=[], notes=[fusion])


class Fusion:
    """Runs a graph as one kernel and then its write-backs, or if the inputs forbid that, stepwise.

    `str()` says which of the two ran how often.
    """

    def __init__(self, functional: FunctionalGraph, stepwise: PlacedGraph, target: Target) -> None:
        write_backs = functional.write_backs
        pure = functional.statements[: len(functional.statements) - len(write_backs)]
        statements = [part for statement in pure for part in expand(statement)]
        results = (*functional.outputs, *(each.args[1] for each in write_backs))
        graph = Graph(functional.inputs, results, statements, functional.name)
        self._whole = place_stepwise(graph, target, takes_views=True)
        _require_profitable(_only_kernel(self._whole, target), stepwise.kernels)
        self._functional, self._stepwise, self._target = functional, stepwise, target
        self._written = [functional.inputs.index(each.args[0]) for each in write_backs]
        self._compute = compile_function(graph.inputs, self._whole.program, results)
        self._plain = compile_function(stepwise.inputs, stepwise.program, tuple(stepwise.outputs))
        self._calls_stepwise = 0
        self._reason = ""  # for the latest of those

    def __call__(self, *values: Any) -> Any:
        reason = self._target.why_unavailable(()) or self._functional.violation(values)
        if reason is None:
            try:
                results = self._compute(*values)
            except Exception as error:  # the stores before the failing statement have to happen
                reason = f"a statement raised {type(error).__name__}"
            else:
                count = len(self._functional.outputs)
                for position, value in zip(self._written, results[count:], strict=True):
                    values[position][...] = value
                return results[:count]
        self._calls_stepwise += 1
        self._reason = reason
        return self._plain(*values)

    def __str__(self) -> str:
        lines = list(self._whole.placement_lines())
        if self._calls_stepwise:
            lines.append(f"# store by store {self._calls_stepwise} times, as {self._reason}")
            lines += self._stepwise.placement_lines()
        return "\n".join(lines)


def expand(statement: Statement) -> Iterator[Statement]:
    """An update as its arithmetic and a scatter. Raises `NotLoweredError` if it has neither."""
    update = statement.op.function
    if not isinstance(update, Update):
        yield statement
        return
    computation, store = split_store(update.statement)
    if store is not None:
        yield computation
    store = store or computation
    if store.primitive.name == "setitem":
        args = store.args
    elif store.primitive.name in ("fill", "copyto") and len(store.args) == 2 and not store.kwargs:
        args = store.args[0], ..., store.args[1]
    else:
        raise NotLoweredError(f"{store.op} has no lowering")
    yield Statement(SCATTER.op, args, {}, statement.outputs, location=statement.location)


def _require_profitable(whole: Kernel, stepwise: Sequence[Kernel]) -> None:
    statements = [each for kernel in stepwise for each in kernel.statements]
    touched = _items(symbol for each in statements for symbol in (*each.inputs, *each.outputs))
    if _items(whole.inputs) > max(touched * _MAX_COPIED_PER_TOUCHED, _MIN_COSTLY_ITEMS):
        raise NotLoweredError("only a small part of a large array is used")
    stores = [each.outputs[0] for each in whole.statements if each.op is SCATTER.op]
    if len(stores) > _MAX_SMALL_STORES and _items(stores) > touched * _MAX_COPIED_PER_TOUCHED:
        raise NotLoweredError("a long chain of small stores would be slow to compile")


def _items(symbols: Iterable[Symbol]) -> int:
    return sum(math.prod(map(example_of, meta_of(symbol).shape)) for symbol in symbols)


def _only_kernel(placed: PlacedGraph, target: Target) -> Kernel:
    """What stays in NumPy must copy no target, and be safe to run again."""
    for statement in placed.program:
        if statement.kind is StatementKind.SYMBOLIC or isinstance(statement.op.function, Kernel):
            continue
        if statement.op is SCATTER.op:
            lower(statement, target)  # raises again, with the reason
        primitive = statement.primitive
        is_known = "offload" in primitive.lowerings or primitive.name in _CREATION.split()
        if not is_known and not (statement.aliases and primitive.rule):
            raise NotLoweredError(f"{statement.op} runs outside the kernel")
    if len(placed.kernels) != 1:
        raise NotLoweredError("NumPy has work to do between the kernels")
    return placed.kernels[0]
