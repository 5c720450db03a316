"""The `"jax"` backend."""

import contextlib
import functools
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from guardcache.backends._offload.builder import NotLoweredError
from guardcache.backends._offload.target import Array, Function, Target
from guardcache.sir import Symbol
from guardcache.sir._statement import map_symbols

jax: Any = importlib.import_module("jax")
jnp: Any = importlib.import_module("jax.numpy")

_DTYPES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
    " complex64 complex128"
)
_NAMED_AS_IN_NUMPY = (
    "absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin astype"
    " bitwise_and bitwise_or bitwise_xor ceil concatenate copy copysign cos cosh cumprod cumsum"
    " divide einsum equal exp expm1 floor floor_divide greater greater_equal hypot invert isfinite"
    " isinf isnan less less_equal log log10 log1p log2 logical_and logical_not logical_or"
    " logical_xor matmul maximum minimum multiply negative not_equal power remainder reshape rint"
    " sign sin sinh sqrt stack subtract tan tanh transpose trunc where"
)
# XLA compiles for exact sizes, so a kernel whose sizes never settle would compile on every call.
_MAX_SIZES = 16


def _reduction(name: str) -> Function:
    reduce = getattr(jnp, name)
    return lambda tensor, axes, keepdims: reduce(tensor, axes, keepdims=keepdims)


def _selected_shape(tensor: Any, index: Any) -> tuple[int, ...]:
    """Raises for an index out of range, which JAX would clamp or ignore."""
    return np.shape(np.broadcast_to(0, tensor.shape)[index])


def _getitem(tensor: Any, index: Any) -> Any:
    _selected_shape(tensor, index)
    return jnp.asarray(tensor)[index]


def _scatter(tensor: Any, index: Any, value: Any) -> Any:
    value = jnp.broadcast_to(value, _selected_shape(tensor, index))
    parts = index if type(index) is tuple else (index,)
    if not all(type(part) is slice and part.step is None for part in parts):
        return jnp.asarray(tensor).at[index].set(value)
    # XLA's general scatter is several times slower than its update of a block.
    starts = [part.indices(size)[0] for part, size in zip(parts, tensor.shape, strict=False)]
    return jax.lax.dynamic_update_slice(tensor, value, starts + [0] * (tensor.ndim - len(starts)))


@contextlib.contextmanager
def _scope() -> Iterator[None]:
    """NumPy's rules on the CPU, for this thread only, whatever the caller has set or is tracing."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.transfer_guard("allow"),
        jax.default_device("cpu"),
        jax.core.eval_context(),
    ):
        yield


def _infer(primitive: Function, args: Sequence[Any], examples: dict[Symbol, Any]) -> Any:
    """Running a primitive would compile it, whereas tracing tells as much."""
    tensors = {symbol: each for symbol, each in examples.items() if type(each) is not int}

    def call(*tracers: Any) -> Any:
        values = examples | dict(zip(tensors, tracers, strict=True))
        return primitive(*map_symbols(args, values.__getitem__))

    return jax.eval_shape(call, *tensors.values())


def _compile(function: Function, is_dynamic: bool) -> Function:
    def kernel(*operands: Any) -> list[Any]:
        # NumPy will write to the results, so none may be an operand or another result. XLA drops
        # the copies that this does not take.
        return [jnp.copy(result) for result in function(*operands)]

    if not is_dynamic:
        compiled: Function = jax.jit(kernel)
        return compiled

    @functools.cache
    def with_static(positions: tuple[int, ...]) -> Any:
        return jax.jit(kernel, static_argnums=positions)

    seen: set[tuple[Any, ...]] = set()

    def call(*operands: Any) -> Any:
        sizes = tuple(getattr(operand, "shape", operand) for operand in operands)
        if sizes not in seen and len(seen) >= _MAX_SIZES:
            raise NotLoweredError(f"jax has compiled it for {_MAX_SIZES} other sizes")
        seen.add(sizes)
        ints = tuple(position for position, size in enumerate(sizes) if type(size) is not tuple)
        return with_static(ints)(*operands)

    return call


class _Surrendered:
    """The memory of a result, as writable. JAX never reads it again, and frees it with us."""

    def __init__(self, tensor: Any) -> None:
        self._array = np.asarray(tensor)
        interface = self._array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def _to_array(tensor: Any) -> Array:
    return np.asarray(_Surrendered(tensor))


_JAX = Target(
    "jax",
    dtypes={np.dtype(name): np.dtype(name) for name in _DTYPES.split()},
    primitives={name: getattr(jnp, name) for name in _NAMED_AS_IN_NUMPY.split()}
    | {name: _reduction(name) for name in ("all", "any", "max", "mean", "min", "prod", "sum")}
    | {
        "float_floor_divide": jnp.floor_divide,
        "float_remainder": jnp.remainder,
        "getitem": _getitem,
        "backward_getitem": _getitem,
        "reshape_like": lambda tensor, like: jnp.reshape(tensor, like.shape),
        "scatter": _scatter,
    },
    from_array=np.asarray,  # `jax.jit` takes arrays, faster than `jax.device_put` does
    to_array=_to_array,
    scope=_scope,
    compile=_compile,
    infer=_infer,
)

TARGETS = {"jax": _JAX}
