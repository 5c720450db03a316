"""The class of an array or a tensor under an `Array` spec."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from guardcache._inspect.packages import package_of
from guardcache._inspect.sourced import Sourced
from guardcache._specialize.canonical import Form, class_name, form_of, join
from guardcache._specialize.integers import classify_int
from guardcache._specialize.request import ArrayClass, AxisClass
from guardcache._specialize.specs import IGNORABLE, Array, Int
from guardcache.core import ArrayClassGuard, ExprNodeBase, GuardBase
from guardcache.core.tensors.arrays import ArrayReading, reading_of

_ANY_NUMBER = {"shape": (0, sys.maxsize), "strides": (-sys.maxsize - 1, sys.maxsize)}


def classify_array(
    found: Sourced, spec: Array, takes_foreign: bool
) -> tuple[ArrayClass, GuardBase, Form] | None:
    """The description, guard and form of the class; None if the value is no array or tensor."""
    array = _read(found, spec, takes_foreign)
    if array is None:
        return None
    sizes = _Axes(found.source, "shape", array, spec.shape)
    steps = _Axes(found.source, "strides", array, spec.strides)
    guard = ArrayClassGuard(
        array,
        sizes.ranges,
        spec.align,
        strides=steps.ranges,
        tests=sizes.tests + steps.tests,
        ignore=spec.ignore,
    )
    facts: dict[str, Any] = {
        name: None if name in spec.ignore else getattr(array, name) for name in IGNORABLE
    }
    aligned = None
    if spec.align:
        aligned = array.address is not None and array.address % spec.align == 0
    described = ArrayClass(
        dtype=array.dtype, shape=sizes.classes, strides=steps.classes, aligned=aligned, **facts
    )
    facts["type"] = facts["type"] and class_name(array.type)
    dtype = form_of(array.dtype) if isinstance(array.dtype, np.dtype) else str(array.dtype)
    rest = f"{facts} {spec.align} {aligned} {array.traits}"
    return described, guard, join("array", [dtype, sizes.form, steps.form, rest])


def reject_unusable_array(found: Sourced) -> None:
    value, expr = found
    is_from_jax = package_of(type(value)) in ("jax", "jaxlib")
    if is_from_jax and isinstance(value, sys.modules["jax"].Array):
        raise TypeError(
            f"{expr} is a JAX array without plain data: it was deleted, is being traced, or "
            "holds random keys"
        )


def _read(found: Sourced, spec: Array, takes_foreign: bool) -> ArrayReading | None:
    with_address = spec.align is not None
    array = reading_of(found.value, with_address, takes_foreign=False)
    if array is not None or not takes_foreign:
        return array
    reject_unusable_array(found)
    try:
        return reading_of(found.value, with_address)
    except Exception as error:  # whatever its exporter raises
        raise TypeError(
            f"{found.source} is a {type(found.value).__name__} that cannot be read as an array: "
            f"{type(error).__name__}: {error}"
        ) from error


class _Axes:
    """The sizes or the strides of an array, under the rules that its spec has for them."""

    def __init__(
        self,
        expr: ExprNodeBase,
        what: str,
        array: ArrayReading,
        rules: str | Int | Sequence[str | Int] | None,
    ) -> None:
        self.classes: tuple[AxisClass, ...] | None = None
        self.ranges: list[tuple[int, int]] | None = None
        self.tests: list[tuple[str, int, bool, int | None, Sequence[int]]] = []
        self.form: Form = "any"
        if rules is None or rules == "any":
            return
        numbers = getattr(array, what)
        if numbers is None:
            lack = "no fixed shape" if what == "shape" else "no strides in whole items"
            raise ValueError(f"{expr} has {lack}, which its spec needs: it is {array.layout}")
        if isinstance(rules, str | Int):
            rules = ["any" if rules == "rank" else rules] * len(numbers)
        if len(rules) != len(numbers):
            raise ValueError(
                f"{expr} has {len(numbers)} axes, but its spec has rules for {len(rules)}"
            )
        classes: list[AxisClass] = []
        forms: list[Form] = []
        self.ranges = []
        for axis, (number, rule) in enumerate(zip(numbers, rules, strict=True)):
            low, high = _ANY_NUMBER[what]
            described: AxisClass = None
            form = None
            if isinstance(rule, Int):
                described, form = classify_int(number, rule)
                self.tests.append((what, axis, rule.equals_one, rule.divisible_by, rule.bounds))
            elif rule == "pow2":
                low, high = _bucket_of(number)
                described = range(low, high + 1)
            elif rule == "exact":
                described = low = high = number
            self.ranges.append((low, high))
            classes.append(described)
            forms.append(f"{low} {high} {form}")
        self.classes, self.form = tuple(classes), join(what, forms)


def _bucket_of(number: int) -> tuple[int, int]:
    """The least and the greatest number whose magnitude rounds up to the same power of two."""
    if number < 0:
        low, high = _bucket_of(-number)
        return -high, -low
    power = number and 1 << (number - 1).bit_length()
    return number and power // 2 + 1, min(power, sys.maxsize)
