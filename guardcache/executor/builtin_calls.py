"""Calls of functions written in C: one small rule each, or folding for the pure ones.

A rule takes the trace, and then the arguments of its builtin as variables.
"""

import cmath
import collections.abc
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache import ops
from guardcache.executor import arrays, attributes, containers, operators, scopes
from guardcache.executor.classes import (
    class_entry,
    inherits,
    is_abstract,
    is_honest,
    is_subclass,
    require_tuple_methods,
)
from guardcache.executor.container_methods import CONTAINER_RULES
from guardcache.executor.containers import iterate, unpack
from guardcache.executor.errors import Unsupported, WouldRaise
from guardcache.executor.introspection import is_immutable_class, mro_of
from guardcache.executor.numpy_queries import NUMPY_RULES
from guardcache.executor.operators import truth
from guardcache.executor.trace import SCALAR_TYPES, Trace
from guardcache.executor.variables import (
    NONE,
    Cell,
    Class,
    Constant,
    GraphValue,
    Instance,
    Iterator,
    Mapping,
    NewInstance,
    Sequence,
    Super,
    Variable,
    literal,
    new_list,
    new_tuple,
)
from guardcache.sir._syntax import BINARY, COMPARISON, IN_PLACE

Rule = Callable[..., Variable]
_ZERO, _FALSE = Constant(0), Constant(False)

_RULES: dict[object, Rule] = CONTAINER_RULES | NUMPY_RULES
_PURE = frozenset(
    {abs, ascii, bin, chr, complex, divmod, float, format, hex, int, oct, ord, pow, range, repr}
    | {round, slice, str, operator.index, np.dtype, np.issubdtype, np.finfo, np.iinfo}
    | {f for m in (math, cmath) for f in vars(m).values() if type(f) is types.BuiltinFunctionType}
)
_signature = functools.cache(inspect.signature)


def call_builtin(
    trace: Trace, callee: Constant, args: tuple[Variable, ...], kwargs: dict[str, Variable]
) -> Variable:
    function = callee.value
    if not callable(function):
        raise WouldRaise(f"{trace.describe(callee)} is not callable")
    if function in _RULES:
        try:
            _signature(_RULES[function]).bind(trace, *args, **kwargs)
        except TypeError:
            raise Unsupported(
                f"there is no rule for this call of {trace.describe(callee)}"
            ) from None
        return _RULES[function](trace, *args, **kwargs)
    is_pure = function in _PURE or getattr(function, "__objclass__", None) in SCALAR_TYPES
    if is_pure and not any(isinstance(trace.examine(arg), GraphValue) for arg in args):
        return operators.fold(trace, function, *args, **kwargs)
    if ops.find_function(function):
        return arrays.apply(trace, function, *args, **kwargs)
    if is_pure:
        raise Unsupported(f"{trace.describe(callee)} needs the contents of an array")
    raise Unsupported(f"{trace.describe(callee)} is called, and there is no rule for it")


def _rule(*functions: object) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _binary_rule(function: Callable[..., Any]) -> Rule:
    return lambda trace, left, right, /: operators.binary(trace, function, left, right)


_RULES.update({each: _binary_rule(each) for each in (*BINARY, *COMPARISON, *IN_PLACE)})
_RULES[operator.getitem] = _binary_rule(operator.getitem)
_RULES[operator.neg] = lambda trace, operand, /: operators.unary(trace, operator.neg, operand)
_RULES[len] = lambda trace, sized, /: Constant(operators.length(trace, sized))
_RULES[bool] = lambda trace, tested=_FALSE, /: Constant(truth(trace, tested))
_RULES[type] = lambda trace, instance, /: trace.class_of(instance)
_RULES[object.__init__] = lambda trace, instance, /: NONE


# Objects


