"""Statements that were written for a framework, handed to that framework's compiler."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from guardcache.backends._offload.target import Target
from guardcache.backends.eager import compile_function
from guardcache.sir import Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir._runs import split_into_runs


def compile_tensor_runs(
    statements: Sequence[Statement], outputs: Sequence[Symbol], target: Target, notes: list[object]
) -> Iterator[Statement]:
    """`statements`, with one call in the place of each run on the target's own tensors."""
    for is_eligible, run in split_into_runs(statements, outputs, lambda s: _is_eligible(s, target)):
        on_tensors = [each.op.name for each in run.statements if each.kind is StatementKind.TENSOR]
        if not (is_eligible and on_tensors):
            yield from run.statements
            continue
        notes.append(f"# compiled by {target.name}: {', '.join(dict.fromkeys(on_tensors))}")
        # With a location the function would have the user's globals, which a compiler may add to.
        unplaced = [replace(each, location=None) for each in run.statements]
        function = compile_function(run.inputs, unplaced, run.outputs)
        compiled = target.compile(function, any(map(_varies, run.inputs)))
        yield run.as_call(Op(target.name, compiled))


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
