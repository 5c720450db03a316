"""The state of torch that a translation can depend on, and how a hit reads it.

This follows `at::ThreadLocalState`. Its dispatch keys show `torch.func` transforms, a custom
operator's body, dispatch modes, tracing and where autocast is on. What is left out changes no
meta: hooks on saved tensors, profilers, view replay, and the switches in `torch.backends`.
"""

import ctypes
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from guardcache.core import CallExprNode, ConstantExprNode, ExprNodeBase, StoredAttributeExprNode
from guardcache.core.tensors.nodes import DispatchKeysExprNode
from guardcache.frameworks.probing import mirror_function
from guardcache.sir import Op

_MODE_QUERIES = (torch.is_grad_enabled, torch.is_inference_mode_enabled, torch.get_default_dtype)

_WRAPPED: dict[Any, tuple[str, Any]] = {
    torch.is_grad_enabled: ("_ZN3c108GradMode10is_enabledEv", ctypes.c_bool),
    torch.is_inference_mode_enabled: ("_ZN3c1013InferenceMode10is_enabledEv", ctypes.c_bool),
    torch.get_default_dtype: ("_ZN3c1031get_default_dtype_as_scalartypeEv", ctypes.c_uint8),
    torch.get_num_threads: ("_ZN2at15get_num_threadsEv", ctypes.c_uint32),
    torch._C._is_torch_function_mode_enabled: (
        "_ZN2at4impl27torch_function_mode_enabledEv",
        ctypes.c_bool,
    ),
}
_KEYS_SYMBOL = "_ZN3c104impl26raw_local_dispatch_key_setE"  # a thread-local pair of words
_ORDINARY_KEYS = ("BackendSelect", "ADInplaceOrView")
_AUTOCAST_DEVICES_OF_2_8 = "cpu cuda mtia maia xpu ipu hpu xla privateuseone mps"


def modes() -> Iterator[ExprNodeBase]:
    yield _DISPATCH_KEYS
    yield StoredAttributeExprNode(ConstantExprNode(forward_ad), "_current_level")
    yield from map(CallExprNode, _MODE_QUERIES)
    yield CallExprNode(torch._C._is_torch_function_mode_enabled)
    if _function_modes():
        yield CallExprNode(_function_modes)
    for device in autocast_devices():
        yield CallExprNode(torch.get_autocast_dtype, ConstantExprNode(device))
    if _ACCELERATOR:
        yield CallExprNode(torch._C._get_default_device)  # `set_default_tensor_type` is no mode
        if _function_modes() or torch._C._get_default_device() != "cpu":
            yield CallExprNode(current_device)


def modes_of_call(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[ExprNodeBase]:
    """The current device is slow to read, and matters only where one is named without an index."""
    names = [str(arg) for arg in (*args, *kwargs.values()) if type(arg) in (str, torch.device)]
    words = [op.name.rpartition(".")[2], *(word for name in names for word in name.split("."))]
    if _ACCELERATOR and _ACCELERATOR in words:  # as in `x.cuda()` and "torch.cuda.FloatTensor"
        yield CallExprNode(current_device)


def why_unavailable() -> str | None:
    if torch._C._are_functorch_transforms_active():
        return "a torch.func transform is active"
    if forward_ad._current_level >= 0:  # metas do not show tangents, which a compiler would drop
        return "forward-mode AD is active"
    if torch._C._len_torch_dispatch_stack():
        return "a torch dispatch mode is active"
    if None in _function_modes():
        return "a torch function mode is active"
    if torch._C._is_tracing():
        return "torch.jit.trace is running"
    if keys := [key for key in _changed_keys() if not key.startswith("-Autograd")]:
        return f"torch's dispatch keys are changed: {' '.join(keys)}"
    return None


def records_gradients() -> bool:
    """A custom operator's body records none, whatever the grad mode says."""
    return torch.is_grad_enabled() and "-AutogradOther" not in _changed_keys()


def autocast_devices() -> list[str]:
    known = getattr(torch._C, "_autocast_supported_devices", _AUTOCAST_DEVICES_OF_2_8.split)
    return list(filter(torch.is_autocast_enabled, known()))


def current_device() -> int:
    """The index that a name such as "cuda" stands for. Asking must not start the driver."""
    is_started = getattr(torch, _ACCELERATOR).is_initialized()
    return int(torch._C._accelerator_getDeviceIndex()) if is_started else 0


def _find_accelerator() -> str:
    """The kind of device that torch was built for, if there can be several. Otherwise ""."""
    device = torch.accelerator.current_accelerator()
    kind: str = device.type if device else ""
    return kind if hasattr(getattr(torch, kind, None), "is_initialized") else ""


def _function_modes() -> tuple[str | None, ...]:
    """For each active mode, the default device that it sets, or None if it is of another kind."""
    if not torch._C._is_torch_function_mode_enabled():
        return ()
    stack = torch.overrides._get_current_function_mode_stack()
    return tuple(str(mode.device) if type(mode) is DeviceContext else None for mode in stack)


def _key_sets() -> tuple[Any, Any]:
    return torch._C._dispatch_tls_local_include_set(), torch._C._dispatch_tls_local_exclude_set()


def _changed_keys() -> list[str]:
    """`+Key` for each that this thread adds, and `-Key` for each that it skips, but autocast's."""
    included, excluded = (
        repr(keys).partition("(")[2].rstrip(")").replace(",", "").split() for keys in _key_sets()
    )
    added = [f"+{key}" for key in included if key not in _ORDINARY_KEYS]
    return added + [f"-{key}" for key in excluded if not key.startswith("Autocast")]


def dispatch_keys() -> str:
    """Both sets, in full as numbers, after the names that tell the reader of a miss the most."""
    names = [*_changed_keys(), *(f"autocast:{device}" for device in autocast_devices())]
    return " ".join([*(names or ["default"]), *(hex(keys.raw_repr()) for keys in _key_sets())])


def _dispatch_keys_reader() -> ExprNodeBase:
    """Asking torch takes microseconds, so read its variable, if that behaves as expected."""

    def words() -> "ctypes.Array[ctypes.c_uint64]":
        return (ctypes.c_uint64 * 2).in_dll(library, _KEYS_SYMBOL)

    def defaults(is_inference: bool) -> list[int]:
        with torch.inference_mode(is_inference):  # it changes both sets
            return [word ^ keys.raw_repr() for word, keys in zip(words(), _key_sets(), strict=True)]

    try:
        library = ctypes.PyDLL(torch._C.__file__)
        if defaults(True) == defaults(False):  # the words hold what differs from the defaults
            return DispatchKeysExprNode(lambda: ctypes.addressof(words()), dispatch_keys)
    except (OSError, ValueError):  # not every platform exports it
        pass
    return CallExprNode(dispatch_keys)


def _mirror_queries() -> None:
    blocks = (
        lambda: torch.inference_mode(False),
        lambda: torch.inference_mode(True),
        lambda: torch.device("cpu"),  # which is a function mode
    )
    for query, (symbol, result) in _WRAPPED.items():
        mirror_function(query, torch._C.__file__, symbol, result, blocks)


_mirror_queries()
_ACCELERATOR = _find_accelerator()
_DISPATCH_KEYS = _dispatch_keys_reader()

# They choose among kernels, whose results differ only in their strides.
LAYOUT_MODES = tuple(
    map(
        CallExprNode,
        (torch.get_num_threads, torch._C._get_mkldnn_enabled, torch._C._get_flash_sdp_enabled),
    )
)
