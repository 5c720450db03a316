"""Run a call on torch's fake tensors, and read off what it returns, writes and aliases."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses import fake_tensor as fakes

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._support.forks import fork_blocking_lock
from guardcache.frameworks._torch.dispatch_modes import corrections
from guardcache.frameworks._torch.sizes import Sizes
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
from guardcache.sir import MetaInfo, Op, ValueKind

# What the metas and the modes decide. Other answers, such as strides, differ on fake tensors.
_QUERIES = frozenset(
    {"shape", "size", "ndim", "dim", "ndimension", "numel", "nelement", "is_same_size"}
    | {"dtype", "is_floating_point", "is_complex", "element_size", "itemsize", "nbytes"}
    | {"device", "is_cpu", "is_cuda", "is_meta", "layout", "is_sparse", "is_nested"}
    | {"requires_grad", "result_type", "promote_types", "can_cast"}
)
# Whether these return their operand, and so do nothing, is also decided by the metas and the modes.
_CONVERSIONS = frozenset(
    {"to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "bool", "cpu"}
    | {"cuda", "dropout", "dropout_", "alpha_dropout", "feature_dropout", "feature_alpha_dropout"}
)
_DATA_DEPENDENT = (
    fakes.DataDependentOutputException,
    fakes.DynamicOutputShapeException,
)
_lock = fork_blocking_lock()  # `isolated` changes settings of the whole process


def infer(call: Call) -> Inference:
    what = type(call.layer.layer).__name__ if call.layer else call.op.name
    with isolated():
        # Metas do not say which tensors are leaves, and each kind refuses some changes.
        for as_leaves in (True, False):
            try:
                return _Trial(call, as_leaves).run()
            except (CannotCaptureError, NotSupportedTensorArgumentError):
                raise
            except _DATA_DEPENDENT:
                raise CannotCaptureError(f"`{what}` needs the contents of a tensor") from None
            except Exception as error:
                failure = f"{type(error).__name__}: {error}".partition("\n")[0]
                if "leaf" not in failure:
                    break
    raise NotSupportedTensorArgumentError(failure, next(reversed(call.numbers), None))


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Keep the trial from the user's hooks, caches and logs, and from using up a warning."""
    log = logging.getLogger(fakes.__name__)
    with _lock, contextlib.ExitStack() as undo:
        undo.callback(setattr, log, "disabled", log.disabled)
        log.disabled = True
        undo.callback(torch.set_warn_always, torch.is_warn_always_enabled())
        torch.set_warn_always(True)
        undo.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(False)
        undo.enter_context(torch._C._DisableFuncTorch())
        if torch._C._autograd._top_saved_tensors_default_hooks(True):
            hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda kept: kept)
            undo.enter_context(hooks)
        yield


@contextlib.contextmanager
def _plain_autograd() -> Iterator[None]:
    """Put `no_grad` in the place of inference mode, and of the state in a custom operator's body.

    The metas are the same. But in those, fake tensors take operators apart in their own way, which
    loses aliases and the gradient flags of views.
    """
    is_recording = records_gradients()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        yield


