"""Which arrays of the original graph share memory, and whether every write is certain."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from guardcache.sir._functional.graph import FunctionalizationError, may_overlap
from guardcache.sir._functional.layouts import Layouts, is_static, replay, stand_in
from guardcache.sir._functional.views import (
    VIEWS,
    Relation,
    is_array,
    is_immutable,
    meta_of,
    numpy_name,
    relation_of,
)
from guardcache.sir._graph import Graph
from guardcache.sir._printer import format_statement
from guardcache.sir._statement import Statement, StatementKind, Symbol
from guardcache.sir._syntax import IN_PLACE

_READ_LAYOUT = {"strides", "read_flag", "shares_memory", "may_share_memory", "as_strided"}
_TAKE_ORDER = {"reshape", "ravel", "flatten"}


class View(NamedTuple):
    """`output` is, or may be, a view of the first argument of `statement`."""

    statement: Statement
    output: Symbol
    relation: Relation

    @property
    def source(self) -> Symbol:
        source: Symbol = self.statement.args[0]
        return source


class Memory:
    """Sorts symbols into trees of certain views, each under a *base*.

    An array that may or may not be a view is a base, in one *group* with its sources. A write to
    one base of a group leaves the others in doubt, so the graph is refused if those are used again.
    """

    def __init__(self, graph: Graph) -> None:
        self.views: dict[Symbol, View] = {}
        self.assumed_contiguous: set[Symbol] = set()
        self._graph = graph
        self._inputs = set(graph.inputs)
        self._layouts = Layouts(graph.inputs, graph.statements)
        self._bases: dict[Symbol, Symbol] = {}
        self._copies: set[Statement] = set()
        self._possible_views: dict[Symbol, View] = {}
        self._groups: dict[Symbol, set[Symbol]] = {}
        self._doubts: dict[Symbol, Statement] = {}  # by base, the write that may have changed it
        self._escapes: dict[Symbol, Statement] = {}  # by base, the Python code that may hold it
        self._written: set[Symbol] = set()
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

    def chain_to_input(self, symbol: Symbol) -> list[View]:
        """The certain and possible views from `symbol` up to a mutated input, if it has one."""
        chain = []
        while view := self.views.get(symbol) or self._possible_views.get(symbol):
            chain.append(view)
            symbol = view.source
        return chain if symbol in self._inputs and symbol in self._written else []

    def is_certain_copy(self, statement: Statement) -> bool:
        return statement in self._copies

    def _group(self, symbol: Symbol) -> set[Symbol]:
        base = self.base(symbol)
        return self._groups.setdefault(base, {base})

    def _note_outputs(self, statement: Statement) -> None:
        is_opaque = statement.kind is StatementKind.PYTHON
        sources = statement.inputs if is_opaque else statement.aliases
        sources = [symbol for symbol in sources if not is_immutable(symbol)]
        if is_opaque:
            self._escapes.update({self.base(symbol): statement for symbol in sources})
        for output in statement.outputs if sources else ():
            if is_immutable(output):
                continue
            relation = Relation.UNKNOWN if statement.mutates else relation_of(statement, output)
            if relation is Relation.COPY_OR_VIEW and statement in self._changed_later:
                relation, inputs = self._layouts.settle(statement)
                self.assumed_contiguous |= inputs
                if relation is Relation.COPY:
                    self._copies.add(statement)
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
            if base in self._doubts:
                _refuse(self._doubts[base], f"it may or may not change {symbol}, which is read")
            written = self._group(symbol) & self._written
            if written and _depends_on_layout(statement):
                _refuse(statement, f"it depends on the layout of {symbol}, which was written to")
            if statement.kind is StatementKind.PYTHON and self._written & self._inputs:
                _refuse(statement, "Python code runs before a mutated input is written back")

    def _note_write(self, statement: Statement) -> None:
        if statement.aliases and statement.outputs:
            _refuse(statement, "it both writes to an array and returns a view")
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
                    _refuse(statement, f"`{holder}` may have kept {base}")
                if base is self.base(target):
                    continue
                if base in self._inputs:
                    _refuse(statement, f"{target} may or may not be a view of the input {base}")
                self._doubts.setdefault(base, statement)

    def _check_target(self, statement: Statement, target: Symbol) -> None:
        if not is_array(target) or statement.kind is StatementKind.PYTHON:
            _refuse(statement, f"it changes {target}, and only writes to NumPy arrays are followed")
        origin = self._possible_views.get(self.base(target))
        for view in (*self.chain(target), *filter(None, [origin])):
            if view.relation in (Relation.OTHER_VIEW, Relation.UNKNOWN):
                _refuse(statement, f"a write through `{view.statement.op}` is not followed")
        while origin:  # a reshape of a read-only view may be read-only
            for view in self.chain(origin.source):
                if view.relation is Relation.OTHER_VIEW:
                    _refuse(statement, f"it may write through `{view.statement.op}`")
            origin = self._possible_views.get(self.base(origin.source))
            if origin and origin.relation is Relation.UNKNOWN:
                _refuse(statement, f"it may write through `{origin.statement.op}`")

    def _check_overlap(self, statement: Statement, target: Symbol, other: Symbol) -> None:
        """`other` is going to be a snapshot, which misses the writes made during the call."""
        if other not in statement.mutates and _reads_before_writing(statement):
            return
        if self.base(other) is self.base(target):
            whole = stand_in(self.base(target)) if is_static(self.base(target)) else None
            first, second = self._locate(target, whole), self._locate(other, whole)
            if first is not None and second is not None and not may_overlap(first, second):
                return
            if self._differ_in_an_index(target, other):
                return
        _refuse(statement, f"it writes to {target}, which may overlap its argument {other}")

    def _locate(self, symbol: Symbol, array: Any) -> Any:
        """The part of `array`, a stand-in for the base, that `symbol` covers. None if unknown."""
        for view in reversed(list(self.chain(symbol))):
            statement = view.statement
            if array is None or len(statement.inputs) > 1 or view.relation is Relation.OTHER_VIEW:
                return None
            if view.relation is Relation.RESHAPE:
                # The base's real layout can allow a view where the stand-in's does not.
                shape = meta_of(view.output).shape
                array = array.reshape(shape) if array.flags.c_contiguous else None
            elif view.relation is not Relation.SAME:
                array = replay(statement, view.output, array)
        return array

    def _differ_in_an_index(self, first: Symbol, second: Symbol) -> bool:
        """Recognise `x[:, 0]` and `x[:, 1]`, whatever the sizes are."""
        one, other = self.views.get(first), self.views.get(second)
        if not one or not other or one.source is not other.source:
            return False
        if one.relation is not Relation.INDEX or other.relation is not Relation.INDEX:
            return False
        indices = (view.statement.args[1] for view in (one, other))
        for a, b in zip(*(i if type(i) is tuple else (i,) for i in indices), strict=False):
            if not {type(a), type(b)} <= {int, slice}:
                return False
            if type(a) is int and type(b) is int and a != b and (a < 0) == (b < 0):
                return True
        return False

    def _check_output(self, symbol: Symbol) -> None:
        base = self.base(symbol)
        if base in self._doubts:
            _refuse(self._doubts[base], f"it may or may not change {symbol}, which is returned")
        if self._group(symbol) & self._inputs & self._written:
            while view := self.views.get(symbol) or self._possible_views.get(symbol):
                if view.relation not in VIEWS:
                    _refuse(view.statement, "it may or may not return a view of a mutated input")
                symbol = view.source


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


def _depends_on_layout(statement: Statement) -> bool:
    name = numpy_name(statement) or statement.op.name
    options = (*statement.args, *statement.kwargs.values())
    if name in _TAKE_ORDER:
        return any(isinstance(option, str) and option in set("AKak") for option in options)
    return name in _READ_LAYOUT


def _reads_before_writing(statement: Statement) -> bool:
    """Whether NumPy gives the result that it would give on copies of the other arguments."""
    function = statement.op.function
    if function is operator.setitem:
        return not any(map(is_array, statement.inputs[1:-1]))
    if isinstance(getattr(function, "__self__", function), np.ufunc):
        return True
    return function in IN_PLACE or function is np.copyto


def _refuse(statement: Statement, reason: str) -> NoReturn:
    location = statement.location
    place = f" at {location.file}:{location.line}" if location else ""
    raise FunctionalizationError(
        f"cannot functionalize `{format_statement(statement)}`{place}: {reason}"
    )
