"""What captured loops and branches share: running one block, and giving up on it.

A block may change only the locals of its frame, and the contents of arrays and tensors. If it does
more, or meets what cannot be translated, the translation starts again without it.
"""

import contextlib
import functools
from collections.abc import Collection, Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from guardcache._executor.errors import Unsupported
from guardcache._executor.python.merging import UNBOUND
from guardcache._executor.python.raising import emit_raise
from guardcache._executor.python.recovery import has_handler
from guardcache._executor.state.budget import StartAgain
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    NULL,
    Cell,
    Constant,
    Iterator,
    Number,
    OuterCell,
    Variable,
)
from guardcache._executor.state.watch import Watch
from guardcache._inspect.flow import END, Loop, ends
from guardcache.sir import Graph, Location, Symbol
from guardcache.sir.internal import close, control_statement

MAX_DEPTH = 16  # CPython compiles no more than 20 nested loops
MAX_FAILURES = 24

# The places of a frame's values: a local's name, a depth on the stack, or a cell for its content.
Slots = dict[Hashable, Variable]
GOES_ON, EXIT = ("goes on",), ("exit",)  # the slots that say how an iteration has ended

_CELLS = (Cell, OuterCell)  # a store goes into them, and leaves the local as it is
_READS_LOCALS = frozenset({"locals", "vars", "dir", "eval", "exec", "f_locals"})


@dataclass
class OpenBlock:
    """A loop or a branch whose blocks are being translated."""

    frame: SymbolicFrame
    site: Hashable
    can_unroll: bool
    loop: Loop | None  # the innermost captured one in this frame, which may be this
    exits: dict[int, int]  # of that loop, with the depth of the stack at each
    changing: set[str]  # the locals that that loop assigns
    depth: int  # of the stack at its header
    ended: Slots | None = None  # what an iteration has ended with, when a branch has run to there


def site_of(frame: SymbolicFrame) -> Hashable:
    return frame.function.code, frame.position


def innermost(trace: Trace, frame: SymbolicFrame) -> OpenBlock | None:
    return next((each for each in reversed(trace.open_blocks) if each.frame is frame), None)


def may_begin(trace: Trace, frame: SymbolicFrame) -> bool:
    budget = trace.budget
    return site_of(frame) not in budget.unrolled and budget.failed_blocks < MAX_FAILURES


@contextlib.contextmanager
def opened(trace: Trace, block: OpenBlock) -> Generator[None]:
    """A failure is blamed on the innermost loop that can be unrolled, or else on the outermost."""
    budget, graph, others = trace.budget, trace.graph, trace.open_blocks
    try:
        if len(others) >= MAX_DEPTH:
            raise Unsupported(f"loops and branches are nested over {MAX_DEPTH} deep")
        if not _READS_LOCALS.isdisjoint(block.frame.function.code.co_names):
            raise Unsupported("the function may read its own locals by name")
        if not others:
            graph.begin_blocks()
            graph.check_in_block = functools.partial(
                _require_same_handlers, trace.frames, _handlers(trace.frames)
            )
        others.append(block)
        yield
        others.pop()
    except Unsupported as error:
        around = [*others, block]
        blamed = next((each for each in reversed(around) if each.can_unroll), around[0])
        if blamed.can_unroll:  # the loops inside may have been unrolled for what this one causes
            code, loop = blamed.frame.function.code, blamed.loop
            for position in loop.body if loop else ():
                budget.unrolled.pop((code, position), None)
        budget.unrolled[blamed.site] = str(error)
        budget.failed_blocks += 1
        raise StartAgain from None


def _handlers(frames: list[SymbolicFrame]) -> list[object]:
    """Each handler that an error would reach, with the values that it would find."""
    found: list[object] = []
    for frame in filter(has_handler, frames):
        assert frame.instruction.handler is not None
        target = frame.instruction.handler.target
        names = frame.flow.live(target)
        found += frame, target, _slots(frame, names, None)
    return found


def _require_same_handlers(frames: list[SymbolicFrame], before: list[object]) -> None:
    if _handlers(frames) != before:
        raise Unsupported("a try or with block would need a value from inside it after an error")


def _cells(frame: SymbolicFrame) -> list[Cell]:
    return [each for each in frame.locals.values() if type(each) is Cell]


def _slots(frame: SymbolicFrame, names: Collection[str], depth: int | None) -> Slots:
    """With `depth`, the stack from there up is included."""
    values = {name: frame.locals.get(name, UNBOUND) for name in sorted(names)}
    slots: Slots = {name: each for name, each in values.items() if type(each) not in _CELLS}
    slots |= {cell: cell.content or UNBOUND for cell in _cells(frame)}
    return slots if depth is None else slots | dict(list(enumerate(frame.stack))[depth:])


