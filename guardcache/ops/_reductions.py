"""Operators that run along axes: reductions, scans and sorts."""

from typing import Any

from guardcache.ops._elementwise import UFUNCS
from guardcache.ops._registry import register, rule_for
from guardcache.ops._rule import Call, Shape, constant, refuse
from guardcache.sir import Op, SymbolicSize
from guardcache.sir._sizes import product


def _reduced(call: Call, a: Any, axis: Any, keepdims: Any, *, needs_items: bool = False) -> Shape:
    shape = call.shape(a)
    axes = call.axes(axis, len(shape))
    # With an unknown size, an empty array is left to raise when the graph runs.
    for size in (shape[axis] for axis in axes if needs_items):
        is_unknown = isinstance(size, SymbolicSize) and size.is_data_dependent
        if not is_unknown and call.sizes.equal(size, 0):
            refuse("a reduction without an identity is given no items")
    if constant(keepdims):
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@rule_for("sum prod mean nansum nanprod", methods="sum prod mean")
def _sum(
    call: Call, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    constant(dtype)
    return call.result(_reduced(call, a, axis, keepdims), out)


@rule_for("var std", methods="var std")
def _var(
    call: Call,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
) -> Any:
    constant((dtype, ddof))
    return call.result(_reduced(call, a, axis, keepdims), out)


@rule_for("max min amax amin ptp argmax argmin", methods="max min argmax argmin")
def _max(call: Call, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    return call.result(_reduced(call, a, axis, keepdims, needs_items=True), out)


@rule_for("any all", methods="any all")
def _any(call: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return call.result(_reduced(call, a, axis, keepdims))


@rule_for("median")
def _median(call: Call, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return call.result(_reduced(call, a, axis, keepdims, needs_items=True))


@rule_for("linalg.norm")
def _norm(call: Call, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    return call.result(_reduced(call, x, axis, keepdims, needs_items=constant(ord) is not None))


def _ufunc_reduce(
    call: Call,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
) -> Any:
    constant(dtype)
    reduce: Any = call.op.function
    needs_items = reduce.__self__.identity is None
    return call.result(_reduced(call, array, axis, keepdims, needs_items=needs_items), out)


def _ufunc_accumulate(
    call: Call, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    constant((axis, dtype))
    return call.result(call.shape(array), out)


for _ufunc in UFUNCS:
    if (_ufunc.nin, _ufunc.nout) == (2, 1):
        register(Op(f"np.{_ufunc.__name__}.reduce", _ufunc.reduce), _ufunc_reduce)
        register(Op(f"np.{_ufunc.__name__}.accumulate", _ufunc.accumulate), _ufunc_accumulate)


def _along(call: Call, a: Any, axis: Any) -> Shape:
    """The shape of `a`, flattened if `axis` is None."""
    return (product(call.shape(a)),) if constant(axis) is None else call.shape(a)


@rule_for("cumsum cumprod", methods="cumsum cumprod")
def _cumsum(call: Call, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    constant(dtype)
    return call.result(_along(call, a, axis), out)


@rule_for("sort argsort", methods="argsort")
def _sorted(call: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return call.result(_along(call, a, axis))


@rule_for(methods="sort", mutates=True)
def _sort(call: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    call.axis(axis, len(call.shape(a)))
    call.example()


@rule_for("diff", aliases=True)
def _diff(call: Call, a: Any, n: Any = 1, axis: Any = -1) -> Any:
    shape = list(call.shape(a))
    axis, n = call.axis(axis, len(shape)), call.size(constant(n))
    shape[axis] = shape[axis] - n if call.sizes.at_least(shape[axis], n) else 0
    return call.result(shape)


@rule_for("trace", methods="trace")
def _trace(call: Call, a: Any, offset: Any = 0) -> Any:
    call.size(offset)
    return call.result(call.shape(a)[2:])


@rule_for("searchsorted", methods="searchsorted")
def _searchsorted(call: Call, a: Any, v: Any, side: Any = "left") -> Any:
    return call.result(call.shape(v))
