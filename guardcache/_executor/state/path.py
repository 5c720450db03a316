"""All that one path through a function knows, and copies of it to come back to."""

import functools
import types
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.budget import Budget, Loop
from guardcache._executor.state.dynamism import Dynamism
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.graph_builder import GraphBuilder
from guardcache._executor.state.heap import Heap, Layout, Log
from guardcache._executor.state.nesting import Nesting
from guardcache._executor.state.numbers import Numbers
from guardcache._executor.state.variables import Class, External, GlobalScope, Iterator, Variable
from guardcache._inspect.assumptions import Assumptions
from guardcache._inspect.lookup import is_one_of
from guardcache.core import ExprNodeBase
from guardcache.frameworks.capture import Capture, Strides
from guardcache.sir.internal import SizeOracle, UnknownSizes

_NOT_OURS = ("value", "instructions")  # fields that hold the user's objects, or never change


class PathState:
    def __init__(self, code: types.CodeType, dynamism: Dynamism, budget: Budget) -> None:
        self.budget = budget
        self.frames: list[SymbolicFrame] = []  # the decorated function first
        self.location = location = functools.partial(_location, code, self.frames)
        self.assume = Assumptions(lambda: "{}:{}".format(*location()))
        self.heap = Heap(self.assume, budget)
        self.graph = GraphBuilder(self.frames, budget)
        self.numbers = Numbers(self.assume, self.graph, dynamism)
        self.nesting = Nesting(budget)
        self.modes: dict[Capture, Hashable] = {}  # of each framework
        # A gradient flag that changes in place may change for any view or alias of that tensor too.
        # Here are the tensors that had such a change, and NONE for any other doubt about the flags.
        self.flag_changes: list[Variable] = []
        self.strides: dict[Variable, Strides] = {}  # of tensors, where guards fix them
        self.inferences: dict[int, object] = {}  # on tensors that are paid for, by id
        self.settings: dict[Any, Any] = {}  # of the frameworks, that the function has changed
        self.origins: dict[Variable, Any] = {}  # how statements have made tensors
        self.open_blocks: list[Any] = []  # the outermost first
        self.rounds: dict[tuple[SymbolicFrame, int], tuple[int, int]] = {}  # of unrolled `while`s
        self.first_rounds: set[tuple[SymbolicFrame, int]] = set()  # of `while`s, being peeled
        self.foldable: list[object] = []  # loops whose numbers unrolling would make constants
        self.externals: dict[ExprNodeBase, External] = {}
        self.computed_reads: dict[tuple[Variable, str, int], Variable] = {}
        self.classes: dict[int, Class] = {}  # by id
        self.scopes: dict[tuple[int, ...], GlobalScope] = {}  # by the ids of their dicts


def _location(code: types.CodeType, frames: list[SymbolicFrame]) -> tuple[str, int]:
    if not frames:
        return code.co_filename, code.co_firstlineno
    return frames[-1].function.code.co_filename, frames[-1].instruction.line


# Not `Assumptions` and `Budget`: every path adds to one chain of guards, and to one total.
_COPIED = (
    *(PathState, Variable, SymbolicFrame, Loop, Heap, Log, Layout),
    *(GraphBuilder, Numbers, SizeOracle, UnknownSizes, Nesting),
)


class Snapshot:
    """A copy of a state, from which any number of paths can go on.

    It is restored in place, so a variable is the same object on every path, and two paths can be
    compared variable by variable. Guards and spent budget are kept.
    """

    def __init__(self, state: PathState) -> None:
        self._fields: list[tuple[object, dict[str, Any]]] = []
        self._contents: list[tuple[Any, Any]] = []
        self._iterators: list[tuple[Iterator, int]] = []
        pending: list[Any] = [state]
        seen = set()
        while pending:
            if id(part := pending.pop()) not in seen:
                seen.add(id(part))
                pending += self._copy(part)

    def _copy(self, part: Any) -> list[Any]:
        """Note what one object holds now, and return that."""
        cls = type(part)
        if cls is tuple:
            return list(part)
        if is_one_of(cls, (list, set, dict, defaultdict)):
            self._contents.append((part, part.copy()))
            return [*part, *part.values()] if issubclass(cls, dict) else list(part)
        if not issubclass(cls, _COPIED):
            return []
        if cls is Iterator:
            self._iterators.append((part, part.taken))
        self._fields.append((part, vars(part).copy()))
        return [field for name, field in vars(part).items() if name not in _NOT_OURS]

    def restore(self) -> None:
        if any(iterator.taken != taken for iterator, taken in self._iterators):
            raise Unsupported("an iterator has advanced on one path, and cannot be turned back")
        for part, fields in self._fields:
            for name, field in fields.items():
                setattr(part, name, field)
        for container, contents in self._contents:
            container.clear()
            (container.extend if type(container) is list else container.update)(contents)
