"""The file: a zip of `program.json` and `.npy` arrays, written atomically and read warily."""

import io
import json
import math
import os
import re
import stat
import struct
import zipfile
from collections.abc import Sequence
from typing import IO, Any, NoReturn

import numpy as np

from guardcache._errors import LoadError, SaveError
from guardcache._support.files import replacing
from guardcache._support.json_reading import depth_of, parse
from guardcache.saved._fields import Array, field, quote

FORMAT = "guardcache.saved"
VERSION = 3

_DOCUMENT = "program.json"
_MAX_DOCUMENT_BYTES = 32 << 20
_MAX_DEPTH = 200
_MAX_ARRAYS = 65_000
_MAX_READ = 8 << 20  # zipfile reads the whole list of members at once, so this bounds it
_CHUNK = 1 << 20

_NPY_MAGIC = b"\x93NUMPY\x01\x00"
_NPY_HEADER = re.compile(
    rb"\{'descr': '([<>|][biufc]\d{1,2})', 'fortran_order': (True|False), "
    rb"'shape': \(([\d, ]*)\), \} *\n"
)
# What zipfile and NumPy raise for bytes that make no sense.
_DAMAGE = (zipfile.BadZipFile, EOFError, OSError, OverflowError, RuntimeError, struct.error)


def write(path: str, document: dict[str, Any], arrays: Sequence[Array]) -> None:
    text = json.dumps(
        {"format": FORMAT} | document, separators=(",", ":"), allow_nan=False
    ).encode()
    if excess := _excess(len(text), text, len(arrays)):
        raise SaveError(excess)
    with replacing(path) as file:
        _write_members(file, text, arrays)


def _write_members(file: IO[bytes], text: bytes, arrays: Sequence[Array]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so that equal programs give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
        for position, array in enumerate(arrays):
            info = zipfile.ZipInfo(_array_name(position))
            with archive.open(info, "w", force_zip64=array.nbytes > 1 << 30) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def _array_name(position: int) -> str:
    return f"arrays/{position}.npy"


def _excess(size: int, text: bytes = b"", arrays: int = 0) -> str | None:
    """The limit of the format that a program exceeds, if any."""
    if size > _MAX_DOCUMENT_BYTES:
        return f"the program is too large: {size} bytes of JSON, of at most {_MAX_DOCUMENT_BYTES}"
    if arrays > _MAX_ARRAYS:
        return f"the program is too large: {arrays} arrays, of at most {_MAX_ARRAYS}"
    if depth_of(text) > _MAX_DEPTH:
        return f"the program is nested more than {_MAX_DEPTH} deep"
    return None


class _WaryReader(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _MAX_READ:
            raise LoadError("the file is too large: it lists too many members")
        return super().read(size)


def read(path: str) -> tuple[dict[str, Any], list[Array]]:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise LoadError(f"{path!r} is not a regular file")
    with _WaryReader(io.FileIO(path)) as file:
        if file.read(2) != b"PK":
            found = "is not a zip file" if status.st_size else "is empty"
            raise LoadError(f"{path!r} is not a saved program: it {found}")
        try:
            with zipfile.ZipFile(file) as archive:
                return _read_members(archive, status.st_size)
        except LoadError as error:
            raise LoadError(f"cannot load {path!r}: {error}") from None
        except (*_DAMAGE, ValueError, TypeError) as error:
            raise LoadError(f"{path!r} is truncated or damaged: {str(error)[:200]!r}") from error


def _read_members(archive: zipfile.ZipFile, file_size: int) -> tuple[dict[str, Any], list[Array]]:
    if _DOCUMENT not in archive.namelist():
        raise LoadError(f"it is not a saved program: the zip has no {_DOCUMENT}")
    document = _read_document(archive)
    count = len(field(document, "arrays", list))
    members = [_member(archive, _array_name(position)) for position in range(count)]
    # With nothing compressed, this bounds the memory of the arrays by the size of the file.
    if sum(member.file_size for member in members) > file_size:
        raise LoadError("its arrays claim to be larger than the file")
    return document, [_read_array(archive, member) for member in members]


def _member(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    try:
        info = archive.getinfo(name)
    except KeyError:
        raise LoadError(f"{name} is missing") from None
    if info.compress_type != zipfile.ZIP_STORED:
        raise LoadError(f"{name} is compressed, which could make it too large to load")
    return info


def _read_document(archive: zipfile.ZipFile) -> dict[str, Any]:
    info = _member(archive, _DOCUMENT)
    if excess := _excess(info.file_size):
        raise LoadError(excess)
    with archive.open(info) as member:
        text = b"".join(iter(lambda: member.read(_CHUNK), b""))
    try:
        document = parse(text, _MAX_DEPTH, parse_constant=_refuse_constant)
    except ValueError as error:
        raise LoadError(f"{_DOCUMENT} is {error}") from None
    if type(document) is not dict or document.get("format") != FORMAT:
        raise LoadError(f"it is not a saved program: {_DOCUMENT} is not of format {FORMAT!r}")
    version = field(document, "version", int)
    if version > VERSION:
        raise LoadError(
            f"it has version {quote(version)} of the format, which is newer than this guardcache "
            f"reads ({VERSION}): upgrade guardcache"
        )
    if version < 1:
        raise LoadError(f"there is no version {quote(version)} of the format")
    return document


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it holds {name}")


def _read_array(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Array:
    with archive.open(info) as member:
        start = member.read(len(_NPY_MAGIC) + 2)
        header = member.read(int.from_bytes(start[-2:], "little"))
        found = _NPY_HEADER.fullmatch(header) if start[:-2] == _NPY_MAGIC else None
        if found is None:
            raise LoadError(f"{info.filename} is not a .npy array of booleans or numbers")
        dtype = np.dtype(found[1].decode())
        shape = [int(size) for size in found[3].replace(b",", b" ").split()]
        held = info.file_size - len(start) - len(header)
        if math.prod(shape) * dtype.itemsize != held:
            raise LoadError(f"{info.filename} claims shape {quote(shape)}, but holds {held} bytes")
        array = np.empty(shape, dtype, order="F" if found[2] == b"True" else "C")
        memory = array.ravel(order="K").view(np.uint8).data
        for offset in range(0, held, _CHUNK):
            part = memory[offset : offset + _CHUNK]
            if len(chunk := member.read(len(part))) != len(part):
                raise LoadError(f"{info.filename} is truncated")
            part[:] = chunk
    return array.astype(dtype.newbyteorder("="), copy=False)
