"""The entries' chains of guards as a tree, with the hits below each guard.

Chains can be thousands long, so the tree is a flat list of rows, and only a choice indents.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from guardcache.profiling.html.markup import Content, Markup, tag
from guardcache.profiling.html.widgets import number_cell, place, table
from guardcache.profiling.model import CacheProfile, EntryProfile
from guardcache.profiling.reporting import plural

DEEPEST_INDENT = 8  # the style sheet has a class for each depth
LONGEST_UNFOLDED = 4


@dataclass(frozen=True, slots=True)
class Run:
    """Consecutive guards that the same entries share. Entries are known by their index."""

    guards: tuple[str, ...]
    depth: int
    is_choice: bool  # whether its first guard tells it from a sibling
    entries: Sequence[int]
    ending: Sequence[int]
    resumes_at: str | None


def runs_of(entries: Sequence[EntryProfile]) -> Iterator[Run]:
    """The tree in depth-first order. Each part after a graph break has a root of its own."""
    roots: dict[str | None, list[int]] = {None: []}
    for index, entry in enumerate(entries):
        roots.setdefault(entry.resumes_at, []).append(index)
    pending = [(members, 0, 0, False) for members in reversed(roots.values()) if members]
    while pending:
        members, start, depth, is_choice = pending.pop()
        chains = [entries[index].guards for index in members]
        end, shortest = start, min(map(len, chains))
        while end < shortest and all(chain[end] == chains[0][end] for chain in chains):
            end += 1
        ending: list[int] = []
        branches: dict[str, list[int]] = {}
        for index, chain in zip(members, chains, strict=True):
            (branches.setdefault(chain[end], []) if end < len(chain) else ending).append(index)
        resumes_at = entries[members[0]].resumes_at
        yield Run(chains[0][start:end], depth, is_choice, members, ending, resumes_at)
        forks = len(branches) > 1
        pending += [(branch, end, depth + forks, forks) for branch in reversed(branches.values())]


def choices_of(runs: Sequence[Run]) -> dict[int, list[str]]:
    """For each entry, the guards that tell it from the others."""
    choices: dict[int, list[str]] = {}
    for run in runs:
        if run.is_choice:
            for index in run.entries:
                choices.setdefault(index, []).append(run.guards[0])
    return choices


def entry_name(index: int) -> str:
    return f"entry {index + 1}"


def tree(cache: CacheProfile, runs: Sequence[Run]) -> Markup:
    failures = {guard.text: guard.failures for guard in cache.guards if guard.failures}
    rows: list[Content] = []
    for resumes_at, part in itertools.groupby(runs, lambda run: run.resumes_at):
        if resumes_at is not None:
            rows.append(tag("tr", tag("th", "After the break at ", place(resumes_at), colspan=3)))
        for run in part:
            rows += _rows(run, cache.entries, failures)
    return tag("div.tree", table(["Guard", ">Hits", ">Failures"], rows))


def _rows(
    run: Run, entries: Sequence[EntryProfile], failures: Mapping[str, int]
) -> Iterator[Markup]:
    indent = f"td.depth-{min(run.depth, DEEPEST_INDENT)}"
    hits = sum(entries[index].hits for index in run.entries)

    def row(content: Content, hits: int, failed: int = 0, kind: str = "") -> Markup:
        blame = tag("td.number.failed", f"{failed:,}") if failed else tag("td")
        return tag("tr", tag(indent + kind, content), number_cell(hits), blame)

    guards = run.guards
    if run.is_choice:
        depth = tag("span.dim", f"depth {run.depth} ") if run.depth > DEEPEST_INDENT else None
        yield row([depth, tag("code", guards[0])], hits, failures.get(guards[0], 0), ".choice")
        guards = guards[1:]
    for has_failed, group in itertools.groupby(guards, lambda guard: guard in failures):
        stretch = list(group)
        if has_failed or len(stretch) <= LONGEST_UNFOLDED:
            yield from (row(tag("code", each), hits, failures.get(each, 0)) for each in stretch)
        else:
            summary = tag("summary", plural(len(stretch), "guard"))
            yield row(tag("details", summary, tag("pre", "\n".join(stretch))), hits)
    for index in run.ending:
        kind = "fallback" if entries[index].is_fallback else "hit"
        yield row(tag(f"span.chip.{kind}", entry_name(index)), entries[index].hits)
