"""Reductions and scans along axes."""

import math
from typing import Any

import numpy as np

from guardcache._ops.elementwise import UFUNCS
from guardcache._ops.lowering import (
    Builder,
    NotLoweredError,
    as_booleans,
    lowering_for,
    require_array,
)
from guardcache._ops.operands import normalize_axes, normalize_axis
from guardcache._ops.registry import PRIMITIVES, add_spelling, define, rule_for
from guardcache._ops.rule import Call, Shape, constant, is_number, refuse, replaced
from guardcache.sir import Op, Symbol
from guardcache.sir.internal import is_unknown, product


def reduced(call: Call, a: Any, axis: Any, keepdims: Any, *, needs_items: bool = False) -> Shape:
    shape = call.shape(a)
    axes = call.axes(axis, len(shape))
    # With an unknown size, an empty array is left to raise when the graph runs.
    for size in (shape[axis] for axis in axes if needs_items):
        if not is_unknown(size) and call.sizes.equal(size, 0):
            refuse("a reduction without an identity is given no items")
    if constant(keepdims):
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def _has_initial(call: Call, a: Any, options: dict[str, Any]) -> bool:
    """Checks `where=` and `initial=`, which never change the shape of the result."""
    if options.keys() - {"where", "initial"}:
        refuse(f"there is no rule for the options {sorted(options)}")
    call.require_broadcasts_to(call.shape(options.get("where", True)), call.shape(a))
    initial = options.get("initial")
    if initial is not None and not is_number(initial) and call.shape(initial):
        refuse("`initial` must be a scalar")
    return initial is not None


@rule_for("sum mean", methods="sum mean", normalize=normalize_axes, layout="K")
@rule_for("prod nansum nanprod nanmean", methods="prod", normalize=normalize_axes)
def _sum(
    call: Call,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    **options: Any,
) -> Any:
    constant(dtype)
    _has_initial(call, a, options)
    return call.result(reduced(call, a, axis, keepdims), out)


def lower_reduction(build: Builder, name: str, tensor: Symbol, axis: Any, keepdims: bool) -> Symbol:
    if not axis:
        raise NotLoweredError("frameworks take no axes to mean all of them")
    return build.call(name, tensor, axis, keepdims)


@lowering_for("sum prod mean")
def _lower_sum(build: Builder, a: Any, axis: Any, dtype: Any, keepdims: bool) -> Symbol:
    name = build.primitive.name
    if build.result.dtype.kind not in ("fc" if name == "mean" else "iufc"):
        raise NotLoweredError(f"it is not lowered for {build.result.dtype.name}")
    require_array(a)
    return lower_reduction(build, name, build.tensor(a), axis, keepdims)


@rule_for("var std nanvar nanstd", methods="var std", normalize=normalize_axes)
def _var(
    call: Call,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    **options: Any,
) -> Any:
    constant((dtype, ddof, options.pop("correction", None)))
    _has_initial(call, a, options)
    return call.result(reduced(call, a, axis, keepdims), out)


@lowering_for("var std")
def _lower_var(build: Builder, a: Any, axis: Any, ddof: Any, keepdims: bool) -> Symbol:
    shape, tensor = require_array(a, kinds="biuf").shape, build.tensor(a)
    centred = build.call("subtract", tensor, lower_reduction(build, "mean", tensor, axis, True))
    result = build.call("mean", build.call("multiply", centred, centred), axis, keepdims)
    if ddof:
        count = math.prod(shape[each] for each in axis)
        if not isinstance(count, int) or count <= ddof:
            raise NotLoweredError("`ddof` is lowered for a constant, larger number of items")
        result = build.call("multiply", result, build.tensor(count / (count - ddof)))
    return build.call("sqrt", result) if build.primitive.name == "std" else result


@rule_for(
    "max min amax=max amin=min nanmax nanmin ptp", methods="max min", normalize=normalize_axes
)
@rule_for("argmax argmin nanargmax nanargmin", methods="argmax argmin", normalize=normalize_axis)
def _max(
    call: Call, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, **options: Any
) -> Any:
    needs_items = not _has_initial(call, a, options)
    return call.result(reduced(call, a, axis, keepdims, needs_items=needs_items), out)


@lowering_for("max min")
def _lower_max(build: Builder, a: Any, axis: Any, keepdims: bool) -> Symbol:
    require_array(a, kinds="biuf")
    return lower_reduction(build, build.primitive.name, build.tensor(a), axis, keepdims)


