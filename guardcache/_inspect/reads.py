"""What a code object reads from outside itself, found in its bytecode without running it."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Literal, NamedTuple

from guardcache._inspect.bytecode import Operation, operations_of
from guardcache._inspect.per_code import nested_code, once_per_code

_PACKING = {"LOAD_CONST", "BUILD_TUPLE", "BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP"}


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
    """The reads of one function, with those of the code nested in it."""

    paths: dict[Path, int] = field(default_factory=dict)  # with the line of each
    imports: list[Import] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)  # read from objects that no path leads to
    optional_attributes: set[str] = field(default_factory=set)  # whose absence is no error
    names: set[str] = field(default_factory=set)  # all globals and attributes, read or written


@once_per_code
def reads_of(code: CodeType) -> Reads:
    reads = Reads()
    _scan(code, set(code.co_freevars), reads)
    for each in nested_code(code):
        reads.names.update(each.co_names)
        if "getattr" in each.co_names or "hasattr" in each.co_names:
            texts = _texts_in(operations_of(each))
            reads.optional_attributes.update(filter(str.isidentifier, texts))
    if "AttributeError" in reads.names:
        reads.optional_attributes |= reads.attributes
    return reads


def _scan(code: CodeType, outer_cells: set[str], reads: Reads) -> None:
    operations, position = operations_of(code), 0
    while position < len(operations):
        op, name, (line, _), _ = operations[position]
        position += 1
        if op == "LOAD_GLOBAL" or (op == "LOAD_DEREF" and name in outer_cells):
            steps = tuple(_steps_from(operations, position))
            path = Path("global" if op == "LOAD_GLOBAL" else "cell", name, steps)
            reads.paths.setdefault(path, line or code.co_firstlineno)
            position += sum(1 if step.is_attribute else 2 for step in steps)
        elif op in ("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            reads.attributes.add(name)
        elif op == "IMPORT_NAME":
            level, members = (each.arg for each in operations[position - 3 : position - 1])
            reads.imports.append(Import(name, level, members if type(members) is tuple else ()))
    has_class_pattern = any(each.op == "MATCH_CLASS" for each in operations)
    for text in _texts_in(operations):
        reads.attributes.update(names_in_template(text))
    for constant in code.co_consts:
        if type(constant) is CodeType:
            _scan(constant, outer_cells.intersection(constant.co_freevars), reads)
        elif type(constant) is tuple and has_class_pattern:  # its attributes are constants
            reads.attributes.update(name for name in constant if type(name) is str)


def _texts_in(operations: list[Operation]) -> list[str]:
    """The string constants that they use, which leaves out docstrings."""
    stores = [(each.op, each.arg) == ("STORE_NAME", "__doc__") for each in operations]
    return [
        each.arg
        for each, is_docstring in zip(operations, [*stores[1:], False], strict=True)
        if each.op.endswith("_CONST") and type(each.arg) is str and not is_docstring
    ]


def _steps_from(operations: list[Operation], position: int) -> Iterator[Step]:
    """The steps that start at `position`. One that a jump reaches may apply to something else."""
    while position + 1 < len(operations) and not operations[position].is_jump_target:
        first, second = operations[position : position + 2]
        has_key = first.op == "LOAD_CONST" and type(first.arg) in (str, int)
        if first.op == "LOAD_ATTR":
            yield Step(True, first.arg)
            position += 1
        elif has_key and second.op == "BINARY_SUBSCR" and not second.is_jump_target:
            yield Step(False, first.arg)
            position += 2
        else:
            return


def paths_returned_by(code: CodeType) -> tuple[list[tuple[Step, ...]], object] | None:
    """For code like `lambda f: (f.fn, f.options["a"], 2)`, the paths from its one parameter.

    With them comes plain data for what it makes of them. For any other code, the result is None.
    """
    if code.co_argcount != 1 or len(code.co_varnames) != 1:
        return None
    operations, position = operations_of(code), 0
    paths: list[tuple[Step, ...]] = []
    layout: list[object] = []
    while position < len(operations):
        op, arg, _, _ = operations[position]
        position += 1
        if op in ("LOAD_FAST", "LOAD_FAST_BORROW"):
            if not (steps := tuple(_steps_from(operations, position))):
                return None
            paths.append(steps)
            layout.append([tuple(step) for step in steps])
            position += sum(1 if step.is_attribute else 2 for step in steps)
        elif op in _PACKING:
            layout.append((op, arg))
        elif op not in ("RESUME", "NOP", "RETURN_VALUE"):
            return None
    return paths, layout


def names_in_template(value: object) -> list[str]:
    """The attributes that `str.format` would read, if `value` is text such as "{0.size}"."""
    fields = re.findall(r"\{[^{}]*", value) if type(value) is str else []
    return [name for each in fields for name in re.findall(r"\.([^\W\d]\w*)", each)]


def names_called_with_star(code: CodeType) -> list[object]:
    """The `a` of each `a.b(*args)`. A call starts at the same place as the first name in it."""
    operations = operations_of(code)
    calls = {each.start for each in operations if each.op == "CALL_FUNCTION_EX"}
    return [each.arg for each in operations if each.start in calls]


def computes_its_result(code: CodeType) -> bool:
    """Whether it does arithmetic, and never returns the result of a call as it is."""
    operations = operations_of(code)
    for first, second in itertools.pairwise(operations):
        if first.op.startswith("CALL") and second.op == "RETURN_VALUE":
            return False
    return any(each.op == "BINARY_OP" and not each.arg.endswith("=") for each in operations)
