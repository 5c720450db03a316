"""`specialize` against the dispatchers and key functions that kernel authors use today."""

import inspect

import numba
import numpy as np
import pytest
import torch

import guardcache
from guardcache import Array, Const, Int

TENSORS = ["q", "k", "v", "out", "bias", "mask"]
INTS = ["rows", "cols", "depth", "q_stride", "k_stride", "v_stride", "out_stride", "heads"]
CONSTANTS = {"block_m": 128, "block_n": 64, "causal": True, "mode": "fast", "scale": 0.125}
NAMES = [*TENSORS, *INTS, *CONSTANTS]


def trivial(x, y):
    pass


def test_two_arrays_against_numba(race, report):
    ours = guardcache.specialize(lambda request: trivial)(trivial)
    names = {"ours": ours, "theirs": numba.njit(trivial), "x": np.ones(4), "y": np.ones(4)}
    times = race(names, specialize="ours(x, y)", numba="theirs(x, y)")
    assert guardcache.stats(ours).misses == 1
    ratio = times["numba"] / times["specialize"]
    report("two arrays, speed against Numba", ratio, "at least 1.5", times)


def launch(
    q, k, v, out, bias, mask, rows, cols, depth, q_stride, k_stride, v_stride, out_stride, heads,
    block_m, block_n, causal, mode, scale,
):  # fmt: skip
    pass


def keyed_in_python():
    """A launcher whose key function is generated for the signature, unrolled, as Triton's is."""

    def tensor_class(tensor):
        return tensor.dtype, tensor.device, tensor.data_ptr() % 16 == 0

    def int_class(number):
        return type(number), number == 1, number % 16 == 0

    key = [f"tensor_class({n})" for n in TENSORS] + [f"int_class({n})" for n in INTS]
    source = f"""
def launcher({", ".join(NAMES)}):
    key = ({", ".join([*key, *CONSTANTS])})
    return (kernels.get(key) or kernels.setdefault(key, launch))({", ".join(NAMES)})
"""
    names = {"tensor_class": tensor_class, "int_class": int_class, "kernels": {}, "launch": launch}
    exec(source, names)
    return names["launcher"]


@pytest.mark.parametrize("by_keyword", [[], [*CONSTANTS]], ids=["by position", "with keywords"])
def test_19_arguments_against_a_key_function(race, report, request, by_keyword):
    assert list(inspect.signature(launch).parameters) == NAMES
    params = dict.fromkeys(TENSORS, Array(shape="rank", align=16))
    params |= dict.fromkeys(INTS, Int(equals_one=True, divisible_by=16))
    params |= dict.fromkeys(CONSTANTS, Const())
    ours = guardcache.specialize(lambda request: launch, params=params)(launch)
    names = {name: torch.ones(8, 16) for name in TENSORS} | CONSTANTS
    names |= dict(zip(INTS, [8, 16, 1, 16, 16, 16, 16, 12], strict=True))
    names |= {"ours": ours, "theirs": keyed_in_python()}
    arguments = ", ".join(f"{name}={name}" if name in by_keyword else name for name in NAMES)
    times = race(names, specialize=f"ours({arguments})", python_key=f"theirs({arguments})")
    assert guardcache.stats(ours).misses == 1
    what = f"19 arguments {request.node.callspec.id}, speed against a Python key"
    report(what, times["python_key"] / times["specialize"], "at least 4", times)
