"""Python's own arithmetic. Where it would raise or outgrow 64 bits, Python takes over."""

import functools
import math
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache._ops.lowering import NotLoweredError, lowering_for
from guardcache.backends.native._code import HIGHEST, LOWEST, Int, Term, bounds, least, most
from guardcache.backends.native._kernel import Kernel, classes_of
from guardcache.backends.native._memory import array_of
from guardcache.backends.native._scalars import (
    as_scalar,
    as_value,
    assign,
    cast_scalar,
    declare,
    for_each_class,
    item_of,
    new_scalar,
    truth,
)
from guardcache.backends.native._ufuncs import apply
from guardcache.backends.native._values import NUMBERS, Either, Scalar, range_of, scalar_of, term_of

_EXACT = 2**53  # the ints that a float holds
_RINGS = {"add": "add", "subtract": "sub", "multiply": "mul"}
_DIVISIONS = ("divide", "floor_divide", "remainder")
# CPython leaves these to the C library, and only checks their results.
_LIBRARY = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh erf erfc exp exp2 expm1 fabs"
    " fmod log log10 log1p log2 pow sin sinh sqrt tan tanh"
)


def on_scalars(k: Kernel, function: Any, ufunc: np.ufunc, *values: Scalar) -> Scalar:
    """`function` is a ufunc or an operator, whose result on examples tells whose rules apply."""
    kinds: set[str] = {each.dtype.kind for each in values}
    examples = [each.cls(1) if each.constant is None else each.constant for each in values]
    try:
        with np.errstate(all="ignore"):
            cls = type(function(*examples))
    except (ArithmeticError, TypeError, ValueError):
        raise NotLoweredError("it raises") from None
    if "c" in kinds and ufunc.__name__.startswith(("less", "greater")):
        raise NotLoweredError("complex scalars are not ordered as arrays are")
    if cls not in NUMBERS:
        result = apply(k, ufunc, *values, is_operator=function is not ufunc)
        if result.cls is not cls:
            raise NotLoweredError("the operator and the ufunc have different dtypes")
        return result  # type: ignore[no-any-return]
    if cls is int or (cls is bool and kinds <= {"b", "i"}):
        return replace(_on_ints(k, ufunc, cls, *map(term_of, values)), cls=cls)
    return replace(_on_floats(k, ufunc, cls, kinds, *values), cls=cls)


