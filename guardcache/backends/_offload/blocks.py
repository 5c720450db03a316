"""Loops and branches. A compiler gets one whole if it can, and otherwise only its blocks."""

from collections.abc import Sequence
from dataclasses import replace

from guardcache.backends._offload.fusion import place
from guardcache.backends._offload.placement import CallCounter, PlacedGraph, where
from guardcache.backends._offload.target import Target
from guardcache.backends._offload.tensor_runs import compile_tensor_runs, is_on_tensors
from guardcache.backends.eager.internal import compile_with_recoveries
from guardcache.sir import Graph, Op, Statement, StatementKind
from guardcache.sir.internal import Run, recovery_of, with_blocks, with_recovery


def place_graph(graph: Graph, result: object, target: Target) -> PlacedGraph:
    """Decide where each statement runs, those on arrays and those on tensors, at any depth."""
    notes: list[object] = []
    statements = [
        part for each in graph.statements for part in _place(each, graph.name, target, notes)
    ]
    flat = Graph(graph.inputs, graph.outputs, statements, graph.name)
    placed = place(flat, target)
    placed.notes = own = list(placed.notes)
    if target.tensors is not None:
        placed.program = compile_tensor_runs(placed.program, flat, result, target, own)
    own += notes
    placed.statements = graph.statements
    return placed


def _place(
    statement: Statement, name: str, target: Target, notes: list[object]
) -> Sequence[Statement]:
    if not statement.blocks:
        return [statement]
    if recovery_of(statement) is not None:  # it may be `np.errstate`, which no kernel heeds
        target = replace(target, functions={})
    compiles_tensors = statement.kind is StatementKind.TENSOR and target.tensors is not None
    if not (compiles_tensors or target.functions) or target.why_unavailable(()):
        return [statement]
    reason = f"{target.name} takes no such statement"
    if target.tensors is not None and is_on_tensors(statement, target.tensors.tensor_type):
        reason = target.tensors.why_not_compiled([statement]).get(statement, "")
        if not reason:
            return [statement]
    counter = CallCounter(f"`{statement.op}`{where(statement)} ran in Python", reason)
    notes.append(counter)

    def compile_block(block: Graph) -> Sequence[Statement]:
        outputs = tuple(s for each in block.statements for s in each.outputs if s in block.outputs)
        placed = place_graph(replace(block, name=name), outputs, target)
        notes.extend(placed.all_notes())
        if not any(map(recovery_of, placed.program)):
            return placed.program
        # Only a function of its own can recover, which is how a compiled run falls back.
        run = Run(list(block.statements), tuple(block.inputs), outputs)
        function = compile_with_recoveries(run.inputs, placed.program, outputs, statement.location)
        return [run.as_call(Op(target.name, function))]

    around = replace(with_blocks(statement, compile_block), kind=StatementKind.PYTHON)
    return [counter.statement(), with_recovery(around, recovery_of(statement))]
