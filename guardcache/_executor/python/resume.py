"""Real functions that take over in the middle of a user's function.

They keep its variables, constants, globals, file and lines, so that tracebacks, warnings and
`locals()` cannot tell. Each takes one list, which it empties: the stack and then the locals, in
reverse. CPython's jumps are relative, so a prologue is all that has to be assembled.
"""

import inspect
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from guardcache._executor.errors import Unsupported
from guardcache._inspect import bytecode
from guardcache._inspect.bytecode import encode
from guardcache.core import Exits

Namespace = dict[str, Any]
Stack = tuple[bool, ...]  # whether each slot is NULL

_SAME_LINE = 0x80 | 13 << 3  # an entry of a line table that has no columns
_MAX_ENTRY_UNITS = 8
_SPARE_SLOTS = 4


class Point(NamedTuple):
    """A place in a function, and the shape of its state there."""

    code: CodeType
    position: int  # among its decoded instructions
    stack: Stack
    names: tuple[str, ...]  # of the locals that are bound
    cells: frozenset[str]  # those of them that are cells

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


def hand_over(function: Callable[..., Any], state: Sequence[Any]) -> tuple[Any, ...]:
    """The result that makes a dispatcher go on with a function of this module."""
    return Exits((function,)), list(reversed(state)), 0


def plain_continuation(point: Point, namespace: Namespace) -> FunctionType:
    """A function that runs from `point` to the end."""
    code, real = point.code, point.instruction.real
    assert real is not None
    writer = _Writer(point)
    prologue = writer.prologue(point.stack) + encode("JUMP_FORWARD", real[0].offset // 2)
    return writer.function(
        namespace,
        co_code=prologue + code.co_code,
        co_linetable=_line_table(len(prologue)) + code.co_linetable,
        co_exceptiontable=_exception_table(code, len(prologue)),
    )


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
    instruction, writer = point.instruction, _Writer(point)
    assert instruction.real is not None
    if instruction.is_protected:
        return None
    if branch := bytecode.branch_of(instruction.real):
        stays, jumps = (_changed(point.stack, effect, False) for effect in branch.effects)
        first = writer.epilogue(stays, 0)
        code = encode(branch.name, len(first) // 2) + first + branch.landing
        points = [_after(point, stays), point._replace(position=_target(point), stack=jumps)]
        return writer.step(namespace, code + writer.epilogue(jumps, 1), points)
    alone = bytecode.encode_alone(instruction.real, writer.load_constant)
    if alone is None:
        return None
    stack = _changed(point.stack, alone.effect, alone.pops_null)
    code = alone.code
    if alone.null_depth:
        code += encode("PUSH_NULL") + encode("SWAP", 2) * (alone.null_depth - 1)
        stack = (*stack[:-1], alone.null_depth == 2, alone.null_depth == 1)
    return writer.step(namespace, code + writer.epilogue(stack, 0), [_after(point, stack)])


def call_step(point: Point, count: int, namespace: Namespace) -> Step:
    """In place of the call at `point`, call what is on its stack with `count` arguments."""
    writer, stack = _Writer(point), _changed(point.stack, -count - 1, pops_null=True)
    code = bytecode.encode_call(count) + writer.epilogue(stack, 0)
    return writer.step(namespace, code, [_after(point, stack)])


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


class _Writer:
    def __init__(self, point: Point) -> None:
        code = point.code
        self._point = point
        self._constants = list(code.co_consts)
        cells = [name for name in code.co_cellvars if name not in code.co_varnames]
        slots = (*code.co_varnames, *cells, *code.co_freevars)
        if len(set(slots)) < len(slots):
            raise Unsupported("the function's variables leave no room to resume it")
        if not code.co_argcount and "super" in code.co_names:  # it would take our parameter
            raise Unsupported("super() is used in a function without positional parameters")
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

    def step(self, namespace: Namespace, body: bytes, points: list[Point]) -> Step:
        code = self.prologue((False, *self._point.stack)) + body
        function = self.function(
            namespace,
            co_code=code,
            co_firstlineno=self._point.instruction.line,
            co_linetable=_line_table(len(code)),
            co_exceptiontable=b"",
        )
        return Step(function, points)

    def function(self, namespace: Namespace, **changes: Any) -> FunctionType:
        point, original = self._point, self._point.code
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
            **changes,
        )
        # The prologue puts the real cells in place.
        return FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))


def _depths_of_nulls(stack: Stack) -> list[int]:
    return [len(stack) - index for index, is_null in enumerate(stack) if is_null]


def _line_table(size: int) -> bytes:
    """Entries that put `size` bytes of code on the first line."""
    units = range(size // 2, 0, -_MAX_ENTRY_UNITS)
    return b"".join(bytes([_SAME_LINE | min(left, _MAX_ENTRY_UNITS) - 1, 0]) for left in units)


def _exception_table(code: CodeType, shift: int) -> bytes:
    table = b""
    for entry in bytecode.exception_entries(code) if code.co_exceptiontable else ():
        offsets = (entry.start + shift, entry.end - entry.start, entry.target + shift)
        numbers = (*(offset // 2 for offset in offsets), entry.depth << 1 | entry.lasti)
        row = b"".join(map(_varint, numbers))
        table += bytes([row[0] | 0x80]) + row[1:]  # the top bit marks the start of a row
    return table


def _varint(number: int, more: int = 0) -> bytes:
    """Six bits to a byte, high ones first; 0x40 says that more follow."""
    high = _varint(number >> 6, 0x40) if number >> 6 else b""
    return high + bytes([number & 0x3F | more])
