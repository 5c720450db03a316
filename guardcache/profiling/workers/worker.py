"""A worker's part in a profile: it records, and a sleeping thread saves the figures on request."""

import _thread
import contextlib
import signal
import socket
import threading
from collections.abc import Callable
from dataclasses import replace

from guardcache.profiling import storage
from guardcache.profiling.model import MAX_PERIODS, Snapshot, Timeline
from guardcache.profiling.session import Session
from guardcache.profiling.workers.folder import LEAVE, NO_SIGNAL, Folder

_SECONDS_BETWEEN_CHECKS = 1.0  # that the profile's own process is still there


class WorkerSession:
    def __init__(self, folder: Folder, on_leaving: Callable[[Folder], None]) -> None:
        self._folder, self._on_leaving = folder, on_leaving
        self._delay = folder.age()
        self._lock = threading.RLock()
        self._session, self._is_recording = Session(folder.include()), True
        self._listener, self._file = folder.listen()

    def start(self) -> None:
        self._session.start()
        # The thread inherits the mask, so every signal still goes to the program's own threads.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            _thread.start_new_thread(self._serve, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def save(self) -> None:
        with self._lock:
            snapshot = self._session.snapshot()
            if snapshot.caches or snapshot.left_out:
                storage.write(_delayed(snapshot, self._delay), self._file)

    def close(self) -> None:
        self._listener.close()

    def _serve(self) -> None:
        try:
            while self._folder.is_in_use():
                connection = self._listener.accept(_SECONDS_BETWEEN_CHECKS)
                if connection is not None and self._answer(connection) == LEAVE:
                    break
        except OSError:
            pass  # the profile notices the silence, and warns
        finally:
            self._leave()
            self.close()

    def _answer(self, connection: socket.socket) -> bytes:
        request = b""
        with connection, contextlib.suppress(OSError):
            connection.settimeout(_SECONDS_BETWEEN_CHECKS)
            request = connection.recv(1)
            connection.send(request, NO_SIGNAL)
            if request == LEAVE:
                self._leave()
            self.save()
            connection.send(request, NO_SIGNAL)
        return request

    def _leave(self) -> None:
        with self._lock:
            if self._is_recording:
                self._is_recording = False
                self._session.stop()
                self._on_leaving(self._folder)


def _delayed(snapshot: Snapshot, seconds: float) -> Snapshot:
    """Count time from the start of the profile, not of the worker."""
    caches = [replace(c, timeline=_shifted(c.timeline, seconds)) for c in snapshot.caches]
    return replace(snapshot, caches=tuple(caches), seconds=snapshot.seconds + seconds)


def _shifted(timeline: Timeline, seconds: float) -> Timeline:
    offset, scale = int(seconds / timeline.period_seconds), 1
    last = offset + len(timeline.counts) - 1
    while last // scale >= MAX_PERIODS:
        scale *= 2
    counts = [(0, 0, 0)] * (last // scale + 1)
    for index, (hits, misses, fallbacks) in enumerate(timeline.counts, offset):
        so_far = counts[index // scale]
        counts[index // scale] = so_far[0] + hits, so_far[1] + misses, so_far[2] + fallbacks
    return Timeline(timeline.period_seconds * scale, tuple(counts))
