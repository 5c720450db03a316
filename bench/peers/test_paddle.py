"""Paddle's tensors and models, against Paddle's own SOT and against our hits on torch."""

import numpy as np
import paddle
import pytest
import torch
from paddle.jit.sot.opcode_translator.custom_code import CustomCode
from paddle.jit.sot.opcode_translator.executor.executor_cache import OpcodeExecutorCache
from paddle.jit.sot.utils.envs import guard_tree_guard

import guardcache


def backend(graph, example_inputs):
    result = (None,) * len(graph.outputs)
    return lambda *inputs: result


def forward(model, x):
    return model(x)


def add(x, y):
    return x + y


@pytest.mark.parametrize("has_tree", [False, True], ids=["default guards", "guard tree"])
@paddle.no_grad()
def test_resnet_against_sot(race, report, has_tree):
    """Our whole hit, against SOT's guards alone."""
    model, x = paddle.vision.models.resnet50(), paddle.ones([1, 3, 64, 64])
    model.eval()
    ours, cache, times = guardcache.jit(forward, backend=backend), OpcodeExecutorCache(), {}

    def on_frame(frame):
        """SOT's guards take a kind of frame that exists only during this callback."""
        with guard_tree_guard(has_tree):
            cache.clear()
            cache(frame, training=False)
        ((_, guard),), tree = cache.cache[frame.f_code]
        check = tree.lookup if has_tree else guard
        assert check(frame) == (0 if has_tree else True)
        names = {"ours": ours, "model": model, "x": x, "check": check, "frame": frame}
        times.update(race(names, jit="ours(model, x)", sot="check(frame)"))
        return CustomCode(None, True)

    with paddle.jit.sot.utils.StepInfoManager().step_guard(forward.__code__):
        paddle.framework.core.set_eval_frame(on_frame)
        try:
            forward(model, x)
        finally:
            paddle.framework.core.set_eval_frame(None)
    stats = guardcache.stats(ours)
    assert (stats.misses, stats.graphs, stats.breaks) == (1, 1, 0)
    what = f"hit on ResNet-50, speed against SOT's {'guard tree' if has_tree else 'guards'}"
    report(what, times["sot"] / times["jit"], "at least 10, goal 25", times)


@pytest.mark.parametrize("kind", ["jit", "specialize"])
def test_two_tensors_against_torchs(race, report, kind):
    def decorated():
        if kind == "jit":
            return guardcache.jit(add, backend=backend)
        return guardcache.specialize(lambda request: lambda x, y: None)(add)

    ones = np.ones((4, 16), np.float32)
    names = {"f": decorated(), "a": paddle.to_tensor(ones), "b": paddle.to_tensor(ones)}
    names |= {"g": decorated(), "x": torch.tensor(ones), "y": torch.tensor(ones)}
    times = race(names, paddle="f(a, b)", torch="g(x, y)")
    assert guardcache.stats(names["f"]).misses == 1
    what = f"{kind} on two Paddle tensors, time against torch's"
    report(what, times["paddle"] / times["torch"], "no bar", times)
