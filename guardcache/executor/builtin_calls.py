"""Calls of functions written in C: one small rule each, or folding for the pure ones."""

import cmath
import collections.abc
import enum
import functools
import inspect
import math
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache import ops
from guardcache.executor import (
    arrays,
    attributes,
    containers,
    iterables,  # noqa: F401 (it adds its rules)
    object_opcodes,  # noqa: F401 (it adds its handlers)
    operators,
    scopes,
    tensors,
)
from guardcache.executor.classes import (
    class_entry,
    inherits,
    is_abstract,
    is_honest,
    is_subclass,
    require_tuple_methods,
)
from guardcache.executor.container_methods import CONTAINER_RULES
from guardcache.executor.containers import unpack
from guardcache.executor.errors import Unsupported, WouldRaise
from guardcache.executor.heap import DELETED
from guardcache.executor.introspection import is_immutable_class, mro_of
from guardcache.executor.numpy_queries import NUMPY_RULES
from guardcache.executor.objects import Made, make
from guardcache.executor.operators import truth
from guardcache.executor.rules import FALSE, RULES, Rule, rule_for
from guardcache.executor.trace import SCALAR_TYPES, Trace
from guardcache.executor.variables import (
    NONE,
    Cell,
    Class,
    Constant,
    GraphValue,
    Instance,
    NewInstance,
    Sequence,
    Super,
    Tensor,
    Variable,
    literal,
    new_tuple,
)
from guardcache.sir._syntax import BINARY, COMPARISON, IN_PLACE

RULES.update(CONTAINER_RULES | NUMPY_RULES)
_PURE = frozenset(
    {abs, ascii, bin, chr, complex, divmod, float, format, hex, int, oct, ord, pow, range, repr}
    | {round, slice, str, operator.index, np.dtype, np.issubdtype, np.finfo, np.iinfo}
    | {f for m in (math, cmath) for f in vars(m).values() if type(f) is types.BuiltinFunctionType}
)
_PLACEHOLDER = Constant(vars(functools)["Placeholder"]) if sys.version_info >= (3, 14) else None
_signature = functools.cache(inspect.signature)


def call_builtin(
    trace: Trace, callee: Constant, args: tuple[Variable, ...], kwargs: dict[str, Variable]
) -> Variable:
    function = callee.value
    if not callable(function):
        raise WouldRaise(f"{trace.describe(callee)} is not callable")
    if function in RULES:
        try:
            _signature(RULES[function]).bind(trace, *args, **kwargs)
        except TypeError:
            raise Unsupported(
                f"there is no rule for this call of {trace.describe(callee)}"
            ) from None
        return RULES[function](trace, *args, **kwargs)
    if function is abs and len(args) == 1 and isinstance(trace.symbolic(args[0]), Tensor):
        return operators.unary(trace, operator.abs, *args)
    is_pure = function in _PURE or getattr(function, "__objclass__", None) in SCALAR_TYPES
    if is_pure and not any(isinstance(trace.examine(arg), GraphValue) for arg in args):
        return operators.fold(trace, function, *args, **kwargs)
    if ops.find_function(function):
        return arrays.apply(trace, function, *args, **kwargs)
    if is_pure:
        raise Unsupported(f"{trace.describe(callee)} needs the contents of an array")
    raise Unsupported(f"{trace.describe(callee)} is called, and there is no rule for it")


def _unary_rule(function: Callable[..., Any]) -> Rule:
    return lambda trace, operand, /: operators.unary(trace, function, operand)


def _binary_rule(function: Callable[..., Any]) -> Rule:
    return lambda trace, left, right, /: operators.binary(trace, function, left, right)


RULES.update({each: _binary_rule(each) for each in (*BINARY, *COMPARISON, *IN_PLACE)})
RULES[operator.getitem] = _binary_rule(operator.getitem)
RULES.update({each: _unary_rule(each) for each in (operator.neg, operator.pos, operator.invert)})
RULES[operator.not_] = lambda trace, tested, /: Constant(not truth(trace, tested))
RULES[operator.contains] = lambda trace, a, b, /: Constant(operators.contains(trace, a, b))
RULES[bool] = lambda trace, tested=FALSE, /: Constant(truth(trace, tested))
RULES[type] = lambda trace, instance, /: trace.class_of(instance)
RULES[object.__init__] = lambda trace, instance, /: NONE


