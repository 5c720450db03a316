"""`jit`: a Dispatcher whose misses go to the executor."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from guardcache._inspect.lookup import find_in_mro
from guardcache._jit.handler import MissHandler, Program
from guardcache._jit.proxy import Proxy, of_method
from guardcache._pickling import methods
from guardcache.backends import registry
from guardcache.core import CodeCache, Dispatcher, function_of, handler_of

if TYPE_CHECKING:
    from guardcache._pickling.handler import Decoration
    from guardcache.backends.delegation import Backend

_F = TypeVar("_F", bound=Callable[..., Any])
_BackendName = Literal["eager", "native", "torch", "inductor", "paddle", "paddle_static", "jax"]


@overload
def jit(
    fn: _F,
    *,
    backend: _BackendName | Backend = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    max_entries: int | None = ...,
    control_flow: bool | Literal["auto"] = ...,
) -> _F: ...


@overload
def jit(
    fn: None = None,
    *,
    backend: _BackendName | Backend = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    max_entries: int | None = ...,
    control_flow: bool | Literal["auto"] = ...,
) -> Callable[[_F], _F]: ...


def jit(
    fn: Any = None,
    *,
    backend: _BackendName | Backend = "eager",
    fullgraph: bool = False,
    dynamic: bool | None = None,
    max_entries: int | None = 64,
    control_flow: bool | Literal["auto"] = "auto",
) -> Any:
    """Translate a function on its first call, and reuse the result while its guards hold.

    The decorated function behaves as the undecorated one. What cannot be translated runs as plain
    Python between graphs, or raises `GraphBreakError` if `fullgraph` is set. `backend` names the
    library that does NumPy's work, or is a `callable(sir, example_inputs)` that compiles a graph.
    Sizes and numbers become symbolic when they first change, or with `dynamic` at once or never. At
    most `max_entries` translations are kept. `control_flow` says whether long loops and branches
    on contents stay inside the graph; by default they do, unless `backend` is a callable of yours.
    For a callable object, such as a layer, the result has its attributes and a compiled call.
    """
    if isinstance(backend, str):
        registry.require(backend)
    elif not callable(backend):
        raise TypeError(f"backend must be a name or a callable, not {type(backend).__name__}")
    if not isinstance(fullgraph, bool):
        raise TypeError(f"fullgraph must be True or False, not {fullgraph!r}")
    if dynamic is not None and not isinstance(dynamic, bool):
        raise TypeError(f"dynamic must be True, False or None, not {dynamic!r}")
    if not (isinstance(control_flow, bool) or (type(control_flow), control_flow) == (str, "auto")):
        raise TypeError(f'control_flow must be True, False or "auto", not {control_flow!r}')
    CodeCache(max_entries)  # rejects a bad limit now, not when the decorator is applied
    options = {
        "backend": backend,
        "fullgraph": fullgraph,
        "dynamic": dynamic,
        "max_entries": max_entries,
        "control_flow": control_flow,
    }

    def decorate(target: Any) -> Any:
        if isinstance(target, Proxy):
            return decorate(target.__self__)
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if isinstance(target, types.MethodType):
            return methods.bind(decorate(target.__func__), target.__self__)
        if isinstance(target, Dispatcher) and isinstance(handler_of(target), MissHandler):
            return decorate(function_of(target))
        if not isinstance(target, types.FunctionType):
            call = decorate(_bound_call(target))
            return of_method(call) if getattr(call, "__self__", None) is target else call
        cache = CodeCache(max_entries)
        return Dispatcher(target, cache, MissHandler(Program(cache, options), None))

    return decorate if fn is None else decorate(fn)


def jitted_forward(call: Callable[..., Any], layer: object) -> Any:
    """The `forward` of a layer, decorated as its `call` is. None for any other object."""
    forward = find_in_mro(type(layer), "forward")
    if type(forward) is not types.FunctionType or type(call) is not Dispatcher:
        return None
    handler = handler_of(call)
    assert isinstance(handler, MissHandler)
    _, _, options = handler.decoration(function_of(call))
    return jit(types.MethodType(forward, layer), **options) if _is_layer(layer) else None


def _is_layer(target: object) -> bool:
    from guardcache.frameworks.capture import capture_of

    capture = capture_of(target)
    return capture is not None and isinstance(target, capture.layers.base)


def _bound_call(target: Any) -> Any:
    """What calling an object runs, if its class wrote that in Python."""
    cls = type(target)
    call = find_in_mro(cls, "__call__")
    is_python = isinstance(call, types.FunctionType | staticmethod | classmethod | Dispatcher)
    if not is_python or isinstance(target, type):
        raise TypeError(
            f"fn must be a Python function, a method or an object whose class defines __call__ in "
            f"Python, not {cls.__name__}"
        )
    if _is_layer(target):
        return types.MethodType(_layer_caller(cls.__qualname__), target)
    return call.__get__(target, cls)


def _layer_caller(name: str) -> Callable[..., Any]:
    # The executor knows what calling a layer comes to, but cannot follow the framework's code.
    def call_layer(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        return layer(*args, **kwargs)

    call_layer.__qualname__ = name
    return call_layer


def jit_layer(**options: Any) -> Callable[[str], Any]:
    """Decorates the call of a layer, given the name of its class. Pickles name this."""
    return lambda name: jit(_layer_caller(name), **options)


def decoration(function: types.FunctionType, options: dict[str, Any]) -> Decoration:
    if function.__code__ is _layer_caller("").__code__:
        return jit_layer, function.__qualname__, options
    return jit, function, options
