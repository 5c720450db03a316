"""What functionalization adds to a graph, as statements that have a lowering."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache.backends._offload import lowerings
from guardcache.backends._offload.builder import Builder, NotLoweredError
from guardcache.backends._offload.placement import split_store
from guardcache.sir import RESHAPE_LIKE, Op, Statement, Symbol, Update
from guardcache.sir.internal import COPY, meta_of


def scatter(array: Any, index: Any, value: Any) -> Any:
    result = np.copy(array)
    result[index] = value
    return result


SCATTER = Op.of_function(scatter)


def expand(statement: Statement) -> Iterator[Statement]:
    """An update as its arithmetic and a scatter. Raises `NotLoweredError` if it has neither."""
    update = statement.op.function
    if not isinstance(update, Update):
        yield replace(statement, op=Op.of_method("copy")) if statement.op is COPY else statement
        return
    computation, store = split_store(update.statement)
    if store is not None:
        yield computation
    args = _as_setitem(store or computation)
    yield Statement(SCATTER, args, {}, statement.outputs, location=statement.location)


def _as_setitem(store: Statement) -> tuple[Any, ...]:
    key = lowerings.key_of(store.op)
    if key is operator.setitem:
        return store.args
    if key in ("fill", np.copyto) and len(store.args) == 2 and not store.kwargs:
        return store.args[0], ..., store.args[1]
    raise NotLoweredError(f"{store.op} has no lowering")


@lowerings.lowers(scatter)
def _scatter(build: Builder, a: Any, index: Any, value: Any, /) -> Symbol:
    dtype = meta_of(value).dtype if isinstance(value, Symbol) else None
    if dtype is not None and dtype.kind == "c" and build.result.dtype.kind != "c":
        raise NotLoweredError("NumPy warns of a complex value")
    is_scalar = not meta_of(value).ndim if isinstance(value, Symbol) else np.isscalar(value)
    if is_scalar and isinstance(index, Symbol):
        mask = meta_of(index)
        if mask.dtype.kind == "b" and mask.shape == build.result.shape:
            condition = build.tensor(index, mask.dtype)
            return build.call("where", condition, build.tensor(value), build.tensor(a))
    return build.call(
        "scatter", build.tensor(a), lowerings.basic_index(build, index), build.tensor(value)
    )


@lowerings.lowers(RESHAPE_LIKE.function)
def _reshape_like(build: Builder, value: Any, like: Any, /) -> Symbol:
    return build.call("reshape_like", build.tensor(value), build.tensor(like))
