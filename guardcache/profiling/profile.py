"""`profile()` and the `Profile` that it gives."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, final

if TYPE_CHECKING:
    from guardcache.profiling.model import CacheProfile, Snapshot
    from guardcache.profiling.workers.parent import ParentSession

# The modules that do the work are imported on first use, to keep `import guardcache` quick.


@final
class Profile:
    """What the caches did. Inside the `profile()` block it gives the figures so far."""

    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot

    @classmethod
    def _of(cls, snapshot: Snapshot) -> Profile:
        return cls(lambda: snapshot)

    @classmethod
    def from_json(cls, path: str | os.PathLike[str]) -> Profile:
        """Read what `to_json` wrote. A foreign, damaged or newer file is a `LoadError`."""
        from guardcache.profiling import storage

        return cls._of(storage.read(path))

    @classmethod
    def merge(cls, *profiles: Profile) -> Profile:
        """One profile with the sums of all, in which a function has one row."""
        from guardcache.profiling.merging import merge_snapshots

        for each in profiles:
            if not isinstance(each, Profile):
                raise TypeError(f"merge takes profiles, not a {type(each).__name__}")
        return cls._of(merge_snapshots([each._snapshot() for each in profiles]))

    @property
    def caches(self) -> tuple[CacheProfile, ...]:
        """The caches that were used, in order of first use."""
        return self._snapshot().caches

    @property
    def calls(self) -> int:
        return self._snapshot().calls

    @property
    def hit_rate(self) -> float:
        """The share of all calls that hit; 0.0 if there were none."""
        return self._snapshot().hit_rate

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write the profile in a form that every later release reads."""
        from guardcache.profiling import storage

        storage.write(self._snapshot(), path)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write a report as one file that works offline."""
        from guardcache.profiling import html

        html.write(self._snapshot(), path)

    def __str__(self) -> str:
        from guardcache.profiling import terminal

        return terminal.as_text(self._snapshot())

    def __reduce__(self) -> tuple[Callable[[Snapshot], Profile], tuple[Snapshot]]:
        return Profile._of, (self._snapshot(),)


def snapshot_of(recorded: Profile) -> Snapshot:
    return recorded._snapshot()


@contextlib.contextmanager
def profile(*, workers: bool = False, include: str | Iterable[str] = ()) -> Iterator[Profile]:
    """Record every cache, in every thread, for as long as the block runs.

    With `workers`, that includes the processes which start within the block, at any depth.
    `include` adds the caches of "torch", "jax", "numba", "triton" and "lru_cache", or of "all".
    """
    from guardcache.profiling.others import parse_include
    from guardcache.profiling.session import Session

    if not isinstance(workers, bool):
        raise TypeError(f"workers must be True or False, not {workers!r}")
    session = Session(parse_include(include))
    recorder: Session | ParentSession = session
    if workers:
        from guardcache.profiling.workers import parent

        recorder = parent.ParentSession(session)
    recorder.start()
    try:
        yield Profile(recorder.snapshot)
    finally:
        recorder.stop()
