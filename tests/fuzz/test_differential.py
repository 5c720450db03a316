"""`jit` against plain execution on random programs."""

import pytest

from tests.fuzz.differential import check_handlers, check_loops, check_numpy, check_torch
from tests.fuzz.grammar import CALLS
from tests.fuzz.runner import count_all


def assert_all_agree(check, seeds):
    counts = count_all(check, seeds)
    assert counts["calls"] == CALLS * len(seeds)
    # Agreement would prove little if most calls ran as plain Python.
    assert counts["hits"] > counts["calls"] / 2
    assert counts["captured programs"] > len(seeds) * 0.8


def test_numpy_programs_behave_as_plain():
    assert_all_agree(check_numpy, range(100))


def test_programs_with_handlers_and_deep_breaks_behave_as_plain():
    assert_all_agree(check_handlers, range(50, 65))


def test_programs_with_loops_and_branches_behave_as_plain():
    assert_all_agree(check_loops, range(12))


def test_torch_programs_behave_as_plain():
    pytest.importorskip("torch")
    assert_all_agree(check_torch, range(10))


def test_a_program_that_plain_python_would_never_finish_is_counted(monkeypatch):
    monkeypatch.setattr("tests.fuzz.differential.PLAIN_CPU_SECONDS", 0.2)
    assert check_numpy(5651) == {"programs cut short as too slow in plain Python": 1}
