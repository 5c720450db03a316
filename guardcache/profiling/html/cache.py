"""The part of the report that is about one cache."""

from collections.abc import Mapping, Sequence

from guardcache.profiling.html import graphs, guard_tree, plots
from guardcache.profiling.html.markup import Content, Markup, tag, with_code
from guardcache.profiling.html.widgets import (
    bar,
    duration,
    figures,
    key,
    number_cell,
    panel,
    place,
    share_of,
    side_by_side,
    table,
)
from guardcache.profiling.model import CacheProfile, GuardProfile
from guardcache.profiling.others import KINDS
from guardcache.profiling.reporting import (
    UNKNOWN,
    advice_on_breaks,
    breaks_title,
    captured,
    costly_breaks,
    percent,
    plural,
    verdict,
)

OPEN_SECTIONS = 5
EAGER_SECTIONS = 50
TOP_GUARDS = 8
LAST_CHOICES = 3

WATCHED = (
    "A watched function is not decorated, and nothing was compiled for it. Its hit rate says how "
    "stable the classes of its arguments are: how often a cache would have hit."
)


def rate(cache: CacheProfile) -> Markup:
    outcomes = (("hit", cache.hits), ("miss", cache.misses), ("fallback", cache.fallbacks))
    shares = ((kind, share_of(count, cache.calls)) for kind, count in outcomes)
    return tag("span.rate", percent(cache.hit_rate) if cache.calls else "no calls", bar(*shares))


def kind_of(cache: CacheProfile) -> Content:
    stability = tag("span.note", " ", verdict(cache)) if cache.kind == "watched" else None
    return tag("span", tag("span.chip", cache.kind), stability)


def section(cache: CacheProfile, rank: int) -> Markup:
    is_watched = cache.kind == "watched"
    what = "Stability" if is_watched else "Hit rate"
    runs = list(guard_tree.runs_of(cache.entries))
    heading = tag(
        "summary",
        tag("h2", tag("code", cache.name)),
        kind_of(cache),
        tag("span.place", f"{cache.file}:{cache.line}"),
        rate(cache),
    )
    body = tag(
        "div.body",
        tag("p.note", WATCHED) if is_watched else None,
        _counters(cache),
        _advice(cache),
        _time_split(cache),
        side_by_side(
            panel(f"{what} over time", plots.over_time(cache.timeline)),
            panel(f"{what} against capacity", plots.against_capacity(cache))
            if cache.capacities or cache.kind not in KINDS
            else None,
        ),
        None if is_watched else _time(cache),
        _causes(cache),
        _breaks(cache),
        None if is_watched else side_by_side(_failing(cache.guards), _costly(cache.guards)),
        side_by_side(_tree(cache, runs), _entries(cache, guard_tree.choices_of(runs))),
        graphs.source_and_graphs(cache),
    )
    if rank > EAGER_SECTIONS:
        body = tag("noscript", body)  # mere text to the parser, until the script needs it
    return tag("details.card.cache", heading, body, id=anchor(rank), open=rank <= OPEN_SECTIONS)


def anchor(rank: int) -> str:
    return f"cache-{rank}"


def _counters(cache: CacheProfile) -> Markup:
    counts = {
        "Calls": cache.calls,
        "Hits": cache.hits,
        "Misses": cache.misses,
        "Fallbacks": cache.fallbacks,
        "Evictions": cache.evictions,
        "Invalidations": cache.invalidations,
    }
    if cache.instances > 1:
        counts["Instances"] = cache.instances
    return figures(
        (name, UNKNOWN if count is None else f"{count:,}") for name, count in counts.items()
    )


def _advice(cache: CacheProfile) -> Content:
    items = [
        tag(
            "li",
            tag("span.change", with_code(advice.change, advice.subjects)),
            tag(
                "span.gain",
                f"{percent(cache.hit_rate)} → ",
                tag("strong", percent(cache.hit_rate_with(advice))),
                tag("span.dim", " +", plural(advice.gained_hits, "hit")),
            ),
        )
        for advice in cache.advice
    ]
    return panel("Advice", tag("ul.advice", items)) if items else None


def _time_split(cache: CacheProfile) -> Content:
    if (share := cache.graph_share) is None:
        return None
    parts = (
        ("hit", f"in graphs ({captured(cache)}) ", share, cache.graph_seconds),
        ("fallback", "as plain Python ", 1 - share, cache.plain_seconds),
    )
    legend = (
        key(kind, name, tag("b", percent(part)), f" {duration(seconds)}")
        for kind, name, part, seconds in parts
    )
    advice = advice_on_breaks(cache)
    return panel(
        "Graphs and plain Python",
        bar(*((kind, part) for kind, _, part, _ in parts)),
        tag("p.legend", legend),
        tag("p", with_code(advice)) if advice else None,
    )


