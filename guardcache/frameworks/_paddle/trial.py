"""Make a Paddle call in dygraph mode on stand-ins, and see what it does to them."""

import contextlib
import dataclasses
import operator
from typing import Any

import paddle

from guardcache.frameworks._paddle import calls
from guardcache.frameworks._paddle.isolation import separate_random_stream, without_autocast
from guardcache.frameworks._paddle.sizes import Point, Shapes
from guardcache.frameworks.capture import Call, CannotCaptureError, Inference, Same, Strides
from guardcache.sir import MetaInfo, Op

_Parameter: Any = paddle.base.framework.EagerParamBase


class _StandIn:
    def __init__(self, name: str, meta: MetaInfo, fill: int, position: int) -> None:
        self.name, self.meta = name, meta
        tensor = _filled(meta, fill, position)
        if meta.python_type is not paddle.Tensor:
            # Its own constructor would use up a name that the program's next parameter is due.
            contents, tensor = tensor, _Parameter.__new__(_Parameter)
            paddle.Tensor.__init__(tensor, contents, name="stand_in")
        elif meta.requires_grad:
            tensor.stop_gradient = False
            tensor = tensor.clone()  # a leaf would refuse in-place operators
        tensor.stop_gradient = not meta.requires_grad
        self.tensor = tensor
        self._state = self._read_state()

    def _read_state(self) -> object:
        # Running statistics are written without a new version.
        contents = None if self.meta.requires_grad else self.tensor.numpy().tobytes()
        return self.tensor.inplace_version, contents

    def was_written(self) -> bool:
        return self._state != self._read_state()


def place_of(device: str) -> Any:
    place = paddle.base.core.Place()
    place.set_place(paddle.base.framework._get_paddle_place(device))
    return place


def _filled(meta: MetaInfo, fill: int, position: int = 0) -> Any:
    """Contents that most operators accept. Fill 1 suits divisors and factorizations."""
    shape = list(meta.shape)
    if not meta.dtype.name.startswith(("FLOAT", "BFLOAT", "COMPLEX")):
        tensor = paddle.full(shape, fill, "int64")
    elif fill and meta.ndim >= 2 and all(shape):
        tensor = paddle.eye(*shape[-2:], dtype="float32").expand(shape).contiguous()
    else:
        # Operands differ, or a running mean would not be seen to move towards its input.
        tensor = paddle.full(shape, 0.5 + position % 8 / 16, "float32")
    tensor = tensor.astype(meta.dtype)
    place = place_of(meta.device)
    return tensor if tensor.place == place else tensor._copy_to(place, True)


def run_trial(call: Call, values: Point) -> tuple[Inference, Shapes]:
    """What the call does at these sizes, and the shapes of the tensors in its result."""
    with separate_random_stream(_devices_of(call)):
        for fill in (0, 1):
            try:
                return _run(call, values, fill)
            except CannotCaptureError:
                raise
            except Exception as error:
                reason = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
    raise CannotCaptureError(f"`{call.op}` fails on stand-ins with {reason}")


def strides_of_results(call: Call) -> tuple[Strides | None, ...]:
    """Make the call on tensors of the given strides. Empty if it fails, or changes those."""
    operands = {}

    def make_tensor(name: str, meta: MetaInfo) -> Any:
        strides = call.strides[name]
        extent = 1 + sum((size - 1) * step for size, step in zip(meta.shape, strides, strict=True))
        with without_autocast():
            memory = _filled(dataclasses.replace(meta, shape=(extent,)), 0)
        tensor = operands[name] = memory.as_strided(meta.shape, strides)
        tensor.stop_gradient = not meta.requires_grad
        return tensor

    if not call.layer and all(step >= 0 for each in call.strides.values() for step in each):
        with separate_random_stream(_devices_of(call)), contextlib.suppress(Exception):
            args, kwargs = calls.bind(call, {}, make_tensor)
            result = call.op(*args, **kwargs)
            parts = result if calls.is_sequence(result) else [result]
            if all(_strides(each) == call.strides[name] for name, each in operands.items()):
                return tuple(map(_strides, parts))
    return ()


def _strides(value: Any) -> Strides | None:
    return tuple(value.strides) if isinstance(value, paddle.Tensor) else None


def _devices_of(call: Call) -> set[str]:
    return {paddle.get_device(), *(meta.device for meta in call.tensors.values())}


def _run(call: Call, values: Point, fill: int) -> tuple[Inference, Shapes]:
    stand_ins: list[_StandIn] = []

    def make_tensor(name: str, meta: MetaInfo) -> Any:
        with without_autocast():
            stand_ins.append(_StandIn(name, meta, fill, len(stand_ins)))
        return stand_ins[-1].tensor

    args, kwargs = calls.bind(call, values, make_tensor)
    attributes = _attributes_of(args[0]) if call.layer else []
    result = call.op(*args, **kwargs)
    if call.layer and not _are_same(attributes, _attributes_of(args[0])):
        raise CannotCaptureError(f"this call of {type(args[0]).__name__} changes the layer")

    written = [each.name for each in stand_ins if each.was_written()]
    if _is_in_place(call.op):  # even if these contents stayed the same
        written += [each.name for each in stand_ins if args and each.tensor is args[0]]
    changed = _changed_metas(call, stand_ins)

    def describe(part: Any) -> Any:
        if part is None:
            return None
        if calls.is_sequence(part):
            return calls.map_sequence(describe, part)
        for each in stand_ins:
            if part is each.tensor and each.name in written and each.name in call.tensors:
                return Same(each.name)
        if (meta := calls.meta_of(call, part)) is None:
            kind = type(part).__name__
            raise CannotCaptureError(f"`{call.op}` gives a {kind} that is no dense tensor")
        return meta

    described = describe(result)
    tensors = [each for each in calls.leaves(result) if each is not None]
    aliases = dict.fromkeys(
        each.name
        for each in stand_ins
        if any(t is each.tensor or t._is_shared_buffer_with(each.tensor) for t in tensors)
    )
    mutates = tuple(dict.fromkeys([*written, *changed]))
    inference = Inference(described, mutates=mutates, aliases=tuple(aliases), changed=changed)
    return inference, [tuple(tensor.shape) for tensor in tensors]


def _is_in_place(op: Op) -> bool:
    if calls.is_python_operator(op):
        return op.function is operator.setitem
    return op.name.endswith("_")


def _changed_metas(call: Call, stand_ins: list[_StandIn]) -> dict[str, MetaInfo]:
    changed = {}
    for each in stand_ins:
        flag = not each.tensor.stop_gradient
        if calls.meta_of(call, each.tensor) != dataclasses.replace(each.meta, requires_grad=flag):
            raise CannotCaptureError(f"`{call.op}` changes the shape or type of a tensor in place")
        if not each.tensor.is_contiguous():
            raise CannotCaptureError(f"`{call.op}` changes the strides of a tensor in place")
        if flag != each.meta.requires_grad and each.name in call.tensors:
            changed[each.name] = dataclasses.replace(call.tensors[each.name], requires_grad=flag)
    return changed


def _attributes_of(layer: Any) -> list[Any]:
    stores = [(vars(each), each._parameters, each._buffers) for each in layer.sublayers(True)]
    items = [item for group in stores for store in group for item in store.items()]
    # Batch norms respell this one on their first call, which only makes the second call miss.
    return [value for name, value in items if name != "_data_format"]


def _are_same(before: list[Any], after: list[Any]) -> bool:
    return len(before) == len(after) and all(map(operator.is_, before, after))
