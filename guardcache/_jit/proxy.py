"""What `jit` returns for a callable object: the object's attributes, with a compiled call."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from guardcache._inspect.lookup import find_in_mro

# Python looks these up on the class, so a proxy's class has those that the object's class has.
_CONTAINER_METHODS = (
    *("__bool__", "__len__", "__iter__", "__reversed__", "__contains__"),
    *("__getitem__", "__setitem__", "__delitem__"),
)
# A proxy also serves as the bound method that it calls, and has these of it.
_OF_THE_METHOD = frozenset(
    {"__func__", "__wrapped__", "__name__", "__qualname__", "__annotations__"}
    | {"__code__", "__defaults__", "__kwdefaults__"}
)


class Proxy:
    """Stands for `__self__`. Calling it calls the decorated `function` on that object."""

    # With `__call__` in a slot, a call goes to the dispatcher without a Python frame.
    __slots__ = ("__call__", "__self__", "__weakref__", "_jitted_forward")
    __call__: Any
    __self__: Any
    _jitted_forward: Any

    def __new__(cls, function: Callable[..., Any], target: object) -> Proxy:
        from guardcache._jit import jitted_forward

        names = tuple(name for name in _CONTAINER_METHODS if _defines(type(target), name))
        proxy = object.__new__(_proxy_class(names))
        object.__setattr__(proxy, "__call__", types.MethodType(function, target))
        object.__setattr__(proxy, "__self__", target)
        object.__setattr__(proxy, "_jitted_forward", jitted_forward(function, target))
        return proxy

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """With this it passes `isinstance`, so that a framework takes it as a sublayer."""
        return type(self.__self__)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__call__)

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_METHOD:
            return getattr(self.__call__, name)
        value = getattr(self.__self__, name)
        if type(value) is not types.MethodType or value.__self__ is not self.__self__:
            return value
        forward = self._jitted_forward
        if name == "forward" and forward is not None and forward.__wrapped__ is value.__func__:
            return forward
        return _Method(value, self) if type(value.__func__) is types.FunctionType else value

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__self__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__self__, name)

    def __dir__(self) -> list[str]:
        return dir(self.__self__)

    def __repr__(self) -> str:
        return f"jit({self.__self__!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return of_method, (self.__call__,)

    def __copy__(self) -> Proxy:
        return of_method(self.__call__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        target = copy.deepcopy(self.__self__, memo)  # which may hold this proxy, and so copy it
        return memo[id(self)] if id(self) in memo else Proxy(self.__func__, target)


def of_method(method: types.MethodType) -> Proxy:
    """The proxy of a decorated `__call__`. Pickles name this."""
    return Proxy(method.__func__, method.__self__)


class _Method:
    """A method of the object, which returns the proxy in place of the object, as from `eval()`."""

    def __init__(self, method: types.MethodType, proxy: Proxy) -> None:
        self.__wrapped__, self._proxy = method, proxy

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.__wrapped__(*args, **kwargs)
        return self._proxy if result is self.__wrapped__.__self__ else result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ == (other.__wrapped__ if type(other) is _Method else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Method, (self.__wrapped__, self._proxy)


def _defines(cls: type, name: str) -> bool:
    return callable(find_in_mro(cls, name))


@functools.cache
def _proxy_class(names: tuple[str, ...]) -> type[Proxy]:
    methods = {name: _passing_on(name) for name in names}
    return type("Proxy", (Proxy,), {"__slots__": (), **methods}) if names else Proxy


def _passing_on(name: str) -> Callable[..., Any]:
    def method(proxy: Proxy, /, *args: Any) -> Any:
        return getattr(proxy.__self__, name)(*args)

    return method
