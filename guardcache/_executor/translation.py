"""Translate one call."""

import re
import sys
from dataclasses import dataclass, replace

from guardcache._executor.errors import (
    CannotRebuild,
    NeedsFrame,
    RunsPlain,
    TooLong,
    Unsupported,
    WouldRaise,
)
from guardcache._executor.payoff import is_slower_than_plain
from guardcache._executor.python.breaks import Extent, Parts, break_here
from guardcache._executor.python.interpreter import Interpreter
from guardcache._executor.python.real_frames import LeftByBreak
from guardcache._executor.python.resume import Point
from guardcache._executor.state.budget import Budget, StartAgain
from guardcache._executor.state.dynamism import Dynamism
from guardcache._executor.state.nesting import with_room_for_frames
from guardcache._executor.state.path import Snapshot
from guardcache._support.extent import TooLarge
from guardcache.backends.delegation import is_python
from guardcache.backends.needs import Needs
from guardcache.core import ExprNodeBase, Frame, GuardNodeBase
from guardcache.sir import Graph, Location
from guardcache.sir.internal import all_statements, is_large, recovery_inputs, symbols_in

_MAX_REWINDS = 6  # to the instructions that made objects which cannot be rebuilt
_MAX_REPEATS = 2  # of a whole budget, after which no rewind begins
_GIVING_UP = (Unsupported, RecursionError, TooLarge)


@dataclass
class Refusal:
    """Why the calls that pass `guards` run as plain Python."""

    guards: list[GuardNodeBase]
    file: str
    line: int
    reason: str
    is_own_error: bool = False  # the function raises, and would under any translator
    is_consequence: bool = False  # of an earlier break, which is the one to count

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


@dataclass
class Translation:
    """What the calls that pass `guards` do. `inputs` fetch the inputs of `graph`."""

    guards: list[GuardNodeBase]
    inputs: list[ExprNodeBase]
    graph: Graph
    result: object
    location: Location
    stop: Refusal | None = None  # why it ends before the function does

    def __str__(self) -> str:
        return str(self.graph)


def translate(
    frame: Frame,
    dynamism: Dynamism,
    budget: Budget,
    needs: Needs,
    start: Point | None,
    parts: Parts | None,
) -> Translation | Refusal:
    """Interpret the call that `frame` stands for. This changes nothing and runs no user code.

    `start` is where to begin after a graph break. Without `parts`, a break is a refusal.
    """
    interpreter = Interpreter(frame, dynamism, budget, needs, start, fullgraph=parts is None)
    beginning = Snapshot(interpreter)
    try:
        return _finish(interpreter, _run(interpreter, beginning), parts)
    except _GIVING_UP as error:
        # Only its class and text are kept: the error itself would tie this frame into a cycle.
        failure, reason = type(error), str(error)
        if isinstance(error, RecursionError):
            failure, limit = TooLong, sys.getrecursionlimit()
            reason = f"a value is nested too deeply for the recursion limit, {limit}"
        elif isinstance(error, TooLarge):
            failure, reason = TooLong, f"a value cannot be guarded: {error}"
        is_caught = any(each.instruction.is_protected for each in interpreter.frames)
        is_own_error = issubclass(failure, WouldRaise) and not is_caught
        refusal = Refusal(interpreter.assume.chain(), *interpreter.location(), reason, is_own_error)
        refusal.is_consequence = failure is LeftByBreak
        if parts is None or not interpreter.time or failure is RunsPlain:
            return refusal
        translation = _until_break(interpreter, failure, beginning, parts)
        return refusal if translation is None else replace(translation, stop=refusal)
    finally:
        beginning.restore()  # or cycles would keep the caller's arrays alive until a collection


def _run(interpreter: Interpreter, beginning: Snapshot) -> object:
    while True:
        try:
            return with_room_for_frames(interpreter.run)
        except StartAgain:
            pass
        except Unsupported as error:
            if type(error) is not Unsupported or not interpreter.foldable:
                raise
            interpreter.budget.unrolled |= dict.fromkeys(interpreter.foldable, str(error))
        beginning.restore()
        interpreter.budget.start_again()


def _until_break(
    interpreter: Interpreter, failure: type[Exception], beginning: Snapshot, parts: Parts
) -> Translation | None:
    """Translate up to where the interpreter gave up, or None if nothing would be gained.

    The guards behind the break stay, and keep the calls that would not break out of its entry.
    """
    time, extent = interpreter.time, Extent.INSTRUCTION
    if issubclass(failure, WouldRaise):
        extent = Extent.FUNCTION
    elif issubclass(failure, NeedsFrame):
        extent = Extent.CALL
    elif issubclass(failure, TooLong):
        if time > interpreter.time_outside_loops or len(interpreter.frames) < 2:
            time = interpreter.time_outside_loops
            if parts.is_eager or not _has_heavy_body(interpreter):
                extent = Extent.FUNCTION
        else:  # as in a recursion, which would be as long again in each of its frames
            time = interpreter.time_in_root
    for _ in range(_MAX_REWINDS):
        if not time or interpreter.budget.total > _MAX_REPEATS * interpreter.budget.limit:
            break
        is_there = time == interpreter.intact_at
        interpreter.intact_at = 0
        interpreter.budget.start_again()
        try:
            if not is_there:
                beginning.restore()
                interpreter.run_until(time)
            result, goes_on = break_here(interpreter, parts, extent)
            if not goes_on and all(map(is_python, interpreter.graph.statements)):
                break
            return _finish(interpreter, result, parts)
        except CannotRebuild as unbuilt:
            time = time if is_there else unbuilt.time  # only `run_until` notes what is made when
        except _GIVING_UP:
            break
    return None


def _has_heavy_body(interpreter: Interpreter) -> bool:
    """Whether an iteration of the loop that is too long to unroll is worth a call of a part."""
    frame, unrolled = interpreter.frames[-1], interpreter.budget.unrolled
    loops = frame.flow.loops
    inside = loops[frame.position].body - {frame.position} if frame.position in loops else ()
    if any(at in inside and (frame.function.code, at) not in unrolled for at in loops):
        return True
    statements = all_statements(
        interpreter.graph.statements[interpreter.statements_outside_loops :]
    )
    return any(len(each.blocks) == 1 or any(map(is_large, each.outputs)) for each in statements)


def _finish(interpreter: Interpreter, result: object, parts: Parts | None) -> Translation:
    builder, code = interpreter.graph, interpreter.code
    outputs = list(dict.fromkeys(symbols_in(result)))
    used = {*outputs, *(symbol for each in builder.statements for symbol in each.inputs)}
    used.update(recovery_inputs(builder.statements))
    inputs = {source: symbol for source, symbol in builder.inputs.items() if symbol in used}
    name = re.sub(r"\W", "_", code.co_name)
    graph = Graph(list(inputs.values()), outputs, builder.statements.copy(), name)
    if parts and parts.is_eager and is_slower_than_plain(graph, interpreter.instructions_run):
        raise RunsPlain("its item-by-item stores and copies would be slower than plain Python")
    namespace = interpreter.function.__globals__
    location = Location(code.co_filename, code.co_firstlineno, code.co_name, namespace)
    return Translation(interpreter.assume.chain(), list(inputs), graph, result, location)
