"""Replaying the calls of one cache as if something that its guards read did not matter.

Ignoring something only merges classes, so a hit stays a hit. Between two misses, then, all that
counts is the order in which classes were last used, and that is all the log holds. It is replayed
in batches, each of which may show something new to vary.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from guardcache.core.records import Fact, Path
from guardcache.profiling.call_class import Description, TrackedClass
from guardcache.profiling.model import MAX_ADVICE
from guardcache.profiling.variation import candidates

_BATCH = 2048


@dataclass(slots=True)
class MissedCall:
    """A lookup that missed. Later parts of a call that has already missed do not start one."""

    starts_call: bool
    blamed: Fact | None
    served: TrackedClass | None = None  # None if it got no entry
    widened: Description | None = None


class Scenario:
    """A simulated cache to which the `ignored` paths do not matter. Advice names the `subjects`."""

    def __init__(self, limit: int, ignored: frozenset[Path], subjects: tuple[Path, ...]) -> None:
        self.ignored, self.subjects = ignored, subjects
        self.gained_hits = 0
        self._limit = limit
        self._call_hits = False
        # A class stays with its key, whose numbers would otherwise lose their meaning.
        self._entries = defaultdict[object, OrderedDict[Hashable, Any]](OrderedDict)

    def classes(self) -> list[TrackedClass]:
        return [each for entries in self._entries.values() for each in entries.values()]

    def start_from(self, other: "Scenario") -> None:
        self.run(other.classes())
        self.gained_hits = other.gained_hits

    def empty(self) -> None:
        self._entries.clear()

    def run(self, log: Iterable[TrackedClass | MissedCall]) -> None:
        keys: dict[TrackedClass, Hashable] = {}
        for event in log:
            if not isinstance(event, MissedCall):
                if event not in keys:
                    keys[event] = self._key(event)
                self._use(event.observer, keys[event], event)
                continue
            hits = self._would_hit(event)
            if event.starts_call:
                self._call_hits = hits
                self.gained_hits += hits
            elif self._call_hits and not hits:
                self._call_hits = False
                self.gained_hits -= 1

    def _would_hit(self, call: MissedCall) -> bool:
        served = call.served
        if served is None:  # all that is known is the first check that it failed
            return call.blamed is not None and self._ignores(call.blamed)
        is_there = self._use(served.observer, self._key(served), served)
        return is_there and not (served.is_fallback and served.observer.is_whole)

    def _key(self, served: TrackedClass) -> Hashable:
        return frozenset([fact.number for fact in served.differences if not self._ignores(fact)])

    def _ignores(self, fact: Fact) -> bool:
        return any(path.is_within(ignored) for path in fact.paths for ignored in self.ignored)

    def _use(self, observer: object, key: Hashable, kept: object) -> bool:
        """Whether the entry was there."""
        entries = self._entries[observer]
        if key in entries:
            entries.move_to_end(key)
            return True
        entries[key] = kept
        if len(entries) > self._limit:
            entries.popitem(last=False)
        return False


class DynamicScenario(Scenario):
    """`jit(dynamic=True)`, for a function that has `dynamic=False`."""

    def _would_hit(self, call: MissedCall) -> bool:
        if call.widened is None:
            return super()._would_hit(call)
        observer = call.served.observer if call.served else None
        is_there = self._use(observer, call.widened.fingerprint, call.widened)
        return is_there and not call.widened.is_fallback

    def _key(self, served: TrackedClass) -> Hashable:
        return (served.widened or served).fingerprint


class Replay:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._log: list[TrackedClass | MissedCall] = []
        self._actual = Scenario(limit, frozenset(), ())
        self.dynamic: DynamicScenario | None = None
        self.scenarios: dict[frozenset[Path], Scenario] = {}

    def add(self, used: list[TrackedClass], call: MissedCall | None = None) -> None:
        if call is not None and len(self._log) >= _BATCH:
            self.run_log()
        self._log += used if call is None else [*used, call]

    def restart(self) -> None:
        """The cache was emptied, and so would every other have been."""
        self.run_log()
        for scenario in self._all():
            scenario.empty()

    def run_log(self) -> None:
        log, self._log = self._log, []
        missed = [event for event in log if isinstance(event, MissedCall)]
        if missed:
            self._start_scenarios(log, missed)
        for scenario in self._all():
            scenario.run(log)

    def gain_of(self, scenario: Scenario) -> int:
        """Even unchanged, a simulated cache hits where threads really missed together."""
        return scenario.gained_hits - self._actual.gained_hits

    def _all(self) -> list[Scenario]:
        return [self._actual, *self.scenarios.values(), *filter(None, [self.dynamic])]

    def _start_scenarios(
        self, log: list[TrackedClass | MissedCall], missed: list[MissedCall]
    ) -> None:
        """What begins to vary now made no difference so far, so they start as the actual one is."""
        present = self._actual.classes()
        if self.dynamic is None and any(call.widened for call in missed):
            self.dynamic = DynamicScenario(self._limit, frozenset(), ())
            self.dynamic.start_from(self._actual)
        logged = (event.served if isinstance(event, MissedCall) else event for event in log)
        classes = [each for each in dict.fromkeys([*present, *logged]) if each is not None]
        blamed = [call.blamed for call in missed if call.blamed and call.served is None]
        wanted = dict(candidates(classes, blamed))
        for ignored, scenario in list(self.scenarios.items()):
            if self.gain_of(scenario) <= 0 and ignored not in wanted:
                del self.scenarios[ignored]
        for ignored, subjects in wanted.items():
            if ignored not in self.scenarios and len(self.scenarios) < MAX_ADVICE - 1:
                self.scenarios[ignored] = Scenario(self._limit, ignored, subjects)
                self.scenarios[ignored].start_from(self._actual)
