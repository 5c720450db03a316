"""Saves a loop over scalars the copies and flags that its source did not have."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from guardcache.backends.eager._expressions import is_expression, position
from guardcache.sir import Graph, Statement, Symbol
from guardcache.sir.internal import Control, symbols_in


def direct_targets(
    block: Graph, outputs: Sequence[Symbol], targets: Sequence[str], variables: Mapping[Symbol, str]
) -> dict[Symbol, str]:
    """The scalar `outputs` that can be put into their target as soon as they are computed."""
    made_at = {symbol: at for at, each in enumerate(block.statements) for symbol in each.outputs}
    read_at = {symbol: at for at, each in enumerate(block.statements) for symbol in each.inputs}
    read_at |= dict.fromkeys(block.outputs, len(block.statements))
    found: dict[Symbol, str] = {}
    for output, target in zip(outputs, targets, strict=True):
        if output in made_at and output.meta and not output.meta.shape:
            at, olds = made_at[output], [each for each in block.inputs if variables[each] == target]
            is_needed = any(read_at.get(each, -1) > at for each in olds)
            if not is_needed and not _reads_late(block.statements[at], olds):
                found.setdefault(output, target)
    return found


def _reads_late(statement: Statement, symbols: list[Symbol]) -> bool:
    """Whether it may read one of them after it has assigned a result."""
    control = statement.op.function
    if not isinstance(control, Control):  # `a += b` is written `result = a; result += b`
        return not is_expression(statement) and _is_among(statement.args[1:], symbols)
    head, _, captured = control.split(statement.args)
    return control.name != "if" and _is_among((head, captured), symbols)


def _is_among(args: Any, symbols: list[Symbol]) -> bool:
    return not set(symbols).isdisjoint(symbols_in(args))


def break_unless(body: list[ast.stmt], flag: str, at: dict[str, Any]) -> list[ast.stmt]:
    """End the body with a test of `flag`, which nothing else reads, or settle it in each arm."""
    for place, node in reversed(list(enumerate(body))):
        before, after = body[:place], body[place + 1 :]
        match node:
            case ast.If(test=test, body=first, orelse=second):
                arms = [break_unless(arm + after, flag, at) for arm in (first, second)]
                arms[0] = arms[0] or [ast.Pass(**at)]
                return [*before, ast.If(test, arms[0], arms[1], **position(node.lineno))]
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value)) if name == flag:
                return [*before, *after] + [ast.Break(**at)] * (not value)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name() | ast.Constant()):
                if flag in (name, getattr(node.value, "id", None)):
                    break
            case ast.Delete():
                pass
            case _:
                break
    return [*body, break_if_not(ast.Name(flag, ast.Load(), **at), at)]


def break_if_not(test: ast.expr, at: dict[str, Any]) -> ast.stmt:
    return ast.If(ast.UnaryOp(ast.Not(), test, **at), [ast.Break(**at)], [], **at)
