"""Cutting a program into runs of statements, each of which can become a function."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from guardcache.sir._statement import (
    Op,
    Statement,
    StatementKind,
    Symbol,
    recovery_of,
    with_recovery,
)

Key = TypeVar("Key")


class Run(NamedTuple):
    statements: list[Statement]
    inputs: tuple[Symbol, ...]  # what they read and do not define
    outputs: tuple[Symbol, ...]  # what they define and is read later

    def as_call(self, op: Op) -> Statement:
        """The statement that takes their place. `op` returns a sequence of the outputs.

        It has the recovery of the first one.
        """
        call = Statement(
            op,
            self.inputs,
            outputs=self.outputs,
            kind=StatementKind.PYTHON,
            location=self.statements[0].location,
            unpacks=bool(self.outputs),
        )
        return with_recovery(call, recovery_of(self.statements[0]))


def last_reads(statements: Sequence[Statement], outputs: Iterable[Symbol]) -> dict[Symbol, int]:
    """The position of each symbol's last reader. That of an output is past the end.

    A statement counts as a reader of what its recovery reads.
    """
    positions = {symbol: at for at, each in enumerate(statements) for symbol in each.inputs}
    for recovery, at in {recovery_of(each): at for at, each in enumerate(statements)}.items():
        for symbol in recovery.inputs if recovery else ():
            positions[symbol] = max(at, positions.get(symbol, at))
    return positions | dict.fromkeys(outputs, len(statements))


def split_into_runs(
    statements: Sequence[Statement], outputs: Iterable[Symbol], key: Callable[[Statement], Key]
) -> Iterator[tuple[Key, Run]]:
    """Group neighbours that have the same key and the same recovery."""
    last_read, end = last_reads(statements, outputs), 0
    groups = itertools.groupby(statements, lambda s: (key(s), recovery_of(s)))
    for (shared, _), group in groups:
        run = list(group)
        end += len(run)
        defined = dict.fromkeys(symbol for each in run for symbol in each.outputs)
        inputs = tuple({s: None for each in run for s in each.inputs if s not in defined})
        yield shared, Run(run, inputs, tuple(s for s in defined if last_read.get(s, -1) >= end))
