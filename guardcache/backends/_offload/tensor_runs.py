"""Statements that were written for a framework, handed to that framework's compiler.

One call takes the place of each stretch. Where it cannot run or raises, its recovery runs the
original statements, so that an error arises at its own place and with the state that it has there.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from guardcache._ops.lowering import NotLoweredError
from guardcache._support.text import printable
from guardcache.backends._offload.effects import can_fail, written_by
from guardcache.backends._offload.stores import without_hidden_stores
from guardcache.backends._offload.stretches import Stretch, find_stretches, free_symbols, is_store
from guardcache.backends._offload.target import Function, Target
from guardcache.backends._offload.variants import Variants
from guardcache.backends.eager import compile_function
from guardcache.core import GuardBase
from guardcache.core.outputs import checked_outputs
from guardcache.sir import Graph, Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import (
    Recovery,
    Run,
    example_of,
    recovery_inputs,
    recovery_of,
    symbols_in,
    with_recovery,
)

_MAX_COPIED_ITEMS = 256 * 1024  # on each call, only to be able to undo writes that no handler sees


class _RunsUncompiledError(Exception):
    """Sends a call on to the original statements. It never reaches the user's code."""


def compile_tensor_runs(
    program: Sequence[Statement], graph: Graph, result: Any, target: Target, notes: list[object]
) -> list[Statement]:
    """`program`, which does what `graph` does, with a `CompiledRun` for each stretch."""
    compiler = target.tensors
    assert compiler is not None
    on_tensors = [each for each in program if is_on_tensors(each, compiler.tensor_type)]
    reasons = compiler.why_not_compiled(on_tensors)
    notes += dict.fromkeys(
        f"# not compiled by {target.name}: {each.op}, as {reasons[each]}"
        for each in on_tensors
        if each in reasons
    )
    movable = {s for s in graph.statements if s.kind is StatementKind.SYMBOLIC or is_store(s)}
    movable.update(filter(compiler.may_wait, graph.statements))
    parts = find_stretches(program, {*on_tensors} - reasons.keys(), movable, compiler.calls_python)
    backwards: list[Statement] = []
    read_later, first_note = set(symbols_in(result)), len(notes)
    for part in reversed(list(parts)):
        if isinstance(part, Statement):
            statements = [part]
        else:
            afterwards = without_hidden_stores(part.afterwards, read_later)
            read_later.update(symbol for each in afterwards for symbol in each.inputs)
            run = CompiledRun(part, read_later, graph.name, target)
            notes.insert(first_note, run)
            statements = [run.statement(backwards[::-1], result), *afterwards]
        read_later.update(recovery_inputs(statements), *(each.inputs for each in statements))
        backwards += reversed(statements)
    return backwards[::-1]


