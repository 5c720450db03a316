"""Leave to Python the code in which a debugger will stop, or that adds to its own `locals()`."""

import os
import sys
from types import CodeType

from guardcache._executor.errors import NeedsFrame, Unsupported
from guardcache._executor.state.variables import Constant, Function, Variable

_HOOKS = (breakpoint, sys.__breakpointhook__)
_USERS_OF_LOCALS = ((exec, 1), (eval, 1), (locals, 0), (vars, 0))  # with so many arguments
_PACKAGES = ("pdb", "ipdb", "pudb", "_pytest")  # pytest replaces pdb's `set_trace`


class LeftByBreak(Unsupported):
    """Python has to advance or drop an object that an earlier break has made real."""


def refuse_debugger_call(callee: Variable) -> None:
    """Give up on `breakpoint()`, `pdb.set_trace()` and what they are made of."""
    match callee:
        case Constant(value=function) if any(function is hook for hook in _HOOKS):
            raise NeedsFrame("breakpoint() starts a debugger")
        case Constant(value=function) if function is sys.settrace or function is sys.setprofile:
            raise NeedsFrame(f"{function.__name__}() watches the frames that follow")
        case Function(code=code, scope=scope) if code.co_name == "set_trace":
            module = dict.get(scope.function.__globals__, "__name__")
            if type(module) is str and module.partition(".")[0] in _PACKAGES:
                raise NeedsFrame("set_trace() starts a debugger")


def refuse_new_locals(callee: Variable, argument_count: int) -> None:
    """Before 3.13 a frame keeps the names that these add, and a break starts another frame."""
    if sys.version_info < (3, 13) and isinstance(callee, Constant):
        for function, count in _USERS_OF_LOCALS:
            if callee.value is function and argument_count == count:
                raise NeedsFrame(f"{function.__name__}() can add to the function's locals")


def refuse_breakpoints(code: CodeType) -> None:
    """Give up on a function with a line on which pdb's `break` was used."""
    registry = getattr(sys.modules.get("bdb"), "Breakpoint", None)
    if registry is None or not registry.bplist:
        return
    file = os.path.normcase(os.path.abspath(code.co_filename))
    last = max(line or 0 for _, _, line in code.co_lines())
    for name, line in list(registry.bplist):
        if name in (file, code.co_filename) and code.co_firstlineno <= line <= last:
            raise NeedsFrame(f"the debugger has a breakpoint on line {line} in {code.co_name}")
