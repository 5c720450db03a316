"""Dict subclasses, sets, `itertools` and the other helpers of the standard library."""

import cmath
import collections
import functools
import itertools
import math
import operator
from collections import OrderedDict, defaultdict

import numpy as np
import pytest

from guardcache import jit, stats
from guardcache._executor.state import budget
from guardcache._inspect.assumptions import Assumptions

X = np.arange(4.0)
NAMES = ["pear", "fig", "plum", "fig"]


def group(x, names):
    groups = defaultdict(list)
    for name in names:
        groups[name[0]].append(x * len(name))
    return groups, {key: sum(parts) for key, parts in groups.items()}, "z" in groups


def reorder(x, names):
    table = OrderedDict((name, x + 1) for name in names)
    table["pear"] = table.pop("pear")
    del table["fig"]
    return table, list(table), dict(table), len(table)


def unique(x, names):
    seen = set()
    for name in names:
        if name not in seen:
            seen.add(name)
            x = x + 1
    return x, seen, sorted({len(name) for name in names}), len({1, 2, 3}), {*names, "kiwi"}


def tidy(x, names):
    names.remove("fig")
    names.sort()
    by_length = list(names)
    by_length.sort(key=len, reverse=True)
    return x + 1, by_length


@pytest.mark.parametrize(
    "function",
    [
        group,
        reorder,
        unique,
        tidy,
        lambda x, names: {"fig": 1, "x": x + 1} | dict.fromkeys(names),
        lambda x, names: (x + 1, sorted(enumerate(names), key=operator.itemgetter(1, 0))),
        lambda x, _: functools.partial(np.clip, a_max=2)(x, a_min=1),
        lambda x, names: dict.fromkeys(names, x + 1),
        lambda x, names: [x + len(name) for name in filter(lambda n: "p" in n, names)],
        lambda x, names: x + len(max(names, key=lambda n: n.count("i")) + min(names, key=None)),
        lambda x, names: (x + 1, ", ".join(n.upper() for n in names).replace("P", "").split()),
        lambda x, names: (x + 1, "{}:{:>5}".format(*names), "%s-%d" % (names[0], 2)),  # noqa: UP031
        lambda x, _: functools.reduce(operator.matmul, [x, x[:, None] * x, x]),
        lambda x, _: x * cmath.exp(1j * math.pi / 3) * math.comb(4, 2),
        lambda x, _: [x[i] * x[j] for i, j in itertools.product(range(2), repeat=2)],
        lambda x, _: [x[i] - x[j] for i, j in itertools.combinations(range(4), 2)],
        lambda x, _: [b - a for a, b in itertools.pairwise(x)],
        lambda x, _: list(itertools.accumulate([x, x, x], np.multiply, initial=2)),
        lambda x, _: list(itertools.accumulate(x)),
        lambda x, _: sum(itertools.chain([x], itertools.repeat(x, 2))),
        lambda x, _: sum(itertools.chain.from_iterable([[x, 1], (2,)])),
        lambda x, _: list(itertools.islice(itertools.cycle([x + 1, 2]), 1, 6, 2)),
        lambda x, names: list(itertools.zip_longest(names, [x + 1], fillvalue=0)),
    ],
)
def test_captured(captures, function):
    captures(function, (X, NAMES), (X, [*NAMES, "apple"]))


def tally(x, totals):
    totals["a"] += x
    totals["b"] += 2 * x
    return list(totals.items())


def test_an_outside_defaultdict(captures):
    captures(
        tally,
        (X, defaultdict(float)),
        (X, defaultdict(float, b=X.copy())),
        (X, defaultdict(lambda: 5)),
        (X, {"a": 1, "b": 2}),
    )


def test_guards_add_nothing_to_a_defaultdict():
    f, empty = jit(lambda table: table.get("a"), fullgraph=True), defaultdict(int)
    assert (f(defaultdict(int, a=1)), f(empty), f(empty), empty) == (1, None, None, {})


