"""The one reader and writer of CPython's bytecode. Every version difference lives here.

`operations_of` lists the real instructions, on any version of Python. `decode` turns them into a
small instruction set for the executor, and needs `IS_SUPPORTED`. That set is CPython's, with these
simplifications:

- Arguments are resolved: names, constants and operator functions, and for a jump the index of the
  instruction that it goes to.
- A call finds two slots under its arguments: a callable and NULL, or a callable and its first
  argument.
- Every operator is UNARY or BINARY, and every conditional jump pops a value and tests its truth.
- YIELD_VALUE is followed by RECEIVE, where the generator goes on, and SEND pops its iterator once
  that is exhausted.

Before an instruction that has a `real` one, the stack is exactly what CPython's would be. Real code
can therefore take over there.
"""

import bisect
import dis
import inspect
import opcode
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, MethodType
from typing import Any, NamedTuple

from guardcache._inspect.per_code import once_per_code

_VERSION = sys.version_info[:2]
IS_SUPPORTED = sys.implementation.name == "cpython" and (3, 11) <= _VERSION <= (3, 15)

NULL_IS_UNDER_CALLABLE = _VERSION < (3, 13)
ITERATOR_SLOTS = 2 if _VERSION >= (3, 15) else 1  # an iterator may have a NULL above it
_AFTER_LOOP = 0 if _VERSION < (3, 12) else 1 if _VERSION < (3, 13) else 2  # instructions to tidy up

Steps = list[tuple[str, Any]]
Real = tuple[dis.Instruction, ...]  # one real instruction, with those that only prepare it


class Handler(NamedTuple):
    """A row of the exception table."""

    target: int
    depth: int  # to which the stack is cut
    keeps_offset: bool  # whether the offset of the instruction is pushed under the exception


class Instruction(NamedTuple):
    op: str
    arg: Any
    line: int
    is_protected: bool  # an exception raised here would reach an except, finally or with
    is_in_loop: bool
    handler: Handler | None
    real: Real | None  # what starts here; None in the middle of a real instruction


class Jump(NamedTuple):
    """A bytecode offset, until the index of its instruction is known."""

    offset: int


# Listing

_SYNONYMS = {
    "LOAD_NAME": "LOAD_GLOBAL",
    "LOAD_FROM_DICT_OR_GLOBALS": "LOAD_GLOBAL",
    "LOAD_CLASSDEREF": "LOAD_DEREF",
    "LOAD_FROM_DICT_OR_DEREF": "LOAD_DEREF",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
}


class Operation(NamedTuple):
    """A real instruction, for the readers that look for names and do not follow the stack."""

    op: str
    arg: Any  # for a BINARY_OP, its symbol
    start: tuple[Any, ...]  # the line and the column of its expression
    is_jump_target: bool


def operations_of(code: CodeType) -> list[Operation]:
    operations = []
    for real in _group(dis.get_instructions(code)):
        raw = _main(real)
        op, arg = _SYNONYMS.get(raw.opname, raw.opname), raw.argval
        if op == "BINARY_OP":
            op, arg = "BINARY_SUBSCR" if raw.argrepr == "[]" else op, raw.argrepr
        start = (raw.positions or dis.Positions())[::2]
        operations.append(Operation(op, arg, start, real[0].is_jump_target))
    return operations


def meaning_of(code: CodeType) -> tuple[str, list[object]]:
    """A listing, and the constants that it loads, which no docstring or line number changes.

    A docstring shifts the indices of constants, and a line that does nothing leaves a NOP.
    """
    listing: Any = dis.Bytecode(code)
    raws = [raw for raw in listing if raw.opname not in ("NOP", "EXTENDED_ARG")]
    notes = {
        at
        for index, raw in enumerate(raws)
        if raw.opname == "STORE_NAME" and raw.argval in ("__doc__", "__firstlineno__")
        if _SYNONYMS.get(name := raws[index - 1].opname, name) == "LOAD_CONST"
        for at in (index - 1, index)
    }
    raws = [raw for index, raw in enumerate(raws) if index not in notes]
    offsets = [raw.offset for raw in raws]

    def argument(raw: dis.Instruction) -> object:
        if raw.opcode in dis.hasconst:
            return None
        if raw.opcode in dis.hasname:  # the rest of the number is flags, which `dis` spells
            return raw.argrepr
        return bisect.bisect_left(offsets, raw.argval) if raw.opcode in dis.hasjrel else raw.arg

    handlers = [
        (*[bisect.bisect_left(offsets, offset) for offset in entry[:3]], *entry[3:])
        for entry in listing.exception_entries
    ]
    flags = code.co_flags & ~getattr(inspect, "CO_HAS_DOCSTRING", 0)
    constants = [code.co_consts[raw.arg or 0] for raw in raws if raw.opcode in dis.hasconst]
    return repr((flags, [(raw.opname, argument(raw)) for raw in raws], handlers)), constants


