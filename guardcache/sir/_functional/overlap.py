"""A call that writes to one view of an array and has another view of it as an argument.

In the functional graph the other view is a copy, which misses the writes made during the call.
A *chain* is the views from a symbol up to the base that both have.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from guardcache.sir._functional.graph import may_overlap
from guardcache.sir._functional.layouts import replay, stand_in
from guardcache.sir._functional.views import View, inverse_permutation
from guardcache.sir._primitive import Relation
from guardcache.sir._statement import (
    Op,
    Statement,
    Symbol,
    index_parts,
    is_array,
    is_static,
    meta_of,
    symbols_in,
)

_GETITEM = Op.of_function(operator.getitem)

Step = tuple[object, int] | None  # an axis of some array, and a multiple of its stride


def copy_gives_same_result(
    statement: Statement,
    target: Symbol,
    other: Symbol,
    chains: tuple[list[View], list[View]] | None,
) -> bool:
    """Whether `statement` does the same given a copy of `other`.

    `chains` are those of `target` and `other`, or None if their bases only may share memory.
    """
    primitive, operands = statement.primitive, statement.operands
    if primitive.buffers_overlap and other not in statement.mutates:
        return True
    written, read = chains or ([], [])
    is_assigned = primitive.name == "copyto" and operands.get("src") is other
    is_assigned = is_assigned and operands["where"] is True
    index = operands.get("index")
    if (
        primitive.name == "setitem"
        and operands["value"] is other
        and other not in symbols_in(index)
    ):
        kinds = set(map(_index_kind, index_parts(index)))
        if kinds <= {"basic"}:
            is_assigned = True
            written = [View(Statement(_GETITEM, (target, index)), target, Relation.INDEX), *written]
        elif "mask" not in kinds:
            return True
    if is_assigned and _assigns_as_from_a_copy(_steps(target, written), _steps(other, read), other):
        return True
    base = (written[-1].source if written else target) if chains else None
    return base is not None and _are_disjoint(base, written, read)


def _index_kind(part: Any) -> str:
    if type(part) in (list, tuple):
        return "mask" if "mask" in map(_index_kind, part) else "integers"
    if type(part) is Symbol:
        meta = meta_of(part)
        return "mask" if meta.dtype == np.bool_ else "integers" if meta.ndim else "basic"
    if isinstance(part, bool | np.bool_):
        return "mask"
    return "integers" if type(part) is range else "basic"


def _assigns_as_from_a_copy(written: list[Step], read: list[Step], value: Symbol) -> bool:
    """NumPy copies an overlapping value, except for a vector whose steps have the same sign.

    There it only picks the direction of its loop, which is enough if the steps are equal.
    """
    if len(written) != 1 or meta_of(value).shape[-1:] in ((), (1,)):
        return True
    first, second = written[0], read[-1]
    if first is None or second is None or first[0] != second[0]:
        return False
    return first[1] == second[1] or first[1] * second[1] < 0


def _steps(symbol: Symbol, chain: Sequence[View]) -> list[Step]:
    """For each axis at the start of `chain`, which axis further up it runs along, and how."""
    followed: list[View] = []
    for view in chain:
        if view.relation not in (Relation.SAME, Relation.INDEX, Relation.PERMUTATION):
            break
        followed.append(view)
        symbol = view.source
    steps: list[Step] = [((symbol, axis), 1) for axis in range(meta_of(symbol).ndim)]
    for view in reversed(followed):
        if view.relation is Relation.PERMUTATION:
            inverse = inverse_permutation(view.statement)
            steps = [steps[inverse.index(axis)] for axis in range(len(steps))]
        elif view.relation is Relation.INDEX:
            steps = _index_steps(steps, index_parts(view.statement.args[1]))
    return steps


def _index_steps(steps: list[Step], parts: tuple[Any, ...]) -> list[Step]:
    skipped = len(steps) - sum(part is not None and part is not Ellipsis for part in parts)
    axes = iter(steps)
    kept: list[Step] = []
    for part in parts:
        if part is None:
            kept.append(None)
        elif part is Ellipsis:
            kept += [next(axes) for _ in range(skipped)]
        else:
            step = next(axes)
            if type(part) is slice:
                factor = 1 if part.step is None else part.step
                kept.append((step[0], step[1] * factor) if step and type(factor) is int else None)
    return [*kept, *axes]


def _are_disjoint(base: Symbol, first: list[View], second: list[View]) -> bool:
    if first and second and _differ_in_an_integer(first[0], second[0]):
        return True
    if not is_array(base) or not is_static(base):
        return False
    whole = stand_in(base)
    one, other = _locate(first, whole), _locate(second, whole)
    return one is not None and other is not None and not may_overlap(one, other)


def _differ_in_an_integer(one: View, other: View) -> bool:
    """Recognise `x[:, 0]` and `x[:, 1]`, whatever the sizes are."""
    if one.source is not other.source or {one.relation, other.relation} != {Relation.INDEX}:
        return False
    for a, b in zip(
        index_parts(one.statement.args[1]), index_parts(other.statement.args[1]), strict=False
    ):
        if not {type(a), type(b)} <= {int, slice}:
            return False
        if type(a) is int and type(b) is int and a != b and (a < 0) == (b < 0):
            return True
    return False


def _locate(chain: list[View], array: Any) -> Any:
    """The part of `array`, a stand-in for the base, that the chain leads to. None if unknown."""
    for view in reversed(chain):
        if len(view.statement.inputs) > 1 or view.relation is Relation.OTHER_VIEW:
            return None
        if view.relation is Relation.RESHAPE:
            # The base's real layout can allow a view where the stand-in's does not.
            if not array.flags.c_contiguous:
                return None
            array = array.reshape(meta_of(view.output).shape)
        elif view.relation is not Relation.SAME:
            array = replay(view.statement, view.output, array)
    return array
