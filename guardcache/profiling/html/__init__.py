"""A profile as one HTML file that works offline."""

import os

from guardcache.profiling.files import write_text
from guardcache.profiling.html.page import render
from guardcache.profiling.model import Snapshot

__all__ = ["render", "write"]


def write(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    write_text(path, render(snapshot))
