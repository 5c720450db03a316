"""The `"jax"` backend."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from guardcache._ops.lowering import NotLoweredError
from guardcache._support.forks import started_before_fork
from guardcache.backends._jax_blocks import compile_control
from guardcache.backends._offload.target import Array, Function, Target
from guardcache.backends.timing import current_timer
from guardcache.frameworks.loading import import_part
from guardcache.sir import Symbol
from guardcache.sir.internal import map_symbols

_DTYPES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
    " complex64 complex128"
)
_NAMED_AS_IN_NUMPY = (
    "absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin astype"
    " bitwise_and bitwise_or bitwise_xor ceil concatenate copy copysign cos cosh cumprod cumsum"
    " divide einsum equal exp expm1 floor floor_divide greater greater_equal hypot invert isfinite"
    " isinf isnan less less_equal log log10 log1p log2 logical_and logical_not logical_or"
    " logical_xor matmul maximum minimum negative not_equal power remainder reshape rint"
    " sign sin sinh sqrt stack subtract tan tanh transpose trunc where"
)
# XLA compiles for exact sizes, so a kernel whose sizes never settle would compile on every call.
_MAX_SIZES = 16
# These rewrite by the algebra of real numbers: `sqrt(x * x)` as `abs(x)`, `x + 1e9 - 1e9` as `x`.
_OPTIONS = {"xla_disable_hlo_passes": "algsimp", "xla_allow_excess_precision": False}

# JAX starts its devices by environment variables that it set on import, and that we will remove.
if "jax" not in started_before_fork:
    with contextlib.suppress(RuntimeError):  # the first kernel will report it
        jax.devices("cpu")


def _reduction(name: str) -> Function:
    reduce = getattr(jnp, name)
    return lambda tensor, axes, keepdims: reduce(tensor, axes, keepdims=keepdims)


def _extreme(name: str) -> Function:
    """The library that XLA hands large reductions to skips NaN."""

    def reduce(tensor: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
        result = _reduction(name)(tensor, axes, keepdims)
        if tensor.dtype.kind != "f":
            return result
        return jnp.where(jnp.isnan(tensor).any(axes, keepdims=keepdims), np.nan, result)

    return reduce


def _selection(tensor: Any, index: Any) -> tuple[tuple[int, ...], list[range]]:
    """The shape of `tensor[index]`, and its positions along each axis of `tensor`.

    Raises for an index out of range, which JAX would clamp or ignore.
    """
    shape = np.shape(np.broadcast_to(0, tensor.shape)[index])
    parts = [part for part in (index if type(index) is tuple else (index,)) if part is not None]
    at = parts.index(...) if ... in parts else len(parts)
    before, after = parts[:at], parts[at + 1 :]
    parts = [*before, *[slice(None)] * (tensor.ndim - len(before) - len(after)), *after]
    spans = [range(size)[part] for part, size in zip(parts, tensor.shape, strict=True)]
    return shape, [span if type(span) is range else range(span, span + 1) for span in spans]


def _flipped(block: Any, spans: list[range]) -> Any:
    """Reverse the axes whose step is negative. XLA's own `reverse` can abort its compiler."""
    for axis, span in enumerate(spans):
        if span.step < 0 and len(span) > 1:
            block = jnp.take(block, jnp.arange(len(span) - 1, -1, -1), axis, mode="clip")
    return block


def _forwards(spans: list[range]) -> list[range]:
    return [span[::-1] if span.step < 0 else span for span in spans]


def _getitem(tensor: Any, index: Any) -> Any:
    shape, spans = _selection(tensor, index)
    if 0 in shape:
        return jnp.zeros(shape, tensor.dtype)
    bounds = [(span.start, span[-1] + 1, span.step) for span in _forwards(spans)]
    block = jax.lax.slice(tensor, *zip(*bounds, strict=True))
    return _flipped(block, spans).reshape(shape)


