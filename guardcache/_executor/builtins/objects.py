"""The builtins that make objects, and that ask about their classes and attributes."""

import collections.abc
import functools
import operator
import types

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.python import attributes, calls, operators, scopes
from guardcache._executor.python.attribute_stores import store_attribute, store_plainly
from guardcache._executor.python.builtin_calls import FALSE, RULES, Rule, rule_for
from guardcache._executor.python.containers import unpack
from guardcache._executor.state.class_facts import (
    class_entry,
    inherits,
    is_abstract,
    is_subclass,
    reports_own_class,
    require_tuple_methods,
)
from guardcache._executor.state.heap import DELETED
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    Cell,
    Class,
    Constant,
    Instance,
    NewBuiltin,
    NewInstance,
    OuterCell,
    Sequence,
    Super,
    Variable,
    literal,
    new_tuple,
)
from guardcache._inspect.lookup import is_immutable_class, mro_of

RULES[type] = lambda trace, instance, /: trace.class_of(instance)
RULES[object.__init__] = lambda trace, instance, /: NONE


@rule_for(isinstance)
def _isinstance(trace: Trace, instance: Variable, classes: Variable, /) -> Variable:
    actual = trace.class_of(instance)
    for base in _alternatives(trace, classes, "__instancecheck__"):
        if is_subclass(trace, actual, base):
            return Constant(True)
        if not reports_own_class(trace, actual):  # Python asks `__class__` next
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
        trace.nesting.pay_for(classes)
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
def _setattr(trace: Trace, owner: Variable, name: Variable, content: Variable, /) -> None:
    store_attribute(trace, owner, _name_of(trace, name), content)


@rule_for(object.__setattr__)
def _set_plainly(trace: Trace, owner: Variable, name: Variable, content: Variable, /) -> None:
    owner = trace.examine(owner)
    real = object.__delattr__ if content is DELETED else object.__setattr__
    if not isinstance(owner, Instance | NewInstance):
        raise Unsupported(f"{real.__qualname__} is applied to {trace.describe(owner)}")
    store_plainly(trace, owner, _name_of(trace, name), content, real)


RULES[delattr] = lambda trace, owner, name, /: _setattr(trace, owner, name, DELETED)
RULES[object.__delattr__] = lambda trace, owner, name, /: _set_plainly(trace, owner, name, DELETED)


@rule_for(vars)
def _vars(trace: Trace, owner: Variable, /) -> Variable:
    return attributes.load_attribute(trace, owner, "__dict__")


@rule_for(types.SimpleNamespace)
def _new_namespace(trace: Trace, /, **fields: Variable) -> Variable:
    made = trace.graph.new_builtin(types.SimpleNamespace, **fields)
    made.fields = fields
    return made


def _making_rule(cls: type) -> Rule:
    return lambda trace, first, /, *args, **kwargs: trace.graph.new_builtin(
        cls, first, *args, **kwargs
    )


RULES.update({cls: _making_rule(cls) for cls in (functools.partial, operator.itemgetter)})


def _as_new_builtin(trace: Trace, variable: Variable, cls: type) -> NewBuiltin:
    if not isinstance(variable, NewBuiltin) or variable.cls.value is not cls:
        raise Unsupported(f"{trace.describe(variable)} is called, and there is no rule for it")
    return variable


@rule_for(functools.partial.__call__)
def _call_partial(
    trace: Trace, partial: Variable, /, *args: Variable, **kwargs: Variable
) -> Variable:
    made = _as_new_builtin(trace, partial, functools.partial)
    return calls.call_partial(trace, made.args, made.contents, args, kwargs)


@rule_for(operator.itemgetter.__call__)
def _get_items(trace: Trace, getter: Variable, container: Variable, /) -> Variable:
    keys = _as_new_builtin(trace, getter, operator.itemgetter).args
    items = [operators.get_item(trace, container, key) for key in keys]
    return items[0] if len(items) == 1 else new_tuple(items)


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
        if isinstance(receiver, Cell | OuterCell):
            receiver = scopes.load_cell(trace, receiver)
        args = scopes.load_cell(trace, frame.locals["__class__"]), receiver
    if len(args) != 2 or not isinstance(cls := trace.examine(args[0]), Class):
        raise Unsupported("there is no rule for this call of super()")
    proxy = Super(cls, args[1])
    attributes.follow_super(trace, proxy)  # Python checks the receiver now, used or not
    return proxy
