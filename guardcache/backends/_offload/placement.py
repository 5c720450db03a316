"""Decides which statements the framework runs, and keeps the reasons for the others."""

import operator
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from guardcache._ops.custom import custom_call
from guardcache._ops.lowering import NotLoweredError, native
from guardcache._support.text import printable
from guardcache.backends._offload.builder import Lowered, is_lowered_as_view, lower
from guardcache.backends._offload.converters import Conversion
from guardcache.backends._offload.kernel import Kernel
from guardcache.backends._offload.target import Target
from guardcache.sir import Graph, MetaInfo, Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import BINARY, IN_PLACE, Run, last_reads, meta_of, recovery_of

_WITHOUT_STORE = {
    in_place: Op.of_function(plain)
    for in_place, syntax in IN_PLACE.items()
    for plain, other in BINARY.items()
    if type(syntax) is type(other)
}
_STORE = Op.of_function(operator.setitem)


@dataclass(eq=False, slots=True)
class PlacedGraph(Graph):
    """A graph whose `program` does the same by calling kernels. `str()` says what ran where."""

    backend: str = ""
    program: Sequence[Statement] = ()
    kernels: Sequence[Kernel] = ()
    notes: Sequence[object] = ()  # each prints as lines

    def __str__(self) -> str:
        return "\n".join([Graph.__str__(self), *self.placement_lines()])

    def all_notes(self) -> list[object]:
        return [*self.kernels, *self.notes]

    def placement_lines(self) -> Iterator[str]:
        return map(str, self.all_notes())


def place_stepwise(graph: Graph, target: Target, takes_views: bool = False) -> PlacedGraph:
    """Leave each store to NumPy, and unless `takes_views` each view of NumPy's arrays."""
    placer = _Placer(graph, target, takes_views)
    for position, statement in enumerate(graph.statements):
        placer.add(position, statement)
    placer.close_kernel(len(graph.statements))
    parts = target.name, placer.program, placer.kernels, list(placer.notes)
    return PlacedGraph(graph.inputs, graph.outputs, graph.statements, graph.name, *parts)


def place_nothing(graph: Graph, target: Target, reason: str) -> PlacedGraph:
    counter = CallCounter("in NumPy", reason)
    program = [counter.statement(), *graph.statements]
    parts = target.name, program, (), [counter]
    return PlacedGraph(graph.inputs, graph.outputs, graph.statements, graph.name, *parts)


@dataclass(eq=False)
class CallCounter:
    what: str
    reason: str
    calls: int = 0

    def __call__(self) -> None:
        self.calls += 1

    def __str__(self) -> str:
        return printable(f"# {self.what} {self.calls} times, as {self.reason}")

    def statement(self) -> Statement:
        return Statement(Op("count", self), kind=StatementKind.PYTHON)


def where(statement: Statement) -> str:
    at = statement.location
    return f" at {os.path.basename(at.file)}:{at.line}" if at else ""


