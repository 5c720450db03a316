"""Each operator in terms of a target's primitives.

A lowering takes a `Builder` and then those of the operator's arguments that it can honour. A call
with any other argument stays in NumPy.
"""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from guardcache._support.quiet import quietly
from guardcache.backends._offload import elementwise
from guardcache.backends._offload.builder import Builder, Lowered, NotLoweredError
from guardcache.backends._offload.target import Target
from guardcache.sir import MetaInfo, Op, Statement, Symbol, ValueKind
from guardcache.sir.internal import meta_of, symbols_in

_L = TypeVar("_L", bound=Callable[..., Symbol])

# By function, or by the name of a method or an attribute.
LOWERINGS: dict[Any, Callable[..., Symbol]] = dict.fromkeys(
    (*elementwise.UFUNCS, *elementwise.UFUNC_OF), elementwise.lower_ufunc
)
_VIEWS: set[Any] = set()
_BOOL = np.dtype(bool)


def key_of(op: Op) -> Any:
    return op.method or op.attribute or op.function


def is_view(statement: Statement) -> bool:
    return key_of(statement.op) in _VIEWS


def lower(statement: Statement, target: Target) -> Lowered:
    """Raises `NotLoweredError` if the statement has to run in NumPy."""
    lowering = LOWERINGS.get(key_of(statement.op))
    if lowering is None or statement.unpacks or len(statement.outputs) != 1:
        raise NotLoweredError("it has no lowering")
    result = meta_of(statement.outputs[0])
    if result.kind is ValueKind.NUMBER or not result.dtype.isnative:
        raise NotLoweredError("no tensor stands for its result")
    if any(0 in meta_of(symbol).shape for symbol in (*statement.inputs, *statement.outputs)):
        raise NotLoweredError("an array is empty")
    try:
        inspect.signature(lowering).bind(None, *statement.args, **statement.kwargs)
    except TypeError:
        raise NotLoweredError("only the plain call is lowered") from None
    with target.scope():
        return quietly(Builder(target, statement).lower, lowering, is_view(statement))


def lowers(*keys: Any, view: bool = False) -> Callable[[_L], _L]:
    def register(lowering: _L) -> _L:
        LOWERINGS.update(dict.fromkeys(keys, lowering))
        _VIEWS.update(keys if view else ())
        return lowering

    return register


def _both(names: str) -> list[Any]:
    """NumPy's functions of these names, and the methods."""
    return [key for name in names.split() for key in (getattr(np, name), name)]


def _name(build: Builder) -> str:
    return build.op.name.removeprefix("np.")


def _array(operand: Any, *, kinds: str = "biufc") -> MetaInfo:
    """The meta of an operand that has to be an array with at least one axis."""
    if not isinstance(operand, Symbol) or not meta_of(operand).ndim:
        raise NotLoweredError("an operand is a scalar or a sequence")
    if meta_of(operand).dtype.kind not in kinds:
        raise NotLoweredError(f"it is not lowered for {meta_of(operand).dtype.name}")
    return meta_of(operand)


def _constant(value: Any) -> Any:
    if symbols_in(value):
        raise NotLoweredError("an option is not a constant")
    return value


def _axes(a: Any, axis: Any) -> tuple[int, ...]:
    ndim = _array(a).ndim
    axes = tuple(range(ndim)) if axis is None else normalize_axis_tuple(_constant(axis), ndim)
    if not axes:
        raise NotLoweredError("frameworks take no axes to mean all of them")
    return axes


def _flat_if_no_axis(build: Builder, tensor: Symbol, ndim: int, axis: Any) -> tuple[Symbol, int]:
    if axis is None:
        return build.call("reshape", tensor, (-1,)), 0
    return tensor, normalize_axis_index(_constant(axis), ndim)


