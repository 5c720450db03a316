"""Side effects happen in program order, on the right objects."""

import types

import numpy as np
import pytest

from guardcache import jit, stats

X = np.arange(4.0)
LAST = None


class Box:
    def __init__(self, **fields):
        vars(self).update(fields)


def test_global_and_cell_stores():
    kept = None

    @jit(fullgraph=True)
    def f(x):
        global LAST
        nonlocal kept
        LAST, kept = x + 1, x + 2
        return LAST, kept

    for _ in range(2):
        first, second = f(X)
        assert first is LAST
        assert second is kept
    assert (stats(f).hits, stats(f).graphs) == (1, 1)


def set_attribute(x, writer, reader):
    writer.gain = 10
    return x * reader.gain


def set_entry(x, writer, reader):
    del writer["gain"]
    writer["gain"] = 10
    return x * reader["gain"], list(reader)


def append(x, writer, reader):
    before = len(reader)
    writer.append(10)
    return x * reader[-1], before, len(reader)


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (set_attribute, lambda: Box(gain=1)),
        (set_entry, lambda: {"gain": 1, "other": 2}),
        (append, lambda: [1]),
    ],
)
def test_two_arguments_may_be_one_object(captures, function, make):
    shared = make()
    result = captures(function, (X, make(), make()), (X, shared, shared), (X, make(), make()))
    assert result.misses == 2


def test_objects_that_share_a_namespace():
    f = jit(set_attribute, fullgraph=True)
    writer, reader = Box(gain=1), Box(gain=1)
    assert f(X, writer, reader)[1] == 1
    writer.__dict__ = reader.__dict__
    assert f(X, writer, reader)[1] == 10


def test_attribute_store_is_seen_through_the_dict():
    @jit(fullgraph=True)
    def f(x, box, fields):
        box.gain = 10
        return x * fields["gain"]

    box = types.SimpleNamespace(gain=1)
    assert f(X, box, {"gain": 1})[1] == 1
    assert f(X, box, vars(box))[1] == 10


def test_appending_does_not_guard_the_length():
    f = jit(lambda x, log: log.append(x * 2), fullgraph=True)
    log = []
    for _ in range(5):
        f(X, log)
    assert len(log) == 5
    assert (stats(f).hits, stats(f).graphs) == (4, 1)


def test_new_container_keeps_its_identity_after_it_is_stored():
    @jit(fullgraph=True)
    def f(x, box):
        items = [x + 1]
        box.items = items
        items.append(x + 2)
        return items, items

    results = []
    for _ in range(2):
        box = Box()
        first, second = f(X, box)
        assert first is second is box.items
        assert len(first) == 2
        results.append(first)
    assert results[0] is not results[1]
    assert stats(f).hits == 1


@pytest.mark.parametrize("backend", ["eager", "custom"])
def test_exception_keeps_only_earlier_effects(backend):
    from guardcache.backends.eager import compile_graph

    @jit(fullgraph=True, backend=compile_graph if backend == "custom" else backend)
    def f(x, index, log):
        y = x + 1
        log.append("before")
        picked = y[index]
        log.append("after")
        return picked

    assert f(X, np.array([1]), []).tolist() == [2]
    log = []
    with pytest.raises(IndexError):
        f(X, np.array([9]), log)
    assert log == ["before"]
    assert stats(f).hits == 1
