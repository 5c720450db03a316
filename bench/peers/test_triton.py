"""The launcher of examples/triton_kernel.py against the lookup in Triton's `JITFunction.run`."""

import runpy
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.jit import compute_cache_key, create_function_from_signature

import guardcache

launcher = runpy.run_path(str(Path(__file__).parents[2] / "examples/triton_kernel.py"))["launcher"]


@triton.jit
def attend(
    q, k, v, out, bias, rows, cols, depth, q_stride, k_stride, v_stride, heads, scale,
    block_m: tl.constexpr, block_n: tl.constexpr, causal: tl.constexpr, mode: tl.constexpr,
):  # fmt: skip
    at = tl.program_id(0) * block_m + tl.arange(0, block_m)
    scores = tl.load(q + at * q_stride) * tl.load(k + at * k_stride) * scale
    tl.store(out + at, tl.exp(scores) * tl.load(v + at * v_stride), mask=at < rows)


@pytest.mark.parametrize("by_keyword", [0, 4], ids=["by position", "with keywords"])
def test_17_arguments_against_tritons_lookup(race, report, request, by_keyword):
    """Each side finds the compiled kernel, and neither launches it."""
    tensors = [torch.ones(8, 16) for _ in range(5)]
    values = [*tensors, 8, 16, 1, 16, 16, 16, 12, 0.125, 128, 64, True, "fast"]
    names = dict(zip(attend.arg_names, values, strict=True))
    arguments = ", ".join(f"{n}={n}" if i >= 17 - by_keyword else n for i, n in enumerate(names))
    target = GPUTarget("cuda", 90, 32)
    ours, backend = launcher(attend, target, lambda request: id), make_backend(target)
    names |= {"resolve": ours.resolve, "key_of": compute_cache_key, "keys": {}, "kernels": {}}
    names["bind"] = create_function_from_signature(attend.signature, attend.params, backend)
    lookup = f"_, found, options = bind({arguments}); kernels.get(key_of(keys, found, options))"
    times = race(names, specialize=f"resolve({arguments})", triton=lookup)
    assert guardcache.stats(ours).misses == 1
    what = f"17 arguments {request.node.callspec.id}, speed against Triton's binder, key and dict"
    report(what, times["triton"] / times["specialize"], "at least 6, goal 12", times)
