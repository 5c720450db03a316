"""What the statements that a call comes down to say about the call as a whole."""

import types
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from guardcache.frameworks.extensions import RealCall
from guardcache.sir import Graph, Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import BUILD, symbols_in

_ON_TENSORS = (ValueKind.TENSOR, ValueKind.NUMBER)


class Body:
    """The statements that interpreting the call has emitted, which the real call replaces."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        # A number, a constant tuple or a `__dict__` gets its symbol once,
        # and the caller may use it later.
        self.kept: list[Statement] = []
        self.defined: set[Symbol] = set()  # by the others
        self.has_effects = False  # on the caller's objects
        self.leaks = False  # whether one of those is given a value that only the real call has
        self._statements: list[Statement] = []
        self._owners: dict[Symbol, list[Symbol]] = {}
        self._undone = _undone_changes(statements)
        for statement in statements:
            if _is_shared(statement) and self.defined.isdisjoint(statement.inputs):
                self.kept.append(statement)
            else:
                self._add(statement)

    def _add(self, statement: Statement) -> None:
        self._statements.append(statement)
        self.defined.update(statement.outputs)
        viewed = [owner for each in statement.aliases for owner in self.owners_of(each)]
        self._owners |= {each: list(dict.fromkeys(viewed)) for each in statement.outputs}
        is_method = type(statement.op.function) is types.MethodDescriptorType  # `ContextVar.set`
        if statement.kind is StatementKind.PYTHON and (is_method or not statement.outputs):
            targets = symbols_in(statement.args[:1])
            if targets and self.defined.isdisjoint(targets) and statement not in self._undone:
                self.has_effects = True
                self.leaks |= not self.defined.isdisjoint(statement.inputs)

    def owners_of(self, symbol: Symbol | None) -> list[Symbol]:
        """The caller's values that it may be, or be a view of."""
        assert symbol is not None
        return self._owners.get(symbol, [symbol])

    def _reads(self) -> list[Symbol]:
        read = (symbol for each in self._statements for symbol in each.inputs)
        return [symbol for symbol in dict.fromkeys(read) if symbol not in self.defined]

    @property
    def is_on_tensors(self) -> bool:
        """Whether it has only operators of a framework, which write to nothing of the caller's."""
        symbols = [*self._reads(), *self.defined]
        return (
            all(each.meta and each.meta.kind in _ON_TENSORS for each in symbols)
            and all(each.kind is not StatementKind.PYTHON for each in self._statements)
            and not self._written()
        )

    def depends_only_on(self, given: Any) -> bool:
        """Whether it computes on tensors alone, all of which are among these arguments."""
        passed, reads = symbols_in(given), [each for each in self._reads() if each.meta]
        symbols = [*passed, *reads, *(each for each in self.defined if each.meta)]
        if not all(each.meta and each.meta.kind in _ON_TENSORS for each in symbols):
            return False
        # A compiler would take any other number for a constant.
        sizes = [each for each in self.kept if each.primitive.name == "size_of"]
        derived = [each.outputs[0] for each in sizes if each.args[0] in passed]
        is_opened = all(each.meta for each in self._reads())
        return is_opened and {*passed, *derived}.issuperset(reads)

    def _written(self) -> list[Symbol]:
        targets = (symbol for each in self._statements for symbol in each.mutates)
        return list(dict.fromkeys(owner for each in targets for owner in self.owners_of(each)))

    def as_graph(self, name: str, outputs: list[Symbol]) -> Graph:
        inputs = dict.fromkeys([*self._reads(), *(s for s in outputs if s not in self.defined)])
        return Graph(list(inputs), outputs, self._statements, name)

    def as_statement(self, op: Op, given: tuple[Any, Any]) -> Statement:
        """The statement for the real call, still without its outputs."""
        call = op.function
        assert isinstance(call, RealCall)
        viewed = dict.fromkeys(
            owner for each in call.body.outputs for owner in self.owners_of(each)
        )
        # A pass may neither replace an array that the call finds by itself, nor move a side effect.
        inputs = [*symbols_in(given), *call.body.inputs]
        is_plain = all(each.meta and each.meta.kind in _ON_TENSORS for each in inputs)
        return Statement(
            op,
            (*given, *call.body.inputs),
            kind=StatementKind.TENSOR
            if is_plain and not self.has_effects
            else StatementKind.PYTHON,
            unpacks=True,
            mutates=tuple(self._written()),
            aliases=tuple(viewed),
        )


def _is_shared(statement: Statement) -> bool:
    if statement.op.function is object.__getattribute__ and statement.args[1] == "__dict__":
        return True
    is_constant = statement.op is BUILD and type(statement.args[0]) is tuple
    return statement.kind is StatementKind.SYMBOLIC or (is_constant and not statement.inputs)


def _undone_changes(statements: Sequence[Statement]) -> set[Statement]:
    """Each `set` of a context variable that is reset in its turn, with that `reset`."""
    pending: list[Statement] = []
    undone: set[Statement] = set()
    for each in statements:
        if each.op.function is ContextVar.set:
            pending.append(each)
        elif each.op.function is ContextVar.reset and pending:
            undone |= {pending.pop(), each} if pending[-1].outputs[0] is each.args[1] else set()
    return undone
