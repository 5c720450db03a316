"""What the rows of all other libraries share: the option, reports, files and workers."""

import functools
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import guardcache
from guardcache import Profile
from guardcache.profiling.others import hooks

pytest_plugins = ["pytester"]

ROOT = Path(__file__).parents[3]
CACHED = """
import functools

@functools.lru_cache(2)
def square(n):
    return n * n
"""


def square(n):
    return n * n


def recorded(*numbers):
    f = functools.lru_cache(2)(square)
    with guardcache.profile(include=["lru_cache"]) as profile:
        for n in numbers:
            f(n)
    return profile


@pytest.fixture
def command(tmp_path):
    def run(program, *options):
        (tmp_path / "job.py").write_text(program)
        words = [sys.executable, "-m", "guardcache", "profile", "--json", "p.json", *options]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.run(
            [*words, "job.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize(
    ("include", "error", "words"),
    [
        ("tensorflow", ValueError, "cannot include 'tensorflow': choose from torch, jax"),
        ("", ValueError, "cannot include ''"),
        (True, TypeError, "not bool"),
        ([sys], TypeError, "not module"),
    ],
)
def test_a_wrong_include_is_refused(include, error, words):
    with pytest.raises(error, match=words), guardcache.profile(include=include):
        pass


def test_overlapping_profiles_each_get_what_they_include():
    f = functools.lru_cache(2)(square)
    blocks = [guardcache.profile(include=each) for each in ("lru_cache", (), "lru_cache")]
    profiles = [(block.__enter__(), f(1))[0] for block in blocks]
    for block in blocks:
        block.__exit__(None, None, None)
        f(1)
    assert [each.calls for each in profiles] == [3, 0, 3]
    assert hooks._hooked == {}


def test_nothing_is_imported_and_the_import_system_is_left_as_it_was(command):
    program = """
import sys, guardcache
finders = list(sys.meta_path)
with guardcache.profile(include="all"):
    pass
assert sys.meta_path == finders
assert not {"torch", "jax", "numba", "triton"} & set(sys.modules)
"""
    assert command(program).returncode == 0


@pytest.mark.parametrize(
    ("version", "words"),
    [("99.0", "knows numba 0.61 to 0.68, and this is 99.0"), ("0.68.0", "is not supported")],
)
def test_an_unknown_version_gives_one_warning_and_no_row(version, words, command, tmp_path):
    (tmp_path / "numba.py").write_text(f"__version__ = {version!r}")
    program = "import numba\nassert type(numba.__loader__).__name__ == 'SourceFileLoader'"
    done = command(program, "--include", "all")
    assert done.returncode == 0
    assert done.stderr.count("the profile lacks the calls of numba") == 1
    assert words in done.stderr
    assert Profile.from_json(tmp_path / "p.json").caches == ()


def test_unknown_figures_stay_unknown_in_files_sums_and_reports(tmp_path):
    profile = recorded(1, 1, 2, 3, 1)
    profile.to_json(tmp_path / "p.json")
    document = json.loads((tmp_path / "p.json").read_text())
    assert (document["version"], document["caches"][0]["lookup_seconds"]) == (2, None)
    assert Profile.from_json(tmp_path / "p.json").caches == profile.caches
    with guardcache.profile() as ours:
        guardcache.CodeCache().lookup(guardcache.Frame({}))
    merged = Profile.merge(profile, pickle.loads(pickle.dumps(profile)), ours)
    row = merged.caches[0]
    assert (row.hits, row.evictions, row.lookup_seconds, row.hit_rate_at(3)) == (2, 4, None, 0.4)
    assert "square lru_cache 10 20.0% 8 unknown" in " ".join(str(merged).split())
    merged.to_html(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert "<dt>Invalidations</dt><dd>unknown</dd>" in page
    assert "maxsize=2" in page


def test_a_profile_of_our_own_caches_is_still_written_as_version_1(tmp_path):
    with guardcache.profile(include="all") as profile:
        guardcache.CodeCache().lookup(guardcache.Frame({}))
    profile.to_json(tmp_path / "p.json")
    assert json.loads((tmp_path / "p.json").read_text())["version"] == 1


def test_the_file_of_version_2_opens():
    profile = Profile.from_json(Path(__file__).parents[1] / "version-2.json")
    rows = {row.name: (row.kind, row.hits, row.misses, row.fallbacks) for row in profile.caches}
    assert rows["Model.forward"] == ("torch", 24, 8, 88)
    assert {kind for kind, *_ in rows.values()} == {"torch", "jax", "numba", "lru_cache"}


@pytest.mark.skipif(os.name != "posix", reason="workers need POSIX")
def test_the_command_includes_workers_and_fails_under_a_rate(command, tmp_path):
    program = """
import multiprocessing

def work():
    square.cache_clear()
    square(1), square(1)

if __name__ == "__main__":
    work()
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=work)
        child.start()
        child.join()
"""
    done = command(CACHED + program, "--include", "jax, lru_cache", "--fail-under", "60%")
    assert (done.returncode, "the hit rate is 50% (3 of 6 calls)" in done.stderr) == (1, True)
    assert [row.name for row in Profile.from_json(tmp_path / "p.json").caches] == ["square"]
    done = command(CACHED, "--include", "pytorch")
    assert (done.returncode, "cannot include 'pytorch'" in done.stderr) == (2, True)


def test_the_command_notices_jax_although_it_clears_its_caches_at_exit(command):
    pytest.importorskip("jax")
    if problem := hooks.version_problem("jax"):
        pytest.skip(problem)
    done = command("import jax\nf = jax.jit(lambda x: x + 1)\nf(1)")
    assert "Add `--include jax`" in " ".join(done.stdout.split())


def test_watching_a_function_that_another_jit_has_wrapped(command, tmp_path):
    pytest.importorskip("jax")
    if problem := hooks.version_problem("jax"):
        pytest.skip(problem)
    (tmp_path / "unwatched.py").write_text("import jax\nf = jax.jit(lambda x: x)\nf(1)")
    program = """
import jax, numpy as np, unwatched

def helper(x):
    return x + 1

@jax.jit
def step(x):
    return helper(x)

def prepare(n):
    return np.ones(n)

for n in range(30):
    step(prepare(n % 3)), square(1)
"""
    done = command(CACHED + program, "--watch", "job")
    rows = Profile.from_json(tmp_path / "p.json").caches
    assert {(row.name, row.kind, row.calls, row.misses) for row in rows} == {
        ("step", "jax", 30, 3),
        ("square", "lru_cache", 30, 1),
        ("prepare", "watched", 30, 1),
    }
    assert "`--include jax`" in " ".join(done.stdout.split())


def test_the_plugin(pytester, monkeypatch):
    pytest.importorskip("pytest_benchmark")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it would turn benchmarks off
    tests = """
numbers = iter([1, 1, 1, 2, 3, 3])

def test_recompiling(cache_profile, benchmark):
    benchmark.pedantic(lambda: square(next(numbers)), warmup_rounds=2, rounds=4)

def test_warm(benchmark, cache_profile):
    benchmark(square, 4)
    assert cache_profile.caches[0].misses == 1
"""
    pytester.makepyfile(test_it=CACHED + tests)
    options = "-p _guardcache_pytest -p pytest_benchmark.plugin --benchmark-json b.json"
    options += " --benchmark-max-time 0.001 --guardcache-report --guardcache-fail-under 100%"
    result = pytester.runpytest_subprocess(*options.split(), "--guardcache-include=lru_cache")
    result.assert_outcomes(passed=2)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["square*lru_cache*", "FAILED: the hit rate is*"])
    results = json.loads((pytester.path / "b.json").read_text())["benchmarks"]
    recompiling, warm = (each["extra_info"] for each in results)
    assert (recompiling["misses"], recompiling["timed_misses"]) == (3, 2)
    assert 0 < recompiling["timed_compile_seconds"] < recompiling["compile_seconds"]
    assert (warm["misses"], warm["timed_misses"], warm["timed_compile_seconds"]) == (1, 0, 0)
    refused = pytester.runpytest_subprocess("-p", "_guardcache_pytest", "--guardcache-include=x")
    refused.stderr.fnmatch_lines(["*--guardcache-include: cannot include 'x'*"])
