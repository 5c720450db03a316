"""Graph breaks: ending a translation early, with a result that says how to go on."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass

from guardcache._executor.errors import CannotRebuild, Unsupported
from guardcache._executor.python import resume
from guardcache._executor.python.attributes import special_method
from guardcache._executor.python.interpreter import Entered, Interpreter
from guardcache._executor.python.resume import Namespace, Point
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.variables import (
    NULL,
    Cell,
    Constant,
    Function,
    Instance,
    Method,
    NewInstance,
    OuterCell,
    Variable,
)
from guardcache._inspect.bytecode import NULL_IS_UNDER_CALLABLE
from guardcache.core import Dispatcher, Exits

# On the eager backend a graph saves less than a break costs, so a loop that breaks soon goes plain.
_MAX_LOOP_BREAKS = 16


@dataclass(frozen=True)
class Parts:
    """The rest of a decorated function, as its translations need to know it."""

    dispatcher_at: Callable[[Point, Namespace], Dispatcher]
    is_eager: bool  # then a graph saves little, and is not worth any price


def finish_plain(interpreter: Interpreter) -> object:
    """The result that runs the rest of the function as plain Python."""
    root = interpreter.root
    function = resume.plain_continuation(_point_of(root), _namespace_of(root))
    return resume.hand_over(function, _state_of(interpreter, root))


def run_one_instruction(interpreter: Interpreter, parts: Parts) -> object | None:
    """The result that runs the next instruction for real, or None if it cannot run alone."""
    step = resume.step(_point_of(interpreter.root), _namespace_of(interpreter.root))
    return step and _take(step, interpreter, parts)


def call_in_parts(interpreter: Interpreter, parts: Parts) -> object | None:
    """The result that makes the next call through a dispatcher, so that it has graphs of its own.

    None if the instruction is anything but a call that goes straight to a Python function.
    """
    root = interpreter.root
    position = root.position
    if root.instruction.is_protected or not _is_direct(interpreter, root.callee):
        return None
    interpreter.stops_at_inline = True
    try:
        while True:
            interpreter.execute(root)
    except Entered as entered:
        callee = entered.frame
    root.position = position
    while callee.instruction.op == "MAKE_CELL":
        interpreter.execute(callee)
    target = Constant(parts.dispatcher_at(_point_of(callee), _namespace_of(callee)))
    root.stack += [NULL, target] if NULL_IS_UNDER_CALLABLE else [target, NULL]
    root.stack += [callee.locals[name] for name in sorted(callee.locals)]
    step = resume.call_step(_point_of(root), len(callee.locals), _namespace_of(root))
    return _take(step, interpreter, parts)


def _is_direct(interpreter: Interpreter, callee: Variable | None) -> bool:
    callee = callee and interpreter.examine(callee)
    if isinstance(callee, Instance | NewInstance):
        if callee.cls.value is Dispatcher or callee.cls.value is functools.partial:
            return False
        callee = special_method(interpreter, callee, "__call__")
    if isinstance(callee, Method):
        callee = interpreter.examine(callee.function)
    return isinstance(callee, Function) and not callee.code.co_flags & inspect.CO_GENERATOR


def _take(step: resume.Step, interpreter: Interpreter, parts: Parts) -> object:
    root = interpreter.root
    state = _state_of(interpreter, root)
    targets = tuple(parts.dispatcher_at(point, _namespace_of(root)) for point in step.points)
    exits = Exits(
        targets, _MAX_LOOP_BREAKS if parts.is_eager and root.instruction.is_in_loop else None
    )
    return resume.hand_over(step.function, [exits, *state])


def _namespace_of(frame: SymbolicFrame) -> Namespace:
    return frame.function.scope.function.__globals__


def _point_of(frame: SymbolicFrame) -> Point:
    names = tuple(sorted(frame.locals))
    cells = frozenset(name for name in names if isinstance(frame.locals[name], Cell | OuterCell))
    stack = tuple(variable is NULL for variable in frame.stack)
    return Point(frame.function.code, frame.position, stack, names, cells)


def _state_of(interpreter: Interpreter, frame: SymbolicFrame) -> list[object]:
    """The stack and the locals, as arguments of a statement."""
    state = []
    with interpreter.graph.handing_over():
        for variable in (*frame.stack, *(frame.locals[name] for name in sorted(frame.locals))):
            try:
                state.append(None if variable is NULL else interpreter.graph.argument(variable))
            except Unsupported:
                if variable not in interpreter.made_at:
                    raise
                raise CannotRebuild(interpreter.made_at[variable]) from None
    return state