def _time(cache: CacheProfile) -> Content:
    parts = (
        ("hit", "lookup", cache.lookup_seconds),
        ("miss", "compilation", cache.compile_seconds),
        ("fallback", "fallback", cache.fallback_seconds),
    )
    total = sum(seconds or 0 for _, _, seconds in parts)
    if not total:
        return None
    legend = (key(kind, f"{name} ", tag("b", duration(seconds))) for kind, name, seconds in parts)
    shares = ((kind, (seconds or 0) / total) for kind, _, seconds in parts)
    return panel("Time", bar(*shares), tag("p.legend", legend))


def _causes(cache: CacheProfile) -> Content:
    rows = []
    has_origins = any(cause.example.guard_made_at for cause in cache.causes)
    for cause in cache.causes:
        miss = cause.example
        example = [
            tag("code", miss.difference) if miss.expression is not None else None,
            miss.resumes_at and tag("div.dim", "after the break at ", place(miss.resumes_at)),
        ]
        origin = [place(miss.guard_made_at)] if has_origins else []
        texts = (miss.cause, example, place(miss.called_from), *origin)
        rows.append(tag("tr", number_cell(cause.count), (tag("td", text) for text in texts)))
    columns = [">Misses", "Cause", "Latest example", "Called from"]
    columns += ["Guard made at"] if has_origins else []
    return panel("Why it missed", tag("div.wide", table(columns, rows))) if rows else None


def _breaks(cache: CacheProfile) -> Content:
    items = [
        tag(
            "li",
            place(f"{each.file}:{each.line}"),
            " ",
            with_code(each.reason),
            None if share is None else tag("span.dim", f" {percent(share)} of the time"),
        )
        for each, share in costly_breaks(cache)
    ]
    return panel(breaks_title(cache).capitalize(), tag("ul.breaks", items)) if items else None


def _failing(guards: Sequence[GuardProfile]) -> Content:
    failing = sorted((each for each in guards if each.failures), key=lambda each: -each.failures)
    rows = [
        tag("tr", _guard_cell(guard), number_cell(guard.failures), number_cell(guard.passes))
        for guard in failing[:TOP_GUARDS]
    ]
    columns = ["Guard", ">Failures", ">Passes"]
    return panel("Guards that fail most", table(columns, rows)) if rows else None


def _costly(guards: Sequence[GuardProfile]) -> Content:
    timed = [(guard, guard.seconds) for guard in guards if guard.seconds is not None]
    timed.sort(key=lambda pair: -pair[1] * (pair[0].passes + pair[0].failures))
    rows = [
        tag("tr", _guard_cell(guard), tag("td.number", duration(each)), number_cell(guard.passes))
        for guard, each in timed[:TOP_GUARDS]
    ]
    columns = ["Guard", ">One check", ">Passes"]
    return panel("Guards that cost most", table(columns, rows)) if rows else None


def _guard_cell(guard: GuardProfile) -> Markup:
    return tag("td", tag("code", guard.text), " ", place(guard.origin))


def _tree(cache: CacheProfile, runs: Sequence[guard_tree.Run]) -> Content:
    if not runs:
        return None
    note = "A guard's failures are those in all its branches."
    return panel("Guard tree", guard_tree.tree(cache, runs), note=note)


def _entries(cache: CacheProfile, choices: Mapping[int, Sequence[str]]) -> Content:
    if not cache.entries:
        return None
    most = max(entry.hits for entry in cache.entries)
    rows = []
    for index, entry in enumerate(cache.entries):
        kind = "fallback" if entry.is_fallback else "hit"
        about = [
            (tag("div", tag("code", guard)) for guard in choices.get(index, ())[-LAST_CHOICES:]),
            entry.resumes_at and tag("div.dim", "after the break at ", place(entry.resumes_at)),
            tag("div.dim", "runs as plain Python") if entry.is_fallback else None,
        ]
        hits = tag("span.rate", f"{entry.hits:,}", bar((kind, share_of(entry.hits, most))))
        cells = [
            tag("td", tag(f"span.chip.{kind}", guard_tree.entry_name(index))),
            tag("td", about),
            tag("td.number", hits),
            number_cell(entry.compilations),
        ]
        rows.append(tag("tr", cells))
    columns = ["Entry", "Told apart by", ">Hits", ">Compiled"]
    note = "An entry that is compiled more than once was dropped, or is in several caches."
    return panel("Hits per entry", table(columns, rows), note=note)
