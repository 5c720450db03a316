"""Decide what a call means, and bind its arguments."""

import functools
import inspect
import types

from guardcache._executor.arrays import custom_ops, layers, ndarrays, tensors
from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import arithmetic, containers
from guardcache._executor.python.attributes import load_attribute, special_method
from guardcache._executor.python.builtin_calls import call_builtin
from guardcache._executor.python.operators import is_identical
from guardcache._executor.python.real_frames import refuse_debugger_call, refuse_new_locals
from guardcache._executor.state.class_facts import class_entry, inherits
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
from guardcache._ops.custom import CustomOp
from guardcache.core import FUNCTION_ATTRIBUTE, HANDLER_ATTRIBUTE, Dispatcher
from guardcache.sir import Op

_PLACEHOLDER = getattr(functools, "Placeholder", None)  # from Python 3.14


def call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable:
    callee = trace.examine(callee)
    refuse_debugger_call(callee)
    if len(trace.frames) == 1:  # a callee breaks here anyway, and becomes a part of its own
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
        case Instance() if capture := layers.capture_of_layer(trace, callee):
            result = layers.call_as_statement(trace, capture, callee, args, kwargs)
            return result or call(trace, load_attribute(trace, callee, "forward"), args, kwargs)
        case Instance() | NewInstance():
            method = special_method(trace, callee, "__call__")
            if isinstance(method, Method):
                return call(trace, method, args, kwargs)
    raise Unsupported(f"{trace.describe(callee)} is called, and there is no rule for it")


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
        is_gap = _is_placeholder(trace, each)
        if is_gap and not rest:
            raise WouldRaise("a placeholder of a partial gets no value")
        filled.append(rest.pop(0) if is_gap else each)
    merged = containers.entries_of(trace, containers.as_dict(trace, keywords)) | kwargs
    return trace.call(stored[0], *filled, *rest, **merged)


def _is_placeholder(trace: Trace, stored: Variable) -> bool:
    if _PLACEHOLDER is None or not isinstance(stored, External | Instance):
        return False
    return trace.class_of(stored).value is type(_PLACEHOLDER)


def _construct(trace: Trace, cls: Class, args: Arguments, kwargs: Keywords) -> Variable:
    if not inherits(trace, trace.class_of(cls), "__call__", type):
        method = special_method(trace, cls, "__call__")  # as in `Color(1)`
        assert method is not None
        return call(trace, method, args, kwargs)
    has_initializer = not inherits(trace, cls, "__init__", object)
    if inherits(trace, cls, "__new__", object):
        if (args or kwargs) and not has_initializer:
            raise WouldRaise(f"{trace.describe(cls)} takes no arguments")
        made = trace.call(Constant(object.__new__), cls)
    else:
        made = trace.call(load_attribute(trace, cls, "__new__"), cls, *args, **kwargs)
    if not isinstance(made, NewInstance | Sequence) or made.cls is not cls:
        raise Unsupported(f"{trace.describe(cls)} makes something other than a new instance")
    if has_initializer:
        initializer = class_entry(trace, cls, "__init__")
        if initializer is None or trace.class_of(initializer).value is not types.FunctionType:
            raise Unsupported(f"{trace.describe(cls)} has an unusual __init__")
        if not is_identical(trace, trace.call(initializer, made, *args, **kwargs), NONE):
            raise WouldRaise("__init__ returns something other than None")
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
            raise WouldRaise(f"{code.co_name}() gets two values for `{name}`")
        else:
            bound[name] = argument

    if code.co_flags & inspect.CO_VARARGS:
        bound[next(collectors)] = new_tuple(args[count:])
    elif len(args) > count:
        raise WouldRaise(f"{code.co_name}() gets too many arguments")
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(collectors)] = Mapping(extra)
    elif extra:
        raise WouldRaise(f"{code.co_name}() gets an unexpected keyword")

    for index, name in enumerate(names):
        if name not in bound:
            default = _default(trace, function, index - count if index < count else name)
            if default is None:
                raise WouldRaise(f"{code.co_name}() gets no value for `{name}`")
            bound[name] = default
    return bound


def _default(trace: Trace, function: Function, key: int | str) -> Variable | None:
    """Find a default by its position from the end, or by the name of a keyword-only parameter."""
    is_positional = isinstance(key, int)
    defaults = function.defaults if is_positional else function.kwdefaults
    if function.source is not None:
        defaults = trace.field(function, "__defaults__" if is_positional else "__kwdefaults__")
    match trace.examine(defaults or NONE):
        case Sequence() as positional:
            return containers.sequence_item(trace, positional, Constant(key))
        case Mapping() as keyword_only:
            return containers.dict_get(trace, keyword_only, Constant(key))
    return None
