"""Each graph beside the source of its function."""

from guardcache.profiling.html.guard_tree import entry_name
from guardcache.profiling.html.markup import Content, Markup, tag
from guardcache.profiling.html.widgets import panel, place, side_by_side
from guardcache.profiling.model import CacheProfile
from guardcache.profiling.reporting import plural

OPEN_GRAPHS = 2


def source_and_graphs(cache: CacheProfile) -> Content:
    sharing: dict[tuple[str, str | None], list[int]] = {}
    for index, entry in enumerate(cache.entries):
        if entry.sir is not None:
            sharing.setdefault((entry.sir, entry.resumes_at), []).append(index)
    graphs: list[Markup] = []
    for (sir, resumes_at), indices in sharing.items():
        hits = sum(cache.entries[index].hits for index in indices)
        summary = tag(
            "summary",
            entry_name(indices[0]),
            f" and {len(indices) - 1} more" if len(indices) > 1 else None,
            tag("span.dim", " · ", plural(hits, "hit")),
            resumes_at and tag("span.dim", " · after the break at ", place(resumes_at)),
        )
        graphs.append(tag("details", summary, tag("pre", sir), open=len(graphs) < OPEN_GRAPHS))
    return side_by_side(
        tag("div.sticky", panel("Source", _listing(cache, cache.source))) if cache.source else None,
        panel("Graphs", graphs) if graphs else None,
    )


def _listing(cache: CacheProfile, source: str) -> Markup:
    breaks = {each.line: each.reason for each in cache.breaks if each.file == cache.file}
    lines = source.rstrip().split("\n")
    width = len(str(cache.line + len(lines) - 1))
    numbered = (
        tag(
            "mark" if number in breaks else "span",
            tag("span.line-number", f"{number:>{width}}  "),
            line + "\n",
            title=breaks.get(number),
        )
        for number, line in enumerate(lines, cache.line)
    )
    return tag("pre", numbered)
