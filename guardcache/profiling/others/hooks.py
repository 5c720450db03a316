"""Setting the hooks in another library while any profile includes it, and taking them out."""

import contextlib
import importlib
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from guardcache._support.forks import on_fork_in_child
from guardcache._support.text import printable
from guardcache.profiling.others.imports import once_imported

# The module that the program must have imported, and the first and last version that we know.
LIBRARIES = {
    "torch": ("torch._dynamo", (2, 8), (2, 13)),
    "jax": ("jax", (0, 7), (0, 10)),
    "numba": ("numba", (0, 61), (0, 68)),
    "triton": ("triton", (3, 4), (3, 9)),
    "lru_cache": ("functools", (3, 11), (3, 15)),
}

_lock = threading.RLock()
_hooked: dict[str, "_Hooks"] = {}


def hold(kinds: Iterable[str], holder: object) -> None:
    """The hooks of these kinds stay until all their holders have let go."""
    for kind in kinds:
        with _lock:
            hooks = _hooked.setdefault(kind, _Hooks(kind))
            hooks.holders.add(holder)
            is_first = len(hooks.holders) == 1
        if is_first:  # without the lock, which a thread that is importing may be waiting for
            hooks.undo.enter_context(once_imported(LIBRARIES[kind][0], hooks.install))


def release(holder: object) -> None:
    with _lock:
        for kind, hooks in list(_hooked.items()):
            hooks.holders.discard(holder)
            if not hooks.holders:
                del _hooked[kind]
                hooks.undo.close()


class _Hooks:
    def __init__(self, kind: str) -> None:
        self.kind, self.holders, self.undo = kind, set[object](), contextlib.ExitStack()
        self._is_installed = False

    def install(self) -> None:
        if self._is_installed:  # the library has been reloaded
            return
        self._is_installed = True
        try:
            problem = version_problem(self.kind)
            if problem is None:
                module = importlib.import_module(f"{__package__}._{self.kind}")
                with _lock, contextlib.ExitStack() as undo:
                    module.follow(undo)
                    if self.holders:
                        self.undo.push(undo.pop_all())
        except Exception as error:  # a private name has gone, and the program must go on
            problem = f"this version is not supported ({type(error).__name__}: {error})"
        if problem is not None:
            warn(f"the profile lacks the calls of {self.kind}: {problem}")


def version_problem(kind: str) -> str | None:
    """Why the library, which must be imported, cannot be followed."""
    module, first, last = LIBRARIES[kind]
    name = "Python" if kind == "lru_cache" else module.partition(".")[0]
    version = sys.version.split()[0] if name == "Python" else str(sys.modules[name].__version__)
    if first <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= last:
        return None
    known = " to ".join(f"{major}.{minor}" for major, minor in (first, last))
    return f"guardcache knows {name} {known}, and this is {version}"


def warn(message: str) -> None:
    try:
        warnings.warn(printable(message), RuntimeWarning, stacklevel=1)
    except RuntimeWarning as warning:  # it would break the program's import, or our undoing
        warnings.showwarning(warning, RuntimeWarning, __file__, 0)


@contextlib.contextmanager
def replaced(holder: object, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Put `wrap(old)` in place of an attribute. If the program wraps that in turn, it stays."""
    old = getattr(holder, name)
    new = wrap(old)
    setattr(holder, name, new)
    try:
        yield
    finally:
        if getattr(holder, name) is new:
            setattr(holder, name, old)


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


on_fork_in_child(_renew_lock)
