"""Fork handlers, which keep a child from waiting for the threads that it no longer has."""

import importlib
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

_FORKED_WITHOUT_EXEC = 0x40  # among Linux's flags of a process

# The frameworks that may count on threads which were left behind in a parent process.
started_before_fork: set[str] = set()
_register = getattr(os, "register_at_fork", lambda **handlers: None)  # Windows has no fork


def on_fork_in_child(handler: Callable[[], object]) -> None:
    _register(after_in_child=handler)


def fork_blocking_lock() -> "threading.RLock":
    """For blocks that change settings of the whole process, which a child could not put back."""
    lock = threading.RLock()
    _register(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def _abandon_imports() -> None:
    """A first call imports modules. Have the child start anew on those that other threads began.

    It would otherwise wait for ever on their locks, which Python leaves held. Making the fork wait
    instead could deadlock with the locks that other fork handlers take, as that of `logging`.
    """
    table: dict[str, Any] = getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})
    owners = {name: getattr(ref(), "owner", None) for name, ref in table.copy().items()}
    gone = {owner for name, owner in owners.items() if name.partition(".")[0] == "guardcache"}
    gone.discard(threading.get_ident())
    for name, owner in owners.items():
        if owner in gone:
            table.pop(name, None)
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if getattr(spec, "_initializing", False):
                del sys.modules[name]


def _started_frameworks() -> set[str]:
    """Whether by us or by the program. Torch does not tell whether it has started its threads."""
    modules = {"torch": "torch", "inductor": "torch._inductor.compile_fx"}
    started = {name for name, module in modules.items() if module in sys.modules}
    jax: Any = sys.modules.get("jax._src.xla_bridge")
    if hasattr(jax, "_backend_lock") and (jax._backend_lock.locked() or jax._backends):
        started.add("jax")
    return started


def _is_forked() -> bool:
    try:
        with open("/proc/self/stat", "rb") as status:
            flags = int(status.read().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    return bool(flags & _FORKED_WITHOUT_EXEC)


def _after_fork() -> None:
    started_before_fork.update(_started_frameworks())
    _abandon_imports()


def watch_forks() -> None:
    on_fork_in_child(_after_fork)
    # In a worker that imports us late, there is no telling on which side of the fork they started.
    if (started := _started_frameworks()) and _is_forked():
        started_before_fork.update(started)
