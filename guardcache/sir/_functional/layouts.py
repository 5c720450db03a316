"""The layouts that arrays have in the original program, where they are certain.

They decide whether a reshape is a view, and whether two views of one array overlap.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from guardcache.sir._functional.views import VIEWS, relation_of
from guardcache.sir._primitive import Relation
from guardcache.sir._statement import Statement, Symbol, index_parts, is_array, is_static, meta_of


class Layout(NamedTuple):
    """Strides in items, or None for C order with symbolic sizes; true if `inputs` are C order."""

    strides: tuple[int, ...] | None
    inputs: frozenset[Symbol]


class Layouts:
    """Finds layouts on demand, since most graphs need none."""

    def __init__(self, inputs: Sequence[Symbol], statements: Sequence[Statement]) -> None:
        self._known = {s: _c_order(s, frozenset([s])) for s in inputs if is_array(s)}
        self._pending = iter(statements)
        self._seen = set(inputs)

    def of(self, symbol: Symbol) -> Layout | None:
        while symbol not in self._seen:
            statement = next(self._pending)
            self._seen.update(statement.outputs)
            for output in filter(is_array, statement.outputs):
                if layout := self._derive(statement, output):
                    self._known[output] = layout
        return self._known.get(symbol)

    def resolve_view(self, statement: Statement) -> tuple[Relation, frozenset[Symbol]]:
        """Resolve a `COPY_OR_VIEW`, if certain inputs are C-contiguous. Also returns those."""
        name, source, output = statement.primitive.name, statement.args[0], statement.outputs[0]
        undecided = Relation.COPY_OR_VIEW, frozenset[Symbol]()
        if name not in ("reshape", "ravel", "ascontiguousarray") or not _is_in_c_order(statement):
            return undecided
        if name == "reshape" and _only_adds_axes(source, output):
            return Relation.RESHAPE, frozenset()
        layout = self.of(source)
        if layout is None:
            return undecided
        if _is_contiguous(source, layout):
            return Relation.RESHAPE, layout.inputs
        if name != "reshape":
            return Relation.COPY, layout.inputs
        if not is_static(output):
            return undecided
        is_view = _reshaped(source, layout, output) is not None
        return Relation.RESHAPE if is_view else Relation.COPY, layout.inputs

    def _derive(self, statement: Statement, output: Symbol) -> Layout | None:
        relation = relation_of(statement, output) if statement.aliases else Relation.COPY
        if relation is Relation.COPY:
            return self._of_new_array(statement, output)
        if relation is Relation.UNKNOWN:
            return None
        source = statement.args[0]
        layout = self._known.get(source)
        if layout is None:
            return None
        if relation is Relation.COPY_OR_VIEW:
            relation, _ = self.resolve_view(statement)
            if relation is Relation.COPY:
                return _c_order(output, layout.inputs)
        if relation is Relation.SAME:
            return layout
        if relation is Relation.RESHAPE:
            if _is_contiguous(source, layout):
                return _c_order(output, layout.inputs)
            return _reshaped(source, layout, output) if is_static(output) else None
        if relation not in VIEWS or meta_of(source).dtype != meta_of(output).dtype:
            return None
        if layout.strides is not None and len(statement.inputs) == 1:
            view = replay(statement, output, stand_in(source, layout.strides))
            return Layout(view.strides, layout.inputs)
        if relation is Relation.INDEX and _is_contiguous(source, layout):
            return (
                _c_order(output, layout.inputs)
                if _takes_rows(statement.operands["index"])
                else None
            )
        return None

    def _of_new_array(self, statement: Statement, output: Symbol) -> Layout | None:
        kind = statement.primitive.layout
        if kind is None or statement.mutates or not _is_in_c_order(statement):
            return None
        if statement.unpacks:  # `np.where(mask)` gives the columns of one array
            return None
        if kind == "C" or statement.operands.get("order") == "C" or meta_of(output).ndim < 2:
            return _c_order(output, frozenset())
        inputs: set[Symbol] = set()
        for operand in filter(is_array, statement.inputs):
            layout = self._known.get(operand)
            if layout is None or not _has_decreasing_strides(operand, layout):
                return None
            inputs |= layout.inputs
        return _c_order(output, frozenset(inputs))


def depends_on_layout(statement: Statement) -> bool:
    """Whether the values of the result change with the strides of an argument."""
    if statement.blocks:
        return any(depends_on_layout(s) for block in statement.blocks for s in block.statements)
    if statement.primitive.name in ("reshape", "ravel", "flatten"):
        return statement.operands.get("order") in ("A", "K")
    return statement.primitive.reads_layout


def stand_in(symbol: Symbol, strides: tuple[int, ...] | None = None) -> Any:
    """An array of bytes with the symbol's shape. It has no memory: take views, but never read."""
    shape = [operator.index(size) for size in meta_of(symbol).shape]  # type: ignore[arg-type]
    strides = _c_strides(shape) if strides is None else strides
    return np.lib.stride_tricks.as_strided(np.empty(1, np.int8), shape, strides, writeable=False)