def test_the_order_of_an_ordered_dict_is_guarded():
    f, table = jit(lambda table: [*table.values()], fullgraph=True), OrderedDict(a=1, b=2)
    assert (f(table), f(table), stats(f).hits) == ([1, 2], [1, 2], 1)
    table.move_to_end("a")
    assert f(table) == [2, 1]
    assert jit(lambda table: list(dict.values(table)))(table) == [1, 2]


def test_guards_hash_no_key_of_an_ordered_dict():
    hashes = collections.Counter()

    class Key:
        def __hash__(self):
            hashes["key"] += 1
            return 1

    def function(table):
        return len(list(table))

    f, table = jit(function), OrderedDict({Key(): 1})
    f(OrderedDict(a=1))
    counts = []
    for each in (function, f):
        hashes.clear()
        each(table)
        counts.append(hashes["key"])
    assert counts[0] == counts[1]


def test_an_endless_iterator_is_left_to_python(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 2_000)
    f = jit(lambda n: next(filter(lambda i: i == n, itertools.accumulate(itertools.repeat(1)))))
    assert f(5_000) == 5_000
    assert stats(f).breaks


def rescale(table, rows):
    for key in table:
        table[key] = key
    for row in rows:
        row.append(len(row))
    return [len(row) for row in rows]


def test_many_stores_need_few_comparisons(monkeypatch):
    same, calls = Assumptions.same, []
    monkeypatch.setattr(Assumptions, "same", lambda *args: calls.append(1) or same(*args))
    f, size = jit(rescale, fullgraph=True), 200
    assert f(dict.fromkeys(range(size)), [[] for _ in range(size)]) == [1] * size
    assert len(calls) < 10 * size
    rows = [[] for _ in range(size)]
    rows[-1] = rows[50]
    assert f(dict.fromkeys(range(size)), rows).count(2) == 2


def interrupted(x, names):
    groups, seen, pairs = defaultdict(list), set(), itertools.pairwise(names)
    groups["x"].append(x + 1)
    seen.add(next(pairs))
    if x.sum() > 0:
        groups["y"].append(x * 2)
    seen.update(pairs)
    return groups, sorted(seen)


def test_new_collections_outlive_a_graph_break():
    f = jit(interrupted)
    for x in (X, -X, X):
        assert repr(f(x, NAMES)) == repr(interrupted(x, NAMES))
    assert stats(f).hits > 0


@pytest.mark.parametrize(
    "pair_up",
    [
        lambda items: zip(items, "a", strict=False),
        lambda items: map(max, items, [0]),
        lambda items: enumerate(zip(items, "a", strict=False)),
        lambda items: filter(None, zip(items, "a", strict=False)),
    ],
)
def test_an_exhausted_zip_still_takes_from_its_first_iterable(pair_up, captures):
    def f(x):
        items = iter(range(9))
        pairs = pair_up(items)
        return list(pairs), list(pairs), x + next(items)

    captures(f, (np.ones(2),))


def test_a_list_grows_while_an_object_yields_its_new_items(captures):
    class Lengths:
        def __init__(self, watched):
            self.watched = watched

        def __iter__(self):
            for _ in range(3):
                yield len(self.watched)

    def f(x):
        items = [x + 1]
        items.extend(Lengths(items))
        return items

    captures(f, (np.ones(2),))


def test_a_named_tuple_with_keys_is_not_taken_for_pairs():
    table = collections.namedtuple("Table", "keys values")((1, 2), (3, 4))
    with pytest.raises(TypeError, match="not callable"):
        jit(lambda table: dict(table))(table)


@pytest.mark.skipif(not hasattr(functools, "Placeholder"), reason="new in Python 3.14")
def test_the_placeholders_of_a_partial_are_filled():
    def triple(a, b, c=0):
        return a, b, c

    outside = jit(lambda partial: partial(1), fullgraph=True)
    assert outside(functools.partial(triple, 5, 2)) == (5, 2, 1)
    assert outside(functools.partial(triple, functools.Placeholder, 2)) == (1, 2, 0)
    made = jit(lambda *args: functools.partial(triple, functools.Placeholder, 2)(*args))
    assert made(1, 3) == (1, 2, 3)
    assert stats(made).breaks == 0
    with pytest.raises(TypeError, match="missing positional"):
        made()