class _Trial:
    """One run of a call. Unless their strides are given, tensors are contiguous."""

    def __init__(self, call: Call, as_leaves: bool) -> None:
        self._call, self._metas, self._as_leaves = call, call.metas, as_leaves
        self._sizes = Sizes(self._metas.values())
        self._mode = fakes.FakeTensorMode(allow_fallback_kernels=False, shape_env=self._sizes.env)
        self._fakes: dict[str, Any] = {}
        self._members: list[Any] = []  # the tensors of a layer
        self._mutates: list[str] = []
        self._aliases: list[str] = []

    def run(self) -> Inference:
        op, layer = self._call.op, self._call.layer
        name = op.name.rpartition(".")[2]
        if _changes_strides(name):
            raise CannotCaptureError("the shape or strides of a tensor are changed in place")
        # Tensors made in inference mode would not count their changes.
        with torch.inference_mode(False), torch.enable_grad():
            values = {key: self._stand_in(key, meta) for key, meta in self._metas.items()}
            args, kwargs = self._call.bind(values, self._member)
        versions = {id(each): each._version for each in (*self._fakes.values(), *self._members)}
        updated = list(map(id, _updated_statistics(op, args, kwargs)))
        autograd = contextlib.nullcontext() if name in _QUERIES else _plain_autograd()
        with autograd, self._mode, corrections():
            result = op(*args, **kwargs)
        if name in _QUERIES:
            answer = self._answer(result)
            return Inference(answer, is_query=True, conditions=self._sizes.conditions())
        if name in _CONVERSIONS and "memory_format" not in kwargs:
            for key, fake in self._fakes.items():
                if result is fake and fake._version == versions[id(fake)]:
                    return Inference(Same(key), is_query=True, conditions=self._sizes.conditions())

        self._mutates = [key for key, f in self._fakes.items() if f._version != versions[id(f)]]
        if op is SET_ATTRIBUTE or (name.endswith("_") and result is next(iter(args), ...)):
            self._mutates += list(self._fakes)[:1]
        self._mutates += [key for key, f in self._fakes.items() if id(f) in updated]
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
            self._aliases += list(self._fakes)[:1]
        changed = {key: self._meta(fake, self._metas[key]) for key, fake in self._fakes.items()}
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
        given = [self._fakes[name] for name in self._call.strides]
        if isinstance(result, torch.Tensor) and any(
            torch._C._is_alias_of(result, x) for x in given
        ):
            strides: Strides = result.stride()
            return strides if all(type(n) is int for n in (*result.shape, *strides)) else None
        return None

    def _stand_in(self, name: str, meta: MetaInfo) -> Any:
        if meta.kind is ValueKind.NUMBER:
            return self._sizes.to_torch(meta.value)
        shape = [self._sizes.to_torch(size) for size in meta.shape]
        with self._mode:
            options = {"dtype": meta.dtype, "device": meta.device}
            if name in self._call.strides:
                fake = torch.empty_strided(shape, self._call.strides[name], **options)
            else:
                fake = torch.empty(shape, **options)
            fake.requires_grad = meta.requires_grad
            self._fakes[name] = fake if self._as_leaves else fake.clone()
        return self._fakes[name]

    def _member(self, real: Any) -> Any:
        with self._mode:
            fake = torch.empty(real.shape, dtype=real.dtype, device=real.device)
            fake.requires_grad = real.requires_grad
        self._members.append(fake)
        return fake

    def _meta(self, fake: Any, operand: MetaInfo | None = None) -> MetaInfo:
        """Describe a result, or what has become of an operand."""
        if fake.layout is not torch.strided or fake.is_nested or fake.is_quantized:
            raise CannotCaptureError("a tensor that is not dense is made")
        shape = tuple(map(self._sizes.from_torch, fake.shape))
        if operand and self._sizes.are_equal(shape, operand.shape):
            shape = operand.shape
        return MetaInfo(
            shape,
            fake.dtype,
            str(fake.device),
            fake.requires_grad,
            kind=ValueKind.TENSOR,
            tensor_type=operand.tensor_type if operand else torch.Tensor,
        )

    def _describe(self, op: Op, result: Any) -> Any:
        if isinstance(result, tuple | list):
            return type(result)([self._describe(op, part) for part in result])
        if result is None:
            return None
        if not isinstance(result, fakes.FakeTensor):
            raise CannotCaptureError(f"`{op}` gives a value that the metas do not decide")
        operand = None
        for name, fake in self._fakes.items():
            if result is fake and name in self._mutates:
                return Same(name)
            if torch._C._is_alias_of(result, fake):
                self._aliases.append(name)
                operand = self._metas[name] if result is fake else operand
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


def _changes_strides(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    return name != "detach_" and any(torch.Tag.inplace_view in each.tags for each in overloads)


def _may_return_view(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    schemas = getattr(packet, "_schemas", {}).values()
    aliases = [each.alias_info for schema in schemas for each in schema.returns]
    return any(alias is not None and not alias.is_write for alias in aliases)
