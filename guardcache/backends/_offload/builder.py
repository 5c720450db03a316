"""Writes the framework's calls for a statement, and tries each one out as it goes.

Which dtypes a framework's operators take is in no table, so running them is how to find out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from guardcache._ops.lowering import NotLoweredError, apply_lowering, native
from guardcache._support.quiet import quietly
from guardcache.backends._offload.target import Target
from guardcache.sir import Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import BUILD, Relation, example_of, map_symbols, meta_of, symbols_in


class KernelInput(NamedTuple):
    """An input of a kernel: `source` as a tensor of `dtype`, or with None as the int that it is."""

    source: Symbol
    dtype: np.dtype[Any] | None


@dataclass(frozen=True, slots=True)
class Lowered:
    """One statement as calls of the framework. `kernel_inputs` are the symbols for its operands."""

    statement: Statement
    kernel_inputs: dict[Symbol, KernelInput]
    steps: list[Statement]
    result: Symbol
    is_view: bool


def is_lowered_as_view(statement: Statement) -> bool:
    """A primitive that is a view only for some operands is lowered only where it copies."""
    primitive = statement.primitive
    is_always_view = isinstance(primitive.view, Relation) and primitive.view is not Relation.UNKNOWN
    return is_always_view and "offload" in primitive.lowerings


def lower(statement: Statement, target: Target) -> Lowered:
    """Raises `NotLoweredError` if the statement has to run in NumPy."""
    has_one_result = len(statement.outputs) == 1 and not statement.unpacks
    if not has_one_result or "offload" not in statement.primitive.lowerings:
        raise NotLoweredError("it has no lowering")
    result = meta_of(statement.outputs[0])
    if result.kind is ValueKind.NUMBER or not result.dtype.isnative:
        raise NotLoweredError("no tensor stands for its result")
    if any(0 in meta_of(symbol).shape for symbol in (*statement.inputs, *statement.outputs)):
        raise NotLoweredError("an array is empty")
    if any(meta_of(symbol).alternatives for symbol in (*statement.inputs, *statement.outputs)):
        raise NotLoweredError("the type of a number depends on the path")
    with target.scope():
        return quietly(Builder(target, statement).lower)


class Builder:
    """What a lowering works with. Its tensors are symbols. `result` is the meta to arrive at."""

    def __init__(self, target: Target, statement: Statement) -> None:
        self.result = meta_of(statement.outputs[0])
        self.primitive = statement.primitive
        self._target = target
        self._statement = statement
        self._kernel_inputs: dict[Symbol, KernelInput] = {}
        self._steps: list[Statement] = []
        self._examples: dict[Symbol, Any] = {}

    def call(self, name: str, /, *args: Any) -> Symbol:
        function = self._target.functions.get(name)
        if function is None:
            raise NotLoweredError(f"{self._target.name} has no {name} like NumPy's")
        try:
            result = self._new_symbol(self._run_on_examples(function, args))
        except Exception as error:
            dtypes = dict.fromkeys(str(self._dtype_of(symbol)) for symbol in symbols_in(args))
            raise NotLoweredError(
                f"{self._target.name} refuses {name} on {' and '.join(dtypes)}"
            ) from error
        op = Op(name, function)
        self._steps.append(Statement(op, args, {}, (result,), kind=StatementKind.PYTHON))
        return result

    def _run_on_examples(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        examples = {symbol: self._examples[symbol] for symbol in symbols_in(args)}
        if self._target.infer is not None:
            return self._target.infer(function, args, examples)
        return function(*map_symbols(args, examples.__getitem__))

    def tensor(self, operand: Any, dtype: np.dtype[Any] | None = None) -> Symbol:
        """An operand of the statement, cast to `dtype` or else to that of the result."""
        dtype = self._supported(self.result.dtype if dtype is None else dtype)
        if not isinstance(operand, Symbol):
            if symbols_in(operand):
                raise NotLoweredError("an operand is a list of arrays or variables")
            try:
                return self._constant(np.array(operand, dtype))
            except (OverflowError, TypeError) as error:
                raise NotLoweredError(f"a constant does not fit {dtype}") from error
        meta = meta_of(operand)
        # A Python number has no dtype of its own, and must not be rounded twice.
        own = dtype if meta.kind is ValueKind.NUMBER else self._supported(meta.dtype)
        ones = np.ones([max(example_of(size), 0) for size in meta.shape], own)
        return self.cast(
            self._add_input(KernelInput(operand, own), self._target.from_array(ones)), dtype
        )

    def _constant(self, array: np.ndarray[Any, Any]) -> Symbol:
        tensor = self._target.from_array(array)
        result = self._new_symbol(tensor)
        self._steps.append(Statement(BUILD, (tensor,), {}, (result,), kind=StatementKind.PYTHON))
        return result

    def sizes(self, structure: Any) -> Any:
        """A shape or an index, whose symbols stay Python ints."""

        def kernel_input(symbol: Symbol) -> Symbol:
            value = meta_of(symbol).value
            if value is None:
                raise NotLoweredError("a size or an index depends on data")
            return self._add_input(KernelInput(symbol, None), example_of(value))

        return map_symbols(structure, kernel_input)

    def cast(self, tensor: Symbol, dtype: np.dtype[Any]) -> Symbol:
        wanted = self._target.dtypes[self._supported(dtype)]
        if self._examples[tensor].dtype == wanted:
            return tensor
        return self.call("astype", tensor, wanted)

    def lower(self) -> Lowered:
        statement, is_view = self._statement, is_lowered_as_view(self._statement)
        result = self.cast(apply_lowering("offload", self, statement), self.result.dtype)
        if tuple(self._examples[result].shape) != tuple(map(example_of, self.result.shape)):
            raise NotLoweredError(f"{self._target.name} gives another shape")
        if not is_view and self._target.infer is None and self._shares_memory_with_operand(result):
            result = self.call("copy", result)
        return Lowered(statement, self._kernel_inputs, self._steps, result, is_view)

    def _shares_memory_with_operand(self, tensor: Symbol) -> bool:
        """Frameworks hand an operand back when there is nothing to do. NumPy makes a new array."""
        constants = [step.outputs[0] for step in self._steps if step.op is BUILD]
        operands = [
            symbol
            for symbol, kernel_input in self._kernel_inputs.items()
            if kernel_input.dtype is not None
        ]
        result, *others = (
            self._target.to_array(self._examples[each]) for each in (tensor, *operands, *constants)
        )
        return any(np.may_share_memory(result, other) for other in others)

    def _supported(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if native(dtype) not in self._target.dtypes:
            raise NotLoweredError(f"{self._target.name} does not compute in {dtype.name}")
        return native(dtype)

    def _dtype_of(self, symbol: Symbol) -> Any:
        return getattr(self._examples[symbol], "dtype", "int")

    def _add_input(self, kernel_input: KernelInput, example: Any) -> Symbol:
        symbol = self._new_symbol(example)
        self._kernel_inputs[symbol] = kernel_input
        return symbol

    def _new_symbol(self, example: Any) -> Symbol:
        symbol = Symbol("tensor")
        self._examples[symbol] = example
        return symbol
