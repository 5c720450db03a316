"""Runs a custom operator through the converter that its author registered for the backend."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache._errors import CustomOpError
from guardcache._ops.custom import CustomCall, converter_of
from guardcache._ops.lowering import NotLoweredError, native
from guardcache.backends._offload.target import Array, Function, Target
from guardcache.sir import Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import (
    is_static,
    is_unknown,
    map_symbols,
    meta_of,
    recovery_of,
    symbols_in,
    with_recovery,
)

_IMMUTABLE = ("jax",)


class Conversion:
    """One statement of a custom operator. `str()` says how often its converter ran, or why not."""

    def __init__(self, statement: Statement, call: CustomCall, target: Target) -> None:
        self._original, self._call, self._target = statement, call, target
        self._inputs = tuple(dict.fromkeys(statement.inputs))
        self._is_immutable = target.name in _IMMUTABLE
        schema = call.operator.schema
        self._bound = statement.operands
        self._mutated = [each.name for each in schema.arguments if each.type.is_mutated]
        self._written = symbols_in([self._bound[name] for name in self._mutated])
        self._tensors = symbols_in(
            [self._bound[each.name] for each in schema.arguments if each.type.base == "Tensor"]
        )
        self._by = f"{target.name} converter"
        self._conversions = self._calls_of_body = 0
        converter = converter_of(statement, target.name)
        self._reason = self._why_unavailable() if converter else f"it has no {self._by}"
        self._function: Function | None = None
        if converter and not self._reason:
            count = len(statement.outputs) + self._is_immutable * len(self._written)
            self._function = target.compile(self._flattened(converter), self._varies(), count)

    def statement(self) -> Statement:
        """What to run instead. It is plain Python, so that no compiler looks into the body."""
        op = Op(self._original.op.name, self)
        call = replace(
            self._original, op=op, args=self._inputs, kwargs={}, kind=StatementKind.PYTHON
        )
        return with_recovery(call, recovery_of(self._original))

    def __call__(self, *values: Any) -> Any:
        known = dict(zip(self._inputs, values, strict=True))
        args, kwargs = self._arguments(known)
        if self._function is not None:
            try:
                if reason := self._target.why_unavailable(()):
                    raise NotLoweredError(reason)
                if self._original.kind is StatementKind.TENSOR:
                    outputs = self._function(*values)
                else:
                    outputs = self._on_arrays(self._function, known)
            except NotLoweredError as refusal:
                self._reason = str(refusal)
            else:
                self._conversions += 1
                return self._call.checked_outputs(outputs, args, kwargs, self._by)
        self._calls_of_body += 1
        return self._call(*args, **kwargs)

    def __str__(self) -> str:
        line = f"# {self._original.op}: its {self._by} ran {self._conversions} times"
        if self._reason:
            line += f"; its body ran {self._calls_of_body} times, as {self._reason}"
        return line

    def _why_unavailable(self) -> str:
        """Why no call of this statement can be converted, if so."""
        statement, target = self._original, self._target
        metas = [meta_of(symbol) for symbol in (*self._tensors, *statement.outputs)]
        if statement.kind is StatementKind.TENSOR:
            framework = metas[0].python_type.__module__.partition(".")[0]
            return "" if framework == target.name else f"its tensors are {framework}'s"
        if statement.aliases:
            return "it returns a view, which only NumPy can make"
        for meta in metas:
            if meta.dtype.kind not in "biufc" or native(meta.dtype) not in target.dtypes:
                return f"{target.name} does not compute in {meta.dtype}"
        if self._is_immutable and any(is_unknown(size) for meta in metas for size in meta.shape):
            return "a size depends on data"
        return ""

    def _varies(self) -> bool:
        takes_numbers = any(symbol not in self._tensors for symbol in self._inputs)
        return takes_numbers or not all(map(is_static, self._tensors))

    def _arguments(self, known: dict[Symbol, Any]) -> tuple[Any, Any]:
        statement = self._original
        args, kwargs = map_symbols((statement.args, dict(statement.kwargs)), known.__getitem__)
        return args, kwargs

    def _flattened(self, converter: Function) -> Function:
        """From the inputs to a list of the outputs, and of new values if tensors are immutable."""
        expected = self._call.expected

        def flat(*values: Any) -> list[Any]:
            args, kwargs = self._arguments(dict(zip(self._inputs, values, strict=True)))
            returned = converter(*args, **kwargs)
            updated = self._mutated if self._is_immutable else ()
            parts = self._call.results_in(returned, self._by, updated)
            outputs = [part for part, meta in zip(parts, expected, strict=False) if meta]
            for name, part in zip(updated, parts[len(expected) :], strict=True):
                if self._bound[name] is not None:
                    outputs += [part] if isinstance(self._bound[name], Symbol) else part
            return outputs

        return flat

    def _on_arrays(self, function: Function, known: dict[Symbol, Any]) -> list[Any]:
        target, count = self._target, len(self._original.outputs)
        self._check_memory(known)
        with target.scope():
            tensors = {symbol: self._operand(symbol, value) for symbol, value in known.items()}
            returned = function(*tensors.values())
            if not self._is_immutable:
                returned = [*returned, *(tensors[symbol] for symbol in self._written)]
            arrays = list(map(self._to_array, returned))
        existing = [known[symbol] for symbol in self._tensors]
        outputs = []
        for symbol, array in zip(self._original.outputs, arrays, strict=False):
            meta = meta_of(symbol)
            if array.dtype == native(meta.dtype):
                # Frameworks hand an operand back when there is nothing to do.
                shares_memory = any(np.may_share_memory(array, other) for other in existing)
                array = array.astype(meta.dtype, copy=shares_memory).view(meta.dtype)
            existing.append(array)
            outputs.append(array[()] if meta.kind is ValueKind.SCALAR else array)
        self._write_back(known, arrays[count:])
        return outputs

    def _check_memory(self, known: dict[Symbol, Any]) -> None:
        if not all(known[symbol].size for symbol in self._tensors):
            raise NotLoweredError("an array is empty")
        for symbol in self._written:
            if not known[symbol].flags.writeable:
                raise NotLoweredError("a mutated array is read-only")
            # The converter may get a copy, whose changes the other argument would not show.
            others = [known[other] for other in self._tensors if other is not symbol]
            is_repeated = self._is_immutable and self._tensors.count(symbol) > 1
            if is_repeated or any(np.may_share_memory(known[symbol], each) for each in others):
                raise NotLoweredError("a mutated array may overlap another argument")

    def _operand(self, symbol: Symbol, value: Any) -> Any:
        if symbol not in self._tensors:
            return value.item() if isinstance(value, np.generic | np.ndarray) else value
        if symbol in self._written:  # not every in-place operator respects strides
            value = np.asarray(value, order="C")
        return self._target.to_tensor(value, native(value.dtype))

    def _to_array(self, tensor: Any) -> Array:
        if isinstance(tensor, np.ndarray) or not hasattr(tensor, "__dlpack__"):
            raise self._error(f"returned a value of type {type(tensor).__name__} for a tensor")
        return self._target.to_array(tensor)

    def _write_back(self, known: dict[Symbol, Any], updates: Sequence[Array]) -> None:
        if len(updates) != len(self._written):
            raise self._error(f"gave {len(updates)} new values for {len(self._written)} arrays")
        for symbol, new in zip(self._written, updates, strict=True):
            old = known[symbol]
            if new.shape != old.shape or new.dtype != native(old.dtype):
                raise self._error(
                    f"turned a mutated argument of shape {old.shape} and dtype {old.dtype}"
                    f" into one of shape {new.shape} and dtype {new.dtype}"
                )
            np.copyto(old, new)  # it does nothing if they are the same memory

    def _error(self, fault: str) -> CustomOpError:
        return CustomOpError(f"the {self._by} of {self._original.op} {fault}")
