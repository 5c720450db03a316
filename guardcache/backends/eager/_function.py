"""Compiles statements to a function that tracebacks and warnings take for the user's own."""

import ast
import builtins
import sys
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from guardcache.backends.eager._body import RECOVERY, BodyWriter
from guardcache.backends.eager._expressions import NodeBuilder, position
from guardcache.backends.eager._lowering import lower
from guardcache.sir import Graph, Location, Op, Statement, StatementKind, Symbol
from guardcache.sir.internal import (
    Run,
    all_statements,
    recovery_of,
    split_into_runs,
    symbols_in,
    with_blocks,
    with_recovery,
)

_NOWHERE = Location("<sir>", 1, "graph")


def generate_function(
    inputs: Sequence[Symbol],
    statements: Sequence[Statement],
    result: Any,
    origin: Location | None,
    recovers: bool = False,
) -> Callable[..., Any]:
    origin = origin or next((s.location for s in statements if s.location), _NOWHERE)
    held, statements = frozenset(inputs), lower(statements)
    return _compile(inputs, statements, result, origin, held, recovers)


def _is_in_module_of(location: Location | None, origin: Location) -> bool:
    if location is None:
        return True
    same_globals = location.globals is origin.globals or location.globals is None
    return location.file == origin.file and same_globals


def _outline_other_modules(
    statements: Sequence[Statement], result: Any, origin: Location, held: Collection[Symbol]
) -> Iterator[Statement]:
    """Move each run of statements from another module into a function of its own.

    A function has one file name and one `globals`, and warnings are attributed by both.
    """

    def other_module(statement: Statement) -> tuple[str, int] | None:
        location = statement.location
        if location is None or _is_in_module_of(location, origin):
            return None
        return location.file, id(location.globals)

    def in_block(block: Graph) -> list[Statement]:
        return list(_outline_other_modules(block.statements, block.outputs, origin, block.inputs))

    for module, run in split_into_runs(statements, symbols_in(result), other_module):
        if module is None:
            yield from (with_blocks(each, in_block) for each in run.statements)
        else:
            yield _outline(run, origin, held)


def _outline(run: Run, origin: Location, held: Collection[Symbol]) -> Statement:
    statements, inputs, outputs = run
    location = call_site = statements[0].location or origin
    while not _is_in_module_of(call_site, origin):
        call_site = call_site.caller or origin
    result = outputs[0] if len(outputs) == 1 else outputs
    function = _compile(inputs, statements, result, location, held)
    call = Statement(
        Op.of_function(function),
        inputs,
        outputs=outputs,
        kind=StatementKind.PYTHON,
        location=call_site,
        unpacks=len(outputs) > 1,
    )
    return with_recovery(call, recovery_of(statements[0]))


def _compile(
    inputs: Sequence[Symbol],
    statements: Sequence[Statement],
    result: Any,
    location: Location,
    held: Collection[Symbol],
    recovers: bool = False,
) -> Callable[..., Any]:
    locations = [each.location for each in all_statements(statements) if each.location]
    if not all(_is_in_module_of(each, location) for each in locations):
        statements = list(_outline_other_modules(statements, result, location, held))
        locations = [each.location for each in all_statements(statements) if each.location]
    writer = BodyWriter(inputs, held, location.line)
    # An inlined callee may stand higher in the file, and tracers get no line above the first one.
    first_line = min(each.line for each in [location, *locations])
    body = writer.write(statements, result, recovers)
    if writer.recoveries:
        writer.builder.at = position(first_line)
        body = _catching(body, writer.builder, _Recoveries(writer, location))
    definition = _define(writer.parameters, body, first_line)
    # Constants live in cells: the globals are the user's, and the collector cannot see `co_consts`.
    constants = writer.builder.constants
    enclosure = _define(list(constants), [definition], location.line)
    module = compile(ast.Module([enclosure], []), location.file, "exec", dont_inherit=True)
    code = _inner_code(_inner_code(module))
    namespace = location.globals
    if namespace is None:  # issuing a warning imports a module, which takes `__builtins__`
        namespace = {"__name__": "guardcache.generated", "__builtins__": builtins}
    return types.FunctionType(
        code.replace(co_name=location.function, co_qualname=location.function),
        namespace,
        closure=tuple(types.CellType(constants[name]) for name in code.co_freevars),
    )


class _Recoveries:
    """Runs the recovery that was current when a function failed. Each is compiled on first use."""

    def __init__(self, writer: BodyWriter, location: Location) -> None:
        self._recoveries, self._names = writer.recoveries, writer.variables
        self._location = location
        self._compiled: dict[int, Callable[..., Any]] = {}

    def __call__(self, number: int, errors: list[BaseException], values: dict[str, Any]) -> Any:
        recovery = self._recoveries[number]
        if number not in self._compiled:
            inputs = recovery.error, *recovery.inputs
            self._compiled[number] = generate_function(
                inputs, recovery.statements, recovery.result, self._location, recovers=True
            )
        # The error refers to the frame that failed, so that frame must let go of it and the rest.
        arguments = [errors.pop(), *(values[self._names[each]] for each in recovery.inputs)]
        values.clear()
        return self._compiled[number](*arguments)


def _catching(body: list[ast.stmt], builder: NodeBuilder, recover: _Recoveries) -> list[ast.stmt]:
    """The recovery runs after the `except`, or the error would still count as being handled."""
    source = f"""
{RECOVERY} = None
try:
    pass
except:
    if {RECOVERY} is None:
        raise
    errors = [exception()]
return recover({RECOVERY}, errors, locals())
"""
    builder.constants.update(exception=sys.exception, locals=locals, recover=recover)
    wrapper: Any = ast.parse(source)
    for node in ast.walk(wrapper):
        vars(node).update(builder.at)
    wrapper.body[1].body = body
    return list(wrapper.body)


def _define(parameters: list[str], body: list[ast.stmt], line: int) -> ast.stmt:
    at = position(line)
    signature = ast.arguments(
        [], [ast.arg(name, **at) for name in parameters], None, [], [], None, []
    )
    return ast.FunctionDef("generated", signature, body, [], **at)


def _inner_code(code: types.CodeType) -> types.CodeType:
    return next(constant for constant in code.co_consts if isinstance(constant, types.CodeType))
