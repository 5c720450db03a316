"""`DiskCache`: folders of built files, which processes share."""

import dataclasses
import hashlib
import operator
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import final

from guardcache._disk.locks import Lock
from guardcache._disk.store import Store
from guardcache._errors import GuardCacheError
from guardcache.core import CacheControl, CacheView, CodeCache, Counters
from guardcache.core.atomic import add_to
from guardcache.core.records import EntryReport, Stats


class _ThisThread(threading.local):
    in_use: Lock | None = None  # keeps the folder that it was given last from being evicted
    building: tuple[Path, ...] = ()


_thread = _ThisThread()


@final
class DiskCache:
    """Folders of built files by key. Past `max_bytes`, the least recently used ones go."""

    def __init__(self, directory: str | os.PathLike[str], max_bytes: int = 2**30) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise TypeError(f"directory must be a str or a path, not {type(directory).__name__}")
        if not os.fspath(directory):
            raise ValueError('directory must not be empty; the working directory is "."')
        if isinstance(max_bytes, bool) or not hasattr(max_bytes, "__index__"):
            raise TypeError(f"max_bytes must be an int, not {type(max_bytes).__name__}")
        if max_bytes < 1:
            raise ValueError(f"max_bytes must be at least 1, not {max_bytes}")
        self._directory = Path(directory).expanduser().absolute()
        self._store, self._max_bytes = Store(self._directory), operator.index(max_bytes)
        self._cache = CodeCache(None, name=f"DiskCache({str(self._directory)!r})")
        self._counters = Counters(self._cache)
        self._hits: dict[str, int] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return DiskCache, (str(self._directory), self._max_bytes)

    def __repr__(self) -> str:
        return f"DiskCache({str(self._directory)!r}, max_bytes={self._max_bytes})"

    def get_or_build(self, key: str, make: Callable[[Path], object]) -> Path:
        """The folder for `key`. If there is none, `make(path)` first fills an empty one.

        The folder is not evicted before this thread's next call, and must not be changed.
        """
        if key is None:
            raise TypeError("key is None. If it is a request.key, request.key_problem says why")
        if not isinstance(key, str):
            raise TypeError(f"key must be a str, not {type(key).__name__}")
        if not callable(make):
            raise TypeError(f"make must be callable, not {type(make).__name__}")
        name = _digest(key)
        try:
            return self._find(self._store, name) or self._find_or_build(name, make)
        except OSError as error:
            error.add_note(f"{self!r} could not build an entry, and has kept the others.")
            raise

    def _find(self, store: Store, name: str) -> Path | None:
        _thread.in_use = store.find(name)
        if _thread.in_use is None:
            return None
        self._counters.record_hit()
        add_to(self._hits, name, 1)
        return store.folder(name)

    def _find_or_build(self, name: str, make: Callable[[Path], object]) -> Path:
        from guardcache._disk import writing

        store = self._store
        if is_read_only := not writing.prepare(store):
            from guardcache._disk import temporary

            store = Store(temporary.directory() / _digest(str(store.root)))
            writing.prepare(store)
        entry, outer = store.entries.resolve() / name, _thread.building
        with writing.turn_to_build(store, name, wait=entry not in outer) as is_my_turn:
            if not is_my_turn:
                raise GuardCacheError("make asked its DiskCache for the key that it is building")
            if folder := self._find(store, name):
                return folder
            is_damaged = os.path.lexists(entry)
            cause = "damaged entry" if is_damaged else "not on disk"
            self._counters.record_miss(
                "read-only directory" if is_read_only else cause, is_read_only
            )
            started = time.perf_counter()
            try:
                _thread.building = (*outer, entry)
                _thread.in_use, evictions = writing.build(store, name, make, self._max_bytes)
            finally:
                _thread.building = outer
                CacheControl(self._cache).record_compile(time.perf_counter() - started)
        self._counters.record_removals(evictions, is_damaged)
        return store.folder(name)


class DiskView:
    """A `DiskCache` as `stats`, `explain`, `clear` and `frozen` see it."""

    def __init__(self, disk: DiskCache) -> None:
        self._store, self._hits, self._view = disk._store, disk._hits, CacheView(disk._cache)
        self.journal = self._view.journal
        self.freeze, self.thaw = self._view.freeze, self._view.thaw

    def stats(self) -> Stats:
        return dataclasses.replace(self._view.stats(), entries=len(self._store.names()))

    def reports(self) -> tuple[EntryReport, ...]:
        return tuple(
            EntryReport((f"sha256(key) == {name}",), self._hits.get(name, 0), False, None, None)
            for name in self._store.names()
        )

    def clear(self) -> None:
        from guardcache._disk import writing

        writing.clear(self._store)
        self._hits.clear()
        self._view.clear()


def _digest(text: str) -> str:
    return hashlib.sha256(str.encode(text, "utf-8", "surrogatepass")).hexdigest()
