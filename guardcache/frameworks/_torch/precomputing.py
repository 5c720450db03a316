"""Compute once what a graph would compute anew on every call, for the default backend.

Those are the tensors that depend on no input, such as positions and masks, and the tensors that
torch makes of the numbers in arithmetic. No one but torch's own operators ever sees them.
"""

import dataclasses
import functools
import math
import operator
import types
from collections.abc import Sequence
from typing import Any

import torch

from guardcache.frameworks._torch.inference import isolated
from guardcache.frameworks._torch.runtime import without_modes
from guardcache.sir import Statement, StatementKind, Symbol
from guardcache.sir.internal import (
    BUILD,
    map_symbols,
    meta_of,
    recovery_inputs,
    recovery_of,
    symbols_in,
    with_recovery,
)

_MAX_ITEMS = 2**15  # of a tensor that an entry keeps
_EXACT_IN_FLOAT32 = 2**24
# No setting of torch changes their values, nor those of their in-place forms.
_REPEATABLE = frozenset(
    "arange eye full ones tensor zeros full_like ones_like zeros_like new_full new_ones new_zeros"  # noqa: SIM905
    " cat clone contiguous expand flatten getitem permute repeat reshape roll setitem squeeze stack"
    " transpose tril triu unsqueeze view bool double float int long to fill masked_fill where"
    " abs add and clamp cos div eq exp floordiv ge gt iadd iand imul invert ior isub le log lt max"
    " maximum min minimum mod mul ne neg or pow sin sqrt sub truediv".split()
)
_ARITHMETIC = (
    *(operator.add, operator.sub, operator.mul, operator.truediv),
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv),
)


def precompute(statements: Sequence[Statement], result: Any) -> list[Statement]:
    constant = _constant_statements(statements, result)
    with isolated(), without_modes(), torch.inference_mode(False):
        values = _run(constant)
        skipped = set(constant if values else ())
        return [_with_constants(each, values) for each in statements if each not in skipped]


def _constant_statements(statements: Sequence[Statement], result: Any) -> list[Statement]:
    """Those that need no input, and whose memory no other statement writes to or gives away."""
    memory: dict[Symbol, set[Symbol]] = {}  # the symbols whose memory each may be in

    def memory_of(symbols: Sequence[Symbol]) -> set[Symbol]:
        return {owner for symbol in symbols for owner in memory.get(symbol, (symbol,))}

    given_away = symbols_in(result) + recovery_inputs(statements)
    for each in statements:
        memory |= {symbol: {symbol, *memory_of(each.aliases)} for symbol in each.outputs}
        given_away += [] if _is_torchs_own(each) else each.inputs
    per_call = memory_of(given_away)
    candidates = set(filter(_is_repeatable, statements))
    while True:  # each pass may learn of more memory that a call needs for itself
        constant, count = [], len(per_call)
        known: set[Symbol] = set()
        read: set[Symbol] = set()
        for each in statements:
            written = memory_of(each.mutates)
            if (
                each in candidates
                and known.issuperset(each.inputs)
                and per_call.isdisjoint(written | memory_of(each.outputs))
                and read.isdisjoint(written)
            ):
                constant.append(each)
                known.update(each.outputs)
            else:
                per_call |= written
                read |= memory_of(each.inputs)
        if len(per_call) == count:
            return constant


def _is_torchs_own(statement: Statement) -> bool:
    """Any other call may keep its operands, or run code of the user's."""
    op = statement.op
    is_builtin = type(op.function) is types.BuiltinFunctionType and op.function is not setattr
    is_operator = bool(op.method or is_builtin) and op.function is not operator.call
    return is_operator and statement.kind is StatementKind.TENSOR and op is not BUILD


def _is_repeatable(statement: Statement) -> bool:
    name, symbols = statement.op.name.rpartition(".")[2], (*statement.outputs, *statement.mutates)
    if name.rstrip("_") not in _REPEATABLE or statement.unpacks or not _is_torchs_own(statement):
        return False
    return bool(symbols) and all(_is_plain(each) and _is_small(each) for each in symbols)


def _is_plain(symbol: Any) -> bool:
    meta = symbol.meta if type(symbol) is Symbol else None
    is_tensor = meta is not None and meta.tensor_type is torch.Tensor
    return is_tensor and symbol.meta.device == "cpu" and not symbol.meta.requires_grad


def _is_small(symbol: Symbol) -> bool:
    shape: Any = meta_of(symbol).shape
    return all(type(size) is int for size in shape) and math.prod(shape) <= _MAX_ITEMS


def _run(statements: Sequence[Statement]) -> dict[Symbol, Any]:
    """Their results. None at all if one fails, or needs a mode that the function sets."""
    values: dict[Symbol, Any] = {}
    for each in statements:
        args, kwargs = map_symbols((each.args, dict(each.kwargs)), values.__getitem__)
        try:
            value = each.op(*args, **kwargs)
        except Exception:  # every call has to raise it, in its turn
            return {}
        for symbol in each.outputs:
            if value.dtype is not meta_of(symbol).dtype or not value.is_cpu:
                return {}
            values[symbol] = value
    return values


def _with_constants(statement: Statement, values: dict[Symbol, Any]) -> Statement:
    args, kwargs = statement.args, dict(statement.kwargs)
    if statement.kind is StatementKind.TENSOR and statement.op.function in _ARITHMETIC:
        args = _with_number_converted(*args)
    if not values.keys().isdisjoint(statement.inputs):
        args, kwargs = map_symbols((args, kwargs), lambda symbol: values.get(symbol, symbol))
    elif args is statement.args:
        return statement
    changed = dataclasses.replace(statement, args=args, kwargs=kwargs)
    return with_recovery(changed, recovery_of(statement))


def _with_number_converted(tensor: Any, number: Any) -> tuple[Any, Any]:
    """For these two dtypes, torch rounds a number to the tensor's before it computes."""
    if type(number) in (int, float) and 0 < abs(number) <= _EXACT_IN_FLOAT32 and _is_plain(tensor):
        dtype = tensor.meta.dtype
        if dtype is torch.float32 or dtype is torch.float64:
            return tensor, _as_tensor(number, dtype)
    return tensor, number


@functools.lru_cache(maxsize=1024)
def _as_tensor(number: float, dtype: Any) -> Any:
    return torch.tensor(number, dtype=dtype, device="cpu")