# Decoding

_OPERATOR_NAMES = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "@": "matmul", "<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor",
}  # fmt: skip
_COMPARISON_NAMES = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_OPERATORS = {
    symbol: getattr(operator, f"__{name}__")
    for symbol, name in (_OPERATOR_NAMES | _COMPARISON_NAMES | {"[]": "getitem"}).items()
} | {f"{symbol}=": getattr(operator, f"i{name}") for symbol, name in _OPERATOR_NAMES.items()}
_FUNCTION_PARTS = {
    16: "annotate",
    8: "closure",
    4: "annotations",
    2: "kwdefaults",
    1: "defaults",
}
_PREFIXES = {"EXTENDED_ARG", "KW_NAMES", "PRECALL"}

_POP, _NOT, _DUPLICATE = ("POP_TOP", None), ("NOT", None), ("COPY", 1)
_NULL, _NONE = ("PUSH_NULL", None), ("LOAD_CONST", None)
_YIELD: Steps = [("YIELD_VALUE", None), ("RECEIVE", None)]
_IS_NONE: Steps = [_NONE, ("IS", None)]
_ADD_NULL: Steps = [_NULL, ("SWAP", 2)] if NULL_IS_UNDER_CALLABLE else [_NULL]

_FIXED: dict[str, Steps] = {
    **{name: [] for name in ("NOP", "RESUME", "NOT_TAKEN", "COPY_FREE_VARS", "END_SEND")},
    "RETURN_GENERATOR": [_NONE, *_YIELD],  # it waits here for the first `next`
    "YIELD_VALUE": _YIELD,
    "INTRINSIC_STOPITERATION_ERROR": [],  # it is left to whoever runs the generator, as in 3.11
    "TO_BOOL": [_NOT, _NOT],
    "UNARY_NOT": [_NOT],
    "UNARY_NEGATIVE": [("UNARY", operator.neg)],
    "UNARY_POSITIVE": [("UNARY", operator.pos)],
    "UNARY_INVERT": [("UNARY", operator.invert)],
    "INTRINSIC_UNARY_POSITIVE": [("UNARY", operator.pos)],
    "INTRINSIC_LIST_TO_TUPLE": [("LIST_TO_TUPLE", None)],
    "BINARY_SUBSCR": [("BINARY", operator.getitem)],
    "BINARY_SLICE": [("BUILD_SLICE", 2), ("BINARY", operator.getitem)],
    "STORE_SLICE": [("BUILD_SLICE", 2), ("STORE_SUBSCR", None)],
    "FORMAT_SIMPLE": [("LOAD_CONST", ""), ("FORMAT", None)],
    "FORMAT_WITH_SPEC": [("FORMAT", None)],
    "WITH_EXCEPT_START": [("WITH_EXCEPT_START", 1 + (_VERSION >= (3, 14)))],  # slots of `__exit__`
    "POP_ITER": [_POP] * ITERATOR_SLOTS,
    "LOAD_ASSERTION_ERROR": [("LOAD_CONST", AssertionError)],
    "POP_EXCEPT": [_POP],
    "BEFORE_WITH": [
        *(_DUPLICATE, ("LOAD_SPECIAL", "__enter__"), ("SWAP", 2), ("LOAD_SPECIAL", "__exit__")),
        *(("SWAP", 2), *_ADD_NULL, ("CALL", (0, ()))),
    ],
}


def _flag(raw: dis.Instruction) -> bool:
    return bool((raw.arg or 0) & 1)


