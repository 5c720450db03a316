"""`jit` against plain execution on random programs. GUARDCACHE_FUZZ=start:stop picks the seeds."""

import os
import warnings

import numpy as np
import pytest

import guardcache
from tests.conftest import assert_same
from tests.fuzz.programs import CALL, START, write_changes, write_program

SEEDS = range(*map(int, os.environ.get("GUARDCACHE_FUZZ", "0:150").split(":")))
BATCH = 50
CALLS = 10
COMPILED_CALL = compile(CALL, "<call>", "exec")


def compare(seed):
    """Run one program in two worlds that change alike, and return the counters of `jit`."""
    source = write_program(seed)
    plain, ours = worlds = {}, {}
    for world in worlds:
        exec(compile(source + START, "<program>", "exec"), world)
    ours["function"] = guardcache.jit(ours["function"], dynamic=[None, True, False][seed % 3])
    for call, change in enumerate(write_changes(seed, CALLS)):
        for world in worlds:
            exec(change, world)
            exec(COMPILED_CALL, world)
        try:
            assert_same(ours["seen"], plain["seen"])
        except (AssertionError, ValueError):
            body = source[source.index("def function") :]
            pytest.fail(f"seed {seed}, call {call}:\n{body}\n{ours['seen']}\n{plain['seen']}")
    return guardcache.stats(ours["function"])


@pytest.mark.parametrize("start", SEEDS[::BATCH])
def test_random_programs_behave_as_plain(start):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        counters = [compare(seed) for seed in range(start, start + BATCH)]
    assert all(each.calls == CALLS for each in counters)
    assert sum(each.hits for each in counters) > BATCH
