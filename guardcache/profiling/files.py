"""Writing reports, and knowing beforehand whether that will work."""

import errno
import os

from guardcache._support.files import errors_naming, is_stream, replacing, temporary_beside


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write `text` as UTF-8, in which a lone surrogate can only be spelled as its escape."""
    require_writable(path)
    with replacing(os.fsdecode(path)) as file:
        file.write(text.encode(errors="backslashreplace"))


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise the `OSError` that `write_text` would, and change nothing."""
    name = os.fsdecode(path)
    with errors_naming(name):
        if not name:
            raise _error(errno.ENOENT)
        if os.path.isdir(name) or not os.path.basename(name):
            raise _error(errno.EISDIR)
        if is_stream(name):
            return  # opening a pipe to try it would end its reader's input
        if os.path.exists(name) and not os.access(name, os.W_OK):
            raise _error(errno.EACCES)
        trial = temporary_beside(name)
        open(trial, "xb").close()
        os.unlink(trial)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