@lowering_for("argmax argmin")
def _lower_argmax(build: Builder, a: Any, axis: Any) -> Symbol:
    return _call_along(build, build.tensor(a, require_array(a, kinds="iuf").dtype), axis)


def _call_along(build: Builder, tensor: Symbol, axis: int | None) -> Symbol:
    if axis is None:
        tensor = build.call("reshape", tensor, (-1,))
    return build.call(build.primitive.name, tensor, axis or 0)


@rule_for("any all count_nonzero", methods="any all", normalize=normalize_axes)
def _any(call: Call, a: Any, axis: Any = None, *, keepdims: Any = False, **options: Any) -> Any:
    _has_initial(call, a, options)
    return call.result_or_number(reduced(call, a, axis, keepdims))


@lowering_for("any all")
def _lower_any(build: Builder, a: Any, axis: Any, keepdims: bool) -> Symbol:
    require_array(a)
    return lower_reduction(build, build.primitive.name, as_booleans(build, a), axis, keepdims)


def _ufunc_reduce(
    call: Call,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    **options: Any,
) -> Any:
    constant(dtype)
    reduce: Any = call.op.function
    needs_items = not _has_initial(call, array, options) and reduce.__self__.identity is None
    return call.result(reduced(call, array, axis, keepdims, needs_items=needs_items), out)


def _ufunc_reduceat(call: Call, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Any:
    shape, (count,) = call.shape(array), call.shape(indices)
    constant(dtype)
    call.stand_in_size = 2  # so that an index of one is in bounds
    return call.result(replaced(shape, call.axis(axis, len(shape)), count))


def _ufunc_accumulate(
    call: Call, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    constant((axis, dtype))
    return call.result(call.shape(array), out)


def along(call: Call, a: Any, axis: Any) -> Shape:
    """The shape of `a`, flattened if `axis` is None."""
    return (product(call.shape(a)),) if constant(axis) is None else call.shape(a)


@rule_for("cumsum", methods="cumsum", normalize=normalize_axis, layout="K")
@rule_for("cumprod nancumsum nancumprod", methods="cumprod", normalize=normalize_axis)
def _cumsum(call: Call, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    constant(dtype)
    return call.result(along(call, a, axis), out)


@lowering_for("cumsum cumprod")
def _lower_cumsum(build: Builder, a: Any, axis: Any) -> Symbol:
    if build.result.dtype == np.float16:
        raise NotLoweredError("only NumPy rounds each step to float16")
    require_array(a)
    return _call_along(build, build.tensor(a), axis)


@rule_for("trace", methods="trace")
def _trace(
    call: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None
) -> Any:
    call.size(offset), constant(dtype)
    return call.result(reduced(call, a, (axis1, axis2), False))


def _from_ufunc_method(primitive: Any, array: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
    """A ufunc's methods work along the first axis by default, and all of them take a dtype."""
    options = dict(zip(("dtype", "out", "keepdims"), args, strict=False)) | kwargs
    given = {
        name: value for name, value in options.items() if value is not None or name == "initial"
    }
    return primitive(array, axis, **given)


_UFUNC_METHODS = {
    "reduce": _ufunc_reduce,
    "accumulate": _ufunc_accumulate,
    "reduceat": _ufunc_reduceat,
}
REDUCING_UFUNCS: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "max": np.maximum}
REDUCING_UFUNCS |= {"min": np.minimum, "any": np.logical_or, "all": np.logical_and}
_NAMED_UFUNC_METHODS = {np.add.accumulate: "cumsum", np.multiply.accumulate: "cumprod"}
_NAMED_UFUNC_METHODS |= {ufunc.reduce: name for name, ufunc in REDUCING_UFUNCS.items()}
for _ufunc in UFUNCS:
    for _method, _rule in _UFUNC_METHODS.items() if (_ufunc.nin, _ufunc.nout) == (2, 1) else ():
        _op = Op(f"np.{_ufunc.__name__}.{_method}", getattr(_ufunc, _method))
        if _name := _NAMED_UFUNC_METHODS.get(_op.function):
            add_spelling(_op, _name, _rule, _from_ufunc_method)
            PRIMITIVES[_name].buffers_overlap = True
        else:
            define(_op, _rule, buffers_overlap=True)
