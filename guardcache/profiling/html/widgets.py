"""Numbers, bars and tables, as every part of the report shows them."""

import re
from collections.abc import Iterable, Sequence

from guardcache.profiling.html.markup import Content, Markup, tag
from guardcache.profiling.reporting import UNKNOWN

_UNITS = ((3600.0, "h"), (60.0, "min"), (1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if not seconds:
        return "0 s"
    size, unit = next((each for each in _UNITS if seconds >= each[0]), _UNITS[-1])
    amount = seconds / size
    return f"{amount:,.0f} {unit}" if 100 <= amount < 1e6 else f"{amount:.3g} {unit}"


def place(location: str | None) -> Content:
    """A "file:line" without its folder, which shows on hover. Other text stays whole."""
    if location is None:
        return None
    match = re.fullmatch(r".*[/\\]([^/\\]+:\d+)", location)
    return tag("span.place", match[1] if match else location, title=location if match else None)


def bar(*parts: tuple[str, float]) -> Markup:
    """A bar of (class, share) parts, end to end."""
    rectangles, start = [], 0.0
    for kind, share in parts:
        if share > 0:
            rectangles.append(tag(f"rect.{kind}", x=f"{start:.1%}", width=f"{share:.1%}", height=8))
            start += share
    return tag("svg.bar", rectangles, aria_hidden="true")


def share_of(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def key(kind: str, *label: Content) -> Markup:
    """One item of a legend."""
    return tag(f"span.key.{kind}", label)


def figures(pairs: Iterable[tuple[str, str]]) -> Markup:
    return tag("dl.figures", (tag("div", tag("dt", name), tag("dd", text)) for name, text in pairs))


def number_cell(count: int) -> Markup:
    return tag("td.number" if count else "td.number.dim", f"{count:,}")


def table(columns: Sequence[str], rows: Iterable[Content], **attributes: str) -> Markup:
    """A table that scrolls sideways if it must. A heading that starts with ">" is of numbers."""
    headings = (
        tag("th.number" if name.startswith(">") else "th", name.removeprefix(">"), scope="col")
        for name in columns
    )
    content = tag("table", tag("thead", tag("tr", headings)), tag("tbody", rows), **attributes)
    return tag("div.scroll", content)


def side_by_side(*panels: Content) -> Content:
    return tag("div.columns", panels) if any(panels) else None


def panel(title: str, *content: Content, note: Content = None) -> Markup:
    return tag("section", tag("h3", title), tag("p.note", note) if note else None, content)