@_rule(isinstance)
def _isinstance(trace: Trace, instance: Variable, classes: Variable, /) -> Variable:
    actual = trace.class_of(instance)
    for base in _alternatives(trace, classes, "__instancecheck__"):
        if is_subclass(trace, actual, base):
            return Constant(True)
        if not is_honest(trace, actual):  # Python asks `__class__` next
            raise Unsupported(f"{trace.describe(instance)} may have its own __class__")
    return _FALSE


@_rule(issubclass)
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


@_rule(getattr)
def _getattr(
    trace: Trace, owner: Variable, name: Variable, default: Variable | None = None, /
) -> Variable:
    if default is None:
        return attributes.load_attribute(trace, owner, _name_of(trace, name))
    return _optional_attribute(trace, owner, name) or default


@_rule(hasattr)
def _hasattr(trace: Trace, owner: Variable, name: Variable, /) -> Variable:
    return Constant(_optional_attribute(trace, owner, name) is not None)


@_rule(setattr)
def _setattr(trace: Trace, owner: Variable, name: Variable, content: Variable, /) -> Variable:
    attributes.store_attribute(trace, owner, _name_of(trace, name), content)
    return NONE


@_rule(object.__setattr__)
def _set_plainly(trace: Trace, owner: Variable, name: Variable, content: Variable, /) -> Variable:
    owner = trace.examine(owner)
    if not isinstance(owner, Instance | NewInstance):
        raise Unsupported(f"object.__setattr__ is applied to {trace.describe(owner)}")
    attributes.store_plainly(trace, owner, _name_of(trace, name), content, object.__setattr__)
    return NONE


@_rule(callable)
def _callable(trace: Trace, candidate: Variable, /) -> Variable:
    entry = class_entry(trace, trace.class_of(candidate), "__call__")
    return Constant(entry is not None)


@_rule(object.__new__)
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


@_rule(tuple.__new__)
def _new_named_tuple(trace: Trace, cls: Variable, fields: Variable, /) -> Variable:
    cls = trace.examine(cls)
    if not isinstance(cls, Class) or not trace.is_named_tuple(cls):
        raise Unsupported(f"{trace.describe(cls)} is not a named tuple")
    made = Sequence(cls, unpack(trace, fields))
    require_tuple_methods(trace, made, "__del__")
    return made


@_rule(super)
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


# Iterables

_RULES[iter] = lambda trace, iterable, /: containers.iterator_over(trace, iterable)
_RULES[list] = lambda trace, iterable=None, /: new_list(unpack(trace, iterable) if iterable else ())
_RULES[any] = lambda trace, tests, /: Constant(any(truth(trace, t) for t in iterate(trace, tests)))
_RULES[all] = lambda trace, tests, /: Constant(all(truth(trace, t) for t in iterate(trace, tests)))


@_rule(tuple)
def _tuple(trace: Trace, iterable: Variable | None = None, /) -> Variable:
    if iterable is None:
        return new_tuple(())
    examined = trace.examine(iterable)
    is_tuple = isinstance(examined, Sequence) and examined.cls.value is tuple
    return examined if is_tuple else new_tuple(unpack(trace, examined))


@_rule(dict)
def _dict(trace: Trace, other: Variable | None = None, /, **entries: Variable) -> Variable:
    made = Mapping({})
    _RULES[dict.update](trace, made, other, **entries)
    return made


@_rule(next)
def _next(trace: Trace, iterator: Variable, default: Variable | None = None, /) -> Variable:
    item = next(iterator.remaining, default) if isinstance(iterator, Iterator) else None
    if item is None:
        raise Unsupported("next() gets an outside iterator or an exhausted one")
    return item


@_rule(enumerate)
def _enumerate(trace: Trace, iterable: Variable, start: Variable = _ZERO) -> Variable:
    first = trace.known(operators.fold(trace, operator.index, start))
    pairs = enumerate(iterate(trace, iterable), first)
    return Iterator(new_tuple([Constant(index), item]) for index, item in pairs)


