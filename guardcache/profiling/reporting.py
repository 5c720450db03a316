"""What `explain`, the terminal report and the HTML report say alike."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from guardcache.core.records import Break
from guardcache.profiling.others import KINDS

if TYPE_CHECKING:  # to keep `import guardcache` quick
    from guardcache.profiling.model import CacheProfile, Snapshot

GOOD_RATE = 0.9
FAIR_RATE = 0.5
ENOUGH_CALLS = 10
UNKNOWN = "unknown"

_JIT_NAMES = {"torch": "torch.compile", "jax": "jax.jit", "numba": "Numba", "triton": "Triton"}


def verdict(watched: CacheProfile) -> str:
    """Whether the arguments of a watched function are steady enough to compile it for them."""
    if watched.calls < ENOUGH_CALLS:
        return "too few calls"
    if watched.hit_rate >= GOOD_RATE:
        return "stable"
    for advice in watched.advice:
        if watched.hit_rate_with(advice) >= GOOD_RATE:
            if advice.subjects == ("max_entries",):
                return "stable in a larger cache"
            return f"stable but for {', '.join(advice.subjects)}"
    return "unstable"


def rank_of(cache: CacheProfile) -> tuple[bool, int]:
    """The worst come first. The many cheap misses of an `lru_cache` must not hide a compiler's."""
    return cache.kind == "lru_cache", cache.hits - cache.calls


def hint_on_include(snapshot: Snapshot) -> str | None:
    """What the profile leaves out, if the program used other JITs."""
    if not snapshot.left_out:
        return None
    kinds = ",".join(snapshot.left_out)
    names = " and ".join(_JIT_NAMES.get(kind, kind) for kind in snapshot.left_out)
    return (
        f"The program also compiled with {names}, which this profile leaves out. "
        f"Add `--include {kinds}` (in pytest, `--guardcache-include`), "
        f'or use `profile(include="{kinds}")`.'
    )


def breaks_title(cache: CacheProfile) -> str:
    return "where compiling stopped" if cache.kind in KINDS else "graph breaks"


def plural(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}"


def count_operators(detail: Any) -> int | None:
    """The statements on arrays and tensors in the entry with this detail, if it has a graph."""
    graph = getattr(detail, "graph", None)
    if graph is None:
        return None
    from guardcache.sir import Graph, StatementKind  # only now, to keep `import guardcache` quick

    if not isinstance(graph, Graph):
        return None
    others = StatementKind.PYTHON, StatementKind.SYMBOLIC
    return sum(statement.kind not in others for statement in graph.statements)


def captured(cache: CacheProfile) -> str | None:
    """What the graphs of a `jit` function hold, if the profile knows."""
    if cache.graph_share is None:
        return None
    counts = [entry.operators for entry in cache.entries if entry.operators]
    return f"{plural(sum(counts), 'operator')} in {plural(len(counts), 'graph')}"


def costly_breaks(cache: CacheProfile) -> list[tuple[Break, float | None]]:
    """Each break with the share of the time that ran as plain Python after it, largest first."""
    seconds, total = dict(cache.break_seconds), cache.graph_seconds + cache.plain_seconds
    breaks = sorted(dict.fromkeys(cache.breaks), key=lambda each: -seconds.get(each, 0))
    return [(each, seconds[each] / total if each in seconds and total else None) for each in breaks]


def advice_on_breaks(cache: CacheProfile) -> str | None:
    """What to do about a function whose hits are mostly plain Python."""
    if cache.graph_share is None or cache.graph_share >= FAIR_RATE or not cache.break_seconds:
        return None
    worst, share = costly_breaks(cache)[0]
    return (
        f"Rewrite `{os.path.basename(worst.file)}:{worst.line}`, or move it out of the function: "
        f"its break leads to plain Python for {percent(share or 0)} of the time."
    )
