"""Scientific kernels on the native backend, against plain NumPy and Numba.

`--kernels jacobi,lu` runs a few. Each set of measurements is made by a new process, which runs this
file, because libraries read the number of threads once and first calls must find nothing in memory.
"""

import inspect
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import pytest

import guardcache
from bench.kernels import KERNELS, STYLES, best_times, timed_call

ROUNDS = 5
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def is_close(got, expected):
    """Whether only rounding tells them apart."""
    if isinstance(expected, tuple | list):
        return len(got) == len(expected) and all(map(is_close, got, expected))
    if type(got) is not type(expected):
        return False
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind not in "fc":
        return np.array_equal(got, expected)
    tolerance = np.finfo(expected.dtype).eps ** 0.5
    return np.allclose(got, expected, tolerance, tolerance * np.median(np.abs(expected)))


def numba_version(function, args):
    """The function as Numba compiles it unchanged, or None if it cannot."""
    import numba

    compiled = numba.njit(function, cache=True)  # compiling them all takes minutes
    try:
        timed_call(compiled, args)
    except (numba.NumbaError, NotImplementedError, TypeError):
        return None
    return compiled


def let_numba_call_helpers():
    from numba.extending import register_jitable

    for style in STYLES:
        for name, function in inspect.getmembers(style, inspect.isfunction):
            if function.__module__ == style.__name__ and name not in KERNELS:
                register_jitable(function)


def first_call(kernel):
    return timed_call(guardcache.jit(kernel.function, backend="native"), kernel.arguments())[0]


def warm_calls(kernel):
    plain, args = kernel.function, kernel.arguments()
    functions = {"jit": guardcache.jit(plain, backend="native"), "plain": plain}
    _, expected = timed_call(plain, args)
    right = all(is_close(timed_call(functions["jit"], args)[1], expected) for _ in range(2))
    if peer := numba_version(plain, args):
        functions["numba"] = peer
    times = best_times(functions, args, ROUNDS)
    stats = guardcache.stats(functions["jit"])
    return {"right": right, "whole": not (stats.breaks or stats.fallbacks), "times": times}


def main(job, *names):
    warnings.simplefilter("ignore")  # Numba's advice on layouts
    guardcache.jit(lambda x: x + 1, backend="native")(np.ones(1))  # imports, once for the process
    if job == "warm":
        let_numba_call_helpers()
    measure = {"first": first_call, "warm": warm_calls}[job]
    results = {}
    for name in names:
        print(name, file=sys.stderr)  # so that a crash names its kernel
        results[name] = measure(KERNELS[name])
    print(json.dumps(results))


@pytest.fixture(scope="module")
def cache_home(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def measured(kernel_names, cache_home):
    """`measured(job, threads)` gives the results of a new process, by kernel."""

    def run(job, threads=1):
        root = Path(__file__).parents[2]
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
        environment["XDG_CACHE_HOME"] = str(cache_home)
        command = [sys.executable, "-m", "bench.peers.test_kernels", job, *kernel_names]
        done = subprocess.run(
            command, cwd=root, env=environment, stdout=subprocess.PIPE, check=True
        )
        return json.loads(done.stdout)

    return run


def test_first_calls(measured, cache_home, benchmark, report):
    assert not any(cache_home.iterdir())
    empty, filled = benchmark.pedantic(lambda: (measured("first"), measured("first")))
    assert any(cache_home.iterdir())
    for state, seconds, bar in (("an empty", empty, 0.5), ("a filled", filled, 0.05)):
        what = f"native, median first call with {state} disk cache, in units of {bar * 1000:.0f} ms"
        report(what, median(seconds.values()) / bar, "at most 1", seconds)


@pytest.mark.parametrize("threads", [1, 2])
def test_warm_speed(threads, measured, benchmark, report):
    results = benchmark.pedantic(measured, ("warm", threads))
    times = {name: result["times"] for name, result in results.items()}
    speed = {name: each["plain"] / each["jit"] for name, each in times.items()}
    lead = [each["numba"] / each["jit"] for each in times.values() if "numba" in each]
    wrong = [name for name, result in results.items() if not result["right"]]
    broken = [name for name, result in results.items() if not result["whole"]]
    slowest = min(speed, key=speed.get)

    def row(what, ratio, bar=None, detail=None):
        target = f"at least {bar}" if bar and threads == 1 else "no bar"
        report(
            f"native, {threads} thread{'s' * (threads > 1)}, {what}", ratio, target, detail or {}
        )

    for name in times:
        row(name + " (not whole)" * (name in broken), speed[name], detail=times[name])
    row("share that is right", 1 - len(wrong) / len(times), 1)
    row("share captured whole", 1 - len(broken) / len(times), 0.9)
    row("geometric mean against NumPy", geometric_mean(speed.values()), 4)
    row(f"the slowest, {slowest}", speed[slowest], 0.9)
    if lead:
        row(f"against Numba, on the {len(lead)} that it compiles", geometric_mean(lead), 1.2)
    assert not wrong


if __name__ == "__main__":
    main(*sys.argv[1:])
