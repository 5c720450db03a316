"""The one way from a call on symbols to the metas of its results."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache.ops._registry import Operator
from guardcache.ops._rule import NUMPY_SCALAR_TYPES, Call, UnsupportedCallError, is_supported_dtype
from guardcache.ops._sizes import SIZE_OF
from guardcache.sir import Location, MetaInfo, Op, Statement, StatementKind, Symbol, ValueKind
from guardcache.sir._oracle import SizeOracle
from guardcache.sir._statement import symbols_in

_CACHE_LIMIT = 4096
_PLAIN_CONSTANTS = (bool, int, float, complex, str, range, type(None), type(Ellipsis))
_SCALAR_TYPES = {bool, int, float, complex, *NUMPY_SCALAR_TYPES}


@dataclass(slots=True)
class Inference:
    """What a call gives and does.

    The result is the first of these that applies:
    - `returns`, an argument handed back (`x += y`, `out=x`); `metas` is then empty;
    - a `container` (tuple or list) of new values, one for each of `metas`;
    - one new value, `metas[0]`;
    - None.

    A new value may be a view of one of `aliases`, or even that object, so `is` cannot be folded.
    """

    op: Op
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    kind: StatementKind
    metas: tuple[MetaInfo, ...]
    container: type | None
    returns: Symbol | None
    mutates: tuple[Symbol, ...]
    aliases: tuple[Symbol, ...]

    def statement(self, outputs: Sequence[Symbol], location: Location | None = None) -> Statement:
        """The statement for the call. `outputs` has a new symbol for each of `metas`."""
        return Statement(
            self.op,
            self.args,
            self.kwargs,
            tuple(outputs),
            kind=self.kind,
            location=location,
            unpacks=self.container is not None,
            mutates=self.mutates,
            aliases=self.aliases,
        )


class _Outcome(NamedTuple):
    """An inference with positions in the place of symbols, so that other calls can share it."""

    kind: StatementKind
    metas: tuple[MetaInfo, ...]
    container: type | None
    returns: int | None
    mutates: tuple[int, ...]
    aliases: tuple[int, ...]


_outcomes: dict[Hashable, _Outcome] = {}


def infer(
    operator: Operator,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    oracle: SizeOracle | None = None,
) -> Inference:
    """Apply the operator's rule to symbols and constants, nested in tuples, lists and slices.

    Constants are Python numbers, NumPy scalars, strings, None, `...`, ranges, dtypes and scalar
    types. What the rule assumes about symbolic sizes is added to `oracle.conditions`.

    Raises `UnsupportedCallError` if the call has to run as plain Python, which includes calls that
    NumPy rejects, and `NotSupportedTensorArgumentError` if it needs a number as a constant.
    """
    args, kwargs = tuple(args), dict(kwargs or {})
    symbols: list[Symbol] = []
    key = (operator, _key((args, *kwargs.items()), symbols))
    outcome = _outcomes.get(key)
    if outcome is None:
        outcome = _apply_rule(Call(operator.op, args, kwargs, oracle), operator, symbols)
        # Symbolic answers hold only under this call's conditions, and unknown sizes are unique.
        if all(map(_is_static, (*outcome.metas, *(symbol.meta for symbol in symbols)))):
            if len(_outcomes) >= _CACHE_LIMIT:
                _outcomes.clear()
            _outcomes[key] = outcome
    return Inference(
        operator.op,
        args,
        kwargs,
        outcome.kind,
        outcome.metas,
        outcome.container,
        None if outcome.returns is None else symbols[outcome.returns],
        tuple([symbols[position] for position in outcome.mutates]),
        tuple([symbols[position] for position in outcome.aliases]),
    )


def _key(value: Any, symbols: list[Symbol]) -> tuple[Any, ...]:
    """All that a rule can see of `value`. Also vets it, and lists its distinct symbols."""
    kind = type(value)
    if kind is Symbol:
        if value.meta is None or not is_supported_dtype(value.meta.dtype):
            raise UnsupportedCallError("only arrays of booleans and numbers are supported")
        if value not in symbols:
            symbols.append(value)
        # Equal dtypes can have different scalar types: `long` and `long long`.
        return value.meta, value.meta.dtype.num, symbols.index(value)
    if kind is tuple or kind is list:
        return kind, *[_key(item, symbols) for item in value]
    if kind is slice:
        return kind, _key((value.start, value.stop, value.step), symbols)
    if kind in _PLAIN_CONSTANTS or (kind is type and value in _SCALAR_TYPES):
        return kind, value
    if issubclass(kind, np.dtype) and is_supported_dtype(value):
        return kind, value
    if kind in NUMPY_SCALAR_TYPES:
        return kind, value
    if value is np.mgrid or value is np.ogrid:
        return kind, value.sparse
    raise UnsupportedCallError(f"an argument of type {kind.__name__} is not supported")


def _apply_rule(call: Call, operator: Operator, symbols: list[Symbol]) -> _Outcome:
    try:
        result = operator.rule(call, *call.args, **call.kwargs)
    except NotSupportedTensorArgumentError:
        raise
    except Exception as error:
        # Rules call NumPy, and a call that it rejects must get to raise in the user's own frame.
        reason = str(error).removeprefix(f"{operator.rule.__name__}() ")
        raise UnsupportedCallError(f"{operator.op}: {reason}") from error

    container = type(result) if isinstance(result, tuple | list) else None
    returns = symbols.index(result) if isinstance(result, Symbol) else None
    metas = tuple(result) if container else (result,) if isinstance(result, MetaInfo) else ()
    first = symbols_in(call.args[:1])
    if not call.args and (operator.mutates_first or operator.aliases_first):
        raise UnsupportedCallError(f"{operator.op}: the first argument must be given by position")
    mutates = call.mutates + first * operator.mutates_first
    aliases = call.aliases + first * operator.aliases_first
    on_numbers = bool(metas) and all(
        meta and meta.kind is ValueKind.NUMBER for meta in (*metas, *(s.meta for s in symbols))
    )
    return _Outcome(
        StatementKind.SYMBOLIC if on_numbers or operator is SIZE_OF else StatementKind.NUMPY,
        metas,
        container,
        returns,
        tuple(map(symbols.index, mutates)),
        tuple(map(symbols.index, aliases)) if metas else (),
    )


def _is_static(meta: MetaInfo | None) -> bool:
    return meta is not None and all(type(size) is int for size in (*meta.shape, meta.value or 0))
