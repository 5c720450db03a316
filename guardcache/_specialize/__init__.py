"""`specialize`: a Dispatcher whose misses go to the user's own compiler.

A miss goes through these modules:

    handler         sorts the call, has it built, and adds the entry
    classifier      the guards on the arguments, by their `specs`; `arrays` does arrays and tensors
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
from typing import TYPE_CHECKING, Any, Literal

from guardcache._pickling import methods
from guardcache.core import CodeCache, Dispatcher, Resolver

if TYPE_CHECKING:
    from guardcache._specialize.native import Native
    from guardcache._specialize.request import Request
    from guardcache._specialize.specs import Spec
    from guardcache._support.decorator_types import P, R_co, Specialized


def specialize(
    build: Callable[[Request], Callable[..., Any] | Native],
    *,
    params: Mapping[str, Spec] | None = None,
    default: Spec | None = None,
    options: Mapping[str, object] | None = None,
    subscript: bool = False,
    globals: Mapping[str, Spec] | None = None,
    context: Iterable[Callable[[], object]] = (),
    max_entries: int | None = 1024,
    on_global_change: Literal["recompile", "raise", "ignore"] = "recompile",
) -> Callable[[Callable[P, R_co]], Specialized[P, R_co]]:
    """Serve each class of calls with the callable that `build(request)` returns for it.

    `params` gives a spec by parameter name; other parameters are classed by what they hold. Each
    function in `context` runs on every call, and its result is part of the class. So is whatever
    the function and its callees read outside their arguments, unless `on_global_change` makes a
    change an error or ignores it. The decorated function itself is never run.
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
        if isinstance(target, staticmethod | classmethod):
            return type(target)(decorate(target.__func__))
        if isinstance(target, types.MethodType):
            return methods.bind(decorate(target.__func__), target.__self__)
        if not isinstance(target, types.FunctionType):
            raise TypeError(
                f"specialize takes a Python function or method, not {type(target).__name__}"
            )
        wrapper = Dispatcher(target, CodeCache(max_entries), MissHandler(target, settings))
        vars(wrapper)["resolve"] = Resolver(wrapper)
        return wrapper

    return decorate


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
