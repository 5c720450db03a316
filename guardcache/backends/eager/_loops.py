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
            if not is_needed and not _reads_late(block.statements[: at + 1], olds):
                found.setdefault(output, target)
    return found


def _reads_late(statements: Sequence[Statement], symbols: list[Symbol]) -> bool:
    """Whether the last statement may read one of the symbols after it has assigned a result."""
    *earlier, last = statements
    if isinstance(control := last.op.function, Control):
        head, _, captured = control.split(last.args)
        late = set(symbols_in((head, captured) if control.name != "if" else ()))
    else:  # `a += b` is written `result = a; result += b`
        late = set(symbols_in(() if is_expression(last) else last.args[1:]))
    for each in reversed(earlier):  # which may be nested in it
        if is_expression(each) and not late.isdisjoint(each.outputs):
            late.update(each.inputs)
    return not late.isdisjoint(symbols)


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
