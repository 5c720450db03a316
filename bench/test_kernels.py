"""Scientific kernels on the default backend: speed when warm, and the cost of a first call."""

import statistics

import numpy as np

import guardcache
from bench.kernels import KERNELS, best_times, timed_call
from guardcache._ops import inference
from tests.conftest import assert_same


def test_warm_speed(kernel_name, benchmark, report):
    function, args = KERNELS[kernel_name].function, KERNELS[kernel_name].arguments()
    jitted = guardcache.jit(function)
    _, expected = timed_call(function, args)
    for _ in range(2):  # a translation and a hit
        assert_same(timed_call(jitted, args)[1], expected)
    times = benchmark.pedantic(best_times, ({"jit": jitted, "plain": function}, args, 7))
    stats = guardcache.stats(jitted)
    how = "plain" if stats.fallbacks else "with breaks" if stats.breaks else "whole"
    report(f"speed of {kernel_name} ({how})", times["plain"] / times["jit"], "at least 0.9", times)


def seconds_to_translate(kernel):
    """How much longer the first call takes than the second."""
    inference._cache.clear()  # or the other benchmarks have inferred every meta
    jitted, args = guardcache.jit(kernel.function), kernel.arguments()
    return timed_call(jitted, args)[0] - timed_call(jitted, args)[0]


def test_first_calls(kernel_names, benchmark, report):
    guardcache.jit(lambda x: x + 1)(np.ones(1))  # imports the executor, once for the process
    seconds = benchmark.pedantic(
        lambda: {name: seconds_to_translate(KERNELS[name]) for name in kernel_names}
    )
    median = statistics.median(seconds.values())
    report("median translation, in units of 30 ms", median / 0.030, "at most 1", seconds)
