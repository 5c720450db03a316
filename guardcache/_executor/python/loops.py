"""A loop as a `for` or a `while` statement, whose block stands for every iteration.

The locals that the loop assigns are carried from one iteration to the next. The block is translated
with what is known of their first values, and again with less if an iteration hands on others.
"""

import copy
import functools
import itertools
import operator
from collections.abc import Hashable
from dataclasses import dataclass

from guardcache._executor.arrays import magnitudes
from guardcache._executor.errors import Unsupported
from guardcache._executor.python import blocks, merging
from guardcache._executor.python.blocks import EXIT, GOES_ON, OpenBlock, Slots, site_of
from guardcache._executor.python.branches import branch
from guardcache._executor.python.merging import UNBOUND
from guardcache._executor.python.operators import binary, truth
from guardcache._executor.state.budget import StartAgain
from guardcache._executor.state.frames import SymbolicFrame
from guardcache._executor.state.trace import Trace
from guardcache._executor.state.variables import (
    NONE,
    UNSURE,
    Cell,
    Constant,
    GraphValue,
    Iterator,
    Span,
    Tensor,
    Variable,
)
from guardcache._inspect.bytecode import ITERATOR_SLOTS
from guardcache._inspect.flow import Loop
from guardcache.sir import Graph, MetaInfo, Size, StatementKind, Symbol, ValueKind
from guardcache.sir.internal import all_statements, either, is_unknown, meta_of

MAX_UNROLLED = 8  # iterations of a loop that has no other inside
MAX_FOLDED = 256  # iterations of one that is only worth a block if its numbers can stay unknown

_COLLECTS = ("LIST_APPEND", "SET_ADD", "MAP_ADD", "YIELD_VALUE", "SEND")
_MAX_PASSES = 6
_INT, _BOOL = MetaInfo.from_number_type(int), MetaInfo.from_number_type(bool)


def capture_loop(trace: Trace, frame: SymbolicFrame) -> bool:
    """Translate all of the loop that begins here, if there is one and it is not to be unrolled."""
    flow, site = frame.flow, site_of(frame)
    loop = flow.loops.get(frame.position)
    if loop is None or not blocks.may_begin(trace, frame):
        return False
    is_needed, is_for = site in trace.budget.rolled, frame.instruction.op == "FOR_ITER"
    span = span_of(frame.iterator) if is_for else None
    if (is_for and span is None) or flow.has_any(loop.body, _COLLECTS):
        if is_needed:
            trace.budget.unrolled[site] = "its loop walks over or fills a Python object"
        return False
    if span is None:
        if not (is_needed or trace.graph.is_in_block):
            _count_round(trace, frame)
            return False
        if site in trace.budget.peeled:
            trace.first_rounds ^= {(frame, frame.position)}
            if (frame, frame.position) in trace.first_rounds:
                return False
        _Capture(trace, frame, loop, None, [], None).run(can_unroll=True)
        return True
    try:
        bounds = span.bounds()
    except Unsupported as error:
        trace.budget.unrolled[site] = str(error)
        raise StartAgain from None
    count = _count(bounds)
    if count is not None:
        is_nest = any(each in loop.body for each in flow.loops if each != loop.header)
        if count <= (1 if is_nest else MAX_UNROLLED) and not (
            count and (is_needed or span.is_rest)
        ):
            return False
    if site in trace.budget.peeled and not span.is_rest and _will_run(trace, bounds):
        _begin_first_iteration(trace, frame, span, bounds)
    else:
        if span.is_rest and site in trace.foldable:
            trace.foldable.remove(site)
        can_unroll = GraphValue not in map(type, bounds)
        _Capture(trace, frame, loop, span, bounds, count).run(can_unroll)
    return True


def is_short(span: Span) -> bool:
    """Whether a loop over it is unrolled, unless it has another inside."""
    count = _count(span.bounds())
    return count is not None and count <= MAX_UNROLLED


def _count(bounds: list[Variable]) -> int | None:
    values = [each.value for each in bounds if type(each) is Constant]
    return len(range(*values)[: MAX_FOLDED + 1]) if len(values) == 3 else None


