"""Which arrays of the original graph share memory, and whether every write is certain."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NoReturn

from guardcache.sir._functional.graph import FunctionalizationError
from guardcache.sir._functional.layouts import Layouts, depends_on_layout
from guardcache.sir._functional.overlap import copy_gives_same_result
from guardcache.sir._functional.views import VIEWS, View, is_immutable, relation_of, returns_views
from guardcache.sir._graph import Graph
from guardcache.sir._meta import ValueKind
from guardcache.sir._primitive import Relation
from guardcache.sir._printer import format_statement
from guardcache.sir._statement import Statement, StatementKind, Symbol, is_array

MAX_VIEW_STEPS = 50_000  # each becomes a statement, and a loop can make views of views of views


class Memory:
    """Sorts symbols into trees of certain views, each under a *base*.

    An array that may or may not be a view is a base, in one *group* with its sources. A write to
    one base may change the others of its group, so the graph is refused if those are used again.
    """

    def __init__(self, graph: Graph, *, may_assume_layouts: bool) -> None:
        self._may_assume_layouts = may_assume_layouts
        self.views: dict[Symbol, View] = {}
        self.assumed_contiguous: set[Symbol] = set()
        self.certain_copies: set[Statement] = set()  # although they have `aliases`
        self._graph = graph
        self._inputs = set(graph.inputs)
        self._layouts = Layouts(graph.inputs, graph.statements)
        self._bases: dict[Symbol, Symbol] = {}
        self._possible_views: dict[Symbol, View] = {}
        self._groups: dict[Symbol, set[Symbol]] = {}
        # By base: the write that may have changed it, and the Python code that may hold it.
        self._uncertain_writes: dict[Symbol, Statement] = {}
        self._escapes: dict[Symbol, Statement] = {}
        self._written: set[Symbol] = set()
        self._view_steps = 0
        self._changed_later = _connected_to_later_writes(graph)
        for statement in graph.statements:
            self._check_reads(statement)
            if statement.mutates:
                self._note_write(statement)
            self._note_outputs(statement)
        for symbol in graph.outputs:
            self._check_output(symbol)

    def base(self, symbol: Symbol) -> Symbol:
        return self._bases.get(symbol, symbol)

    def chain(self, symbol: Symbol) -> Iterator[View]:
        """The views from `symbol` up to its base."""
        while view := self.views.get(symbol):
            yield view
            symbol = view.source

    def _group(self, symbol: Symbol) -> set[Symbol]:
        base = self.base(symbol)
        return self._groups.setdefault(base, {base})

    def _note_outputs(self, statement: Statement) -> None:
        is_opaque = statement.kind is StatementKind.PYTHON
        sources = statement.inputs if is_opaque else statement.aliases
        sources = [symbol for symbol in sources if not is_immutable(symbol)]
        if is_opaque:
            self._escapes.update({self.base(symbol): statement for symbol in sources})
        if returns_views(statement):  # they may view each other
            sources += [symbol for symbol in statement.outputs if not is_immutable(symbol)]
        for output in statement.outputs if sources or statement.primitive.read_only else ():
            if is_immutable(output):
                continue
            relation = Relation.UNKNOWN if statement.mutates else relation_of(statement, output)
            if relation is Relation.COPY_OR_VIEW and statement in self._changed_later:
                resolved, inputs = self._layouts.resolve_view(statement)
                if self._may_assume_layouts or not inputs:
                    relation = resolved
                    self.assumed_contiguous |= inputs
                if relation is Relation.COPY:
                    self.certain_copies.add(statement)
            if relation in VIEWS:
                self.views[output] = View(statement, output, relation)
                self._bases[output] = self.base(sources[0])
            elif relation is not Relation.COPY:
                self._possible_views[output] = View(statement, output, relation)
                group = {output}.union(*map(self._group, sources))
                self._groups.update(dict.fromkeys(group, group))

    def _check_reads(self, statement: Statement) -> None:
        for symbol in statement.inputs:
            base = self.base(symbol)
            if base in self._uncertain_writes:
                refuse(
                    self._uncertain_writes[base],
                    f"it may or may not change {symbol}, which is read",
                )
            written = self._group(symbol) & self._written
            if written and depends_on_layout(statement):
                refuse(statement, f"it depends on the layout of {symbol}, which was written to")
        if statement.kind is StatementKind.PYTHON and self._written & self._inputs:
            refuse(statement, "Python code runs before a mutated input is written back")

    def _note_write(self, statement: Statement) -> None:
        if statement.blocks:
            self._check_blocks(statement)
        elif statement.aliases and statement.outputs:
            refuse(statement, "it both writes to an array and returns a view")
        for target in statement.mutates:
            self._check_target(statement, target)
            for other in dict.fromkeys(statement.inputs):
                if other is not target and self.base(other) in self._group(target):
                    self._check_overlap(statement, target, other)
        for target in statement.mutates:
            self._written.add(self.base(target))
            for base in self._group(target):
                if base in self._escapes:
                    holder = format_statement(self._escapes[base])
                    refuse(statement, f"`{holder}` may have kept {base}")
                if base is self.base(target):
                    continue
                if base in self._inputs:
                    refuse(statement, f"{target} may or may not be a view of the input {base}")
                self._uncertain_writes.setdefault(base, statement)

    def _check_blocks(self, statement: Statement) -> None:
        """A block takes each of its inputs for memory of its own."""
        for target in statement.mutates:
            if target in statement.aliases:
                refuse(statement, f"it writes to {target}, and may hand on a view of it")
            if sum(self.base(each) in self._group(target) for each in statement.inputs) > 1:
                refuse(statement, f"it writes to {target}, which may overlap another argument")
        if depends_on_layout(statement):
            refuse(statement, "it writes to an array, and depends on the layout of one")

    def _check_target(self, statement: Statement, target: Symbol) -> None:
        if not is_array(target) or statement.kind is StatementKind.PYTHON:
            refuse(statement, f"it changes {target}, and only writes to NumPy arrays are followed")
        if self.base(target) in self._inputs:
            for other in self._graph.inputs:
                if other.meta and other.meta.kind is ValueKind.TENSOR:
                    refuse(statement, f"{target} may share memory with the tensor {other}")
        for view in self._possible_chain(target):
            self._view_steps += 1
            if self._view_steps > MAX_VIEW_STEPS:
                refuse(statement, f"the writes go through more than {MAX_VIEW_STEPS} views in all")
            if view.relation in (Relation.OTHER_VIEW, Relation.UNKNOWN):
                refuse(statement, f"a write through `{view.statement.op}` is not followed")

    def _possible_chain(self, symbol: Symbol) -> Iterator[View]:
        """The certain and possible views from `symbol` upwards, as far as the first unknown one."""
        while view := self.views.get(symbol) or self._possible_views.get(symbol):
            yield view
            if view.relation is Relation.UNKNOWN:
                return
            symbol = view.source

    def _check_overlap(self, statement: Statement, target: Symbol, other: Symbol) -> None:
        chains = list(self.chain(target)), list(self.chain(other))
        has_same_base = self.base(other) is self.base(target)
        if not copy_gives_same_result(statement, target, other, chains if has_same_base else None):
            refuse(statement, f"it writes to {target}, which may overlap its argument {other}")

    def _check_output(self, symbol: Symbol) -> None:
        base = self.base(symbol)
        if base in self._uncertain_writes:
            refuse(
                self._uncertain_writes[base],
                f"it may or may not change {symbol}, which is returned",
            )
        if self._group(symbol) & self._inputs & self._written:
            for view in self._possible_chain(symbol):
                if view.relation not in VIEWS:
                    refuse(view.statement, "it may or may not return a view of a mutated input")


def analyze(graph: Graph) -> Memory:
    """Assume that inputs are C-contiguous only if the graph would be refused otherwise."""
    with contextlib.suppress(FunctionalizationError):
        return Memory(graph, may_assume_layouts=False)
    return Memory(graph, may_assume_layouts=True)


def _connected_to_later_writes(graph: Graph) -> set[Statement]:
    """The statements for which it may matter whether they make a view: the rest assume nothing."""
    families: dict[Symbol, set[Symbol]] = {}
    for statement in graph.statements:
        if statement.aliases:
            members = (*statement.aliases, *statement.outputs)
            family = max((families.get(s, {s}) for s in members), key=len)
            for member in members:
                if member not in family:
                    joined = families.get(member, {member})
                    family |= joined
                    families.update(dict.fromkeys(joined, family))
                families[member] = family
    written = {id(families[s]) for each in graph.statements for s in each.mutates if s in families}
    returned = {id(families[symbol]) for symbol in graph.outputs if symbol in families}
    pending, found = written & returned, set()
    for statement in reversed(graph.statements):
        if statement.aliases and id(families[statement.aliases[0]]) in pending:
            found.add(statement)
        pending.update(id(families[s]) for s in statement.mutates if s in families)
    return found


def refuse(statement: Statement, reason: str) -> NoReturn:
    location = statement.location
    place = f" at {location.file}:{location.line}" if location else ""
    text = statement.op.name if statement.blocks else format_statement(statement)
    raise FunctionalizationError(f"cannot functionalize `{text}`{place}: {reason}")
