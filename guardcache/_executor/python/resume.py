"""Real functions that take over in the middle of a user's function.

They keep its variables, constants, globals, file and lines, so that tracebacks, warnings and
`locals()` cannot tell. Each takes one list, which it empties: the stack and then the locals, in
reverse. CPython's jumps are relative, so a prologue is all that has to be assembled.

The frames of inlined calls come back as real frames inside each other. Each caller has the handover
to its callee on its stack, and follows that under its own exception handlers.
"""

import inspect
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType, GeneratorType
from typing import Any, NamedTuple

from guardcache._executor.errors import Unsupported
from guardcache._executor.state.frames import Handling, SymbolicFrame
from guardcache._executor.state.variables import NULL, Cell, OuterCell, Variable
from guardcache._inspect import bytecode
from guardcache._inspect.bytecode import encode
from guardcache.core import Exits, follow

Namespace = dict[str, Any]
Stack = tuple[bool, ...]  # whether each slot is NULL

_NO_COLUMNS = 0x80 | 13 << 3  # a kind of entry of a line table
_MAX_ENTRY_UNITS = 8
_SPARE_SLOTS = 6
_MARK = object()


class Point(NamedTuple):
    """A place in a function, and the shape of its state there."""

    code: CodeType
    position: int  # among its decoded instructions
    stack: Stack
    names: tuple[str, ...]  # of the locals that are bound
    cells: frozenset[str]  # those of them that are cells
    handled: tuple[int, ...]  # the slots of the stack with an exception that is being handled

    @staticmethod
    def of(frame: SymbolicFrame, stack: Sequence[Variable]) -> "Point":
        names = tuple(sorted(frame.locals))
        cells = frozenset(n for n in names if isinstance(frame.locals[n], Cell | OuterCell))
        handled = tuple(at for at, each in enumerate(stack) if type(each) is Handling)
        nulls = tuple(each is NULL for each in stack)
        _slots_of(frame.function.code)  # refuses now what could not be assembled later
        return Point(frame.function.code, frame.position, nulls, names, cells, handled)

    @property
    def instruction(self) -> bytecode.Instruction:
        return bytecode.decode(self.code)[self.position]

    @property
    def parameters(self) -> tuple[str, ...]:
        """Names for the state, in which None stands for NULL."""
        return (*(f"<value {depth}>" for depth in range(len(self.stack))), *self.names)


class Step(NamedTuple):
    """A function that runs one instruction, and hands over to one of `points`.

    Its state has one more item at the bottom of the stack: the Exits for those points.
    """

    function: FunctionType
    points: list[Point]


def is_on_stack(parameter: str) -> bool:
    """Whether a parameter of a part is an operand that a break has left, and not a variable."""
    return parameter.startswith("<value ")


def hand_over(function: Callable[..., Any], state: Sequence[Any]) -> tuple[Any, ...]:
    """The result that makes a dispatcher go on with a function of this module."""
    return Exits((function,)), list(reversed(state)), 0


def plain_continuation(point: Point, namespace: Namespace) -> FunctionType:
    """A function that runs from `point` to the end."""
    writer = _Writer(point, namespace)
    return writer.function(writer.prologue(point.stack), b"", point)


def throwing(point: Point, namespace: Namespace) -> FunctionType:
    """A function in which the instruction at `point` raises the error on top of the stack."""
    writer = _Writer(point, namespace)
    return writer.function(writer.prologue((*point.stack, False)), encode("RERAISE"))


def calling(point: Point, namespace: Namespace) -> FunctionType:
    """A function that ends the call at `point`, and runs on. The callee's handover is on top."""
    writer = _Writer(point, namespace)
    body = writer.follow_handover()
    return writer.function(writer.prologue((*point.stack, False)), body, _after(point, ()))


def call_step(point: Point, namespace: Namespace) -> Step | None:
    """Like `calling`, but hand over after the call. None if the function only returns there."""
    writer, after = _Writer(point, namespace), _after(point, (*point.stack, False))
    if after.instruction.op == "RETURN_VALUE":
        return None
    body = writer.follow_handover()
    return writer.step(after.stack, body + writer.epilogue(after.stack, 0), [after])


def generator(point: Point, namespace: Namespace, is_started: bool) -> FunctionType:
    """A generator function for one that waits at `point`. If started, it yields there again."""
    writer = _Writer(point, namespace)
    prologue = encode("RETURN_GENERATOR") + encode("POP_TOP") + writer.prologue(point.stack)
    prologue += writer.load_constant(_MARK)  # any value will do, as it is dropped
    return writer.function(prologue, b"", point if is_started else _after(point, ()))


def is_resumed_generator(value: object) -> bool:
    return type(value) is GeneratorType and any(each is _MARK for each in value.gi_code.co_consts)


def throw_into_part(point: Point, namespace: Namespace, error: BaseException, *state: Any) -> Any:
    """The result that raises an error where a part begins, so that its handlers run."""
    depth = len(point.stack)
    return hand_over(throwing(point, namespace), [*state[:depth], error, *state[depth:]])


