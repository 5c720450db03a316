"""Noticing, with no hook, that a JIT has compiled, so that a report can say what it leaves out."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any


def marks() -> set[tuple[str, Hashable]]:
    """A JIT that compiles for the program adds a mark of its kind, which was not there before."""
    found: set[tuple[str, Hashable]] = set()
    for kind, (module, read) in _READERS.items():
        if module in sys.modules:
            with contextlib.suppress(Exception):  # in another version, there is just no hint
                found.update((kind, mark) for mark in read(sys.modules[module]))
    return found


def _of_torch(convert_frame: Any) -> Iterable[Hashable]:
    return list(convert_frame.FRAME_COMPILE_COUNTER.items())


def _of_jax(pjit: Any) -> Iterable[Hashable]:
    cache = pjit._infer_params_cached
    traced = [key[0]() for key in cache.cache_keys()]
    alive = Counter(id(each) for each in traced if each is not None and _is_programs(each))
    dead = cache.cache_info().misses - len(traced)
    # Functions that have died are taken to be the program's, unless they could be our backend's.
    is_programs = dead > 0 and "guardcache.backends._jax" not in sys.modules
    return [*alive.items(), *([dead] if is_programs else [])]


def _of_numba(bytecode: Any) -> Iterable[Hashable]:
    """Each compilation takes a number from this counter, whose text shows the next."""
    counter = repr(bytecode.FunctionIdentity._unique_ids)
    return [] if counter == "count(1)" else [counter]


def _of_triton(jit: Any) -> Iterable[Hashable]:
    kernels = filter(_is_programs, list(jit._triton_jit_function_registry.values()))
    caches = (cache for each in kernels for cache, *_ in list(each.device_caches.values()))
    return [id(compiled) for cache in caches for compiled in list(cache.values())]


def _is_programs(function: Any) -> bool:
    """Whether it is neither a JIT's own function nor one of our backends'."""
    module = getattr(getattr(function, "func", function), "__module__", None)
    return str(module).partition(".")[0] not in ("jax", "numba", "triton", "guardcache")


_READERS: dict[str, tuple[str, Callable[[Any], Iterable[Hashable]]]] = {
    "torch": ("torch._dynamo.convert_frame", _of_torch),
    "jax": ("jax._src.pjit", _of_jax),
    "numba": ("numba.core.bytecode", _of_numba),
    "triton": ("triton.runtime.jit", _of_triton),
}
