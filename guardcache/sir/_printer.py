"""Prints SIR as Python, the same in every process. Nothing executes this text."""

import ast
import operator
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from guardcache._support.text import printable
from guardcache.core.wording import brief
from guardcache.sir._functional.operators import Update
from guardcache.sir._statement import BUILD, CONSTANT, Control, Statement, Symbol, map_symbols
from guardcache.sir._syntax import BINARY, COMPARISON, IN_PLACE, UNARY

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def format_function(
    name: str, inputs: Sequence[Symbol], statements: Sequence[Statement], outputs: Sequence[Symbol]
) -> str:
    parameters = ", ".join(s.name if s.meta is None else f'{s}: "{s.meta}"' for s in inputs)
    body = [*_format_body(statements), f"return {_format_value(tuple(outputs))}"]
    return "\n    ".join(map(printable, [f"def {name}({parameters}):", *body]))


def _format_body(statements: Sequence[Statement]) -> Iterator[str]:
    for each in statements:
        if isinstance(each.op.function, Control):
            yield from _format_control(each, each.op.function)
        else:
            yield format_statement(each) + _comment(each)


def _format_control(statement: Statement, control: Control) -> Iterator[str]:
    """As Python would have it. A block's input has the name of what it captures, or is assigned."""
    head, initial, captured = control.split(statement.args)
    is_indexed, where = control.name == "for", _comment(replace(statement, outputs=()))
    titles = [f"if {_format_value(head[0])}:", "else:"] if control.name == "if" else ["while True:"]
    for title, block in zip(titles, control.blocks, strict=True):
        inputs = block.inputs[is_indexed:]
        carried, results = inputs[: control.carried], block.outputs[control.has_test :]
        if is_indexed:
            title = f"for {block.inputs[0]} in range({', '.join(map(_format_value, head))}):"
        yield from _format_copies(carried, initial, with_metas=True)
        lines = [*_format_copies(inputs[control.carried :], captured)]
        lines += _format_body(block.statements)
        if control.name == "if":
            lines += _format_copies(statement.outputs, results, with_metas=True)
        else:
            lines += _format_copies(carried, results)
            lines += [f"if not {test}: break" for test in block.outputs[: control.has_test]]
        if lines or title != "else:":
            yield title + where * (title != "else:")
            yield from (f"    {line}" for line in lines or ["pass"])
        if control.name != "if":
            yield from _format_copies(statement.outputs, carried, with_metas=True)


def _format_copies(
    targets: Sequence[Symbol], values: Sequence[Any], with_metas: bool = False
) -> Iterator[str]:
    texts = zip(targets, map(_format_value, values), strict=True)
    if pairs := [(target, text) for target, text in texts if target.name != text]:
        names, sources = (", ".join(map(str, side)) for side in zip(*pairs, strict=True))
        metas = ", ".join(str(target.meta) for target, _ in pairs)
        yield f"{names} = {sources}" + f"  # {metas}" * with_metas


def format_statement(statement: Statement) -> str:
    function, args = statement.op.function, statement.args
    if function is operator.setitem:
        return f"{_format_value(args[0])}[{_format_index(args[1])}] = {_format_value(args[2])}"
    if function in IN_PLACE and not statement.outputs:
        target, value = map(_verbatim, args)
        return ast.unparse(ast.AugAssign(target, IN_PLACE[function], value))
    if statement.unpacks:
        return f"{_format_value(statement.outputs)} = {_format_expression(statement)}"
    return "".join(f"{output} = " for output in statement.outputs) + _format_expression(statement)


def _format_expression(statement: Statement) -> str:
    op, args = statement.op, statement.args
    if isinstance(op.function, Update):
        return _format_update(op.name, op.function)
    if op.function in BINARY:
        return ast.unparse(ast.BinOp(_verbatim(args[0]), BINARY[op.function], _verbatim(args[1])))
    if op.function in COMPARISON:
        left, right = map(_verbatim, args)
        return ast.unparse(ast.Compare(left, [COMPARISON[op.function]], [right]))
    if op.function in UNARY:
        return ast.unparse(ast.UnaryOp(UNARY[op.function], _verbatim(args[0])))
    if op.function is operator.getitem:
        return f"{_format_value(args[0])}[{_format_index(args[1])}]"
    parts = [_format_value(arg) for arg in args]
    parts += [f"{key}={_format_value(value)}" for key, value in statement.kwargs.items()]
    if op is BUILD or op is CONSTANT:
        return parts[0]
    if op.function is operator.call:
        return f"{parts[0]}({', '.join(parts[1:])})"
    if op.attribute:
        return f"{parts[0]}.{op.attribute}"
    if op.method:
        return f"{parts[0]}.{op.method}({', '.join(parts[1:])})"
    return f"{op.name}({', '.join(parts)})"


def _format_update(name: str, update: Update) -> str:
    inner = update.statement
    copies = {s: Symbol(f"copy({s})") for s in inner.mutates if s not in update.reused}
    args, kwargs = map_symbols((inner.args, dict(inner.kwargs)), lambda s: copies.get(s, s))
    parts = [_format_value(arg) for arg in args]
    if inner.op.function is operator.setitem:
        parts[1] = f"np.s_[{_format_index(args[1])}]"
    parts += [f"{key}={_format_value(value)}" for key, value in kwargs.items()]
    return f"{name}({', '.join(parts)})"


def _verbatim(value: Any) -> ast.Name:
    text = _format_value(value)
    return ast.Name(f"({text})" if text.startswith("-") else text, ast.Load())


def _format_value(value: Any) -> str:
    if type(value) is tuple:
        return f"({', '.join(map(_format_value, value))}{',' * (len(value) == 1)})"
    if type(value) is list:
        return f"[{', '.join(map(_format_value, value))}]"
    if type(value) is dict:
        pairs = (f"{_format_value(key)}: {_format_value(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if type(value) in (set, frozenset) and value:  # their order follows hashes
        items = f"{{{', '.join(sorted(map(_format_value, value)))}}}"
        return items if type(value) is set else f"frozenset({items})"
    if isinstance(value, np.dtype):
        return f"np.{value!r}"
    if isinstance(value, type):
        return "np." * issubclass(value, np.generic) + value.__name__
    try:
        text = "..." if value is Ellipsis else repr(value)
    except Exception:  # as for an int of too many digits
        text = brief(value)
    return text if isinstance(value, str | bytes) else _ADDRESS.sub("", text)


def _format_index(index: Any) -> str:
    if type(index) is tuple and index:
        parts = [_format_value(i) if type(i) is tuple else _format_index(i) for i in index]
        return ", ".join(parts) + "," * (len(index) == 1)
    if type(index) is slice:
        bounds = (index.start, index.stop, index.step)
        return ":".join("" if b is None else _format_value(b) for b in bounds).removesuffix(":")
    return _format_value(index)


def _comment(statement: Statement) -> str:
    notes = [str(output.meta) for output in statement.outputs if output.meta]
    if statement.location:
        notes.append(f"{os.path.basename(statement.location.file)}:{statement.location.line}")
    return f"  # {', '.join(notes)}" if notes else ""
