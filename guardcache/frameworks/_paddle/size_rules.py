"""The sizes of results that follow from a rule, and so hold without any trial of other sizes.

A rule gives None for a call that it does not cover. It may assume that the call succeeds.
"""

import itertools
import operator
import re
from collections.abc import Callable
from typing import Any

import paddle

from guardcache.frameworks._paddle import calls
from guardcache.frameworks._paddle.sizes import Formulas, Point, Shapes
from guardcache.frameworks.capture import Call
from guardcache.sir import Size, Symbol, SymbolicSize
from guardcache.sir.internal import (
    Condition,
    SizeOracle,
    Variable,
    example_of,
    index_parts,
    leaves_of,
    product,
)

Shape = tuple[Size, ...]

_SLIDES_A_WINDOW = re.compile(r"(conv|(max|avg|lp)_?pool)[123]d|_conv_nd", re.IGNORECASE)
_MAX_STRIDE = 64


def apply_rule(call: Call, shapes: Shapes) -> tuple[Formulas, list[Condition]] | None:
    """Formulas for the `shapes` that a trial gave, and the conditions on which they hold."""
    rule = _rule_for(call)
    if rule is None:
        return None
    oracle = SizeOracle()
    for leaf in itertools.chain.from_iterable(map(leaves_of, calls.symbolic_sizes(call))):
        assert isinstance(leaf, Variable)
        oracle.values[leaf.name] = leaf.example
    shape = rule(call, oracle)
    if shape is None or any(tuple(map(example_of, shape)) != each for each in shapes):
        return None
    return [shape] * len(shapes), oracle.conditions


def _rule_for(call: Call) -> Callable[[Call, SizeOracle], Shape | None] | None:
    op = call.op
    if op.function is operator.getitem:
        return _index
    if op.method in ("reshape", "view") or op.function is paddle.reshape:
        return _reshape
    if calls.is_arithmetic(op) and op.function not in (operator.matmul, operator.imatmul):
        return _broadcast
    name = type(call.layer.layer).__name__ if call.layer else op.name.rpartition(".")[2]
    return _window if _SLIDES_A_WINDOW.fullmatch(name) and calls.symbolic_sizes(call) else None


def _shape_of(call: Call, operand: Any) -> Shape | None:
    meta = call.tensors.get(operand.name) if type(operand) is Symbol else None
    return meta.shape if meta else None


def _integer(call: Call, operand: Any) -> Size | None:
    if type(operand) is Symbol and operand.name in call.numbers:
        return call.numbers[operand.name].value
    return operand if type(operand) is int else None


def _broadcast(call: Call, oracle: SizeOracle) -> Shape | None:
    if not all(type(each) in (Symbol, int, float) for each in call.args):
        return None
    shapes = [reversed(meta.shape) for meta in call.tensors.values()]
    result = []
    for sizes in itertools.zip_longest(*shapes, fillvalue=1):
        first, *others = [size for size in sizes if not oracle.equal(size, 1)] or [1]
        if not all(oracle.equal(other, first) for other in others):
            return None
        result.append(first)
    return tuple(reversed(result))


def _reshape(call: Call, oracle: SizeOracle) -> Shape | None:
    if not call.args or (old := _shape_of(call, call.args[0])) is None:
        return None
    given = (*call.args[1:], *call.kwargs.values())
    if len(given) == 1 and type(given[0]) in (list, tuple):
        given = given[0]
    sizes = [_integer(call, each) for each in given]
    if len(sizes) == len(old):  # guarded, because for an equal shape it returns the tensor itself
        all(size is not None and oracle.equal(size, n) for size, n in zip(sizes, old, strict=True))
    new: list[Size] = []
    for axis, size in enumerate(sizes):
        if size == 0 and axis < len(old):
            size = old[axis]
        if size is None or not (size == -1 or oracle.at_least(size, 1)):
            return None
        new.append(size)
    rest = product(size for size in new if size != -1)
    return tuple(product(old) // rest if size == -1 else size for size in new)


def _index(call: Call, oracle: SizeOracle) -> Shape | None:
    """Integers, slices with a positive step, None and `...`."""
    old, parts = _shape_of(call, call.args[0]), index_parts(call.args[1])
    if old is None:
        return None
    axes = iter(old)
    skipped = len(old) - sum(part is not None and part is not ... for part in parts)
    new: list[Size] = []
    for part in parts:
        if part is None:
            new.append(1)
        elif part is ...:
            new += itertools.islice(axes, max(skipped, 0))
        elif (size := next(axes, None)) is None:
            return None
        elif type(part) is slice and (length := _length(call, oracle, part, size)) is not None:
            new.append(length)
        elif not _is_in_range(oracle, _integer(call, part), size):
            return None
    return (*new, *axes)


def _is_in_range(oracle: SizeOracle, at: Size | None, size: Size) -> bool:
    return at is not None and oracle.at_least(size, at + 1) and oracle.at_least(at, -size)


def _length(call: Call, oracle: SizeOracle, part: slice, size: Size) -> Size | None:
    def bound(operand: Any, default: Size) -> Size | None:
        if operand is None:
            return default
        if (at := _integer(call, operand)) is None:
            return None
        if oracle.at_least(at, 0):
            return at if oracle.at_least(size, at) else size
        return at + size if oracle.at_least(at, -size) else 0

    start, stop = bound(part.start, 0), bound(part.stop, size)
    step = 1 if part.step is None else _integer(call, part.step)
    if start is None or stop is None or step is None:
        return None
    if not oracle.at_least(step, 1) or not oracle.at_least(stop, start + 1):
        return None
    return (stop - start + step - 1) // step


def _window(call: Call, oracle: SizeOracle) -> Shape | None:
    """Along each axis a window gives `(size + offset) // stride`, whatever its padding is.

    So two neighbouring sizes at which the result grows tell the stride and the offset exactly.
    """
    old = _shape_of(call, call.args[bool(call.layer)]) if len(call.args) > bool(call.layer) else ()
    varying = [
        meta for meta in call.metas.values() if SymbolicSize in map(type, (*meta.shape, meta.value))
    ]
    if not old or len(varying) != 1 or varying[0].shape != old:
        return None
    present = {size: size.example for size in old if isinstance(size, SymbolicSize)}
    now = _first_shape(call, present)
    if now is None or len(now) != len(old) or min(now) < 1:
        return None
    new: list[Size] = list(now)
    for axis, size in enumerate(old):
        if isinstance(size, int):
            continue
        steps = _steps(call, present, size, axis, now[axis])
        if steps is None:
            return None
        first, second = steps
        stride = second - first
        new[axis] = (size + (now[axis] + 1) * stride - first) // stride
        oracle.at_least(new[axis], 1)
    return tuple(new)


def _steps(
    call: Call, present: Point, size: SymbolicSize, axis: int, result: int
) -> tuple[int, int] | None:
    """The first two larger values of `size` at which the result grows along `axis`."""
    found: list[int] = []
    for value in range(size.example + 1, size.example + 2 * _MAX_STRIDE + 1):
        shape = _first_shape(call, present | {size: value})
        if shape is None or shape[axis] - result not in (len(found), len(found) + 1):
            return None
        if shape[axis] - result > len(found):
            found.append(value)
        if len(found) == 2:
            return found[0], found[1]
    return None


def _first_shape(call: Call, point: Point) -> tuple[int, ...] | None:
    try:
        return calls.run_statically(call, point).shapes[0]
    except Exception:
        return None
