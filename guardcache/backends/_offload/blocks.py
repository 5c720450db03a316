"""Loops and branches. A compiler gets one whole if it can, and otherwise only its blocks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends._offload.fusion import place
from guardcache.backends._offload.placement import CallCounter, PlacedGraph, where
from guardcache.backends._offload.stretches import free_symbols
from guardcache.backends._offload.target import Function, Target
from guardcache.backends._offload.tensor_runs import compile_tensor_runs, is_on_tensors
from guardcache.backends.eager import compile_function
from guardcache.backends.eager.internal import compile_with_recoveries
from guardcache.sir import (
    FunctionalizationError,
    Graph,
    Op,
    Statement,
    StatementKind,
    functionalize,
)
from guardcache.sir.internal import (
    CONSTANT,
    Control,
    Run,
    all_statements,
    is_array,
    meta_of,
    recovery_of,
    with_blocks,
    with_recovery,
)

_NOT = Op.of_method("logical_not")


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
    reason = f"{target.name} does not take it whole"
    if target.tensors is not None and is_on_tensors(statement, target.tensors.tensor_type):
        direct = _with_direct_tests(statement)
        reason = target.tensors.why_not_compiled([direct]).get(direct, "")
        if not reason:
            return [direct]
    elif target.compile_control is not None and statement.kind is StatementKind.NUMPY:
        try:
            whole = _Whole(statement, name, target)
        except (FunctionalizationError, NotLoweredError) as refusal:
            reason = str(refusal)
        else:
            notes.append(whole)
            return [whole.run.as_call(Op(target.name, whole))]
    return _in_python(statement, reason, name, target, notes)


def _with_direct_tests(statement: Statement) -> Statement:
    """`if tensor: break` gives its loop a Python bool as the test. A compiler needs a tensor."""
    statement = with_blocks(statement, lambda b: list(map(_with_direct_tests, b.statements)))
    control = statement.op.function
    if not (isinstance(control, Control) and control.has_test and control.blocks[0].statements):
        return statement
    (block,) = control.blocks
    *body, last = block.statements
    arms = [each for arm in last.blocks for each in arm.statements]
    values = [each.args[0] if each.op is CONSTANT else None for each in arms]
    is_test = last.op.name == "if" and tuple(last.outputs) == (block.outputs[0],)
    if not is_test or values not in ([True, False], [False, True]):
        return statement
    test = condition = last.args[0]
    if "bool" not in str(meta_of(test).dtype) or block.outputs.count(last.outputs[0]) > 1:
        return statement
    if not values[0]:
        test = replace(last.outputs[0], meta=meta_of(condition))
        body.append(Statement(_NOT, (condition,), {}, (test,), kind=last.kind))
    block = replace(block, statements=body, outputs=(test, *block.outputs[1:]))
    op = Op(control.name, replace(control, blocks=(block,)))
    return with_recovery(replace(statement, op=op), recovery_of(statement))


def _in_python(
    statement: Statement, reason: str, name: str, target: Target, notes: list[object]
) -> list[Statement]:
    """A count, and the statement around its compiled blocks."""
    counter = CallCounter(f"`{statement.op}`{where(statement)} ran in Python", reason)
    notes.append(counter)
    if statement.op.name != "if":
        target = replace(target, compile_control=target.compile_control and _refuse_inner)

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


def _refuse_inner(graph: Graph, target: Target) -> Function:
    """Each iteration of the outer loop would copy all of the arrays."""
    raise NotLoweredError("it is inside a loop that runs in Python")


class _Whole:
    """A loop or a branch on arrays as one computation, and its write-backs.

    The computation writes to nothing, so a call that it refuses can still run in Python.
    """

    def __init__(self, statement: Statement, name: str, target: Target) -> None:
        assert target.compile_control is not None
        work = [each for each in all_statements([statement]) if each.op.name != "if"]
        if not any(s.blocks or any(map(is_array, (*s.outputs, *s.mutates))) for s in work):
            raise NotLoweredError("it only chooses between scalars")
        self.run = run = Run([statement], free_symbols([statement]), statement.outputs)
        self._functional = pure = functionalize(Graph(run.inputs, run.outputs, [statement], name))
        self._compute = target.compile_control(
            replace(pure, statements=pure.statements[:1]), target
        )
        self._written = [run.inputs.index(each.args[0]) for each in pure.write_backs]
        self._results = [pure.statements[0].outputs.index(s.args[1]) for s in pure.write_backs]
        self._name, self._target, self._calls = name, target, 0
        self._notes: list[Any] = []  # of the fallback, which begin with its counter
        self._fallback: Function | None = None

    def __call__(self, *values: Any) -> Any:
        try:
            if any(each is None for each in values):
                raise NotLoweredError("a variable is unset")
            if reason := self._target.why_unavailable(()) or self._functional.violation(values):
                raise NotLoweredError(reason)
            results = self._compute(*values)
        except NotLoweredError as refusal:
            reason = str(refusal)
        else:
            self._calls += 1
            for position, result in zip(self._written, self._results, strict=True):
                values[position][...] = results[result]
            return results[: len(self.run.outputs)]
        if self._fallback is None:
            (statement,), inputs, outputs = self.run
            program = _in_python(statement, reason, self._name, self._target, self._notes)
            self._fallback = compile_function(inputs, program, outputs, statement.location)
        self._notes[0].reason = reason
        return self._fallback(*values)

    def __str__(self) -> str:
        names = dict.fromkeys(each.op.name for each in all_statements(self.run.statements))
        line = f"# on {self._target.name}, {self._calls} times: {', '.join(names)}"
        return "\n".join([line, *map(str, self._notes)])
