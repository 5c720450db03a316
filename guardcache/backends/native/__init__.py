"""`backend="native"`: the NumPy statements of a graph, loops included, as fused C."""

import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends._offload.placement import PlacedGraph
from guardcache.backends.eager import compile_graph
from guardcache.backends.native._compiler import BuildError, load
from guardcache.backends.native._kernel import RESULT
from guardcache.backends.native._slots import Findings
from guardcache.backends.native._writer import where_is, write_kernel
from guardcache.backends.timing import current_timer
from guardcache.core import kernel_runtime as runtime
from guardcache.sir import Graph, Op, Statement, StatementKind
from guardcache.sir.internal import all_statements, recovery_of, split_into_runs, symbols_in

_MAX_KERNELS = 8  # of one run, for different layouts of its inputs
_MAX_STATEMENTS = 3000  # beyond which the compiler would take many seconds
_QUIET = {"ignore", "warn"}  # the modes of `np.errstate` that C can do without
# NumPy replaces its value when the modes change, and reading it is far quicker than `np.geterr`.
_state_variable = getattr(sys.modules.get("numpy._core.umath"), "_extobj_contextvar", None)
_error_state = getattr(_state_variable, "get", object)


class _Launch(NamedTuple):
    launch: Callable[[int], object]
    constants: list[Any]  # the frame after the inputs


def place(graph: Graph, result: object) -> PlacedGraph:
    """Make one call of each run of statements on arrays and numbers."""
    program: list[Statement] = []
    notes: list[object] = []
    for is_ours, run in split_into_runs(graph.statements, symbols_in(result), _is_array_work):
        if is_ours:
            try:
                compiled = _CompiledRun(Graph(run.inputs, run.outputs, run.statements))
            except Exception as error:
                notes.append(f"# in NumPy: {where_is(run.statements[0])}, as {_reason(error)}")
            else:
                notes.append(compiled)
                program.append(run.as_call(Op("native", compiled.call)))
                continue
        program += run.statements
    parts = "native", program, (), notes
    return PlacedGraph(graph.inputs, graph.outputs, graph.statements, graph.name, *parts)


def _is_array_work(statement: Statement) -> bool:
    return statement.kind in (StatementKind.NUMPY, StatementKind.SYMBOLIC)


def _reason(error: Exception) -> str:
    """Why there is no kernel. It warns if something is amiss."""
    is_foreseen = isinstance(error, BuildError | NotLoweredError)
    reason = str(error) if is_foreseen else f"guardcache itself raised {error!r}"
    if not isinstance(error, NotLoweredError):
        warnings.warn(f'backend="native" runs in NumPy, as {reason}', RuntimeWarning, stacklevel=4)
    return reason


class _CompiledRun:
    """Builds a kernel on first use, when the layouts of the inputs are known."""

    def __init__(self, graph: Graph) -> None:
        """Raises `NotLoweredError` if no layouts would make a kernel worth its call."""
        statements = graph.statements
        if recovery_of(statements[0]) is not None and not any(x.blocks for x in statements):
            raise NotLoweredError("Python has to handle its errors, as in a try or with block")
        if sum(1 for _ in all_statements(statements)) > _MAX_STATEMENTS:
            raise NotLoweredError(f"its run has over {_MAX_STATEMENTS} statements")
        self._graph, self._timer, self._findings = graph, current_timer(), Findings()
        self._writes = any(each.mutates for each in all_statements(statements))
        self._kernels: dict[object, _Launch | str] = {}  # or why there is none
        self._calls = 0
        self._calls_in_numpy: dict[str, int] = {}
        self._eager: Callable[..., Any] | None = None
        self._quiet_state: object = None
        usual = (*[runtime.C_ORDER] * len(graph.inputs), False)
        written = write_kernel(graph, usual, self._findings)
        self._written = {(usual, self._findings.changes): written}
        if not written.has_work:
            raise NotLoweredError("C would have no loop to run")

    def call(self, *inputs: Any) -> Any:
        if (state := _error_state()) is not self._quiet_state:
            if not _QUIET.issuperset(np.geterr().values()):
                return self._in_numpy("np.errstate asks for more than a warning", inputs)
            self._quiet_state = state
        key = runtime.layouts(inputs, self._writes), self._findings.changes
        kernel = self._kernels.get(key) or self._build(*key)
        if isinstance(kernel, str):
            return self._in_numpy(kernel, inputs)
        self._calls += 1
        frame = [None, *inputs, *kernel.constants]
        kernel.launch(id(frame))
        return frame[RESULT]

    def _build(self, layouts: tuple[int, ...], changes: int) -> _Launch | str:
        if len(self._kernels) >= _MAX_KERNELS:
            return "its inputs have had too many layouts"
        kernel: _Launch | str
        try:
            with self._timer.counting():
                k = self._written.pop((layouts, changes), None)
                k = k or write_kernel(self._graph, layouts, self._findings)
                kernel = _Launch(load(k.source(), k.loops), k.frame[len(layouts) :])
        except Exception as error:
            kernel = _reason(error)
        self._kernels[layouts, self._findings.changes] = kernel
        return kernel

    def _in_numpy(self, reason: str, inputs: tuple[Any, ...]) -> Any:
        self._calls_in_numpy[reason] = self._calls_in_numpy.get(reason, 0) + 1
        self._eager = self._eager or compile_graph(self._graph)
        return self._eager(*inputs)

    def __str__(self) -> str:
        return "\n".join(dict.fromkeys(self._lines()))

    def _lines(self) -> Iterator[str]:
        findings = self._findings
        statements = all_statements(self._graph.statements)
        names = dict.fromkeys(s.op.name for s in statements if s not in findings.in_numpy)
        if self._calls or not self._calls_in_numpy:
            yield f"# on native, {self._calls} times: {', '.join(names)}"
        for statement, reason in list(findings.in_numpy.items()):
            yield f"# in NumPy: {where_is(statement)}, as {reason}"
        for reason, count in list(self._calls_in_numpy.items()):
            yield f"# in NumPy {count} times, as {reason}"
        for where, count in list(findings.exits.items()):
            yield f"# left C {count} times, as a check failed in or after {where}"
