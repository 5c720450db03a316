"""Rules for the NumPy functions that ask about shapes and dtypes, and so make no statement."""

from collections.abc import Callable

import numpy as np

from guardcache.executor import arrays, attributes, operators
from guardcache.executor.errors import Unsupported
from guardcache.executor.trace import Trace
from guardcache.executor.variables import GraphValue, Variable
from guardcache.sir import ValueKind


def _attribute_rule(function: Callable[..., object], name: str) -> Callable[..., Variable]:
    def rule(trace: Trace, subject: Variable, /) -> Variable:
        if isinstance(trace.examine(subject), GraphValue):
            return attributes.load_attribute(trace, subject, name)
        return operators.fold(trace, function, subject)

    return rule


def _dtype_or_constant(trace: Trace, subject: Variable) -> Variable:
    subject = trace.examine(subject)
    if not isinstance(subject, GraphValue):
        return subject
    if subject.meta.kind is ValueKind.NUMBER:
        raise Unsupported("the dtype of a computed Python number is needed")
    return arrays.attribute(trace, subject, "dtype") or subject


def _result_type(trace: Trace, /, *subjects: Variable) -> Variable:
    dtypes = [_dtype_or_constant(trace, subject) for subject in subjects]
    return operators.fold(trace, np.result_type, *dtypes)


NUMPY_RULES: dict[object, Callable[..., Variable]] = {
    np.ndim: _attribute_rule(np.ndim, "ndim"),
    np.shape: _attribute_rule(np.shape, "shape"),
    np.size: _attribute_rule(np.size, "size"),
    np.result_type: _result_type,
}
