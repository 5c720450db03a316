"""Decide what a call means, and bind its arguments."""

import functools
import inspect
import types

import numpy as np

from guardcache._executor.arrays import custom_ops, ndarrays, tensors
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import arithmetic, containers
from guardcache._executor.python.attributes import load_attribute, special_method
from guardcache._executor.python.builtin_calls import call_builtin
from guardcache._executor.python.operators import is_identical
from guardcache._executor.python.real_frames import refuse_debugger_call, refuse_new_locals
from guardcache._executor.state.class_facts import class_entry, inherits, is_subclass
from guardcache._executor.state.exceptions import suppressing
from guardcache._executor.state.nesting import require_stack
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    ArrayMethod,
    Class,
    Constant,
    External,
    Function,
    GraphValue,
    Instance,
    Mapping,
    Method,
    NewInstance,
    Sequence,
    Tensor,
    TensorFunction,
    Variable,
    new_tuple,
)
from guardcache._inspect.lookup import find_in_mro, is_one_of, mro_of
from guardcache._ops.custom import CustomOp
from guardcache.core import FUNCTION_ATTRIBUTE, HANDLER_ATTRIBUTE, CallExprNode, Dispatcher
from guardcache.sir import Op

_PLACEHOLDER = getattr(functools, "Placeholder", None)  # from Python 3.14


def call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable:
    callee = trace.examine(callee)
    refuse_debugger_call(callee)
    refuse_new_locals(callee, len(args))
    if result := CALLS.apply(trace, callee, args, kwargs):
        return result
    match callee:
        case Function():
            return trace.inline(callee, _bind_arguments(trace, callee, args, kwargs))
        case Method():
            return call(trace, callee.function, (callee.receiver, *args), kwargs)
        case ArrayMethod(receiver=GraphValue() as array, name=name):
            return ndarrays.call_method(trace, array, name, args, kwargs)
        case ArrayMethod(receiver=Tensor() as tensor, name=name):
            return tensors.emit(trace, tensor.capture, Op.of_method(name), (tensor, *args), kwargs)
        case TensorFunction():
            return tensors.emit(trace, callee.capture, callee.op, args, kwargs)
        case Constant():
            symbolic = None if kwargs else arithmetic.call(trace, callee.value, args)
            return symbolic or call_builtin(trace, callee, args, kwargs)
        case Class():
            return _construct(trace, callee, args, kwargs)
        case Instance() if callee.cls.value is Dispatcher:
            return call(trace, _function_under(trace, callee), args, kwargs)
        case Instance() if callee.cls.value is CustomOp:
            return custom_ops.call(trace, callee, args, kwargs)
        case Instance() if callee.cls.value is functools.partial:
            stored = [
                trace.field(callee, "func"),
                *containers.unpack(trace, trace.field(callee, "args")),
            ]
            return call_partial(trace, stored, trace.field(callee, "keywords"), args, kwargs)
        case Instance() if callee.cls.value is types.BuiltinMethodType:
            return call(trace, _unbound(trace, callee), args, kwargs)
        case Instance() | NewInstance():
            if method := special_method(trace, callee, "__call__"):
                require_stack()
                return call(trace, method, args, kwargs)
            raise WouldRaise(f"{trace.describe(callee)} is not callable", TypeError)
    raise Unsupported(f"{trace.describe(callee)} is called, and there is no rule for it")


def _unbound(trace: Trace, method: Instance) -> Variable:
    """A real method of a built-in class, as a break inside `items.append(...)` leaves it."""
    assert method.source is not None
    descriptor = trace.read(CallExprNode(_descriptor_of, method.source))
    if is_identical(trace, descriptor, NONE):
        raise Unsupported(f"{trace.describe(method)} is called, and there is no rule for it")
    receiver = trace.field(method, "__self__")
    if trace.class_of(receiver).value is np.ndarray:
        return load_attribute(trace, receiver, trace.known(descriptor).__name__)
    return Method(descriptor, receiver)


def _descriptor_of(method: types.BuiltinMethodType) -> object:
    cls = type(method.__self__)
    entry = find_in_mro(cls, method.__name__)
    if type(entry) is not types.MethodDescriptorType or not is_one_of(
        entry.__objclass__, mro_of(cls)
    ):
        return None
    return entry if entry.__get__(method.__self__, cls) == method else None


