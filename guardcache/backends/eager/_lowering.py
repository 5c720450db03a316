"""Replaces NumPy's Python wrappers by the calls that they would end up making.

An eager lowering takes the statement in the place of a builder, and returns statements. It returns
None for any case in which it could not promise the same bits.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from guardcache._ops.lowering import NotLoweredError, apply_lowering, lowering_for
from guardcache._ops.reductions import REDUCING_UFUNCS
from guardcache.backends.eager import _averages  # noqa: F401  # it adds its lowerings
from guardcache.backends.eager._steps import (
    EXACT_IN_FLOAT32,
    FLOATS,
    Lowered,
    as_operand,
    shortest_axis,
    step,
)
from guardcache.frameworks.capture import capture_of
from guardcache.sir import MetaInfo, Op, Statement, StatementKind, Symbol
from guardcache.sir.internal import (
    IN_PLACE,
    is_array,
    is_large,
    meta_of,
    recovery_of,
    symbols_in,
    with_blocks,
    with_recovery,
)

_FLOAT32 = np.finfo(np.float32)
_DOT, _RAVEL = Op.of_method("dot"), Op.of_method("ravel")
_GETITEM = Op.of_function(operator.getitem)


def lower(statements: Sequence[Statement]) -> list[Statement]:
    return [
        with_recovery(new, recovery_of(statement))
        for statement in statements
        for new in _lower(statement) or [with_blocks(statement, lambda b: lower(b.statements))]
    ]


def _lower(statement: Statement) -> Lowered:
    if statement.blocks:
        return None
    if statement.kind is StatementKind.TENSOR:
        return _shorten(statement)
    primitive = statement.primitive
    if statement.kind is not StatementKind.NUMPY:
        return None
    if primitive.name in ("add", "subtract", "multiply", "divide"):
        return _convert_number(statement)
    if "eager" not in primitive.lowerings:
        return None
    first, *others = *statement.args, dict(statement.kwargs)
    if not is_array(first) or (symbols_in(others) and primitive.name not in ("dot", "outer")):
        return None
    try:
        return apply_lowering("eager", statement, statement)  # type: ignore[no-any-return]
    except NotLoweredError:  # an option such as `where=`, which only the wrapper handles
        return None


def _shorten(statement: Statement) -> Lowered:
    meta = statement.outputs[0].meta if statement.outputs else None
    capture = capture_of(meta.tensor_type, is_class=True) if meta and meta.tensor_type else None
    return [capture.shorten(statement)] if capture else None


def _convert_number(statement: Statement) -> Lowered:
    if len(statement.args) != 2 or statement.kwargs:
        return None
    x1, x2 = statement.args
    array, number = (x1, x2) if is_array(x1) else (x2, x1)
    if not is_array(array) or type(number) not in (int, float) or is_large(array):
        return None
    meta = meta_of(array)
    converts_silently = float(_FLOAT32.tiny) <= abs(number) <= EXACT_IN_FLOAT32
    updates_number = array is x2 and statement.op.function in IN_PLACE
    if meta.dtype not in FLOATS or not converts_silently or updates_number:
        return None
    operand = as_operand(number, meta.dtype)
    args = (array, operand) if array is x1 else (operand, array)
    converted = step(statement, statement.op, args, *statement.outputs)
    converted.mutates = statement.mutates
    return [converted]


@lowering_for(" ".join(REDUCING_UFUNCS), "eager")
def _reduce(source: Statement, a: Symbol, axis: Any, keepdims: bool, dtype: Any = None) -> Lowered:
    ufunc = REDUCING_UFUNCS[source.primitive.name]
    if dtype is None and ufunc in (np.logical_or, np.logical_and):
        dtype = bool
    args = a, shortest_axis(a, axis), dtype, None, keepdims
    return [step(source, Op(f"np.{ufunc.__name__}.reduce", ufunc.reduce), args, *source.outputs)]


@lowering_for("split array_split", "eager")
def _split(source: Statement, ary: Symbol, indices_or_sections: Any, axis: Any) -> Lowered:
    sizes = [meta_of(part).shape[axis] for part in source.outputs]
    if type(indices_or_sections) is not int or not all(type(size) is int for size in sizes):
        return None
    leading = (slice(None),) * (axis % meta_of(ary).ndim)
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [
        step(source, _GETITEM, (ary, (*leading, slice(start, stop))), part)
        for (start, stop), part in zip(bounds, source.outputs, strict=True)
    ]


@lowering_for("dot", "eager")
def _dot(source: Statement, a: Symbol, b: Any) -> Lowered:
    return [step(source, _DOT, (a, b), *source.outputs)]


@lowering_for("outer", "eager")
def _outer(source: Statement, a: Symbol, b: Any) -> Lowered:
    if not is_array(b):
        return None
    # Only the kind of these metas matters, as `np.multiply` never reuses a buffer.
    left, right, column, row = (Symbol("part", MetaInfo((), meta_of(a).dtype)) for _ in range(4))
    return [
        step(source, _RAVEL, (a,), left),
        step(source, _GETITEM, (left, np.s_[:, None]), column),
        step(source, _RAVEL, (b,), right),
        step(source, _GETITEM, (right, np.s_[None, :]), row),
        step(source, Op.of_function(np.multiply), (column, row), *source.outputs),
    ]


@lowering_for("linalg.norm", "eager")
def _norm(source: Statement, x: Symbol) -> Lowered:
    (result,) = source.outputs
    if meta_of(x).dtype not in FLOATS:
        return None
    items, squared = Symbol("items", x.meta, named=True), Symbol("squared", result.meta)
    return [
        step(source, _RAVEL, (x, "K"), items),
        step(source, _DOT, (items, items), squared),
        step(source, Op.of_function(np.sqrt), (squared,), result),
    ]


@lowering_for("reshape transpose ravel argmax argmin cumsum cumprod", "eager")
def _call_the_method(
    source: Statement,
    a: Symbol,
    shape: Any = None,
    axes: Any = None,
    axis: Any = None,
    keepdims: bool = False,
) -> Lowered:
    if source.op.method or source.op.attribute:
        return None
    args = [each for each in (a, shape, axes, axis) if each is not None]
    call = step(source, Op.of_method(source.primitive.name), tuple(args), *source.outputs)
    call.kwargs = {"keepdims": True} if keepdims else {}
    return [call]
