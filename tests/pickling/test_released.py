"""Whatever an earlier release pickled still loads and works."""

import pickle
import sys
from pathlib import Path

import pytest

import guardcache
from guardcache import stats
from tests.pickling import released
from tests.pickling.released import X

PICKLES = pickle.loads(Path(__file__).with_name("released.pickle").read_bytes())
LIBRARY = released.define("library")
EXPECTED = {name: result.tolist() for name, (_, result) in released.functions(LIBRARY).items()}


@pytest.fixture(autouse=True)
def _library(monkeypatch):
    monkeypatch.setitem(sys.modules, "library", LIBRARY)


def load(name):
    if name.endswith("by value"):
        pytest.importorskip("cloudpickle")
        if sys.version_info[:2] != (3, 11):
            pytest.skip("the pickle holds bytecode of CPython 3.11")
    return pickle.loads(PICKLES[name])


@pytest.mark.parametrize("how", ["", ", by value"])
@pytest.mark.parametrize("name", EXPECTED)
def test_a_function_computes_and_hits(name, how):
    f = load(name + how)
    f(X)
    hits = stats(f).hits
    assert (f(X).tolist(), stats(f).hits) == (EXPECTED[name], hits + 1)


@pytest.mark.parametrize("how", ["", ", by value"])
def test_options_and_attributes(how):
    f = load("with options" + how)
    guardcache.clear(f)
    f(X), f(X[:3])
    assert (f.unit, stats(f).misses) == ("metre", 1)


def test_a_function_that_changes_a_global():
    assert [load("counting, by value")(X)[1] for _ in range(2)] == [1, 1]


def test_an_operator():
    assert load("operator") is LIBRARY.negated


def test_a_layer():
    torch = pytest.importorskip("torch")
    layer = load("layer")
    assert (layer(torch.tensor([-1.0, 2.0])).tolist(), stats(layer).graphs) == ([0, 2], 1)


@pytest.mark.parametrize("name", released.records())
def test_a_record_equals_a_new_one(name):
    old, new = load(name), released.records()[name]
    assert (old, repr(old)) == (new, repr(new))


def test_a_symbolic_size_still_computes():
    rows, columns = load("metas")[1].shape
    assert ((rows + columns).example, (rows - 1).evaluate({"n": 8})) == (13, 16)


def test_the_classes_of_a_request():
    classes = load("classes")
    assert (classes["x"].ndim, classes["x"].dtype, classes["n"].equals_one) == (1, X.dtype, True)


def test_errors():
    found = [(type(error), str(error)) for error in load("errors")]
    assert found == [(getattr(guardcache, name), "why") for name in released.ERRORS.split()]


def test_stats_and_an_explanation():
    counts, explanation = load("stats"), load("explanation")
    assert (counts.calls, counts.hits, explanation.stats) == (4, 2, counts)
    assert all(word in str(explanation) for word in ("broken: calls 4", "print", "float32"))


def test_a_profile(tmp_path):
    profile = load("profile")
    profile.to_html(tmp_path / "profile.html")
    profile.to_json(tmp_path / "profile.json")
    again = guardcache.Profile.from_json(tmp_path / "profile.json")
    assert (profile.calls, guardcache.Profile.merge(profile, again).calls) == (4, 8)
    assert "broken" in str(profile)
