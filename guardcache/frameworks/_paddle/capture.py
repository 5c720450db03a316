"""Tells the executor what Paddle's operators, layers and modes are."""

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, Literal

import paddle

from guardcache.core import (
    ExprNodeBase,
)
from guardcache.frameworks._paddle import autocast, layer_steps, queries, thread_state
from guardcache.frameworks._paddle.inference import infer_call
from guardcache.frameworks._paddle.shortcuts import shorten
from guardcache.frameworks._paddle.trial import strides_of_results
from guardcache.frameworks.capture import Call, Capture, Inference, LayerScheme
from guardcache.frameworks.modes import ModeRule, reads, writes

_core = paddle.base.core
_framework = paddle.base.framework

# Every public function of these modules, and of those below them, computes on its arguments.
_OPERATOR_MODULES = (
    "paddle.tensor.",
    "paddle.nn.functional.",
    "paddle.fft.",
    "paddle.signal.",
    "paddle.base.dygraph.generated_tensor_methods_patch.",
)
_PRINTING_MODULE = "paddle.tensor.to_string"
_NO_OPERATORS = ("_", "create_", "monkey_patch_")  # prefixes of names: these register something
_NAMESPACES = (
    "paddle",
    "paddle.nn.functional",
    "paddle.linalg",
    "paddle.fft",
    "paddle.signal",
    "paddle.tensor",
)
_CONVOLUTION = paddle.nn.functional.conv._conv_nd  # what the layers call
_VIEWS = ("T", "mT")
# Static mode has these too, but they do more than compute.
_STATEFUL_METHODS = ("register_hook", "clear_gradient", "reconstruct_from_", "share_memory_")

# Attributes of layers on which no call without hooks depends.
_BOOKKEEPING = frozenset(
    {"_full_name", "_helper", "_built", "_op_recorder", "_customized_attrs", "_original_funcs"}
    | {"_init_in_dynamic_mode", "_cast_to_low_precision", "_non_persistable_buffer_names_set"}
    | {"_loaddict_holder", "_state_dict_hooks", "_forward_post_hooks_always_called"}
    | {"_dropout_state"}  # a buffer of the recurrent layers, which has no memory
    | {"call"}  # a second name that `RNN` gives to the `forward` of its cell
    | {"_forward_pre_hooks_with_kwargs_flag", "_forward_post_hooks_with_kwargs_flag"}
)
_CONSTRUCTOR_ARGUMENTS = frozenset({"_weight_attr", "_param_attr", "_bias_attr", "_config"})


def _settled(query: Callable[..., Any]) -> ModeRule:
    return lambda modes, *args, **kwargs: query(*args, **kwargs)


# The guards on the modes, the arguments or the build of Paddle settle these answers.
_SETTLED_QUERIES = (
    *(_framework.in_dygraph_mode, _framework.in_pir_mode, _framework.in_dynamic_or_pir_mode),
    *(paddle.base.dygraph.base.in_to_static_mode, paddle.profiler.utils.in_profiler_mode),
    *(paddle.get_default_dtype, paddle.get_device, paddle.finfo, paddle.iinfo),
    *(_core.is_compiled_with_cuda, _core.is_compiled_with_rocm, _core.is_compiled_with_xpu),
)
_MODE_FUNCTIONS: dict[Any, ModeRule] = {
    _core._has_grad: reads(_core._has_grad, _core._set_has_grad),
    _core._set_has_grad: writes(_core._has_grad, _core._set_has_grad),
    **autocast.RULES,
    **{query: _settled(query) for query in _SETTLED_QUERIES},
}


@functools.cache
def _public_names() -> dict[Any, str]:
    names: dict[Any, str] = {_CONVOLUTION: "paddle.nn.functional.conv._conv_nd"}
    names |= {function: name for name, function in layer_steps.OPERATORS.items()}
    for path in _NAMESPACES:
        for name, value in vars(sys.modules[path]).items():
            if not _is_operator(value) or name.startswith(_NO_OPERATORS):
                continue
            if value not in names or (name == value.__name__ and path != "paddle.tensor"):
                names[value] = f"{path}.{name}"
    return names | {each: f"{each.__module__}.{each.__name__}" for each in _MODE_FUNCTIONS}


def _is_operator(value: object) -> bool:
    if type(value) is types.BuiltinFunctionType:  # a kernel without a wrapper
        return getattr(paddle._C_ops, value.__name__, None) is value
    is_python = type(value) is types.FunctionType and value.__module__ != _PRINTING_MODULE
    return is_python and f"{value.__module__}.".startswith(_OPERATOR_MODULES)


class PaddleCapture(Capture):
    name = "paddle"
    tensor_types = (paddle.Tensor, _framework.EagerParamBase)
    constant_types = (_core.DataType, _core.Place, paddle.device.Device, _core.finfo, _core.iinfo)
    grad_attribute = "stop_gradient"
    layers = LayerScheme(
        base=paddle.nn.Layer,
        package="paddle.nn.layer.",
        generic_modules=("paddle.nn.layer.layers", "paddle.nn.layer.container"),
        stores=("_parameters", "_sub_layers", "_buffers"),
        hooks=("_forward_pre_hooks", "_forward_post_hooks"),
        ignored=_BOOKKEEPING | _CONSTRUCTOR_ARGUMENTS,
        call_steps=("_build_once",),
        containers=(paddle.nn.Sequential, paddle.nn.LayerList, paddle.nn.LayerDict),
    )
    mode_functions = _MODE_FUNCTIONS
    gives_numbers = True
    strides_of_results = staticmethod(strides_of_results)
    shorten = staticmethod(shorten)

    def modes(self) -> Iterable[ExprNodeBase]:
        return thread_state.modes()

    def why_unavailable(self) -> str | None:
        reason = "Paddle is in static mode, uses its old IR, or is being profiled"
        return None if thread_state.is_plain_dygraph() else reason

    def function_name(self, value: object) -> str | None:
        is_function = type(value) is types.FunctionType or type(value) is types.BuiltinFunctionType
        return _public_names().get(value) if is_function else None

    def member_kind(self, tensor_type: type, name: str) -> Literal["method", "attribute"] | None:
        member = inspect.getattr_static(tensor_type, name, None)
        if member is None or name.startswith(_NO_OPERATORS) or name in _STATEFUL_METHODS:
            return None
        if inspect.isdatadescriptor(member):
            return "attribute" if name in queries.ATTRIBUTES or name in _VIEWS else None
        is_operator = (
            hasattr(paddle.pir.Value, name) or name.endswith("_") or name in queries.METHODS
        )
        return "method" if is_operator and _is_paddles(member) else None

    def run_inference(self, call: Call) -> Inference:
        return infer_call(call)


def _is_paddles(method: object) -> bool:
    """Whether the method is Paddle's own, and not one that a program has patched in."""
    if type(method) is types.FunctionType:
        return str(method.__module__).startswith("paddle.")
    return type(method) is types.MethodDescriptorType


CAPTURE = PaddleCapture()
