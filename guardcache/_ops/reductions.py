"""Reductions and scans along axes."""

from typing import Any

from guardcache._ops.elementwise import UFUNCS
from guardcache._ops.registry import register, rule_for
from guardcache._ops.rule import Call, Shape, constant, is_number, is_unknown, refuse, replaced
from guardcache.sir import Op
from guardcache.sir.internal import product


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


@rule_for("sum prod mean nansum nanprod nanmean", methods="sum prod mean")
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


@rule_for("var std nanvar nanstd", methods="var std")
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


@rule_for("max min amax amin nanmax nanmin ptp", methods="max min")
@rule_for("argmax argmin nanargmax nanargmin", methods="argmax argmin")
def _max(
    call: Call, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, **options: Any
) -> Any:
    needs_items = not _has_initial(call, a, options)
    return call.result(reduced(call, a, axis, keepdims, needs_items=needs_items), out)


@rule_for("any all count_nonzero", methods="any all")
def _any(call: Call, a: Any, axis: Any = None, *, keepdims: Any = False, **options: Any) -> Any:
    _has_initial(call, a, options)
    return call.result_or_number(reduced(call, a, axis, keepdims))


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


for _ufunc in UFUNCS:
    if (_ufunc.nin, _ufunc.nout) == (2, 1):
        register(Op(f"np.{_ufunc.__name__}.reduce", _ufunc.reduce), _ufunc_reduce)
        register(Op(f"np.{_ufunc.__name__}.accumulate", _ufunc.accumulate), _ufunc_accumulate)
        register(Op(f"np.{_ufunc.__name__}.reduceat", _ufunc.reduceat), _ufunc_reduceat)


def along(call: Call, a: Any, axis: Any) -> Shape:
    """The shape of `a`, flattened if `axis` is None."""
    return (product(call.shape(a)),) if constant(axis) is None else call.shape(a)


@rule_for("cumsum cumprod nancumsum nancumprod", methods="cumsum cumprod")
def _cumsum(call: Call, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    constant(dtype)
    return call.result(along(call, a, axis), out)


@rule_for("trace", methods="trace")
def _trace(
    call: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None
) -> Any:
    call.size(offset), constant(dtype)
    return call.result(reduced(call, a, (axis1, axis2), False))
