"""Hands the graphs of a translation to a backend of the user's own."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache._ops.custom import custom_call
from guardcache._ops.lowering import NotLoweredError
from guardcache.backends._offload.failures import can_run_again, with_errors_placed
from guardcache.backends._offload.stores import without_hidden_stores
from guardcache.backends._offload.stretches import Stretch, find_stretches, free_symbols, is_store
from guardcache.backends._offload.target import Backend, Function
from guardcache.backends._offload.variants import Variants
from guardcache.backends.eager import compile_function
from guardcache.core import GuardBase
from guardcache.core.outputs import CheckedCall
from guardcache.frameworks.capture import CALL_LAYER
from guardcache.frameworks.extensions import RealCall
from guardcache.sir import (
    Graph,
    MetaInfo,
    Op,
    Statement,
    StatementKind,
    Symbol,
    ValueKind,
)
from guardcache.sir.internal import (
    Compilation,
    Run,
    all_statements,
    example_of,
    last_reads,
    recovery_of,
    split_into_runs,
    symbols_in,
)

_ALIGNMENT = 4096  # bytes, up to which the copy of an array is aligned as the array is


def is_python(statement: Statement) -> bool:
    return statement.kind is StatementKind.PYTHON


def _needs_backend(run: Sequence[Statement]) -> bool:
    return any(each.kind not in (StatementKind.PYTHON, StatementKind.SYMBOLIC) for each in run)


def delegate(
    whole: Graph,
    result: object,
    known: dict[Symbol, Any],
    backend: Backend,
    guards: list[tuple[Symbol, GuardBase]],
) -> tuple[list[Statement], int]:
    """Replace each stretch by a call of what `backend` makes of it, and count those calls.

    What the backend assumes of the entry's inputs is added to `guards`.
    """

    def compile_run(graph: Graph, examples: Sequence[Any]) -> Function:
        # A backend may try the graph out, and that must not reach the caller's arrays.
        writes = any(each.mutates for each in graph.statements)
        compiled = backend(graph, list(map(_copy, examples) if writes else examples))
        if not callable(compiled):
            raise TypeError(f"backend must return a callable, not {type(compiled).__name__}")
        return CheckedCall(compiled, len(graph.outputs)) if graph.outputs else compiled

    def compile_call(run: Run) -> Statement:
        graph = Graph(run.inputs, run.outputs, run.statements, whole.name)
        compilation = Compilation(run.inputs, known)
        with compilation.under_way():
            examples = [known[s] if s in known else _ones(s.meta) for s in run.inputs]
            compiled = compile_run(graph, examples)
        if all(symbol in known for symbol, _ in compilation.guards):
            guards.extend(compilation.guards)
        else:
            variants = Variants(graph, compile_run)
            variants.add(compilation, compiled)
            compiled = _selecting(variants, graph)
        return run.as_call(Op("compiled", compiled))

    delegated: list[Statement] = []
    last_read, end, count = last_reads(whole.statements, symbols_in(result)), 0, 0
    for part in _parts(whole.statements):
        end += len(part.statements)
        if not _needs_backend(part.on_tensors):
            delegated += part.statements
            continue
        read = {s for each in part.statements for s in each.outputs if last_read.get(s, -1) >= end}
        afterwards = without_hidden_stores(part.afterwards, read)
        read.update(symbol for each in afterwards for symbol in each.inputs)
        outputs = tuple(s for each in part.on_tensors for s in each.outputs if s in read)
        is_merged = _is_merged(part)
        statements = list(map(replace, part.on_tensors)) if is_merged else part.on_tensors
        call = compile_call(Run(statements, free_symbols(statements), outputs))
        delegated += with_errors_placed(call, part) if is_merged else call, *afterwards
        count += 1
    return delegated, count


def _parts(program: Sequence[Statement]) -> Iterator[Stretch]:
    """Each either begins with array work, or has none."""
    compiled, movable = {*itertools.filterfalse(is_python, program)}, {*filter(is_store, program)}
    for part in find_stretches(program, compiled, movable, _may_see_stores):
        if isinstance(part, Statement):
            yield Stretch([part])
            continue
        start = part.statements.index(part.on_tensors[0])
        yield Stretch(part.statements[:start])
        rest = Stretch(part.statements[start:], [], part.on_tensors, part.afterwards[start:])
        if not _is_merged(rest) or can_run_again(rest.on_tensors):
            yield rest
            continue
        for python, run in split_into_runs(rest.statements, (), is_python):
            yield Stretch(run.statements, [], [] if python else run.statements)


def _is_merged(stretch: Stretch) -> bool:
    """Whether it matters to stores or handlers which of its statements raises."""
    return bool(stretch.afterwards) or len({*map(recovery_of, stretch.on_tensors)}) > 1


def _may_see_stores(statement: Statement) -> bool:
    """A layer cannot: it is one statement only if nothing that it reads was stored to."""
    operands = statement.inputs[statement.op is CALL_LAYER :]
    is_users = any(
        custom_call(each) or type(each.op.function) is RealCall
        for each in all_statements([statement])
    )
    return is_users or not all(symbol.meta for symbol in operands)


def _selecting(variants: Variants, graph: Graph) -> Function:
    """For assumptions about the result of an earlier graph, which no guard of the entry sees."""
    plain = compile_function(graph.inputs, graph.statements, tuple(graph.outputs))

    def run(*inputs: Any) -> Any:
        try:
            compiled = variants.select(inputs)
        except NotLoweredError:
            compiled = plain
        return compiled(*inputs)

    return run


def _copy(example: Any) -> Any:
    """With the same strides and alignment, since the backend may assume those."""
    if type(example) is not np.ndarray or not example.size:
        return example
    low, high = np.lib.array_utils.byte_bounds(example)
    memory = np.empty(high - low + _ALIGNMENT, np.uint8)
    offset = (low - memory.ctypes.data) % _ALIGNMENT + example.ctypes.data - low
    copy = np.ndarray(example.shape, example.dtype, memory, offset, example.strides)
    copy[...] = example
    return copy


def _ones(meta: MetaInfo | None) -> Any:
    assert meta is not None
    if meta.kind is not ValueKind.ARRAY:
        return meta.python_type(1 if meta.value is None else example_of(meta.value))
    return np.ones([max(example_of(size), 0) for size in meta.shape], meta.dtype)
