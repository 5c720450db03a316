"""Turn CPython bytecode into one small instruction set. Every version difference lives here.

The instruction set is CPython's, with these simplifications:

- Arguments are resolved: names, constants and operator functions, and for a jump the index of the
  instruction that it goes to.
- A call finds two slots under its arguments: a callable and NULL in either order, or a callable
  and its first argument.
- Every operator is UNARY or BINARY, and every conditional jump pops a value and tests its truth.
"""

import dis
import operator
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

IS_SUPPORTED = sys.implementation.name == "cpython" and sys.version_info[:2] in {(3, 11), (3, 12)}


class Instruction(NamedTuple):
    op: str
    arg: Any
    line: int
    is_protected: bool  # an exception raised here would reach an except, finally or with


class Jump(NamedTuple):
    """A bytecode offset, until the index of its instruction is known."""

    offset: int


Steps = list[tuple[str, Any]]

_OPERATOR_NAMES = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "@": "matmul", "<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor",
}  # fmt: skip
_COMPARISON_NAMES = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_OPERATORS = {
    symbol: getattr(operator, f"__{name}__")
    for symbol, name in (_OPERATOR_NAMES | _COMPARISON_NAMES).items()
} | {f"{symbol}=": getattr(operator, f"i{name}") for symbol, name in _OPERATOR_NAMES.items()}

_POP, _NOT, _DUPLICATE = ("POP_TOP", None), ("NOT", None), ("COPY", 1)
_NULL = ("PUSH_NULL", None)
_IS_NONE: Steps = [("LOAD_CONST", None), ("IS", None)]

_FIXED: dict[str, Steps] = {
    **{name: [] for name in ("NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS")},
    "KW_NAMES": [],  # folded into the CALL that follows
    "END_FOR": [],  # FOR_ITER pops the exhausted iterator itself
    "RETURN_GENERATOR": [("LOAD_CONST", None)],  # what the first `next` sends
    "UNARY_NOT": [_NOT],
    "UNARY_NEGATIVE": [("UNARY", operator.neg)],
    "UNARY_POSITIVE": [("UNARY", operator.pos)],
    "UNARY_INVERT": [("UNARY", operator.invert)],
    "INTRINSIC_UNARY_POSITIVE": [("UNARY", operator.pos)],
    "INTRINSIC_LIST_TO_TUPLE": [("LIST_TO_TUPLE", None)],
    "BINARY_SUBSCR": [("BINARY", operator.getitem)],
    "BINARY_SLICE": [("BUILD_SLICE", 2), ("BINARY", operator.getitem)],
    "STORE_SLICE": [("BUILD_SLICE", 2), ("STORE_SUBSCR", None)],
    "LOAD_ASSERTION_ERROR": [("RAISE", None)],
    "RAISE_VARARGS": [("RAISE", None)],
}


def _load_attribute(raw: dis.Instruction) -> Steps:
    is_method = raw.opname == "LOAD_METHOD" or (sys.version_info >= (3, 12) and _flag(raw))
    return [("LOAD_ATTR", raw.argval)] + [_NULL] * is_method


def _flag(raw: dis.Instruction) -> bool:
    return bool((raw.arg or 0) & 1)


def _load_super_attribute(raw: dis.Instruction) -> Steps:
    # The stack holds `super`, the class and the instance: a call with its first argument in place.
    return [("CALL", (1, ())), ("LOAD_ATTR", raw.argval)] + [_NULL] * _flag(raw)


def _jump_if(truth: bool, raw: dis.Instruction) -> tuple[str, Jump]:
    return "JUMP_IF_TRUE" if truth else "JUMP_IF_FALSE", Jump(raw.argval)


