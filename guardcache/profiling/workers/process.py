"""The profiles that this process owns or works for, and how its children learn of them.

While there are any, the few functions of `os` that end a process without notice are wrapped, so
that its figures are saved first. No signal handler is set.
"""

import atexit
import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from guardcache._support.forks import on_fork_in_child
from guardcache.profiling.workers.folder import SAVE, Folder
from guardcache.profiling.workers.worker import WorkerSession

VARIABLE = "GUARDCACHE_PROFILE_FOLDERS"

_folders: dict[Folder, WorkerSession | None] = {}  # None for those that it owns
_lock = threading.RLock()


def own(folder: Folder) -> None:
    _enter(folder, None)


def join(paths: str) -> "_JoinOnUnpickle":
    """Record for those of the profiles that still run."""
    for folder in map(Folder, filter(None, paths.split(os.pathsep))):
        with _lock, contextlib.suppress(OSError):
            is_new = all(folder.path != known.path for known in _folders)
            if is_new and folder.is_private() and folder.is_in_use():
                worker = WorkerSession(folder, forget)
                _enter(folder, worker)
                worker.start()
    return _JoinOnUnpickle()


def forget(folder: Folder) -> None:
    with _lock:
        # A worker leaves on its second thread, where changing the environment is not safe.
        if _folders.pop(folder, None) is None:
            _publish()
        _set_wrappers()


def _enter(folder: Folder, worker: WorkerSession | None) -> None:
    with _lock:
        _folders[folder] = worker
        _publish()
        _set_wrappers()


class _JoinOnUnpickle:
    """Goes along with each new `Process`: a fork server has the environment of its own start."""

    def __reduce__(self) -> tuple[Any, ...]:
        return (join, (_paths(),)) if _folders else (str, ())


def _paths() -> str:
    return os.pathsep.join(str(folder.path) for folder in list(_folders))


def _publish() -> None:
    inherited = vars(multiprocessing.current_process()).get("_config", {})
    if _folders:
        os.environ[VARIABLE], inherited[VARIABLE] = _paths(), _JoinOnUnpickle()
    else:
        os.environ.pop(VARIABLE, None)
        inherited.pop(VARIABLE, None)


def _set_wrappers() -> None:
    for name, (plain, wrapped) in _WRAPPED.items():
        old, new = (plain, wrapped) if _folders else (wrapped, plain)
        if getattr(os, name) is old:
            setattr(os, name, new)


def _before_exit(*args: object) -> None:
    for folder, worker in list(_folders.items()):
        if worker is not None:
            with contextlib.suppress(Exception):  # the exit must go ahead; the profile will warn
                worker.save()
                folder.note_end(os.getpid())


def _before_kill(pid: object = None, number: object = None, *args: object) -> None:
    """`Pool.terminate` and its like send SIGTERM."""
    if number == signal.SIGTERM and isinstance(pid, int) and pid > 0:
        for folder in list(_folders):
            with contextlib.suppress(OSError):
                if not folder.ask(SAVE, pid):
                    folder.note_end(pid)


def _wrap(name: str, before: Callable[..., None]) -> tuple[Any, Any]:
    plain = getattr(os, name)

    @functools.wraps(plain)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        before(*args)
        return plain(*args, **kwargs)

    wrapped.__module__ = "os"  # where pickle will look for it
    return plain, wrapped


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    paths = _paths()
    for folder, worker in _folders.items():
        folder.release()
        if worker is not None:
            worker.close()
    _folders.clear()
    caller = sys._getframe().f_back
    # With a `preexec_fn`, subprocess comes by here on its way to another program.
    if paths and not (caller and caller.f_globals.get("__name__") == "subprocess"):
        join(paths)
        _set_wrappers()


_WRAPPED = {name: _wrap(name, _before_exit) for name in ("_exit", "execv", "execve")}
_WRAPPED["kill"] = _wrap("kill", _before_kill)
atexit.register(_before_exit)
on_fork_in_child(_after_fork)
