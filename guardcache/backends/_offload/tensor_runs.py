"""Statements that were written for a framework, handed to that framework's compiler."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from guardcache.backends._offload.target import Target
from guardcache.backends.eager import compile_function
from guardcache.sir import Op, Statement, StatementKind, Symbol, ValueKind


def compile_tensor_runs(
    statements: Sequence[Statement], outputs: Sequence[Symbol], target: Target, notes: list[object]
) -> Iterator[Statement]:
    """`statements`, with one call in the place of each run on the target's own tensors."""
    last_read = {symbol: at for at, each in enumerate(statements) for symbol in each.inputs}
    last_read |= dict.fromkeys(outputs, len(statements))
    end = 0
    for is_eligible, group in itertools.groupby(statements, lambda s: _is_eligible(s, target)):
        run = list(group)
        end += len(run)
        on_tensors = [each.op.name for each in run if each.kind is StatementKind.TENSOR]
        if not (is_eligible and on_tensors):
            yield from run
            continue
        notes.append(f"# compiled by {target.name}: {', '.join(dict.fromkeys(on_tensors))}")
        defined = dict.fromkeys(symbol for each in run for symbol in each.outputs)
        inputs = tuple({s: None for each in run for s in each.inputs if s not in defined})
        results = tuple(symbol for symbol in defined if last_read.get(symbol, -1) >= end)
        # With a location the function would have the user's globals, which a compiler may add to.
        function = compile_function(inputs, [replace(s, location=None) for s in run], results)
        yield Statement(
            Op(target.name, target.compile(function, any(map(_varies, inputs)))),
            inputs,
            outputs=results,
            kind=StatementKind.PYTHON,
            location=run[0].location,
            unpacks=bool(results),
        )


def _is_eligible(statement: Statement, target: Target) -> bool:
    if target.compiled_tensor_type is None:
        return False
    metas = [s.meta for s in (*statement.inputs, *statement.outputs) if s.meta is not None]
    return statement.kind in (StatementKind.TENSOR, StatementKind.SYMBOLIC) and all(
        meta.kind is ValueKind.NUMBER or issubclass(meta.python_type, target.compiled_tensor_type)
        for meta in metas
    )


def _varies(symbol: Symbol) -> bool:
    meta = symbol.meta
    if meta is None:
        return False
    return meta.kind is ValueKind.NUMBER or not all(isinstance(size, int) for size in meta.shape)
