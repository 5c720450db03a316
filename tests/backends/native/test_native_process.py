"""The native backend and the world around it: the compiler, the disk, threads and signals."""

import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import guardcache
from tests.backends.native.support import check, placement
from tests.fuzz.loops import check_loops, check_native
from tests.fuzz.runner import count_all

ROOT = Path(__file__).parents[3]


def smooth(a):
    for _ in range(20):
        a[1:-1] = (a[2:] + a[:-2]) / 2
    return a


def native(function):
    return guardcache.jit(function, backend="native", fullgraph=True)


def run(code, **environment):
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.split()


def test_a_missing_compiler_is_an_error_at_decoration(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "no-such-compiler -O1")
    with pytest.raises(RuntimeError, match="needs a C compiler: CC names 'no-such-compiler'"):
        native(smooth)
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="install gcc or clang"):
        native(smooth)


@pytest.mark.parametrize("reason", ["false failed", "true wrote no library"])
def test_a_compiler_that_fails_leaves_the_work_to_numpy(monkeypatch, reason):
    monkeypatch.setenv("CC", reason.split()[0])
    jitted = native(smooth)
    with pytest.warns(RuntimeWarning, match=f"runs in NumPy, as {reason}"):
        assert (jitted(np.arange(9.0) ** 2) == smooth(np.arange(9.0) ** 2)).all()
    assert f"# in NumPy 1 times, as {reason}" in placement(jitted)


def test_a_kernel_is_built_once_and_holds_no_name_of_the_user(monkeypatch, tmp_path):
    def function(secret_name):
        for secret_index in range(20):
            secret_name[secret_index] += 1

    monkeypatch.setenv("GUARDCACHE_NATIVE_CACHE", str(tmp_path))
    check(function, (np.zeros(20),))
    (source,) = tmp_path.rglob("kernel.c")
    assert "secret" not in source.read_text()
    monkeypatch.setattr(subprocess, "run", None)
    check(function, (np.zeros(20),))


def test_explain_names_what_runs_in_numpy():
    def function(a):
        for _ in range(10):
            a = np.sort(a * -2)
        return a.astype(np.float16) + 1

    text = placement(check(function, (np.arange(5.0),), in_numpy=True))
    assert "# in NumPy: np.sort at test_native_process.py:" in text
    assert "as C has no type for one of its values" in text


def test_errstate_can_still_raise():
    jitted = native(lambda a: 1 / a)
    assert jitted(np.zeros(3))[0] == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted(np.zeros(3))


def test_a_handler_catches_the_error_of_a_loop():
    def function(a, index):
        try:
            for i in range(20):
                a[index[i]] += 1
        except IndexError:
            return "caught"

    jitted, a = guardcache.jit(function, backend="native"), np.zeros(10)
    assert jitted(a, np.arange(20)) == "caught"
    assert (a == 1).all()
    assert "# left C 1 times" in placement(jitted)


def spin(a):
    while a[0] < 1:
        a[1] += 1


def spin_on_arrays(a):
    for _ in range(2**60):
        a[:] = np.sin(a) + 1


@pytest.mark.parametrize("function", [spin, spin_on_arrays])
def test_ctrl_c_stops_a_loop(function):
    def interrupt(*_):
        if a[1]:  # the kernel has started
            raise KeyboardInterrupt

    a, previous = np.zeros(1000), signal.signal(signal.SIGVTALRM, interrupt)
    jitted = native(function)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            jitted(a)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert "# on native, 1 times" in placement(jitted)


def test_threads_of_the_program_can_share_a_kernel():
    jitted, a = native(smooth), np.arange(300_000.0) ** 2
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(jitted, [a.copy() for _ in range(6)]))
    assert (np.array(results) == smooth(a)).all()


THREADS = """
import os, numpy as np, guardcache
f, a = guardcache.jit(lambda a: np.sin(a) * 2, backend="native"), np.arange(1e6)
before = len(os.listdir("/proc/self/task"))
assert (f(a) == np.sin(a) * 2).all()
print(len(os.listdir("/proc/self/task")) - before, flush=True)
import warnings; warnings.simplefilter("ignore")
if not os.fork():
    os._exit(int((f(a) != np.sin(a) * 2).any()))
print(os.wait()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("count", [1, 3])
def test_omp_num_threads_is_heeded_also_after_a_fork(count):
    assert run(THREADS, OMP_NUM_THREADS=str(count)) == [str(count - 1), "0"]


def test_large_temporaries_are_freed_on_the_way():
    def function(a):
        for _ in range(8):
            a = a[::-1] + 1
        return a

    jitted, a = native(function), np.ones(100_000)
    jitted(a)
    tracemalloc.start()
    try:
        assert jitted(a)[0] == 9
        assert tracemalloc.get_traced_memory()[1] < 3.5 * a.nbytes
    finally:
        tracemalloc.stop()


def test_random_loops_on_the_default_backend():
    counts = count_all(check_loops, range(12))
    assert counts["programs with a block"] >= 6
    assert counts["hits"] >= 12


def test_random_loops_in_c():
    assert count_all(check_native, range(3))["programs that ran in C"] == 3


def test_kernels_under_the_address_sanitizer():
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("it needs GCC on Linux")
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not os.path.isabs(library):
        pytest.skip("GCC has no address sanitizer")
    code = (
        "import pytest; exit(pytest.main(['-q', '--capture=sys', '-p', 'no:cacheprovider',"
        " '-k', 'out_of_range or slices or masks or overlapping',"
        " 'tests/backends/native/test_native_meaning.py']))"
    )
    options = {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0", "PYTHONMALLOC": "malloc"}
    assert "passed," in run(code, CC="env -u LD_PRELOAD gcc -fsanitize=address", **options)


def test_a_run_without_a_loop_gets_no_kernel():
    function = guardcache.jit(lambda a: a[0] + a[1], backend="native")
    assert [function(np.arange(3)) for _ in range(2)] == [1, 1]
    assert guardcache.stats(function).hits == 1
    assert placement(function).endswith("as C would have no loop to run")
    assert "on native" not in placement(function)