def replay(statement: Statement, output: Symbol, source: Any) -> Any:
    """Take the view `output` of `source`. The statement's other arguments are constants."""
    result = statement.op(source, *statement.args[1:], **statement.kwargs)
    return result[statement.outputs.index(output)] if statement.unpacks else result


def _c_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1]
    for size in reversed(shape):
        strides.insert(0, strides[0] * max(size, 1))
    return tuple(strides[1:])


def _c_order(symbol: Symbol, inputs: frozenset[Symbol]) -> Layout:
    shape = [size for size in meta_of(symbol).shape if isinstance(size, int)]
    return Layout(_c_strides(shape) if is_static(symbol) else None, inputs)


def _is_contiguous(symbol: Symbol, layout: Layout) -> bool:
    return layout.strides is None or bool(stand_in(symbol, layout.strides).flags.c_contiguous)


def _has_decreasing_strides(symbol: Symbol, layout: Layout) -> bool:
    if layout.strides is None:
        return True
    pairs = zip(layout.strides, meta_of(symbol).shape, strict=True)
    steps = [abs(stride) for stride, size in pairs if size != 1]
    return 0 not in steps and all(map(operator.gt, steps, steps[1:]))


def _reshaped(source: Symbol, layout: Layout, output: Symbol) -> Layout | None:
    """The layout of a reshape, or None if it has to copy."""
    view = stand_in(source, layout.strides)
    strides = strides_after_reshape(view, stand_in(output).shape)
    return None if strides is None else Layout(strides, layout.inputs)


def strides_after_reshape(array: Any, shape: Sequence[int]) -> tuple[int, ...] | None:
    """For an array that is not empty; None for a copy. NumPy 2.0 cannot tell without making it."""
    runs: list[tuple[int, int]] = []  # the length and step of each evenly spaced group of axes
    for size, step in zip(array.shape, array.strides, strict=True):
        if size != 1:
            continues = runs and runs[-1][1] == size * step
            runs.append((runs.pop()[0] * size if continues else size, step))
    strides: list[int] = []
    left, step = 1, array.itemsize
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, step = runs.pop()
        if left % size:
            return None
        strides.insert(0, step)
        left, step = left // size, step * size
    return tuple(strides)


def _is_in_c_order(statement: Statement) -> bool:
    """Whether the call asks for no other order than C or its operands', and leaves `copy` alone."""
    operands = statement.operands
    if "args" in operands or (statement.aliases and operands.get("copy") is not None):
        return False
    return operands.get("order") in (None, "C", statement.primitive.layout)


def _only_adds_axes(source: Symbol, output: Symbol) -> bool:
    """Whether a reshape is a view in every layout: it keeps the axes longer than 1, or splits."""
    old, new = ([size for size in meta_of(s).shape if size != 1] for s in (source, output))
    return old == new or len(old) < 2


def _takes_rows(index: Any) -> bool:
    """Whether a basic index is integers, and then perhaps one slice without a step."""
    parts = list(index_parts(index))
    while parts and (parts[-1] is Ellipsis or parts[-1] == slice(None)):
        parts.pop()
    if parts and type(parts[-1]) is slice and parts[-1].step is None:
        parts.pop()
    return all(type(part) in (int, Symbol) for part in parts)