@_rule(zip)
def _zip(trace: Trace, /, *iterables: Variable, strict: Variable = _FALSE) -> Variable:
    rows = zip(*[iterate(trace, each) for each in iterables], strict=truth(trace, strict))

    def advance() -> collections.abc.Iterator[Variable]:
        try:
            yield from map(new_tuple, rows)
        except ValueError as error:
            raise WouldRaise(str(error)) from None

    return Iterator(advance())


@_rule(map)
def _map(trace: Trace, function: Variable, first: Variable, /, *others: Variable) -> Variable:
    rows = zip(*[iterate(trace, each) for each in (first, *others)], strict=False)
    return Iterator(trace.call(function, *row) for row in rows)


@_rule(reversed)
def _reversed(trace: Trace, sequence: Variable, /) -> Variable:
    sequence = trace.examine(sequence)
    if not isinstance(sequence, Sequence | Constant | GraphValue):
        raise Unsupported(f"{trace.describe(sequence)} is reversed")
    require_tuple_methods(trace, sequence, "__reversed__")
    positions = reversed(range(operators.length(trace, sequence)))
    return Iterator(operators.get_item(trace, sequence, Constant(at)) for at in positions)


@_rule(sum)
def _sum(trace: Trace, iterable: Variable, /, start: Variable = _ZERO) -> Variable:
    # Leading Python numbers go through the real sum(), which may compensate for rounding.
    numbers, total = [start], None
    for item in iterate(trace, iterable):
        trace.spend(1)
        if total is None and all(isinstance(trace.examine(v), Constant) for v in (start, item)):
            numbers.append(item)
        else:
            total = operators.binary(trace, operator.add, total or _add_up(trace, numbers), item)
    return total or _add_up(trace, numbers)


def _add_up(trace: Trace, numbers: list[Variable]) -> Variable:
    start, *rest = numbers
    if not rest and not isinstance(trace.examine(start), Constant):
        return start
    return operators.fold(trace, lambda first, *others: sum(others, first), *numbers)


def _sort_key(trace: Trace, key: Variable, item: Variable) -> Any:
    return trace.known(item if key is NONE else trace.call(key, item))


def _extreme_rule(choose: Callable[..., Any]) -> Rule:
    def rule(trace: Trace, first: Variable, /, *rest: Variable, key: Variable = NONE) -> Variable:
        items = iter((first, *rest)) if rest else iterate(trace, first)
        pairs = [(item, _sort_key(trace, key, item)) for item in items]
        try:
            chosen: Variable = choose(pairs, key=operator.itemgetter(1))[0]
        except (TypeError, ValueError) as error:
            raise WouldRaise(str(error)) from None
        return chosen

    return rule


_RULES.update({choose: _extreme_rule(choose) for choose in (min, max)})


@_rule(sorted)
def _sorted(
    trace: Trace, iterable: Variable, /, *, key: Variable = NONE, reverse: Variable = _FALSE
) -> Variable:
    pairs = [(item, _sort_key(trace, key, item)) for item in unpack(trace, iterable)]
    try:
        pairs.sort(key=operator.itemgetter(1), reverse=trace.known(reverse))
    except TypeError as error:
        raise WouldRaise(str(error)) from None
    return new_list(item for item, _ in pairs)


@_rule(functools.reduce)
def _reduce(
    trace: Trace, function: Variable, iterable: Variable, initial: Variable | None = None, /
) -> Variable:
    items = iterate(trace, iterable)
    result = initial or next(items, None)
    if result is None:
        raise WouldRaise("reduce() gets an empty iterable")
    for item in items:
        trace.spend(1)
        result = trace.call(function, result, item)
    return result


def _collecting_rule(function: Callable[..., Any]) -> Rule:
    """Make the rule for a pure function whose last argument is any iterable."""

    def rule(trace: Trace, first: Variable, /, *rest: Variable) -> Variable:
        *leading, iterable = first, *rest
        return operators.fold(trace, function, *leading, new_tuple(unpack(trace, iterable)))

    return rule


_RULES.update({each: _collecting_rule(each) for each in (str.join, math.prod, math.fsum)})
