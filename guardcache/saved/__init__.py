"""Saved programs. docs/saved.md defines the format.

`_writing` turns entries into a JSON document and `_reading` turns that into entries again, with
`_statements`, `_checks`, `_values`, `_tensors` and the operators' modules for its parts. `_archive`
is the file around it. They are imported on first use, to keep `import guardcache` quick.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from guardcache.saved._layer import FunctionInfo, Layer

__all__ = ["FunctionInfo", "Layer", "load", "save"]


def save(functions: Mapping[str, Callable[..., Any]], path: str | os.PathLike[str]) -> None:
    """Write what these `jit` functions have compiled so far, with the arrays and tensors they read.

    Raises `SaveError` if one of them cannot be saved whole. `path` changes only on success.
    """
    from guardcache.saved import _archive, _writing

    target = os.fsdecode(path)
    _archive.write(target, *_writing.write_program(functions))


def load(path: str | os.PathLike[str], device: str = "cpu") -> Layer:
    """Read a file that `save` wrote, and put its tensors on `device`, such as "cuda:0".

    Raises `LoadError` if it is not such a file, is damaged, or cannot run on that device.
    """
    from guardcache.saved import _archive, _reading

    if not isinstance(device, str):
        raise TypeError(f"device must be a string, not {type(device).__name__}")
    document, arrays = _archive.read(os.fsdecode(path))
    if device != "cpu" and not (device and document.get("devices")):
        raise ValueError(f"device must be 'cpu', where NumPy runs, not {device!r}")
    return _reading.read_program(document, arrays, device)
