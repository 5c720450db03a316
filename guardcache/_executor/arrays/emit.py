"""The one way from a call on variables to a statement: lower, infer, retry with constants, emit."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._executor.arrays import magnitudes, scalars
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Constant,
    GraphValue,
    Number,
    Sequence,
    Slice,
    Tensor,
    Variable,
)
from guardcache.sir import MetaInfo, Statement, Symbol, SymbolicSize, ValueKind
from guardcache.sir.internal import map_symbols, meta_of

MAX_RETRIES = 10  # of an inference, each with more of its numbers made constants

_T = TypeVar("_T")


class NeedsConstants(Unsupported):
    """An inference has failed, and might not if some symbolic numbers were constants."""

    def __init__(self, reason: str, cause: Exception) -> None:
        super().__init__(reason)
        self.operand = cause.name if isinstance(cause, NotSupportedTensorArgumentError) else None


@dataclasses.dataclass
class Operands:
    """Turns variables into what an inference sees: constants and provisional symbols, nested."""

    trace: Trace
    callee: str  # for messages
    takes: Callable[[Variable], bool]  # whether an array, a tensor or a layer can be an operand
    asks_oracle: bool = False  # then the inference guards what it needs of symbolic sizes itself
    as_values: list[Number] = dataclasses.field(default_factory=list)
    as_sizes: list[Variable] = dataclasses.field(default_factory=list)  # ints that fit int64

    def __post_init__(self) -> None:
        self.variables: dict[Symbol, Variable] = {}
        self.varying: dict[str, list[Variable]] = {}  # the numbers in each operand, by its name
        self._symbols: dict[tuple[Variable, str | None], Symbol] = {}

    def by_name(self) -> dict[str, Variable]:
        return {symbol.name: variable for symbol, variable in self.variables.items()}

    def lower_call(
        self, args: Iterable[Variable], kwargs: Mapping[str, Variable]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(map(self.lower, args)), {key: self.lower(arg) for key, arg in kwargs.items()}

    def lower(self, variable: Variable, name: str | None = None) -> Any:
        """Without a `name`, symbols are named by position, so that an inference can be cached."""
        trace = self.trace
        match trace.symbolic(variable):
            case Number(value=bool()) | Constant():
                return trace.known(variable)
            case Number() as number if number in self.as_values:
                return number.value
            case Number() as number:
                return self._symbol(number, name, number.meta, [number])
            case Sequence(cls=Constant()) as sequence:
                items = trace.items_of(sequence)
                with trace.nesting.walk(sequence):
                    lowered = [self.lower(item, name) for item in items]
                return lowered if sequence.is_list else tuple(lowered)
            case Slice(bounds=bounds):
                return slice(*[self.lower(bound, name) for bound in bounds])
            case GraphValue(symbol=Symbol() as symbol) as scalar if meta_of(
                symbol
            ).kind is ValueKind.SCALAR and not self.takes(scalar):
                return scalars.value_of(trace, symbol)
            case operand if not self.takes(operand):
                raise Unsupported(f"{trace.describe(variable)} is passed to {self.callee}")
            case GraphValue() as integer if integer in self.as_sizes:
                size = trace.graph.unknowns.of("value", integer.symbol)
                return self._symbol(integer, name, MetaInfo.from_number_type(int, size), [])
            case GraphValue(symbol=Symbol() as symbol) as array if self.asks_oracle:
                self.variables[symbol] = array
                return symbol
            case GraphValue() | Tensor() as array:
                meta = current_meta(trace, array.meta)
                sizes = [
                    trace.numbers.of_size(size) for size in meta.shape if _can_be_guarded(size)
                ]
                return self._symbol(array, name, meta, sizes)
            case operand:
                return self._symbol(operand, name, None, [])

    def _symbol(
        self, variable: Variable, name: str | None, meta: MetaInfo | None, numbers: list[Any]
    ) -> Symbol:
        if (variable, name) not in self._symbols:
            symbol = self._symbols[variable, name] = Symbol(name or f"a{len(self._symbols)}", meta)
            self.variables[symbol] = variable
            if numbers:
                self.varying.setdefault(symbol.name, []).extend(numbers)
        return self._symbols[variable, name]

    def infer(self, attempt: Callable[["Operands"], _T]) -> _T:
        """Call `attempt`, which lowers and infers, until it no longer asks for constants."""
        for retries_left in range(MAX_RETRIES, -1, -1):
            self.__post_init__()
            try:
                inference = attempt(self)
                break
            except NeedsConstants as error:
                if retries_left and self.asks_oracle and self._bound_integers():
                    continue
                if not self.varying or not retries_left:
                    raise Unsupported(str(error)) from None
                self._make_constants(error.operand if retries_left > 1 else None)
        # Guarded last: if their values did not help, one refusal serves for all values.
        for number in self.as_values:
            self.trace.examine(number)
        return inference

    def _bound_integers(self) -> bool:
        """Tell the next attempt of the ints that cannot outgrow int64. False if there are none."""
        known = len(self.as_sizes)
        for each in self.variables.values():
            if type(each) is GraphValue and each.magnitude and each not in self.as_sizes:
                magnitudes.assume(self.trace, each.magnitude)
                self.as_sizes.append(each)
        return len(self.as_sizes) > known

    def _make_constants(self, operand: str | None) -> None:
        """Settle the numbers of the operand that inference failed on or, in doubt, of all."""
        if operand not in self.varying:
            self.as_values += [each for each in self.variables.values() if type(each) is Number]
        for name in [operand] if operand in self.varying else self.varying:
            for number in self.varying[name]:
                if name == operand or number not in self.variables.values():
                    self.trace.examine(number)

    def emit(self, statement: Statement, metas: Iterable[MetaInfo | None]) -> tuple[Symbol, ...]:
        """Add a statement that was written with provisional symbols, and return its outputs."""
        graph = self.trace.graph
        real = {symbol: graph.argument(each) for symbol, each in self.variables.items()}
        if any(symbol is not each for symbol, each in real.items()):
            parts = statement.args, dict(statement.kwargs), statement.mutates, statement.aliases
            parts = map_symbols(parts, lambda symbol: real.get(symbol, symbol))
            statement.args, statement.kwargs = parts[:2]
            statement.mutates, statement.aliases = (tuple(dict.fromkeys(p)) for p in parts[2:])
        statement.outputs = tuple(map(graph.new_symbol, metas))
        statement.location = graph.location()
        graph.emit(statement)
        return statement.outputs


def _can_be_guarded(size: object) -> bool:
    return isinstance(size, SymbolicSize) and not size.is_data_dependent


def current_meta(trace: Trace, meta: MetaInfo) -> MetaInfo:
    """Replace the sizes that guards have settled by their values."""
    shape = list(meta.shape)
    for axis, size in enumerate(shape):
        if _can_be_guarded(size) and isinstance(known := trace.numbers.of_size(size), Constant):
            shape[axis] = known.value
    return meta if tuple(shape) == meta.shape else dataclasses.replace(meta, shape=tuple(shape))
