"""Graph breaks: ending a translation early, with a result that says how to go on."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from operator import getitem, setitem

from guardcache._executor.errors import CannotRebuild, Unsupported
from guardcache._executor.python import resume
from guardcache._executor.python.interpreter import Interpreter
from guardcache._executor.python.resume import Namespace, Point
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.variables import NULL, External, Tensor, Variable
from guardcache._inspect.lookup import is_one_of
from guardcache.core import Dispatcher, Exits
from guardcache.frameworks.capture import framework_of
from guardcache.sir import Statement, StatementKind
from guardcache.sir.internal import all_statements

# On the eager backend a graph of array work saves less than a break costs, so a loop that breaks
# soon goes plain. An operation on tensors takes much longer, and a model has many layers.
_MAX_LOOP_BREAKS = 16
_MAX_LOOP_BREAKS_WITH_TENSORS = 1024
_ARRAY_WORK = (StatementKind.NUMPY, StatementKind.TENSOR)


@dataclass(frozen=True)
class Parts:
    """The rest of a decorated function, as its translations need to know it."""

    dispatcher_at: Callable[[Point, Namespace], Dispatcher]
    is_eager: bool  # then a graph saves little, and is not worth any price


class Extent(enum.Enum):
    """What runs as plain Python at a break."""

    INSTRUCTION = enum.auto()
    FUNCTION = enum.auto()  # the rest of the innermost one
    CALL = enum.auto()  # the rest of its callers too


def break_here(interpreter: Interpreter, parts: Parts, extent: Extent) -> tuple[object, bool]:
    """The result that hands all frames over to real ones, and whether any part comes after it."""
    saves_little = parts.is_eager or _only_handles_items(interpreter.graph.statements)
    interpreter.graph.is_handing_over = True
    handover, goes_on = None, False
    for frame in reversed(interpreter.frames):
        stack, variables = _arguments(interpreter, frame)
        place = Point.of(frame, frame.stack), frame.namespace
        if handover is None:
            step = resume.step(*place) if extent is Extent.INSTRUCTION else None
            run_plain = resume.plain_continuation
        else:
            step = None if extent is Extent.CALL else resume.call_step(*place)
            run_plain, stack = resume.calling, [*stack, handover]
        if step:
            targets = tuple(parts.dispatcher_at(point, frame.namespace) for point in step.points)
            exits = Exits(targets, _max_iterations(frame) if saves_little else None)
            handover, goes_on = resume.hand_over(step.function, [exits, *stack, *variables]), True
        else:
            handover = resume.hand_over(run_plain(*place), [*stack, *variables])
    interpreter.require_no_closing()
    return handover, goes_on


def _only_handles_items(statements: list[Statement]) -> bool:
    """Whether it works on single items of arrays, at which no backend can make up for a break."""
    work = [each for each in all_statements(statements) if each.kind in _ARRAY_WORK]
    for each in work:
        is_on_items = is_one_of(each.op.function, (getitem, setitem)) or len(each.blocks) == 2
        symbols = () if is_on_items else (*each.inputs, *each.outputs)
        if len(each.blocks) == 1 or any(symbol.meta and symbol.meta.shape for symbol in symbols):
            return False
    return bool(work)


def _max_iterations(frame: SymbolicFrame) -> int | None:
    if not frame.instruction.is_in_loop:
        return None
    has_tensors = any(
        isinstance(each, Tensor) or (isinstance(each, External) and framework_of(each.value))
        for each in frame.locals.values()
    )
    return _MAX_LOOP_BREAKS_WITH_TENSORS if has_tensors else _MAX_LOOP_BREAKS


def _arguments(interpreter: Interpreter, frame: SymbolicFrame) -> tuple[list[object], list[object]]:
    """The stack and the locals, as arguments of a statement."""

    def argument(variable: Variable) -> object:
        try:
            return None if variable is NULL else interpreter.graph.argument(variable)
        except Unsupported:
            raise CannotRebuild(interpreter.made_at.get(variable, frame.called_at)) from None

    if frame.handled:  # only a real `raise` gives the exception its traceback
        raise CannotRebuild(interpreter.made_at.get(frame.handled, frame.called_at))
    variables = [frame.locals[name] for name in sorted(frame.locals)]
    return list(map(argument, frame.stack)), list(map(argument, variables))
