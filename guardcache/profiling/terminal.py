"""A profile as a report for a terminal: a table, and then why each cache missed."""

import io
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from guardcache._support.text import printable
from guardcache.profiling.model import CacheProfile, Cause, GuardProfile, Snapshot
from guardcache.profiling.others import KINDS
from guardcache.profiling.reporting import (
    ENOUGH_CALLS,
    FAIR_RATE,
    GOOD_RATE,
    UNKNOWN,
    advice_on_breaks,
    breaks_title,
    captured,
    costly_breaks,
    hint_on_include,
    percent,
    plural,
    rank_of,
    verdict,
)

# The report stays a few screens long. The HTML and the JSON have the rest.
_MAX_ROWS = 30
_MAX_DETAILED = 8
_MAX_CAUSES = 5
_MAX_ITEMS = 3
_MAX_CHARACTERS = 400

_WIDTH, _MIN_WIDTH = 100, 72

_Columns = dict[str, Callable[[CacheProfile], str | Text]]

_WATCHED_COLUMNS: _Columns = {
    "calls": lambda cache: _count(cache.calls),
    "would\nhit": lambda cache: _rate(cache.hit_rate),
    "would\ncompile": lambda cache: _count(cache.misses),
    "arguments": lambda cache: _text(verdict(cache)),
}


def as_text(snapshot: Snapshot, width: int = _WIDTH) -> str:
    """The report without colour."""
    return _render(snapshot, Console(file=io.StringIO(), width=width, color_system=None))


def show(snapshot: Snapshot, file: TextIO) -> None:
    """Write the report to `file`; on a terminal, in colour and at its width."""
    console = Console(file=file, force_jupyter=False)
    console.width = max(console.width, _MIN_WIDTH) if console.is_terminal else _WIDTH
    text = _render(snapshot, console).encode(console.encoding, "backslashreplace")
    file.write(text.decode(console.encoding) + "\n")
    file.flush()


def _render(snapshot: Snapshot, console: Console) -> str:
    with console.capture() as captured:
        for part in _parts(snapshot):
            console.print(part)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _parts(snapshot: Snapshot) -> Iterator[RenderableType]:
    real = [cache for cache in snapshot.caches if cache.kind != "watched"]
    real.sort(key=lambda cache: (*rank_of(cache), -cache.calls))
    watched = [cache for cache in snapshot.caches if cache.kind == "watched"]
    watched.sort(key=lambda cache: -cache.calls)

    yield _headline(snapshot, real)
    if hint := hint_on_include(snapshot):
        yield _text(hint, "yellow")
    if real:
        yield from _table(real, "function", _cache_columns(real))
        for cache in real[:_MAX_DETAILED]:
            yield from _details(cache)
    if watched:
        yield from _table(watched, "watched function", _WATCHED_COLUMNS)
        unsteady = [c for c in watched if c.calls >= ENOUGH_CALLS and c.hit_rate < GOOD_RATE]
        for cache in unsteady[:_MAX_DETAILED]:
            yield from _details(cache)


def _headline(snapshot: Snapshot, real: Sequence[CacheProfile]) -> Text:
    hits, calls = sum(cache.hits for cache in real), sum(cache.calls for cache in real)
    span = f" in {_duration(snapshot.seconds)}" if snapshot.seconds else ""
    span += f", over {snapshot.processes:,} processes" if snapshot.processes > 1 else ""
    title = ("guardcache: ", "bold")
    if not calls:
        return Text.assemble(title, f"no decorated function or CodeCache was called{span}")
    headline = Text.assemble(title, _rate(hits / calls), f" of {plural(calls, 'call')} hit{span}")
    if (share := snapshot.graph_share) is not None and share < 1:
        headline += Text.assemble("; jit ran ", _rate(share), " of its time in graphs")
    return headline


def _cache_columns(caches: Sequence[CacheProfile]) -> _Columns:
    columns: _Columns = {
        "kind": lambda cache: cache.kind,
        "calls": lambda cache: _count(cache.calls),
        "hit\nrate": lambda cache: _rate(cache.hit_rate),
        "time in\ngraphs": lambda c: "-" if c.graph_share is None else _rate(c.graph_share),
        "misses": lambda cache: _count(cache.misses),
        "fallbacks": lambda cache: _count(cache.fallbacks),
        "lookup\ntime": lambda cache: _duration(cache.lookup_seconds),
        "compile\ntime": lambda cache: _duration(cache.compile_seconds),
        "fallback\ntime": lambda cache: _duration(cache.fallback_seconds),
    }
    if not any(cache.kind in KINDS for cache in caches):
        del columns["kind"]
    if all(cache.lookup_seconds is None for cache in caches):
        del columns["lookup\ntime"]
    if not any(cache.fallbacks or cache.fallback_seconds for cache in caches):
        del columns["fallbacks"], columns["fallback\ntime"]
    if not any(cache.plain_seconds for cache in caches):
        del columns["time in\ngraphs"]
    return columns


def _table(
    caches: Sequence[CacheProfile], title: str, columns: _Columns
) -> Iterator[RenderableType]:
    table = Table(Column(title, overflow="fold"), box=None, pad_edge=False)
    for header in columns:
        if header in ("arguments", "kind"):
            table.add_column(header, overflow="fold")
        else:
            table.add_column(header, justify="right", no_wrap=True)
    names = Counter(cache.name for cache in caches)
    for cache in caches[:_MAX_ROWS]:
        name = _text(cache.name)
        if names[cache.name] > 1:
            name += _text(f" {os.path.basename(cache.file)}:{cache.line}", "dim")
        table.add_row(name, *(cell(cache) for cell in columns.values()))
    yield Text()
    yield table
    if rest := caches[_MAX_ROWS:]:
        calls = plural(sum(cache.calls for cache in rest), "call")
        yield Text(f"and {len(rest):,} more, with {calls}; --html and --json have them", "dim")


