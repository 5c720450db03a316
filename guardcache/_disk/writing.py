"""Adding and removing entries. Each comes or goes by one rename, under the lock of the total size.

A hit does not import this module, and so neither `filelock`. Its `FileLock` would add an audit
hook, which slows the whole process for good, so it is given only descriptors to lock.
"""

import contextlib
import errno
import os
import re
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import lock_descriptor

from guardcache._disk import folders
from guardcache._disk.locks import Lock
from guardcache._disk.store import NAME, Store, mark_used
from guardcache._errors import GuardCacheError

_WORK = re.compile(rf"({NAME.pattern})\.(?:lock|[0-9a-f]{{16}})")
_EVICT_ONE_IN = 16  # at least, so that few builds have to list all the entries


def prepare(store: Store) -> bool:
    """Make its folders, and tell whether this process may write to them."""
    try:
        for folder in (store.entries, store.work):
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        return False
    places = store.root, store.entries, store.work
    return all(os.access(each, os.W_OK, effective_ids=True) for each in places)


def turn_to_build(store: Store, name: str, wait: bool) -> contextlib.AbstractContextManager[bool]:
    return _lock_file(store.work / f"{name}.lock", wait)


def build(
    store: Store, name: str, make: Callable[[Path], object], max_bytes: int
) -> tuple[Lock, int]:
    """In its turn, add or replace the entry. Give a lock as `find` does, and the evictions."""
    _remove_leftovers(store, name)
    draft, builder = _new_work_path(store, name), os.getpid()
    try:
        (draft / "files").mkdir(parents=True)
        make(draft / "files")
        if os.getpid() != builder:
            raise GuardCacheError("make forked, and only the parent may return from it")
        (draft / "checksum").write_bytes(folders.checksum(name, draft / "files"))
        mark_used(draft / "checksum")
        in_use, size = Lock.shared(draft / "checksum"), folders.size_of(draft)
        with _removing(store) as remove:
            total = _read_total(store) + size
            _write_total(store, total)  # first, since too high a total only leads to a recount
            remove(name)
            draft.rename(store.entries / name)
            return in_use, _evict(store, remove, max_bytes) if total > max_bytes else 0
    finally:
        if os.getpid() == builder:
            folders.remove(draft)


def clear(store: Store) -> None:
    if store.root.exists():
        prepare(store)
        with _removing(store) as remove:
            for name in store.names():
                remove(name)
            _write_total(store, 0)
        _remove_leftovers(store, None)


def _evict(store: Store, remove: Callable[[str], None], max_bytes: int) -> int:
    """Count all entries again. Remove those that can never fit, and the least recently used."""
    found = sorted(_measure(store))
    total, evicted = sum(size for _, size, _ in found), 0
    excess = sum(size for _, size, _ in found if size <= max_bytes) - max_bytes
    at_least = len(found) // _EVICT_ONE_IN if excess > 0 else 0
    for last_use, size, name in found:
        can_fit = size <= max_bytes
        if can_fit and excess <= 0 and evicted >= at_least:
            continue
        with contextlib.suppress(OSError):  # it may be another user's
            lock = Lock(store.checksum_file(name), os.O_RDWR) if last_use else None
            if lock is None or lock_descriptor(lock.descriptor, blocking=False):
                remove(name)
                total, evicted = total - size, evicted + 1
                excess -= size if can_fit else 0
    _write_total(store, total)
    return evicted


def _measure(store: Store) -> Iterator[tuple[int, int, str]]:
    """The last use, the size and the name of each entry. Without a checksum, the last use is 0."""
    for name in store.names():
        last_use = size = 0
        with contextlib.suppress(OSError):
            size = folders.size_of(store.entries / name)
            if store.checksum_file(name).is_file():
                last_use = store.checksum_file(name).stat().st_mtime_ns
        yield last_use, size, name


def _read_total(store: Store) -> int:
    with contextlib.suppress(FileNotFoundError):
        if re.fullmatch(rb"\d{20}", text := (store.root / "size").read_bytes()):
            return int(text)
    return sum(size for _, size, _ in _measure(store))


def _write_total(store: Store, total: int) -> None:
    """In place, which needs no free space."""
    with open(os.open(store.root / "size", os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(b"%020d" % total)
        file.truncate()


@contextlib.contextmanager
def _removing(store: Store) -> Iterator[Callable[[str], None]]:
    """Lock the set of entries. Those that are removed are deleted once others can go on."""
    removed: list[Path] = []

    def remove(name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            removed.append((store.entries / name).rename(_new_work_path(store, name)))

    with _lock_file(store.root / "size.lock", wait=True):
        yield remove
    for path in removed:
        folders.remove(path)


def _new_work_path(store: Store, name: str) -> Path:
    """A new one each time, because the compiler that a killed builder started may still write."""
    return store.work / f"{name}.{secrets.token_hex(8)}"


def _remove_leftovers(store: Store, own: str | None) -> None:
    """Work under the name of an entry is left over unless another thread is building that entry."""
    for match in filter(None, map(_WORK.fullmatch, os.listdir(store.work))):
        path, name = store.work / match[0], match[1]
        with contextlib.suppress(PermissionError), turn_to_build(store, name, False) as is_idle:
            if (is_idle or name == own) and path.suffix != ".lock":
                folders.remove(path)


@contextlib.contextmanager
def _lock_file(path: Path, wait: bool) -> Iterator[bool]:
    """Hold a lock file, which exists only meanwhile. False means that another thread holds it."""
    while True:
        with contextlib.closing(Lock(path, os.O_RDWR | os.O_CREAT)) as lock:
            if not lock_descriptor(lock.descriptor, blocking=wait, poll_interval=0.005):
                yield False
                return
            if lock.is_current():
                try:
                    yield True
                finally:
                    if lock.is_current():
                        path.unlink()
                return
