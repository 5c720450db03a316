"""Numba's `jit`. A tap sees the calls, and `numba.core.event` tells which of them compile."""

import contextlib
import inspect
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any

from numba.core import event, types
from numba.core.registry import CPUDispatcher

from guardcache.core.history.journal import Owner
from guardcache.core.history.tap import Call, Tap
from guardcache.core.records import Break
from guardcache.profiling.others.subjects import (
    Specializer,
    folder_of,
    owner_of,
    tapping,
    variant_of,
)
from guardcache.profiling.others.traits import Trait, Traits, quoted

_LAYOUTS = {"C": "C order", "F": "Fortran order", "A": "strided"}


def follow(undo: contextlib.ExitStack) -> None:
    tap = undo.enter_context(tapping("numba", _identify, CPUDispatcher))
    undo.enter_context(event.install_listener("numba:compile", _Compiling(tap)))
    undo.enter_context(event.install_listener("numba:compiler_lock", _Locking(tap)))


class _Compiling(event.Listener):  # type: ignore[misc]
    """Compilations nest. The outermost gets the time, even if no call from Python asked for it."""

    def __init__(self, tap: Tap) -> None:
        self._tap, self._thread = tap, threading.local()

    def on_start(self, started: Any) -> None:
        vars(self._thread).setdefault("starts", []).append(time.perf_counter())

    def on_end(self, ended: Any) -> None:
        starts = getattr(self._thread, "starts", None)
        if not starts:  # it began before the profile
            return
        seconds = time.perf_counter() - starts.pop()
        dispatcher, call = ended.data["dispatcher"], self._tap.current
        if starts or type(dispatcher) is not CPUDispatcher:
            return
        subject = self._tap.subject_of(dispatcher)
        if call is not None and call.subject is subject:
            call.missed, call.detail = True, ended.data["args"]
            call.compile_seconds += seconds
        elif subject is not None:
            for row in subject.rows():
                row.compile_seconds += seconds


class _Locking(event.Listener):  # type: ignore[misc]
    """With `cache=True`, a miss may only load a file. All that it does is take the lock."""

    def __init__(self, tap: Tap) -> None:
        self._tap = tap

    def on_start(self, started: Any) -> None:
        if (call := self._tap.current) is not None and call.detail is None:
            call.detail = ()  # until a compilation gives the signature

    def on_end(self, ended: Any) -> None:
        pass


def _identify(dispatcher: Any) -> "_Function | None":
    code = dispatcher.py_func.__code__
    if any(name.startswith("__numba_") for name in code.co_varnames + code.co_names):
        return None  # Numba wrote it, to call a method of a `jitclass`
    owner = owner_of("numba", dispatcher.py_func, _Function.library)
    return owner and _Function(owner, dispatcher)


def _make_contiguous(paths: list[str], owner: Owner) -> str:
    return f"pass {quoted(p.removesuffix('.layout') for p in paths)} through `np.ascontiguousarray`"


class _Function(Specializer):
    library = (folder_of("numba"),)

    def __init__(self, owner: Owner, dispatcher: Any) -> None:
        super().__init__(owner, variant_of(dispatcher.py_func))
        self._names = list(inspect.signature(dispatcher.py_func).parameters)
        self._loaded = dispatcher._cache_hits.total()
        self.remember(map(self._traits_of, dispatcher.signatures))

    def called(self, call: Call, callee: Any, args: Any, kwargs: Any) -> None:
        if call.detail is not None:
            loaded, self._loaded = self._loaded, callee._cache_hits.total()
            call.missed |= loaded != self._loaded
        if call.raised and not call.missed and not callee._can_compile:
            return  # perhaps no declared signature takes these arguments
        super().called(call, callee, args, kwargs)
        if call.missed and any(each.objectmode for each in list(callee.overloads.values())):
            reason = "Numba compiled it in object mode, so it runs no faster than plain Python"
            for row in self.rows():
                row.broke(Break(self.owner.file, self.owner.line, reason))

    def count_entries(self, callee: Any) -> int:
        return len(callee.overloads)

    def describe(self, call: Call, callee: Any, args: Any, kwargs: Any) -> Traits:
        return self._traits_of(call.detail or [(), *callee.signatures][-1])

    def _traits_of(self, signature: Iterable[Any]) -> Traits:
        arguments = zip(self._names, signature, strict=False)
        return dict(trait for name, each in arguments for trait in _traits(name, each))


def _traits(name: str, numba_type: Any) -> Iterator[tuple[str, Trait]]:
    is_array = isinstance(numba_type, types.Array)
    yield f"type({name})", Trait("type", "array" if is_array else str(numba_type))
    if is_array:
        layout = _LAYOUTS[numba_type.layout]
        yield f"{name}.dtype", Trait("dtype", str(numba_type.dtype))
        yield f"{name}.ndim", Trait("shape", str(numba_type.ndim))
        yield f"{name}.layout", Trait("layout", layout, remedy=_make_contiguous)
        yield f"{name}.flags.writeable", Trait("layout", str(numba_type.mutable))
        yield f"{name}.flags.aligned", Trait("alignment", str(numba_type.aligned))
