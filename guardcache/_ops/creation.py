"""Operators that make an array, from sizes or from another value."""

import math
from typing import Any

import numpy as np

from guardcache._ops.lowering import Builder, NotLoweredError, lowering_for, require_array
from guardcache._ops.registry import define, rule_for, spelling_of
from guardcache._ops.rule import (
    NUMPY_SCALAR_TYPES,
    Call,
    Shape,
    constant,
    describe,
    is_number,
    padded,
    refuse,
    stand_in,
)
from guardcache.sir import MetaInfo, Op, Size, Symbol
from guardcache.sir.internal import Operands, Relation, is_array

# `np.arange` finds its length by a true division, which is exact only for modest integers.
MAX_EXACT_BOUND = 2**32


@rule_for("zeros ones empty", layout="C")
@rule_for("ndarray")
def _zeros(call: Call, shape: Any, dtype: Any = None, *, order: Any = "C") -> MetaInfo:
    sizes = call.new_shape(shape)
    return describe(call.probe((1,) * len(sizes), constant(dtype), order=order), sizes)


@rule_for("full", layout="C")
def _full(call: Call, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> MetaInfo:
    sizes = call.new_shape(shape)
    call.require_broadcasts_to(call.shape(fill_value), sizes)
    return describe(call.probe((1,) * len(sizes), fill_value, constant(dtype), order), sizes)


@rule_for("zeros_like ones_like empty_like", layout="K")
def _zeros_like(
    call: Call, a: Any, /, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None
) -> Any:
    like = call.shape(a)
    sizes = like if shape is None else call.new_shape(shape)
    return describe(call.probe(a, constant(dtype), order, subok, (1,) * len(sizes)), sizes)


@rule_for("full_like", layout="K")
def _full_like(call: Call, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K") -> Any:
    constant(dtype)
    call.require_broadcasts_to(call.shape(fill_value), call.shape(a))
    return call.result(call.shape(a))


@rule_for("eye", layout="C")
@rule_for("tri")
def _eye(call: Call, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> MetaInfo:
    call.size(k)
    sizes = map(call.range_length, call.new_shape((N, N if M is None else M)))
    return describe(call.probe(1, 1, 0, constant(dtype)), sizes)


@rule_for("identity", layout="C")
def _identity(call: Call, n: Any, dtype: Any = None) -> MetaInfo:
    return describe(call.probe(1, constant(dtype)), call.new_shape((n, n)))


@rule_for("arange", layout="C")
def _arange(call: Call, /, *bounds: Any, dtype: Any = None) -> Any:
    if not 1 <= len(bounds) <= 3:
        refuse("a start, a stop and a step are all that is supported by position")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    constant(dtype)
    if any(map(_is_numpy, bounds)):
        if any(stand_in(bound).dtype != np.int64 for bound in bounds if _is_numpy(bound)):
            refuse("a bound that depends on data must be an int64 or a Python number")
        if not call.shape(bounds)[1:]:
            return call.result((call.unknown("arange", start, stop, step),))
    constant(step)
    examples = stand_in(bounds)
    if not all(type(bound) in (int, float) and abs(bound) < MAX_EXACT_BOUND for bound in examples):
        refuse("the bounds must be Python numbers of a modest size")
    length: Size
    if float in map(type, examples):
        constant(bounds)
        length = max(math.ceil((stop - start) / step), 0)
        if not length and start != stop and (start < stop) == (step > 0):
            refuse("the bounds are too close together")
    else:
        call.shape(bounds)  # they must fit in int64
        span = (call.size(stop) - call.size(start)) * (1 if step > 0 else -1)
        length = call.range_length((call.or_zero(span) + abs(step) - 1) // abs(step))
    return describe(call.probe(*[type(bound)(1) for bound in examples], dtype=dtype), (length,))


def _is_numpy(bound: Any) -> bool:
    return isinstance(bound, Symbol) and not is_number(bound)


def _spaced_shape(call: Call, start: Any, stop: Any, num: Any) -> Shape:
    return call.range_length(call.count(num)), *call.broadcast(call.shape(start), call.shape(stop))


@rule_for("linspace geomspace")
def _linspace(
    call: Call, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> MetaInfo:
    shape = _spaced_shape(call, start, stop, num)
    return describe(call.probe(start, stop, 2, constant(endpoint), dtype=constant(dtype)), shape)


@rule_for("logspace")
def _logspace(
    call: Call, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0
) -> MetaInfo:
    if call.shape(base):
        refuse("the base must be a scalar")
    shape = _spaced_shape(call, start, stop, num)
    return describe(call.probe(start, stop, 2, constant(endpoint), base), shape)


@rule_for("array", view=Relation.COPY_OR_VIEW, aliases=False, layout="K")
def _array(
    call: Call,
    a: Any,
    /,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> Any:
    constant(ndmin)
    if constant(copy) is not True and is_array(a):
        call.aliases.append(a)
    return _converted(call, a, dtype)


def _conversion_view(old: MetaInfo, new: MetaInfo, operands: Operands) -> Relation:
    """Without options, an array of the right dtype is handed back, whatever its layout."""
    options = [value for name, value in operands.items() if name not in ("a", "dtype")]
    is_same = new.dtype == old.dtype and not any(options)
    return Relation.SAME if is_same else Relation.COPY_OR_VIEW


@rule_for("asarray asanyarray", view=_conversion_view, aliases=False)
@rule_for("ascontiguousarray asfortranarray", view=Relation.COPY_OR_VIEW, aliases=False)
@rule_for("asarray_chkfinite")
def _asarray(
    call: Call, a: Any, /, dtype: Any = None, order: Any = None, *, copy: Any = None
) -> Any:
    if is_array(a):
        call.aliases.append(a)
    return _converted(call, a, dtype)


def _converted(call: Call, a: Any, dtype: Any) -> MetaInfo:
    constant(dtype)
    example = call.example()  # first, so that it is the items of a list that are converted
    return describe(example, padded(call.shape(a), example.ndim))


@rule_for("copy", layout="K")
def _copy(call: Call, a: Any, order: Any = "K") -> Any:
    return call.result(call.shape(a))


@spelling_of("copy", methods="copy")
def _copy_method(copy: Any, a: Any, order: Any = "C") -> Any:
    return copy(a, order)


@lowering_for("copy")
def _lower_copy(build: Builder, a: Any, order: Any) -> Symbol:
    if order not in ("C", "K"):
        raise NotLoweredError("only the plain call is lowered")
    return build.call("copy", build.tensor(a))


@rule_for("astype", methods="astype", view=_conversion_view, aliases=False, layout="K")
def _astype(call: Call, a: Any, /, dtype: Any, *, copy: Any = True, **options: Any) -> Any:
    constant((dtype, options))
    if not constant(copy):
        call.aliases.append(a)
    return call.result(call.shape(a))


@lowering_for("astype")
def _lower_astype(build: Builder, a: Any, dtype: Any) -> Symbol:
    require_array(a, kinds="biufc" if build.result.dtype.kind == "c" else "biuf")
    return build.tensor(a)


def _scalar_type(call: Call, value: Any = 0, /) -> Any:
    """`np.float32(x)` and the like, which also convert arrays."""
    if is_array(value):
        call.aliases.append(value)
    return call.result(call.shape(value))


for _type in NUMPY_SCALAR_TYPES:
    define(Op(f"np.{_type.__name__}", _type), _scalar_type)
