"""The control flow of a function: its loops, where its paths meet, and which locals they need."""

from collections import deque
from collections.abc import Collection, Iterable
from types import CodeType
from typing import NamedTuple

from guardcache._inspect.bytecode import Instruction, decode
from guardcache._inspect.per_code import once_per_code

END = -1  # of the function, or of one iteration of a loop

_BRANCHES = ("JUMP_IF_TRUE", "JUMP_IF_FALSE", "FOR_ITER", "SEND")
_LAST = ("RETURN_VALUE", "RAISE", "RERAISE")
_READS = ("LOAD_FAST", "LOAD_FAST_AND_CLEAR", "DELETE_FAST")
_WRITES = ("STORE_FAST", "DELETE_FAST", "STORE_DEREF", "MAKE_CELL")


class Loop(NamedTuple):
    """The positions from which the header can come round again. A `return` is never among them."""

    header: int
    body: frozenset[int]


class Flow:
    """Positions are indices into `decode(code)`. Only `live` follows exceptions."""

    def __init__(self, instructions: tuple[Instruction, ...]) -> None:
        self._instructions = instructions
        self._successors = [_successors(*each) for each in enumerate(instructions)]
        self.doomed: set[int] = set()  # from which every way leads out of the frame by a `raise`
        for position, each in reversed(list(enumerate(instructions))):
            is_raise = each.op == "RAISE" and each.handler is None
            if is_raise or self.doomed.issuperset(self._successors[position]):
                self.doomed.add(position)
        self.loops = self._find_loops()  # by header, the innermost first
        self._live: list[frozenset[str]] = []

    def _find_loops(self) -> dict[int, Loop]:
        reachable = self.reach([0], (), None)
        sources: dict[int, list[int]] = {}
        for position in reachable:
            for target in self._successors[position]:
                sources.setdefault(target, []).append(position)
        loops = []
        for header, starts in sources.items():
            body, pending = {header}, [each for each in starts if each >= header >= 0]
            is_jumped_back_to = bool(pending)
            while pending:
                if (position := pending.pop()) not in body:
                    body.add(position)
                    pending += sources.get(position, ())
            if is_jumped_back_to and (header == 0 or 0 not in body):
                loops.append(Loop(header, frozenset(body)))
        return {loop.header: loop for loop in sorted(loops, key=lambda loop: len(loop.body))}

    def _next(self, position: int, loop: Loop | None) -> list[int]:
        return self._going_on(self._successors[position], loop)

    def _going_on(self, positions: Collection[int], loop: Loop | None) -> list[int]:
        """A path that is about to raise need not meet the others."""
        kept = [each for each in positions if each not in self.doomed] or positions
        return [END if ends(loop, each) else each for each in kept]

    def reach(self, starts: Iterable[int], stops: Collection[int], loop: Loop | None) -> set[int]:
        """The positions that can run before a stop, within one iteration of `loop`."""
        found, pending = set[int](), list(starts)
        while pending:
            if (position := pending.pop()) not in found and position not in (END, *stops):
                found.add(position)
                pending += self._next(position, loop)
        return found

    def join(self, starts: Collection[int], loop: Loop | None) -> int:
        """The first position that every path from each of `starts` comes to."""
        first, *others = self._going_on(starts, loop)
        path = self._path_to_end(first, loop)
        places = {position: place for place, position in enumerate(path)}
        furthest, seen, pending = 0, set[int](), others
        for place, position in enumerate(path):
            while pending:  # all the ways round the path up to here
                if (each := pending.pop()) in places:
                    furthest = max(furthest, places[each])
                elif each not in seen:
                    seen.add(each)
                    pending += self._next(each, loop)
            if furthest <= place:
                return position
            pending = self._next(position, loop)
        return END

    def _path_to_end(self, start: int, loop: Loop | None) -> list[int]:
        before, pending = {start: start}, deque([start])
        while pending and END not in before:
            position = pending.popleft()
            for each in self._next(position, loop):
                if each not in before:
                    before[each] = position
                    pending.append(each)
        path = [END]
        while path[-1] != start:
            path.append(before.get(path[-1], start))
        return path[::-1]

    def has_any(self, positions: Iterable[int], ops: Collection[str]) -> bool:
        return any(self._instructions[position].op in ops for position in positions)

    def assigned(self, positions: Iterable[int]) -> set[str]:
        instructions = map(self._instructions.__getitem__, positions)
        return {each.arg for each in instructions if each.op in _WRITES}

    def live(self, position: int) -> frozenset[str]:
        """The locals that may be read from here on before they are assigned."""
        if not self._live:
            self._live = self._find_live()
        return self._live[position]

    def _find_live(self) -> list[frozenset[str]]:
        live = [frozenset[str]()] * (len(self._instructions) + 1)  # the last is for END
        earlier = None
        while live != earlier:
            earlier = live.copy()
            for position, each in reversed(list(enumerate(self._instructions))):
                successors = self._successors[position]
                names = live[successors[0]]
                if len(successors) > 1:
                    names |= live[successors[1]]
                if each.op == "STORE_FAST":
                    names -= {each.arg}
                elif each.op in _READS and each.arg not in names:
                    names |= {each.arg}
                live[position] = names | live[each.handler.target] if each.handler else names
        return live


def ends(loop: Loop | None, position: int) -> bool:
    """Whether coming to this position ends an iteration."""
    return loop is not None and (position == loop.header or position not in loop.body)


def _successors(position: int, instruction: Instruction) -> tuple[int, ...]:
    if instruction.op == "JUMP":
        return (instruction.arg,)
    if instruction.op in _BRANCHES:
        return position + 1, instruction.arg
    return (END,) if instruction.op in _LAST else (position + 1,)


@once_per_code
def flow_of(code: CodeType) -> Flow:
    return Flow(decode(code))
