"""`warnings.warn` and the methods of loggers, as statements that seem to come from their line."""

import operator
import sys
import types
import warnings
from collections.abc import Callable

from guardcache._executor.errors import Unsupported
from guardcache._executor.python.attributes import load_attribute
from guardcache._executor.python.builtin_calls import rule_for
from guardcache._executor.state.rules import CALLS, Arguments, Keywords
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import NONE, Constant, Function, Method, Variable
from guardcache.core import CallExprNode

_LEVELS = {
    f"Logger.{name}": 10 * rank
    for rank, name in enumerate(("debug", "info", "warning", "error", "critical"), 1)
}
_ENABLED = {level: operator.methodcaller("isEnabledFor", level) for level in _LEVELS.values()}
_RELAY = (lambda function, *args, **kwargs: function(*args, **kwargs)).__code__


def _relay(trace: Trace, level: int) -> Callable[..., object]:
    """A function that makes a call, and has the file, name and line of an interpreted frame."""
    if not 0 < level <= len(trace.frames):
        raise Unsupported("a warning is attributed to a caller of the function")
    at = trace.frames[-level].location()
    code = _RELAY.replace(co_filename=at.file, co_name=at.function, co_firstlineno=at.line)
    return types.FunctionType(code, at.globals or {})


@rule_for(warnings.warn)
def _warn(
    trace: Trace, message: Variable, category: Variable = NONE, stacklevel: Variable | None = None
) -> None:
    level = trace.known(stacklevel or Constant(1))
    if type(level) is not int or trace.class_of(message).value is not str:
        raise Unsupported("there is no rule for this call of warnings.warn")
    trace.graph.effect(_relay(trace, level), Constant(warnings.warn), message, category)


def _has_plain_test(trace: Trace, logger: Variable, method: Function) -> bool:
    """Whether a guard can ask the logger if it is enabled, without running the user's code."""
    for name in ("isEnabledFor", "getEffectiveLevel"):
        found = load_attribute(trace, logger, name)
        function = trace.examine(found.function) if isinstance(found, Method) else None
        if not (isinstance(function, Function) and function.scope is method.scope):
            return False
    return not trace.heap.was_stored("disabled")


@CALLS.register_for(Function)
def _log(trace: Trace, callee: Variable, args: Arguments, kwargs: Keywords) -> Variable | None:
    logging = sys.modules.get("logging")
    if not (logging and isinstance(callee, Function)):
        return None
    level = _LEVELS.get(callee.code.co_qualname)
    if level is None or callee.scope.function.__globals__ is not vars(logging):
        return None
    logger = args[0] if args else NONE
    if logger.source is None or len(args) < 2 or kwargs:
        raise Unsupported("there is no rule for this call of a logger")
    if _has_plain_test(trace, logger, callee):
        is_enabled = CallExprNode(_ENABLED[level], logger.source)
        if not trace.assume.truth(is_enabled, bool(is_enabled.eval(trace.frame))):
            return NONE
    trace.graph.effect(_relay(trace, 1), callee, *args)
    return NONE
