"""What a profile holds. It is all plain data, and no object of the user's."""

from dataclasses import dataclass
from typing import Literal

from guardcache._support.records import loads_older_pickles
from guardcache.core.records import Break, Miss, is_within

Kind = Literal[
    "jit", "specialize", "cache", "watched", "torch", "jax", "numba", "triton", "lru_cache"
]

# The most rows of each kind that a profile keeps, however long it runs or often it is merged.
MAX_CACHES = 2048
MAX_PERIODS = 128
MAX_CAUSES = 64
MAX_GUARDS = 1024
MAX_ENTRIES = 256
MAX_BREAKS = 64
MAX_ADVICE = 24

SHORTEST_PERIOD = 2.0**-10


def limit_name(kind: str) -> str:
    """What the limit on entries is called in a cache of this kind."""
    return "maxsize" if kind == "lru_cache" else "max_entries"


@dataclass(frozen=True, slots=True)
class Timeline:
    """Hits, misses and fallbacks in periods of equal length, from the start of the profile."""

    period_seconds: float = SHORTEST_PERIOD  # times a power of two
    counts: tuple[tuple[int, int, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Cause:
    """The misses with one cause and one expression. `example` is the latest of them."""

    count: int
    example: Miss


@dataclass(frozen=True, slots=True)
class GuardProfile:
    """One check. `seconds` is what it takes when nothing is skipped, or None if never timed."""

    text: str
    origin: str | None = None
    passes: int = 0  # the hits of the entries that have it
    failures: int = 0  # the misses that were blamed on it
    seconds: float | None = None


@loads_older_pickles
@dataclass(frozen=True, slots=True)
class EntryProfile:
    """One chain of guards, over all the times that it had an entry."""

    guards: tuple[str, ...]  # in order; each is the `text` of a GuardProfile
    hits: int = 0
    compilations: int = 0
    is_fallback: bool = False
    sir: str | None = None
    resumes_at: str | None = None  # the "file:line" after a graph break
    operators: int | None = None  # on arrays and tensors, if it has a graph


@dataclass(frozen=True, slots=True)
class Advice:
    """A change to the program, and how many of the recorded misses it would turn into hits.

    `subjects` are the arguments, sizes or globals that would stop mattering, or a setting such as
    "max_entries". `change` is a sentence, with code in backticks.
    """

    subjects: tuple[str, ...]
    change: str
    gained_hits: int

    def _worth(self) -> float:
        """A setting is easier to change than code, so it comes first unless it gains far less."""
        return self.gained_hits * (1.25 if self.change.startswith("Set `") else 1)

    def _makes_needless(self, other: "Advice") -> bool:
        """Whether this changes only a part of what `other` does, and gains about as much."""
        is_part = all(any(is_within(a, b) for b in other.subjects) for a in self.subjects)
        gains_as_much = self.gained_hits >= 0.98 * other.gained_hits
        return is_part and gains_as_much and self.subjects != other.subjects


@loads_older_pickles
@dataclass(frozen=True, slots=True, kw_only=True)
class CacheProfile:
    """What one cache did while the profile ran, or the sum of several that were merged."""

    name: str
    kind: Kind
    file: str
    line: int
    source: str | None = None  # the text of the function, which starts at `line`
    max_entries: int | None = None
    instances: int = 1

    hits: int = 0
    misses: int = 0
    fallbacks: int = 0
    # These three are None where another library's cache does not tell.
    evictions: int | None = 0
    invalidations: int | None = 0
    lookup_seconds: float | None = 0.0
    compile_seconds: float = 0.0
    fallback_seconds: float = 0.0

    timeline: Timeline = Timeline()
    causes: tuple[Cause, ...] = ()  # the commonest first
    guards: tuple[GuardProfile, ...] = ()  # those that fail most first, then those that cost most
    entries: tuple[EntryProfile, ...] = ()  # the most used first
    breaks: tuple[Break, ...] = ()
    # (max_entries, hits) wherever the hits change, from 1 up. It is empty if nothing was replayed.
    capacities: tuple[tuple[int, int], ...] = ()
    what_ifs: tuple[Advice, ...] = ()  # the best first; none is about `max_entries`

    # Of a `jit` function. Neither has its lookups and compilations, or other decorated functions.
    graph_seconds: float = 0.0
    plain_seconds: float = 0.0
    break_seconds: tuple[tuple[Break, float], ...] = ()  # the parts of `plain_seconds`

    @property
    def calls(self) -> int:
        return self.hits + self.misses + self.fallbacks

    @property
    def hit_rate(self) -> float:
        """The share of calls that hit; 0.0 before the first call."""
        return self._share(self.hits)

    @property
    def graph_share(self) -> float | None:
        """The share of the running time that was spent in graphs; None if it was not measured."""
        total = self.graph_seconds + self.plain_seconds
        return self.graph_seconds / total if total else None

    @property
    def advice(self) -> tuple[Advice, ...]:
        """The changes that would spare at least two misses and a twentieth of all, best first."""
        enough = max(2, (self.calls - self.hits) / 20)
        needed = [a for a in self.what_ifs if not any(b._makes_needless(a) for b in self.what_ifs)]
        worthwhile = [a for a in (*needed, *self._more_entries()) if a.gained_hits >= enough]
        return tuple(sorted(worthwhile, key=Advice._worth, reverse=True))

    def hit_rate_at(self, max_entries: int | None) -> float:
        """The hit rate that the same calls would have had with that limit."""
        if max_entries is not None and max_entries < 1:
            raise ValueError(f"max_entries must be at least 1, or None, not {max_entries}")
        reached = [n for size, n in self.capacities if max_entries is None or size <= max_entries]
        return self._share(reached[-1] if reached else self.hits)

    def hit_rate_with(self, advice: Advice) -> float:
        """The hit rate that the same calls would have had after following `advice`."""
        return self._share(self.hits + advice.gained_hits)

    def hit_rate_ignoring(self, subject: str) -> float:
        """The hit rate if one argument, size or global, spelled as in the code, did not matter."""
        covered = (a for a in self.what_ifs if all(is_within(s, subject) for s in a.subjects))
        return self._share(self.hits + max((a.gained_hits for a in covered), default=0))

    def _more_entries(self) -> list[Advice]:
        best = self.capacities[-1][1] - self.hits if self.capacities else 0
        if best <= 0:
            return []
        # The last few hits can need a far larger cache than all the others.
        size, hits = next(step for step in self.capacities if step[1] - self.hits >= 0.95 * best)
        name = limit_name(self.kind)
        return [Advice((name,), f"Set `{name}={size}`.", hits - self.hits)]

    def _share(self, hits: int) -> float:
        return hits / self.calls if self.calls else 0.0


@loads_older_pickles
@dataclass(frozen=True, slots=True)
class Snapshot:
    """The whole of a profile at one moment."""

    caches: tuple[CacheProfile, ...] = ()  # those that were used, in order of first use
    seconds: float = 0.0  # how long it ran; once merged, the longest of the parts
    processes: int = 1
    left_out: tuple[str, ...] = ()  # the kinds of other JITs that compiled, and were not included

    @property
    def calls(self) -> int:
        return sum(cache.calls for cache in self.caches)

    @property
    def hit_rate(self) -> float:
        """The share of calls that hit; 0.0 if there were none."""
        return sum(cache.hits for cache in self.caches) / self.calls if self.calls else 0.0

    @property
    def graph_share(self) -> float | None:
        """As for one cache, over all `jit` functions."""
        total = sum(cache.graph_seconds + cache.plain_seconds for cache in self.caches)
        return sum(cache.graph_seconds for cache in self.caches) / total if total else None
