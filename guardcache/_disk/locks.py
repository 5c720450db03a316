"""Locks on files, which the system releases when their process dies."""

import contextlib
import fcntl
import os
import weakref
from pathlib import Path

from guardcache._support.forks import on_fork_in_child

_open_locks: weakref.WeakSet["Lock"] = weakref.WeakSet()


class Lock:
    """An open file to lock. It is released when it is closed or dropped, and is not inherited."""

    descriptor = -1

    def __init__(self, path: Path, flags: int) -> None:
        self._path, self._process = path, os.getpid()
        self.descriptor = os.open(path, flags, 0o666)
        _open_locks.add(self)

    @staticmethod
    def shared(path: Path) -> "Lock":
        """It keeps out the locks of `filelock`, which has only exclusive ones for a descriptor."""
        lock = Lock(path, os.O_RDONLY)
        fcntl.flock(lock.descriptor, fcntl.LOCK_SH)
        return lock

    def is_current(self) -> bool:
        """Whether it is open and still has its name, which the last holder may have removed."""
        with contextlib.suppress(FileNotFoundError):
            if self.descriptor >= 0:
                return os.path.samestat(os.fstat(self.descriptor), self._path.stat())
        return False

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            if self._process == os.getpid():  # a child may have a copy that it has not closed
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    __del__ = close


def _close_inherited() -> None:
    """A child that kept them open would keep them locked after its parent was killed."""
    for lock in list(_open_locks):
        lock.close()


on_fork_in_child(_close_inherited)
