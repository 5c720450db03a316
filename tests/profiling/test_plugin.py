import json
import os
from importlib.metadata import entry_points
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parents[2]
BENCHMARK = ("-p", "pytest_benchmark.plugin")
TWO_WORKERS = ("-p", "xdist.plugin", "-n", "2")
PRELUDE = """
import os
import numpy as np
import pytest
import guardcache

@guardcache.jit
def double(x):
    return x * 2

def call(times, dtype="float64"):
    for _ in range(times):
        double(np.ones(3, dtype))
"""


@pytest.fixture
def run(pytester, monkeypatch):
    """Run tests in a new process with only the named plugins, whether or not ours is installed."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it would turn benchmarks off

    def run(tests, *options, prelude=PRELUDE):
        pytester.makepyfile(test_it=prelude + tests)
        return pytester.runpytest_subprocess("-p", "_guardcache_pytest", "-Werror", *options)

    return run


def test_an_unrelated_suite_imports_nothing_of_ours(run, pytester):
    pytester.makeconftest(
        "import sys\n"
        "def pytest_unconfigure():\n"
        "    names = {'_guardcache_pytest', 'guardcache', 'numpy', 'rich'}\n"
        "    print('loaded:', *names & set(sys.modules))"
    )
    result = run("def test(): pass", prelude="")
    assert result.ret == 0
    assert "loaded: _guardcache_pytest" in result.outlines


@pytest.mark.skipif(not entry_points(group="pytest11", name="guardcache"), reason="not installed")
def test_installing_the_package_is_enough(pytester):
    result = pytester.runpytest_subprocess("--help")
    result.stdout.fnmatch_lines(["*--guardcache-report*", "*--guardcache-fail-under*", "*90%.*"])


def test_the_fixture_is_live_and_holds_one_test(run):
    tests = """
def test_first(cache_profile):
    assert cache_profile.calls == 0
    call(4)
    assert cache_profile.hit_rate == 0.75

def test_second(cache_profile):
    call(2)
    assert (cache_profile.calls, cache_profile.hit_rate) == (2, 1.0)
"""
    result = run(tests, "--guardcache-fail-under=1")
    result.assert_outcomes(passed=2)
    assert "(5 of 6 calls)" in result.stdout.str()


def test_the_totals_reach_the_json_of_benchmarks(run, pytester):
    tests = """
def test_before(cache_profile, benchmark):
    benchmark.pedantic(call, (1, "int8"), rounds=4)

def test_after(benchmark, cache_profile):
    benchmark.pedantic(call, (1, "int16"), rounds=4)

def test_own_figures(benchmark, cache_profile):
    benchmark.extra_info["hits"] = "mine"
    benchmark.pedantic(call, (1, "int8"), rounds=4)

def test_alone(benchmark):
    benchmark.pedantic(call, (1,))
"""
    assert run(tests, *BENCHMARK, "--benchmark-json=out.json").ret == 0
    results = json.loads((pytester.path / "out.json").read_text())["benchmarks"]
    info = {result["name"]: result["extra_info"] for result in results}
    for name in ("test_before", "test_after"):
        assert info[name].pop("compile_seconds") > 0
        assert info[name] == {"hit_rate": 0.75, "hits": 3, "misses": 1, "fallbacks": 0}
    assert (info["test_own_figures"]["hits"], info["test_own_figures"]["hit_rate"]) == ("mine", 1)
    assert info["test_alone"] == {}


def test_another_fixture_may_be_called_benchmark(run):
    tests = "@pytest.fixture\ndef benchmark(): return 1\ndef test(benchmark, cache_profile): pass"
    run(tests).assert_outcomes(passed=1)


def test_the_report_covers_the_tests_but_not_their_collection(run):
    result = run("call(7, 'int8')\ndef test(): call(4)", "--guardcache-report")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["=* guardcache =*", "*double*75*%*", "*dtype*"])


@pytest.mark.parametrize(
    ("body", "rate", "status", "says"),
    [
        ("call(4)", "75%", pytest.ExitCode.OK, None),
        ("call(4)", "0.76", pytest.ExitCode.TESTS_FAILED, "the hit rate is 75% (3 of 4 calls)"),
        ("call(4); assert False", "0", pytest.ExitCode.TESTS_FAILED, None),
        ("pass", "0.5", pytest.ExitCode.TESTS_FAILED, "no cache was called"),
        ("call(1); raise KeyboardInterrupt", "1", pytest.ExitCode.INTERRUPTED, None),
        ("call(1); pytest.exit('stop', 42)", "1", 42, None),
    ],
)
def test_a_low_rate_fails_the_run_and_hides_nothing_worse(run, body, rate, status, says):
    result = run(f"def test(): {body}", "--guardcache-fail-under", rate)
    assert result.ret == status
    lines = [line for line in result.outlines if line.startswith("FAILED: ")]
    assert [says in line for line in lines] == ([True] if says else [])


def test_listing_the_tests_needs_no_rate(run):
    assert run("def test(): pass", "--collect-only", "--guardcache-fail-under=1").ret == 0


def test_a_bad_rate_is_a_usage_error(run):
    result = run("def test(): pass", "--guardcache-fail-under=90")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["ERROR: --guardcache-fail-under: *write 0.9 or 90%"])


def test_the_profiles_of_workers_merge(run):
    options = ("--dist=each", "--guardcache-report", "--guardcache-fail-under=0.9")
    result = run("def test(): call(4)", *TWO_WORKERS, *options)
    result.assert_outcomes(passed=2)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*double*75*%*", "FAILED: * 75% (6 of 8 calls), under *90%"])
    assert "crashed" not in result.stdout.str()


def test_a_crashed_worker_is_named(run):
    tests = """
def test():
    call(4)
    if os.environ["PYTEST_XDIST_WORKER"] == "gw1":
        os._exit(1)
"""
    options = ("--dist=each", "--max-worker-restart=0", "--guardcache-fail-under=0.9")
    result = run(tests, *TWO_WORKERS, *options)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["worker gw1 crashed *not counted", "FAILED: *(3 of 4 calls)*"])
