"""Tensors and layers, against torch._dynamo. Both backends do nothing."""

import time

import torch

import guardcache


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
    report("hit with two tensors, speed against Dynamo", ratio, "at least 20, goal 50", times)


def test_100_blocks_against_dynamo(race, report):
    ours, theirs = both(forward)
    names = {"ours": ours, "theirs": theirs, "model": blocks(100), "x": torch.ones(4, 16)}
    times = race(names, jit="ours(model, x)", dynamo="theirs(model, x)")
    assert guardcache.stats(ours).misses == 1
    ratio = times["dynamo"] / times["jit"]
    report("hit on 100 blocks, speed against Dynamo", ratio, "at least 3, goal 10", times)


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
