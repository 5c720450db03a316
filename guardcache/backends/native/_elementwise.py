"""The lowerings of ufuncs, operators and other functions that work item by item."""

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache._ops.lowering import NotLoweredError, lowering_for
from guardcache._ops.registry import PRIMITIVES
from guardcache.backends.native._kernel import Kernel, classes_of
from guardcache.backends.native._memory import array_of, in_memory, store
from guardcache.backends.native._numbers import on_scalars
from guardcache.backends.native._scalars import (
    as_scalar,
    as_value,
    cast,
    for_each_class,
    new_scalar,
)
from guardcache.backends.native._ufuncs import apply, fit_into, select
from guardcache.backends.native._values import Array, Either, Scalar, c_type

_UFUNCS = [
    name
    for name, each in PRIMITIVES.items()
    if each.ufunc and each.ufunc.nout == 1 and not each.ufunc.signature and "." not in name
]
_SHORTCUTS = {2: np.square, 0.5: np.sqrt, -1: np.reciprocal}  # that `array ** number` takes


@lowering_for(" ".join(_UFUNCS), "native")
def _ufunc(k: Kernel, out: Any, x: Any = None, x1: Any = None, x2: Any = None) -> Any:
    function, ufunc = k.statement.op.function, k.statement.primitive.ufunc
    values = [as_value(each) for each in ([x] if ufunc.nin == 1 else [x1, x2])]
    if out is None and all(isinstance(each, Scalar | Either) for each in values):
        compute = functools.partial(on_scalars, k, function, ufunc)
        return for_each_class(k, values, classes_of(k.result), compute)
    if function in (operator.pow, operator.ipow) and isinstance(values[1], Scalar):
        exponent = values[1].constant
        is_plain = type(exponent) is int or (type(exponent) is float and exponent == 0.5)
        if is_plain and exponent in _SHORTCUTS and (exponent == 2 or x1.dtype.kind in "fc"):
            ufunc, values = _SHORTCUTS[exponent], values[:1]
        elif exponent == 2 and type(exponent) is float and x1.dtype.kind == "f":
            ufunc, values = np.square, values[:1]
    return _into(k, out, apply(k, ufunc, *values))


@lowering_for("divmod", "native")
def _divmod(k: Kernel, x1: Any, x2: Any) -> list[Scalar]:
    values = as_value(x1), as_value(x2)
    if k.statement.op.function is not divmod or not all(type(each) is Scalar for each in values):
        raise NotLoweredError("only the builtin on scalars is lowered")
    parts = (operator.floordiv, np.floor_divide), (operator.mod, np.remainder)
    return [on_scalars(k, *each, *values) for each in parts]


def _into(k: Kernel, out: Any, value: Any) -> Any:
    if out is None:
        return value
    target = array_of(k, out)
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise NotLoweredError("the result does not fit the dtype of its target")
    store(k, target, fit_into(k, cast(k, value, target.dtype), target.shape))
    return target


def _outer(k: Kernel, ufunc: np.ufunc, a: Array, b: Array) -> Any:
    return apply(k, ufunc, a.with_axes([*range(len(a.shape)), *[None] * len(b.shape)]), b)


@lowering_for(" ".join(f"{n}.outer" for n in _UFUNCS if f"{n}.outer" in PRIMITIVES), "native")
def _ufunc_outer(k: Kernel, a: Any, b: Any) -> Any:
    return _outer(k, k.statement.op.function.__self__, array_of(k, a), array_of(k, b))  # type: ignore[attr-defined]


@lowering_for("outer", "native")
def _outer_product(k: Kernel, a: Any, b: Any) -> Any:
    a, b = array_of(k, a), array_of(k, b)
    if len(a.shape) != 1 or len(b.shape) != 1:
        raise NotLoweredError("an operand is not a vector")
    return _outer(k, np.multiply, a, b)


@lowering_for("where", "native")
def _where(k: Kernel, condition: Any, x: Any, y: Any) -> Any:
    if x is None:
        raise NotLoweredError("only the plain call is lowered")
    return select(k, condition, x, y, k.result.dtype)


@lowering_for("clip", "native")
def _clip(k: Kernel, a: Any, min: Any, max: Any, out: Any) -> Any:
    if isinstance(as_value(a), Scalar | Either) or a.dtype.kind not in "iuf":
        raise NotLoweredError("only arrays of real numbers are lowered")
    value = apply(k, np.positive, a)
    for ufunc, bound in ((np.maximum, min), (np.minimum, max)):
        value = value if bound is None else apply(k, ufunc, bound, value)
    return _into(k, out, value)


@lowering_for("round", "native")
def _round(k: Kernel, a: Any) -> Any:
    if k.result.dtype.kind != "f":
        raise NotLoweredError("only floats are lowered")
    return apply(k, np.rint, a)


@lowering_for("conj", "native")
def _conjugate(k: Kernel, a: Any) -> Any:
    if k.result.dtype.kind != "c":
        raise NotLoweredError("the result may be the array itself")
    return (
        replace(result, cls=k.result.python_type)
        if isinstance(result := apply(k, np.conjugate, a), Scalar)
        else result
    )


@lowering_for("real imag", "native")
def _complex_part(k: Kernel, a: Any) -> Any:
    name, a = k.statement.primitive.name, in_memory(k, as_value(a))

    def of_scalar(x: Scalar) -> Scalar:
        return new_scalar(k, type(getattr(x.cls(1), name)), f"__{name}__ {x.text}")

    if not isinstance(a, Array):
        return for_each_class(k, [as_scalar(k, a)], classes_of(k.result), of_scalar)
    if a.dtype.kind != "c":
        raise NotLoweredError("the array is not complex")
    ctype = f"{c_type(k.result.dtype)} *"
    data = k.code.let(ctype, f"({ctype}){a.data} + {int(name == 'imag')}")
    return replace(a.view(a.shape, [2 * step for step in a.strides], data), dtype=k.result.dtype)
