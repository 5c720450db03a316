"""`--watch`: how often a cache in front of each undecorated function would hit."""

import contextlib
import dataclasses
import os
import sys
import threading
import weakref
from collections.abc import Container, Iterable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any

from guardcache._inspect.per_code import nested_code
from guardcache.core import CacheView, CodeCache, Frame
from guardcache.core.history.journal import Owner
from guardcache.core.hook.evaluator import set_eval_frame
from guardcache.core.hook.selection import sot_set_with_graph
from guardcache.profiling.model import Snapshot
from guardcache.profiling.others import KINDS
from guardcache.profiling.watched_arguments import chain_for


class Watcher:
    """Looks up each call of the modules' functions in a cache of its own, and lets it run."""

    def __init__(self, modules: Iterable[str]) -> None:
        self._has_run = dict.fromkeys(modules, False)
        # By address, because code objects from different files can be equal.
        self._caches: dict[int, tuple[CodeCache | None, weakref.ref[CodeType]]] = {}
        self._code_by_file: dict[str, set[CodeType]] = {}  # of the modules that we saw start

    @property
    def never_ran(self) -> list[str]:
        return [module for module, has_run in self._has_run.items() if not has_run]

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch this thread, and those that `threading` starts within the block."""
        if not self._has_run:  # the hook would only slow the program down
            yield
            return
        profiler = threading.getprofile()

        def enter_thread(frame: FrameType, event: Any, argument: object) -> None:
            sys.setprofile(profiler)
            with contextlib.suppress(RuntimeError):  # another tool has the evaluator for now
                set_eval_frame(self._on_call)
            if profiler is not None:
                profiler(frame, event, argument)

        previous = set_eval_frame(self._on_call)
        threading.setprofile(enter_thread)
        try:
            yield
        finally:
            threading.setprofile(profiler)
            set_eval_frame(previous)

    def _on_call(self, frame: Frame) -> None:
        try:
            cache, _ = self._caches.get(id(frame.code)) or self._add_code(frame)
            if cache is not None and not _is_being_traced() and cache.lookup(frame) is None:
                cache.insert(chain_for(frame.locals), True)
        except Exception:
            # Such as a RecursionError. It would be raised in the program, which must not notice us.
            return

    def _add_code(self, frame: Frame) -> tuple[CodeCache | None, weakref.ref[CodeType]]:
        code = frame.code
        assert code is not None
        # Unmarked code is muted after ten calls, along with any watched function that it calls.
        sot_set_with_graph(code)
        names = _names_of_module(frame.globals)
        modules = [m for m in self._has_run if any(f"{n}.".startswith(f"{m}.") for n in names)]
        self._has_run.update(dict.fromkeys(modules, True))
        cache = None
        if modules and code.co_name == "<module>" and code.co_filename != "<string>":
            self._code_by_file.setdefault(code.co_filename, set()).update(nested_code(code))
        elif modules and frame.function is not None and self._is_written_by_user(code):
            cache = CodeCache()
            CacheView(cache).journal.owner = Owner.of_code("watched", code.co_qualname, code)
        address, caches = id(code), self._caches
        life = weakref.ref(code, lambda _: caches.pop(address, None))
        return caches.setdefault(address, (cache, life))

    def _is_written_by_user(self, code: CodeType) -> bool:
        # Python makes functions of its own, for comprehensions, annotations and dataclasses.
        if code.co_name.startswith(("<", "__annotate__")) and code.co_name != "<lambda>":
            return False
        # So does `jit`, which gives them the file and the name of the user's.
        written = self._code_by_file.get(code.co_filename)
        return code.co_filename != "<string>" if written is None else code in written

    def revise(self, snapshot: Snapshot, include: Container[str]) -> Snapshot:
        """A function that has a real cache gets that cache's row, whether or not it was included.

        The hook sees such a function only when it is traced, or runs as plain Python.
        """
        kept, left_out = [], list(snapshot.left_out)
        cached = {(c.file, c.line) for c in snapshot.caches if c.kind not in ("watched", "cache")}
        for row in snapshot.caches:
            if row.kind in KINDS and row.kind not in include and row.file not in self._code_by_file:
                left_out += [row.kind] if row.kind != "lru_cache" else []
            elif row.kind != "watched" or (row.file, row.line) not in cached:
                kept.append(row)
        left_out = list(dict.fromkeys(left_out))
        return dataclasses.replace(snapshot, caches=tuple(kept), left_out=tuple(left_out))


def _is_being_traced() -> bool:
    """Whether JAX runs the call only to make it a part of a compiled function."""
    jax = sys.modules.get("guardcache.profiling.others._jax")
    return jax is not None and jax.is_staging()


def _names_of_module(namespace: Mapping[str, Any]) -> list[str]:
    name = namespace.get("__name__")
    if type(name) is not str:
        return []
    if name != "__main__":
        return [name]
    if (spec := namespace.get("__spec__")) is not None:
        return [name, spec.name]
    file = os.path.basename(namespace.get("__file__", ""))
    return [name, os.path.splitext(file)[0]]
