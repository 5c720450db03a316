"""Where the files of a `DiskCache` lie, and finding an entry. docs/kernels.md has the format."""

import contextlib
import os
import re
import time
from pathlib import Path

from guardcache._disk import folders
from guardcache._disk.locks import Lock

_VERSION = 1
NAME = re.compile(r"[0-9a-f]{64}")


class Store:
    def __init__(self, directory: Path) -> None:
        self.root = directory / f"guardcache-{_VERSION}"
        self.entries, self.work = self.root / "entries", self.root / "work"

    def folder(self, name: str) -> Path:
        return self.entries / name / "files"

    def checksum_file(self, name: str) -> Path:
        return self.entries / name / "checksum"

    def names(self) -> list[str]:
        try:
            return sorted(filter(NAME.fullmatch, os.listdir(self.entries)))
        except FileNotFoundError:
            return []

    def find(self, name: str) -> Lock | None:
        """If the entry is there and whole, a lock that keeps it from being evicted."""
        path = self.checksum_file(name)
        with contextlib.suppress(OSError):
            lock = Lock.shared(path)
            if path.read_bytes() == folders.checksum(name, self.folder(name)) and lock.is_current():
                mark_used(path)
                return lock
        return None


def mark_used(checksum_file: Path) -> None:
    with contextlib.suppress(OSError):  # it may be read-only
        os.utime(checksum_file)  # anyone who may write can do this, but the time is coarse
        os.utime(checksum_file, ns=(time.time_ns(),) * 2)
