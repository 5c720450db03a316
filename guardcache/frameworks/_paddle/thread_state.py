"""The state of Paddle that a translation can depend on, and how a hit reads it."""

import contextlib
import ctypes
from collections.abc import Iterator

import paddle

from guardcache.core import CallExprNode, ConstantExprNode, ExprNodeBase, StoredAttributeExprNode
from guardcache.frameworks.probing import mirror_flag, mirror_function, wrapped_address

_core = paddle.base.core
_framework = paddle.base.framework
_profiler = paddle.profiler.utils

_AUTOCAST = _core._get_amp_attrs()  # one object shows each thread its own state
_TRACER = _core.Tracer()  # any one gives the thread's grad mode
DEFAULT_DTYPE = StoredAttributeExprNode(
    ConstantExprNode(paddle.base.layer_helper_base.LayerHelperBase), "_LayerHelperBase__dtype"
)
_latest_device: tuple[object, str] = (object(), "")


def modes() -> Iterator[ExprNodeBase]:
    yield from map(CallExprNode, (_core._has_grad, is_plain_dygraph, get_device))
    yield from (DEFAULT_DTYPE, CallExprNode(has_views), CallExprNode(autocast_dtype))
    if autocast_dtype() != "float32":
        yield CallExprNode(autocast_settings)


def get_device() -> str:
    """Paddle's own takes as long as the rest of a hit."""
    global _latest_device
    place, name = _latest_device
    if place is not _framework._global_expected_place_:
        _, name = _latest_device = _framework._current_expected_place_(), paddle.get_device()
    return name


def has_views() -> bool:
    """Without them, a slice or a transpose is a copy."""
    return bool(_core.globals()["FLAGS_use_stride_kernel"])


def autocast_dtype() -> str:
    return str(_AUTOCAST._amp_dtype)


def autocast_settings() -> str:
    lists = tuple(tuple(sorted(names)) for names in _core._get_amp_op_list())
    level, promotes = _AUTOCAST._amp_level.name, _AUTOCAST._use_promote
    return repr((level, promotes, lists, _core.use_layout_autotune()))


def is_plain_dygraph() -> bool:
    state = _framework.global_var
    return not (
        state._dygraph_tracer_ is None
        or state._in_to_static_mode_
        or not state._use_pir_api_
        or _profiler._is_profiler_used
    )


@contextlib.contextmanager
def _other_autocast_dtype() -> Iterator[None]:
    before = autocast_dtype()
    _AUTOCAST._amp_dtype = "float16" if before == "float32" else "float32"
    try:
        yield
    finally:
        _AUTOCAST._amp_dtype = before


def _mirror_queries() -> None:
    library, owner = paddle.base.libpaddle.__file__, wrapped_address(_TRACER)
    symbol, blocks = (
        "_ZNK6paddle10imperative6Tracer7HasGradEv",
        (paddle.no_grad, paddle.enable_grad),
    )
    mirror_function(_core._has_grad, library, symbol, ctypes.c_bool, blocks, owner)
    symbol, owner = "_ZNK6paddle10imperative8AmpAttrs14GetAmpPhiDtypeEv", wrapped_address(_AUTOCAST)
    blocks = contextlib.nullcontext, _other_autocast_dtype
    mirror_function(autocast_dtype, library, symbol, ctypes.c_uint32, blocks, owner)
    mirror_flag(has_views, library, "_ZN12paddle_flags23FLAGS_use_stride_kernelE")


_mirror_queries()
