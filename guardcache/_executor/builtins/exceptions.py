"""The built-in exceptions, and `sys.exception`."""

import builtins
import functools
import sys
from collections.abc import Callable

from guardcache._executor.errors import Unsupported
from guardcache._executor.python.attribute_stores import WRITERS
from guardcache._executor.python.attributes import READERS
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.folding import fold
from guardcache._executor.state.class_facts import class_entry, is_subclass
from guardcache._executor.state.exceptions import (
    NewException,
    Opaque,
    handled_exception,
    new_exception,
)
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import NONE, Class, Constant, Variable, new_tuple
from guardcache._inspect.lookup import find_in_mro

# These take their arguments apart. With a single one, only those of the first kind do.
_PARSING = (BaseExceptionGroup, UnicodeDecodeError, UnicodeEncodeError, UnicodeTranslateError)
_PARSING_SEVERAL = (OSError, SyntaxError)
_CLASSES = [
    cls
    for cls in vars(builtins).values()
    if isinstance(cls, type) and issubclass(cls, BaseException) and not issubclass(cls, _PARSING)
]
_PLAIN = [cls for cls in _CLASSES if not issubclass(cls, _PARSING_SEVERAL)]
_MEMBERS = ("args", "value", "__cause__", "__context__", "__traceback__", "__suppress_context__")


def _making_rule(cls: type) -> Rule:
    def rule(trace: Trace, /, *args: Variable) -> Variable:
        if len(args) > 1 and issubclass(cls, _PARSING_SEVERAL):
            raise Unsupported(f"there is no rule for {cls.__name__} with several arguments")
        made = new_exception(trace, Constant(cls))
        made.set_arguments(args)
        return made

    return rule


RULES.update({cls: _making_rule(cls) for cls in _CLASSES})


@rule_for(*(cls.__new__ for cls in _PLAIN))
def _new(trace: Trace, cls: Variable, /, *args: Variable, **kwargs: Variable) -> Variable:
    cls = trace.examine(cls)
    if (
        not isinstance(cls, Class)
        or not is_subclass(trace, cls, Constant(BaseException))
        or issubclass(cls.value, (*_PARSING, *_PARSING_SEVERAL))
        or class_entry(trace, cls, "__del__")
    ):
        raise Unsupported(f"{trace.describe(cls)} is not a plain class of exceptions")
    made = new_exception(trace, cls)
    made.members["args"] = new_tuple(args)
    return made


def _as_exception(trace: Trace, variable: Variable) -> NewException:
    if not isinstance(variable, NewException):
        raise Unsupported(f"{trace.describe(variable)} is not an exception that the function made")
    return variable


def _initializing_rule(owner: type) -> Rule:
    def rule(trace: Trace, receiver: Variable, /, *args: Variable) -> None:
        exception = _as_exception(trace, receiver)
        if not is_subclass(trace, exception.cls, Constant(owner)):
            raise Unsupported(f"{owner.__name__}.__init__ is applied to another class")
        exception.set_arguments(args)
        if owner is not StopIteration:
            exception.members.pop("value", None)

    return rule


for _initializer in {find_in_mro(cls, "__init__") for cls in _PLAIN}:
    RULES[_initializer] = _initializing_rule(_initializer.__objclass__)


def _member(name: str, trace: Trace, owner: Variable) -> Variable:
    members = _as_exception(trace, owner).members
    if name not in members:
        raise Unsupported(f"`{name}` of an exception is known only when Python raises it")
    return members[name]


def _set_traceback(trace: Trace, owner: Variable, content: Variable) -> None:
    if content is not NONE and not (isinstance(content, Opaque) and content.value == "traceback"):
        raise Unsupported("the traceback of an exception is replaced")
    _as_exception(trace, owner).members["__traceback__"] = content


READERS.update({getattr(StopIteration, n): functools.partial(_member, n) for n in _MEMBERS})
WRITERS[BaseException.__traceback__] = _set_traceback


def _text_rule(method: Callable[[BaseException], str], cls: type[BaseException]) -> Rule:
    def rule(trace: Trace, receiver: Variable, /) -> Variable:
        args = _member("args", trace, receiver)
        return fold(trace, lambda values: method(cls(*values)), args)

    return rule


RULES.update({cls.__str__: _text_rule(cls.__str__, cls) for cls in (BaseException, KeyError)})
RULES[sys.exception] = lambda trace: handled_exception(trace) or Opaque("exception")


@rule_for(sys.exc_info)
def _exc_info(trace: Trace) -> Variable:
    if handled := handled_exception(trace):
        return new_tuple([handled.cls, handled, handled.members["__traceback__"]])
    return new_tuple(Opaque("exception") for _ in range(3))
