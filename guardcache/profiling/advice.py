"""The change to make, in words, for each kind of cache."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from guardcache.core.records import CheckFacts, Path
from guardcache.profiling.variation import SIZE

DYNAMIC = "Set `dynamic=True`, so that sizes and numbers become symbolic."


class Evidence(NamedTuple):
    """What is known of the cache that gets the advice."""

    kind: str
    chains: list[tuple[CheckFacts, ...]]
    varying: set[Path]
    specs: dict[str, Any]
    options: tuple[str, ...]


def change_for(subjects: tuple[Path, ...], evidence: Evidence) -> str:
    """A change that makes the `subjects` stop mattering, and nothing else that varies."""
    names = listed(f"`{path.text}`" for path in subjects)
    if evidence.kind == "specialize":
        # Only now, to keep `import guardcache` quick.
        from guardcache.profiling.spec_advice import specialize_steps

        steps = listed(specialize_steps(subjects, evidence))
        return f"If the built code does not depend on {names}, {steps}."
    if evidence.kind == "watched":
        return f"Compile it without specializing on {names}."
    are_sizes = all(SIZE.fullmatch(path.text) for path in subjects)
    if evidence.kind == "jit":
        how = ", for example by padding" if are_sizes else ""
        where = _origin(subjects, evidence.chains)
        return f"Keep {names} the same from call to call{how}{where and f' (guarded for {where})'}."
    step = "give None for the size in" if are_sizes else "leave out"
    guards = "the guard" if len(subjects) == 1 else "the guards"
    return f"If the payloads do not depend on {names}, {step} {guards}."


def _origin(subjects: tuple[Path, ...], chains: list[tuple[CheckFacts, ...]]) -> str:
    """The line behind the last check on the first subject, which is the one that pins it down."""
    for check in (check for chain in reversed(chains) for check in reversed(chain)):
        paths = (path for fact in check.facts for path in fact.paths)
        if check.made_at and any(path.is_within(subjects[0]) for path in paths):
            return os.path.basename(check.made_at)
    return ""


def listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last
