"""Run a call that takes arrays and tensors on stand-ins, and see what it gives and shares."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from guardcache._support.quiet import quietly
from guardcache._support.signals import uninterrupted
from guardcache.frameworks import describe_tensor
from guardcache.frameworks.capture import Capture
from guardcache.frameworks.extensions import Extensions, extensions_of
from guardcache.frameworks.modes import Setting, applied
from guardcache.sir import MetaInfo, Statement, Symbol, ValueKind
from guardcache.sir.internal import (
    IN_PLACE,
    example_of,
    is_unknown,
    map_symbols,
    meta_of,
    symbols_in,
)


class Outcome(NamedTuple):
    meta: MetaInfo | None  # of a new result, at the present sizes
    returns: Symbol | None  # an operand that is updated in place, and returned
    mutates: tuple[Symbol, ...]
    aliases: tuple[Symbol, ...]


def twin_of(symbol: Symbol) -> Symbol:
    """For a tensor, an array of its shape."""
    meta = meta_of(symbol)
    if meta.kind is not ValueKind.TENSOR:
        return symbol
    dtype = np.dtype(np.float32)
    with contextlib.suppress(TypeError):  # NumPy lacks some of the narrow floats
        dtype = np.dtype(str(meta.dtype).rpartition(".")[2])
    return Symbol(symbol.name, MetaInfo(meta.shape, dtype))


def run_trial(
    capture: Capture,
    statement: Statement,
    converts: bool,
    numbers: Mapping[Symbol, Any],
    settings: Mapping[Setting, Any],
) -> Outcome | str:
    """What the statement does, or why that is not known.

    It comes with the `mutates` and `aliases` that the same call has on arrays alone.
    """
    extensions = extensions_of(capture)
    assert extensions is not None
    if any(is_unknown(size) for each in statement.inputs for size in meta_of(each).shape):
        return "a size depends on their contents"
    if converts and symbols_in((statement.args[1:], dict(statement.kwargs))):
        return "an option is not a constant"
    trial = _Trial(capture, extensions, statement, numbers)
    for fill in (0, 1):  # the one suits an index, and the other a divisor
        try:
            result = quietly(uninterrupted, trial.run, fill, settings)
        except Exception as error:
            failure = f"raises {type(error).__name__}: {str(error).strip()}".partition("\n")[0]
        else:
            return trial.outcome(result, converts)
    return failure


class _Trial:
    def __init__(
        self,
        capture: Capture,
        extensions: Extensions,
        statement: Statement,
        numbers: Mapping[Symbol, Any],
    ) -> None:
        self._capture, self._extensions, self._statement = capture, extensions, statement
        self._values = dict(numbers)
        self._operands = [each for each in dict.fromkeys(statement.inputs) if each not in numbers]

    def run(self, fill: int, settings: Mapping[Setting, Any]) -> Any:
        statement, values = self._statement, self._values
        with applied(settings), self._extensions.isolated():
            values |= {each: self._stand_in(meta_of(each), fill) for each in self._operands}
            args, kwargs = map_symbols((statement.args, dict(statement.kwargs)), values.__getitem__)
            return statement.op(*args, **kwargs)

    def _stand_in(self, meta: MetaInfo, fill: int) -> Any:
        shape = tuple(map(example_of, meta.shape))
        if meta.kind is ValueKind.TENSOR:
            return self._extensions.stand_in(dataclasses.replace(meta, shape=shape), fill)
        is_array = meta.kind is ValueKind.ARRAY
        return np.full(shape, fill, meta.dtype) if is_array else meta.python_type(fill)

    def _meta_of(self, value: Any) -> MetaInfo | None:
        if type(value) is np.ndarray or isinstance(value, np.generic):
            return MetaInfo.from_numpy(value)
        info = describe_tensor(value) if type(value) in self._capture.tensor_types else None
        return info and self._capture.meta_of(info)

    def outcome(self, result: Any, converts: bool) -> Outcome | str:
        for operand in self._operands:
            now = self._meta_of(self._values[operand])
            if now and now.requires_grad != meta_of(operand).requires_grad:
                return "changes a gradient flag in place"
        shared = [each for each in self._operands if _is_inside(result, self._values[each])]
        written, viewed = self._statement.mutates, self._statement.aliases
        returned = next((each for each in written if self._values[each] is result), None)
        if result is None or returned:
            return Outcome(None, returned, written, ())
        meta = self._meta_of(result)
        if meta is None:
            return f"gives a {type(result).__name__}"
        # Other strides than those of the stand-ins can turn a copy into a view.
        is_copy = meta.kind is ValueKind.ARRAY and not self._extensions.shares_with_numpy
        aliases = dict.fromkeys([*shared, *(() if converts or is_copy else viewed)])
        # `tensor += array` falls back on `tensor + array`, which writes to nothing.
        is_pure = self._statement.op.function in IN_PLACE and not shared
        return Outcome(meta, None, () if is_pure else written, tuple(aliases))


def _is_inside(result: Any, operand: Any) -> bool:
    if type(operand) is np.ndarray:
        start, size = operand.ctypes.data, operand.nbytes
    elif hasattr(operand, "data_ptr"):
        start, size = operand.data_ptr(), int(np.prod(operand.shape)) * operand.element_size()
    else:
        return False
    if type(result) is np.ndarray:
        return bool(0 <= result.ctypes.data - start < size)
    return hasattr(result, "data_ptr") and 0 <= result.data_ptr() - start < size
