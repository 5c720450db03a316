"""The settings under which the backend's kernels run on JAX."""

import contextlib
from collections.abc import Iterator

import jax

_WANTED = {
    "enable_x64": True,
    "default_device": "cpu",
    "default_matmul_precision": None,
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "allow_f16_reductions": True,
    **dict.fromkeys(("debug_nans", "debug_infs", "disable_jit", "eager_constant_folding"), False),
    **dict.fromkeys(("no_tracing", "no_execution"), False),
    **{f"error_checking_behavior_{fault}": "ignore" for fault in ("nan", "divide", "oob")},
    **{f"transfer_guard_{way}": "allow" for way in ("host_to_device", "device_to_host")},
}
# By the names of their flags, since the public functions differ from one version to the next.
_SETTINGS = [
    (setting, value)
    for name, value in _WANTED.items()
    if (setting := jax._src.config.config_states.get(f"jax_{name}")) is not None
]
_MESHES = jax._src.config.abstract_mesh_context_manager, jax._src.config.device_context


@contextlib.contextmanager
def numpy_settings() -> Iterator[None]:
    """NumPy's rules on the CPU, for this thread only, whatever the caller has set or is tracing."""
    with contextlib.ExitStack() as undo:
        for setting, value in _SETTINGS:
            if setting.value != value:
                undo.enter_context(setting(value))
        for mesh in _MESHES:  # which only a thread can set
            undo.callback(mesh.set_local, mesh.swap_local(mesh.get_global()))
        undo.enter_context(jax.core.eval_context())
        yield
