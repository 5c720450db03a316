"""Triton's `jit`. A tap stands in for `JITFunction.run`, and `_do_compile` tells of a miss.

The knob for that, `jit_cache_hook`, is left to the program. It has room for one hook, and while it
has one, Triton writes each miss as JSON, which raises for constants that JSON cannot hold.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from triton.runtime import driver
from triton.runtime.jit import JITFunction

from guardcache.core.history.journal import Owner
from guardcache.core.history.tap import Call, Tap
from guardcache.core.wording import brief
from guardcache.profiling.others.hooks import replaced
from guardcache.profiling.others.subjects import Specializer, folder_of, owner_of, tapping
from guardcache.profiling.others.traits import Trait, Traits, keep, quoted

_OPTIONS = ("num_warps", "num_stages", "num_ctas")


def follow(undo: contextlib.ExitStack) -> None:
    tap = undo.enter_context(tapping("triton", _identify))
    undo.enter_context(replaced(JITFunction, "run", tap.around))
    undo.enter_context(replaced(JITFunction, "_do_compile", functools.partial(_timed, tap)))


def _timed(tap: Tap, do_compile: Callable[..., Any]) -> Callable[..., Any]:
    def timed(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        try:
            return do_compile(kernel, *args, **kwargs)
        finally:
            if (call := tap.current) is not None and call.subject is tap.subject_of(kernel):
                call.missed, call.compile_seconds = True, time.perf_counter() - started

    return timed


def _identify(kernel: Any) -> "_Kernel | None":
    owner = owner_of("triton", kernel.fn, _Kernel.library)
    return owner and _Kernel(owner)


def _do_not_specialize(paths: list[str], owner: Owner) -> str:
    return f"add {quoted(paths)} to `do_not_specialize`"


def _ignore_alignment(paths: list[str], owner: Owner) -> str:
    names = quoted(path.removesuffix(".aligned") for path in paths)
    return f"add {names} to `do_not_specialize_on_alignment`"


def _drop_constexpr(paths: list[str], owner: Owner) -> str:
    return (
        f"if no shape depends on {quoted(paths)}, remove `tl.constexpr` "
        "and use `do_not_specialize` instead"
    )


class _Kernel(Specializer):
    library = (folder_of("triton"),)

    def called(self, call: Call, callee: Any, args: Any, kwargs: Any) -> None:
        if call.missed or not call.raised:  # or it may not have come as far as the lookup
            super().called(call, callee, args, kwargs)

    def count_entries(self, callee: Any) -> int:
        return sum(len(kernels) for kernels, *_ in callee.device_caches.values())

    def describe(self, call: Call, callee: Any, args: Any, kwargs: Any) -> Traits:
        device = driver.active.get_current_device()
        bind = callee.device_caches[device][-1]
        given = {name: value for name, value in kwargs.items() if name not in ("grid", "warmup")}
        _, classes, options = bind(*args, **given)
        traits = {"the device": Trait("device", str(device), remedy=None)}
        for parameter, (kind, detail) in zip(callee.params, classes, strict=True):
            traits.update(_traits(parameter, kind, detail))
        for name in dict.fromkeys([*_OPTIONS, *options]):
            traits[name] = Trait("value", brief(options[name]) if name in options else "none given")
        return traits


def _traits(parameter: Any, kind: Any, detail: Any) -> Iterator[tuple[str, Trait]]:
    name = parameter.name
    if parameter.is_constexpr:
        remedy = _drop_constexpr if type(detail) in (int, float) else keep
        is_tritons = type(detail).__module__.startswith("triton.")  # such as a dtype
        yield name, Trait("value", str(detail) if is_tritons else brief(detail), remedy=remedy)
        return
    if kind == "constexpr" and detail == 1:
        kind, value = "i32", "1"
    else:
        value = "a multiple of 16" if "D" in str(detail) else "no multiple of 16"
    if isinstance(kind, str) and kind.startswith("*"):
        yield f"type({name})", Trait("type", "a pointer")
        yield f"{name}.dtype", Trait("dtype", kind[1:])
        aligned = "16 bytes" if "D" in str(detail) else "fewer than 16 bytes"
        yield f"{name}.aligned", Trait("alignment", aligned, remedy=_ignore_alignment)
    elif isinstance(kind, str) and kind[0] in "iu":
        yield f"type({name})", Trait("type", kind)
        yield name, Trait("value", value, remedy=_do_not_specialize)
    else:
        yield f"type({name})", Trait("type", "None" if kind == "constexpr" else str(kind))
        yield name, Trait("value", brief(detail))
