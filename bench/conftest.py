"""Benchmarks report ratios against a peer that is timed in the same run."""

import timeit

import pytest

ROUNDS = 41
ROUND_SECONDS = 0.004
RATIOS = pytest.StashKey[list]()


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
def report(request, benchmark):
    """`report(what, ratio, target, times)` adds a line to the summary."""

    def add(what, ratio, target, times):
        benchmark.extra_info[what] = ratio
        detail = ", ".join(f"{label} {readable(seconds)}" for label, seconds in times.items())
        line = f"{what}: {ratio:.2f}x ({target}) {detail}"
        request.config.stash.setdefault(RATIOS, []).append(line)

    return add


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
