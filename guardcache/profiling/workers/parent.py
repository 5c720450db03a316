"""A profile of this process and of all those that start while it runs."""

import multiprocessing
import os
import warnings
from collections.abc import Iterable

from guardcache._errors import LoadError
from guardcache.profiling import storage
from guardcache.profiling.merging import merge_snapshots
from guardcache.profiling.model import Snapshot
from guardcache.profiling.session import Session
from guardcache.profiling.workers import process
from guardcache.profiling.workers.folder import LEAVE, SAVE, Folder


class ParentSession:
    """It has the methods of a `Session`, and adds the figures of the workers to its own."""

    def __init__(self, session: Session) -> None:
        self._session, self._pid = session, os.getpid()
        self._folder: Folder | None = None
        self._collected: list[Snapshot] = []
        self._gaps: list[str] = []

    def start(self) -> None:
        earlier = [child.pid for child in multiprocessing.active_children()]
        self._note_gap("the calls of workers that started before it", earlier)
        try:
            self._folder = Folder.create(self._session.include)
            process.own(self._folder)
        except (ImportError, OSError) as error:  # Windows, or no temporary directory
            self._gaps.append(f"the calls of all workers: {error}")
        self._session.start()

    def snapshot(self) -> Snapshot:
        if (folder := self._folder) and os.getpid() == self._pid:
            folder.ask(SAVE)
            collected = _read(folder)[0]
            if self._folder is not None:  # or else `stop` has come in between
                return self._merged(collected)
        return self._merged(self._collected)

    def stop(self) -> None:
        self._session.stop()
        if os.getpid() != self._pid:  # a forked child has run on to the end of the block
            return
        if folder := self._folder:
            if not folder.path.exists():  # a worker took the lost lock for the end of the profile
                self._gaps.append("the calls of workers: the program closed or removed its files")
            try:
                process.forget(folder)
                silent = folder.ask(LEAVE)
                self._collected, unread = _read(folder)
            finally:
                self._folder = None
                folder.remove()
            self._note_gap("any last calls of workers that were killed or did not answer", silent)
            self._note_gap("the calls of workers whose figures could not be read", unread)
        for gap in self._gaps:
            warnings.warn(f"the profile lacks {gap}", RuntimeWarning, stacklevel=4)

    def _merged(self, others: list[Snapshot]) -> Snapshot:
        own = self._session.snapshot()
        return merge_snapshots([own, *others]) if others else own

    def _note_gap(self, what: str, pids: Iterable[object]) -> None:
        if listed := ", ".join(map(str, pids)):
            self._gaps.append(f"{what} (process {listed})")


def _read(folder: Folder) -> tuple[list[Snapshot], list[str]]:
    """The figures of all workers, and the ids of those whose file is damaged."""
    snapshots, unread = [], []
    for file in sorted(folder.path.glob("[0-9]*.json")):
        try:
            snapshots.append(storage.read(file))
        except (LoadError, OSError):
            unread.append(file.name.partition("-")[0])
    return snapshots, unread
