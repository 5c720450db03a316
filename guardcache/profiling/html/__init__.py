"""A profile as one HTML file that works offline: its head, the totals and the summary table."""

import base64
import hashlib
import os
from collections.abc import Sequence
from importlib import resources

from guardcache._support.files import write_text
from guardcache.profiling.html.cache import WATCHED, anchor, kind_of, rate, section
from guardcache.profiling.html.markup import Content, Markup, tag, with_code
from guardcache.profiling.html.widgets import duration, figures, place, table
from guardcache.profiling.model import CacheProfile, Snapshot
from guardcache.profiling.reporting import hint_on_include, percent, plural, rank_of

TITLE = "guardcache profile"


def write(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    write_text(path, render(snapshot))


def render(snapshot: Snapshot) -> str:
    style, script = _asset("report.css"), _asset("report.js")
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{TITLE}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
{_header(snapshot)}
{tag("main", _hint(snapshot), _caches(snapshot.caches))}
<script>{script}</script>
</body>
</html>
"""


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _header(snapshot: Snapshot) -> Markup:
    # A watched function has no cache, so its calls are no part of the totals.
    real = Snapshot(tuple(cache for cache in snapshot.caches if cache.kind != "watched"))
    caches = real.caches
    watched = len(snapshot.caches) - len(caches)
    scope = (
        plural(len(caches), "cache"),
        *([plural(watched, "watched function")] if watched else []),
        plural(snapshot.processes, "process", "processes"),
        duration(snapshot.seconds),
    )
    totals = {
        "Hit rate": percent(real.hit_rate),
        **({} if real.graph_share is None else {"Time in graphs": percent(real.graph_share)}),
        "Calls": f"{real.calls:,}",
        "Misses": f"{sum(cache.misses for cache in caches):,}",
        "Fallbacks": f"{sum(cache.fallbacks for cache in caches):,}",
        "Compilation": duration(sum(cache.compile_seconds for cache in caches)),
    }
    title = tag("div", tag("h1", TITLE), tag("p.note", " · ".join(scope)))
    return tag("header", title, figures(totals.items()) if real.calls else None)


def _hint(snapshot: Snapshot) -> Content:
    hint = hint_on_include(snapshot)
    return tag("p.card.empty", with_code(hint)) if hint else None


def _caches(caches: Sequence[CacheProfile]) -> Content:
    if not caches:
        return tag("p.card.empty", "No cache was used while the profile ran.")
    worst_first = sorted(caches, key=lambda each: (each.kind == "watched", rank_of(each)))
    has_shares = any(cache.graph_share is not None for cache in caches)
    rows = (_row(cache, rank, has_shares) for rank, cache in enumerate(worst_first, 1))
    sections = (section(cache, rank) for rank, cache in enumerate(worst_first, 1))
    counts = ("Calls", "Misses", "Fallbacks")
    numbers = ["Hit rate", "With advice", *counts, "Lookup", "Compilation"]
    numbers += ["Time in graphs"] if has_shares else []
    columns = ["Cache", "Kind", *(f">{name}" for name in numbers)]
    summary = table(columns, rows, id="summary", aria_label="Summary")
    note = tag("p.note", WATCHED) if any(cache.kind == "watched" for cache in caches) else None
    return [tag("div.card.summary", summary, note), sections]


def _row(cache: CacheProfile, rank: int, has_shares: bool) -> Markup:
    advice, share = cache.advice, cache.graph_share
    best = cache.hit_rate_with(advice[0]) if advice else None
    counts = (cache.calls, cache.misses, cache.fallbacks)
    times = (cache.lookup_seconds, cache.compile_seconds)
    link = tag("a", tag("code", cache.name), href=f"#{anchor(rank)}")
    return tag(
        "tr",
        tag("td", link, " ", place(f"{cache.file}:{cache.line}")),
        tag("td", kind_of(cache)),
        _sortable(cache.hit_rate, rate(cache)),
        _sortable(best or 0, tag("strong", percent(best)) if best else None),
        (_sortable(count, f"{count:,}") for count in counts),
        (_sortable(seconds or 0, duration(seconds)) for seconds in times),
        _sortable(share or 0, None if share is None else percent(share)) if has_shares else None,
    )


def _sortable(value: float, content: Content) -> Markup:
    return tag("td.number", content, data_value=str(value))