def _will_run(trace: Trace, bounds: list[Variable]) -> bool:
    """Whether guards can make sure of a first iteration."""
    start, stop, step = bounds
    if GraphValue in map(type, bounds):
        return False
    if truth(trace, binary(trace, operator.lt, step, Constant(0))):
        start, stop = stop, start
    return truth(trace, binary(trace, operator.lt, start, stop))


def _begin_first_iteration(
    trace: Trace, frame: SymbolicFrame, span: Span, bounds: list[Variable]
) -> None:
    """Unroll one iteration, as after `total = 0` it may be the only one that meets a number."""

    def refuse() -> Variable:
        raise Unsupported("only the first iteration of a loop is unrolled")

    rest = [binary(trace, operator.add, bounds[0], bounds[2]), *bounds[1:]]
    _use_up(frame, Iterator(iter(refuse, None), span=Span(rest.copy, span.item, is_rest=True)))
    trace.foldable.append(site_of(frame))  # for a break could not rebuild that iterator
    frame.push(span.at(bounds[0]))
    frame.position += 1


def _use_up(frame: SymbolicFrame, successor: Variable) -> None:
    for each in _walked_by(frame.iterator):
        if not (each.span and each.span.is_rest):  # which only the loop holds
            each.has_raised, each.remake = True, None  # only the run knows how far it has come
    frame.stack[-ITERATOR_SLOTS] = successor


def span_of(iterator: Variable) -> Span | None:
    walked = _walked_by(iterator)
    is_new = all(not each.taken and not each.has_raised for each in walked)
    return walked[0].span if walked and is_new else None


def _walked_by(variable: Variable) -> list[Iterator]:
    if not isinstance(variable, Iterator):
        return []
    return [variable, *itertools.chain.from_iterable(map(_walked_by, variable.sources))]


def _count_round(trace: Trace, frame: SymbolicFrame) -> None:
    """A `while` is unrolled until it shows itself to be long."""
    key, statements = (frame, frame.position), len(trace.graph.statements)
    rounds, at_first = trace.rounds.get(key, (0, statements))
    trace.rounds[key] = rounds + 1, at_first
    if rounds > (MAX_UNROLLED if statements > at_first else MAX_FOLDED):
        trace.budget.rolled.add(site_of(frame))
        raise StartAgain


@dataclass
class _Carried:
    key: Hashable  # by which the next pass knows it
    initial: Variable | None  # None if it has no value before the loop
    inner: Variable  # at the start of an iteration
    following: Variable | None = None  # at the end; None if nothing will read it
    result: Variable | None = None