def _loads_method(raw: dis.Instruction) -> bool:
    if raw.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR"):
        return _VERSION >= (3, 12) and _flag(raw)
    return raw.opname == "LOAD_METHOD"


def _load_attribute(raw: dis.Instruction) -> Steps:
    return [("LOAD_ATTR", raw.argval), *_ADD_NULL * _loads_method(raw)]


def _compare(raw: dis.Instruction) -> Steps:
    wants_bool = _VERSION >= (3, 13) and bool((raw.arg or 0) & 16)
    return [("BINARY", _OPERATORS[raw.argval])] + [_NOT, _NOT] * wants_bool


def _load_common_constant(raw: dis.Instruction) -> Steps:
    """`any(...)` tests for the builtin to choose an inline loop. Here it stays a call."""
    value = vars(opcode)["_common_constants"][raw.arg]
    return [("LOAD_CONST", object() if value is any or value is all else value)]


def _call_unpacked(raw: dis.Instruction) -> Steps:
    has_keywords_slot = _VERSION >= (3, 14) or _flag(raw)
    return [_NULL] * (not has_keywords_slot) + [("CALL_UNPACKED", None)]


def _jump_if(truth: bool, raw: dis.Instruction) -> tuple[str, Jump]:
    return "JUMP_IF_TRUE" if truth else "JUMP_IF_FALSE", Jump(raw.argval)


def _pair(first: str, second: str) -> Callable[[dis.Instruction], Steps]:
    return lambda raw: [(first, raw.argval[0]), (second, raw.argval[1])]


