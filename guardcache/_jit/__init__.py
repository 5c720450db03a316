"""`jit`: a Dispatcher whose misses go to the executor."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from guardcache._jit.handler import MissHandler, Program
from guardcache.core import CodeCache, Dispatcher

if TYPE_CHECKING:
    from guardcache.executor.payload import Backend

_F = TypeVar("_F", bound=Callable[..., Any])


@overload
def jit(
    fn: _F,
    *,
    backend: Literal["eager"] | Backend = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    max_entries: int | None = ...,
) -> _F: ...


@overload
def jit(
    fn: None = None,
    *,
    backend: Literal["eager"] | Backend = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    max_entries: int | None = ...,
) -> Callable[[_F], _F]: ...


def jit(
    fn: Any = None,
    *,
    backend: Literal["eager"] | Backend = "eager",
    fullgraph: bool = False,
    dynamic: bool | None = None,
    max_entries: int | None = 64,
) -> Any:
    """Translate a function on its first call, and reuse the result while its guards hold.

    The decorated function behaves as the undecorated one. What cannot be translated runs as plain
    Python between graphs, or raises `GraphBreakError` if `fullgraph` is set. `backend` is `"eager"`
    or a `callable(sir, example_inputs)` that compiles a graph. Sizes and numbers become symbolic
    when they first change, or with `dynamic` at once or never. At most `max_entries` translations
    are kept.
    """
    if isinstance(backend, str) and backend != "eager":
        raise ValueError(f"backend must be 'eager' or a callable, not {backend!r}")
    if not isinstance(backend, str) and not callable(backend):
        raise TypeError(f"backend must be 'eager' or a callable, not {type(backend).__name__}")
    if not isinstance(fullgraph, bool):
        raise TypeError(f"fullgraph must be True or False, not {fullgraph!r}")
    if dynamic is not None and not isinstance(dynamic, bool):
        raise TypeError(f"dynamic must be True, False or None, not {dynamic!r}")
    CodeCache(max_entries)  # rejects a bad limit now, not when the decorator is applied

    def decorate(target: Any) -> Any:
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if isinstance(target, types.MethodType):
            return types.MethodType(decorate(target.__func__), target.__self__)
        if isinstance(target, Dispatcher) and isinstance(target._handler, MissHandler):
            return decorate(target._function)
        if not isinstance(target, types.FunctionType):
            raise TypeError(f"fn must be a Python function or method, not {type(target).__name__}")
        cache = CodeCache(max_entries)
        compiler = None if isinstance(backend, str) else backend
        handler = MissHandler(Program(cache, compiler, fullgraph, dynamic), cache, None)
        return Dispatcher(target, cache, handler)

    return decorate if fn is None else decorate(fn)
