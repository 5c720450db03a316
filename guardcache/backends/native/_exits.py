"""What Python does for a kernel: single statements, and all that is left after a failed check.

A kernel never raises an error of the program itself. It goes back to its last store, from where
the default backend does the rest, and so raises what NumPy raises or goes on with a large int.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from guardcache.backends.eager import compile_function
from guardcache.sir import Graph, Statement, Symbol
from guardcache.sir.internal import Control


def single(statement: Statement, inputs: Sequence[Symbol]) -> Callable[..., Any]:
    return compile_function(inputs, [statement], statement.outputs)


class Rest:
    """Takes the values of `live`, and runs a block from a position. Gives one tuple of outputs."""

    def __init__(
        self, block: Graph, position: int, live: Sequence[Symbol], report: Callable[[], None]
    ) -> None:
        self._block, self._position, self._live, self._report = block, position, live, report

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        statements = self._block.statements[self._position :]
        return compile_function(self._live, statements, (tuple(self._block.outputs),))

    def __call__(self, *values: Any) -> Any:
        self._report()
        return self._function(*values)


class RestOfControl:
    """Takes the outputs of a block, the index, stop and step if any, and the captured values."""

    def __init__(self, statement: Statement, control: Control) -> None:
        self._statement, self._control = statement, control

    @functools.cached_property
    def _loop(self) -> Callable[..., Any]:
        inputs = tuple(Symbol("argument") for _ in self._statement.args)
        return single(replace(self._statement, args=inputs, mutates=(), aliases=()), inputs)

    def __call__(self, outputs: tuple[Any, ...], *values: Any) -> Any:
        control = self._control
        carried = outputs[control.has_test :]
        if control.name == "if" or (control.has_test and not outputs[0]):
            return carried
        if control.name == "while":
            return self._loop(*carried, *values)
        index, stop, step, *captured = values
        return self._loop(index + step, stop, step, *carried, *captured)
