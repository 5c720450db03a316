"""Turn the graph of a translation into the function that its entry calls, on any backend."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from guardcache.backends import registry
from guardcache.backends._offload.fusion import place
from guardcache.backends.eager import compile_function
from guardcache.sir import (
    Graph,
    Location,
    MetaInfo,
    Op,
    Statement,
    StatementKind,
    Symbol,
    ValueKind,
)
from guardcache.sir.internal import example_of, split_into_runs, symbols_in

Backend = Callable[[Graph, Sequence[Any]], Callable[..., Any]]


def is_python(statement: Statement) -> bool:
    return statement.kind is StatementKind.PYTHON


def compile_entry(
    graph: Graph, result: object, location: Location, backend: Backend | str | None, values: Any
) -> tuple[Callable[..., Any], Graph, int]:
    """Give the function, the graph as `explain` shows it, and how many graphs that counts as.

    `backend` is the user's own, the name of a framework's, or None. `values` are the inputs'.
    """
    statements = graph.statements
    count = int(not all(map(is_python, statements)))
    if isinstance(backend, str):
        graph = place(graph, registry.load(backend))
        statements = graph.program
    elif backend is not None:
        runs = itertools.groupby(statements, is_python)
        count = sum(_needs_backend(list(run)) for _, run in runs)
        examples = dict(zip(graph.inputs, values, strict=True))
        statements = _delegate(statements, result, examples, backend, graph.name)
    return compile_function(graph.inputs, statements, result, location), graph, count


def _needs_backend(run: Sequence[Statement]) -> bool:
    return any(each.kind not in (StatementKind.PYTHON, StatementKind.SYMBOLIC) for each in run)


def _delegate(
    statements: Sequence[Statement],
    result: object,
    examples: dict[Symbol, Any],
    backend: Backend,
    name: str,
) -> list[Statement]:
    """Replace each run of array statements by a call of what `backend` makes of it.

    Side effects stay between the runs, so that they keep their order with whatever can raise.
    """
    delegated: list[Statement] = []
    for _, run in split_into_runs(statements, symbols_in(result), is_python):
        if not _needs_backend(run.statements):
            delegated += run.statements
            continue
        mutates = any(each.mutates for each in run.statements)
        graph = Graph(run.inputs, run.outputs, run.statements, name)
        compiled = backend(graph, [_example(s, examples, mutates) for s in run.inputs])
        if not callable(compiled):
            raise TypeError(f"backend must return a callable, not {type(compiled).__name__}")
        checked = _checked(compiled, len(run.outputs)) if run.outputs else compiled
        delegated.append(run.as_call(Op("compiled", checked)))
    return delegated


def _checked(compiled: Callable[..., Any], count: int) -> Callable[..., Any]:
    """A bare array would unpack into its rows, and give a wrong result in place of an error."""

    def run(*inputs: Any) -> Any:
        outputs = compiled(*inputs)
        is_sequence = isinstance(outputs, (tuple, list))
        if is_sequence and len(outputs) == count:
            return outputs
        found = f"{len(outputs)} values" if is_sequence else type(outputs).__name__
        raise TypeError(
            f"the backend's callable must return a tuple of {count} output(s), not {found}"
        )

    return run


def _example(symbol: Symbol, examples: dict[Symbol, Any], may_be_written: bool) -> Any:
    if symbol not in examples:
        assert symbol.meta is not None
        return _ones(symbol.meta)
    # A backend may try the graph out, and that must not reach the caller's arrays.
    example = examples[symbol]
    return example.copy(order="K") if may_be_written and type(example) is np.ndarray else example


def _ones(meta: MetaInfo) -> Any:
    if meta.kind is not ValueKind.ARRAY:
        return meta.python_type(1 if meta.value is None else example_of(meta.value))
    return np.ones([max(example_of(size), 0) for size in meta.shape], meta.dtype)
