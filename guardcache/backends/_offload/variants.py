"""One graph, compiled once for each set of assumptions that its compiler makes."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends._offload.target import Backend, Function
from guardcache.backends.timing import current_timer
from guardcache.core import GuardBase
from guardcache.sir import Graph, Symbol
from guardcache.sir.internal import Compilation

MAX_VARIANTS = 8

_Test = Callable[[Sequence[Any]], bool]


class Variants:
    """Checks the assumptions before each run, except `left_to_entry`, which the entry guards."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph, self._backend = graph, backend
        self._timer = current_timer()
        self._variants: list[tuple[_Test, Function | str]] = []  # a str says why it was refused
        self.left_to_entry: dict[tuple[Symbol, GuardBase], None] = {}

    @property
    def compilations(self) -> int:
        return sum(callable(outcome) for _, outcome in self._variants)

    def select(self, values: Sequence[Any], in_sight: Collection[Symbol] = ()) -> Function:
        """What to call with these inputs. Raises `NotLoweredError` if they must run uncompiled.

        `in_sight` are the inputs that an entry which is still being made could guard.
        """
        for holds, outcome in self._variants:  # noqa: B007
            if holds(values):
                break
        else:
            outcome = self._compile(values, in_sight)
        if isinstance(outcome, str):
            raise NotLoweredError(outcome)
        return outcome

    def add(self, compilation: Compilation, outcome: Function | str) -> None:
        places = {symbol: at for at, symbol in enumerate(self._graph.inputs)}
        checked = [each for each in compilation.guards if each not in self.left_to_entry]
        # Most weights of a model are alike, and a few guards stay in the processor's cache.
        shared = {guard: guard.check for _, guard in checked}
        checks = [(shared[guard], places[symbol]) for symbol, guard in checked]
        tests = compilation.tests

        def holds(values: Sequence[Any]) -> bool:
            for check, at in checks:
                if not check(values[at]):
                    return False
            for test in tests:  # noqa: SIM110 (a generator takes longer than most tests)
                if not test(values):
                    return False
            return True

        self._variants.append((holds, outcome))

    def _compile(self, values: Sequence[Any], in_sight: Collection[Symbol]) -> Function | str:
        if len(self._variants) >= MAX_VARIANTS:
            return f"it was compiled for {MAX_VARIANTS} other layouts, sizes, numbers or modes"
        inputs = self._graph.inputs
        known = dict(zip(inputs, values, strict=True))
        compilation = Compilation(inputs, known, is_first=not self._variants)
        outcome: Function | str
        try:
            with self._timer.counting(), compilation.under_way():
                outcome = self._backend(self._graph, values)
        except NotLoweredError as refusal:
            outcome = str(refusal)
        steady = compilation.steady.intersection(in_sight)
        self.left_to_entry |= {each: None for each in compilation.guards if each[0] in steady}
        self.add(compilation, outcome)
        return outcome
