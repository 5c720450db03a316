"""Writing a file so that a failure leaves the old one whole."""

import contextlib
import errno
import os
import secrets
import stat
import sys
from collections.abc import Iterator
from typing import IO


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write `text` as UTF-8, in which a lone surrogate can only be spelled as its escape."""
    require_writable(path)
    with replacing(os.fsdecode(path)) as file:
        file.write(text.encode(errors="backslashreplace"))


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise the `OSError` that `write_text` would, and change nothing."""
    name = os.fsdecode(path)
    with _errors_naming(name):
        if not name:
            raise _error(errno.ENOENT)
        if os.path.isdir(name) or not os.path.basename(name):
            raise _error(errno.EISDIR)
        if _is_stream(name):
            return  # opening a pipe to try it would end its reader's input
        if os.path.exists(name) and not os.access(name, os.W_OK):
            raise _error(errno.EACCES)
        trial = _temporary_beside(name)
        open(trial, "xb").close()
        os.unlink(trial)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block succeeds. Streams are written directly."""
    with _errors_naming(path), _open_stream(path) if _is_stream(path) else _staged(path) as file:
        yield file


@contextlib.contextmanager
def _errors_naming(path: str) -> Iterator[None]:
    """Report failures with the path that the user gave, not a temporary or resolved one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None


def _is_stream(path: str) -> bool:
    """Whether `path` is a pipe, a device or where this process prints: none can be replaced."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or _descriptor_of(path) is not None


def _temporary_beside(path: str) -> str:
    folder = os.path.dirname(os.path.realpath(path))
    return os.path.join(folder, f".guardcache-{secrets.token_hex(8)}.tmp")


@contextlib.contextmanager
def _staged(path: str) -> Iterator[IO[bytes]]:
    path = os.path.realpath(path)  # write through a link, not over it
    temporary = _temporary_beside(path)
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def _open_stream(path: str) -> IO[bytes]:
    descriptor = _descriptor_of(path)
    if descriptor is None:
        return open(path, "wb")
    # Opening it again would cut off what was printed before.
    with contextlib.suppress(AttributeError, ValueError):  # it can be None or closed
        (sys.stdout if descriptor == 1 else sys.stderr).flush()
    return open(descriptor, "wb", closefd=False)


def _descriptor_of(path: str) -> int | None:
    """1 or 2 if `path` is the standard output or error."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None
