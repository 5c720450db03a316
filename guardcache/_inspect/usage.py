"""What a code object reads from outside itself, found in its bytecode without running it."""

import dis
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Literal, NamedTuple

from guardcache._inspect.per_code import once_per_code

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT"}


class Step(NamedTuple):
    """`.key` or `[key]`."""

    is_attribute: bool
    key: str | int


class Path(NamedTuple):
    """A variable and the steps taken straight from it, as in `config.sizes[0]`."""

    scope: Literal["global", "cell"]
    name: str
    steps: tuple[Step, ...]


class Import(NamedTuple):
    name: str
    level: int
    members: tuple[str, ...]


@dataclass(slots=True)
class Reads:
    """The reads of one function, with those of the code nested in it. Paths map to their line."""

    paths: dict[Path, int] = field(default_factory=dict)
    imports: list[Import] = field(default_factory=list)
    loose_names: list[str] = field(default_factory=list)  # attributes of who knows what


@once_per_code
def reads_of(code: CodeType) -> Reads:
    reads = Reads()
    _scan(code, set(code.co_freevars), reads)
    return reads


def _scan(code: CodeType, outer_cells: set[str], reads: Reads) -> None:
    # A prefix that a jump reaches stays, so that it ends a path as its instruction would.
    instructions = [
        i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG" or i.is_jump_target
    ]
    position = 0
    while position < len(instructions):
        instruction = instructions[position]
        opname, name = instruction.opname, instruction.argval
        position += 1
        if opname in _GLOBAL_LOADS or (opname in _CELL_LOADS and name in outer_cells):
            steps = tuple(_steps_from(instructions, position))
            path = Path("global" if opname in _GLOBAL_LOADS else "cell", name, steps)
            line = instruction.positions and instruction.positions.lineno
            reads.paths.setdefault(path, line or code.co_firstlineno)
            position += sum(1 if step.is_attribute else 2 for step in steps)
        elif opname in _ATTRIBUTE_LOADS or opname in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            reads.loose_names.append(name)
        elif opname == "IMPORT_NAME":
            level, members = (i.argval for i in instructions[position - 3 : position - 1])
            reads.imports.append(Import(name, level, members if type(members) is tuple else ()))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _scan(constant, outer_cells.intersection(constant.co_freevars), reads)
    if any(i.opname == "MATCH_CLASS" for i in instructions):  # its attributes are constants
        patterns = [constant for constant in code.co_consts if type(constant) is tuple]
        reads.loose_names += [name for names in patterns for name in names if type(name) is str]
    for constant in code.co_consts:
        reads.loose_names += names_in_template(constant)


def names_in_template(value: object) -> list[str]:
    """The attributes that `str.format` would read, if `value` is text such as "{0.size}"."""
    fields = re.findall(r"\{[^{}]*", value) if type(value) is str else []
    return [name for each in fields for name in re.findall(r"\.([^\W\d]\w*)", each)]


def _steps_from(instructions: list[dis.Instruction], position: int) -> Iterator[Step]:
    """The steps that start at `position`. One that a jump reaches may apply to something else."""
    while position + 1 < len(instructions):
        first, second = instructions[position : position + 2]
        if first.is_jump_target:
            return
        if first.opname in _ATTRIBUTE_LOADS:
            yield Step(True, first.argval)
            position += 1
        elif first.opname in _CONSTANT_LOADS and type(first.argval) in (str, int):
            if second.is_jump_target or not _is_subscript(second):
                return
            yield Step(False, first.argval)
            position += 2
        else:
            return


def _is_subscript(instruction: dis.Instruction) -> bool:
    if instruction.opname == "BINARY_OP":  # from 3.14 on
        return instruction.argrepr == "[]"
    return instruction.opname == "BINARY_SUBSCR"
