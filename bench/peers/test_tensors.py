"""Tensors and layers, against torch._dynamo. Both backends do nothing."""

import time

import numba
import numpy as np
import pytest
import torch

import guardcache
from guardcache.core import Resolver, cache_of
from guardcache.core.lookup.trie import first_plan
from tests.models.architectures import inputs_of, model_of


def backend(graph, example_inputs):
    result = (torch.ones(4, 16),)
    return lambda *inputs: result


def both(function):
    options = {"backend": backend, "fullgraph": True, "dynamic": False}
    return guardcache.jit(function, **options), torch.compile(function, **options)


def add(x, y):
    return x + y


def forward(model, x):
    return model(x)


def blocks(count, width=16):
    nn = torch.nn
    parts = [(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU()) for _ in range(count)]
    return nn.Sequential(*[nn.Sequential(*layers) for layers in parts])


def test_two_tensors_against_dynamo(race, report):
    ours, theirs = both(add)
    names = {"ours": ours, "theirs": theirs, "x": torch.ones(4, 16), "y": torch.ones(4, 16)}
    times = race(names, jit="ours(x, y)", dynamo="theirs(x, y)")
    assert guardcache.stats(ours).misses == 1
    ratio = times["dynamo"] / times["jit"]
    report("hit with two tensors, speed against Dynamo", ratio, "at least 40, goal 80", times)


def logits(model, tokens):
    return model(tokens).logits


def idle_compiler(module, example_inputs):
    """For both sides. The outputs have the right shapes, as Python code uses them."""
    result = module(*example_inputs)
    return lambda *inputs: result


def hundred_blocks():
    return *both(forward), blocks(100), torch.ones(4, 16)


def llama():
    ours = guardcache.jit(logits, backend=guardcache.backends.fx(idle_compiler), fullgraph=True)
    theirs = torch.compile(logits, backend=idle_compiler, fullgraph=True, dynamic=False)
    return ours, theirs, model_of("llama", num_hidden_layers=32), inputs_of("llama")["input_ids"]


@numba.njit
def read_lines(origin, indices):
    total = 0
    for index in indices:
        total += origin[index]
    return total


@pytest.mark.parametrize("prepare", [hundred_blocks, llama])
@torch.no_grad()
def test_a_model_against_dynamo(race, race_cold, report, prepare):
    ours, theirs, model, x = prepare()
    name, names = prepare.__name__, {"ours": ours, "theirs": theirs, "model": model, "x": x}
    names["look_up"] = Resolver(ours)
    for _ in range(5):
        ours(model, x)
    # The floor: a loop that reads each cache line with a guarded word once, in address order.
    _, words = first_plan(cache_of(ours))
    origin = names["origin"] = np.zeros(1, np.int64)
    lines = (np.unique(np.array(words) // 64 * 64) - origin.ctypes.data) // 8
    names["lines"], names["read_lines"] = lines.astype(np.uint64), read_lines
    times = race(
        names,
        jit="ours(model, x)",
        dynamo="theirs(model, x)",
        lookup="look_up(model, x)",
        floor="read_lines(origin, lines)",
    )
    assert (guardcache.stats(ours).misses, guardcache.stats(ours).graphs) == (1, 1)
    ratio = times["dynamo"] / times["jit"]
    report(f"hit on {name}, speed against Dynamo", ratio, "at least 10, goal 25", times)
    what = f"its lookup, time against reading {len(words)} words in {len(lines)} lines"
    report(what, times["lookup"] / times["floor"], "no bar", {})
    cold = race_cold(jit=lambda: ours(model, x), dynamo=lambda: theirs(model, x))
    report(
        f"cold hit on {name}, speed against Dynamo", cold["dynamo"] / cold["jit"], "no bar", cold
    )


def test_first_call_on_100_blocks_against_dynamo(benchmark, report):
    for function in both(forward):  # both sides import most of torch on their very first call
        function(blocks(1, width=3), torch.ones(2, 3))
    samples = {"jit": [], "dynamo": []}

    def one_round():
        torch.compiler.reset()
        width = 17 + len(samples["jit"])  # one that no cache of inferences has seen
        model, x = blocks(100, width), torch.ones(4, width)
        for label, function in zip(samples, both(forward), strict=True):
            started = time.perf_counter()
            function(model, x)
            samples[label].append(time.perf_counter() - started)

    benchmark.pedantic(one_round, rounds=3)
    times = {label: min(seconds) for label, seconds in samples.items()}
    ratio = times["dynamo"] / times["jit"]
    report("first call on 100 blocks, speed against Dynamo", ratio, "at least 3, goal 10", times)
