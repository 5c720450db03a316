"""What a cache reports about itself. None of it holds an object of the user's."""

from dataclasses import dataclass
from typing import NamedTuple

from guardcache._support.text import printable

FALLBACK_PREFIX = "runs as plain Python: "  # the detail of a fallback is this, and then its break


@dataclass(frozen=True, slots=True)
class Stats:
    """The counters of one cache. Each call is one of a hit, a miss and a fallback."""

    hits: int
    misses: int
    fallbacks: int
    entries: int
    evictions: int
    invalidations: int
    graphs: int
    breaks: int
    compile_seconds: float

    @property
    def calls(self) -> int:
        return self.hits + self.misses + self.fallbacks

    @property
    def hit_rate(self) -> float:
        """The share of calls that hit; 0.0 before the first call."""
        return self.hits / self.calls if self.calls else 0.0


@dataclass(frozen=True, slots=True)
class Miss:
    """A lookup that found nothing, compared with the entry that came nearest."""

    cause: str
    expression: str | None = None
    expected: str | None = None
    actual: str | None = None
    guard_origin: str | None = None  # the node's `origin`
    guard_made_at: str | None = None  # that, or else the "file:line" that made the node
    called_from: str | None = None
    resumes_at: str | None = None  # the "file:line" after a graph break

    @property
    def difference(self) -> str:
        """What was expected and what came, or the cause if there was nothing to compare with."""
        if self.expression is None:
            return self.cause
        return printable(f"{self.expression}: expected {self.expected}, got {self.actual}")

    def in_full(self) -> str:
        """The difference, with the lines that made the call and the guard."""
        places = {
            "guard from": self.guard_made_at,
            "called from": self.called_from,
            "after the break at": self.resumes_at,
        }
        known = ", ".join(f"{what} {place}" for what, place in places.items() if place)
        return printable(f"{self.difference} ({known})" if known else self.difference)

    def __str__(self) -> str:
        if self.expression is None and self.resumes_at:
            return printable(f"{self.cause} after the break at {self.resumes_at}")
        origin = f" (guard from {self.guard_origin})" if self.guard_origin else ""
        return printable(self.difference + origin)


@dataclass(frozen=True, slots=True)
class Break:
    """A place where capture stopped."""

    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return printable(f"{self.file}:{self.line}: {self.reason}")


@dataclass(frozen=True, slots=True)
class EntryReport:
    """One entry: its guards, and what was compiled for it."""

    guards: tuple[str, ...]
    hits: int
    is_fallback: bool
    sir: str | None
    resumes_at: str | None  # the "file:line" after a graph break


class TimeSplit(NamedTuple):
    """Nanoseconds in graphs, and in plain Python by the text of the break that led there."""

    in_graphs: int
    in_python: dict[str | None, int]

    def since(self, earlier: "TimeSplit") -> "TimeSplit":
        in_python = {text: n - earlier.in_python.get(text, 0) for text, n in self.in_python.items()}
        return TimeSplit(self.in_graphs - earlier.in_graphs, in_python)

    @property
    def graph_seconds(self) -> float:
        return self.in_graphs / 1e9

    @property
    def plain_seconds(self) -> float:
        return sum(self.in_python.values()) / 1e9

    def seconds_after(self, found: Break) -> float:
        return self.in_python.get(f"{found.file}:{found.line}: {found.reason}", 0) / 1e9


class Path(NamedTuple):
    """Something that guards read, such as `config.sizes[0]`, whose root is `config`."""

    text: str
    root: str
    is_global: bool

    def is_within(self, other: "Path") -> bool:
        return self.is_global == other.is_global and is_within(self.text, other.text)


def is_within(inner: str, outer: str) -> bool:
    """Whether the expression `inner` is `outer`, or an attribute or item of it at any depth."""
    return inner == outer or inner.startswith((f"{outer}.", f"{outer}["))


class Fact(NamedTuple):
    """One thing that a check requires. Equal facts have equal numbers."""

    number: int
    paths: tuple[Path, ...]


class CheckFacts(NamedTuple):
    """A check without its guard. The numbers of its facts hold for as long as `refs` are kept."""

    text: str
    made_at: str | None
    facts: tuple[Fact, ...]
    refs: tuple[object, ...]
