"""Errors that a statement raises at run time, inside a `try` or a `with` that was translated away.

The statement gets a recovery, which rebuilds the frame of the handler and its callers, and raises
the error there. Only an error runs it, and the call then goes on as plain Python.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Sequence
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.python import resume
from guardcache._executor.python.frame_objects import state_of
from guardcache._executor.python.generators import Generator
from guardcache._executor.python.resume import Namespace, Point
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.graph_builder import GraphBuilder
from guardcache._executor.state.variables import Variable
from guardcache._executor.state.watch import Watch
from guardcache.sir import Op, Symbol
from guardcache.sir.internal import Recovery


def find_recovery(
    generators: dict[Generator, int], closable: list[Variable], graph: GraphBuilder
) -> Recovery | None:
    """The recovery of a statement that comes now. It is the last one, while nothing has changed.

    A generator that an error drops runs its `finally`, so it needs a recovery as a handler does.
    `closable` are the real objects of that kind that a break has left on the stack.
    """
    for generator in [each for each in generators if each.is_finished]:
        del generators[generator]
    waiting = [each for each in generators if each.needs_closing]
    frames = graph.frames.copy()
    while frames and not has_handler(frames[-1]):
        frames.pop()
    if not (frames or waiting or any(each in graph.frames[0].stack for each in closable)):
        return None
    frames = frames or graph.frames[:1]
    frame = frames[-1]
    if not frame.is_resumable:
        raise Unsupported(
            "an operation that can raise is inside a try or with block of a generator, "
            "or of a function that Python calls on its own, such as `__init__`"
        )
    handler = frame.instruction.handler
    stack = frame.stack[: handler.depth if handler else 0]
    # While a frame runs, the stacks and the locals of its callers stay as they are.
    key = frame, handler, stack, frame.locals.copy(), waiting
    notes = graph.recovery_notes
    if notes and notes[0] == key and not notes[1].has_changed():
        return notes[2]  # type: ignore[no-any-return]
    stacks = [*(each.stack for each in frames[:-1]), stack]
    state = Watch([*waiting, *stacks, *(each.locals for each in frames)], graph.dropped)
    try:
        recovery = _recovery(graph, frames, stacks, waiting)
    except Unsupported as error:
        if type(error) is not Unsupported:
            raise
        raise Unsupported(f"a handler could not be resumed after an error here: {error}") from None
    finally:
        state.forget_symbols()
    graph.recovery_notes = key, state, recovery
    return recovery


def has_handler(frame: SymbolicFrame) -> bool:
    instruction = frame.instruction
    return bool(instruction.is_protected or (instruction.handler and frame.handled))


def _recovery(
    graph: GraphBuilder,
    frames: list[SymbolicFrame],
    stacks: list[list[Variable]],
    waiting: list[Generator],
) -> Recovery:
    error = Symbol("error")
    with graph.aside() as statements:
        graph.arguments(list(waiting))  # those that no frame holds are dropped, and so closed
        if handled := next(filter(None, (each.handled for each in reversed(frames))), None):
            graph.python_value(Op.of_function(_chain), error, graph.argument(handled))
        places = [(Point.of(f, s), f.namespace) for f, s in zip(frames, stacks, strict=True)]
        states = [state_of(graph, f, s) for f, s in zip(frames, stacks, strict=True)]
        result = graph.python_value(Op("throw", _Throw(places)), error, states)
    return Recovery(error, statements, result)


class _Throw:
    """Makes the handover that raises an error in the last of some frames."""

    def __init__(self, places: list[tuple[Point, Namespace]]) -> None:
        self._places = places

    @functools.cached_property
    def _functions(self) -> list[types.FunctionType]:
        *callers, last = self._places
        return [*(resume.calling(*place) for place in callers), resume.throwing(*last)]

    def __call__(self, error: BaseException, states: Sequence[Any]) -> object:
        top: object = error
        for function, (stack, variables) in zip(self._functions[::-1], states[::-1], strict=True):
            top = resume.hand_over(function, [*stack, top, *variables])
        return resume.hand_over(_after_failed_graph, [top, error])


def _after_failed_graph(state: list[Any]) -> object:
    """The traceback has the frame of the graph, which would keep alive what the handlers drop."""
    error, handover = state
    state.clear()
    frame = error.__traceback__.tb_frame
    with contextlib.suppress(RuntimeError):  # the first of its callers that is still running
        while frame is not None:  # a recovery has failed in its turn, if there are several
            frame.clear()
            frame = frame.f_back
    return handover


def _chain(error: BaseException, handled: BaseException) -> None:
    """Give an error the context that it would have had, if its handler had been running."""
    outside, link, seen = sys.exception(), error, set()
    while link.__context__ is not None and link.__context__ is not outside and id(link) not in seen:
        seen.add(id(link))
        link = link.__context__
    link.__context__ = handled
