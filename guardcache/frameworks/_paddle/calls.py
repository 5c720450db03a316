"""Binds the arguments of a Paddle call at given sizes, and makes the call in static mode."""

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import paddle

from guardcache.frameworks._paddle.adapter import Adapter
from guardcache.frameworks._paddle.isolation import static_mode
from guardcache.frameworks._paddle.sizes import Point, Shapes, value_at
from guardcache.frameworks.capture import Call
from guardcache.sir import MetaInfo, Op, SymbolicSize, ValueKind

_SOME_NUMBER = 2  # for a number whose value does not matter
_SHAPE_OPERATORS = ("pd_op.shape", "pd_op.shape64")
_NOT_ARITHMETIC = (operator.getitem, operator.setitem, operator.call)
_NO_STATE = MetaInfo((0,), paddle.uint8, kind=ValueKind.TENSOR, tensor_type=paddle.Tensor)
_adapter = Adapter()


class StaticRun(NamedTuple):
    shapes: Shapes  # of the tensors in the result, with -1 for an unknown size
    reads_contents: bool  # of any operand
    operator_count: int


def meta_of(call: Call, tensor: Any) -> MetaInfo | None:
    info = _adapter.describe(tensor) if type(tensor) in call.capture.tensor_types else None
    return info and call.capture.meta_of(info)


def symbolic_sizes(call: Call) -> list[SymbolicSize]:
    """Those of the tensors, and the values of the integers."""
    metas = *call.tensors.values(), *call.numbers.values()
    sizes = [size for meta in metas for size in (*meta.shape, meta.value)]
    return [size for size in sizes if isinstance(size, SymbolicSize)]


def bind(
    call: Call, values: Point, make_tensor: Callable[[str, MetaInfo], Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments at these sizes. The tensors of a layer all go by the layer's name."""
    operands = {}
    for name, meta in call.tensors.items():
        shape = tuple(value_at(size, values) for size in meta.shape)
        operands[name] = make_tensor(name, dataclasses.replace(meta, shape=shape))
    for name, meta in call.numbers.items():
        number = _SOME_NUMBER if meta.value is None else value_at(meta.value, values)
        operands[name] = meta.python_type(number)

    def convert(tensor: Any) -> Any:
        assert call.layer is not None
        # The executor has checked all tensors of the layer but the state of its dropout.
        meta = meta_of(call, tensor) or _NO_STATE
        return make_tensor(call.layer.name, meta)

    return call.bind(operands, convert)


def run_statically(call: Call, values: Point) -> StaticRun:
    inputs: list[Any] = []

    def declare(name: str, meta: MetaInfo) -> Any:
        place = paddle.base.core.Place()
        inputs.append(paddle._pir_ops.data(f"v{len(inputs)}", list(meta.shape), meta.dtype, place))
        return inputs[-1]

    with static_mode() as block:
        args, kwargs = bind(call, values, declare)
        results = leaves(call.op(*args, **kwargs))
        shapes = [tuple(each.shape) for each in results if each is not None]
        users = {user.name() for value in inputs for user in value.all_used_ops()}
        return StaticRun(shapes, not users.issubset(_SHAPE_OPERATORS), len(block.ops))


def is_python_operator(op: Op) -> bool:
    return getattr(op.function, "__module__", None) == "_operator"


def is_arithmetic(op: Op) -> bool:
    """Whether it is a Python operator, for which only the type of a number matters."""
    return is_python_operator(op) and op.function not in _NOT_ARITHMETIC


def is_sequence(result: Any) -> bool:
    return type(result) in (tuple, list) or (isinstance(result, tuple) and hasattr(result, "_make"))


def map_sequence(function: Callable[[Any], Any], sequence: Any) -> Any:
    return getattr(sequence, "_make", type(sequence))(map(function, sequence))


def leaves(result: Any) -> Iterator[Any]:
    if is_sequence(result):
        for part in result:
            yield from leaves(part)
    else:
        yield result
