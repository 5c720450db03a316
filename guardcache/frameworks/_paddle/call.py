"""One Paddle call, which can be made on stand-ins or in static mode."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import paddle

from guardcache.frameworks._paddle.adapter import Adapter
from guardcache.frameworks._paddle.isolation import static_mode
from guardcache.frameworks._paddle.sizes import Shapes
from guardcache.frameworks.capture import Capture, LayerOperand
from guardcache.sir import MetaInfo, Op, Size, Symbol, ValueKind
from guardcache.sir.internal import evaluate, map_symbols, symbols_in

Values = Mapping[str, int]  # of the size variables

_SOME_NUMBER = 2  # for a number whose value does not matter
_SHAPE_OPERATORS = ("pd_op.shape", "pd_op.shape64")
_adapter = Adapter()


class StaticRun(NamedTuple):
    shapes: Shapes  # of the tensors in the result, with -1 for an unknown size
    reads_contents: bool  # of any operand
    operator_count: int


@dataclasses.dataclass
class Call:
    capture: Capture
    op: Op
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __post_init__(self) -> None:
        symbols = symbols_in((self.args, self.kwargs))
        metas = {symbol.name: symbol.meta for symbol in symbols if symbol.meta}
        self.tensors = {name: m for name, m in metas.items() if m.kind is ValueKind.TENSOR}
        self.numbers = {name: m for name, m in metas.items() if name not in self.tensors}
        first = self.args[0] if self.args else None
        self.layer = first if isinstance(first, LayerOperand) else None

    def meta_of(self, tensor: Any) -> MetaInfo | None:
        info = _adapter.describe(tensor) if type(tensor) in self.capture.tensor_types else None
        return info and self.capture.meta_of(info)

    def bind(
        self, values: Values, make_tensor: Callable[[str, MetaInfo], Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arguments at these sizes. The tensors of a layer all go by the layer's name."""
        operands = {
            name: make_tensor(name, dataclasses.replace(meta, shape=_at(meta.shape, values)))
            for name, meta in self.tensors.items()
        }
        for name, meta in self.numbers.items():
            number = _SOME_NUMBER if meta.value is None else evaluate(meta.value, values)
            operands[name] = meta.python_type(number)

        def operand(symbol: Symbol) -> Any:
            return operands[symbol.name]

        args, kwargs = map_symbols((list(self.args), self.kwargs), operand)
        if (layer := self.layer) is not None:

            def convert(tensor: Any) -> Any:
                meta = self.meta_of(tensor)
                assert meta is not None  # the executor has checked the layer's tensors
                return make_tensor(layer.name, meta)

            args[0] = self.capture.copy_layer(layer.layer, convert)
        return args, kwargs

    def run_statically(self, values: Values) -> StaticRun:
        inputs: list[Any] = []

        def declare(name: str, meta: MetaInfo) -> Any:
            place = paddle.base.core.Place()
            value = paddle._pir_ops.data(f"v{len(inputs)}", list(meta.shape), meta.dtype, place)
            inputs.append(value)
            return value

        with static_mode() as block:
            args, kwargs = self.bind(values, declare)
            results = leaves(self.op(*args, **kwargs))
            shapes = [tuple(each.shape) for each in results if each is not None]
            users = {user.name() for value in inputs for user in value.all_used_ops()}
            return StaticRun(shapes, not users.issubset(_SHAPE_OPERATORS), len(block.ops))


def is_python_operator(op: Op) -> bool:
    return getattr(op.function, "__module__", None) == "_operator"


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


def _at(shape: tuple[Size, ...], values: Values) -> tuple[int, ...]:
    return tuple(evaluate(size, values) for size in shape)
