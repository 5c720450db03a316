"""Regular expressions on constant text. Patterns and matches cannot change, so they are folded."""

import re
from collections.abc import Callable
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.python.builtin_calls import RULES, Rule
from guardcache._executor.python.folding import try_out
from guardcache._executor.python.keys import key_of
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import Function, Instance, Variable, literal

_SEARCHES = ("match", "fullmatch", "search", "findall", "split", "sub", "subn")
_FUNCTIONS = {vars(re)[name].__code__: vars(re)[name] for name in (*_SEARCHES, "compile")}
_READERS = ("group", "groups", "start", "end", "span", "__getitem__")


def _value(trace: Trace, operand: Variable) -> Any:
    operand = trace.examine(operand)
    if isinstance(operand, Instance) and operand.cls.value is re.Pattern and operand.source:
        trace.assume.identical(operand.source, operand.value)
        return operand.value
    is_flag = isinstance(operand, Instance) and operand.cls.value is re.RegexFlag
    return key_of(trace, operand) if is_flag else trace.known(operand)


def _folding_rule(function: Callable[..., Any]) -> Rule:
    def rule(trace: Trace, /, *args: Variable, **kwargs: Variable) -> Variable:
        values = [_value(trace, arg) for arg in args]
        keywords = {name: _value(trace, arg) for name, arg in kwargs.items()}
        if any(map(callable, [*values, *keywords.values()])):
            raise Unsupported("a function gives the replacement for a regular expression")
        return literal(try_out(function, *values, **keywords))

    return rule


for _cls, _names in ((re.Pattern, _SEARCHES), (re.Match, _READERS)):
    RULES.update({vars(_cls)[name]: _folding_rule(vars(_cls)[name]) for name in _names})


@CALLS.register_for(Function)
def _call(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    if isinstance(callee, Function) and callee.scope.function.__globals__ is vars(re):
        function = _FUNCTIONS.get(callee.code)
        return function and _folding_rule(function)(trace, *args, **kwargs)
    return None
