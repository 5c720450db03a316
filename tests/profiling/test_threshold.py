"""The hit rate that a run must reach."""

import pytest

from guardcache.profiling.model import CacheProfile, Snapshot
from guardcache.profiling.threshold import parse_rate, shortfall


def used(hits, misses, kind="jit"):
    return CacheProfile(name="f", kind=kind, file="f.py", line=1, hits=hits, misses=misses)


@pytest.mark.parametrize(
    ("text", "rate"), [("0", 0), ("1", 1), (".9", 0.9), ("90%", 0.9), (" 33.3 % ", 0.333)]
)
def test_a_rate_is_a_fraction_or_a_percentage(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize("text", ["", "%", "high", "nan", "inf", "-0.1", "101%", "1000", "9%%"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="a hit rate is"):
        parse_rate(text)


def test_a_bare_percentage_gets_a_suggestion():
    with pytest.raises(ValueError, match=r"write 0\.9 or 90%"):
        parse_rate("90")


def test_the_rate_itself_is_enough_and_just_under_it_is_not():
    assert shortfall(Snapshot((used(9, 1),)), 0.9) is None
    assert shortfall(Snapshot((used(89_999, 10_001),)), 0.9) == (
        "the hit rate is 89.9% (89,999 of 100,000 calls), under the required 90%"
    )


def test_no_calls_are_never_enough():
    assert "no cache was called" in shortfall(Snapshot(), 0)


def test_watched_functions_count_only_if_there_is_nothing_else():
    assert shortfall(Snapshot((used(9, 1), used(0, 99, "watched"))), 0.9) is None
    assert "0 of 99" in shortfall(Snapshot((used(0, 99, "watched"),)), 0.9)
