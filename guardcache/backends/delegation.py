"""Turn the graph of a translation into the function that its entry calls, on any backend."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends import registry
from guardcache.backends._fx import FxBackend
from guardcache.backends._offload.fusion import place
from guardcache.backends._offload.target import Backend, Function, Target
from guardcache.backends._offload.tensor_runs import CompiledRun, compile_tensor_runs
from guardcache.backends._offload.variants import Variants
from guardcache.backends.eager import compile_function
from guardcache.backends.eager.internal import compile_with_recoveries, precomputed
from guardcache.core import GuardBase
from guardcache.core.outputs import CheckedCall
from guardcache.sir import (
    Graph,
    Location,
    MetaInfo,
    Op,
    Statement,
    StatementKind,
    Symbol,
    ValueKind,
)
from guardcache.sir.internal import (
    Compilation,
    example_of,
    recovery_of,
    split_into_runs,
    symbols_in,
)

__all__ = ["Backend", "Entry", "compile_entry", "is_python"]

_ALIGNMENT = 4096  # bytes, up to which the copy of an array is aligned as the array is


@dataclass
class Entry:
    function: Function
    parameters: Sequence[Symbol]  # the inputs of the graph that `function` takes, in its order
    graph: Graph  # as `explain` shows it
    graphs: int  # how many that counts as
    guards: list[tuple[Symbol, GuardBase]] = field(default_factory=list)  # the backend's own
    first_run: CompiledRun | None = None  # if the function begins with one

    def compile_ahead(self, values: Sequence[Any], held: Collection[Symbol]) -> None:
        """Have a compiler that needs real inputs work now, so that no entry outlives its error.

        What it assumes of the inputs that objects hold, such as weights, may join `guards`.
        """
        if self.first_run is not None:
            known = dict(zip(self.graph.inputs, values, strict=True))
            operands = [known[symbol] for symbol in self.first_run.inputs]
            self.guards += self.first_run.compile_for(operands, held)


def is_python(statement: Statement) -> bool:
    return statement.kind is StatementKind.PYTHON


def compile_entry(
    graph: Graph,
    result: object,
    location: Location | None,
    backend: Backend | str | None,
    values: Sequence[Any],
) -> Entry:
    """`backend` is the user's own, the name of a framework's, or None. `values` are the inputs'."""
    statements = graph.statements
    count = int(not all(map(is_python, statements)))
    guards: list[tuple[Symbol, GuardBase]] = []
    runs: list[CompiledRun] = []
    if isinstance(backend, str | FxBackend):
        target = registry.load(backend) if isinstance(backend, str) else backend.target()
        graph, statements = _place(graph, result, target)
        runs = [s.op.function for s in statements if isinstance(s.op.function, CompiledRun)]
        if runs and isinstance(backend, FxBackend):
            count = len(runs)
    elif backend is not None:
        groups = itertools.groupby(statements, is_python)
        count = sum(_needs_backend(list(group)) for _, group in groups)
        known = dict(zip(graph.inputs, values, strict=True))
        statements = _delegate(graph, result, known, backend, guards)
    else:
        statements = precomputed(statements, result)
    if function := _only_call(statements, result):
        return Entry(function, statements[0].args, graph, count, guards)
    function = compile_with_recoveries(graph.inputs, statements, result, location)
    first_run = runs[0] if runs and statements[0].op.function is runs[0] else None
    return Entry(function, graph.inputs, graph, count, guards, first_run)


def _only_call(statements: Sequence[Statement], result: object) -> Function | None:
    """An entry that only returns the output of a backend's callable needs no Python frame."""
    if len(statements) != 1 or recovery_of(call := statements[0]) is not None:
        return None
    if type(checked := call.op.function) is not CheckedCall or call.outputs[0] is not result:
        return None
    return CheckedCall(checked.function, len(call.outputs), True)


def _place(graph: Graph, result: object, target: Target) -> tuple[Graph, Sequence[Statement]]:
    placed = place(graph, target)
    if target.tensors is None:
        return placed, placed.program
    placed.notes = notes = list(placed.notes)
    return placed, compile_tensor_runs(placed.program, graph, result, target, notes)


def _needs_backend(run: Sequence[Statement]) -> bool:
    return any(each.kind not in (StatementKind.PYTHON, StatementKind.SYMBOLIC) for each in run)


def _delegate(
    whole: Graph,
    result: object,
    known: dict[Symbol, Any],
    backend: Backend,
    guards: list[tuple[Symbol, GuardBase]],
) -> list[Statement]:
    """Replace each run of array statements by a call of what `backend` makes of it.

    Side effects stay between the runs, so that they keep their order with whatever can raise.
    What the backend assumes of the entry's inputs is added to `guards`.
    """

    def compile_run(graph: Graph, examples: Sequence[Any]) -> Function:
        # A backend may try the graph out, and that must not reach the caller's arrays.
        writes = any(each.mutates for each in graph.statements)
        compiled = backend(graph, list(map(_copy, examples) if writes else examples))
        if not callable(compiled):
            raise TypeError(f"backend must return a callable, not {type(compiled).__name__}")
        return CheckedCall(compiled, len(graph.outputs)) if graph.outputs else compiled

    delegated: list[Statement] = []
    for _, run in split_into_runs(whole.statements, symbols_in(result), is_python):
        if not _needs_backend(run.statements):
            delegated += run.statements
            continue
        graph = Graph(run.inputs, run.outputs, run.statements, whole.name)
        compilation = Compilation(run.inputs, known)
        with compilation.under_way():
            examples = [known[s] if s in known else _ones(s.meta) for s in run.inputs]
            compiled = compile_run(graph, examples)
        if all(symbol in known for symbol, _ in compilation.guards):
            guards += compilation.guards
        else:
            variants = Variants(graph, compile_run)
            variants.add(compilation, compiled)
            compiled = _selecting(variants, graph)
        delegated.append(run.as_call(Op("compiled", compiled)))
    return delegated


def _selecting(variants: Variants, graph: Graph) -> Function:
    """For assumptions about the result of an earlier graph, which no guard of the entry sees."""
    plain = compile_function(graph.inputs, graph.statements, tuple(graph.outputs))

    def run(*inputs: Any) -> Any:
        try:
            compiled = variants.select(inputs)
        except NotLoweredError:
            compiled = plain
        return compiled(*inputs)

    return run


def _copy(example: Any) -> Any:
    """With the same strides and alignment, since the backend may assume those."""
    if type(example) is not np.ndarray or not example.size:
        return example
    low, high = np.lib.array_utils.byte_bounds(example)
    memory = np.empty(high - low + _ALIGNMENT, np.uint8)
    offset = (low - memory.ctypes.data) % _ALIGNMENT + example.ctypes.data - low
    copy = np.ndarray(example.shape, example.dtype, memory, offset, example.strides)
    copy[...] = example
    return copy


def _ones(meta: MetaInfo | None) -> Any:
    assert meta is not None
    if meta.kind is not ValueKind.ARRAY:
        return meta.python_type(1 if meta.value is None else example_of(meta.value))
    return np.ones([max(example_of(size), 0) for size in meta.shape], meta.dtype)