def part_function(point: Point, namespace: Namespace) -> FunctionType:
    """A function with the state as its parameters, which runs plain from `point` to the end."""
    names = [f"_{index}" for index in range(len(point.parameters))]
    source = f"lambda _: lambda {', '.join(names)}: (_, [{', '.join(reversed(names))}], 0)"
    template = eval(source)(Exits((plain_continuation(point, namespace),)))
    code = template.__code__.replace(
        co_varnames=point.parameters,
        co_freevars=("<exits>",),
        co_name=point.code.co_name,
        co_qualname=point.code.co_qualname,
        co_filename=point.code.co_filename,
        co_firstlineno=point.instruction.line,
    )
    return FunctionType(code, namespace, closure=template.__closure__)


def step(point: Point, namespace: Namespace) -> Step | None:
    """Run the instruction at `point`; None if it cannot run apart from the rest."""
    instruction, writer = point.instruction, _Writer(point, namespace)
    assert instruction.real is not None
    if branch := bytecode.branch_of(instruction.real):
        stays, jumps = (_changed(point.stack, effect, False) for effect in branch.effects)
        first = writer.epilogue(stays, 0)
        code = encode(branch.name, len(first) // 2) + first + branch.landing
        points = [_after(point, stays), point._replace(position=_target(point), stack=jumps)]
        return writer.step(point.stack, code + writer.epilogue(jumps, 1), points)
    alone = bytecode.encode_alone(instruction.real, writer.load_constant)
    if alone is None:
        return None
    stack = _changed(point.stack, alone.effect, alone.pops_null)
    code = alone.code
    if alone.null_depth:
        code += encode("PUSH_NULL") + encode("SWAP", 2) * (alone.null_depth - 1)
        stack = (*stack[:-1], alone.null_depth == 2, alone.null_depth == 1)
    return writer.step(point.stack, code + writer.epilogue(stack, 0), [_after(point, stack)])


def _changed(stack: Stack, effect: int, pops_null: bool) -> Stack:
    depth = len(stack) + effect
    kept = stack[: depth - pops_null]
    return kept + (False,) * (depth - len(kept))


def _after(point: Point, stack: Stack) -> Point:
    instructions, position = bytecode.decode(point.code), point.position + 1
    while instructions[position].real is None:
        position += 1
    return point._replace(position=position, stack=stack)


def _target(point: Point) -> int:
    later = bytecode.decode(point.code)[point.position :]
    return int(next(each.arg for each in later if each.op.startswith(("JUMP_IF", "FOR_ITER"))))


def _slots_of(code: CodeType) -> tuple[str, ...]:
    cells = [name for name in code.co_cellvars if name not in code.co_varnames]
    slots = (*code.co_varnames, *cells, *code.co_freevars)
    if len(set(slots)) < len(slots):
        raise Unsupported("the function's variables leave no room to resume it")
    if not code.co_argcount and "super" in code.co_names:  # it would take our parameter
        raise Unsupported("super() is used in a function without positional parameters")
    return slots


def _offset_of(point: Point) -> int:
    real = point.instruction.real
    assert real is not None
    return real[0].offset


def _jump_into_code(point: Point) -> bytes:
    """A jump for the very end of what is put before the function's own code."""
    return encode("JUMP_FORWARD", _offset_of(point) // 2)


class _Writer:
    def __init__(self, point: Point, namespace: Namespace) -> None:
        code, slots = point.code, _slots_of(point.code)
        self._point, self._namespace = point, namespace
        self._constants = list(code.co_consts)
        self._slots = [slots.index(name) for name in point.names]
        # The list arrives in the first local. Adding one would renumber the cells, so a function
        # with no locals lends its first cell.
        self._names = code.co_varnames or slots[:1] or ("<state>",)
        lent = tuple(name for name in code.co_freevars if name in self._names)
        self._cellvars, self._freevars = code.co_cellvars + lent, code.co_freevars[len(lent) :]
        self._own_cells = [slots.index(name) for name in point.cells if name in self._cellvars]

    def load_constant(self, value: object) -> bytes:
        self._constants.append(value)
        return encode("LOAD_CONST", len(self._constants) - 1)

    def follow_handover(self) -> bytes:
        function, null, swap = self.load_constant(follow), encode("PUSH_NULL"), encode("SWAP", 2)
        first, second = (null, function) if bytecode.NULL_IS_UNDER_CALLABLE else (function, null)
        return first + swap + second + swap + bytecode.encode_call(1)

    def prologue(self, stack: Stack) -> bytes:
        load_list, count = encode("LOAD_FAST", 0), len(stack) + len(self._slots)
        code = encode("RESUME") + load_list + encode("UNPACK_SEQUENCE", count)
        code += load_list + encode("DELETE_FAST", 0)
        code += self.load_constant(None) * 2 + encode("BUILD_SLICE", 2) + encode("DELETE_SUBSCR")
        # Before 3.13, `locals()` looks into a cell only if it finds that this has run.
        code += b"".join(encode("MAKE_CELL", slot) for slot in self._own_cells)
        code += b"".join(encode("STORE_FAST", slot) for slot in reversed(self._slots))
        for depth in _depths_of_nulls(stack):
            code += encode("PUSH_NULL") + encode("SWAP", depth + 1) + encode("POP_TOP")
        for slot in self._point.handled:  # what was handled before takes the exception's place
            swap = encode("SWAP", len(stack) - slot + 1)
            code += self.load_constant(None) + swap + encode("PUSH_EXC_INFO") + encode("POP_TOP")
            code += swap + encode("POP_TOP")
        return code

    def epilogue(self, stack: Stack, choice: int) -> bytes:
        """Return the Exits, the state and `choice` in one tuple."""
        code = b"".join(encode("LOAD_FAST", slot) for slot in self._slots)
        for depth in _depths_of_nulls(stack):
            # Only a store can drop a NULL, and the locals are safe on the stack by now.
            swap = encode("SWAP", depth + len(self._slots) + 1)
            code += self.load_constant(None) + swap + encode("STORE_FAST", 0)
        code += self.load_constant(choice) + encode(
            "BUILD_TUPLE", len(stack) + len(self._slots) + 2
        )
        return code + encode("RETURN_VALUE")

    def step(self, stack: Stack, body: bytes, points: list[Point]) -> Step:
        return Step(self.function(self.prologue((False, *stack)), body, has_exits=True), points)

    def function(
        self, prologue: bytes, body: bytes, then: Point | None = None, has_exits: bool = False
    ) -> FunctionType:
        """`body` takes the line and the handler of the instruction. After it, go on at `then`."""
        point, original = self._point, self._point.code
        # From 3.13 on, an error that leaves a Python callee is looked up one instruction earlier.
        body = body and encode("NOP") + body
        start, end = len(prologue), len(prologue) + len(body)
        added, rows = prologue + body + (_jump_into_code(then) if then else encode("NOP")), []
        if body and (handler := point.instruction.handler):
            landing = point._replace(position=handler.target)
            if has_exits:  # they go to the top of the stack and are dropped, before the handler
                target, depth = len(added), handler.depth + handler.keeps_offset + 2
                added += b"".join(encode("SWAP", each) for each in range(2, depth + 1))
                added += encode("POP_TOP") + _jump_into_code(landing)
            else:
                target = len(added) + _offset_of(landing)
            rows.append((start, end, target, handler.depth + has_exits, handler.keeps_offset))
        for entry in bytecode.exception_entries(original) if original.co_exceptiontable else ():
            rows.append((*(offset + len(added) for offset in entry[:3]), entry.depth, entry.lasti))
        down = point.instruction.line - original.co_firstlineno if body else 0
        lines = _lines(start, 0) + _lines(len(body), down) + _lines(len(added) - end, -down)
        code = original.replace(
            co_argcount=1,
            co_posonlyargcount=0,
            co_kwonlyargcount=0,
            co_flags=original.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
            co_varnames=self._names,
            co_nlocals=len(self._names),
            co_cellvars=self._cellvars,
            co_freevars=self._freevars,
            co_consts=tuple(self._constants),
            co_stacksize=original.co_stacksize + len(point.parameters) + _SPARE_SLOTS,
            co_code=added + original.co_code,
            co_linetable=lines + original.co_linetable,
            co_exceptiontable=b"".join(_exception_row(*row) for row in rows),
        )
        # The prologue puts the real cells in place.
        closure = tuple(CellType() for _ in code.co_freevars)
        return FunctionType(code, self._namespace, closure=closure)


def _depths_of_nulls(stack: Stack) -> list[int]:
    return [len(stack) - index for index, is_null in enumerate(stack) if is_null]


def _lines(size: int, change: int) -> bytes:
    """Entries of a line table that put `size` bytes of code `change` lines below the last."""
    table, number = b"", abs(change) << 1 | (change < 0)
    for left in range(size // 2, 0, -_MAX_ENTRY_UNITS):
        table += bytes([_NO_COLUMNS | min(left, _MAX_ENTRY_UNITS) - 1])
        while number >> 6:  # here the low bits come first
            table, number = table + bytes([number & 0x3F | 0x40]), number >> 6
        table, number = table + bytes([number]), 0
    return table


def _exception_row(start: int, end: int, target: int, depth: int, keeps_offset: bool) -> bytes:
    numbers = start // 2, (end - start) // 2, target // 2, depth << 1 | keeps_offset
    row = b"".join(map(_varint, numbers))
    return bytes([row[0] | 0x80]) + row[1:]  # the top bit marks the start of a row


def _varint(number: int, more: int = 0) -> bytes:
    """Six bits to a byte, high ones first; 0x40 says that more follow."""
    high = _varint(number >> 6, 0x40) if number >> 6 else b""
    return high + bytes([number & 0x3F | more])
