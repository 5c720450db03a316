"""The one way from a call on symbols to the metas of its results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._ops.generated import SIZE_OF
from guardcache._ops.registry import Operator
from guardcache._ops.rule import NUMPY_SCALAR_TYPES, Call, UnsupportedCallError, is_supported_dtype
from guardcache.sir import (
    Location,
    MetaInfo,
    Op,
    Statement,
    StatementKind,
    Symbol,
    SymbolicSize,
    ValueKind,
)
from guardcache.sir.internal import SizeOracle, either, meta_of, symbols_in

_CACHE_LIMIT = 4096
_PLAIN_CONSTANTS = {bool, int, float, complex, str, range, type(None), type(Ellipsis)}
_PLAIN_CONSTANTS.update(NUMPY_SCALAR_TYPES)
_SCALAR_TYPES = {bool, int, float, complex, *NUMPY_SCALAR_TYPES}


class Inference(NamedTuple):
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


_cache: dict[Hashable, tuple[Inference, list[Symbol]]] = {}  # with the symbols of the first call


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
    positions: dict[Symbol, int] = {}
    parts: list[Any] = [operator, len(args), *kwargs]
    _add_to_key((*args, *kwargs.values()), parts, positions)
    key, symbols = tuple(parts), list(positions)
    if varying := next((each for each in symbols if meta_of(each).alternatives), None):
        return _infer_for_each_type(varying, lambda: infer(operator, args, kwargs, oracle))
    if (cached := _cache.get(key)) is None:
        inference = _apply_rule(Call(operator.op, args, kwargs, oracle), operator, symbols)
        # Symbolic answers hold only under this call's conditions, and unknown sizes are unique.
        if _are_static([*inference.metas, *map(meta_of, symbols)]):
            if len(_cache) >= _CACHE_LIMIT:
                _cache.clear()
            _cache[key] = inference, symbols
        return inference
    known, ours = cached[0], dict(zip(cached[1], symbols, strict=True)).__getitem__
    returns = known.returns and ours(known.returns)
    effects = tuple(map(ours, known.mutates)), tuple(map(ours, known.aliases))
    results = known.metas, known.container, returns
    return Inference(operator.op, args, kwargs, known.kind, *results, *effects)


def _infer_for_each_type(symbol: Symbol, attempt: Callable[[], Inference]) -> Inference:
    meta, found = meta_of(symbol), []
    try:
        for symbol.meta in meta.alternatives:
            found.append(attempt())
    finally:
        symbol.meta = meta
    *others, result = found
    for other in others:
        metas = [either(*pair) for pair in zip(result.metas, other.metas, strict=False)]
        if None in metas or len(other.metas) != len(result.metas):
            raise UnsupportedCallError(f"the result of {result.op} depends on the type of {meta}")
        kind = result.kind if result.kind is other.kind else StatementKind.NUMPY
        aliases = tuple(dict.fromkeys(result.aliases + other.aliases))
        result = result._replace(metas=tuple(filter(None, metas)), kind=kind, aliases=aliases)
    return result


def _add_to_key(values: Any, key: list[Any], symbols: dict[Symbol, int]) -> None:
    """Add all that a rule can see of `values`. Also vets them, and numbers their distinct symbols.

    The key is flat, and free of objects that hash in Python: every statement makes one.
    """
    for value in values:
        kind = type(value)
        if kind is Symbol:
            meta = value.meta
            if meta is None or not is_supported_dtype(dtype := meta.dtype):
                raise UnsupportedCallError("only arrays of booleans and numbers are supported")
            # Equal dtypes can have different scalar types: `long` and `long long`.
            key += kind, symbols.setdefault(value, len(symbols)), meta.shape, dtype, dtype.num
            key += id(meta.kind), meta.value
        elif kind in _PLAIN_CONSTANTS:
            key += kind, value
        elif kind is slice:
            key.append(kind)
            _add_to_key((value.start, value.stop, value.step), key, symbols)
        elif kind is tuple or kind is list:
            key += kind, len(value)
            _add_to_key(value, key, symbols)
        elif (kind is type and value in _SCALAR_TYPES) or is_supported_dtype(value):
            key += kind, value
        elif value is np.mgrid or value is np.ogrid:
            key += kind, value.sparse
        else:
            raise UnsupportedCallError(f"an argument of type {kind.__name__} is not supported")


def _apply_rule(call: Call, operator: Operator, symbols: list[Symbol]) -> Inference:
    try:
        result = operator.rule(call, *call.args, **call.kwargs)
    except NotSupportedTensorArgumentError:
        raise
    except Exception as error:
        # Rules call NumPy, and a call that it rejects must get to raise in the user's own frame.
        reason = str(error).removeprefix(f"{operator.rule.__name__}() ")
        raise UnsupportedCallError(f"{operator.op}: {reason}") from error

    container = type(result) if isinstance(result, tuple | list) else None
    returns = result if isinstance(result, Symbol) else None
    metas = tuple(result) if container else (result,) if isinstance(result, MetaInfo) else ()
    mutates, aliases = call.mutates, call.aliases
    if operator.primitive.mutates or operator.primitive.aliases:
        if not call.args:
            raise UnsupportedCallError(f"{operator.op}: the first argument must go by position")
        (mutates if operator.primitive.mutates else aliases).extend(symbols_in(call.args[0]))
    on_numbers = (
        bool(metas)
        and metas[0].kind is ValueKind.NUMBER
        and all(meta_of(symbol).kind is ValueKind.NUMBER for symbol in symbols)
    )
    kind = StatementKind.SYMBOLIC if on_numbers or operator is SIZE_OF else StatementKind.NUMPY
    effects = tuple(mutates), tuple(aliases) if metas else ()
    return Inference(call.op, call.args, call.kwargs, kind, metas, container, returns, *effects)


def _are_static(metas: list[MetaInfo]) -> bool:
    return not any(SymbolicSize in map(type, (*meta.shape, meta.value)) for meta in metas)