def _on_ints(k: Kernel, ufunc: np.ufunc, cls: type, a: Int, b: Int = 0) -> Scalar:
    name = ufunc.__name__
    if name in _RINGS:
        exact = getattr(operator, _RINGS[name])(a, b)
        low, high = bounds(exact)
        if LOWEST < low <= high <= HIGHEST and abs(getattr(exact, "offset", 0)) < _EXACT:
            return scalar_of(k.code.named(exact))
        result = k.code.variable("i64")
        k.leave_if(f"__builtin_{_RINGS[name]}_overflow((i64){a}, (i64){b}, &{result})")
        return Scalar(int, result)
    if name == "negative":
        return _on_ints(k, np.subtract, int, 0, a)
    if name == "power" and isinstance(b, int) and 0 <= b <= 8:
        power: Int = 1
        for _ in range(b):
            power = term_of(_on_ints(k, np.multiply, int, power, a))
        return scalar_of(power)
    if name in ("power", "left_shift", "right_shift"):
        k.require_between(b, 0, HIGHEST)
    if name == "power":
        k.require(f"__builtin_fabs(pow({a}, {b})) < 0x1p62")
    elif name == "left_shift":
        k.require(f"{b} < 63 && (i64)((u64){a} << {b}) >> {b} == {a}")
    elif name == "absolute" or name in _DIVISIONS:
        k.require_between(a, LOWEST + 1, HIGHEST)
        k.require(f"{b} != 0" if name in _DIVISIONS else "1")
    value: Scalar = apply(k, ufunc, *(scalar_of(x, np.int64) for x in (a, b)[: ufunc.nin]))
    (low, high), (lowest_b, highest_b) = bounds(a), bounds(b)
    if name == "remainder" and lowest_b >= 0:
        return scalar_of(Term(value.text, 0, max(highest_b - 1, 0)))
    if name in ("floor_divide", "right_shift") and min(low, lowest_b) >= 0:
        divisor = max(lowest_b, 1) if name == "floor_divide" else 1
        return scalar_of(Term(value.text, 0, high // divisor))
    return value


def _on_floats(k: Kernel, ufunc: np.ufunc, cls: type, kinds: set[str], *values: Scalar) -> Scalar:
    name, dtype = ufunc.__name__, np.dtype(complex if "c" in kinds else float)
    for each in values:
        if each.dtype.kind == "i" and (cls is bool or not kinds & {"f", "c"}):
            k.require_between(term_of(each), -_EXACT, _EXACT)  # Python would not round it first
    exponent = values[-1].constant
    floats = [replace(cast_scalar(k, each, dtype), constant=each.constant) for each in values]
    if name in _DIVISIONS:
        k.require(f"{floats[1].text} != 0")
    if cls is complex and name == "divide":
        result = new_scalar(k, cls, f"complex_quotient({floats[0].text}, {floats[1].text})")
    elif cls is complex and name == "power":
        if exponent != 2 or dtype.kind != "c":
            raise NotLoweredError("Python has its own complex powers")
        result = apply(k, np.multiply, floats[0], floats[0], is_operator=True)
    else:
        result = apply(k, ufunc, *floats, is_operator=True)
    if dtype.kind == "f" and name == "power":
        _require_no_error(k, result, [each.text for each in floats])
    elif dtype.kind == "c" and name in ("absolute", "divide", "power"):
        k.require(f"{result.text} - {result.text} == 0")  # it is finite
    return result


@lowering_for(" ".join(f"math.{name}" for name in _LIBRARY.split()), "native")
def _math(k: Kernel, args: Any) -> Scalar:
    name = k.statement.primitive.name.removeprefix("math.")
    count = 1 + (name in ("atan2", "copysign", "fmod", "pow"))
    if len(args) != count:
        raise NotLoweredError("only the plain call is lowered")
    texts = [cast_scalar(k, as_scalar(k, each), np.dtype(float)).text for each in args]
    if name in ("sqrt", "fabs", "copysign"):
        name = f"__builtin_{name}"
    else:
        k.definitions[f"double {name}({', '.join(['double'] * count)});"] = name
    result = new_scalar(k, float, f"{name}({', '.join(texts)})")
    _require_no_error(k, result, texts)
    return result


def _require_no_error(k: Kernel, result: Scalar, operands: list[str]) -> None:
    """Python raises for a NaN from numbers, and for an infinity from finite ones."""
    x, y = operands[0], operands[-1]
    is_passed_on = f"{x} != {x} || {y} != {y} || ({result.text} == {result.text} && {x} - {x} != 0)"
    k.require(f"__builtin_isfinite({result.text}) || {is_passed_on}")


def _converted(k: Kernel, value: Any, cls: type, rounding: Any = None) -> Scalar | Either:
    def convert(x: Scalar) -> Scalar:
        if rounding and x.dtype.kind == "f":
            x = apply(k, rounding, x)
        return replace(cast_scalar(k, x, np.dtype(cls), is_checked=True), cls=cls, constant=None)

    return for_each_class(k, [as_scalar(k, value)], [cls], convert)


@lowering_for("python.int python.float python.index", "native")
def _conversion(k: Kernel, value: Any) -> Scalar | Either:
    return _converted(k, value, k.result.python_type)


@lowering_for("python.complex", "native")
def _complex(k: Kernel, real: Any = None, imag: Any = 0) -> Scalar:
    x, y = (cast_scalar(k, as_scalar(k, each), np.dtype(float)).text for each in (real, imag))
    return new_scalar(k, complex, f"__builtin_complex({x}, {y})")


@lowering_for("item", "native")
def _item(k: Kernel, a: Any) -> Scalar | Either:
    value = item_of(k, array_of(k, a)) if a.shape else a
    return _converted(k, value, k.result.python_type)


@lowering_for("math.floor math.ceil math.trunc", "native")
def _to_integer(k: Kernel, args: Any) -> Scalar | Either:
    function = k.statement.op.function
    for each in as_scalar(k, args[0]).choices:
        if not issubclass(each.cls, int | float):
            if function is math.trunc:
                raise NotLoweredError("NumPy's scalars have no `__trunc__`")
            if each.dtype.kind in "iu" and range_of(each)[1] > _EXACT:  # they go through a float
                k.require(f"{each.text} <= {_EXACT} && (f64){each.text} > -{_EXACT}")
    return _converted(k, args[0], int, getattr(np, function.__name__))


@lowering_for("python.round", "native")
def _round(k: Kernel, number: Any) -> Scalar | Either:
    return _converted(k, number, int, np.rint)


@lowering_for("math.isfinite math.isinf math.isnan", "native")
def _classify(k: Kernel, args: Any) -> Scalar:
    value = cast_scalar(k, as_scalar(k, args[0]), np.dtype(float))
    return replace(apply(k, getattr(np, k.statement.op.function.__name__), value), cls=bool)  # type: ignore[no-any-return]


@lowering_for("python.bool python.not python.not_", "native")
def _test(k: Kernel, value: Any) -> Scalar:
    return new_scalar(k, bool, "!" * (k.statement.op.function is not bool) + truth(k, value))


@lowering_for("python.min python.max", "native")
def _extreme(k: Kernel, first: Any, second: Any, others: Any) -> Scalar | Either:
    is_min, classes = k.statement.op.function is min, classes_of(k.result)
    comparison = (operator.lt, np.less) if is_min else (operator.gt, np.greater)

    def better(best: Scalar, other: Scalar) -> Scalar | Either:
        if best.cls is other.cls is int:
            return scalar_of(
                k.code.named((least if is_min else most)(term_of(best), term_of(other)))
            )
        wins = on_scalars(k, *comparison, other, best).text
        if best.cls is other.cls:
            return new_scalar(k, best.cls, f"{wins} ? {other.text} : {best.text}")
        result = declare(k, [best.cls, other.cls])
        assign(k, result, best)
        with k.code.block(f"if ({wins})"):
            assign(k, result, other)
        return result

    values = [as_scalar(k, each) for each in (first, second, *others)]
    return functools.reduce(lambda *pair: for_each_class(k, pair, classes, better), values)


@lowering_for("constant", "native")
def _constant(k: Kernel, value: Any) -> Any:
    return None if value is None else as_value(value)
