"""What a hit costs while a profile runs, and when none does."""

import numpy as np
import pytest

import guardcache
from bench.conftest import ROUNDS, calibrated
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import ArrayMatchGuard, GuardNode


def add(x, y):
    return x + y


def empty(x, y):
    pass


def bare_cache():
    cache = guardcache.CodeCache()
    cache.insert([GuardNode(ArrayMatchGuard("f8", [4]), [LocalVarExprNode("x")])], empty)
    return cache.lookup


def specialized():
    return guardcache.specialize(lambda request: empty)(add)


WORKLOADS = {
    "jit on x + y": (lambda: guardcache.jit(add), "f(x, y)"),
    "specialize": (specialized, "f(x, y)"),
    "specialize over 1,000 entries": (specialized, "for x in xs: f(x, x)"),
    "a bare CodeCache": (bare_cache, "f(frame)"),
}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_hit_under_a_profile(workload, benchmark, report):
    make, statement = WORKLOADS[workload]
    names = {"x": np.ones(4), "y": np.ones(4), "xs": [np.ones(n) for n in range(1000)]}
    names["frame"] = guardcache.Frame(names)
    never, followed = (calibrated(statement, {**names, "f": make()}) for _ in range(2))
    samples = {"never": [], "on": [], "off": []}

    def one_round():
        samples["never"].append(never())
        with guardcache.profile() as profile:
            followed()  # the first hit of each entry describes it to the new profile
            samples["on"].append(followed())
        assert profile.hit_rate == 1
        samples["off"].append(followed())

    benchmark.pedantic(one_round, rounds=ROUNDS)
    times = {label: min(each) for label, each in samples.items()}
    report(f"{workload}, profile on", times["on"] / times["never"], "at most 3", times)
    report(f"{workload}, profile off again", times["off"] / times["never"], "1", {})
