"""`jit` under coverage.py and pdb, and switched off."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import guardcache

PROGRAM = """\
import pdb
import numpy as np
import guardcache

def shift(values):
    offset = 10
    pass  # in the callee
    return values + offset

@guardcache.jit
def step(x, is_scaled):
    scale = 2.0
    if is_scaled:
        y = x * scale
    else:
        y = x - scale
    pass  # in the function
    z = shift(y)
    if z.sum() > 0:
        z = z + 1
    else:
        z = z - 1
    try:
        return z * scale
    except KeyError:
        return None

results = [step(np.ones(2), True).tolist() for _ in range(3)]
stats = guardcache.stats(step)
print("result", results == [[26.0, 26.0]] * 3, stats.hits, stats.fallbacks)
"""
COMPILED, PLAIN = "result True 2 0", "result True 0 3"
CORES = ["ctrace", "pytrace", *["sysmon"] * (sys.version_info >= (3, 12))]


def line_of(text):
    return PROGRAM[: PROGRAM.index(text)].count("\n") + 1


@pytest.fixture
def run(tmp_path):
    def run(*arguments, program=PROGRAM, typed=(), **variables):
        (tmp_path / "program.py").write_text(program)
        variables |= {"PYTHONPATH": str(Path(guardcache.__file__).parents[1]), "HOME": tmp_path}
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | variables,
            input="".join(f"{command}\n" for command in typed),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run


@pytest.fixture
def measure(run, tmp_path):
    pytest.importorskip("coverage")

    def measure(core, *options, **variables):
        command = ("-m", "coverage", "run", "--source=.", *options, "program.py")
        output = run(*command, COVERAGE_CORE=core, **variables)
        run("-m", "coverage", "json", "--quiet")
        files = json.loads((tmp_path / "coverage.json").read_text())["files"]
        assert list(files) == ["program.py"]
        return output.strip(), files["program.py"]

    return measure


NEVER_RUN = {line_of(text) for text in ("x - scale", "z - 1", "except KeyError", "return None")}


@pytest.mark.parametrize("core", CORES)
def test_coverage_sees_the_lines_that_do_array_work(measure, core):
    has_branches = core != "sysmon" or sys.version_info >= (3, 14)
    output, report = measure(core, *["--branch"] * has_branches)
    assert output == COMPILED
    work = ("x * scale", "values + offset", "z.sum()", "z + 1", "z * scale")
    assert set(map(line_of, work)) <= set(report["executed_lines"])
    assert set(report["missing_lines"]) >= NEVER_RUN


def test_coverage_is_exact_with_jit_switched_off(measure):
    output, report = measure("ctrace", GUARDCACHE_DISABLE="1")
    assert output == PLAIN
    assert set(report["missing_lines"]) == NEVER_RUN


def printed(output):
    return re.findall(r"\(Pdb\) \('seen', (.*)\)", output)


@pytest.mark.parametrize("call", ["breakpoint()", "pdb.set_trace()", "import pdb; pdb.set_trace()"])
def test_a_call_of_the_debugger_sees_and_changes_the_locals(run, call):
    program = PROGRAM.replace("pass  # in the function", call)
    look = "p 'seen', scale, y.tolist()"
    stepping = [look, f"until {line_of('if z.sum()')}", "p 'seen', z.tolist()", "continue"]
    changing = ["!scale = 3.0", "continue"]
    typed = [*stepping, look, "continue", *changing]
    output = run("program.py", program=program + "print(results)", typed=typed, PYTHONBREAKPOINT="")
    assert printed(output) == ["2.0, [2.0, 2.0]", "[12.0, 12.0]", "2.0, [2.0, 2.0]"]
    assert "[[26.0, 26.0], [26.0, 26.0], [39.0, 39.0]]" in output


def test_a_breakpoint_in_a_callee_has_the_callers_frame_above_it(run):
    program = PROGRAM.replace("pass  # in the callee", "breakpoint()")
    typed = ["p 'seen', offset", "up", "p 'seen', scale", "continue"] * 3
    output = run("program.py", program=program, typed=typed, PYTHONBREAKPOINT="")
    assert printed(output) == ["10", "2.0"] * 3
    assert "result True" in output


@pytest.mark.parametrize(
    ("place", "name", "value"), [("if is_scaled", "scale", "2.0"), ("values + ", "offset", "10")]
)
def test_pdb_stops_on_a_line_in_every_call(run, place, name, value):
    typed = [f"break {line_of(place)}", "continue", *[f"p 'seen', {name}", "continue"] * 3, "quit"]
    output = run("-m", "pdb", "program.py", typed=typed)
    assert printed(output) == [value] * 3
    assert "result True" in output


def test_pdb_stops_in_a_function_that_is_given_by_name(run):
    typed = [f"break {line_of('results = ')}", "continue", "clear 1", "break step", "continue"]
    typed += [*["p 'seen', is_scaled", "continue"] * 3, "quit"]
    assert printed(run("-m", "pdb", "program.py", typed=typed)) == ["True"] * 3


def test_a_breakpoint_elsewhere_leaves_a_function_compiled(run):
    typed = [f"break {line_of('stats = ')}", "continue", "continue", "quit"]
    assert COMPILED in run("-m", "pdb", "program.py", typed=typed)


def test_a_breakpoint_that_is_not_reached_costs_nothing(captures):
    def set_trace(x):
        return x * 2

    def function(x, debug):
        if debug:
            breakpoint()
        return set_trace(x)

    captures(function, (np.ones(2), False))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_switched_off_calls_are_counted_and_explained(monkeypatch, fullgraph):
    monkeypatch.setenv("GUARDCACHE_DISABLE", "1")
    graphs = []
    double = guardcache.jit(
        lambda x: x * 2, fullgraph=fullgraph, backend=lambda sir, inputs: graphs.append(sir)
    )
    with guardcache.profile() as profile:
        assert [double(np.ones(size)).sum() for size in (1, 2, 3)] == [2, 4, 6]
    stats = guardcache.stats(double)
    assert (stats.calls, stats.fallbacks, stats.graphs, graphs) == (3, 3, 0, [])
    assert "GUARDCACHE_DISABLE" in guardcache.explain(double).breaks[0].reason
    assert "GUARDCACHE_DISABLE" in str(profile)


@pytest.mark.parametrize("value", ["", "0"])
def test_other_values_leave_jit_on(monkeypatch, captures, value):
    monkeypatch.setenv("GUARDCACHE_DISABLE", value)
    captures(lambda x: x * 2, (np.ones(2),))


def test_specialize_has_no_plain_version_to_switch_to(monkeypatch):
    monkeypatch.setenv("GUARDCACHE_DISABLE", "1")
    kernel = guardcache.specialize(lambda request: lambda n: n + 1)(lambda n: None)
    assert [kernel(1), kernel(2), guardcache.stats(kernel).hits] == [2, 3, 1]
