"""The sizes that depend on array contents: which are equal, and what a graph calls them."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from guardcache.sir._meta import MetaInfo
from guardcache.sir._sizes import (
    NumberedUnknown,
    Size,
    SymbolicSize,
    Unknown,
    Variable,
    from_atom,
    leaves_of,
    substitute,
)
from guardcache.sir._statement import Statement, StatementKind, Symbol, is_array, meta_of

_OUTSIDE = frozenset([None])  # owns the memory of all inputs, since any two may overlap


class UnknownSizes:
    """The unknowns of one graph. The graph's builder appends each statement to `unread`."""

    def __init__(self) -> None:
        self.unread: list[Statement] = []  # most graphs have no unknown, and never need them
        self._sizes: dict[Hashable, SymbolicSize] = {}
        self._numbered: dict[Unknown, NumberedUnknown] = {}
        self._first_results: dict[Hashable, Symbol] = {}
        self._equal_to: dict[Symbol, Symbol] = {}  # an earlier result of the same computation
        self._owners: dict[Symbol, frozenset[Statement | None]] = {}  # what allocated its memory
        self._last_writes: dict[Statement | None, Statement] = {}  # by owner

    def of(self, *expression: Any) -> SymbolicSize:
        """One size for one expression, while the arrays in it keep their contents."""
        for statement in self.unread:
            self._note(statement)
        self.unread.clear()
        return self._sizes.setdefault(self._key(expression), SymbolicSize.unknown())

    def forget(self) -> None:
        """Any array may have been written to or kept, so all that exist are now like inputs."""
        self.unread.clear()
        self._forget_notes()

    def _forget_notes(self) -> None:
        for facts in (self._sizes, self._first_results, self._equal_to, self._owners):
            facts.clear()

    def numbered(self, meta: MetaInfo) -> MetaInfo:
        """`meta` with its unknowns called u0, u1, ... in the order in which this graph met them."""
        if SymbolicSize not in map(type, meta.shape):
            return meta
        return replace(meta, shape=tuple(map(self._numbered_size, meta.shape)))

    def _numbered_size(self, size: Size) -> Size:
        new = [leaf for leaf in leaves_of(size) if type(leaf) is Unknown]
        for leaf in sorted(new, key=lambda leaf: leaf.serial):
            self._numbered.setdefault(leaf, NumberedUnknown(leaf.serial, len(self._numbered)))

        def rename(leaf: Variable | Unknown) -> Size:
            return from_atom(self._numbered[leaf] if type(leaf) is Unknown else leaf)

        return substitute(size, rename) if new else size

    def _note(self, statement: Statement) -> None:
        if statement.kind in (StatementKind.PYTHON, StatementKind.TENSOR):
            self._forget_notes()
            return
        for target in statement.mutates:
            self._last_writes |= dict.fromkeys(self._owners_of(target), statement)
        owners = frozenset().union(*map(self._owners_of, statement.aliases))
        self._owners |= dict.fromkeys(statement.outputs, owners or frozenset([statement]))
        if _may_compute_an_index(statement):
            (result,) = statement.outputs
            computation = statement.op, self._key(statement.args)
            self._equal_to[result] = self._first_results.setdefault(computation, result)

    def _owners_of(self, symbol: Symbol) -> frozenset[Statement | None]:
        return self._owners.get(symbol, _OUTSIDE)

    def _key(self, value: Any) -> tuple[Any, Any]:
        if type(value) is Symbol:
            if value.meta and value.meta.value is not None:
                return int, value.meta.value
            owners = self._owners_of(value) if is_array(value) else ()
            writes = frozenset(map(self._last_writes.get, owners))
            return self._equal_to.get(value, value), writes
        if type(value) is slice:
            return slice, self._key((value.start, value.stop, value.step))
        return type(value), tuple(map(self._key, value)) if type(value) in (tuple, list) else value


def _may_compute_an_index(statement: Statement) -> bool:
    """Whether it is like `k + 1`, `x > 0` or `ends[0]`, which give the same each time."""
    if len(statement.outputs) != 1 or statement.kwargs or statement.blocks:
        return False
    primitive = statement.primitive
    is_repeatable = primitive.ufunc is not None or primitive.name in ("getitem", "python.int")
    return is_repeatable and meta_of(statement.outputs[0]).dtype.kind in "biu"
