"""Measuring, checking and removing a folder. No link is followed."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path


def checksum(name: str, folder: Path) -> bytes:
    """It changes with `name`, and with the path, the kind or the content of anything in there."""
    total = hashlib.sha256(name.encode())
    for path, status in _walk(folder):
        relative = path.relative_to(folder)
        if "__pycache__" in relative.parts:  # Python adds it when it imports from the folder
            continue
        content = b""
        if stat.S_ISREG(status.st_mode):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest().encode()
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(bytes(path))
        kind = stat.S_IFMT(status.st_mode) | status.st_mode & stat.S_IXUSR
        total.update(b"%b\0%o\0%b\0" % (bytes(relative), kind, content))
    return total.hexdigest().encode()


def size_of(folder: Path) -> int:
    return sum(status.st_size for _, status in _walk(folder) if not stat.S_ISDIR(status.st_mode))


def remove(path: Path) -> None:
    """As far as possible. Unlike `shutil.rmtree`, it also empties folders that are read-only."""
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(path.lstat().st_mode):
            path.unlink()
            return
        with contextlib.suppress(PermissionError):  # it is another user's
            path.chmod(0o700)
        for child in path.iterdir():
            remove(child)
        path.rmdir()


def _walk(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    status = path.lstat()
    yield path, status
    if stat.S_ISDIR(status.st_mode):
        for child in sorted(os.listdir(bytes(path))):
            yield from _walk(path / os.fsdecode(child))
