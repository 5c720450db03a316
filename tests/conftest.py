import copy
import gc

import numpy as np
import pytest

import guardcache
from guardcache._jit import handler


@pytest.fixture(autouse=True, scope="session")
def internal_errors_are_fatal():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(handler, "_RAISE_INTERNAL_ERRORS", True)
        patch.setenv("_GUARDCACHE_RAISE_INTERNAL_ERRORS", "1")
        yield


@pytest.fixture(autouse=True, scope="session")
def kernels_stay_out_of_the_home_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GUARDCACHE_NATIVE_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Many tests collect garbage, which is slow among all that pytest and the frameworks hold."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # or Triton reports its frozen objects as leaks


def assert_same(got, expected):
    """Compare by type all the way down, and arrays bit for bit."""
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if expected.dtype == object:  # its bytes are addresses
            assert_same(got.tolist(), expected.tolist())
        else:
            assert got.tobytes() == expected.tobytes()
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif hasattr(expected, "__dict__") and not callable(expected):
        assert_same(vars(got), vars(expected))
    elif isinstance(expected, int):  # it can be too long for `repr`
        assert got == expected
    else:
        assert repr(got) == repr(expected)


def run_both(function, wrapper, args):
    """Run each on its own copy of the arguments, and compare results and arguments."""
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_same(wrapper(*ours), function(*theirs))
    assert_same(ours, theirs)


@pytest.fixture
def captures():
    """Check that each set of arguments gives plain results, from one graph that then hits."""

    def check(function, *argument_sets):
        wrapper = guardcache.jit(function, fullgraph=True)
        for args in argument_sets:
            run_both(function, wrapper, args)
            hits = guardcache.stats(wrapper).hits
            run_both(function, wrapper, args)
            assert guardcache.stats(wrapper).hits == hits + 1
        stats = guardcache.stats(wrapper)
        assert stats.fallbacks == 0
        assert stats.graphs == stats.misses > 0
        return stats

    return check


@pytest.fixture
def falls_back():
    """Check that a call runs plain, is translated only once, and says why."""

    def check(function, args, reason):
        wrapper = guardcache.jit(function)
        for _ in range(2):
            run_both(function, wrapper, args)
        stats = guardcache.stats(wrapper)
        assert (stats.fallbacks, stats.breaks, stats.graphs) == (2, 1, 0)
        assert reason in str(guardcache.explain(wrapper))

    return check