def _scatter(tensor: Any, index: Any, value: Any) -> Any:
    """Without XLA's general scatter, which is several times slower than a block or a mask."""
    shape, spans = _selection(tensor, index)
    block = _flipped(jnp.broadcast_to(value, shape).reshape(list(map(len, spans))), spans)
    if 0 in shape:
        return tensor
    spans = _forwards(spans)
    if all(span.step == 1 for span in spans):
        starts = [span.start for span in spans]
        return jax.lax.dynamic_update_slice(tensor, block, starts)
    sizes = zip(spans, tensor.shape, strict=True)
    gaps = [(span.start, size - 1 - span[-1], span.step - 1) for span, size in sizes]
    mask = jax.lax.pad(jnp.ones(block.shape, bool), False, gaps)
    return jnp.where(mask, jax.lax.pad(block, jnp.zeros((), block.dtype), gaps), tensor)


def _multiply(a: Any, b: Any) -> Any:
    """The choice changes no value, but keeps `a * b + c` from being fused, which skips overflow."""
    product = jnp.multiply(a, b)
    return jnp.where(jnp.isnan(product), np.nan, product) if product.dtype.kind == "f" else product


def _why_unavailable(calls: object) -> str:
    return "JAX's threads do not survive a fork" if "jax" in started_before_fork else ""


def _infer(function: Function, args: Sequence[Any], examples: dict[Symbol, Any]) -> Any:
    """Running a function would compile it, whereas tracing tells as much."""
    tensors = {symbol: each for symbol, each in examples.items() if type(each) is not int}

    def call(*tracers: Any) -> Any:
        values = examples | dict(zip(tensors, tracers, strict=True))
        return function(*map_symbols(args, values.__getitem__))

    return jax.eval_shape(call, *tensors.values())


def _compile(function: Function, is_dynamic: bool, count: int) -> Function:
    def kernel(*operands: Any) -> list[Any]:
        # NumPy will write to the results, so none may be an operand or another result. XLA drops
        # the copies that this does not take.
        return [jnp.copy(result) for result in function(*operands)]

    @functools.cache
    def with_static(positions: tuple[int, ...]) -> Any:
        return jax.jit(kernel, static_argnums=positions, compiler_options=_OPTIONS)

    seen: set[tuple[Any, ...]] = set()
    timer = current_timer()

    def call(*operands: Any) -> Any:
        sizes = tuple(getattr(each, "shape", each) for each in operands) if is_dynamic else ()
        ints = tuple(position for position, size in enumerate(sizes) if type(size) is not tuple)
        if sizes in seen:
            return with_static(ints)(*operands)
        if len(seen) >= _MAX_SIZES:
            raise NotLoweredError(f"jax has compiled it for {_MAX_SIZES} other sizes")
        seen.add(sizes)
        with timer.counting():  # it returns before the computation ends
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
    functions={name: getattr(jnp, name) for name in _NAMED_AS_IN_NUMPY.split()}
    | {name: _reduction(name) for name in ("all", "any", "mean", "prod", "sum")}
    | {
        # JAX 0.7 gives NaN for a division by zero.
        "float_floor_divide": lambda a, b: jnp.where(b == 0, a / b, a // b),
        "float_remainder": jnp.remainder,
        "getitem": _getitem,
        "backward_getitem": _getitem,
        "max": _extreme("max"),
        "min": _extreme("min"),
        "multiply": _multiply,
        "reshape_like": lambda tensor, like: jnp.reshape(tensor, like.shape),
        "scatter": _scatter,
    },
    from_array=np.asarray,  # `jax.jit` takes arrays, faster than `jax.device_put` does
    to_array=_to_array,
    scope=import_part("jax", "runtime").numpy_settings,
    compile=_compile,
    infer=_infer,
    why_unavailable=_why_unavailable,
    compile_control=compile_control,
)

TARGETS = {"jax": _JAX}