def all_slots(frame: SymbolicFrame) -> Slots:
    return _slots(frame, frame.locals, 0)


def live_slots(frame: SymbolicFrame, changing: set[str], depth: int) -> Slots:
    return _slots(frame, changing & frame.flow.live(frame.position), depth)


def install(frame: SymbolicFrame, slots: Slots, changing: set[str], depth: int) -> None:
    """Put values into a frame. Of the `changing` locals, those that nothing will read are unset."""
    for name in changing:
        if type(frame.locals.get(name)) not in _CELLS:
            frame.locals.pop(name, None)
    del frame.stack[depth:]
    for place, value in slots.items():
        if type(place) is Cell:
            place.content = None if value is UNBOUND else value
        elif type(place) is str and value is not UNBOUND:
            frame.locals[place] = value
    frame.stack += [slots[at] for at in sorted(at for at in slots if type(at) is int)]


@contextlib.contextmanager
def unchanged(trace: Trace, frame: SymbolicFrame) -> Generator[None]:
    """Require that a block leaves all but the frame's own slots alone, and put those back."""
    saved = frame.locals.copy(), frame.stack.copy(), frame.position
    contents = {cell: cell.content for cell in _cells(frame)}
    roots = [part for each in trace.frames for part in (each.stack, each.locals)]
    watch = Watch(
        [*roots, list(contents.values())],
        trace.graph.dropped,
        ignores=lambda each: isinstance(each, Number | Constant) or each in contents,
    )
    settings, flags = trace.settings.copy(), len(trace.flag_changes)
    reads = trace.computed_reads.copy()
    yield
    if watch.has_changed():
        raise Unsupported("it makes or changes a Python object")
    if trace.settings != settings or any(each is not NONE for each in trace.flag_changes[flags:]):
        raise Unsupported("it changes a mode or a gradient flag")
    trace.computed_reads.clear()
    trace.computed_reads.update(reads)
    frame.locals, frame.stack, frame.position = saved
    for cell, content in contents.items():
        cell.content = content


def run_until(trace: Trace, block: OpenBlock, join: int, changing: set[str]) -> Slots | None:
    """Go on to `join`, a `return` or the end of the iteration, and give the values there.

    There are none if the path raises.
    """
    frame, doomed = block.frame, block.frame.flow.doomed
    while True:
        if frame.position == END:
            assert block.ended is not None
            return block.ended
        if frame.position in doomed:
            emit_raise(trace, frame)
            return None
        if ends(block.loop, frame.position):
            return _end_iteration(block)
        if frame.position == join:
            return live_slots(frame, changing, 0)
        if frame.instruction.op == "RETURN_VALUE":
            return _slots(frame, (), None) | {0: frame.stack[-1]}
        if frame.instruction.op == "YIELD_VALUE":
            raise Unsupported("it yields")
        trace.step(frame)


def skip_tidying(frame: SymbolicFrame) -> None:
    """Go past the jumps and pops at a loop's exit, so that exits to one place count as one."""
    while True:
        op, arg = frame.instruction[:2]
        if op == "JUMP" and arg > frame.position:
            frame.position = arg
        elif op == "POP_TOP" and (type(frame.stack[-1]) is Iterator or frame.stack[-1] is NULL):
            frame.pop()
            frame.position += 1
        else:
            return


def _end_iteration(block: OpenBlock) -> Slots:
    frame, loop = block.frame, block.loop
    assert loop is not None
    if frame.position != loop.header:
        skip_tidying(frame)
    slots = live_slots(frame, block.changing, block.depth)
    slots[GOES_ON] = Constant(frame.position == loop.header)
    if frame.position != loop.header:
        block.exits[frame.position] = len(frame.stack)
        slots[EXIT] = Constant(list(block.exits).index(frame.position))
    elif frame.instruction.op == "FOR_ITER":  # which may find the range at its end
        slots[EXIT] = Constant(0)
    return slots


def emit_blocks(
    trace: Trace,
    name: str,
    args: Sequence[Any],
    blocks: list[Graph],
    outputs: list[Symbol],
    location: Location,
    same: dict[Symbol, Symbol],
) -> None:
    closed, captured = close(blocks, same)
    statement = control_statement(name, [*args, *captured], closed, outputs, location)
    for symbol in statement.aliases:
        symbol.named = True  # so that a result which is this very array is no temporary either
    trace.graph.emit(statement)