_REWRITES: dict[str, Callable[[dis.Instruction], Steps]] = {
    "LOAD_FAST_CHECK": lambda raw: [("LOAD_FAST", raw.argval)],
    "LOAD_CLOSURE": lambda raw: [("LOAD_FAST", raw.argval)],
    "LOAD_FAST_LOAD_FAST": _pair("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": _pair("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": _pair("STORE_FAST", "STORE_FAST"),
    "LOAD_SMALL_INT": lambda raw: [("LOAD_CONST", raw.arg)],
    "LOAD_COMMON_CONSTANT": _load_common_constant,
    "LOAD_GLOBAL": lambda raw: [("LOAD_GLOBAL", raw.argval), *_ADD_NULL * _flag(raw)],
    "LOAD_ATTR": _load_attribute,
    "LOAD_METHOD": _load_attribute,
    # The stack holds `super`, the class and the instance: a call with its first argument in place.
    "LOAD_SUPER_ATTR": lambda raw: [("CALL", (1, ())), *_load_attribute(raw)],
    "GET_ITER": lambda raw: [
        ("GET_YIELD_FROM_ITER" if raw.arg else "GET_ITER", None),
        *[_NULL] * (ITERATOR_SLOTS - 1),
    ],
    "LOAD_SPECIAL": lambda raw: [("LOAD_SPECIAL", raw.argrepr), _NULL],
    "RAISE_VARARGS": lambda raw: [("RAISE", raw.arg)],
    "SEND": lambda raw: [("SEND", Jump(raw.argval))],
    "RETURN_CONST": lambda raw: [("LOAD_CONST", raw.argval), ("RETURN_VALUE", None)],
    "BINARY_OP": lambda raw: [("BINARY", _OPERATORS[raw.argrepr])],
    "COMPARE_OP": _compare,
    "IS_OP": lambda raw: [("IS", None)] + [_NOT] * _flag(raw),
    "CONTAINS_OP": lambda raw: [("CONTAINS", None)] + [_NOT] * _flag(raw),
    "FORMAT_VALUE": lambda raw: (
        [("LOAD_CONST", "")] * (not raw.argval[1]) + [("FORMAT", raw.argval[0])]
    ),
    "CONVERT_VALUE": lambda raw: [("LOAD_CONST", ""), ("FORMAT", raw.argval)],
    "CALL_FUNCTION_EX": _call_unpacked,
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


@once_per_code
def decode(code: CodeType) -> tuple[Instruction, ...]:
    raws = {raw.offset: raw for raw in dis.get_instructions(code)}
    handlers = {
        offset: Handler(entry.target, entry.depth, entry.lasti)
        for entry in exception_entries(code)
        for offset in range(entry.start, entry.end, 2)
    }
    first_handler = min((each.target for each in handlers.values()), default=0)
    loops = [range(r.argval, at + 1) for at, r in raws.items() if _closes_loop(r, first_handler)]
    instructions: list[Instruction] = []
    index_at: dict[int, int] = {}
    line, to_skip = code.co_firstlineno, 0
    for real in _group(raws.values()):
        raw = _main(real)
        index_at[real[0].offset] = len(instructions)
        line = (raw.positions and raw.positions.lineno) or line
        # FOR_ITER pops the exhausted iterator itself.
        to_skip = _AFTER_LOOP if raw.opname == "END_FOR" else max(to_skip - 1, 0)
        is_in_loop, handler = any(raw.offset in loop for loop in loops), handlers.get(raw.offset)
        facts = line, _catches(handler, handlers, raws), is_in_loop, handler
        for index, (op, arg) in enumerate([] if to_skip else _rewrite(real, code)):
            instructions.append(Instruction(op, arg, *facts, None if index else real))
    return tuple(_with_indices(each, index_at) for each in instructions)


def _with_indices(instruction: Instruction, index_at: dict[int, int]) -> Instruction:
    if type(instruction.arg) is Jump:
        instruction = instruction._replace(arg=index_at[instruction.arg.offset])
    if handler := instruction.handler:
        return instruction._replace(handler=handler._replace(target=index_at[handler.target]))
    return instruction


def _group(raws: Iterable[dis.Instruction]) -> Iterator[Real]:
    group: list[dis.Instruction] = []
    for raw in raws:
        if group and group[-1].opname not in _PREFIXES and raw.opname != "SET_FUNCTION_ATTRIBUTE":
            yield tuple(group)
            group = []
        group.append(raw)
    yield tuple(group)


def _main(real: Real) -> dis.Instruction:
    return next(raw for raw in real if raw.opname not in _PREFIXES)


def _name(raw: dis.Instruction) -> str:
    name = raw.argrepr if raw.opname == "CALL_INTRINSIC_1" else raw.opname
    for variant in ("_FORWARD", "_BACKWARD", "_NO_INTERRUPT", "_BORROW"):
        name = name.replace(variant, "")
    return name


def _rewrite(real: Real, code: CodeType) -> Steps:
    raw = _main(real)
    name = _name(raw)
    if name == "CALL":
        keywords = [code.co_consts[each.arg or 0] for each in real if each.opname == "KW_NAMES"]
        return [("CALL", (raw.arg, keywords[0] if keywords else ()))]
    if name == "MAKE_FUNCTION":  # its argument names what lies under the code, from the top down
        flags = [each.arg or 0 for each in real]
        return [(name, [part for f in flags for bit, part in _FUNCTION_PARTS.items() if f & bit])]
    if name in _FIXED:
        return _FIXED[name]
    return _REWRITES[name](raw) if name in _REWRITES else [(name, raw.argval)]


def _closes_loop(raw: dis.Instruction, first_handler: int) -> bool:
    if "BACKWARD" not in raw.opname or "NO_INTERRUPT" in raw.opname:
        return False
    # From 3.12 on, handlers lie at the end of the code, and jump back to just after their `try`.
    return _VERSION < (3, 12) or not raw.argval < first_handler <= raw.offset


def exception_entries(code: CodeType) -> list[Any]:
    """Each has `start`, `end` and `target` in bytes, `depth` and `lasti`."""
    return list(vars(dis.Bytecode(code))["exception_entries"])


def _catches(
    handler: Handler | None, handlers: dict[int, Handler], raws: dict[int, dis.Instruction]
) -> bool:
    # The handlers that 3.12 adds to comprehensions and generators only tidy up and re-raise.
    while handler and raws[handler.target].opname != "PUSH_EXC_INFO":
        handler = handlers.get(handler.target)
    return handler is not None


# Encoding


def encode(name: str, arg: int = 0) -> bytes:
    """The bytes of one real instruction."""
    number = dis.opmap[name]
    sizes = vars(opcode)["_inline_cache_entries"]
    caches = sizes[number] if _VERSION < (3, 13) else sizes.get(name, 0)
    prefix = encode("EXTENDED_ARG", arg >> 8) if arg >> 8 else b""
    return prefix + bytes([number, arg & 0xFF]) + bytes(2 * caches)


def encode_call(count: int) -> bytes:
    return (encode("PRECALL", count) if _VERSION < (3, 12) else b"") + encode("CALL", count)


class Branch(NamedTuple):
    """A conditional jump, to be run apart from its function."""

    name: str  # of the variant that jumps forward
    landing: bytes  # what it expects to find where it jumps to
    effects: tuple[int, int]  # on the depth of the stack: going on, and jumping


def branch_of(real: Real) -> Branch | None:
    name = _main(real).opname.replace("BACKWARD", "FORWARD")
    if name == "FOR_ITER":
        landing = ("END_FOR", "POP_ITER" if _VERSION >= (3, 14) else "POP_TOP")[:_AFTER_LOOP]
        return Branch(name, b"".join(map(encode, landing)), (1, -ITERATOR_SLOTS))
    if name.startswith("POP_JUMP_"):
        return Branch(name, b"", (-1, -1))
    return Branch(name, b"", (-1, 0)) if name.endswith("_OR_POP") else None


class Alone(NamedTuple):
    """Code that runs one instruction apart from its function."""

    code: bytes
    effect: int  # on the depth of the stack
    pops_null: bool = False
    null_depth: int = 0  # where the function expects a NULL that `code` leaves out, from the top


_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}
# They neither jump, nor touch a local, nor leave anything on the stack that is not an object.
_SELF_CONTAINED = (
    "BINARY_", "BUILD_", "COMPARE_OP", "CONTAINS_OP", "CONVERT_VALUE", "DELETE_ATTR",
    "DELETE_GLOBAL", "DELETE_SUBSCR", "DICT_", "FORMAT_", "GET_ITER", "GET_LEN", "IMPORT_FROM",
    "IMPORT_NAME", "INTRINSIC_UNARY_POSITIVE", "IS_OP", "LIST_", "LOAD_ATTR", "LOAD_BUILD_CLASS",
    "LOAD_SUPER_ATTR", "MAKE_FUNCTION", "MAP_ADD", "MATCH_", "SET_ADD", "SET_UPDATE", "STORE_ATTR",
    "STORE_GLOBAL", "STORE_SLICE", "STORE_SUBSCR", "TO_BOOL", "UNARY_", "UNPACK_", "BEFORE_WITH",
    "POP_ITER", "POP_TOP",
)  # fmt: skip


def _bind(*operands: Any) -> object:
    """The last operand, as a method of the one before it if there is one."""
    return MethodType(*operands[::-1]) if operands[1:] else operands[0]


def encode_alone(real: Real, load_constant: Callable[[object], bytes]) -> Alone | None:
    """How to run an instruction that does not jump, or None if that cannot be done."""
    raw = _main(real)
    name, arg = _name(raw), raw.arg or 0
    if _loads_method(raw):  # whether it pushes a NULL depends on the object
        is_super = name == "LOAD_SUPER_ATTR"
        code = encode(name, arg - 1) if name != "LOAD_METHOD" else encode("LOAD_ATTR", arg)
        return Alone(code, -2 * is_super, null_depth=1 + NULL_IS_UNDER_CALLABLE)
    if name == "GET_ITER" and ITERATOR_SLOTS == 2:  # it would leave an index that is no object
        swap = encode("SWAP", 2)
        code = load_constant(iter) + swap + encode("PUSH_NULL") + swap + encode_call(1)
        return Alone(code, 0, null_depth=1)
    if name == "LOAD_SPECIAL":  # it too may or may not push a NULL
        code = encode(name, arg) + load_constant(_bind) + encode("SWAP", 3) + encode_call(1)
        return Alone(code, 0, null_depth=1)
    if name not in _CALLS and not name.startswith(_SELF_CONTAINED):
        return None
    raws = [each for each in real if each.opname != "EXTENDED_ARG"]
    code = b"".join(encode(each.opname, each.arg or 0) for each in raws)
    effect = sum(dis.stack_effect(each.opcode, each.arg) for each in raws)
    return Alone(code, effect, pops_null=name in _CALLS)
