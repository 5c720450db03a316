"""Benchmarks report ratios against a peer that is timed in the same run."""

import operator
import re
import statistics
import time
import timeit

import numpy as np
import pytest

from bench.kernels import KERNELS

ROUNDS = 41
ROUND_SECONDS = 0.004
COLD_ROUNDS = 31
FLUSHED_BYTES = 256 << 20  # several times any processor's caches
RATIOS = pytest.StashKey[list]()
BAR = re.compile(r"at (least|most) ([\d.]+)(,|$)")


def pytest_addoption(parser):
    parser.addoption("--bars", action="store_true", help="fail if a ratio misses its bar")
    parser.addoption("--kernels", help="the scientific kernels to run, such as jacobi,lu")


def chosen_kernels(config):
    chosen = config.getoption("kernels")
    names = chosen.split(",") if chosen else list(KERNELS)
    if unknown := [name for name in names if name not in KERNELS]:
        raise pytest.UsageError(f"no kernel is named {unknown[0]!r}: choose from {list(KERNELS)}")
    return names


def pytest_generate_tests(metafunc):
    if "kernel_name" in metafunc.fixturenames:
        metafunc.parametrize("kernel_name", chosen_kernels(metafunc.config))


@pytest.fixture
def kernel_names(pytestconfig):
    return chosen_kernels(pytestconfig)


def calibrated(statement, names):
    """A function that times `statement` for one round, and gives seconds per execution."""
    # The names become locals, and the statement is inlined in the loop, so that little is timed
    # but the statement.
    setup = "; ".join(f"{name} = names[{name!r}]" for name in names)
    timer = timeit.Timer(statement, setup, globals={"names": names})
    timer.timeit(1)
    count = 1
    while min(timer.repeat(3, count)) < ROUND_SECONDS:  # one stall must not end the search
        count *= 2
    return lambda: timer.timeit(count) / count


@pytest.fixture
def race(benchmark):
    """`race(names, ours=statement, peer=statement, ...)` gives each one's best time, in seconds.

    The statements take turns, so that a busy machine slows them alike.
    """

    def run(names, **statements):
        timers = {label: calibrated(statement, names) for label, statement in statements.items()}
        loop = calibrated("pass", {})
        times = {label: [] for label in timers}
        loop_times = []

        def one_round():
            loop_times.append(loop())
            for label, timer in timers.items():
                times[label].append(timer())

        benchmark.pedantic(one_round, rounds=ROUNDS)
        best = {label: min(samples) - min(loop_times) for label, samples in times.items()}
        benchmark.extra_info.update(best)
        return best

    return run


@pytest.fixture
def race_cold():
    """`race_cold(ours=function, ...)` gives each one's median time with the caches flushed."""
    memory = np.zeros(FLUSHED_BYTES, np.uint8)

    def seconds_of(function):
        memory[::64] += 1
        started = time.perf_counter()
        function()
        return time.perf_counter() - started

    def run(**functions):
        rounds = [list(map(seconds_of, functions.values())) for _ in range(COLD_ROUNDS)]
        return dict(zip(functions, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    return run


def misses_bar(ratio, target):
    bar = BAR.match(target)
    return bar and (operator.lt if bar[1] == "least" else operator.gt)(ratio, float(bar[2]))


@pytest.fixture
def report(request, benchmark):
    """`report(what, ratio, target, times)` adds a line to the summary.

    A `target` that starts like "at least 3" or "at most 1.5," sets a bar.
    """
    missed = []

    def add(what, ratio, target, times):
        benchmark.extra_info[what] = ratio
        detail = ", ".join(f"{label} {readable(seconds)}" for label, seconds in times.items())
        line = f"{what}: {ratio:.2f}x ({target}) {detail}"
        if misses_bar(ratio, target):
            missed.append(line := f"MISSED {line}")
        request.config.stash.setdefault(RATIOS, []).append(line)

    yield add
    if missed and request.config.getoption("bars"):
        pytest.fail("\n".join(missed), pytrace=False)


def readable(seconds):
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 1000:
            return f"{seconds * scale:.1f} {unit}"
    return f"{seconds:.2f} s"


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("ratios")
    for line in config.stash.get(RATIOS, []):
        terminalreporter.line(line)
