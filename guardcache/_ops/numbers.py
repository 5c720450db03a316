"""Python's functions of numbers, applied to scalars that the graph computes."""

import cmath
import math
import operator
from typing import Any

from guardcache._ops.registry import define, rule_for
from guardcache._ops.rule import Call, constant, describe, is_number, refuse, stand_in
from guardcache.sir import MetaInfo, Op, Symbol
from guardcache.sir.internal import either, is_array, meta_of

MATH = {
    float: "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees erf erfc exp exp2"
    " expm1 fabs fmod gamma hypot ldexp lgamma log log10 log1p log2 pow radians sin sinh sqrt tan"
    " tanh",
    int: "ceil comb factorial floor gcd isqrt lcm perm trunc",
    bool: "isfinite isinf isnan",
}
_RESULT_TYPES = {getattr(math, name): cls for cls, names in MATH.items() for name in names.split()}
CMATH = "acos acosh asin asinh atan atanh cos cosh exp log log10 rect sin sinh sqrt tan tanh"
_RESULT_TYPES |= {getattr(cmath, name): complex for name in CMATH.split()} | {cmath.phase: float}
_MAX_LISTED = 256  # each item of `tolist()` is a symbol


def _require_scalars(values: tuple[Any, ...]) -> None:
    if not all(is_number(v) or (isinstance(v, Symbol) and not is_array(v)) for v in values):
        refuse("the arguments must be scalars")


def _math(call: Call, /, *args: Any) -> MetaInfo:
    """The type is fixed, whereas any stand-in is outside the domain of some function."""
    _require_scalars(args)
    return MetaInfo.from_number_type(_RESULT_TYPES[call.op.function])


def _round_scalar(call: Call, number: Any, ndigits: Any = None, /) -> MetaInfo:
    _require_scalars((number,))
    constant(ndigits)
    return call.result_or_number()


def _index(call: Call, value: Any, /) -> MetaInfo:
    if isinstance(value, Symbol) and meta_of(value).value is not None:
        return meta_of(value)
    _require_scalars((value,))
    return call.result_or_number()


def _extreme(call: Call, first: Any, second: Any, /, *others: Any) -> MetaInfo:
    """The builtins `min` and `max`, which give one of their arguments."""
    values = (first, second, *others)
    _require_scalars(values)
    metas = [
        MetaInfo.from_number_type(type(each)) if is_number(each) else describe(each)
        for each in stand_in(values)
    ]
    call.example()  # which raises if they cannot be compared
    result = metas[0]
    for meta in metas:
        result = either(result, meta) or refuse("the arguments have too many types")
    return result


def _test(call: Call, value: Any, /) -> MetaInfo:
    _require_scalars((value,))
    return MetaInfo.from_number_type(bool)


for _function in _RESULT_TYPES:
    define(Op(f"{_function.__module__}.{_function.__name__}", _function), _math)
define(Op.of_function(round), _round_scalar, "python.round")
define(Op.of_function(operator.index), _index, "python.index")
define(Op.of_function(operator.not_), _test, "python.not")
define(Op.of_function(bool), _test, "python.bool")
define(Op.of_function(min), _extreme, "python.min")
define(Op.of_function(max), _extreme, "python.max")


@rule_for(methods="tolist")
def _tolist(call: Call, a: Any, /) -> Any:
    shape = call.shape(a)
    item = MetaInfo.from_number_type(type(stand_in(a).item()))
    if not shape:
        return item
    if len(shape) > 1 or call.sizes.at_least(shape[0], _MAX_LISTED + 1):
        refuse(f"only a vector of up to {_MAX_LISTED} items becomes a list")
    return [item] * call.sizes.specialize(shape[0])


@rule_for("isscalar iterable")
def _is_kind(call: Call, value: Any, /) -> MetaInfo:
    return call.result_or_number()
