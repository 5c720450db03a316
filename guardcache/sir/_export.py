"""A statement's shape and dtype rule as JSON, for a backend that is not written in Python."""

import json
from typing import Any

from guardcache.sir._functional.operators import Update
from guardcache.sir._sizes import Size
from guardcache.sir._statement import Statement, Symbol


def rule_as_json(statement: Statement) -> str:
    """The shapes and dtypes of the inputs, and of the outputs followed by the mutated arguments.

    A symbolic size is the text of its expression, such as `"2*s0"`.
    """
    function = statement.op.function
    inner = function.statement if isinstance(function, Update) else statement
    targets = list(dict.fromkeys(inner.mutates))
    new_values = targets if inner is statement else statement.outputs[len(inner.outputs) :]
    outputs = [_describe(output) for output in inner.outputs]
    for target, value in zip(targets, new_values, strict=True):
        outputs.append(_describe(value) | {"updates": target.name})
    inputs = [_describe(symbol) for symbol in statement.inputs]
    return json.dumps({"op": inner.op.name, "inputs": inputs, "outputs": outputs})


def _describe(symbol: Symbol) -> dict[str, Any]:
    meta = symbol.meta
    if meta is None:
        return {"name": symbol.name, "kind": "object"}
    fields = {
        "name": symbol.name,
        "kind": meta.kind.value,
        "shape": [_size(size) for size in meta.shape],
        "dtype": str(meta.dtype),
    }
    return fields if meta.value is None else fields | {"value": _size(meta.value)}


def _size(size: Size) -> int | str:
    return size if isinstance(size, int) else str(size)
