"""File descriptors that the profiled program may close, and whose numbers it may then reuse."""

import os
import select
import socket


class Descriptor:
    """It is used, and closed, only while its number still stands for the same file."""

    def __init__(self, number: int) -> None:
        self._number, self._identity = number, _identity_of(number)

    def is_open(self) -> bool:
        return self._identity is not None and _identity_of(self._number) == self._identity

    def close(self) -> None:
        was_open, self._identity = self.is_open(), None
        if was_open:
            os.close(self._number)

    def accept(self, seconds: float) -> socket.socket | None:
        """Wait that long for a caller on a listening socket."""
        waiting = select.poll()
        if self.is_open():
            waiting.register(self._number, select.POLLIN)
        if not waiting.poll(1000 * seconds) or not self.is_open():
            return None
        listener = socket.socket(fileno=self._number)
        try:
            return listener.accept()[0]
        finally:
            listener.detach()


def _identity_of(number: int) -> tuple[int, int, int] | None:
    try:
        status = os.fstat(number)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_mtime_ns  # inodes are reused too
