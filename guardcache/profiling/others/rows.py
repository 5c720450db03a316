"""The row of another library's function in one profile. It is replayed like one of our own."""

import dataclasses
import re
from collections.abc import Hashable, Sequence

from guardcache.core.history.journal import Owner
from guardcache.core.records import CheckFacts, Fact, Miss, Path
from guardcache.profiling.advice import Evidence
from guardcache.profiling.call_class import Description, TrackedClass
from guardcache.profiling.model import Advice, CacheProfile
from guardcache.profiling.others.traits import Remedy, Traits, keep
from guardcache.profiling.replay import MissedCall
from guardcache.profiling.tracking import Tracker, TrackingObserver, exclusive

HIT, MISS, FALLBACK = range(3)

_MAX_PARTS = 256
_MAX_PATHS = 4096


class Row(Tracker):
    """It stands for all the wrappers of one function in the source."""

    def __init__(self, started: int, owner: Owner, max_entries: int | None) -> None:
        super().__init__(started, owner, max_entries)
        self.wrappers = 0
        self._remedies: dict[str, Remedy] = {}

    @exclusive
    def knew(self, entry: Traits, part: Hashable = None) -> None:
        """The cache had this entry before the profile saw it."""
        self.replay.add([self._class_of(entry, part)])

    @exclusive
    def holds(self, entries: list[Traits], part: Hashable) -> None:
        """These are all the entries that a part has now."""
        if part not in self.observers:
            for entry in entries:
                self.knew(entry, part)
        elif not entries and part is not None and part == next(iter(self.observers)):
            self.replay.restart()  # the program has emptied the cache

    @exclusive
    def missed(self, miss: Miss, parts: Sequence[tuple[Hashable, Traits | None]]) -> None:
        """A call did not hit. Each part that missed has the entry that it needs, if known."""
        self.count_cause(miss, 1)
        for number, (part, entry) in enumerate(parts):
            served = None if entry is None else self._class_of(entry, part)
            widened = None if served is None else served.widened
            self.replay.add([], MissedCall(number == 0, None, served, widened))

    def widened(self, entry: Traits) -> int | None:
        """The class of the entry after the change that `widening` describes, if there is one."""
        return None

    def _class_of(self, entry: Traits, part: Hashable) -> TrackedClass:
        facts = []
        for text, trait in entry.items():
            paths: tuple[Path, ...] = ()
            if trait.remedy is not None:
                path = text.partition("#")[0]  # several traits can be about one path
                paths = (Path(path, re.split(r"[.\[]", path)[0], trait.is_global),)
                if len(self._remedies) < _MAX_PATHS or path in self._remedies:
                    self._remedies[path] = trait.remedy
            facts.append(Fact(hash((text, repr(trait.compared))), paths))
        if part not in self.observers and len(self.observers) >= _MAX_PARTS:
            part = None
        if part not in self.observers:
            self.observers[part] = TrackingObserver(self, False, None)
        observer = self.observers[part]
        checks = (CheckFacts("", None, tuple(facts), ()),)
        found = observer.classify(hash(frozenset(facts)), checks, False)
        if (fingerprint := self.widened(entry)) is not None:
            found.widened = Description(fingerprint, (), False)
        observer.note_use(found)
        return found

    def remedy_for(self, path: str) -> Remedy:
        return self._remedies.get(path, keep)

    def change_for(self, subjects: tuple[Path, ...], evidence: Evidence) -> str:
        by_remedy: dict[Remedy, list[str]] = {}
        for path in subjects:
            by_remedy.setdefault(self.remedy_for(path.text), []).append(path.text)
        steps = "; ".join(remedy(paths, self.owner) for remedy, paths in by_remedy.items())
        return f"{steps[0].upper()}{steps[1:]}."

    def revise(self, row: CacheProfile) -> CacheProfile:
        """No library tells how long its lookups take, which entry a call hits, or what it drops."""
        best: dict[str, Advice] = {}
        for each in row.what_ifs:  # one setting can free several things, and then frees them all
            best.setdefault(each.change, each)
        return dataclasses.replace(
            row,
            what_ifs=tuple(best.values()),
            instances=max(self.wrappers, 1),
            lookup_seconds=None,
            evictions=None,
            invalidations=None,
            entries=(),
            guards=(),
            capacities=(),
        )
