"""Which of torch's functions, methods and layers become statements, and under which modes."""

import functools
import types
from collections.abc import Iterator
from typing import Any, Literal

import torch

from guardcache.core import ExprNodeBase
from guardcache.frameworks._torch import inference, operators, settings, thread_state, unknown_sizes
from guardcache.frameworks._torch.precomputing import precompute
from guardcache.frameworks.capture import (
    SET_ATTRIBUTE,
    Call,
    CannotCaptureError,
    Capture,
    Inference,
    LayerScheme,
    Strides,
)
from guardcache.sir import Op

_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)
_LIMITS = (torch.finfo, torch.iinfo)
_STORES = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PRIVATE_KERNELS = (
    *("_native_multi_head_attention", "_transformer_encoder_layer_fwd", "_weight_norm"),
    *("_softmax", "_log_softmax", "_grouped_mm", "_int_mm", "_scaled_mm", "_is_all_true"),
)
# `backward` runs user code, and `new` tells a `torch.Size` from a tuple.
_NEVER_CAPTURED = ("backward", "new")


class TorchCapture(Capture):
    name = "torch"
    tensor_types = (torch.Tensor, torch.nn.Parameter)
    constant_types = (torch.dtype, torch.device, torch.layout, torch.memory_format, *_LIMITS)
    shape_types = (torch.Size,)
    grad_attribute = "requires_grad"
    rows_method = "unbind"
    gives_numbers = True
    layers = LayerScheme(
        base=torch.nn.Module,
        package="torch.nn.modules.",
        generic_modules=("torch.nn.modules.container",),
        stores=_STORES,
        hooks=(*_HOOKS, "_compiled_call_impl"),
        ignored=frozenset(vars(torch.nn.Module())) - {"training", *_HOOKS, *_STORES},
        global_hooks=tuple((torch.nn.modules.module, f"_global{name}") for name in _HOOKS),
        call_steps=("_call_impl",),
        tracer_notes=("GenerationTracker.tag",),  # `torch.compile` adds it to `Module.__init__`
        containers=(torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict),
    )
    mode_functions = settings.mode_functions()
    # `is_dynamo_compiling` stays false: code that asks it goes on to call into Dynamo's tracer.
    compiler_queries = (torch.compiler.is_compiling,)
    override_queries = types.MappingProxyType(
        {
            torch.overrides.has_torch_function: True,
            torch.overrides.has_torch_function_unary: False,
            torch.overrides.has_torch_function_variadic: False,
        }
    )
    precompute = staticmethod(precompute)
    modes = staticmethod(thread_state.modes)
    layout_modes = thread_state.LAYOUT_MODES
    why_unavailable = staticmethod(thread_state.why_unavailable)

    def modes_of_call(
        self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Iterator[ExprNodeBase]:
        yield from thread_state.modes_of_call(op, args, kwargs)
        yield from operators.fake_rules(op.function)

    def function_name(self, value: object) -> str | None:
        is_function = any(type(value) is cls for cls in _FUNCTION_TYPES)
        return _operators().get(value) if is_function else operators.name_of(value)

    def is_wrapper(self, function: object) -> bool:
        is_python = type(function) is types.FunctionType
        return is_python and function.__module__ == torch.nn.functional.__name__

    def member_kind(self, tensor_type: type, name: str) -> Literal["method", "attribute"] | None:
        member = getattr(tensor_type, name, None)
        if type(member) is types.GetSetDescriptorType:
            return "attribute"
        return "method" if self.function_name(member) else None

    def run_inference(self, call: Call) -> Inference:
        if call.op is SET_ATTRIBUTE and call.args[1] != self.grad_attribute:
            raise CannotCaptureError(f"the attribute `{call.args[1]}` of a tensor is set")
        if operators.name_of(call.op.function):
            on_fakes = functools.partial(operators.infer, on_fakes=inference.infer_on_fakes)
            return unknown_sizes.infer(call, on_fakes)
        return inference.infer(call)

    def strides_of_results(self, call: Call) -> tuple[Strides | None, ...]:
        is_plain = not (call.layer or operators.name_of(call.op.function))
        return inference.strides_of_results(call) if is_plain else ()


@functools.cache
def _operators() -> dict[object, str]:
    """The operators in torch's own registries, with their names."""
    found: dict[object, str] = {
        getattr(torch.Tensor, name): f"torch.Tensor.{name}" for name in ("unflatten", "stride")
    }
    for function in (*TorchCapture.mode_functions, *TorchCapture.override_queries):
        is_public = vars(torch).get(function.__name__) is function
        found[function] = _spelling(torch if is_public else torch._C, function.__name__)
    # `torch.overrides` leaves out those that take no tensor, such as `zeros` and `new_zeros`.
    native = [(torch, torch._C._VariableFunctions), (torch.Tensor, torch._C.TensorBase)]
    for namespace, owner in native:
        for name in dir(owner):
            function = getattr(owner, name)
            is_factory = owner is torch._C._VariableFunctions or name.startswith("new_")
            if is_factory and _is_operator(name) and type(function) in _FUNCTION_TYPES:
                found[function] = _spelling(namespace, name)
    for namespace, functions in torch.overrides.get_overridable_functions().items():
        for function in functions:
            name = getattr(function, "__name__", "")
            if type(function) in _FUNCTION_TYPES and name not in _NEVER_CAPTURED:
                found.setdefault(function, _spelling(namespace, name))
    for name, function in vars(torch._C._nn).items():  # what `torch.nn.functional` calls
        if type(function) is types.BuiltinFunctionType and not name.startswith("_"):
            found.setdefault(function, f"torch._C._nn.{name}")
    return found


def _is_operator(name: str) -> bool:
    """Most private functions steer torch's machinery. These are kernels that layers call."""
    return not name.startswith("_") or name in _PRIVATE_KERNELS


def _spelling(namespace: Any, name: str) -> str:
    prefix = "torch.Tensor" if namespace is torch.Tensor else namespace.__name__
    return f"{prefix}.{name.removeprefix(prefix.rpartition('.')[2] + '_')}"  # `linalg_norm`


CAPTURE = TorchCapture()