class _Placer:
    def __init__(self, graph: Graph, target: Target, takes_views: bool) -> None:
        self._takes_views = takes_views
        self.program: list[Statement] = []
        self.kernels: list[Kernel] = []
        self.notes: dict[object, None] = {}
        self._target = target
        self._open: dict[Symbol, Lowered] = {}  # the kernel being gathered, by each result
        self._last_read = last_reads(graph.statements, graph.outputs)

    def add(self, position: int, statement: Statement) -> None:
        is_compiled = statement.kind is StatementKind.TENSOR and self._target.tensors is not None
        if not is_compiled and (call := custom_call(statement)):
            conversion = Conversion(statement, call, self._target)
            self.notes[conversion] = None
            statement = conversion.statement()
        is_array_work = statement.kind in (StatementKind.NUMPY, StatementKind.SYMBOLIC)
        if recovery_of(statement) is not None:  # its handler needs all that came before it
            self.close_kernel(position)
            if statement.kind is StatementKind.NUMPY:
                self._note(statement, "it is inside a try or with block")
            self.program.append(statement)
            return
        reads_kernel = any(symbol in self._open for symbol in statement.inputs)
        is_wanted = reads_kernel or (self._takes_views and is_lowered_as_view(statement))
        if statement.kind is StatementKind.NUMPY and _should_lower(statement, is_wanted):
            computation, store = split_store(statement)
            if self._gather(computation):
                if store is not None:
                    self.close_kernel(position + 1, also_read=store.inputs)
                    self.program.append(store)
                return
        # What neither writes nor needs the open kernel goes ahead of it, and so keeps it whole.
        if reads_kernel or statement.mutates or not is_array_work:
            self.close_kernel(position)
        self.program.append(statement)

    def _gather(self, statement: Statement) -> bool:
        try:
            lowered = lower(statement, self._target)
        except NotLoweredError as reason:
            self._note(statement, str(reason))
            return False
        self._open[statement.outputs[0]] = lowered
        return True

    def _note(self, statement: Statement, reason: str) -> None:
        self.notes[f"# in NumPy: {statement.op}{where(statement)}, as {reason}"] = None

    def close_kernel(self, position: int, also_read: Sequence[Symbol] = ()) -> None:
        """Emit the open kernel, given the position of the first statement that comes after it."""
        escaping = {symbol for symbol in self._open if self._last_read.get(symbol, -1) >= position}
        escaping.update(also_read)
        run: list[Lowered] = []
        views: list[Statement] = []
        read_inside: set[Symbol] = set()
        for symbol, lowered in reversed(self._open.items()):
            # Only NumPy knows whether its view shares memory, so it takes that view itself.
            if lowered.is_view and symbol in escaping:
                escaping.remove(symbol)
                escaping.update(lowered.statement.inputs)
                views.append(lowered.statement)
            if not lowered.is_view or symbol in read_inside:
                read_inside.update(lowered.statement.inputs)
                run.append(lowered)
        if run:
            outputs = [symbol for symbol in self._open if symbol in escaping]
            self._emit(Kernel(self._target, run[::-1], outputs))
        self.program += reversed(views)
        self._open = {}

    def _emit(self, kernel: Kernel) -> None:
        self.kernels.append(kernel)
        run = Run(kernel.statements, kernel.inputs, kernel.outputs)
        self.program.append(run.as_call(Op(self._target.name, kernel)))


def _should_lower(statement: Statement, is_wanted: bool) -> bool:
    """Stores, views of NumPy's arrays and arithmetic on its scalars are NumPy's on any backend."""
    primitive = statement.primitive
    if primitive.name == "setitem":
        return False
    if is_wanted:
        return True
    if statement.aliases and (
        is_lowered_as_view(statement) or "offload" not in primitive.lowerings
    ):
        return False
    if primitive.name == "getitem" and not meta_of(statement.outputs[0]).ndim:
        return False
    symbols = (*statement.inputs, *statement.outputs)
    return any(meta_of(symbol).kind is ValueKind.ARRAY for symbol in symbols)


def split_store(statement: Statement) -> tuple[Statement, Statement | None]:
    """`x += y` and `np.add(x, y, out=x)` as `t = x + y` and `x[...] = t`. Others stay whole."""
    primitive, op = statement.primitive, _WITHOUT_STORE.get(statement.op.function, statement.op)
    if len(statement.mutates) != 1:  # `total += x` makes a new value if `total` is a scalar
        return statement if op is statement.op else replace(statement, op=op), None
    is_lowered = "offload" in primitive.lowerings or op is not statement.op
    if primitive.ufunc is None or not is_lowered or statement.kwargs.keys() - {"out"}:
        return statement, None
    (target,) = statement.mutates
    meta, args = meta_of(target), statement.args[: primitive.ufunc.nin]
    result = Symbol(f"new_{target}", MetaInfo(meta.shape, native(meta.dtype)))
    computation = Statement(op, args, {}, (result,), location=statement.location)
    return computation, replace(statement, op=_STORE, args=(target, ..., result), kwargs={})