class _Capture:
    """`count` is the number of iterations if that is a constant, and at most `MAX_FOLDED + 1`."""

    def __init__(
        self,
        trace: Trace,
        frame: SymbolicFrame,
        loop: Loop,
        span: Span | None,
        bounds: list[Variable],
        count: int | None,
    ) -> None:
        self._trace, self._frame, self._loop = trace, frame, loop
        self._span, self._bounds, self._count = span, bounds, count
        self._flow = frame.flow
        self._changing = self._flow.assigned(loop.body)
        self._metas: dict[Hashable, MetaInfo] = {}  # wider than those of the first values
        self._loose: set[Size] = set()  # the unknowns among their sizes that stand for any
        self._carried: dict[Variable, _Carried] = {}  # by the inner value
        self._defined: set[Symbol] = set()  # in the block
        self._same: dict[Symbol, Symbol] = {}  # inner values that stay what they were at first

    def run(self, can_unroll: bool) -> None:
        trace, frame = self._trace, self._frame
        depth, location = len(frame.stack), frame.location()
        block = OpenBlock(frame, site_of(frame), can_unroll, self._loop, {}, self._changing, depth)
        with blocks.opened(trace, block):
            for _ in range(_MAX_PASSES):
                known = self._metas.copy(), NONE in trace.flag_changes
                with trace.graph.own_labels():
                    body, slots = self._translate(block)
                if known == (self._metas, NONE in trace.flag_changes):
                    break
            else:
                raise Unsupported("the types of its variables keep changing")
            if not block.exits:
                raise Unsupported("it never ends")
            carried = [each for each in self._carried.values() if each.result]
            self._check_worth(body, carried, block.site)
            initial = [each.initial and trace.graph.argument(each.initial) for each in carried]
            args = [*map(trace.graph.argument, self._bounds), *initial]
            outputs = [each.result.symbol for each in carried if each.result and each.result.symbol]
            name = "for" if self._span else "while"
            blocks.emit_blocks(trace, name, args, [body], outputs, location, self._same)
        if self._span:
            _use_up(frame, NONE)  # all that is left to do with it is to pop it
        self._leave(list(block.exits.items()), 0, slots, depth)

    def _translate(self, block: OpenBlock) -> tuple[Graph, Slots]:
        """One pass. It gives the block, and the values that the frame has after the loop."""
        trace, frame = self._trace, self._frame
        self._carried, self._same, index = {}, {}, []
        block.exits.clear()
        cells = {frame.locals.get(name) for name in self._changing}
        before = blocks.live_slots(frame, self._changing, block.depth)
        if self._span:
            ended = copy.copy(frame)
            ended.position, ended.stack = frame.instruction.arg, frame.stack[:-ITERATOR_SLOTS]
            blocks.skip_tidying(ended)
            block.exits[ended.position] = len(ended.stack)
            before[EXIT] = Constant(0)
        with blocks.unchanged(trace, frame), trace.graph.block() as statements:
            inner = before.copy()
            for place, value in before.items():
                if type(place) is not Cell or place in cells:
                    carry = functools.partial(self._carry, place, itertools.count())
                    inner[place] = merging.map_leaves(trace, carry, value, None)
            blocks.install(frame, inner, self._changing, block.depth)
            if self._span:
                name = frame.instructions[frame.position + 1].arg if not self._span.item else "i"
                index = [merging.new_like(trace, UNBOUND, _INT, name)]
                magnitudes.note(trace, index[0], range, self._bounds[:2])
                frame.push(self._span.at(index[0]))
                frame.position += 1
            else:
                trace.step(frame, may_begin_loop=False)
            after = blocks.run_until(trace, block, self._loop.header, self._changing)
        if after is None:
            raise Unsupported("an exception is raised")
        self._defined = {symbol for each in statements for symbol in each.outputs}
        self._defined.update(each.symbol for each in [*index, *self._carried] if each.symbol)
        goes_on, slots = after.pop(GOES_ON), {}
        if len(block.exits) < 2:
            after.pop(EXIT, None)
            inner.pop(EXIT, None)
        for place in inner | after:
            old, new = inner.get(place), after.get(place)
            if old is new and old is before.get(place) and old is not None:
                slots[place] = old
                continue
            if old in (UNBOUND, UNSURE) and new is not None:
                if new is UNSURE or not self._always_runs():
                    if not merging.is_empty_cell(place, old):
                        raise Unsupported(f"`{place}` has no value if it does not run")
                    slots[place] = UNSURE
                    trace.foldable.append(block.site)
                    continue
                old = None
            settle = functools.partial(self._settle, place)
            slots[place] = merging.map_leaves(trace, settle, old, new)
        carried = [each for each in self._carried.values() if each.result]
        results = [(each.following, _meta(each.inner)) for each in carried]
        if not (self._span and type(goes_on) is Constant and goes_on.value):
            results.insert(0, (goes_on, _BOOL))
        outputs = [merging.result_of_block(trace, *each, statements) for each in results]
        inputs = [
            each.symbol for each in [*index, *(each.inner for each in carried)] if each.symbol
        ]
        return Graph(inputs, outputs, statements), slots

    def _carry(
        self, place: Hashable, leaves: "itertools.count[int]", value: Variable | None, _: object
    ) -> Variable:
        assert value is not None
        key = place, next(leaves)
        meta = self._metas.get(key) or merging.meta_if_mergeable(self._trace, value)
        if meta is None:
            return value
        inner = merging.new_like(self._trace, value, meta, place)
        self._carried[inner] = _Carried(key, value, inner)
        return inner

    def _settle(self, place: Hashable, old: Variable | None, new: Variable | None) -> Variable:
        """The value after the loop of what an iteration finds as `old` and leaves as `new`."""
        trace, carried = self._trace, self._carried.get(old) if old else None
        if carried is None and old is not None:
            if new is not None and not merging.are_same(old, new):
                raise self._cannot_carry(place, old, new)
            return old
        meta = merging.meta_if_mergeable(trace, new) if new else None
        if carried is None:  # it is assigned before it is read, and read after the loop
            assert new is not None
            if merging.is_from_before(new, self._defined):
                return new
            if meta is None:
                raise Unsupported(f"{trace.describe(new)} is made inside it and used after it")
            inner = merging.new_like(trace, new, meta, place)
            carried = self._carried[inner] = _Carried(None, None, inner)
        elif new in (old, None) and isinstance(carried.initial, GraphValue | Tensor):
            assert carried.inner.symbol is not None
            self._same[carried.inner.symbol] = trace.graph.argument(carried.initial)
            return carried.initial  # as after `x += 1`
        elif new is not None:
            known = _meta(carried.inner)
            if not (wider := meta and either(known, meta, self._loose)):
                raise self._cannot_carry(place, carried.inner, new)
            if wider != known:
                wider = self._metas[carried.key] = trace.graph.unknowns.numbered(wider)
                self._loose.update(set(wider.shape) - set(known.shape))
        always_runs = self._span is None or bool(self._count)
        carried.following = new or carried.inner
        meta = meta if always_runs and meta else _meta(carried.inner)
        carried.result = merging.new_like(trace, carried.inner, meta)
        return carried.result

    def _always_runs(self) -> bool:
        return not self._span or bool(self._count) or _will_run(self._trace, self._bounds)

    def _cannot_carry(self, place: Hashable, old: Variable, new: Variable) -> Exception:
        budget, site = self._trace.budget, site_of(self._frame)
        if site in budget.peeled or (self._count or 2) < 2:
            return merging.cannot_merge(self._trace, place, old, new)
        budget.peeled.add(site)
        return StartAgain()

    def _check_worth(self, body: Graph, carried: list[_Carried], site: Hashable) -> None:
        """A short loop that computes sizes is better unrolled, as they are then constants."""
        if self._count is None or self._count > MAX_FOLDED or site in self._trace.budget.rolled:
            return
        statements = all_statements(body.statements)
        is_closed = self._defined.issuperset(s for each in body.statements for s in each.inputs)
        is_closed &= not any(type(each.initial) is GraphValue for each in carried)
        if is_closed and all(s.kind is StatementKind.SYMBOLIC or s.blocks for s in statements):
            raise Unsupported("it only computes numbers")
        metas = [_meta(each.inner) for each in carried]
        if any(m.kind is ValueKind.NUMBER or any(map(is_unknown, m.shape)) for m in metas):
            self._trace.foldable.append(site)

    def _leave(self, exits: list[tuple[int, int]], number: int, slots: Slots, depth: int) -> None:
        """Go on from the exit that the loop has taken, which is one of those from `number` on."""
        trace, frame = self._trace, self._frame
        if number == len(exits) - 1 or type(slots.get(EXIT)) is Constant:
            self._go_to(
                exits[trace.known(slots[EXIT]) if number < len(exits) - 1 else -1], slots, depth
            )
            return
        is_this = binary(trace, operator.eq, slots[EXIT], Constant(number))
        this = functools.partial(self._go_to, exits[number], slots, depth)
        others = functools.partial(self._leave, exits, number + 1, slots, depth)
        branch(
            trace, frame, is_this, (this, others), [at for at, _ in exits[number:]], self._changing
        )

    def _go_to(self, place: tuple[int, int], slots: Slots, depth: int) -> None:
        frame, live = self._frame, self._flow.live(place[0])
        kept = {key: value for key, value in slots.items() if type(key) is not str or key in live}
        blocks.install(frame, kept, self._changing, depth)
        frame.position, frame.stack = place[0], frame.stack[: place[1]]


def _meta(variable: Variable) -> MetaInfo:
    assert variable.symbol is not None
    return meta_of(variable.symbol)
