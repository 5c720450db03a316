"""What a forked child must not inherit from the threads that it no longer has."""

import importlib
import os
import sys
import threading
from typing import Any


def lock_that_forks_wait_for() -> "threading.RLock":
    """For blocks that change settings of the whole process, which a child could not put back."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def _abandon_imports() -> None:
    """A first call imports modules. Have the child start anew on those that other threads began.

    It would otherwise wait for ever on their locks, which Python leaves held. Making the fork wait
    instead could deadlock with the locks that other fork handlers take, as that of `logging`.
    """
    table: dict[str, Any] = getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})
    owners = {name: getattr(ref(), "owner", None) for name, ref in table.copy().items()}
    gone = {owner for name, owner in owners.items() if name.partition(".")[0] == __package__}
    gone.discard(threading.get_ident())
    for name, owner in owners.items():
        if owner in gone:
            table.pop(name, None)
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if getattr(spec, "_initializing", False):
                del sys.modules[name]


def guard_imports() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_abandon_imports)
