"""Finds the stretches of a program whose tensor statements can be compiled as one graph.

The other statements in a stretch only compute numbers, or build and change Python objects. A
framework's own operators cannot see those objects, so such statements may as well run after it.
"""

import copy
import operator
import re
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from guardcache.frameworks.extensions import RealCall
from guardcache.sir import Statement, StatementKind, Symbol
from guardcache.sir.internal import BUILD

_BUILTINS = type, types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType
_MAKERS = types.MethodType, types.MethodWrapperType  # `_make` of a named tuple, and `__get__`
_FOREIGN = re.compile(r"torch\.ops\.(?!aten\.|prims\.)")
_ON_SIZES = (
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    operator.neg,
)


@dataclass(eq=False)
class Stretch:
    """`numbers`, `on_tensors` and `afterwards`, in this order, do what `statements` do."""

    statements: list[Statement] = field(default_factory=list)
    numbers: list[Statement] = field(default_factory=list)
    on_tensors: list[Statement] = field(default_factory=list)
    afterwards: list[Statement] = field(default_factory=list)

    def graph_statements(self) -> list[Statement]:
        """`on_tensors` and their arithmetic on sizes, so that a compiler sees how sizes relate."""
        needed = {symbol for each in self.on_tensors for symbol in each.inputs}
        kept = set(self.on_tensors)
        for each in reversed(self.numbers):
            if _is_on_sizes(each) and needed.intersection(each.outputs):
                kept.add(each)
                needed.update(each.inputs)
        return [each for each in self.statements if each in kept]


def find_stretches(
    program: Sequence[Statement],
    compiled: Collection[Statement],
    movable: Collection[Statement],
    calls_python: Callable[[Statement], bool],
) -> Iterator[Stretch | Statement]:
    """The program in order, with a stretch in the place of its statements."""
    stretch = Stretch()
    results: set[Symbol] = set()  # of `on_tensors`
    late: set[Symbol] = set()  # of `afterwards`
    for statement in program:
        inputs, is_compiled = statement.inputs, statement in compiled
        if is_compiled:
            may_see = stretch.afterwards and (calls_python(statement) or _is_foreign(statement))
            fits = late.isdisjoint(inputs) and not may_see
        else:
            fits = statement in movable
        if not fits:
            yield from _finished(stretch)
            stretch, results, late = Stretch(), set(), set()
            if not is_compiled:
                yield statement
                continue
        stretch.statements.append(statement)
        is_number = statement.kind is StatementKind.SYMBOLIC
        if is_compiled:
            stretch.on_tensors.append(statement)
            results.update(statement.outputs)
        elif is_number and results.isdisjoint(inputs) and late.isdisjoint(inputs):
            stretch.numbers.append(statement)
        else:
            stretch.afterwards.append(statement)
            late.update(statement.outputs)
    yield from _finished(stretch)


def is_store(statement: Statement) -> bool:
    """Or the making of an object. Not a warning, a line of a log or a call of the user's code."""
    function = statement.op.function
    is_builtin = isinstance(function, _BUILTINS) and function is not operator.call
    is_maker = isinstance(function, _MAKERS) or function is copy.deepcopy
    is_python = statement.kind is StatementKind.PYTHON
    return is_python and (is_builtin or is_maker or statement.op is BUILD)


def free_symbols(statements: Sequence[Statement]) -> tuple[Symbol, ...]:
    """Those that they read and do not define."""
    defined = {symbol for each in statements for symbol in each.outputs}
    return tuple({s: None for each in statements for s in each.inputs if s not in defined})


def _finished(stretch: Stretch) -> Iterator[Stretch | Statement]:
    """It ends with its last tensor statement. One that only sets modes is not worth compiling."""
    statements = stretch.statements
    if not any(each.outputs or each.inputs for each in stretch.on_tensors):
        yield from statements
        return
    end = statements.index(stretch.on_tensors[-1]) + 1
    inside = set(statements[:end]).__contains__
    numbers, afterwards = (list(filter(inside, p)) for p in (stretch.numbers, stretch.afterwards))
    yield Stretch(statements[:end], numbers, stretch.on_tensors, afterwards)
    yield from statements[end:]


def _is_foreign(statement: Statement) -> bool:
    """Whether it runs an operator that a library has added to torch, perhaps in Python."""
    call = statement.op.function
    if bodies := [call.body] if isinstance(call, RealCall) else statement.blocks:
        return any(_is_foreign(each) for body in bodies for each in body.statements)
    return bool(_FOREIGN.match(statement.op.name))


def _is_on_sizes(statement: Statement) -> bool:
    metas = [symbol.meta for symbol in (*statement.inputs, *statement.outputs)]
    are_ints = all(meta and meta.python_type is int and not meta.alternatives for meta in metas)
    return are_ints and statement.op.function in _ON_SIZES