@rule_for(len)
def _len(trace: Trace, sized: Variable, /) -> Variable:
    sized = trace.examine(sized)
    if isinstance(sized, Tensor):
        return tensors.length(trace, sized)
    return Constant(operators.length(trace, sized))


@rule_for(operator.setitem)
def _setitem(trace: Trace, container: Variable, key: Variable, content: Variable, /) -> Variable:
    operators.set_item(trace, container, key, content)
    return NONE


# Objects


@rule_for(isinstance)
def _isinstance(trace: Trace, instance: Variable, classes: Variable, /) -> Variable:
    actual = trace.class_of(instance)
    for base in _alternatives(trace, classes, "__instancecheck__"):
        if is_subclass(trace, actual, base):
            return Constant(True)
        if not is_honest(trace, actual):  # Python asks `__class__` next
            raise Unsupported(f"{trace.describe(instance)} may have its own __class__")
    return FALSE


@rule_for(issubclass)
def _issubclass(trace: Trace, cls: Variable, classes: Variable, /) -> Variable:
    actual = _as_class(trace, cls)
    bases = _alternatives(trace, classes, "__subclasscheck__")
    return Constant(any(is_subclass(trace, actual, base) for base in bases))


def _alternatives(
    trace: Trace, classes: Variable, hook: str
) -> collections.abc.Iterator[Class | Constant]:
    """Yield the classes in the second argument of `isinstance` or `issubclass`."""
    classes = trace.examine(classes)
    if isinstance(classes, Constant) and isinstance(classes.value, types.UnionType):
        classes = literal(classes.value.__args__)
    if isinstance(classes, Sequence) and not classes.is_list:
        for each in trace.items_of(classes):
            yield from _alternatives(trace, each, hook)
        return
    base = _as_class(trace, classes)
    if not inherits(trace, trace.class_of(base), hook, type):
        raise Unsupported(f"{trace.describe(base)} has its own {hook}")
    yield base


def _as_class(trace: Trace, cls: Variable) -> Class | Constant:
    cls = trace.examine(cls)
    if isinstance(cls, Class | Constant) and isinstance(cls.value, type):
        return cls
    raise Unsupported(f"{trace.describe(cls)} is used as a class")


def _name_of(trace: Trace, name: Variable) -> str:
    text = trace.known(name)
    if not isinstance(text, str):
        raise WouldRaise("the name of an attribute is not a string")
    return text


def _optional_attribute(trace: Trace, owner: Variable, name: Variable) -> Variable | None:
    try:
        return attributes.find_attribute(trace, owner, _name_of(trace, name))
    except WouldRaise as error:  # from a property, and perhaps an error that would be swallowed
        raise Unsupported(str(error)) from None


@rule_for(getattr)
def _getattr(
    trace: Trace, owner: Variable, name: Variable, default: Variable | None = None, /
) -> Variable:
    if default is None:
        return attributes.load_attribute(trace, owner, _name_of(trace, name))
    return _optional_attribute(trace, owner, name) or default


@rule_for(hasattr)
def _hasattr(trace: Trace, owner: Variable, name: Variable, /) -> Variable:
    return Constant(_optional_attribute(trace, owner, name) is not None)


@rule_for(setattr)
def _setattr(trace: Trace, owner: Variable, name: Variable, content: Variable, /) -> Variable:
    attributes.store_attribute(trace, owner, _name_of(trace, name), content)
    return NONE


RULES[delattr] = lambda trace, owner, name, /: _setattr(trace, owner, name, DELETED)
RULES[object.__delattr__] = lambda trace, owner, name, /: _set_plainly(trace, owner, name, DELETED)


@rule_for(object.__setattr__)
def _set_plainly(trace: Trace, owner: Variable, name: Variable, content: Variable, /) -> Variable:
    owner = trace.examine(owner)
    real = object.__delattr__ if content is DELETED else object.__setattr__
    if not isinstance(owner, Instance | NewInstance):
        raise Unsupported(f"{real.__qualname__} is applied to {trace.describe(owner)}")
    attributes.store_plainly(trace, owner, _name_of(trace, name), content, real)
    return NONE


