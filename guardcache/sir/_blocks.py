"""Statements with blocks: `for`, `while` and `if`. docs/sir.md says what they take and give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from guardcache.sir._graph import Graph
from guardcache.sir._meta import ValueKind
from guardcache.sir._statement import (
    Control,
    Location,
    Op,
    Statement,
    StatementKind,
    Symbol,
    map_symbols,
    recovery_of,
    with_recovery,
)


def control_statement(
    name: str,
    args: Sequence[Any],
    blocks: Sequence[Graph],
    outputs: Sequence[Symbol],
    location: Location | None,
) -> Statement:
    """The statement for closed `blocks`, with the facts that follow from theirs."""
    control = Control(name, tuple(blocks), 0 if name == "if" else len(outputs))
    _, carried, captured = control.split(args)
    passed = (*carried, *captured)
    mutates, aliases = set[int](), set[int]()
    for block in blocks:
        written, shared = _follow_memory(block, control, len(passed))
        mutates |= written
        aliases |= shared
    nested = [each.kind for block in blocks for each in block.statements]
    metas = [each.meta for each in (*args, *outputs) if type(each) is Symbol and each.meta]
    has_tensors = StatementKind.TENSOR in nested or any(m.kind is ValueKind.TENSOR for m in metas)
    return Statement(
        Op(name, control),
        tuple(args),
        outputs=tuple(outputs),
        kind=StatementKind.TENSOR if has_tensors else StatementKind.NUMPY,
        location=location,
        unpacks=bool(outputs),
        mutates=_with_memory(passed, mutates),
        aliases=_with_memory(passed, aliases),
    )


def _with_memory(passed: Sequence[Any], places: set[int]) -> tuple[Symbol, ...]:
    symbols = [passed[at] for at in sorted(places) if type(passed[at]) is Symbol]
    scalars = ValueKind.SCALAR, ValueKind.NUMBER
    return tuple({s: None for s in symbols if s.meta is None or s.meta.kind not in scalars})


def _follow_memory(block: Graph, control: Control, count: int) -> tuple[set[int], set[int]]:
    """Which of the block's last `count` inputs it may write to, and which its results may view."""
    inputs = block.inputs[len(block.inputs) - count :]
    results = block.outputs[control.has_test :]
    roots = {symbol: {at} for at, symbol in enumerate(inputs)}

    def roots_of(symbols: Sequence[Symbol]) -> set[int]:
        return set().union(*(roots.get(symbol, ()) for symbol in symbols))

    while True:  # until no iteration hands the next one a view that it did not have
        for each in block.statements:
            roots |= dict.fromkeys(each.outputs, roots_of(each.aliases))
        pairs = zip(inputs[: control.carried], results, strict=False)
        grown = {old: roots_of([old, new]) for old, new in pairs}
        if all(roots[symbol] == places for symbol, places in grown.items()):
            written = roots_of([symbol for each in block.statements for symbol in each.mutates])
            return written, roots_of([*results, *grown])
        roots |= grown


def close(
    blocks: Sequence[Graph], same: Mapping[Symbol, Symbol]
) -> tuple[list[Graph], list[Symbol]]:
    """Give each block new inputs for all that any of them reads from outside, and list that.

    A symbol in `same` is only another name for an outer one.
    """
    captured: dict[Symbol, None] = {}
    for block in blocks:
        defined = {*block.inputs, *(s for each in block.statements for s in each.outputs)}
        read = [*(s for each in block.statements for s in each.inputs), *block.outputs]
        captured |= {same.get(s, s): None for s in read if s not in defined}
    return [_with_inputs_for(block, list(captured), same) for block in blocks], list(captured)


def _with_inputs_for(block: Graph, outer: list[Symbol], same: Mapping[Symbol, Symbol]) -> Graph:
    inner = {symbol: replace(symbol, named=True) for symbol in outer}

    def rename(symbol: Symbol) -> Symbol:
        return inner.get(same.get(symbol, symbol), symbol)

    statements = []
    for each in block.statements:
        parts = each.args, dict(each.kwargs), each.mutates, each.aliases
        args, kwargs, mutates, aliases = map_symbols(parts, rename)
        statements.append(replace(each, args=args, kwargs=kwargs, mutates=mutates, aliases=aliases))
    return Graph([*block.inputs, *inner.values()], [*map(rename, block.outputs)], statements)


def with_blocks(statement: Statement, rewrite: Callable[[Graph], Sequence[Statement]]) -> Statement:
    """A copy in which each block has the statements that `rewrite` gives for it."""
    if not statement.blocks:
        return statement
    blocks = [replace(block, statements=rewrite(block)) for block in statement.blocks]
    control = statement.op.function
    assert isinstance(control, Control)
    op = Op(control.name, replace(control, blocks=tuple(blocks)))
    return with_recovery(replace(statement, op=op), recovery_of(statement))


def all_statements(statements: Sequence[Statement]) -> Iterator[Statement]:
    """Each statement, followed by those in its blocks."""
    for each in statements:
        yield each
        for block in each.blocks:
            yield from all_statements(block.statements)
