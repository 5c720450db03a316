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
from guardcache._executor.state.variables import (
    Constant,
    Mapping,
    NewBuiltin,
    Number,
    Variable,
)
from guardcache._ops import SIZE_OF
from guardcache.core import ExprNodeBase
from guardcache.sir import Location, MetaInfo, Op, Statement, StatementKind, Symbol
from guardcache.sir.internal import UnknownSizes

MAX_STATEMENTS = 4_000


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
        self.unknowns = UnknownSizes()
        self._frames = frames
        self._budget = budget
        self.is_handing_over = False
        self._names: set[str] = set()
        self._being_built: set[Variable] = set()

    def new_symbol(self, meta: MetaInfo | None, name: str | None = None) -> Symbol:
        self._budget.spend(1)
        name = name or f"t{len(self._names) - len(self.inputs)}"
        while name in self._names:
            name += "_" if name + "_" not in self._names else f"_{len(self._names)}"
        self._names.add(name)
        return Symbol(name, meta and self.unknowns.numbered(meta))

    def input(self, source: ExprNodeBase) -> Symbol:
        """Return the symbol for a value that each call fetches from its own frame."""
        if source not in self.inputs:
            name = "_".join(re.findall(r"\w+", str(source)))
            self.inputs[source] = self.new_symbol(None, name if name.isidentifier() else None)
            self.inputs[source].named = True
        return self.inputs[source]

    def location(self) -> Location | None:
        return self._frames[-1].location() if self._frames else None

    @contextlib.contextmanager
    def handing_over(self) -> Iterator[None]:
        """Within this, statements only rebuild objects. They cannot raise, so `try` is no bar."""
        self.is_handing_over = True
        yield
        self.is_handing_over = False

    def emit(self, statement: Statement) -> None:
        limit = MAX_STATEMENTS + self._budget.extra_statements
        if not self.is_handing_over and len(self.statements) >= limit:
            raise TooLong(f"the function runs too many operations to unroll: over {limit}")
        self.statements.append(statement)
        self.unknowns.unread.append(statement)

    def effect(self, function: Callable[..., object], *args: Variable) -> None:
        """Have each call run `function(*args)` at this point."""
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

    def new_builtin(self, cls: type, /, *args: Variable, **kwargs: Variable) -> NewBuiltin:
        symbol = self.run_later(cls, *args, **kwargs)
        contents = Mapping(kwargs, symbol=symbol)
        return NewBuiltin(Constant(cls), args=list(args), contents=contents, symbol=symbol)

    def argument(self, variable: Variable) -> Any:
        """Return the symbol or constant that is this very object at run time.

        An object that the function made is built here, the first time that it is needed.
        """
        require_stack()
        if variable.symbol is not None:
            return variable.symbol
        if isinstance(variable, Number):
            return self._compute(variable)
        if variable.source is not None:
            return self.input(variable.source)
        if isinstance(variable, Constant) and not _is_changeable(variable.value):
            return variable.value
        if variable in self.unbuildable:
            raise Unsupported("an object that only Python can make is returned or stored")
        if variable in self._being_built:
            raise Unsupported("a container that holds itself leaves the function")
        self._being_built.add(variable)
        build(self, variable)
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
                kind = StatementKind.SYMBOLIC
                self.emit(Statement(op, args, {}, (symbol,), kind=kind, location=self.location()))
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
