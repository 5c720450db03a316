"""Many attribute guards, against torch._dynamo. Both backends do nothing."""

import numpy as np
import torch

import guardcache


class Settings:
    def __init__(self, n):
        self.a, self.b, self.c, self.d, self.e = range(n, n + 5)
        self.f, self.g, self.h, self.i, self.j = range(n + 5, n + 10)


def step(x, layers):
    total = 0
    for s in layers:
        total += s.a + s.b + s.c + s.d + s.e + s.f + s.g + s.h + s.i + s.j
    return x + total


def test_1000_attribute_guards_against_dynamo(race, report):
    def backend(graph, example_inputs):
        return lambda x: (x,)

    ours = guardcache.jit(step, backend=backend, fullgraph=True, dynamic=False)
    theirs = torch.compile(step, backend=backend, fullgraph=True, dynamic=False)
    names = {"ours": ours, "theirs": theirs, "array": np.ones(4), "tensor": torch.ones(4)}
    names["layers"] = [Settings(n) for n in range(100)]
    times = race(names, jit="ours(array, layers)", dynamo="theirs(tensor, layers)")
    assert guardcache.stats(ours).misses == 1
    assert len(guardcache.explain(ours).entries[0].guards) > 1000
    ratio = times["dynamo"] / times["jit"]
    report("1,000 attribute guards, speed against Dynamo", ratio, "at least 40, goal 100", times)
