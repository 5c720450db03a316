"""The private folder in which the processes of one profile meet.

owner              locked for as long as the profile runs; it lists the kinds that are included
PID-TAG.socket     where a worker waits to be asked for its figures
PID-TAG.json       the figures that it last saved
PID.ended          it saved them just before it ended
"""

import contextlib
import os
import shutil
import socket
import stat
import tempfile
import time
from pathlib import Path

from guardcache.profiling.others import KINDS
from guardcache.profiling.workers.descriptor import Descriptor

SAVE, LEAVE = b"s", b"l"
NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)  # for programs that let SIGPIPE end them
SECONDS_TO_ANSWER = 3.0  # a worker that is stopped, or deep in C code, is given up on
SECONDS_TO_SAVE = 60.0

_PREFIX = "guardcache-"
_LONGEST_PARENT = 50  # the whole path of a socket has about 100 bytes


class Folder:
    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self._lock: Descriptor | None = None

    @classmethod
    def create(cls, include: tuple[str, ...] = ()) -> "Folder":
        import fcntl

        parent = tempfile.gettempdir()
        if len(os.fsencode(parent)) > _LONGEST_PARENT or os.pathsep in parent:
            parent = "/tmp"
        folder = cls(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        owner = os.open(folder.path / "owner", os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(owner, fcntl.LOCK_EX)
        os.write(owner, " ".join(include).encode())
        folder._lock = Descriptor(owner)
        return folder

    def is_private(self) -> bool:
        """Whether it is one of ours, which no other user can enter."""
        status = self.path.lstat()
        is_closed = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
        return is_closed and status.st_uid == os.geteuid() and self.path.name.startswith(_PREFIX)

    def include(self) -> tuple[str, ...]:
        words = (self.path / "owner").read_bytes().split()
        return tuple(kind for kind in KINDS if kind.encode() in words)

    def age(self) -> float:
        return max(0.0, time.time() - (self.path / "owner").stat().st_mtime)

    def is_in_use(self) -> bool:
        """Whether the profile still runs. A folder whose owner was killed is removed."""
        import fcntl

        try:
            with open(self.path / "owner", "rb") as owner:
                fcntl.flock(owner, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        self.remove()
        return False

    def release(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def remove(self) -> None:
        # Under another name, no late worker can add a file.
        with contextlib.suppress(OSError):
            shutil.rmtree(self.path.rename(f"{self.path}-closed"), ignore_errors=True)
        self.release()

    def listen(self) -> tuple[Descriptor, Path]:
        """A socket for this process, and the file for its figures."""
        stem = self.path / f"{os.getpid()}-{os.urandom(4).hex()}"
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(str(stem))
            listener.listen()
            stem.rename(stem.with_suffix(".socket"))  # only now, as a refusal means a dead worker
        except OSError:
            listener.close()
            raise
        return Descriptor(listener.detach()), stem.with_suffix(".json")

    def note_end(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            (self.path / f"{pid}.ended").touch()

    def ask(self, request: bytes, pid: int | None = None) -> list[int]:
        """Have one worker or all save their figures. Return the ids of those that did not."""
        addresses = sorted(self.path.glob(f"{pid or '*'}-*.socket"))
        silent = []
        for start in range(0, len(addresses), 64):  # each takes a file descriptor
            silent += _ask_at_once(addresses[start : start + 64], request)
        pids = [int(address.name.partition("-")[0]) for address in silent]
        return [pid for pid in pids if not (self.path / f"{pid}.ended").exists()]


def _ask_at_once(addresses: list[Path], request: bytes) -> list[Path]:
    """A worker sends the request back twice: when it has heard it, and when it has saved."""
    with contextlib.ExitStack() as stack:
        waiting = {}
        for address in addresses:
            with contextlib.suppress(OSError):
                client = stack.enter_context(socket.socket(socket.AF_UNIX))
                client.settimeout(SECONDS_TO_ANSWER)
                client.connect(str(address))
                client.send(request, NO_SIGNAL)
                waiting[address] = client
        for seconds in (SECONDS_TO_ANSWER, SECONDS_TO_SAVE):
            deadline = time.monotonic() + seconds
            waiting = {
                address: client
                for address, client in waiting.items()
                if _receives(client, deadline)
            }
        return [address for address in addresses if address not in waiting]


def _receives(client: socket.socket, deadline: float) -> bool:
    try:
        client.settimeout(max(deadline - time.monotonic(), 0.001))
        return bool(client.recv(1))
    except OSError:
        return False
