"""Tiny models from `transformers`, against plain torch and against `torch.compile`."""

import statistics
import time

import pytest
import torch

import guardcache
from tests.models.architectures import TASKS, inputs_of, model_of

LARGER = {
    "llama": {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4, "head_dim": 32},
    "resnet": {"embedding_size": 32, "hidden_sizes": [32, 64, 128], "depths": [2, 2, 2]},
}


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    with torch.no_grad():
        yield


def seconds_of(function, inputs):
    started = time.perf_counter()
    function(**inputs)
    return time.perf_counter() - started


def test_all_architectures_against_dynamo(benchmark, report):
    """Dynamo has the backend "eager", which like our default one compiles nothing."""
    for compile_model in (guardcache.jit, lambda model: torch.compile(model, backend="eager")):
        compile_model(torch.nn.Linear(3, 3))(torch.ones(3))  # the first call of all imports much
    rows = benchmark.pedantic(lambda: [measure(name) for name in TASKS], rounds=1)
    for name, row in zip(TASKS, rows, strict=True):
        times = {label: row[label] for label in ("plain", "jit", "dynamo", "first", "dynamo_first")}
        note = f"{row['breaks']} breaks, {'whole' if row['is_whole'] else 'not whole'} under fx"
        report(f"{name}, speed against plain", row["plain"] / row["jit"], note, times)

    def mean(slow, fast):
        return statistics.geometric_mean(row[slow] / row[fast] for row in rows)

    report("warm, speed against plain", mean("plain", "jit"), "at least 1.35, goal 2", {})
    report("the same for Dynamo", mean("plain", "dynamo"), "no target", {})
    first = mean("dynamo_first", "first")
    report("first call, speed against Dynamo", first, "at least 3, goal 10", {})
    breaks = statistics.median(row["breaks"] for row in rows)
    report("median of breaks", breaks, "at most 3, goal 0", {})
    whole = statistics.mean(row["is_whole"] for row in rows)
    report('share that is one graph under fx("eager")', whole, "at least 0.9, goal 1", {})


def measure(name):
    torch.compiler.reset()
    model, inputs = model_of(name), inputs_of(name)
    expected = model(**inputs).logits
    ours, theirs = guardcache.jit(model), torch.compile(model, backend="eager")
    row = {"first": seconds_of(ours, inputs), "dynamo_first": seconds_of(theirs, inputs)}
    calls = {"plain": model, "jit": ours, "dynamo": theirs}
    rounds = [[seconds_of(call, inputs) for call in calls.values()] for _ in range(60)]
    row |= zip(calls, map(min, zip(*rounds, strict=True)), strict=True)
    assert torch.equal(ours(**inputs).logits, expected)
    handed_over = guardcache.jit(model, backend=guardcache.backends.fx("eager"))
    torch.testing.assert_close(handed_over(**inputs).logits, expected)
    stats = guardcache.stats(handed_over)
    row["is_whole"] = (stats.graphs, stats.breaks) == (1, 0)
    return row | {"breaks": guardcache.stats(ours).breaks}


@pytest.mark.parametrize("name", LARGER)
def test_inductor_against_torch_compile(race, report, name):
    model, inputs = model_of(name, **LARGER[name]), inputs_of(name)
    ours, theirs = guardcache.jit(model, backend="inductor"), torch.compile(model)
    expected = theirs(**inputs).logits  # first, as it changes `Module.__init__`, which we guard
    torch.testing.assert_close(ours(**inputs).logits, expected, rtol=1e-3, atol=1e-4)
    names = {"ours": ours, "theirs": theirs, "model": model, "inputs": inputs}
    calls = {"jit": "ours(**inputs)", "compile": "theirs(**inputs)", "plain": "model(**inputs)"}
    times = race(names, **calls)
    assert guardcache.stats(ours).misses == 1
    ratio = times["compile"] / times["jit"]
    report(f"{name} on inductor, speed against torch.compile", ratio, "at least 1", times)
