"""Looking at one cache: `stats`, `explain`, `clear` and `frozen`."""

import contextlib
import types
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from guardcache._errors import CacheMissError
from guardcache._jit.proxy import Proxy
from guardcache._support.records import loads_older_pickles
from guardcache._support.text import printable
from guardcache.core import CacheView, CodeCache, Dispatcher, SubscriptMethod, cache_of
from guardcache.core.records import Break, EntryReport, Miss, Stats
from guardcache.core.wording import brief, warn_caller
from guardcache.profiling.reporting import count_operators, percent, plural

if TYPE_CHECKING:
    from guardcache._disk import DiskView


@loads_older_pickles
@dataclass(frozen=True, slots=True)
class Explanation:
    """A cache's entries, graph breaks and recent misses. `str()` gives them as text."""

    name: str
    stats: Stats
    entries: tuple[EntryReport, ...]
    breaks: tuple[Break, ...]
    misses: tuple[Miss, ...]
    causes: dict[str, int] = field(default_factory=dict, hash=False)  # of all calls that missed
    # Of a `jit` function: the operators in each graph, and the time of its calls under profiles.
    operators: tuple[int, ...] | None = None
    graph_seconds: float = 0.0
    plain_seconds: float = 0.0
    break_seconds: dict[Break, float] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        counts = self.stats
        yield (
            f"{self.name}: calls {counts.calls}, hits {counts.hits} ({counts.hit_rate:.1%}), "
            f"misses {counts.misses}, fallbacks {counts.fallbacks}"
        )
        if self.operators is not None and counts.calls:
            yield from self._coverage(self.operators)
        for number, entry in enumerate(self.entries):
            kind = ", runs as plain Python" if entry.is_fallback else ""
            kind += f", resumes at {entry.resumes_at}" if entry.resumes_at else ""
            yield from ("", f"entry {number} (used {entry.hits} times{kind})")
            yield from (f"  guard {guard}" for guard in entry.guards)
            if entry.sir is not None:
                lines = [entry.sir] if entry.is_fallback else entry.sir.split("\n")
                yield from (f"  {line}" for line in lines)
        if self.breaks:
            yield from ("", "breaks")
        for each in self.breaks:
            share = self._share(self.break_seconds.get(each, 0))
            yield f"  {each}" + (f" ({share} of the time)" if share else "")
        if self.misses:
            yield from ("", "recent misses")
        for cause in dict.fromkeys([*self.causes, *(miss.cause for miss in self.misses)]):
            yield f"  {cause}: {self.causes.get(cause, 0)} in all"
            told = Counter(miss.in_full() for miss in self.misses if miss.cause == cause)
            for text, count in told.items():
                yield f"    {text}" + (f", {count} times" if count > 1 else "")

    def _coverage(self, operators: tuple[int, ...]) -> Iterator[str]:
        held = f"captured {plural(sum(operators), 'operator')} in {plural(len(operators), 'graph')}"
        if not self.breaks:
            yield f"{held}, with no break"
            return
        yield f"{held}; plain Python takes over at {plural(len(self.breaks), 'break')}"
        if plain := self._share(self.plain_seconds):
            in_graphs = self._share(self.graph_seconds) or "none"
            yield f"when profiled, {in_graphs} of the time ran in graphs, {plain} as plain Python"
        else:
            yield "call it under guardcache.profile() to measure the time in graphs and in Python"

    def _share(self, seconds: float) -> str | None:
        return percent(seconds / (self.graph_seconds + self.plain_seconds)) if seconds else None


def stats(f: object) -> Stats:
    """The counters of a decorated function or a cache."""
    return view_of(f).stats()


def explain(f: object) -> Explanation:
    """What a decorated function or a cache holds, and why its recent calls missed."""
    cache = view_of(f)
    journal = cache.journal
    name = getattr(f, "__qualname__", journal.owner.name)
    breaks, misses = journal.recent_breaks(), journal.recent_misses()
    causes = {cause: n for cause, n in Counter(journal.causes.copy()).most_common() if n > 0}
    told = Explanation(name, cache.stats(), cache.reports(), breaks, misses, causes)
    if journal.owner.kind != "jit" or not isinstance(cache, CacheView):
        return told
    split = journal.time_split()
    return replace(
        told,
        operators=tuple(filter(None, map(count_operators, cache.details()))),
        graph_seconds=split.graph_seconds,
        plain_seconds=split.plain_seconds,
        break_seconds={each: n for each in breaks if (n := split.seconds_after(each))},
    )


def clear(f: object) -> None:
    """Drop the entries and the counters of a decorated function or a cache."""
    view_of(f).clear()


@contextlib.contextmanager
def frozen(
    f: object, action: Literal["raise", "warn"] | Callable[[Miss], object] = "raise"
) -> Iterator[None]:
    """Within the block, a miss in any thread raises `CacheMissError` and compiles nothing.

    With `action="warn"` it warns, and a callable gets the miss. The call then compiles as usual.
    """
    cache = view_of(f)
    if not callable(action) and not (isinstance(action, str) and action in ("raise", "warn")):
        error = ValueError if isinstance(action, str) else TypeError
        raise error(f'action must be "raise", "warn" or a callable, not {brief(action)}')

    def act(name: str, miss: Miss) -> None:
        message = f"{name} is frozen, and no entry matches: {miss}"
        if callable(action):
            action(miss)
        elif action == "warn":
            warn_caller(message)
        else:
            raise CacheMissError(message)

    cache.freeze(act)
    try:
        yield
    finally:
        cache.thaw(act)


def view_of(f: object) -> "CacheView | DiskView":
    owner = f.__func__ if isinstance(f, types.MethodType | SubscriptMethod | Proxy) else f
    if isinstance(owner, Dispatcher):
        return CacheView(cache_of(owner))
    if isinstance(owner, CodeCache):
        return CacheView(owner)
    from guardcache._disk import DiskCache, DiskView  # loaded on first use

    if isinstance(owner, DiskCache):
        return DiskView(owner)
    raise TypeError(
        "f must be a DiskCache, a function decorated by guardcache or a CodeCache, "
        f"not {type(f).__name__}"
    )
