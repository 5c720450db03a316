"""The hit rate over time and against capacity, as inline SVG.

Curves are drawn in a unit square that stretches. Labels are placed in percent, so they do not.
"""

import math
from collections.abc import Iterable, Sequence

from guardcache.profiling.html.markup import Content, Markup, tag
from guardcache.profiling.html.widgets import duration, key
from guardcache.profiling.model import CacheProfile, Timeline, limit_name
from guardcache.profiling.reporting import percent

Point = tuple[float, float]

MOST_TICKS = 7


def over_time(timeline: Timeline) -> Content:
    periods = len(timeline.counts)
    columns, running = [], []
    hits_so_far = calls_so_far = 0
    for index, (hits, misses, fallbacks) in enumerate(timeline.counts):
        if calls := hits + misses + fallbacks:
            left, right = index / periods, (index + 1) / periods
            columns.append((left, right, hits / calls, (hits + misses) / calls))
            hits_so_far += hits
            calls_so_far += calls
            running.append(((left + right) / 2, hits_so_far / calls_so_far))
    if not columns:
        return tag("p.note", "No calls were recorded over time.")

    running = [(columns[0][0], running[0][1]), *running, (columns[-1][1], running[-1][1])]
    curves = [
        _boxes("hit", ((left, right, 0, hit) for left, right, hit, _ in columns)),
        _boxes("miss", columns),
        _boxes("fallback", ((left, right, top, 1) for left, right, _, top in columns)),
        tag("path.line", d=_through(running)),
    ]
    ticks = [(x, duration(x * periods * timeline.period_seconds)) for x in (0, 0.25, 0.5, 0.75, 1)]
    first, last = percent(running[0][1]), percent(running[-1][1])
    return _plot(
        f"The rate since the start goes from {first} to {last}.",
        curves,
        ticks,
        legend=[
            key("hit", "hits"),
            key("miss", "misses"),
            key("fallback", "fallbacks"),
            key("line", "since the start"),
        ],
    )


def against_capacity(cache: CacheProfile) -> Content:
    if not cache.capacities or not cache.calls:
        return tag("p.note", "No calls were replayed.")

    sizes = [size for size, _ in cache.capacities]
    doublings = max(*sizes, cache.max_entries or 1, 2).bit_length()

    def x_of(size: int) -> float:
        return math.log2(max(size, 1)) / doublings

    steps: list[Point] = []
    for size, hits in cache.capacities:
        if steps:
            steps.append((x_of(size), steps[-1][1]))
        steps.append((x_of(size), hits / cache.calls))
    steps.append((1, steps[-1][1]))
    curves = [
        tag("path.area", d=_through([(steps[0][0], 0), *steps, (1, 0)])),
        tag("path.line", d=_through(steps)),
    ]
    powers = range(0, doublings + 1, doublings // MOST_TICKS + 1)
    ticks = [(n / doublings, f"{2**n:,}" if n < 17 else f"2^{n}") for n in powers]

    limit = cache.max_entries
    x, y = f"{1 if limit is None else x_of(limit):.1%}", f"{1 - cache.hit_rate:.1%}"
    now = [tag("line.now", x1=x, x2=x, y2="100%"), tag("circle.now", cx=x, cy=y, r=4)]
    best = f"{percent(steps[-1][1])} from {sizes[-1]:,} up"
    return _plot(
        f"The rate is {best}.",
        curves,
        ticks,
        marks=now,
        legend=[
            key(
                "now", "no limit" if limit is None else f"{limit_name(cache.kind)}={limit}", " now"
            ),
            key("line", best),
        ],
    )


def _plot(
    description: str,
    curves: Content,
    ticks: Sequence[tuple[float, str]],
    *,
    legend: Content,
    marks: Content = None,
) -> Markup:
    rates = (
        [tag("line.grid", x2="100%", y1=y, y2=y), tag("text.y", rate, x=-6, y=y, dy=4)]
        for y, rate in (("0", "100%"), ("50%", "50%"), ("100%", "0%"))
    )
    labels = (tag("text.x", label, x=f"{x:.1%}", y="100%", dy=17) for x, label in ticks)
    square = tag("svg", curves, viewBox="0 0 1000 1000", preserveAspectRatio="none")
    plot = tag("svg.plot", rates, labels, square, marks, role="img", aria_label=description)
    return tag("figure", plot, tag("figcaption.legend", legend))


def _boxes(kind: str, boxes: Iterable[tuple[float, float, float, float]]) -> Markup:
    outlines = (
        _through([(left, bottom), (left, top), (right, top), (right, bottom)])
        for left, right, bottom, top in boxes
        if top > bottom
    )
    return tag(f"path.{kind}", d="".join(outlines))


def _through(points: Iterable[Point]) -> str:
    return "M" + " ".join(f"{1000 * x:.0f},{1000 * (1 - y):.0f}" for x, y in points)
