"""The class of an integer under an `Int` spec."""

import bisect
import operator
from typing import SupportsIndex

from guardcache._specialize.canonical import Form, class_name, form_of
from guardcache._specialize.request import IntClass
from guardcache._specialize.specs import Int


def classify_int(value: SupportsIndex, spec: Int) -> tuple[IntClass, Form]:
    number, divisor = operator.index(value), spec.divisible_by
    is_one = number == 1 if spec.equals_one else None
    is_divisible = None if divisor is None else number % divisor == 0
    form, between = f"{class_name(type(value))} {is_one} {divisor} {is_divisible}", None
    if spec.bounds:
        ends, reached = (None, *spec.bounds, None), bisect.bisect_right(spec.bounds, number)
        between = ends[reached], ends[reached + 1]
        form = f"{form} {form_of(between)}"
    return IntClass(type(value), is_one, is_divisible, between), form
