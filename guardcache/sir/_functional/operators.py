"""The operators that functionalization adds to a graph."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from guardcache.sir._statement import Op, Statement, Symbol, map_symbols


@dataclass(frozen=True, slots=True)
class Update:
    """The function of a statement that stands for the in-place `statement`, and writes to copies.

    Both have the same arguments. The result is the outputs of `statement`, then the new value of
    each of `statement.mutates`: a tuple, unless that makes one value. A target in `reused` is not
    copied, because it is no input and nothing reads its memory afterwards.
    """

    statement: Statement
    reused: tuple[Symbol, ...] = ()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        inner = self.statement
        written = inner.args, dict(inner.kwargs)
        values = dict(_bind(written, (args, {key: kwargs[key] for key in inner.kwargs})))
        for target in inner.mutates:
            if target not in self.reused:
                values[target] = np.copy(values[target])
        args, kwargs = map_symbols(written, values.__getitem__)
        result = inner.op(*args, **kwargs)
        own = tuple(result) if inner.unpacks and inner.outputs else (result,) * len(inner.outputs)
        results = (*own, *(values[target] for target in inner.mutates))
        return results if len(results) > 1 else results[0]

    def as_op(self) -> Op:
        op = self.statement.op
        return Op("scatter" if op.function is operator.setitem else f"update[{op.name}]", self)


def _bind(written: Any, given: Any) -> Iterator[tuple[Symbol, Any]]:
    """Pair each symbol in `written` with what stands at its place in `given`."""
    kind = type(written)
    if kind is Symbol:
        yield written, given
    elif kind is slice:
        for bound in ("start", "stop", "step"):
            yield from _bind(getattr(written, bound), getattr(given, bound))
    elif kind is dict:
        yield from _bind(list(written.items()), list(given.items()))
    elif kind is tuple or kind is list:
        for part, value in zip(written, given, strict=True):
            yield from _bind(part, value)


def reshape_like(value: Any, like: Any) -> Any:
    return np.reshape(value, like.shape)


def positions_of(array: Any) -> Any:
    """Number the items in C order. A view of this tells which items that view of `array` has."""
    return np.arange(array.size).reshape(array.shape)


def write_back(target: Any, value: Any) -> None:
    target[...] = value


RESHAPE_LIKE = Op.of_function(reshape_like)
POSITIONS_OF = Op.of_function(positions_of)
WRITE_BACK = Op.of_function(write_back)

COPY = Op("np.copy", np.copy)
PUT = Op("np.put", np.put)
SETITEM = Op.of_function(operator.setitem)
TRANSPOSE = Op("np.transpose", np.transpose)
