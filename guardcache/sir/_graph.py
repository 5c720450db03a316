"""The graph that a backend compiles."""

from collections.abc import Sequence
from dataclasses import dataclass

from guardcache.sir._printer import format_function
from guardcache.sir._statement import Statement, Symbol


@dataclass(eq=False, slots=True)
class Graph:
    """A program, or a block of a statement. `str()` gives it as Python."""

    inputs: Sequence[Symbol]
    outputs: Sequence[Symbol]
    statements: Sequence[Statement]
    name: str = "graph"

    def __str__(self) -> str:
        return format_function(self.name, self.inputs, self.statements, self.outputs)
