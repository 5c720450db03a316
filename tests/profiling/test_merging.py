import dataclasses

from hypothesis import given, settings
from hypothesis import strategies as st

from guardcache.core.records import Break, Miss
from guardcache.profiling import model
from guardcache.profiling.merging import limit_caches, merge_caches, merge_snapshots
from guardcache.profiling.model import (
    Advice,
    CacheProfile,
    Cause,
    EntryProfile,
    GuardProfile,
    Snapshot,
    Timeline,
)


def row(name="f", **fields):
    return CacheProfile(**{"name": name, "kind": "jit", "file": "a.py", "line": 1} | fields)


def merged(field, *values):
    return getattr(merge_caches([row(**{field: value}) for value in values]), field)


def test_counts_and_times_add_up():
    numbers = ["instances", "hits", "misses", "fallbacks", "evictions", "invalidations"]
    numbers += ["lookup_seconds", "compile_seconds", "fallback_seconds"]
    one = row(**{name: n + 1 for n, name in enumerate(numbers)})
    two = dataclasses.replace(one, source="def f(): ...")
    total = row(source=two.source, **{name: 2 * n + 2 for n, name in enumerate(numbers)})
    assert merge_snapshots([Snapshot((one,), 3.0, 2), Snapshot((two,), 1.0)]) == Snapshot(
        (total,), 3.0, 3
    )


def test_nothing_merges_to_an_empty_profile():
    assert merge_snapshots([]) == Snapshot()


def test_rows_that_differ_in_what_they_are_stay_apart():
    rows = [row(), row("g"), row(kind="cache"), row(file="b.py"), row(line=2), row(max_entries=1)]
    assert merge_snapshots([Snapshot((each,)) for each in rows]).caches == tuple(rows)


def test_rows_that_look_alike_match_by_position():
    first = Snapshot((row(hits=1), row(hits=10)))
    second = Snapshot((row("g", hits=7), row(hits=2), row(hits=20), row(hits=200)))
    assert [cache.hits for cache in merge_snapshots([first, second]).caches] == [3, 30, 7, 200]


def test_timelines_take_the_longest_period():
    fine = Timeline(0.25, ((1, 0, 0),) * 4 + ((0, 2, 0),) * 4 + ((0, 0, 3),))
    total = merged("timeline", fine, Timeline(1.0, ((10, 20, 30),)), Timeline())
    assert total == Timeline(1.0, ((14, 20, 30), (0, 8, 0), (0, 0, 3)))


def test_capacity_curves_add_and_a_missing_one_is_flat():
    rows = [
        row(capacities=((1, 0), (3, 10))),
        row(hits=100),
        row(capacities=((1, 1), (2, 2), (3, 4), (9, 5))),
    ]
    assert merge_caches(rows).capacities == ((1, 101), (2, 102), (3, 114), (9, 115))
    assert merge_caches([row(hits=1), row(hits=2)]).capacities == ()


def test_causes_match_by_cause_and_expression_and_keep_the_last_example():
    old, new, other = Miss("value", "n", "1", "2"), Miss("value", "n", "3", "4"), Miss("value", "m")
    total = merged("causes", (Cause(3, other), Cause(2, old)), (Cause(2, new),))
    assert total == (Cause(4, new), Cause(3, other))


def test_guards_match_by_text_and_their_time_is_that_of_one_check():
    total = merged(
        "guards",
        (GuardProfile("cheap", passes=1, seconds=9.0), GuardProfile("a", None, 1, 2, None)),
        (GuardProfile("a", "a.py:2", 10, 20, 3.0), GuardProfile("dear", passes=5, seconds=2.0)),
        (GuardProfile("a", seconds=4.0),),
    )
    assert [guard.text for guard in total] == ["a", "dear", "cheap"]
    assert total[0] == GuardProfile("a", "a.py:2", 11, 22, 3.0)


def test_entries_match_by_guards_and_where_they_resume():
    resumed = EntryProfile(("a",), 3, 1, resumes_at="a.py:3")
    total = merged(
        "entries", (resumed, EntryProfile(("a",), 2, 1)), (EntryProfile(("a",), 2, 1, sir="s"),)
    )
    assert total == (EntryProfile(("a",), 4, 2, sir="s"), resumed)


def test_advice_matches_by_subjects_and_change():
    other = Advice(("n",), "Pass an array.", 3)
    ignore = Advice(("n",), "Ignore it.", 2)
    assert merged("what_ifs", (other, ignore), (ignore,)) == (
        Advice(("n",), "Ignore it.", 4),
        other,
    )


def test_a_break_is_listed_once():
    one, two = Break("a.py", 1, "print"), Break("a.py", 2, "print")
    assert merged("breaks", (one,), (two, one)) == (one, two)


def test_the_limits_keep_the_rows_that_matter_most():
    total = merge_caches(
        [
            row(
                causes=(Cause(n, Miss("value", str(n))),),
                guards=(GuardProfile(str(n), failures=n),),
                entries=(EntryProfile((str(n),), n),),
                breaks=(Break("a.py", n, "print"),),
                what_ifs=(Advice((str(n),), "Ignore it.", n),),
            )
            for n in range(1, 2001)
        ]
    )
    best = list(range(2000, 0, -1))
    assert [cause.count for cause in total.causes] == best[: model.MAX_CAUSES]
    assert [guard.failures for guard in total.guards] == best[: model.MAX_GUARDS]
    assert [entry.hits for entry in total.entries] == best[: model.MAX_ENTRIES]
    assert [advice.gained_hits for advice in total.what_ifs] == best[: model.MAX_ADVICE]
    assert len(total.breaks) == model.MAX_BREAKS


def test_the_least_used_caches_fold_into_one_row():
    rows = [row(f"f{n}", hits=n, misses=1) for n in range(model.MAX_CACHES + 9)]
    assert limit_caches(rows[9:]) == tuple(rows[9:])
    *kept, others = limit_caches(rows)
    assert kept == rows[10:]
    assert (others.name, others.hits, others.misses, others.instances) == (
        "other caches",
        45,
        10,
        10,
    )


def test_folding_again_leaves_one_such_row():
    parts = [
        Snapshot(limit_caches([row(f"{part}{n}", hits=1) for n in range(model.MAX_CACHES + 50)]))
        for part in "ab"
    ]
    total = merge_snapshots(parts)
    assert len(total.caches) == model.MAX_CACHES
    assert [cache.name for cache in total.caches].count("other caches") == 1
    assert total.calls == 2 * (model.MAX_CACHES + 50)


def few(elements):
    return st.lists(elements, max_size=3).map(tuple)


counts = st.integers(0, 9)
curves = st.dictionaries(st.integers(2, 5), counts).map(lambda d: ((1, 0), *sorted(d.items())))
rows = st.builds(
    row,
    st.sampled_from("fg"),
    hits=counts,
    misses=counts,
    capacities=curves | st.just(()),
    timeline=st.builds(
        Timeline, st.sampled_from([0.5, 1.0, 4.0]), few(st.tuples(counts, counts, counts))
    ),
)
snapshots = st.builds(Snapshot, few(rows), counts.map(float))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(snapshots, snapshots, snapshots)
def test_merging_is_associative(a, b, c):
    at_once = merge_snapshots([a, b, c])
    assert merge_snapshots([merge_snapshots([a, b]), c]) == at_once
    assert merge_snapshots([a, merge_snapshots([b, c])]) == at_once
    assert at_once.calls == a.calls + b.calls + c.calls
