"""Run a call on stand-ins for its tensors, and read off what it returns, writes and aliases."""

import abc
import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from guardcache.frameworks._torch.thread_state import records_gradients
from guardcache.frameworks.capture import (
    SET_ATTRIBUTE,
    Call,
    CannotCaptureError,
    Inference,
    Same,
    Shape,
    Strides,
)
from guardcache.sir import MetaInfo, Op, Size, ValueKind
from guardcache.sir.internal import Condition

# What the metas and the modes decide. The last two are asked only with given strides.
_QUERIES = frozenset(
    {"shape", "size", "ndim", "dim", "ndimension", "numel", "nelement", "is_same_size"}
    | {"dtype", "is_floating_point", "is_complex", "element_size", "itemsize", "nbytes"}
    | {"device", "is_cpu", "is_cuda", "is_meta", "layout", "is_sparse", "is_nested"}
    | {"requires_grad", "result_type", "promote_types", "can_cast", "stride", "is_contiguous"}
)
# Whether these return their operand, and so do nothing, is also decided by the metas and the modes.
_CONVERSIONS = frozenset(
    {"to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "bool", "cpu"}
    | {"cuda", "dropout", "dropout_", "alpha_dropout", "feature_dropout", "feature_alpha_dropout"}
)


@contextlib.contextmanager
def _plain_autograd() -> Iterator[None]:
    """Put `no_grad` in the place of inference mode, and of the state in a custom operator's body.

    The metas are the same. But in those, fake tensors take operators apart in their own way, which
    loses aliases and the gradient flags of views.
    """
    is_recording = records_gradients()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        yield


class FixedSizes:
    """The sizes of a call in which none is symbolic. `sizes.Sizes` is for the other calls."""

    def to_torch(self, size: Any) -> Any:
        return size

    def from_torch(self, size: Any) -> Size:
        return int(size)

    def number(self, meta: MetaInfo) -> Any:
        return meta.value

    def are_equal(self, left: tuple[Size, ...], right: tuple[Size, ...]) -> bool:
        return left == right

    def conditions(self) -> tuple[Condition, ...]:
        return ()


class Trial(abc.ABC):
    """One run of a call. Unless their strides are given, tensors are contiguous."""

    def __init__(self, call: Call, as_leaves: bool, sizes: FixedSizes) -> None:
        self._call, self._metas, self._as_leaves, self._sizes = call, call.metas, as_leaves, sizes
        self._tensors: dict[str, Any] = {}
        self._members: list[Any] = []  # the tensors of a layer
        self._mutates: list[str] = []
        self._aliases: list[str] = []

    @abc.abstractmethod
    def make(self, shape: Any, strides: Strides | None, dtype: Any, device: Any) -> Any:
        """A stand-in."""

    @abc.abstractmethod
    def running(self) -> contextlib.AbstractContextManager[Any]:
        """The modes under which the call runs."""

    def result(self) -> Any:
        args, kwargs = self._arguments()
        with _plain_autograd(), self.running():
            return self._call.op(*args, **kwargs)

    def run(self) -> Inference:
        op, layer = self._call.op, self._call.layer
        name = op.name.rpartition(".")[2]
        if _changes_strides(name):
            raise CannotCaptureError("the shape or strides of a tensor are changed in place")
        args, kwargs = self._arguments()
        versions = {id(each): each._version for each in (*self._tensors.values(), *self._members)}
        updated = list(map(id, _updated_statistics(op, args, kwargs)))
        autograd = contextlib.nullcontext() if name in _QUERIES else _plain_autograd()
        with autograd, self.running():
            result = op(*args, **kwargs)
        if name in _QUERIES:
            answer = self._answer(result)
            return Inference(answer, is_query=True, conditions=self._sizes.conditions())
        if name in _CONVERSIONS and "memory_format" not in kwargs:
            for key, tensor in self._tensors.items():
                if result is tensor and tensor._version == versions[id(tensor)]:
                    return Inference(Same(key), is_query=True, conditions=self._sizes.conditions())

        self._mutates = [key for key, f in self._tensors.items() if f._version != versions[id(f)]]
        if op is SET_ATTRIBUTE or (name.endswith("_") and result is next(iter(args), ...)):
            self._mutates += list(self._tensors)[:1]
        self._mutates += [key for key, f in self._tensors.items() if id(f) in updated]
        if layer and (
            any(each._version != versions[id(each)] for each in self._members)
            or any(part.training and part._buffers for part in layer.layer.modules())
        ):
            self._mutates.append(layer.name)
        if result is None and not self._mutates:
            raise CannotCaptureError(f"there is no rule for `{op}`")
        described = self._describe(op, result)
        # Contiguous tensors give a view wherever others do, unless another format is asked for.
        if _may_return_view(name) or (op.method and "memory_format" in kwargs and name != "clone"):
            self._aliases += list(self._tensors)[:1]
        changed = {
            key: self._meta(tensor, self._metas[key]) for key, tensor in self._tensors.items()
        }
        aliases = tuple(dict.fromkeys(self._aliases))
        has_grad = any(self._metas[key].requires_grad for key in aliases)
        results = result if isinstance(result, tuple | list) else [result]
        return Inference(
            described,
            mutates=tuple(dict.fromkeys(self._mutates)),
            aliases=aliases,
            changed={key: meta for key, meta in changed.items() if meta != self._metas[key]},
            conditions=self._sizes.conditions(),
            # Whether a view keeps the flag then also depends on the mode that its base was made in.
            has_certain_flags=records_gradients() or not has_grad,
            needs_strides=tuple(key for key in aliases if _differs_from_copy(self._metas[key])),
            view_strides=tuple(map(self._view_strides, results)),
        )

    def _view_strides(self, result: Any) -> Strides | None:
        given = [self._tensors[name] for name in self._call.strides]
        if isinstance(result, torch.Tensor) and any(
            torch._C._is_alias_of(result, x) for x in given
        ):
            strides: Strides = result.stride()
            return strides if all(type(n) is int for n in (*result.shape, *strides)) else None
        return None

    def _arguments(self) -> tuple[list[Any], dict[str, Any]]:
        # Tensors made in inference mode would not count their changes.
        with torch.inference_mode(False), torch.enable_grad():
            values = {key: self._stand_in(key, meta) for key, meta in self._metas.items()}
            return self._call.bind(values, self._member)

    def _stand_in(self, name: str, meta: MetaInfo) -> Any:
        if meta.kind is ValueKind.NUMBER:
            return self._sizes.number(meta)
        shape = [self._sizes.to_torch(size) for size in meta.shape]
        tensor = self.make(shape, self._call.strides.get(name), meta.dtype, meta.device)
        tensor.requires_grad = meta.requires_grad
        self._tensors[name] = tensor if self._as_leaves else tensor.clone()
        return self._tensors[name]

    def _member(self, real: Any) -> Any:
        tensor = self.make(real.shape, None, real.dtype, real.device)
        tensor.requires_grad = real.requires_grad
        self._members.append(tensor)
        return tensor

    def _meta(self, tensor: Any, operand: MetaInfo | None = None) -> MetaInfo:
        """Describe a result, or what has become of an operand."""
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            raise CannotCaptureError("a tensor that is not dense is made")
        shape = tuple(map(self._sizes.from_torch, tensor.shape))
        if operand and self._sizes.are_equal(shape, operand.shape):
            shape = operand.shape
        return MetaInfo(
            shape,
            tensor.dtype,
            str(tensor.device),
            tensor.requires_grad,
            kind=ValueKind.TENSOR,
            tensor_type=operand.tensor_type if operand else torch.Tensor,
        )

    def _describe(self, op: Op, result: Any) -> Any:
        if isinstance(result, tuple | list):
            return type(result)([self._describe(op, part) for part in result])
        if result is None:
            return None
        if not isinstance(result, torch.Tensor):
            raise CannotCaptureError(f"`{op}` gives a value that the metas do not decide")
        operand = None
        for name, tensor in self._tensors.items():
            if result is tensor and name in self._mutates:
                return Same(name)
            if torch._C._is_alias_of(result, tensor):
                self._aliases.append(name)
                operand = self._metas[name] if result is tensor else operand
        return self._meta(result, operand)

    def _answer(self, result: Any) -> Any:
        if isinstance(result, tuple):
            sizes = [self._sizes.from_torch(size) for size in result]
            return Shape(type(result), sizes)
        if isinstance(result, torch.SymBool):
            return bool(result)
        return self._sizes.from_torch(result) if isinstance(result, torch.SymInt) else result


def _updated_statistics(op: Op, args: list[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The running statistics that a normalization writes to, which its schema does not declare."""
    if not op.name.endswith(("batch_norm", "instance_norm")):
        return []
    names = ["input", "weight", "bias", "running_mean", "running_var", "training"]
    if op.name.startswith("torch.nn.functional."):
        names[1:5] = "running_mean", "running_var", "weight", "bias"
    given = dict(zip(names, args, strict=False)) | kwargs
    is_training = given.get("use_input_stats", given.get("training", "instance" in op.name))
    return [given.get("running_mean"), given.get("running_var")] if is_training else []


def _differs_from_copy(meta: MetaInfo) -> bool:
    """A copy is no parameter. Where gradients are not recorded, only a view keeps their flag."""
    return meta.tensor_type is not torch.Tensor or (meta.requires_grad and not records_gradients())


@functools.cache
def _changes_strides(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return name != "detach_" and any(torch.Tag.inplace_view in each.tags for each in overloads)


@functools.cache
def _may_return_view(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    schemas = getattr(packet, "_schemas", {}).values()
    aliases = [each.alias_info for schema in schemas for each in schema.returns]
    return any(alias is not None and not alias.is_write for alias in aliases)
