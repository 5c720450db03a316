import importlib.util
import sys
import weakref

import numpy as np
import pytest

import guardcache

numba = pytest.importorskip("numba")

KIND = "numba"
FIRST = (1, "first call", "first call")


def test_a_row_has_the_calls_and_their_causes(row_of, causes, here):
    f, places = numba.njit(lambda x, n: n), []

    def run():
        assert [f(np.ones(size), size) for size in (1, 2, 3)] == [1, 2, 3]
        places.append((f(np.ones(2, "f4"), 1), here())[1])
        f(np.ones(2), n=1.5)

    row = row_of(run)
    assert (row.file, row.hits, row.lookup_seconds) == (__file__, 2, None)
    assert causes(row) == {
        FIRST,
        (1, "dtype", "x.dtype: expected float64, got float32"),
        (1, "type", "type(n): expected int64, got float64"),
    }
    assert [c.example.called_from for c in row.causes if c.example.cause == "dtype"] == places
    assert row.compile_seconds > 0


def test_the_advice_on_layouts(row_of, predicted):
    def run(prepare):
        f = numba.njit(lambda x: 0)
        for x in np.ones((4, 4)), np.ones((4, 4)).T, np.ones((4, 4))[::2, ::2]:
            f(prepare(x))

    rate = predicted(row_of(run, np.asarray), "Pass `x` through `np.ascontiguousarray`")
    assert row_of(run, np.ascontiguousarray).hit_rate == rate


def test_the_advice_on_a_function_that_is_wrapped_anew(row_of, predicted):
    def same(n):
        return n

    row, once = row_of(lambda: [numba.njit(same)(n) for n in range(3)]), numba.njit(same)
    rate = predicted(row, "Wrap `same` once")
    assert row_of(lambda: [once(n) for n in range(3)]).hit_rate == rate


def test_signatures_from_before_the_profile_explain_a_miss(row_of, causes):
    f = numba.njit(lambda n: n)
    f(1)
    assert causes(row_of(f, 1j)) == {(1, "type", "type(n): expected int64, got complex128")}


def test_a_declared_signature_has_its_time_and_no_miss(row_of):
    row = row_of(lambda: numba.njit("i8(i8)")(lambda n: n)(1))
    assert (row.hits, row.misses) == (1, 0)
    assert row.compile_seconds > 0


def test_a_callee_is_part_of_its_caller(row_of):
    inner = numba.njit(lambda n: n + 1)
    assert row_of(numba.njit(lambda n: inner(n)), 1).misses == 1


def test_object_mode_and_errors_are_shown(row_of):
    assert "object mode" in row_of(numba.jit(lambda n: n, forceobj=True), 1).breaks[0].reason

    def fail():
        with pytest.raises(numba.TypingError):
            numba.njit(lambda n: n.nothing)(1)

    assert row_of(fail).misses == 1


def test_a_load_from_disk_is_a_miss_that_compiles_nothing(row_of, tmp_path, monkeypatch):
    (tmp_path / "kept.py").write_text("def same(n):\n    return n\n")
    spec = importlib.util.spec_from_file_location("kept", tmp_path / "kept.py")
    monkeypatch.setitem(sys.modules, "kept", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    numba.njit(module.same, cache=True)(1)
    f = numba.njit(module.same, cache=True)
    row = row_of(lambda: (f(1), f(2)))
    assert (row.hits, row.misses, row.compile_seconds) == (1, 1, 0)


def test_nothing_is_kept_alive_or_left_behind(row_of):
    f = numba.njit(lambda x: 0)
    before = {kind: list(each) for kind, each in numba.core.event._registered.items() if each}

    def run():
        for _ in range(2):
            life = weakref.ref(x := np.ones(2))
            f(x)
            del x
        assert life() is None

    assert row_of(run).misses == len(f.signatures) == 1
    assert {kind: each for kind, each in numba.core.event._registered.items() if each} == before


def test_the_report_says_that_numba_was_left_out():
    numba.njit(lambda n: -n)(1)
    with guardcache.profile() as profile:
        assert "--include" not in str(profile)
        numba.njit(lambda n: n)(1)
    assert "`--include numba`" in " ".join(str(profile).split())


def test_a_signature_that_fails_to_compile_again_is_named(row_of, causes):
    f = numba.njit(lambda x: x.no_such_attribute)

    def run():
        for _ in range(2):
            with pytest.raises(numba.TypingError):
                f(1)

    assert causes(row_of(run)) == {FIRST, (1, "raised earlier", "raised earlier")}


def test_the_wrappers_that_numba_writes_for_a_jitclass_get_no_row():
    @numba.experimental.jitclass([("count", numba.int64)])
    class Counter:
        def __init__(self):
            self.count = 1

    with guardcache.profile(include="numba") as profile:
        assert Counter().count == 1
    assert profile.caches == ()
