"""Text from values that are not constants: `str`, `repr`, f-strings, `format` and `%`.

The real function does the work, on stand-ins that translate the methods which it asks them for.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.python import containers
from guardcache._executor.python.attributes import special_method
from guardcache._executor.python.builtin_calls import RULES, Rule, rule_for
from guardcache._executor.python.folding import fold
from guardcache._executor.python.keys import key_variable
from guardcache._executor.state import costs
from guardcache._executor.state.rules import OPERATORS
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    Class,
    Constant,
    Instance,
    Mapping,
    NewInstance,
    Sequence,
    Variable,
)
from guardcache.core import CallExprNode

_MAY_USE_LOCALE = re.compile(r":[^}]*(n}|{)")


def _stand_in(trace: Trace, variable: Variable, inside: tuple[Variable, ...] = ()) -> Any:
    variable = trace.examine(variable)
    trace.budget.spend(1)
    if variable in inside or len(inside) > 10:
        raise Unsupported("a container that is nested too deeply is turned into text")
    inside = (*inside, variable)
    if isinstance(variable, Sequence) and isinstance(variable.cls, Constant):
        items = [_stand_in(trace, item, inside) for item in trace.items_of(variable)]
        return getattr(variable.cls.value, "_make", variable.cls.value)(items)
    if type(variable) is Mapping:
        entries = containers.entries_of(trace, variable).items()
        return {
            _stand_in(trace, key_variable(trace, key)): _stand_in(trace, content, inside)
            for key, content in entries
        }
    if not isinstance(variable, Instance | NewInstance | Class):
        return trace.known(variable)

    def ask(name: str, *args: str) -> Any:
        method = special_method(trace, variable, name)
        assert method is not None  # `object` has them all
        return trace.known(trace.call(method, *map(Constant, args)))

    def refuse(_: object, name: str) -> None:
        raise Unsupported(f"a format string reads `{name}` of {trace.describe(variable)}")

    methods = {
        name: lambda _, *args, name=name: ask(name, *args)
        for name in ("__str__", "__repr__", "__format__")
    }
    return type("StandIn", (), {**methods, "__getattribute__": refuse})()


def _text_rule(function: Callable[..., str]) -> Rule:
    def rule(trace: Trace, /, *args: Variable, **kwargs: Variable) -> Variable:
        if all(isinstance(trace.examine(each), Constant) for each in (*args, *kwargs.values())):
            return fold(trace, function, *args, **kwargs)
        values = [_stand_in(trace, arg) for arg in args]
        keywords = {name: _stand_in(trace, arg) for name, arg in kwargs.items()}
        if function is str.format and _MAY_USE_LOCALE.search(trace.known(args[0])):
            raise Unsupported("a format may depend on the locale")
        costs.charge(trace.budget, function, [*values, *keywords.values()])
        try:
            text = function(*values, **keywords)
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
            raise Unsupported(f"a value cannot be turned into text: {error}") from None
        trace.budget.allocate(len(text))
        return Constant(text)

    return rule


RULES.update({each: _text_rule(each) for each in (str, repr, ascii, format, str.format)})
RULES[object.__str__] = lambda trace, instance, /: trace.call(Constant(repr), instance)
_interpolate = _text_rule(operator.mod)


@OPERATORS.register
def _percent(trace: Trace, function: Any, left: Variable, right: Variable) -> Variable | None:
    is_text = isinstance(left, Constant) and type(left.value) is str
    if not is_text or function not in (operator.mod, operator.imod):
        return None
    if isinstance(right, Instance | NewInstance) and issubclass(right.cls.value, tuple | str):
        return None  # it would be taken apart, or asked first
    return _interpolate(trace, left, right) if _is_compound(right) else None


def _is_compound(variable: Variable) -> bool:
    return isinstance(variable, Sequence | Mapping | Instance | NewInstance | Class)


@rule_for(object.__format__)
def _format_object(trace: Trace, instance: Variable, specification: Variable, /) -> Variable:
    if trace.known(specification) != "":
        raise Unsupported(f"{trace.describe(instance)} takes no format")
    return trace.call(Constant(str), instance)


@rule_for(type.__repr__)
def _class_text(trace: Trace, cls: Variable, /) -> Variable:
    if not isinstance(cls := trace.examine(cls), Class) or cls.source is None:
        return fold(trace, type.__repr__, cls)
    return trace.read(CallExprNode(type.__repr__, cls.source))