class CompiledRun:
    """Does a stretch's `numbers` and `on_tensors`. `str()` says how often that ran compiled."""

    def __init__(
        self, stretch: Stretch, read_later: Collection[Symbol], name: str, target: Target
    ) -> None:
        assert target.tensors is not None
        self._stretch, self._target, self._compiler = stretch, target, target.tensors
        statements = stretch.graph_statements()
        results = _defined(stretch.on_tensors, read_later)
        numbers = _defined(stretch.numbers, read_later)
        graph = Graph(free_symbols(statements), results, list(map(replace, statements)), name)
        self._variants = Variants(graph, self._compiler.compile)
        self.inputs, self._outputs = (
            free_symbols([*stretch.numbers, *statements]),
            (*results, *numbers),
        )
        self._operands: Function | None = None  # if they are just the inputs
        if stretch.numbers:
            self._operands = compile_function(self.inputs, stretch.numbers, (graph.inputs, numbers))
        written = written_by(statements)
        self._written = [at for at, symbol in enumerate(graph.inputs) if symbol in written]
        self._read = [
            at
            for at, symbol in enumerate(graph.inputs)
            if symbol not in written and symbol.meta and symbol.meta.kind is ValueKind.TENSOR
        ]
        fallible = list(filter(can_fail, stretch.on_tensors)) if self._written else []
        items = sum(_item_count(graph.inputs[at]) for at in self._written)
        is_worth_it = items <= _MAX_COPIED_ITEMS or any(map(recovery_of, fallible))
        self._back_up = self._compiler.back_up if fallible and is_worth_it else None
        self._result_count, self._calls_uncompiled = len(results), 0
        self._reason = ""  # for the latest of those

    def statement(self, rest: Sequence[Statement], result: Any) -> Statement:
        """The call. `rest` and `result` are what follows the stretch."""
        original, error = self._stretch.statements, Symbol("error")
        check = Statement(Op.of_function(_pass_on), (error,), kind=StatementKind.PYTHON)
        run = Run(self._stretch.on_tensors, self.inputs, self._outputs)
        recovery = Recovery(error, [check, *original, *rest], result)
        # Hundreds of weights are passed on more cheaply as one tuple.
        call = replace(run.as_call(Op(self._target.name, self)), args=(self.inputs,))
        return with_recovery(call, recovery)

    def compile_for(
        self, values: Sequence[Any], in_sight: Collection[Symbol]
    ) -> list[tuple[Symbol, GuardBase]]:
        """Compile now what a call would. The entry must check the guards that this returns."""
        try:
            self._select(self._operands_of(values)[0], in_sight)
        except NotLoweredError as refusal:
            self._reason = str(refusal)
        return list(self._variants.left_to_entry)

    def __call__(self, values: Sequence[Any]) -> Any:
        try:
            operands, numbers = self._operands_of(values)
            outputs, count = self._run(self._select(operands), operands), self._result_count
            return (*checked_outputs(outputs, count), *numbers) if count else numbers
        except NotLoweredError as refusal:
            self._calls_uncompiled += 1
            self._reason = str(refusal)
        raise _RunsUncompiledError

    def _operands_of(self, values: Sequence[Any]) -> Any:
        if self._operands is None:
            return values, ()
        try:
            return self._operands(*values)
        except Exception as error:
            raise NotLoweredError(f"arithmetic on numbers raised {type(error).__name__}") from None

    def _select(self, operands: Sequence[Any], in_sight: Collection[Symbol] = ()) -> Function:
        if reason := self._target.why_unavailable(()):
            raise NotLoweredError(reason)
        if self._written and self._overlaps(operands):
            raise NotLoweredError("an updated tensor shares memory with another input")
        return self._variants.select(operands, in_sight)

    def _run(self, compiled: Function, operands: Sequence[Any]) -> Any:
        undo: Callable[[], None] | None = None
        if self._back_up is not None:
            undo = self._back_up([operands[at] for at in self._written])
        try:
            return compiled(*operands)
        except NotLoweredError:
            raise
        except Exception as error:
            if undo is not None:
                undo()
            elif self._written:
                raise  # running the statements again would repeat some writes
            raise NotLoweredError(f"the compiled code raised {type(error).__name__}") from None

    def _overlaps(self, operands: Sequence[Any]) -> bool:
        spans = sorted(
            (span.start, span.stop, positions is self._written)
            for positions in (self._read, self._written)
            for at in positions
            if (span := self._compiler.memory(operands[at]))
        )
        end_of_all = end_of_written = 0
        for start, stop, is_written in spans:
            if start < (end_of_all if is_written else end_of_written):
                return True
            end_of_all = max(end_of_all, stop)
            end_of_written = max(end_of_written, stop if is_written else 0)
        return False

    def __str__(self) -> str:
        names = ", ".join(dict.fromkeys(each.op.name for each in self._stretch.on_tensors))
        count, reason = self._variants.compilations, printable(self._reason)
        if not count:
            reason = reason or "no call has come this far"
            return f"# not compiled by {self._target.name}: {names}, as {reason}"
        line = f"# compiled by {self._target.name}: {names}"
        if count > 1:
            line += f"; compiled {count} times, for other layouts, sizes, numbers or modes"
        if self._calls_uncompiled:
            line += f"; uncompiled {self._calls_uncompiled} times, as {reason}"
        return line


def _pass_on(error: BaseException) -> None:
    if not isinstance(error, _RunsUncompiledError):
        raise error


def _defined(statements: Sequence[Statement], wanted: Collection[Symbol]) -> tuple[Symbol, ...]:
    return tuple(symbol for each in statements for symbol in each.outputs if symbol in wanted)


def _item_count(symbol: Symbol) -> int:
    return math.prod(map(example_of, symbol.meta.shape)) if symbol.meta else 0


def is_on_tensors(statement: Statement, tensor_type: type) -> bool:
    metas = [s.meta for s in (*statement.inputs, *statement.outputs) if s.meta is not None]
    return statement.kind is StatementKind.TENSOR and all(
        meta.kind is ValueKind.NUMBER or issubclass(meta.python_type, tensor_type) for meta in metas
    )