_REWRITES: dict[str, Callable[[dis.Instruction], Steps]] = {
    "LOAD_FAST_CHECK": lambda raw: [("LOAD_FAST", raw.argval)],
    "LOAD_CLOSURE": lambda raw: [("LOAD_FAST", raw.argval)],
    "LOAD_GLOBAL": lambda raw: [_NULL] * _flag(raw) + [("LOAD_GLOBAL", raw.argval)],
    "LOAD_ATTR": _load_attribute,
    "LOAD_METHOD": _load_attribute,
    "LOAD_SUPER_ATTR": _load_super_attribute,
    "RETURN_CONST": lambda raw: [("LOAD_CONST", raw.argval), ("RETURN_VALUE", None)],
    "BINARY_OP": lambda raw: [("BINARY", _OPERATORS[raw.argrepr])],
    "COMPARE_OP": lambda raw: [("BINARY", _OPERATORS[raw.argval])],
    "IS_OP": lambda raw: [("IS", None)] + [_NOT] * _flag(raw),
    "CONTAINS_OP": lambda raw: [("CONTAINS", None)] + [_NOT] * _flag(raw),
    "FORMAT_VALUE": lambda raw: (
        [("LOAD_CONST", "")] * (not raw.argval[1]) + [("FORMAT", raw.argval[0])]
    ),
    "MAKE_FUNCTION": lambda raw: [("MAKE_FUNCTION", _function_parts(raw.arg or 0))],
    "CALL_FUNCTION_EX": lambda raw: (
        [("BUILD_MAP", 0)] * (not _flag(raw)) + [("CALL_UNPACKED", None)]
    ),
    "UNPACK_EX": lambda raw: [("UNPACK_EX", (raw.argval & 0xFF, raw.argval >> 8))],
    "FOR_ITER": lambda raw: [("FOR_ITER", Jump(raw.argval))],
    "JUMP": lambda raw: [("JUMP", Jump(raw.argval))],
    "POP_JUMP_IF_TRUE": lambda raw: [_jump_if(True, raw)],
    "POP_JUMP_IF_FALSE": lambda raw: [_jump_if(False, raw)],
    "POP_JUMP_IF_NONE": lambda raw: [*_IS_NONE, _jump_if(True, raw)],
    "POP_JUMP_IF_NOT_NONE": lambda raw: [*_IS_NONE, _jump_if(False, raw)],
    "JUMP_IF_TRUE_OR_POP": lambda raw: [_DUPLICATE, _jump_if(True, raw), _POP],
    "JUMP_IF_FALSE_OR_POP": lambda raw: [_DUPLICATE, _jump_if(False, raw), _POP],
}

# By identity: code objects that differ only in their file compare equal.
_decoded: dict[int, tuple[Instruction, ...]] = {}


def decode(code: CodeType) -> tuple[Instruction, ...]:
    """Return the instructions of `code`, decoding it only once."""
    instructions = _decoded.get(id(code))
    if instructions is None:
        instructions = _decoded[id(code)] = _decode(code)
        weakref.finalize(code, _decoded.pop, id(code), None)
    return instructions


def _decode(code: CodeType) -> tuple[Instruction, ...]:
    bytecode = dis.Bytecode(code)
    raws = {raw.offset: raw for raw in bytecode}
    protected = _protected_offsets(bytecode, raws)
    instructions: list[Instruction] = []
    index_at: dict[int, int] = {}
    line, keywords = code.co_firstlineno, ()
    for offset, raw in raws.items():
        index_at[offset] = len(instructions)
        line = (raw.positions and raw.positions.lineno) or line
        if raw.opname == "KW_NAMES":
            keywords = code.co_consts[raw.arg or 0]
        if raw.opname == "CALL":
            steps: Steps = [("CALL", (raw.arg, keywords))]
            keywords = ()
        else:
            steps = _rewrite(raw)
        instructions += [Instruction(op, arg, line, offset in protected) for op, arg in steps]
    return tuple(
        each._replace(arg=index_at[each.arg.offset]) if type(each.arg) is Jump else each
        for each in instructions
    )


def _rewrite(raw: dis.Instruction) -> Steps:
    name = raw.argrepr if raw.opname == "CALL_INTRINSIC_1" else raw.opname
    name = name.replace("_FORWARD", "").replace("_BACKWARD", "")
    if name in _FIXED:
        return _FIXED[name]
    if name in _REWRITES:
        return _REWRITES[name](raw)
    return [(name, raw.argval)]


def _function_parts(flags: int) -> tuple[str, ...]:
    """Name what lies under the code object, from the top of the stack down."""
    parts = {8: "closure", 4: "annotations", 2: "kwdefaults", 1: "defaults"}
    return tuple(name for bit, name in parts.items() if flags & bit)


def _protected_offsets(bytecode: dis.Bytecode, raws: dict[int, dis.Instruction]) -> set[int]:
    handler_at = {
        offset: entry.target
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
    }

    def is_caught(offset: int) -> bool:
        # The handlers that 3.12 adds to comprehensions and generators only tidy up and re-raise.
        while offset in handler_at:
            offset = handler_at[offset]
            if raws[offset].opname == "PUSH_EXC_INFO":
                return True
        return False

    return set(filter(is_caught, handler_at))
