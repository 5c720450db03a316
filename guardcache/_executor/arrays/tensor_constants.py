"""The plain values of a framework: shapes, devices, dtypes and their limits."""

import operator
import types
from functools import partial, reduce

from guardcache._executor.arrays.tensor_inputs import assume_modes
from guardcache._executor.arrays.tensors import record
from guardcache._executor.errors import Unsupported
from guardcache._executor.state.rules import ATTRIBUTES, CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Constant, Method, Record, Variable, literal
from guardcache._inspect.lookup import find_in_mro, is_one_of
from guardcache.frameworks.capture import capture_of


@CALLS.register_for(Constant)
def _call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    """Make a shape or a constant, or count the items of a shape."""
    if not isinstance(callee, Constant):
        return None
    if args and isinstance(args[0], Record) and getattr(callee.value, "__name__", "") == "numel":
        multiply = partial(trace.call, Constant(operator.mul))
        return reduce(multiply, [Constant(1), *trace.items_of(args[0])])
    if not isinstance(callee.value, type):
        return None
    cls, capture = callee.value, capture_of(callee.value, is_class=True)
    if capture and is_one_of(cls, capture.shape_types) and len(args) <= 1 and not kwargs:
        sizes = trace.items_of(trace.call(Constant(tuple), *args))  # type: ignore[arg-type]
        if all(trace.class_of(size).value is int for size in sizes):
            return record(cls, list(sizes))
    elif capture and is_one_of(cls, capture.constant_types):
        assume_modes(trace, capture)  # `finfo()` describes the default dtype
        keywords = {name: trace.known(arg) for name, arg in kwargs.items()}
        try:
            return Constant(cls(*map(trace.known, args), **keywords))
        except (TypeError, ValueError, RuntimeError) as error:
            raise Unsupported(f"{type(error).__name__}: {error}") from None
    return None


@ATTRIBUTES.register
def _field(trace: Trace, owner: Variable, name: str) -> Variable | None:
    if type(owner) is Record and name == "numel" and hasattr(owner.cls.value, name):
        return Method(Constant(getattr(owner.cls.value, name)), owner)
    if type(owner) is not Constant or not (capture := capture_of(owner.value)):
        return None
    entry = find_in_mro(type(owner.value), name)
    is_field = is_one_of(type(entry), (types.GetSetDescriptorType, property))
    if not (is_field and capture.is_constant(owner.value)):
        return None
    try:
        return literal(getattr(owner.value, name))
    except (RuntimeError, TypeError) as error:
        raise Unsupported(f"{type(error).__name__}: {error}") from None
