"""Each cause of a miss, for `jit`, `specialize` and a bare cache alike."""

import gc
import logging
import sys
import weakref

import numpy as np
import pytest

import guardcache
from guardcache import CodeCache, Const, Frame, explain, jit, specialize
from guardcache import guards as g
from guardcache.exprs import GlobalVarExprNode, LocalVarExprNode

UNIT = "m"


def measure(batch, mode, post):
    return post(batch * 2), mode + UNIT


def same(x):
    return x


def bare(max_entries):
    cache = CodeCache(max_entries, name="measure")

    def call(batch, mode, post):
        frame = Frame(locals(), globals())
        if cache.lookup(frame) is None:
            chain = [
                g.GuardNode(g.ValueMatchGuard(UNIT), [GlobalVarExprNode("UNIT")]),
                g.GuardNode(g.IdMatchGuard(post), [LocalVarExprNode("post")]),
                g.GuardNode(
                    g.ArrayMatchGuard(batch.dtype, batch.shape), [LocalVarExprNode("batch")]
                ),
                g.GuardNode(g.ValueMatchGuard(mode), [LocalVarExprNode("mode")]),
            ]
            cache.insert(chain, "code")

    return call, cache


def decorated(decorator):
    return lambda max_entries: (decorator(max_entries)(measure),) * 2


jitted = decorated(lambda n: jit(dynamic=False, max_entries=n))
specialized = decorated(lambda n: specialize(lambda request: measure, max_entries=n))
everywhere = pytest.mark.parametrize("make", [bare, jitted, specialized])


@everywhere
def test_the_causes(make, monkeypatch):
    call, subject = make(3)
    call(np.ones(32), "a", same)
    call(np.ones(17), "a", same)
    call(np.ones(17, "f4"), "a", same)
    call(np.ones(17, "f4"), "b", same)
    call(np.ones(32), "a", same)
    monkeypatch.setitem(globals(), "UNIT", "s")
    call(np.ones(32), "a", same)
    told = explain(subject)
    assert [(miss.cause, miss.difference) for miss in told.misses] == [
        ("first call", "first call"),
        ("shape", "batch.shape[0]: expected 32, got 17"),
        ("dtype", "batch.dtype: expected float64, got float32"),
        ("value", "mode: expected 'a', got 'b'"),
        ("evicted earlier", "batch.shape[0]: expected 17, got 32"),
        ("changed global", "UNIT: expected 'm', got 's'"),
    ]
    assert told.causes == dict.fromkeys([miss.cause for miss in told.misses], 1)
    assert all(miss.guard_made_at.startswith(f"{__file__}:") for miss in told.misses[1:])
    assert "  shape: 1 in all\n    batch.shape[0]: expected 32, got 17 (guard from" in str(told)


@pytest.mark.parametrize("make", [jitted, specialized])
def test_the_calling_line(make):
    call, subject = make(3)
    call(np.ones(2), "a", same)
    assert explain(subject).misses[0].called_from == f"{__file__}:{sys._getframe().f_lineno - 1}"


@pytest.mark.parametrize("has_other_entry", [False, True])
@pytest.mark.parametrize("make", [bare, jitted, specialized])
def test_a_dead_object(make, has_other_entry):
    def new_class():
        return type("Post", (), {"__init__": lambda self, x: None})

    call, subject = make(3)
    kept = new_class()
    if has_other_entry:
        call(np.ones(2), "a", kept)
    for _ in range(3):
        call(np.ones(2), "a", new_class())
        gc.collect()
    assert [(m.cause, m.expression) for m in explain(subject).misses[-2:]] == [
        ("dead object", "post")
    ] * 2


def test_new_code_is_not_called_a_first_call():
    function = jit(lambda x: x + 1)
    function(np.ones(1))
    function.__wrapped__.__code__ = (lambda x: x + 2).__code__
    function(np.ones(1))
    assert explain(function).causes == {"first call": 1, "changed code": 1}


def test_a_call_with_breaks_counts_once_among_the_causes():
    @jit(control_flow=False)
    def halting(x):
        y = x + 1
        return y * 2 if y.sum() > 0 else y * 3

    halting(np.ones(2))
    halting(-np.ones(2) * 5)
    assert sum(explain(halting).causes.values()) == 2
    assert explain(halting).misses[-1].resumes_at.startswith(__file__)


def test_the_memory_of_evicted_entries_keeps_no_object():
    class Slotted:
        __slots__ = ("witness",)

    cache, held = CodeCache(1), Slotted()
    held.witness = witness = np.ones(1)
    chains = [
        [g.IdMatchGuard(held)],
        [g.LambdaGuard(lambda _, held=held: True)],
        [g.TypeMatchGuard(int)],
    ]
    with guardcache.profile():
        while chains:
            cache.lookup(Frame())
            cache.insert([g.GuardNode(chains.pop(0)[0], [LocalVarExprNode("x")])], None)
        witness = weakref.ref(witness)
        del held
        assert witness() is None


def test_misses_breaks_and_evictions_are_logged(caplog):
    @jit(max_entries=1, control_flow=False)
    def halting(x):
        return x if (x + 1).sum() > 0 else -x

    with caplog.at_level(logging.DEBUG, "guardcache"):
        for dtype in ("f8", "f4", "f8"):
            halting(np.ones(2, dtype))
    assert {record.name for record in caplog.records} == {"guardcache"}
    for text in (
        "halting: missed (dtype): x.dtype: expected float64, got float32 (guard from",
        "halting: graph break at",
        "halting: evicted an entry with 0 hits, as max_entries is 1",
        "evicted earlier",
    ):
        assert text in caplog.text


def test_guardcaches_own_caches_tell_nobody(caplog):
    strict = specialize(lambda r: measure, params={"mode": Const()}, on_global_change="raise")
    with caplog.at_level(logging.DEBUG, "guardcache"), guardcache.profile() as profile:
        strict(measure)(np.ones(1), "a", same)
    assert [row.name for row in profile.caches] == ["measure"]
    assert len(caplog.records) == 1
