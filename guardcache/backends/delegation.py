"""Turn the graph of a translation into the function that its entry calls, on any backend."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from guardcache.backends import registry
from guardcache.backends._fx import FxBackend
from guardcache.backends._offload.blocks import place_graph
from guardcache.backends._offload.target import Backend, Function
from guardcache.backends._offload.tensor_runs import CompiledRun
from guardcache.backends._users import delegate, is_python
from guardcache.backends.eager.internal import compile_with_recoveries, precomputed
from guardcache.core import GuardBase
from guardcache.core.outputs import CheckedCall, PackedCall
from guardcache.sir import (
    Graph,
    Location,
    Op,
    Statement,
    StatementKind,
    Symbol,
)
from guardcache.sir.internal import (
    Recovery,
    recovery_of,
    with_recovery,
)

__all__ = ["Backend", "Entry", "compile_entry", "is_python"]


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
    if isinstance(backend, str) and backend == "native":
        from guardcache.backends import native  # only now, as it takes a while

        graph = placed = native.place(graph, result)
        statements = placed.program
    elif isinstance(backend, str | FxBackend):
        target = registry.load(backend) if isinstance(backend, str) else backend.target()
        graph = placed = place_graph(graph, result, target)
        statements = placed.program
        runs = [each for each in placed.notes if isinstance(each, CompiledRun)]
        if runs and isinstance(backend, FxBackend):
            count = len(runs)
    elif backend is not None:
        known = dict(zip(graph.inputs, values, strict=True))
        statements, count = delegate(graph, result, known, backend, guards)
    else:
        statements = precomputed(statements, result)
    if function := _only_call(statements, result):
        return Entry(function, statements[0].args, graph, count, guards)
    if runs and statements[0].op.function is runs[0]:
        return Entry(*_packed(statements, result, location), graph, count, guards, runs[0])
    function = compile_with_recoveries(graph.inputs, statements, result, location)
    return Entry(function, graph.inputs, graph, count, guards)


def _only_call(statements: Sequence[Statement], result: object) -> Function | None:
    """An entry that only returns the output of a backend's callable needs no Python frame."""
    if len(statements) != 1 or recovery_of(call := statements[0]) is not None:
        return None
    if type(checked := call.op.function) is not CheckedCall or call.outputs[0] is not result:
        return None
    return CheckedCall(checked.function, len(call.outputs), True)


def _packed(
    statements: Sequence[Statement], result: object, location: Location | None
) -> tuple[Function, Sequence[Symbol]]:
    """The function and the parameters of an entry that begins with a `CompiledRun`.

    A frame is slow to hold hundreds of weights. So it gets one tuple of the run's operands, and
    one of the inputs that only the run's recovery reads, which unpacks them both.
    """
    call, *rest = statements
    (operands,), recovery = call.args, recovery_of(call)
    assert recovery is not None
    read = Recovery(recovery.error, rest, result).inputs
    others = dict.fromkeys(symbol for symbol in read if symbol not in call.outputs)
    passed = {*operands, *others}
    spares = tuple(symbol for symbol in recovery.inputs if symbol not in passed)
    packs = {Symbol("operands"): operands, Symbol("spares"): spares}
    unpacking = []
    for pack, symbols in packs.items():
        outputs = tuple(Symbol("again") if each in others else each for each in symbols)
        op, kind = Op.of_function(tuple), StatementKind.PYTHON
        unpacking.append(Statement(op, (pack,), {}, outputs, kind=kind, unpacks=bool(outputs)))
    recovery = Recovery(recovery.error, [*unpacking, *recovery.statements], recovery.result)
    call = with_recovery(replace(call, args=(*packs,)[:1]), recovery)
    function = compile_with_recoveries([*packs, *others], [call, *rest], result, location)
    return PackedCall(function, len(operands), len(spares)), (*operands, *spares, *others)
