"""Item-by-item operations with NumPy's meaning, on arrays and on scalars."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from guardcache._ops.lowering import NotLoweredError
from guardcache.backends.native._code import Int
from guardcache.backends.native._kernel import Kernel
from guardcache.backends.native._memory import in_memory, long_axes
from guardcache.backends.native._nests import run_loop
from guardcache.backends.native._scalars import as_value, cast, new_scalar
from guardcache.backends.native._values import (
    DType,
    Either,
    Formula,
    Operand,
    Scalar,
    Selection,
    Shape,
    c_type,
    is_pending,
)

_MAX_WEIGHT = 120  # operations in one formula
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_INSTRUCTIONS = ("fabs", "sqrt", "floor", "ceil", "trunc", "rint")
# By ufunc, the kinds of dtype and their C expression. `$` is the C type, and `#` is the suffix of
# the compiler's functions for it. All other cases call NumPy's own loop.
_EXPRESSIONS: dict[str, dict[str, str]] = {
    "add": {"b": "{0} | {1}", "iufc": "{0} + {1}"},
    "subtract": {"iufc": "{0} - {1}"},
    "multiply": {"b": "{0} & {1}", "iuf": "{0} * {1}", "c": "product_$({0}, {1})"},
    "square": {"iuf": "{0} * {0}", "c": "product_$({0}, {0})"},
    "divide": {"f": "{0} / {1}"},
    "reciprocal": {"f": "1 / {0}"},
    "floor_divide": {"i": "quotient({0}, {1})", "u": "{1} ? {0} / {1} : 0"},
    "remainder": {"i": "modulo({0}, {1})", "u": "{1} ? {0} % {1} : 0"},
    "power": {"iu": "integer_power({0}, {1})"},
    "negative": {"iufc": "-{0}"},
    "positive": {"iufc": "+{0}"},
    "conjugate": {"iuf": "+{0}", "c": "~{0}"},
    "absolute": {"bu": "+{0}", "i": "{0} < 0 ? -{0} : {0}", "f": "__builtin_fabs#({0})"},
    "sign": {"iu": "({0} > 0) - ({0} < 0)", "f": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0} == 0 ? 0 : {0}"},
    "copysign": {"f": "__builtin_copysign#({0}, {1})"},
    "maximum": {"biu": "{0} > {1} ? {0} : {1}", "f": "({0} > {1}) | ({0} != {0}) ? {0} : {1}"},
    "minimum": {"biu": "{0} < {1} ? {0} : {1}", "f": "({0} < {1}) | ({0} != {0}) ? {0} : {1}"},
    "equal": {"biufc": "{0} == {1}"},
    "not_equal": {"biufc": "{0} != {1}"},
    "logical_and": {"biufc": "({0} != 0) & ({1} != 0)"},
    "logical_or": {"biufc": "({0} != 0) | ({1} != 0)"},
    "logical_xor": {"biufc": "({0} != 0) ^ ({1} != 0)"},
    "logical_not": {"biufc": "{0} == 0"},
    "bitwise_and": {"biu": "{0} & {1}"},
    "bitwise_or": {"biu": "{0} | {1}"},
    "bitwise_xor": {"biu": "{0} ^ {1}"},
    "invert": {"b": "!{0}", "iu": "~{0}"},
    "left_shift": {"iu": "(u64){1} < 8 * sizeof($) ? ($)((u64){0} << {1}) : 0"},
    "right_shift": {
        "i": "{0} >> ((u64){1} < 8 * sizeof($) ? {1} : 8 * sizeof($) - 1)",
        "u": "{1} < 8 * sizeof($) ? {0} >> {1} : 0",
    },
    "isnan": {"biufc": "{0} != {0}"},
    "isinf": {"f": "__builtin_fabs#({0}) == __builtin_inf#()"},
    "isfinite": {"f": "__builtin_fabs#({0}) < __builtin_inf#()"},
    **{name: {"biuf": f"{{0}} {sign} {{1}}"} for name, sign in _COMPARISONS.items()},
    **{name: {"f": f"__builtin_{name}#({{0}})"} for name in _INSTRUCTIONS},
}
# The operators of scalars do not go through the ufuncs, and some of them round differently.
_ON_SCALARS = {
    "power": {"f": "pow#({0}, {1})"},
    "absolute": {"c": "hypot#(__real__ {0}, __imag__ {0})"},
    "multiply": _EXPRESSIONS["multiply"],
}


@functools.cache
def _fuses_products() -> bool:
    """Whether NumPy's loop for complex products rounds once where C would round twice."""
    z = np.full(16, complex(1 + 2**-30, 1))
    return bool((z * z)[0].real != 2**-29)


def expression(name: str, dtype: DType, is_operator: bool = False) -> str | None:
    own = _ON_SCALARS.get(name, {}) if is_operator else {}
    for kinds, text in (*own.items(), *_EXPRESSIONS.get(name, {}).items()):
        if dtype.kind in kinds:
            if text.startswith("product") and not is_operator and _fuses_products():
                text = f"fused_{text}"
            return text.replace("$", c_type(dtype)).replace("#", "f" * (dtype.char in "fF"))
    return None


