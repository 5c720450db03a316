"""What a profile adds to a hit of each other JIT, and its memory over a million calls."""

import contextlib
import functools
import gc
import itertools
import mmap
import os
import sys
import timeit
from pathlib import Path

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


def memory():
    """The number of Python's objects, and the resident bytes, which also show what C allocates."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return sys.getallocatedblocks(), pages * mmap.PAGESIZE


def check_memory(what, kind, call, benchmark, report):
    """The growth from the first tenth of the calls, which fills all that is bounded, to the end."""
    if sys.platform != "linux":
        pytest.skip("the resident size is read from /proc")

    def memory_after(calls):
        for _ in range(calls):
            call()
        return memory()

    with guardcache.profile(include=kind) as profile:
        early = memory_after(CALLS // 10)
        late = benchmark.pedantic(memory_after, (CALLS - CALLS // 10,), rounds=1)
    assert profile.calls == CALLS
    objects, size = (last - first for first, last in zip(early, late, strict=True))
    report(f"{what}, {objects:+,} objects, per 100 calls", 100 * objects / CALLS, "at most 1", {})
    report(f"{what}, {size:+,} resident bytes, per call", size / CALLS, "at most 1", {})


def test_memory_over_a_million_hits(kind, benchmark, report):
    call = functools.partial(*HITS[kind]())
    call()
    check_memory(f"{kind}, hits", kind, call, benchmark, report)


def test_memory_over_a_million_misses(benchmark, report):
    """Only `lru_cache` can miss that often, here with a new key each time."""
    f, keys = functools.lru_cache(128)(add), itertools.count()
    check_memory("lru_cache, misses", "lru_cache", lambda: f(next(keys), 1), benchmark, report)
