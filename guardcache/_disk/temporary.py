"""Where a process builds what a read-only `DiskCache` lacks."""

import os
import tempfile
from multiprocessing.util import Finalize
from pathlib import Path

from guardcache._disk import folders

_by_process: dict[int, Path] = {}


def directory() -> Path:
    if os.getpid() not in _by_process:
        path = Path(tempfile.mkdtemp(prefix="guardcache-"))
        # Unlike `atexit`, this runs when a worker of a pool ends, and not in a forked child.
        Finalize(None, folders.remove, (path,), exitpriority=0)
        _by_process.setdefault(os.getpid(), path)
    return _by_process[os.getpid()]
