"""The pass itself: one walk over the statements, which tracks the latest value of each array."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache.sir._blocks import all_statements, control_statement
from guardcache.sir._functional import operators
from guardcache.sir._functional.graph import FunctionalGraph
from guardcache.sir._functional.memory import Memory, analyze, refuse
from guardcache.sir._functional.reuse import reuse_dead_targets
from guardcache.sir._functional.views import View, inverse_permutation
from guardcache.sir._graph import Graph
from guardcache.sir._primitive import Relation
from guardcache.sir._statement import (
    Control,
    Location,
    Op,
    Statement,
    Symbol,
    is_array,
    map_symbols,
    meta_of,
    symbols_in,
)
from guardcache.sir._validate import validate


def functionalize(sir: Graph) -> FunctionalGraph:
    """An equivalent graph in which only the final write-backs to the inputs mutate.

    Check the inputs of each call with the result's `violation` or `check_inputs`. Raises
    `FunctionalizationError` if the effect of some write is not certain.
    """
    if not isinstance(sir, Graph):
        raise TypeError(f"sir must be a Graph, not {type(sir).__name__}")
    validate(sir)
    statements = list(all_statements(sir.statements))
    graphs = [sir, *(block for each in statements for block in each.blocks)]
    names = {symbol.name for each in statements for symbol in each.outputs}
    names.update(symbol.name for graph in graphs for symbol in graph.inputs)
    result = _Rewriter(sir, analyze(sir), names, itertools.count(1)).run()
    validate(result)
    return result


class _Rewriter:
    """Symbols of the original graph stand for memory; those of the new graph for values."""

    def __init__(
        self, graph: Graph, memory: Memory, names: set[str], serials: Iterator[int]
    ) -> None:
        self._graph, self._memory = graph, memory
        self._names, self._serials = names, serials  # shared with the rewriters of blocks
        self._statements: list[Statement] = []
        self._location: Location | None = None
        self._latest = {symbol: symbol for symbol in graph.inputs}  # lacks views that are stale
        self._views_of: dict[Symbol, list[Symbol]] = {}  # by base: those that are in `_latest`
        self._used_arguments: dict[Statement, dict[Symbol, Symbol]] = {}

    def run(self) -> FunctionalGraph:
        graph = self._graph
        for statement in graph.statements:
            self._location = statement.location
            if isinstance(statement.op.function, Control):
                self._rewrite_blocks(statement, statement.op.function)
            elif statement.mutates:
                self._rewrite_write(statement)
            else:
                self._rewrite_read(statement)
        derived_outputs: dict[Symbol, Symbol] = {}
        outputs = [self._output_value(symbol, derived_outputs) for symbol in graph.outputs]
        for target in graph.inputs:
            if (value := self._latest[target]) is not target:
                self._add(Statement(operators.WRITE_BACK, (target, value), mutates=(target,)))
        reuse_dead_targets(graph.inputs, self._statements, outputs)
        contiguous = tuple(s for s in graph.inputs if s in self._memory.assumed_contiguous)
        return FunctionalGraph(
            list(graph.inputs), outputs, self._statements, graph.name, contiguous
        )

    def _rewrite_read(self, statement: Statement) -> None:
        values = self._arguments(statement)
        rewritten = _substituted(statement, values, statement.outputs)
        # A backend may give a new value another layout, in which this reshape would be a view.
        if statement in self._memory.certain_copies:
            rewritten.outputs = (self._new_symbol(statement.outputs[0]),)
            self._add(rewritten)
            rewritten = Statement(operators.COPY, rewritten.outputs, {}, statement.outputs)
        self._add(rewritten)
        self._define(statement, values)

    def _rewrite_write(self, statement: Statement) -> None:
        if self._stores_a_view_in_its_place(statement):
            return
        values = self._arguments(statement)
        inner = _substituted(statement, values, statement.outputs)
        targets = list(dict.fromkeys(statement.mutates))
        results = dict(zip(inner.mutates, self._update(inner), strict=True))
        for target in targets:
            self._store(target, results[values[target]])
        self._define(statement, values)

    def _rewrite_blocks(self, statement: Statement, control: Control) -> None:
        """Each array that the blocks write to becomes an output, which a loop also carries."""
        head, carried, captured = control.split(statement.args)
        written = [at for at, each in enumerate(captured) if each in statement.mutates]
        order = written + [at for at in range(len(captured)) if at not in written]
        blocks = []
        for block in control.blocks:
            memory = Memory(block, may_assume_layouts=False)
            pure = _Rewriter(block, memory, self._names, self._serials).run()
            new_values = dict(each.args for each in pure.write_backs)
            statements = pure.statements[: len(pure.statements) - len(new_values)]
            own = len(block.inputs) - len(captured)
            passed = [block.inputs[own + at] for at in order]
            results = [new_values.pop(each, each) for each in passed[: len(written)]]
            if new_values:
                refuse(statement, "it writes to an array that one iteration hands to the next")
            inputs = [*block.inputs[:own], *passed]
            blocks.append(Graph(inputs, [*pure.outputs, *results], statements))
        values = self._arguments(statement)
        args = map_symbols((*head, *carried, *(captured[at] for at in order)), values.__getitem__)
        stored = {captured[at]: self._new_symbol(captured[at]) for at in written}
        outputs = (*statement.outputs, *stored.values())
        self._add(control_statement(control.name, args, blocks, outputs, statement.location))
        for target, value in stored.items():
            self._store(target, value)
        self._define(statement, values)

    def _stores_a_view_in_its_place(self, statement: Statement) -> bool:
        """Recognise the last step of `x[i] += y`, which changes nothing."""
        if statement.primitive.name != "setitem":
            return False
        target, index, value = statement.args
        view = self._memory.views.get(value) if type(value) is Symbol else None
        if view is None or view.relation is not Relation.INDEX or view.source is not target:
            return False
        base = self._memory.base(target)
        if self._latest[base] is base or any(map(is_array, symbols_in(index))):
            return False
        return repr(view.statement.args[1]) == repr(index)

    def _arguments(self, statement: Statement) -> dict[Symbol, Symbol]:
        return {symbol: self._read(symbol) for symbol in statement.inputs}

    def _define(self, statement: Statement, values: dict[Symbol, Symbol]) -> None:
        self._used_arguments[statement] = values
        for output in statement.outputs:
            self._set(output, output)

    def _set(self, symbol: Symbol, value: Symbol) -> None:
        self._latest[symbol] = value
        if symbol in self._memory.views:
            self._views_of.setdefault(self._memory.base(symbol), []).append(symbol)

    def _read(self, symbol: Symbol) -> Symbol:
        """The latest value. A view that a write has made stale is derived again."""
        stale: list[View] = []
        source = symbol
        while source not in self._latest:
            stale.append(self._memory.views[source])
            source = stale[-1].source
        for view in reversed(stale):
            self._set(view.output, self._derive(view, self._latest[view.source]))
        return self._latest[symbol]

    def _derive(self, view: View, source: Symbol, dtype: Any = None) -> Symbol:
        statement = view.statement
        values = self._used_arguments[statement] | {view.source: source}
        outputs = tuple(self._new_symbol(output, dtype) for output in statement.outputs)
        self._add(_substituted(statement, values, outputs))
        return outputs[statement.outputs.index(view.output)]

    def _store(self, target: Symbol, value: Symbol) -> None:
        """Carry the new value of `target` through its views, up to the base."""
        for view in self._memory.chain(target):
            value = self._invert(view, value)
        base = self._memory.base(target)
        for stale in self._views_of.pop(base, ()):
            self._latest.pop(stale, None)
        self._latest[base] = value

    def _invert(self, view: View, value: Symbol) -> Symbol:
        """The value of the view's source once the view has `value`."""
        statement, source = view.statement, view.source
        if view.relation is Relation.SAME:
            return value
        if view.relation is Relation.PERMUTATION:
            axes = inverse_permutation(statement)
            return self._call(operators.TRANSPOSE, (value, axes), source)
        old = self._read(source)
        if view.relation is Relation.RESHAPE:
            return self._call(operators.RESHAPE_LIKE, (value, old), source)
        if view.relation is Relation.INDEX:
            index = map_symbols(statement.args[1], self._used_arguments[statement].__getitem__)
            store = Statement(operators.SETITEM, (old, index, value), mutates=(old,))
        else:
            numbered = self._new_symbol(source, np.dtype(np.intp))
            self._add(Statement(operators.POSITIONS_OF, (old,), {}, (numbered,)))
            positions = self._derive(view, numbered, np.dtype(np.intp))
            store = Statement(operators.PUT, (old, positions, value), mutates=(old,))
        return self._update(store)[0]

    def _output_value(self, symbol: Symbol, done: dict[Symbol, Symbol]) -> Symbol:
        """An output. One that is or views an input has to do so in the caller's own memory."""
        value = self._memory.base(symbol)
        if value not in self._graph.inputs:
            return self._read(symbol)
        chain = list(self._memory.chain(symbol))
        for view in reversed(chain):
            if view.output not in done:
                is_original = self._used_arguments[view.statement][view.source] is value
                done[view.output] = view.output if is_original else self._derive(view, value)
            value = done[view.output]
        return value

    def _update(self, inner: Statement) -> tuple[Symbol, ...]:
        """Add the pure form of `inner`, and return the new values of its targets."""
        inner.location = self._location
        values = tuple(map(self._new_symbol, inner.mutates))
        outputs = (*inner.outputs, *values)
        op = operators.Update(inner).as_op()
        self._add(replace(inner, op=op, outputs=outputs, unpacks=len(outputs) > 1, mutates=()))
        return values

    def _call(self, op: Op, args: tuple[Any, ...], like: Symbol) -> Symbol:
        output = self._new_symbol(like)
        self._add(Statement(op, args, {}, (output,), aliases=args[:1]))
        return output

    def _add(self, statement: Statement) -> None:
        statement.location = statement.location or self._location
        self._statements.append(statement)

    def _new_symbol(self, like: Symbol, dtype: Any = None) -> Symbol:
        stem, _, serial = like.name.rpartition("_")
        stem = stem if stem and serial.isdigit() else like.name
        names = (f"{stem}_{number}" for number in self._serials)
        name = next(name for name in names if name not in self._names)
        meta = like.meta if dtype is None else replace(meta_of(like), dtype=dtype)
        return Symbol(name, meta, like.named)


def _substituted(
    statement: Statement, values: dict[Symbol, Symbol], outputs: tuple[Symbol, ...]
) -> Statement:
    args, kwargs = map_symbols((statement.args, dict(statement.kwargs)), values.__getitem__)
    return replace(
        statement,
        args=args,
        kwargs=kwargs,
        outputs=outputs,
        mutates=tuple(dict.fromkeys(values[symbol] for symbol in statement.mutates)),
        aliases=tuple(values[symbol] for symbol in statement.aliases),
    )
