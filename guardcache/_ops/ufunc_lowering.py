"""Lowers ufuncs to a tensor framework, in the dtypes of the loop that NumPy would pick."""

from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache._ops.lowering import Builder, NotLoweredError, native
from guardcache.sir import Symbol, ValueKind
from guardcache.sir.internal import meta_of

# A target that has one of these functions gives NumPy's values for real operands, NaNs included.
LOWERED_UFUNCS = (
    "add subtract multiply divide floor_divide remainder power bitwise_and bitwise_or bitwise_xor"
    " matmul negative positive invert equal not_equal less less_equal greater greater_equal"
    " absolute arccos arccosh arcsin arcsinh arctan arctan2 arctanh ceil copysign cos cosh exp"
    " expm1 floor hypot isfinite isinf isnan log log10 log1p log2 logical_and logical_not"
    " logical_or logical_xor maximum minimum reciprocal rint sign sin sinh sqrt square tan tanh"
    " trunc"
)

# Elsewhere frameworks differ from NumPy on branch cuts and in how complex numbers are ordered.
_ON_COMPLEX = "add subtract multiply divide negative positive square absolute exp equal not_equal"
_ON_BOOLEANS = {
    "add": "logical_or",
    "maximum": "logical_or",
    "multiply": "logical_and",
    "minimum": "logical_and",
}
_MAX_MULTIPLIED_POWER = 4


def lower_ufunc(build: Builder, x: Any = None, x1: Any = None, x2: Any = None) -> Symbol:
    ufunc = build.primitive.ufunc
    operands = (x,) if ufunc.nin == 1 else (x1, x2)
    dtypes = ufunc.resolve_dtypes((*map(_promotes_as, operands), None))[:-1]
    name, dtype = ufunc.__name__, dtypes[0]
    if dtype.kind == "c" and name not in (*_ON_COMPLEX.split(), "matmul"):
        raise NotLoweredError(f"frameworks define {name} differently for complex numbers")
    if name == "power":
        return _power(build, dtype, *operands)
    if name.startswith("logical_"):
        dtypes = [np.dtype(bool)] * ufunc.nin
    if len({native(each) for each in dtypes}) > 1:  # frameworks would round both to floats
        raise NotLoweredError("only NumPy compares int64 with uint64 exactly")
    tensors = list(map(build.tensor, operands, dtypes))
    if name in _COMPOSED:
        return _COMPOSED[name](build, name, dtype, *tensors)
    return call_ufunc(build, name, dtype, *tensors)


def call_ufunc(build: Builder, name: str, dtype: np.dtype[Any], *tensors: Symbol) -> Symbol:
    return build.call(_ON_BOOLEANS.get(name, name) if dtype.kind == "b" else name, *tensors)


def _promotes_as(operand: Any) -> Any:
    """A dtype, or for a Python number its type, which yields to the dtype of an array."""
    if isinstance(operand, Symbol):
        meta = meta_of(operand)
        is_weak = meta.kind is ValueKind.NUMBER and meta.python_type is not bool
        return meta.python_type if is_weak else meta.dtype
    if type(operand) in (int, float, complex):
        return type(operand)
    if not isinstance(operand, bool | np.generic):
        raise NotLoweredError("an operand is a sequence")
    return np.asarray(operand).dtype


def _power(build: Builder, dtype: np.dtype[Any], base: Any, exponent: Any) -> Symbol:
    result = tensor = build.tensor(base, dtype)
    if type(exponent) in (int, float) and exponent in range(1, _MAX_MULTIPLIED_POWER + 1):
        for _ in range(int(exponent) - 1):
            result = build.call("multiply", result, tensor)
        return result
    if dtype.kind != "f":
        raise NotLoweredError("NumPy checks the sign of an integer exponent")
    if type(exponent) is float and exponent == 0.5:
        return build.call("sqrt", tensor)
    return build.call("power", tensor, build.tensor(exponent, dtype))


def _floor_division(
    build: Builder, name: str, dtype: np.dtype[Any], a: Symbol, b: Symbol
) -> Symbol:
    if dtype.kind == "f":
        return build.call(f"float_{name}", a, b)
    # The processor traps on a divisor of 0, and on the lowest integer divided by -1.
    zero, one = build.tensor(0, dtype), build.tensor(1, dtype)
    traps = build.call("equal", b, zero)
    if dtype.kind == "i":
        traps = build.call("logical_or", traps, build.call("equal", b, build.tensor(-1, dtype)))
    result = build.call(name, a, build.call("where", traps, one, b))
    if name == "remainder":
        return result
    return build.call("where", traps, build.call("multiply", a, b), result)


def _rounding(build: Builder, name: str, dtype: np.dtype[Any], a: Symbol) -> Symbol:
    return build.call(name, a) if dtype.kind == "f" else a


def _reciprocal(build: Builder, name: str, dtype: np.dtype[Any], a: Symbol) -> Symbol:
    if dtype.kind != "f":
        raise NotLoweredError("frameworks have no reciprocal of integers")
    return build.call("divide", build.tensor(1, dtype), a)


def _sign(build: Builder, name: str, dtype: np.dtype[Any], a: Symbol) -> Symbol:
    sign = build.call("sign", a)
    return build.call("where", build.call("isnan", a), a, sign) if dtype.kind == "f" else sign


_COMPOSED: dict[str, Callable[..., Symbol]] = {
    "floor_divide": _floor_division,
    "remainder": _floor_division,
    **dict.fromkeys(("ceil", "floor", "rint", "trunc"), _rounding),
    "positive": lambda build, name, dtype, a: a,
    "square": lambda build, name, dtype, a: build.call("multiply", a, a),
    "reciprocal": _reciprocal,
    "sign": _sign,
}