@lowers(*_both("sum prod mean"))
def _sum(
    build: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Symbol:
    if build.result.dtype.kind not in ("fc" if _name(build) == "mean" else "iufc"):
        raise NotLoweredError(f"it is not lowered for {build.result.dtype.name}")
    return build.call(_name(build), build.tensor(a), _axes(a, axis), bool(keepdims))


@lowers(*_both("max min"), np.amax, np.amin)
def _extreme(build: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Symbol:
    _array(a, kinds="biuf")
    return build.call(_name(build)[-3:], build.tensor(a), _axes(a, axis), bool(keepdims))


@lowers(*_both("any all"))
def _any(build: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Symbol:
    return build.call(_name(build), _truth(build, a), _axes(a, axis), bool(keepdims))


def _truth(build: Builder, a: Any) -> Symbol:
    if isinstance(a, Symbol) and meta_of(a).dtype.kind == "c":
        raise NotLoweredError("it is not lowered for complex numbers")
    return build.tensor(a, _BOOL)


@lowers(*_both("var std"))
def _variance(
    build: Builder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Symbol:
    shape, axes, tensor = _array(a, kinds="biuf").shape, _axes(a, axis), build.tensor(a)
    centred = build.call("subtract", tensor, build.call("mean", tensor, axes, True))
    result = build.call("mean", build.call("multiply", centred, centred), axes, bool(keepdims))
    if ddof:
        count = math.prod(shape[axis] for axis in axes)
        if not isinstance(count, int) or count <= ddof:
            raise NotLoweredError("`ddof` is lowered for a constant, larger number of items")
        result = build.call("multiply", result, build.tensor(count / (count - ddof)))
    return build.call("sqrt", result) if _name(build) == "std" else result


@lowers(*_both("argmax argmin"))
def _position(build: Builder, a: Any, axis: Any = None) -> Symbol:
    meta = _array(a, kinds="iuf")
    tensor = build.tensor(a, meta.dtype)
    return build.call(_name(build), *_flat_if_no_axis(build, tensor, meta.ndim, axis))


@lowers(*_both("cumsum cumprod"))
def _scan(build: Builder, a: Any, axis: Any = None) -> Symbol:
    if build.result.dtype == np.float16:
        raise NotLoweredError("only NumPy rounds each step to float16")
    return build.call(_name(build), *_flat_if_no_axis(build, build.tensor(a), _array(a).ndim, axis))


@lowers(np.linalg.norm)
def _norm(build: Builder, x: Any, *, axis: Any = None, keepdims: Any = False) -> Symbol:
    _array(x, kinds="biuf")
    tensor = build.tensor(x)
    squares = build.call("multiply", tensor, tensor)
    return build.call("sqrt", build.call("sum", squares, _axes(x, axis), bool(keepdims)))


@lowers(*_both("dot"))
def _dot(build: Builder, a: Any, b: Any, /) -> Symbol:
    if max(_array(a).ndim, _array(b).ndim) > 2:
        raise NotLoweredError("only vectors and matrices are lowered")
    return build.call("matmul", build.tensor(a), build.tensor(b))


@lowers(np.outer)
def _outer(build: Builder, a: Any, b: Any, /) -> Symbol:
    column = build.call("reshape", build.tensor(a), (-1, 1))
    row = build.call("reshape", build.tensor(b), (1, -1))
    return elementwise.call(build, "multiply", build.result.dtype, column, row)


@lowers(np.einsum)
def _einsum(build: Builder, subscripts: Any, first: Any, second: Any, /, *others: Any) -> Symbol:
    """With one operand the result can be a view."""
    if not isinstance(subscripts, str) or build.result.dtype.kind not in "fc":
        raise NotLoweredError("only a string of subscripts on floats is lowered")
    return build.call("einsum", subscripts, *map(build.tensor, (first, second, *others)))


@lowers(np.where)
def _where(build: Builder, condition: Any, x: Any, y: Any, /) -> Symbol:
    return build.call("where", _truth(build, condition), build.tensor(x), build.tensor(y))


@lowers(*_both("clip"))
def _clip(build: Builder, a: Any, /, min: Any = None, max: Any = None) -> Symbol:
    _array(a, kinds="iuf")
    result = build.tensor(a)
    for name, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            result = build.call(name, result, build.tensor(bound))
    return result


@lowers(*_both("round"), np.around)
def _round(build: Builder, a: Any, /) -> Symbol:
    _array(a, kinds="f")
    return build.call("rint", build.tensor(a))


@lowers(*_both("astype"))
def _astype(build: Builder, a: Any, dtype: Any, /) -> Symbol:
    _array(a, kinds="biufc" if build.result.dtype.kind == "c" else "biuf")
    return build.tensor(a)


@lowers("copy")
def _copy(build: Builder, a: Any, /) -> Symbol:
    return build.call("copy", build.tensor(a))


@lowers("flatten")
def _flatten(build: Builder, a: Any, /) -> Symbol:
    return build.call("reshape", _copy(build, a), (-1,))


@lowers(np.concatenate, np.stack)
def _join(build: Builder, arrays: Any, /, axis: Any = 0) -> Symbol:
    if not isinstance(arrays, list | tuple) or axis is None:
        raise NotLoweredError("only a list of arrays along an axis is lowered")
    position = normalize_axis_index(_constant(axis), build.result.ndim)
    return build.call(_name(build), list(map(build.tensor, arrays)), position)


@lowers(*_both("reshape"), view=True)
def _reshape(build: Builder, a: Any, /, *shape: Any) -> Symbol:
    if len(shape) == 1 and isinstance(shape[0], list | tuple):
        shape = tuple(shape[0])
    if not all(type(size) is int or isinstance(size, Symbol) for size in shape):
        raise NotLoweredError("only the plain call is lowered")
    return build.call("reshape", build.tensor(a), build.sizes(shape))


@lowers(*_both("ravel"), view=True)
def _ravel(build: Builder, a: Any, /) -> Symbol:
    return build.call("reshape", build.tensor(a), (-1,))


@lowers(*_both("transpose"), "T", view=True)
def _transpose(build: Builder, a: Any, /, *axes: Any) -> Symbol:
    order = axes[0] if len(axes) == 1 else axes or None
    permutation = _axes(a, order)[:: -1 if order is None else 1]
    return build.call("transpose", build.tensor(a), permutation)


@lowers(*_both("swapaxes"), "mT", view=True)
def _swapaxes(build: Builder, a: Any, axis1: Any = -1, axis2: Any = -2) -> Symbol:
    order = list(range(_array(a).ndim))
    order[_constant(axis1)], order[axis2] = order[_constant(axis2)], order[axis1]
    return build.call("transpose", build.tensor(a), tuple(order))


@lowers(operator.getitem, view=True)
def _getitem(build: Builder, a: Any, index: Any, /) -> Symbol:
    _array(a)
    parts = index if type(index) is tuple else (index,)
    goes_back = any(type(part) is slice and _step(part) < 0 for part in parts)
    name = "backward_getitem" if goes_back else "getitem"
    return build.call(name, build.tensor(a), basic_index(build, index))


def basic_index(build: Builder, index: Any) -> Any:
    for part in index if type(index) is tuple else (index,):
        if type(part) is slice:
            _step(part)
        elif not (part is None or part is Ellipsis or type(part) is int):
            raise NotLoweredError("only constant integers and slices are lowered")
    return build.sizes(index)


def _step(part: slice) -> int:
    if part.step is not None and type(part.step) is not int:
        raise NotLoweredError("only a constant step is lowered")
    return part.step or 1
