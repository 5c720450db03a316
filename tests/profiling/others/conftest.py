import sys
import warnings

import pytest

import guardcache
from guardcache.profiling.others.hooks import version_problem


@pytest.fixture
def row_of(request):
    """`row_of(run)` profiles `run()` with the module's `KIND`, and gives the only row."""
    kind = request.module.KIND
    if problem := version_problem(kind):
        pytest.skip(problem)

    def row_of(run, *arguments):
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always")
            with guardcache.profile(include=kind) as profile:
                run(*arguments)
        assert [str(w.message) for w in given if "profile lacks" in str(w.message)] == []
        (row,) = profile.caches
        assert row.kind == kind
        assert sum(cause.count for cause in row.causes) == row.misses + row.fallbacks
        return row

    return row_of


@pytest.fixture
def causes():
    """The count, cause and difference of each group of a row's misses."""
    return lambda row: {(c.count, c.example.cause, c.example.difference) for c in row.causes}


@pytest.fixture
def predicted():
    """The hit rate that a row promises for its simplest advice with these words."""

    def predicted(row, words):
        advice = min((a for a in row.advice if words in a.change), key=lambda a: len(a.subjects))
        assert row.hit_rate_with(advice) > row.hit_rate
        return row.hit_rate_with(advice)

    return predicted


@pytest.fixture
def here():
    """The "file:line" of the caller."""
    return lambda: f"{sys._getframe(1).f_code.co_filename}:{sys._getframe(1).f_lineno}"
