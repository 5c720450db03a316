"""How much of a `jit` function ran in graphs, and how much as plain Python."""

import time

import numpy as np
import pytest

import guardcache
from guardcache import explain, jit, profile
from guardcache.profiling import html, storage, terminal
from guardcache.profiling.merging import merge_snapshots
from guardcache.profiling.model import Snapshot

X, PAUSE, CALLS = np.ones(4), 0.004, 5


def mostly_plain(x):
    y = x + 1
    time.sleep(0)
    time.sleep(PAUSE)
    return y * 2


PAUSE_LINE = mostly_plain.__code__.co_firstlineno + 3


def profiled(f):
    f(X)
    with profile() as run:
        for _ in range(CALLS):
            f(X)
    return Snapshot(tuple(run.caches))


def test_explain_counts_operators_and_guesses_no_time():
    whole, broken = jit(lambda x: x * 2 + 1), jit(mostly_plain)
    whole(X), broken(X)
    assert str(explain(whole)).split("\n")[1] == "captured 2 operators in 1 graph, with no break"
    told = explain(broken)
    assert (told.operators, told.graph_seconds, told.plain_seconds) == ((1, 1), 0, 0)
    assert "captured 2 operators in 2 graphs; plain Python takes over at 2 breaks" in str(told)
    assert "of the time" not in str(told)


def test_all_hits_with_little_in_graphs_is_no_success():
    f = jit(mostly_plain)
    snapshot = profiled(f)
    [row] = snapshot.caches
    assert row.hit_rate == 1
    assert row.plain_seconds >= CALLS * PAUSE
    assert 0 < row.graph_share == snapshot.graph_share < 0.5
    worst, seconds = max(row.break_seconds, key=lambda pair: pair[1])
    assert (worst.line, seconds >= CALLS * PAUSE) == (PAUSE_LINE, True)

    text, page = terminal.as_text(snapshot, width=300), html.render(snapshot)
    assert "of its time in graphs" in text.split("\n")[0]
    for report in (text, page):
        assert "2 operators in 2 graphs" in report
        assert f"test_time_split.py:{PAUSE_LINE}" in report.partition("Rewrite")[2][:60]

    assert explain(f).plain_seconds == row.plain_seconds
    assert "of the time ran in graphs" in str(explain(f))
    guardcache.clear(f)
    assert explain(f).plain_seconds == 0


def test_a_profile_has_only_its_own_time_and_keeps_it_in_json():
    f = jit(mostly_plain)
    first, second = profiled(f), profiled(f)
    [both] = merge_snapshots([storage.loads(storage.dumps(e)) for e in (first, second)]).caches
    assert both.plain_seconds == pytest.approx(explain(f).plain_seconds)
    assert dict(both.break_seconds) == pytest.approx(explain(f).break_seconds)
    assert [entry.operators for entry in both.entries if entry.operators] == [1, 1]


def test_time_counts_once_for_the_innermost_function():
    inner = jit(mostly_plain)

    @jit
    def outer(x):
        return max([x + 1], key=inner.__call__)  # a slot wrapper, which runs for real

    snapshot = profiled(outer)
    seconds = {row.name.rpartition(".")[2]: row.plain_seconds for row in snapshot.caches}
    assert seconds["outer"] < CALLS * PAUSE <= seconds["mostly_plain"]


def test_a_function_without_breaks_is_all_graph_and_others_have_no_share():
    assert profiled(jit(lambda x: x + 1)).graph_share == 1
    kernel = guardcache.specialize(lambda request: request.function)(lambda x: x)
    assert profiled(kernel).graph_share is None
    assert explain(kernel).operators is None
