"""Leave out the copy of a target that nothing else reads."""

from collections.abc import Sequence
from dataclasses import replace

from guardcache.sir._functional.operators import Update
from guardcache.sir._statement import Statement, StatementKind, Symbol


def reuse_dead_targets(
    inputs: Sequence[Symbol], statements: Sequence[Statement], outputs: Sequence[Symbol]
) -> None:
    """Fill in `reused` for each update among `statements`."""
    owners: dict[Symbol, frozenset[Symbol]] = {symbol: frozenset([symbol]) for symbol in inputs}
    last_read: dict[Symbol, int] = {}
    kept = set(inputs)  # owners of memory that is visible outside the graph
    for index, statement in enumerate(statements):
        for symbol in _contents_read(statement):
            last_read.update(dict.fromkeys(owners[symbol], index))
            if statement.kind is StatementKind.PYTHON:
                kept |= owners[symbol]
        shared = frozenset().union(*(owners[symbol] for symbol in statement.aliases))
        update = statement.op.function
        own = update.statement.outputs if isinstance(update, Update) else statement.outputs
        for output in statement.outputs:
            # The results of one call may be views of each other.
            owners[output] = shared | {*own, output} if output in own else frozenset([output])
    for symbol in outputs:
        kept |= owners[symbol]

    for index, statement in enumerate(statements):
        update = statement.op.function
        if not isinstance(update, Update):
            continue
        arguments = set(statement.inputs)
        reused = tuple(
            target
            for target in update.statement.mutates
            if all(owner not in kept and last_read[owner] == index for owner in owners[target])
            and all(owners[target].isdisjoint(owners[other]) for other in arguments - {target})
        )
        statement.op = replace(update, reused=reused).as_op()


def _contents_read(statement: Statement) -> list[Symbol]:
    """The arguments, less one of which only the shape is used."""
    takes_shape = statement.primitive.name in ("reshape_like", "positions_of")
    return statement.inputs[:-1] if takes_shape else statement.inputs
