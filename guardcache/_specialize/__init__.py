"""`specialize`: a Dispatcher whose misses go to the user's own compiler.

A miss goes through these modules:

    handler         sorts the call, has it built, and adds the entry
    classifier      the guards on the arguments, by their `specs`; `arrays` does arrays and tensors
    stand_ins       lets `resolve` take a `TensorInfo` for an array
    environment/    the automatic guards, on all that the function reads besides its arguments
    single_flight   lets one thread build while the others wait
    request         what the compiler is told
    native          a C function as what it returns

The classifier and the environment rely on these, and on `guardcache._inspect`:

    canonical       the text that stands for a value in `request.key`
    problems        why a value has none, for `request.key_problem`
    objects/        what can be read of the objects of libraries and of extension modules
    source/         what a function reads according to its source, which its bytecode may lack
"""

from __future__ import annotations

import keyword
import types
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, cast, overload

from guardcache._pickling import methods
from guardcache.core import (
    CacheControl,
    CodeCache,
    Dispatcher,
    Resolver,
    SubscriptDispatcher,
    SubscriptMethod,
    frame_of_call,
)

if TYPE_CHECKING:
    from guardcache._native import Native
    from guardcache._specialize.request import Request
    from guardcache._specialize.specs import Spec
    from guardcache._support.decorator_types import P, R_co, Specialized, Subscripted

    _Build = Callable[[Request], Callable[..., Any] | Native]

    class _Settings(TypedDict, total=False):
        """The arguments that do not change how the decorated function is called."""

        params: Mapping[str, Spec] | None
        default: Spec | None
        globals: Mapping[str, Spec] | None
        context: Iterable[Callable[[], object]]
        max_entries: int | None
        on_global_change: Literal["recompile", "raise", "ignore"]


# No type can say "these parameters and some keywords", so with options any arguments pass.
@overload
def specialize(
    build: _Build,
    *,
    options: None = None,
    subscript: Literal[False] = False,
    **rest: Unpack[_Settings],
) -> Callable[[Callable[P, R_co]], Specialized[P, R_co]]: ...
@overload
def specialize(
    build: _Build, *, options: None = None, subscript: Literal[True], **rest: Unpack[_Settings]
) -> Callable[[Callable[P, R_co]], Subscripted[P, R_co]]: ...
@overload
def specialize(
    build: _Build,
    *,
    options: Mapping[str, object] | None,
    subscript: Literal[False] = False,
    **rest: Unpack[_Settings],
) -> Callable[[Callable[..., R_co]], Specialized[..., R_co]]: ...
@overload
def specialize(
    build: _Build,
    *,
    options: Mapping[str, object] | None,
    subscript: Literal[True],
    **rest: Unpack[_Settings],
) -> Callable[[Callable[..., R_co]], Subscripted[..., R_co]]: ...
@overload
def specialize(
    build: _Build,
    *,
    options: Mapping[str, object] | None = None,
    subscript: bool,
    **rest: Unpack[_Settings],
) -> Callable[[Callable[..., Any]], Any]: ...
def specialize(
    build: _Build,
    *,
    params: Mapping[str, Spec] | None = None,
    default: Spec | None = None,
    options: Mapping[str, object] | None = None,
    subscript: bool = False,
    globals: Mapping[str, Spec] | None = None,
    context: Iterable[Callable[[], object]] = (),
    max_entries: int | None = 1024,
    on_global_change: Literal["recompile", "raise", "ignore"] = "recompile",
) -> Callable[[Any], Any]:
    """Serve each class of calls with the callable that `build(request)` returns for it.

    `params` gives a spec by parameter name; other parameters are classed by what they hold. Each
    function in `context` runs on every call, and its result is part of the class. So is whatever
    the function and its callees read outside their arguments, unless `on_global_change` makes a
    change an error or ignores it. The decorated function itself is never run.

    `options` gives the default of each keyword that is part of the class but no parameter. With
    `subscript`, a call is written `kernel[s](...)`, and the built callable gets `s` first.
    """
    # Only now, to keep `import guardcache` quick.
    from guardcache._specialize.handler import MissHandler
    from guardcache._specialize.specs import require_spec, require_specs

    if not callable(build):
        raise TypeError(f"build must be callable, not {type(build).__name__}")
    if on_global_change not in ("recompile", "raise", "ignore"):
        raise ValueError(
            f"on_global_change must be 'recompile', 'raise' or 'ignore', not {on_global_change!r}"
        )
    if not isinstance(subscript, bool):
        raise TypeError(f"subscript must be True or False, not {subscript!r}")
    settings = {
        "build": build,
        "params": require_specs(params),
        "default": None if default is None else require_spec("default", default),
        "options": _require_options(options),
        "subscript": subscript,
        "globals": _require_globals(globals),
        "context": _require_context(context),
        "max_entries": max_entries,
        "on_global_change": on_global_change,
    }
    CodeCache(max_entries)  # rejects a bad limit now, not when the decorator is applied

    def decorate(target: Any) -> Any:
        if isinstance(target, classmethod) and subscript:
            return _SubscriptClassMethod(decorate(target.__func__))
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if isinstance(target, types.MethodType):
            bind = SubscriptMethod if subscript else methods.bind
            return bind(decorate(target.__func__), target.__self__)
        if not isinstance(target, types.FunctionType):
            raise TypeError(
                f"specialize takes a Python function or method, not {type(target).__name__}"
            )
        handler, cache = MissHandler(target, settings), CodeCache(max_entries)
        kernel = (SubscriptDispatcher if subscript else Dispatcher)(target, cache, handler)

        def replace(built: object, /, *args: object, **kwargs: object) -> None:
            """From now on `built` serves the class of the call with these arguments."""
            frame = frame_of_call(kernel, args, kwargs)
            handler.replace(frame, CacheControl(cache, frame), built)

        def discard(*args: object, **kwargs: object) -> bool:
            """Drop the entry that would serve this call, and tell whether there was one."""
            frame = frame_of_call(kernel, args, kwargs)
            return handler.discard(frame, CacheControl(cache, frame))

        vars(kernel).update(resolve=Resolver(kernel), replace=replace, discard=discard)
        return kernel

    return decorate


class _SubscriptClassMethod(classmethod):  # type: ignore[type-arg]
    """From CPython 3.13 on, `classmethod` always gives a plain method, which takes no subscript."""

    def __get__(self, instance: object, owner: type | None = None) -> SubscriptMethod:
        return SubscriptMethod(cast(SubscriptDispatcher, self.__func__), owner or type(instance))


def _require_options(options: object) -> dict[str, object]:
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise TypeError(f"options must map names to defaults, not be a {type(options).__name__}")
    for name in options:
        if type(name) is not str or not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"options: {name!r} cannot be the name of a keyword argument")
    return dict(options)


def _require_globals(specs: object) -> dict[str, Spec]:
    from guardcache._specialize.specs import require_specs

    checked = require_specs(specs, "globals")
    for name in checked:
        if type(name) is not str or not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"globals: {name!r} is not the name of a variable")
    return checked


def _require_context(context: object) -> tuple[Callable[[], object], ...]:
    if not isinstance(context, Iterable):
        raise TypeError(f"context must be a list of functions, not {type(context).__name__}")
    probes = tuple(context)
    for position, probe in enumerate(probes):
        if not callable(probe):
            raise TypeError(f"context[{position}] must be callable, not {type(probe).__name__}")
    return probes