def _function_under(trace: Trace, wrapper: Instance) -> Variable:
    # Only jit promises that a wrapper behaves as its function.
    handler_class = trace.class_of(trace.field(wrapper, HANDLER_ATTRIBUTE))
    if not vars(handler_class.value).get("preserves_behaviour"):
        raise Unsupported(f"{trace.describe(wrapper)} has a compiler of its own")
    return trace.field(wrapper, FUNCTION_ATTRIBUTE)


def call_partial(
    trace: Trace, stored: list[Variable], keywords: Variable, args: Arguments, kwargs: Keywords
) -> Variable:
    """Call a `functools.partial`. `stored` is its function, and then its positional arguments."""
    filled, rest = [], list(args)
    for each in stored[1:]:
        is_gap = is_placeholder(trace, each)
        if is_gap and not rest:
            raise WouldRaise("a placeholder of a partial gets no value")
        filled.append(rest.pop(0) if is_gap else each)
    merged = containers.entries_of(trace, containers.as_dict(trace, keywords)) | kwargs
    return trace.tail_call(stored[0], *filled, *rest, **merged)


def is_placeholder(trace: Trace, stored: Variable) -> bool:
    if _PLACEHOLDER is None or not isinstance(stored, External | Instance):
        return False
    return trace.class_of(stored).value is type(_PLACEHOLDER)


def _construct(trace: Trace, cls: Class, args: Arguments, kwargs: Keywords) -> Variable:
    if not inherits(trace, trace.class_of(cls), "__call__", type):
        method = special_method(trace, cls, "__call__")  # as in `Color(1)`
        assert method is not None
        return call(trace, method, args, kwargs)
    return instantiate(trace, cls, args, kwargs)


def instantiate(trace: Trace, cls: Variable, args: Arguments, kwargs: Keywords) -> Variable:
    """Do what `type.__call__` does."""
    if not isinstance(cls, Class):
        raise Unsupported(f"type.__call__ is applied to {trace.describe(cls)}")
    maker: Variable | None = class_entry(trace, cls, "__new__")
    if maker is None or trace.class_of(maker).value is not types.BuiltinFunctionType:
        maker = load_attribute(trace, cls, "__new__")  # only then is the metaclass asked
    made = trace.call(maker, cls, *args, **kwargs)
    if is_subclass(trace, trace.class_of(made), cls):
        initializer = special_method(trace, made, "__init__")
        assert initializer is not None
        if not is_identical(trace, trace.call(initializer, *args, **kwargs), NONE):
            raise WouldRaise("__init__ returns something other than None", TypeError)
    return made


def _bind_arguments(
    trace: Trace, function: Function, args: Arguments, kwargs: Keywords
) -> Keywords:
    code = function.code
    count = code.co_argcount
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    collectors = iter(code.co_varnames[len(names) :])
    bound = dict(zip(names[:count], args, strict=False))
    extra: Keywords = {}
    for name, argument in kwargs.items():
        if name not in names[code.co_posonlyargcount :]:
            extra[name] = argument
        elif name in bound:
            raise WouldRaise(f"{code.co_name}() gets two values for `{name}`", TypeError)
        else:
            bound[name] = argument

    if code.co_flags & inspect.CO_VARARGS:
        bound[next(collectors)] = new_tuple(args[count:])
    elif len(args) > count:
        raise WouldRaise(f"{code.co_name}() gets too many arguments", TypeError)
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(collectors)] = Mapping(extra)
    elif extra:
        raise WouldRaise(f"{code.co_name}() gets an unexpected keyword", TypeError)

    for index, name in enumerate(names):
        if name not in bound:
            default = default_of(trace, function, index - count if index < count else name)
            if default is None:
                raise WouldRaise(f"{code.co_name}() gets no value for `{name}`", TypeError)
            bound[name] = default
    return bound


def default_of(trace: Trace, function: Function, key: int | str) -> Variable | None:
    """Find a default by its position from the end, or by the name of a keyword-only parameter."""
    is_positional = isinstance(key, int)
    defaults = function.defaults if is_positional else function.kwdefaults
    if function.source is not None:
        defaults = trace.field(function, "__defaults__" if is_positional else "__kwdefaults__")
    match trace.examine(defaults or NONE):
        case Sequence() as positional:
            with suppressing(trace, IndexError):
                return containers.sequence_item(trace, positional, Constant(key))
        case Mapping() as keyword_only:
            return containers.dict_get(trace, keyword_only, Constant(key))
    return None