@rule_for(vars)
def _vars(trace: Trace, owner: Variable, /) -> Variable:
    return attributes.load_attribute(trace, owner, "__dict__")


@rule_for(types.SimpleNamespace)
def _new_namespace(trace: Trace, /, **fields: Variable) -> Variable:
    made = make(trace, types.SimpleNamespace, **fields)
    made.fields = fields
    return made


def _making_rule(cls: type) -> Rule:
    return lambda trace, first, /, *args, **kwargs: make(trace, cls, first, *args, **kwargs)


RULES.update({cls: _making_rule(cls) for cls in (functools.partial, operator.itemgetter)})


def _as_made(trace: Trace, variable: Variable, cls: type) -> Made:
    if not isinstance(variable, Made) or variable.cls.value is not cls:
        raise Unsupported(f"{trace.describe(variable)} is called, and there is no rule for it")
    return variable


@rule_for(functools.partial.__call__)
def _call_partial(
    trace: Trace, partial: Variable, /, *args: Variable, **kwargs: Variable
) -> Variable:
    made = _as_made(trace, partial, functools.partial)
    function, *leading = made.args
    if _PLACEHOLDER and any(operators.is_identical(trace, each, _PLACEHOLDER) for each in leading):
        raise Unsupported("a partial has a placeholder")
    return trace.call(
        function, *leading, *args, **containers.entries_of(trace, made.contents) | kwargs
    )


@rule_for(operator.itemgetter.__call__)
def _get_items(trace: Trace, getter: Variable, container: Variable, /) -> Variable:
    keys = _as_made(trace, getter, operator.itemgetter).args
    items = [operators.get_item(trace, container, key) for key in keys]
    return items[0] if len(items) == 1 else new_tuple(items)


def _comparing_rule(method: Any) -> Rule:
    """Make the rule for a comparison that an `IntEnum` or a `StrEnum` inherits."""

    def plain(trace: Trace, operand: Variable) -> Variable:
        operand, base = trace.examine(operand), method.__objclass__
        if isinstance(operand, Instance) and all(
            issubclass(operand.cls.value, c) for c in (enum.Enum, base)
        ):
            (value,) = base.__getnewargs__(containers.key_of(trace, operand))
            return Constant(value)
        return operand

    return lambda trace, left, right, /: operators.fold(
        trace, method, plain(trace, left), plain(trace, right)
    )


for _method in (getattr(cls, f"__{f.__name__}__") for cls in (int, str) for f in COMPARISON):
    RULES[_method] = _comparing_rule(_method)


@rule_for(callable)
def _callable(trace: Trace, candidate: Variable, /) -> Variable:
    entry = class_entry(trace, trace.class_of(candidate), "__call__")
    return Constant(entry is not None)


@rule_for(object.__new__)
def _new_object(trace: Trace, cls: Variable, /) -> Variable:
    cls = trace.examine(cls)
    if (
        not isinstance(cls, Class)
        or any(map(is_immutable_class, mro_of(cls.value)[:-1]))
        or is_abstract(trace, cls)
        or class_entry(trace, cls, "__del__")
    ):
        raise Unsupported(f"{trace.describe(cls)} is not a plain class")
    return NewInstance(cls)


@rule_for(tuple.__new__)
def _new_named_tuple(trace: Trace, cls: Variable, fields: Variable, /) -> Variable:
    cls = trace.examine(cls)
    if not isinstance(cls, Class) or not trace.is_named_tuple(cls):
        raise Unsupported(f"{trace.describe(cls)} is not a named tuple")
    made = Sequence(cls, unpack(trace, fields))
    require_tuple_methods(trace, made, "__del__")
    return made


@rule_for(super)
def _super(trace: Trace, /, *args: Variable) -> Variable:
    frame = trace.frames[-1]
    code = frame.function.code
    if not args and code.co_argcount and "__class__" in code.co_freevars:
        receiver = frame.locals.get(code.co_varnames[0], NONE)
        receiver = scopes.load_cell(trace, receiver) if isinstance(receiver, Cell) else receiver
        args = scopes.load_cell(trace, frame.locals["__class__"]), receiver
    if len(args) != 2 or not isinstance(cls := trace.examine(args[0]), Class):
        raise Unsupported("there is no rule for this call of super()")
    return Super(cls, args[1])