def _details(cache: CacheProfile) -> Iterator[RenderableType]:
    sections: dict[str, Sequence[tuple[str | Text, Text]]] = {
        "causes of misses": list(_causes(cache.causes)),
        "where the time went": list(_time_split(cache)),
        breaks_title(cache): list(_breaks(cache)),
        "guards that fail most": list(_failing(cache.guards)),
        "guards that cost most": list(_costly(cache.guards)),
        "advice, with the hit rate that it would give": list(_advice(cache)),
    }
    if cache.kind == "watched":  # these guards are ours, and no part of the program
        del sections["guards that fail most"], sections["guards that cost most"]
    if not any(sections.values()):
        return
    facts = [cache.kind, _place(f"{cache.file}:{cache.line}")]
    facts += [plural(cache.evictions, "eviction")] if cache.evictions else []
    yield Text()
    yield Text.assemble(_text(cache.name, "bold"), _text(f" ({', '.join(facts)})"))
    for title, rows in sections.items():
        if rows:
            grid = Table.grid(
                Column(justify="right", no_wrap=True, min_width=7),
                Column(overflow="fold"),
                padding=(0, 2),
            )
            for row in rows:
                grid.add_row(*row)
            yield Text(f"  {title}", "cyan")
            yield Padding(grid, (0, 0, 0, 2), expand=False)


def _causes(causes: Sequence[Cause]) -> Iterator[tuple[str, Text]]:
    for cause in causes[:_MAX_CAUSES]:
        miss = cause.example
        difference = f": {miss.difference}" if miss.expression is not None else ""
        yield _count(cause.count), _text(miss.cause, "yellow") + _text(difference)
        places = {
            "after the break at": miss.resumes_at,
            "called from": miss.called_from,
            "guard from": miss.guard_made_at or miss.guard_origin,
        }
        for label, place in places.items():
            if place:
                yield "", _text(f"{label} {_place(place)}", "dim")
    if rest := causes[_MAX_CAUSES:]:
        yield _count(sum(c.count for c in rest)), Text(plural(len(rest), "other cause"), "dim")


def _time_split(cache: CacheProfile) -> Iterator[tuple[str, Text]]:
    if cache.plain_seconds:
        yield _duration(cache.graph_seconds), Text(f"in graphs: {captured(cache)}")
        yield _duration(cache.plain_seconds), Text("as plain Python")
    if advice := advice_on_breaks(cache):
        yield "", _text(advice, "yellow")


def _breaks(cache: CacheProfile) -> Iterator[tuple[str, Text]]:
    for stop, share in costly_breaks(cache)[:_MAX_ITEMS]:
        text = f"{_place(f'{stop.file}:{stop.line}')}: {stop.reason}"
        yield "" if share is None else percent(share), _text(text)
    if rest := cache.breaks[_MAX_ITEMS:]:
        yield "", Text(f"and {len(rest):,} more", "dim")


def _failing(guards: Sequence[GuardProfile]) -> Iterator[tuple[str, Text]]:
    # A size that keeps changing fails many guards once each, which its cause says better.
    failing = sorted((guard for guard in guards if guard.failures > 1), key=lambda g: -g.failures)
    for guard in failing[:_MAX_ITEMS]:
        yield _count(guard.failures), _guard(guard)


def _costly(guards: Sequence[GuardProfile]) -> Iterator[tuple[str, Text]]:
    timed = [(guard.seconds, guard) for guard in guards if guard.seconds]
    timed.sort(key=lambda pair: -pair[0] * (pair[1].passes + pair[1].failures))
    for seconds, guard in timed[:_MAX_ITEMS]:
        times = plural(guard.passes + guard.failures, "time")
        yield _duration(seconds), _guard(guard) + Text(f", {times}", "dim")


def _guard(guard: GuardProfile) -> Text:
    return _text(guard.text) + _text(f" ({_place(guard.origin)})" if guard.origin else "", "dim")


def _advice(cache: CacheProfile) -> Iterator[tuple[Text, Text]]:
    for advice in cache.advice[:_MAX_ITEMS]:
        change = _text(advice.change)
        change.highlight_regex("`[^`]*`", "bold")
        yield _rate(cache.hit_rate_with(advice)), change


def _text(text: str, style: str = "") -> Text:
    """The user's text. rich looks for markup and emoji codes in a str, but not in a Text."""
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}...{text[-_MAX_CHARACTERS // 2 :]}"
    return Text.assemble((printable(text), style))


def _place(place: str) -> str:
    """A "file:line", which is shorter if the file is under the working directory."""
    try:
        return place.removeprefix(os.getcwd() + os.sep)
    except OSError:  # it was removed
        return place


def _rate(rate: float) -> Text:
    colour = "green" if rate >= GOOD_RATE else "yellow" if rate >= FAIR_RATE else "red"
    return Text.assemble((f"{rate if rate >= 1 else min(rate, 0.999):.1%}", colour))


def _count(count: int) -> str:
    """At most seven characters, so that the table fits a terminal."""
    if count < 10**6:
        return f"{count:,}"
    for unit, size in (("M", 10**6), ("G", 10**9), ("T", 10**12)):
        if count < 1000 * size:
            return f"{count / size:.1f}{unit}"
    return f"{count:.1e}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if not seconds:
        return "-"
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("s", 1)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 60:.0f} min"
