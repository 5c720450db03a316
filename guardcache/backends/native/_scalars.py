"""Scalars in C variables: their conversions, and those whose class depends on the path."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends.native._code import HIGHEST, Int, product
from guardcache.backends.native._kernel import Kernel
from guardcache.backends.native._memory import in_memory
from guardcache.backends.native._nests import load
from guardcache.backends.native._values import (
    NUMBERS,
    Array,
    DType,
    Either,
    Formula,
    Scalar,
    Selection,
    c_type,
    is_value,
    limits,
    literal,
    range_of,
    term_of,
)


def new_scalar(k: Kernel, cls: type, text: str) -> Scalar:
    """Name an expression that reads no memory."""
    return Scalar(cls, k.code.let(c_type(np.dtype(cls)), text))


def item_of(k: Kernel, array: Array, offset: Int = 0) -> Scalar:
    return Scalar(array.dtype.type, k.code.variable(c_type(array.dtype), load(array, offset)))


def as_value(value: Any) -> Any:
    """An operand as the writer passes it, with a constant made a `Scalar`."""
    return value if is_value(value) else literal(value)


def as_scalar(k: Kernel, value: Any) -> Scalar | Either:
    """A number, or the item of an array without axes."""
    value = in_memory(k, as_value(value))
    if isinstance(value, Array) and not value.shape:
        return item_of(k, value)
    if not isinstance(value, Scalar | Either):
        raise NotLoweredError("an operand is not a scalar")
    return value


def declare(k: Kernel, classes: Sequence[type]) -> Scalar | Either:
    """Variables that `assign` can give a scalar of any of these classes."""
    choices = tuple(Scalar(cls, k.code.variable(c_type(np.dtype(cls)))) for cls in classes)
    return Either(k.code.variable("int"), choices) if len(choices) > 1 else choices[0]


def assign(k: Kernel, target: Scalar | Either, value: Scalar | Either) -> None:
    classes = [each.cls for each in target.choices]
    if not all(each.cls in classes for each in value.choices):
        raise NotLoweredError("the type of a result depends on its value")
    places = [classes.index(each.cls) for each in value.choices]
    for place, each in zip(places, value.choices, strict=True):
        k.code.line(f"{target.choices[place].text} = {each.text};")
    if isinstance(target, Either):
        tag = value.tag if isinstance(value, Either) else ""
        tests = "".join(f"{tag} == {at} ? {place} : " for at, place in enumerate(places[:-1]))
        k.code.line(f"{target.tag} = {tests}{places[-1]};")


def snapshot(k: Kernel, value: Scalar | Either) -> Scalar | Either:
    """A copy in variables that never change."""
    code = k.code
    choices = tuple(replace(c, text=code.variable(c_type(c.dtype), c.text)) for c in value.choices)
    return (
        Either(code.variable("int", value.tag), choices)
        if isinstance(value, Either)
        else choices[0]
    )


def narrowed(k: Kernel, value: Any, classes: Sequence[type]) -> Any:
    """Leave out the choices of a scalar that are known not to hold."""
    if not isinstance(value, Either):
        return value
    kept = [at for at, each in enumerate(value.choices) if each.cls in classes]
    if len(kept) == 1:
        return value.choices[kept[0]]
    tag = " + ".join(f"({value.tag} > {at})" for at in kept[:-1])
    return Either(k.code.let("int", tag), tuple(value.choices[at] for at in kept))


def for_each_class(
    k: Kernel,
    values: Sequence[Scalar | Either],
    classes: Sequence[type],
    compute: Callable[..., Any],
) -> Scalar | Either:
    """Call `compute` with plain scalars, once for each combination of their classes."""
    if not any(isinstance(each, Either) for each in values):
        return compute(*values)  # type: ignore[no-any-return]
    result = declare(k, classes)
    combinations = list(itertools.product(*(enumerate(each.choices) for each in values)))[::-1]
    for number, chosen in enumerate(combinations):
        pairs = zip(values, chosen, strict=True)
        test = " && ".join(f"{x.tag} == {at}" for x, (at, _) in pairs if isinstance(x, Either))
        header = "else " * bool(number) + f"if ({test})" * (chosen is not combinations[-1])
        with k.code.block(header):
            assign(k, result, compute(*(choice for _, choice in chosen)))
    return result


def truth(k: Kernel, value: Any) -> str:
    value = in_memory(k, as_value(value))
    if isinstance(value, Array):
        k.same_size(product(value.shape), 1)
        value = item_of(k, value)
    return cast_scalar(k, as_scalar(k, value), np.dtype(bool)).text


def as_int(k: Kernel, value: Any) -> Int:
    """What `operator.index` gives. A bool is refused, since it means a mask in an index."""
    value = as_scalar(k, value)
    if not all(each.dtype.kind in "iu" for each in value.choices):
        raise NotLoweredError("an index or a size is not an integer")
    return term_of(cast_scalar(k, value, np.dtype(np.int64), is_checked=True))


def conversion(source: DType, target: DType) -> str:
    """The C expression that casts an item as NumPy does."""
    if target.kind == "b":
        return "{0} != 0"
    if source.kind == "c" and target.kind != "c":
        raise NotLoweredError("NumPy warns of a complex value")
    if source.kind == "f" and target.kind in "iu":
        if target == np.uint64:
            raise NotLoweredError("the cast of a negative float depends on the processor")
        return f"({c_type(target)})({'i32' if np.can_cast(target, 'i4') else 'i64'}){{0}}"
    return f"({c_type(target)}){{0}}"


def cast_scalar(
    k: Kernel, value: Scalar | Either, dtype: DType, is_checked: bool = False
) -> Scalar:
    """A Python number must fit an integer dtype, and with `is_checked` so must any scalar."""

    def convert(x: Scalar) -> Scalar:
        if dtype.kind in "iu" and x.dtype.kind in "iuf" and (is_checked or x.cls in NUMBERS):
            _require_fit(k, x, dtype)
        if x.dtype == dtype:
            return replace(x, cls=dtype.type)
        text = f"(f64){x.text}" if x.cls is int and dtype.kind in "fc" else x.text
        result = new_scalar(k, dtype.type, conversion(x.dtype, dtype).format(text))
        if dtype == np.int64 and x.dtype.kind in "biu" and range_of(x)[1] <= HIGHEST:
            return replace(result, term=term_of(x))
        return result

    result = for_each_class(k, [value], [dtype.type], convert)
    assert isinstance(result, Scalar)
    return result


def _require_fit(k: Kernel, value: Scalar, dtype: DType) -> None:
    low, high = limits(dtype)
    if value.dtype.kind == "f":
        k.require(
            f"{value.text} > {float(low - 1).hex()} && {value.text} < {float(high + 1).hex()}"
        )
        return
    if isinstance(value.term, int) and not low <= value.term <= high:
        raise NotLoweredError(f"an int is out of the range of {dtype}")
    if range_of(value)[0] < low:
        k.require(f"{value.text} >= {low}")
    if range_of(value)[1] > high:
        k.require(f"{value.text} <= {high}")


def cast(k: Kernel, value: Any, dtype: DType, is_checked: bool = False) -> Scalar | Array | Formula:
    """The value itself, if it has this dtype."""
    value = as_value(value)
    if isinstance(value, Scalar | Either):
        return cast_scalar(k, value, dtype, is_checked)
    if isinstance(value, Selection):
        value = in_memory(k, value)
    if value.dtype == dtype:
        return value  # type: ignore[no-any-return]
    return Formula(dtype, value.shape, conversion(value.dtype, dtype), (value,))
