"""A branch on contents as an `if` statement. Both arms run up to where their paths meet."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Hashable

from guardcache._executor.arrays import ndarrays
from guardcache._executor.errors import Unsupported
from guardcache._executor.python import blocks, merging
from guardcache._executor.python.blocks import GOES_ON, OpenBlock, Slots, site_of
from guardcache._executor.state.budget import StartAgain
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import UNSURE, Constant, GraphValue, Variable
from guardcache._inspect.flow import END
from guardcache.sir import Graph, Statement, Symbol
from guardcache.sir.internal import either, is_array, meta_of

Arm = Callable[[], None]  # takes the frame to where the arm begins


def capture_test(trace: Trace, frame: SymbolicFrame) -> bool:
    """Translate the test of an array or a tensor that comes next, if that can be done."""
    last, condition = frame.position, frame.stack[-1]
    while frame.instructions[last].op == "NOT":
        last += 1
    test, is_negated = frame.instructions[last], bool((last - frame.position) % 2)
    if test.op not in ("JUMP_IF_TRUE", "JUMP_IF_FALSE"):
        if type(condition) is not GraphValue or is_array(condition.symbol):
            return False
        frame.stack[-1] = ndarrays.apply(trace, operator.not_ if is_negated else bool, condition)
        frame.position = last
        return True
    targets = [test.arg, last + 1][:: 1 if (test.op == "JUMP_IF_TRUE") != is_negated else -1]
    if not blocks.may_begin(trace, frame) or not _stays_in_its_loop(trace, frame, targets):
        return False

    def go_to(target: int) -> None:
        frame.pop()
        frame.position = target

    first, second = (functools.partial(go_to, target) for target in targets)
    branch(trace, frame, condition, (first, second), targets)
    return True


def _stays_in_its_loop(trace: Trace, frame: SymbolicFrame, targets: list[int]) -> bool:
    """A branch that can end a loop needs that loop to be a block, and not to be unrolled."""
    flow, outer, budget = frame.flow, blocks.innermost(trace, frame), trace.budget
    loop = next((each for each in flow.loops.values() if frame.position in each.body), None)
    if loop is None or (outer and outer.loop is loop) or flow.join(targets, None) in loop.body:
        return True
    site = frame.function.code, loop.header
    if site in budget.unrolled:
        budget.unrolled[site_of(frame)] = budget.unrolled[site]
        return False
    if site not in budget.rolled:
        budget.rolled.add(site)
        raise StartAgain
    return True  # the frame was resumed in the middle of the loop


def branch(
    trace: Trace,
    frame: SymbolicFrame,
    condition: Variable,
    arms: tuple[Arm, Arm],
    targets: list[int],
    assigned: Collection[str] = (),
) -> None:
    """Emit the statement, and leave the frame where the paths from all of `targets` meet.

    `assigned` are the locals that the arms assign before they come to those.
    """
    flow, outer = frame.flow, blocks.innermost(trace, frame)
    block = OpenBlock(frame, site_of(frame), False, None, {}, set(), 0)
    if outer is not None:
        block = dataclasses.replace(outer, site=block.site, can_unroll=False)
    join, location = flow.join(targets, block.loop), frame.location()
    changing = flow.assigned(flow.reach(targets, [join], block.loop)).union(assigned)
    reached: list[Slots | None] = []
    bodies: list[list[Statement]] = []
    with blocks.opened(trace, block):
        for enter in arms:
            with blocks.unchanged(trace, frame), trace.graph.block() as statements:
                enter()
                reached.append(blocks.run_until(trace, block, join, changing))
                if reached[-1] is not None:
                    position = frame.position
            bodies.append(statements)
        ends = _with_raising_arm_filled(frame, reached)
        merge = _Merge(trace, bodies)
        is_last_test = outer is not None and outer.site == (
            frame.function.code,
            outer.loop and outer.loop.header,
        )
        slots: Slots = {}
        for place in ends[0] | ends[1]:
            first, second = (each.get(place) for each in ends)
            if first is second and first is not None:
                slots[place] = first
            elif first and second and any(merging.is_empty_cell(place, v) for v in (first, second)):
                slots[place] = UNSURE
                trace.foldable.append(block.site)
            elif (
                place is GOES_ON and is_last_test and not any(bodies) and _are_flags(first, second)
            ):
                slots[place] = condition
            else:
                choose = functools.partial(merge.choose, place)
                slots[place] = merging.map_leaves(trace, choose, first, second)
        may_raise = type(condition) is not GraphValue or is_array(condition.symbol)
        if merge.outputs or any(bodies) or (may_raise and slots.get(GOES_ON) is not condition):
            graphs = [Graph([], *pair) for pair in zip(merge.results, bodies, strict=True)]
            head = [trace.graph.argument(condition)]
            blocks.emit_blocks(trace, "if", head, graphs, merge.outputs, location, {})
    if outer is not None and GOES_ON in slots:
        outer.ended, frame.position = slots, END
    else:
        blocks.install(frame, slots, changing, 0)
        frame.position = position


def _with_raising_arm_filled(frame: SymbolicFrame, ends: list[Slots | None]) -> list[Slots]:
    """An arm that raises agrees with the other one on all that was there before the branch."""
    other = next((each for each in ends if each is not None), None)
    if other is None:
        raise Unsupported("an exception is raised")
    if None not in ends:
        return [each or {} for each in ends]
    before = set(blocks.all_slots(frame).values())
    kept = {place: value for place, value in other.items() if value in before}
    return [kept if each is None else each for each in ends]


def _are_flags(first: Variable | None, second: Variable | None) -> bool:
    return (
        isinstance(first, Constant) and isinstance(second, Constant) and first.value > second.value
    )


class _Merge:
    """Collects the outputs of an `if`, and what each arm returns for them."""

    def __init__(self, trace: Trace, bodies: list[list[Statement]]) -> None:
        self._trace, self._bodies = trace, bodies
        self._defined = {symbol for body in bodies for each in body for symbol in each.outputs}
        self._chosen: dict[tuple[Variable | None, ...], Variable] = {}
        self.outputs: list[Symbol] = []
        self.results: list[list[Symbol]] = [[], []]

    def choose(self, place: Hashable, *values: Variable | None) -> Variable:
        trace, present = self._trace, [each for each in values if each is not None]
        is_outer = len(present) == 2 or merging.is_from_before(present[0], self._defined)
        if is_outer and merging.are_same(present[0], present[-1]):
            return present[0]
        if values not in self._chosen:
            first, last = (merging.meta_if_mergeable(trace, present[at]) for at in (0, -1))
            if not (meta := first and last and either(first, last)):
                raise merging.cannot_merge(trace, place, *present)
            merged = self._chosen[values] = merging.new_like(trace, present[0], meta)
            assert merged.symbol is not None
            self.outputs.append(merged.symbol)
            for value, results, body in zip(values, self.results, self._bodies, strict=True):
                results.append(merging.result_of_block(trace, value, meta_of(merged.symbol), body))
        return self._chosen[values]
