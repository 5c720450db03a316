"""What a profile adds to a hit of each other JIT, and its memory over a million calls."""

import contextlib
import functools
import gc
import itertools
import os
import timeit
import tracemalloc

import jax
import numba
import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import guardcache
from bench.conftest import ROUNDS
from tests.support.gpu import pretended_gpu

ALLOWED_SECONDS, ALLOWED_SHARE = 2e-6, 0.2
BURSTS, BURST_CALLS = 25, 40
CALLS = 1_000_000


def add(x, y):
    return x + y


def fill(x, n):
    tl.store(x, n)


def with_triton():
    """With no GPU, `warmup` does all that a launch does, up to the call of the driver."""
    return functools.partial(triton.jit(fill).warmup, grid=(1,)), torch.ones(4), 5


# The function and its two arguments. Each does next to no work, so the overhead shows most.
HITS = {
    "torch": lambda: (torch.compile(add, backend="eager"), torch.ones(4), torch.ones(4)),
    "jax": lambda: (jax.jit(add), jax.numpy.ones(4), jax.numpy.ones(4)),
    "numba": lambda: (numba.njit(add), np.ones(4), np.ones(4)),
    "triton": with_triton,
    "lru_cache": lambda: (functools.lru_cache(128)(add), 1, 2),
}


@pytest.fixture(params=HITS)
def kind(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", os.fspath(tmp_path))
    with pretended_gpu() if request.param == "triton" else contextlib.nullcontext():
        yield request.param


def test_a_hit_under_a_profile(kind, benchmark, report):
    timer = timeit.Timer("f(x, y)", globals=dict(zip("fxy", HITS[kind](), strict=True)))
    timer.timeit(1)
    samples = {"off": [], "on": []}

    def hit():
        """The bursts are short, as a busy machine interrupts a slower statement more often."""
        return min(timer.repeat(BURSTS, BURST_CALLS)) / BURST_CALLS

    def one_round():
        samples["off"].append(hit())
        with guardcache.profile(include=kind) as profile:
            samples["on"].append(hit())
        assert [(row.kind, row.hit_rate) for row in profile.caches] == [(kind, 1)]

    benchmark.pedantic(one_round, rounds=ROUNDS)
    times = {label: min(each) for label, each in samples.items()}
    times["added"] = times["on"] - times["off"]
    allowed = max(ALLOWED_SECONDS, ALLOWED_SHARE * times["off"])
    what = f"{kind}, time added to a hit against 2 us or a fifth"
    report(what, times["added"] / allowed, "at most 1", times)


def memory_after(tenths):
    """The bytes that Python has allocated, after the first and the last of ten equal runs."""
    sizes = []
    tracemalloc.start()
    try:
        for _ in tenths:
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return sizes[0], sizes[-1]


def check_memory(what, kind, call, benchmark, report):
    def tenths():
        with guardcache.profile(include=kind) as profile:
            for _ in range(10):
                for _ in range(CALLS // 10):
                    call()
                yield
        assert profile.calls == CALLS

    first, last = benchmark.pedantic(memory_after, (tenths(),), rounds=1)
    what += f", memory after a million calls ({last:,} bytes) against 100,000 ({first:,})"
    report(what, last / first, "at most 1.25", {})


def test_memory_over_a_million_hits(kind, benchmark, report):
    call = functools.partial(*HITS[kind]())
    call()
    check_memory(f"{kind}, hits", kind, call, benchmark, report)


def test_memory_over_a_million_misses(benchmark, report):
    """Only `lru_cache` can miss that often, here with a new key each time."""
    f, keys = functools.lru_cache(128)(add), itertools.count()
    check_memory("lru_cache, misses", "lru_cache", lambda: f(next(keys), 1), benchmark, report)
