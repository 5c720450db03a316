"""Finding what varies between classes of calls, and so is worth replaying without."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from guardcache.core.records import Fact, Path
from guardcache.profiling.call_class import TrackedClass

SIZE = re.compile(r"(.*)\.shape\[(\d+)\]", re.DOTALL)

_MAX_PATHS = 32


def candidates(
    classes: list[TrackedClass], blamed: list[Fact]
) -> Iterator[tuple[frozenset[Path], tuple[Path, ...]]]:
    """What to ignore, and which of it to name: all that varies, then each thing alone.

    Paths that always change together, such as the lengths of two operands, count as one thing.
    """
    columns = defaultdict[Path, defaultdict[TrackedClass, set[int]]](lambda: defaultdict(set))
    for each in classes:
        for fact in each.differences:
            for path in fact.paths:
                columns[path][each].add(fact.number)
    failing = Counter(path for fact in blamed for path in fact.paths)
    by_frequency = Counter({path: len(column) for path, column in columns.items()}) + failing

    together = defaultdict[Hashable, list[Path]](list)
    varying = set(failing)
    for path, _ in by_frequency.most_common(_MAX_PATHS):
        facts = _facts_about(path, columns[path], classes)
        labels: dict[Hashable, int] = {}
        pattern = tuple(labels.setdefault(each, len(labels)) for each in facts)
        together[path if path in failing else pattern].append(path)
        # A path that some entries do not read at all has not varied for that.
        read = Counter(observer for observer, numbers in set(facts) if numbers)
        if any(count > 1 for count in read.values()):
            varying.add(path)

    groups = [group for group in together.values() if varying.intersection(group)]
    roots = {Path(p.root, p.root, p.is_global): None for group in groups for p in group}
    everything = [path for group in groups for path in group]
    # One setting frees all the sizes of an array, or all globals.
    sizes = [path for path in everything if SIZE.fullmatch(path.text)]
    arrays = [[path for path in sizes if path.root == root.root] for root in roots]
    all_globals = [path for path in everything if path.is_global]
    for group in [everything, *groups, sizes, *arrays, all_globals]:
        named, ignored = varying.intersection(group), set(group)
        for path in named.copy():
            if path.text.endswith(".ndim"):  # no size or stride can matter if the rank does not
                array = path.text.removesuffix(".ndim")
                named.add(path._replace(text=f"{array}.shape"))
                ignored |= {*named, path._replace(text=f"{array}.strides")}
        if named:
            yield frozenset(ignored), _outermost(named)
    for root in roots:
        if any(path.is_within(root) for path in varying):
            yield frozenset([root]), (root,)


def _outermost(paths: set[Path]) -> tuple[Path, ...]:
    return tuple(sorted(p for p in paths if not any(p.is_within(other) for other in paths - {p})))


def _facts_about(
    path: Path, differences: dict[TrackedClass, set[int]], classes: list[TrackedClass]
) -> list[tuple[object, frozenset[int]]]:
    """The facts about `path` that each class requires, with its observer."""
    firsts = {each.observer: each.first or each for each in classes}
    of_first = {
        observer: frozenset(fact.number for fact in first.facts() if path in fact.paths)
        for observer, first in firsts.items()
    }
    return [
        (each.observer, of_first[each.observer] ^ differences.get(each, set())) for each in classes
    ]
