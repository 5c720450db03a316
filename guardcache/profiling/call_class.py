"""A class of calls: those that one chain of guards serves."""

from typing import NamedTuple

from guardcache.core.history.recorder import CallClass, Observer
from guardcache.core.records import CheckFacts, Fact
from guardcache.profiling.model import MAX_ENTRIES
from guardcache.profiling.reporting import count_operators

_MIN_HITS = 64  # from which a class keeps its SIR, however many others have


class Description(NamedTuple):
    """A chain, as a profile is told of it."""

    fingerprint: int
    checks: tuple[CheckFacts, ...]
    is_fallback: bool


class TrackedClass(CallClass):
    """Classes share most of their facts, so each keeps only its `differences` from a first one."""

    __slots__ = (
        "checks", "compilations", "differences", "fingerprint", "first", "operators", "seconds",
        "sir", "widened",
    )  # fmt: skip

    def __init__(self, observer: Observer, fingerprint: int) -> None:
        self.fingerprint = fingerprint
        self.checks: tuple[CheckFacts, ...] = ()  # none until it is described
        self.first: TrackedClass | None = None
        self.differences: tuple[Fact, ...] = ()
        self.compilations = 0
        self.seconds: list[float] = []  # the least that each check has taken
        self.sir: str | None = None
        self.operators: int | None = None
        self.widened: Description | None = None  # its chain under `jit(dynamic=True)`

    def describe(
        self, checks: tuple[CheckFacts, ...], is_fallback: bool, first: "TrackedClass | None"
    ) -> None:
        self.checks, self.is_fallback, self.first = checks, is_fallback, first
        self.differences = tuple(self.facts() ^ first.facts()) if first else ()

    def facts(self) -> set[Fact]:
        return {fact for check in self.checks for fact in check.facts}

    def sampled(self, seconds: list[float], detail: object) -> None:
        """Called on some of its hits."""
        if len(seconds) >= len(self.seconds):
            self.seconds = [*map(min, seconds, self.seconds), *seconds[len(self.seconds) :]]
        self.keep_sir(detail)

    def keep_sir(self, detail: object) -> None:
        if self.operators is None:
            self.operators = count_operators(detail)
        tracker = self.observer.recorder
        has_room = tracker.sirs_kept < MAX_ENTRIES or self.hits >= _MIN_HITS
        if detail is not None and self.sir is None and has_room:
            tracker.sirs_kept += 1
            self.sir = str(detail)
