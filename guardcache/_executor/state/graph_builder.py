"""Collect the statements of a translation: array work and side effects, in program order."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from guardcache._executor.errors import TooLong, Unsupported
from guardcache._executor.state.budget import Budget
from guardcache._executor.state.building import build
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.nesting import require_stack
from guardcache._executor.state.variables import Constant, Number, Variable
from guardcache._ops import SIZE_OF
from guardcache.core import ExprNodeBase
from guardcache.sir import Location, MetaInfo, Op, Statement, StatementKind, Symbol
from guardcache.sir.internal import Recovery, UnknownSizes, recovery_of, with_recovery

MAX_STATEMENTS = 4_000

# For the kinds of variable that are defined in higher packages.
BUILDERS: dict[type, Callable[["GraphBuilder", Any], None]] = {}


def _is_changeable(constant: Any) -> bool:
    """Whether each call must get its own, since attributes or the names of fields can be set."""
    cls = type(constant)
    return cls is np.iinfo or (cls is np.dtypes.VoidDType and constant.base.names is not None)


def _call_of(number: Number) -> tuple[Op, tuple[Any, ...]]:
    if number.axis is not None:
        return SIZE_OF.op, number.axis
    function = number.function
    assert function is not None
    name = f"math.{function.__name__}" if function.__module__ == "math" else None
    args = [each.symbol if isinstance(each, Number) else each.value for each in number.operands]
    return Op.of_function(function, name), tuple(args)


class GraphBuilder:
    def __init__(self, frames: list[SymbolicFrame], budget: Budget) -> None:
        self.inputs: dict[ExprNodeBase, Symbol] = {}
        self.statements: list[Statement] = []
        self.unbuildable: set[Variable] = set()  # they have parts that were not kept
        self.dropped: set[Symbol] = set()  # of statements that a real call has replaced
        self.effects = 0  # statements that may do more than make new tensors
        self.unknowns = UnknownSizes()
        self.frames = frames
        self._budget = budget
        self.is_handing_over = False
        self._names: set[str] = set()
        self._labels: set[str] = set()
        self._being_built: set[Variable] = set()
        self._is_aside = False
        # Gives the recovery of a statement that comes now, and may keep notes for the next one.
        self.find_recovery: Callable[[GraphBuilder], Recovery | None] = lambda graph: None
        self.recovery_notes: Any = None
        self._outside: list[list[Statement]] = []  # the statements around the open blocks
        self._recovery_of_blocks: Recovery | None = None
        self.check_in_block: Callable[[], None] = lambda: None  # that that recovery still applies

    @property
    def is_in_block(self) -> bool:
        return bool(self._outside)

    def begin_blocks(self) -> None:
        """An error inside a statement with blocks has the recovery of the state before it."""
        if not self._outside:
            self._recovery_of_blocks = self.find_recovery(self)

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """Collect the statements of a block, which may run any number of times."""
        self._outside.append(self.statements)
        self.statements = []
        self.effects += 1
        self.unknowns.forget()
        try:
            yield self.statements
        finally:
            self.statements = self._outside.pop()
            self.effects += 1
            self.unknowns.forget()

    def new_symbol(self, meta: MetaInfo | None, name: str | None = None) -> Symbol:
        if self._is_aside and name is None:
            self._budget.spend(1)
            return Symbol("recovered", meta)
        return self._named(meta, name or f"t{len(self._names) - len(self.inputs)}", self._names)

    def labelled_symbol(self, meta: MetaInfo, name: str) -> Symbol:
        """An input of a block, which is called after the variable that it stands for."""
        return self._named(meta, name, self._labels)

    def _named(self, meta: MetaInfo | None, name: str, names: set[str]) -> Symbol:
        self._budget.spend(1)
        while name in self._names or name in self._labels:
            name += "_" if name + "_" not in self._names else f"_{len(self._names)}"
        names.add(name)
        return Symbol(name, meta and self.unknowns.numbered(meta))

    @contextlib.contextmanager
    def own_labels(self) -> Iterator[None]:
        """Later loops may use the same labels again."""
        outer = self._labels.copy()
        yield
        self._labels = outer

    def input(self, source: ExprNodeBase) -> Symbol:
        """Return the symbol for a value that each call fetches from its own frame."""
        if source not in self.inputs:
            name = "_".join(re.findall(r"\w+", str(source)))
            self.inputs[source] = self.new_symbol(None, name if name.isidentifier() else "")
            self.inputs[source].named = True
        return self.inputs[source]

    def location(self) -> Location | None:
        return self.frames[-1].location() if self.frames else None

    @contextlib.contextmanager
    def aside(self) -> Iterator[list[Statement]]:
        """Collect the statements of a recovery, apart from those of the graph."""
        saved = self.statements, self._being_built, self.is_handing_over
        self.statements, self._being_built = [], set()
        self._is_aside = self.is_handing_over = True
        try:
            yield self.statements
        finally:
            self.statements, self._being_built, self.is_handing_over = saved
            self._is_aside = False

    def emit(self, statement: Statement) -> None:
        if not self._is_aside:
            with_recovery(statement, self._recovery_for(statement))
            self.unknowns.unread.append(statement)
        limit = MAX_STATEMENTS + self._budget.extra_statements
        if not self.is_handing_over and len(self.statements) >= limit:
            raise TooLong(f"the function runs too many operations to unroll: over {limit}")
        self.statements.append(statement)
        if statement.kind is not StatementKind.TENSOR or statement.mutates or not statement.outputs:
            self.effects += 1

    def _recovery_for(self, statement: Statement) -> Recovery | None:
        if self._outside:
            if statement.kind is StatementKind.PYTHON:
                raise Unsupported("it makes or changes a Python object")
            self.check_in_block()
            return None
        if statement.blocks:
            return self._recovery_of_blocks
        if self._being_built or self.is_handing_over:
            # Making an object has no effect, so an interrupt may as well have come before it.
            return recovery_of(self.statements[-1]) if self.statements else None
        try:
            return self.find_recovery(self)
        except Unsupported as error:
            is_store = statement.kind is StatementKind.PYTHON and not (
                statement.outputs or statement.unpacks
            )
            if is_store and type(error) is Unsupported:  # only an interrupt could need one
                return None
            raise

    def effect(self, function: Callable[..., object], *args: Variable) -> None:
        """Have each call run `function(*args)` at this point. It must not raise."""
        self._emit_python(Op.of_function(function), tuple(map(self.argument, args)), {}, ())

    def run_later(
        self, function: Callable[..., object], /, *args: Variable, **kwargs: Variable
    ) -> Symbol:
        """Like `effect`, and return the name of the result."""
        positional = [self.argument(arg) for arg in args]
        keywords = {name: self.argument(arg) for name, arg in kwargs.items()}
        return self.python_value(Op.of_function(function), *positional, **keywords)

    def python_value(self, op: Op, /, *args: Any, **kwargs: Any) -> Symbol:
        """Emit a Python statement on symbols and constants, and return the name of its result."""
        symbol = self.new_symbol(None)
        self._emit_python(op, args, kwargs, (symbol,))
        return symbol

    def argument(self, variable: Variable) -> Any:
        """Return the symbol or constant that is this very object at run time.

        An object that the function made is built here, the first time that it is needed.
        """
        require_stack()
        if variable.symbol is not None and variable.symbol not in self.dropped:
            return variable.symbol
        if isinstance(variable, Number):
            return self._compute(variable)
        if variable.source is not None:
            return self.input(variable.source)
        if isinstance(variable, Constant) and not _is_changeable(variable.value):
            return variable.value
        if variable in self.unbuildable and not (self._is_aside and type(variable) in BUILDERS):
            raise Unsupported("an object that only Python can make is returned or stored")
        if variable in self._being_built:
            raise Unsupported("a container that holds itself leaves the function")
        self._being_built.add(variable)
        BUILDERS.get(type(variable), build)(self, variable)
        self._being_built.remove(variable)
        return variable.symbol

    def arguments(self, variables: list[Variable]) -> list[Any]:
        self._budget.spend(len(variables) / 2)
        return [self.argument(each) for each in variables]  # `map` would recurse on the C stack

    def _compute(self, number: Number) -> Symbol | None:
        for step in number.steps(lambda each: each.symbol is not None):
            symbol = self.input(step.source) if step.source else self.new_symbol(None)
            symbol.meta = step.meta
            if step.source is None:
                op, args = _call_of(step)
                kind, location = StatementKind.SYMBOLIC, self.location()
                statement = Statement(op, args, {}, (symbol,), kind=kind, location=location)
                if self._outside:  # it depends only on inputs, and may be needed after the block
                    self._outside[0].append(with_recovery(statement, self._recovery_of_blocks))
                else:
                    self.emit(statement)
            step.symbol = symbol
        return number.symbol

    def define(self, variable: Variable, op: Op, *args: Any) -> None:
        """Have `op(*args)` make the object that a variable stands for."""
        variable.symbol = self.python_value(op, *args)

    def _emit_python(
        self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: tuple[Symbol, ...]
    ) -> None:
        kind, location = StatementKind.PYTHON, self.location()
        self.emit(Statement(op, args, kwargs, outputs, kind=kind, location=location))