def weak_type(value: Any) -> Any:
    """What stands for an operand in promotion."""
    is_weak = isinstance(value, Scalar) and value.cls in (int, float, complex)
    return value.cls if is_weak else value.dtype


def loop_dtypes(ufunc: np.ufunc, operands: Sequence[Any]) -> tuple[DType, ...]:
    choices = [each.choices if isinstance(each, Either) else [each] for each in operands]
    try:
        found = {
            ufunc.resolve_dtypes((*map(weak_type, chosen), None))
            for chosen in itertools.product(*choices)
        }
    except TypeError:
        raise NotLoweredError("NumPy has no loop for these dtypes") from None
    if len(found) > 1:
        raise NotLoweredError("the dtype depends on the path")
    return found.pop()


def apply(k: Kernel, ufunc: np.ufunc, *operands: Any, is_operator: bool = False) -> Any:
    """The ufunc's result. `is_operator` asks for the meaning of Python's operator on scalars."""
    values = [as_value(each) for each in operands]
    *inputs, output = dtypes = loop_dtypes(ufunc, values)
    name = ufunc.__name__
    how = expression(name, inputs[0], is_operator) if len(set(inputs)) == 1 else None
    if name == "power" and output.kind in "iu":
        if not isinstance(values[1], Scalar | Either):
            raise NotLoweredError("a negative exponent would raise")
        k.require(f"{cast(k, values[1], inputs[1]).text} >= 0")  # type: ignore[union-attr]
    elif name == "power" and is_operator and output == np.float64:
        exponent = getattr(values[1], "constant", None)
        how = {2: "pow_two({0})", 0.5: "pow_half({0})"}.get(exponent, how)  # type: ignore[arg-type]
    if how is None:
        return combine(k, k.inner_loop(ufunc, dtypes), values, dtypes, is_loop=True)
    return combine(k, how, values, dtypes)


def combine(
    k: Kernel, how: str, values: Sequence[Any], dtypes: Sequence[DType], is_loop: bool = False
) -> Any:
    """Broadcast the values into a formula. `dtypes` are theirs and then the result's."""
    *inputs, output = dtypes
    arrays = [each for each in values if not isinstance(each, Scalar | Either)]
    masks = {
        each.mask if isinstance(each, Selection) and not each.stored else None for each in arrays
    }
    # NumPy's loops are too slow to run on the items that a mask leaves out.
    if len(masks) == 1 and (mask := masks.pop()) and not is_loop:
        sources = [each.source if isinstance(each, Selection) else each for each in values]
        return Selection(combine(k, how, sources, dtypes), mask)
    values = [in_memory(k, each) if isinstance(each, Selection) else each for each in values]
    shape = broadcast(k, [each.shape for each in values])
    for each in filter(is_pending, values):
        if long_axes(each.shape) < long_axes(shape) or each.weight > _MAX_WEIGHT:
            in_memory(k, each)
    operands = tuple(cast(k, *pair) for pair in zip(values, inputs, strict=True))
    if arrays:
        return Formula(output, shape, how, operands, is_loop)
    return _on_scalars(k, how, operands, output, is_loop)


def _on_scalars(k: Kernel, how: str, operands: Any, dtype: DType, is_loop: bool) -> Scalar:
    if not is_loop:
        return new_scalar(k, dtype.type, how.format(*(each.text for each in operands)))
    dtypes = [*(each.dtype for each in operands), dtype]
    # NumPy takes other paths, which round differently, for operands that lie close together.
    buffers = [k.code.buffer(c_type(each), 16) for each in dtypes]
    for buffer, operand in zip(buffers, operands, strict=False):
        k.code.line(f"{buffer}[0] = {operand.text};")
    k.code.line(run_loop(how, buffers, [1], [0] * len(operands) + [dtype.itemsize]))
    return Scalar(dtype.type, k.code.variable(c_type(dtype), f"{buffers[-1]}[0]"))


def broadcast(k: Kernel, shapes: Sequence[Shape]) -> Shape:
    """A size that only the run knows must equal the others. If it is 1 instead, NumPy goes on."""
    result: list[Int] = []
    for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        long = [size for size in sizes if size != 1]
        result.insert(0, functools.reduce(k.same_size, long) if long else 1)
    return tuple(result)


def fit_into(k: Kernel, value: Operand, shape: Shape) -> Operand:
    """Check that `value` can be broadcast to `shape`."""
    if len(value.shape) > len(shape):
        raise NotLoweredError("the value has more axes than its target")
    for size, wanted in zip(value.shape[::-1], shape[::-1], strict=False):
        if size != 1:
            k.same_size(size, wanted)
    return in_memory(k, value) if long_axes(value.shape) < long_axes(shape) else value


def select(k: Kernel, condition: Any, x: Any, y: Any, dtype: DType) -> Any:
    values = [as_value(each) for each in (condition, x, y)]
    return combine(k, "{0} ? {1} : {2}", values, [np.dtype(bool), dtype, dtype, dtype])
