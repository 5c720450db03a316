import os
from collections import Counter

from tests.fuzz.runner import run


def fail_or_die(seed):
    if seed == 1:
        raise ValueError("the program")
    if seed == 2:
        os._exit(3)
    return Counter(hits=10)


def test_a_run_goes_on_after_a_failure_and_after_a_lost_worker(capsys):
    assert run(fail_or_die, range(6), jobs=2) == [1, 2]
    output = capsys.readouterr().out
    assert "ValueError: the program" in output
    assert "FAILED seed 2: the interpreter crashed or hung (exit code 3)" in output
    assert output.endswith("2 failed, 40 hits\n")
