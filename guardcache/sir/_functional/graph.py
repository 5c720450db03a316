"""What `functionalize` returns, and what it assumed of the inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from guardcache._errors import GuardCacheError
from guardcache.sir._functional.operators import WRITE_BACK
from guardcache.sir._graph import Graph
from guardcache.sir._statement import Statement, Symbol

_OVERLAP_EFFORT = 1000  # candidate solutions; an exact answer can take exponential time


class FunctionalizationError(GuardCacheError):
    """A graph has no certain equivalent without mutation, or none for the inputs of a call."""


@dataclass(eq=False, slots=True)
class FunctionalGraph(Graph):
    """A graph in which only the last statements mutate: one `WRITE_BACK` per mutated input.

    It equals the original on inputs for which `violation` gives None. `contiguous` lists the
    inputs that have to be C-contiguous.
    """

    contiguous: tuple[Symbol, ...] = ()

    @property
    def write_backs(self) -> list[Statement]:
        """The last statements. Each has the arguments `(input, new value)`."""
        statements = self.statements
        start = len(statements)
        while start and statements[start - 1].op is WRITE_BACK:
            start -= 1
        return list(statements[start:])

    def violation(self, inputs: Sequence[Any]) -> str | None:
        """Say which assumption these values of the inputs break, if any."""
        values = dict(zip(self.inputs, inputs, strict=True))
        for symbol in self.contiguous:
            if not values[symbol].flags.c_contiguous:
                return f"{symbol} is not C-contiguous, and that decides what is a view of it"
        for statement in self.write_backs:
            target = statement.args[0]
            array = values[target]
            if not array.flags.writeable:
                return f"{target} is written to, but is read-only"
            if _may_overlap_itself(array):
                return f"{target} is written to, but its items may share memory"
            for other, value in values.items():
                if other is not target and may_overlap(array, value):
                    return f"{target} is written to, and may share memory with {other}"
        return None

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        """Raise `FunctionalizationError` if these values of the inputs break an assumption."""
        if reason := self.violation(inputs):
            raise FunctionalizationError(f"{self.name} cannot run without mutation: {reason}")


def may_overlap(array: Any, other: Any) -> bool:
    if not isinstance(other, np.ndarray):
        return False
    try:
        return bool(np.shares_memory(array, other, _OVERLAP_EFFORT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _may_overlap_itself(array: Any) -> bool:
    if array.flags.forc:
        return False
    extent = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False
