"""A run of lowered statements as one function from arrays to new arrays."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from guardcache._ops.lowering import NotLoweredError
from guardcache._support.text import printable
from guardcache.backends._offload.builder import KernelInput, Lowered
from guardcache.backends._offload.target import Function, Target
from guardcache.backends.eager import compile_function
from guardcache.sir import Statement, Symbol, ValueKind
from guardcache.sir.internal import BUILD, is_static, map_symbols, meta_of


class Kernel:
    """It writes to nothing, so whatever the framework cannot do can be done again in NumPy."""

    def __init__(self, target: Target, run: Sequence[Lowered], outputs: Sequence[Symbol]) -> None:
        self.statements = [each.statement for each in run]
        self.outputs = tuple(outputs)
        self._target = target
        parameters, steps, tensors = _link(run)
        self.inputs = tuple(dict.fromkeys(kernel_input.source for kernel_input in parameters))
        self._kernel_inputs = [(self.inputs.index(source), dtype) for source, dtype in parameters]
        self._results = [meta_of(symbol) for symbol in outputs]
        passed = {s: s.args[0] for s in steps if s.op is BUILD and target.passes_constants}
        function = compile_function(
            [*(step.outputs[0] for step in passed), *parameters.values()],
            [step for step in steps if step not in passed],
            tuple(tensors[symbol] for symbol in outputs),
        )
        has_varying_shapes = not all(map(is_static, self.inputs))
        takes_sizes = any(kernel_input.dtype is None for kernel_input in parameters)
        compiled = target.compile(function, has_varying_shapes or takes_sizes, len(outputs))
        self._function = functools.partial(compiled, *passed.values())
        self._arrays_that_vary = [
            position
            for position, symbol in enumerate(self.inputs)
            if has_varying_shapes and meta_of(symbol).ndim
        ]
        self._called = {
            (step.op.name, meta_of(each.statement.outputs[0]).dtype)
            for each in run
            for step in each.steps
        }
        self._plain: Function | None = None
        self._has_failed = False
        self.calls = self.calls_in_numpy = 0
        self.reason = ""  # for the latest call in NumPy

    def __call__(self, *values: Any) -> Sequence[Any]:
        self.calls += 1
        if self._has_failed:
            return self._in_numpy(values, self.reason)
        if not all(values[position].size for position in self._arrays_that_vary):
            return self._in_numpy(values, "an array is empty")
        target = self._target
        if reason := target.why_unavailable(self._called):
            return self._in_numpy(values, reason)
        try:
            with target.scope():
                tensors = [
                    values[position] if dtype is None else target.to_tensor(values[position], dtype)
                    for position, dtype in self._kernel_inputs
                ]
                arrays = list(map(target.to_array, self._function(*tensors)))
        except OverflowError:
            reason, is_permanent = "a number does not fit its dtype", False
        except NotLoweredError as refusal:
            reason, is_permanent = str(refusal), False
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            reason, is_permanent = (
                f"{target.name} raised {type(error).__name__}: {first_line}",
                True,
            )
        else:
            return [
                array.view(meta.dtype) if meta.kind is ValueKind.ARRAY else meta.dtype.type(array)
                for array, meta in zip(arrays, self._results, strict=True)
            ]
        results = self._in_numpy(values, reason)  # if the call is at fault, this raises
        if is_permanent:
            self._has_failed = True
            warnings.warn(f"{printable(reason)}; NumPy takes over", RuntimeWarning, stacklevel=2)
        return results

    def __str__(self) -> str:
        names = ", ".join(dict.fromkeys(each.op.name for each in self.statements))
        line = f"# on {self._target.name}, {self.calls - self.calls_in_numpy} times: {names}"
        if self.calls_in_numpy:
            line += f"; in NumPy {self.calls_in_numpy} times, as {self.reason}"
        return line

    def _in_numpy(self, values: Sequence[Any], reason: str) -> Sequence[Any]:
        self.calls_in_numpy += 1
        self.reason = reason
        if self._plain is None:
            self._plain = compile_function(self.inputs, self.statements, self.outputs)
        results: Sequence[Any] = self._plain(*values)
        return results


def _link(
    run: Sequence[Lowered],
) -> tuple[dict[KernelInput, Symbol], list[Statement], dict[Symbol, Symbol]]:
    """Join the steps. Gives the parameters, the steps, and the tensor for each of the results."""
    parameters: dict[KernelInput, Symbol] = {}
    tensors: dict[Symbol, Symbol] = {}
    renamed: dict[Symbol, Symbol] = {}
    steps: list[Statement] = []

    def rename(symbol: Symbol) -> Symbol:
        return renamed.get(symbol, symbol)

    for each in run:
        for symbol, kernel_input in each.kernel_inputs.items():
            renamed[symbol] = tensors.get(kernel_input.source) or parameters.setdefault(
                kernel_input, symbol
            )
        steps += [replace(step, args=map_symbols(step.args, rename)) for step in each.steps]
        tensors[each.statement.outputs[0]] = rename(each.result)
    return parameters, steps, tensors
