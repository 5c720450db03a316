"""The helpers of Triton and Warp, and the example that runs Warp's kernels."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import guardcache

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("own_forms")

LANGUAGES = {
    "triton": """
import triton, triton.language as tl
N = tl.constexpr(2)
@triton.jit
def inner(x): return x * N + 1
@triton.jit
def helper(x): return tl.sum(inner(x))
def kernel(p, n: tl.constexpr = 4): tl.store(p, helper(tl.load(p + tl.arange(0, n))))
CHANGE = "N = tl.constexpr(3)"
FORM = triton.JITFunction, lambda f: f.fn
""",
    "warp": """
import warp as wp
N = 2.0
@wp.func
def inner(x: float): return x * N + 1
@wp.func
def helper(x: float): return wp.sin(inner(x))
def kernel(p: wp.array[float]): p[wp.tid()] = helper(p[0])
CHANGE = "N = 3.0"
FORM = wp.Function, lambda f: (f.key, f.func)
""",
}


@pytest.fixture
def load(tmp_path, module, monkeypatch):
    monkeypatch.setenv("WARP_CACHE_PATH", str(tmp_path))

    def run(source):
        (path := tmp_path / f"{len([*tmp_path.iterdir()])}.py").write_text(source)
        kernels = module("", f"kernels_{tmp_path.name}", __file__=str(path))
        exec(compile(source, str(path), "exec"), vars(kernels))
        return kernels

    return run


@pytest.fixture(params=LANGUAGES)
def source(request):
    pytest.importorskip(request.param)
    return LANGUAGES[request.param]


def test_without_a_form_the_problem_says_what_to_do(source, load, compiler, assert_rebuilds):
    kernels = load(source)
    assert_rebuilds(kernels, kernels.CHANGE, 0)
    problem = compiler.requests[0].key_problem
    assert compiler.keys == [None, None]
    assert problem.startswith("helper (read at")
    assert f"register_stable_form({kernels.FORM[0].__name__}, form)" in problem


def test_with_a_form_the_key_follows_the_helpers(source, load, compiler, assert_rebuilds):
    kernels = load(source)
    guardcache.register_stable_form(*kernels.FORM)
    assert_rebuilds(kernels, kernels.CHANGE, 0)
    documented = source.replace("): return x * N", '):\n    "Scale it."\n    return x * N')
    for text in (source.replace("N + 1", "N + 2"), documented):
        guardcache.specialize(compiler)(load(text).kernel)(0)
    assert len(set(compiler.keys) - {None}) == 3
    assert compiler.keys[3] == compiler.keys[0]


def test_the_key_is_the_same_in_another_process(source, load, compiler):
    kernels = load(source)
    guardcache.register_stable_form(*kernels.FORM)
    guardcache.specialize(compiler)(kernels.kernel)(0)
    program = f"""
import guardcache, runpy
names = runpy.run_path({kernels.__file__!r}, run_name={kernels.__name__!r})
guardcache.register_stable_form(*names["FORM"])
print(guardcache.specialize(lambda request: lambda *_: request.key)(names["kernel"])(0))
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert printed.split()[-1] == compiler.keys[0]


def test_each_overload_of_a_warp_function_is_guarded_without_a_form(load, assert_rebuilds):
    pytest.importorskip("warp")
    overloads = [("float", "1.0"), ("int", "M"), ("wp.vec3", "1.0")]
    text = "".join(f"@wp.func\ndef scaled(x: {t}): return x * {by}\n" for t, by in overloads)
    kernels = load(f"import warp as wp\nM = 2\n{text}def kernel(x): return scaled(x)\n")
    assert_rebuilds(kernels, "M = 3", 0)


def test_the_example_runs_warp_kernels(load):
    wp = pytest.importorskip("warp")
    kernels = load("""
import warp as wp
OFFSET = 1.0
@wp.func
def moved(point: wp.vec3): return point + wp.vec3(OFFSET)
def step(points, lengths, scale):
    i = wp.tid()
    lengths[i] = moved(points[i])[2] * scale
""")
    step = runpy.run_path(str(ROOT / "examples/warp_kernel.py"))["kernel"](kernels.step)

    def run(count, scale):
        points = wp.array([[0, 0, z] for z in range(count)], dtype=wp.vec3, device="cpu")
        lengths = wp.zeros(count, dtype=wp.float32, device="cpu")
        step[count](points, lengths, scale)
        return lengths.numpy().tolist()

    assert run(2, 2.0) == [2, 4]
    assert run(3, 0.5) == [0.5, 1, 1.5]
    kernels.OFFSET = 10.0
    assert run(2, 1.0) == [10, 11]
    kernels.OFFSET = 1.0
    assert run(1, 1.0) == [1]
    assert (guardcache.stats(step).misses, guardcache.stats(step).hits) == (2, 2)


def test_a_warp_device_is_a_field_and_a_key(load, compiler):
    wp = pytest.importorskip("warp")
    specs = {"x": guardcache.Fields("device"), "y": guardcache.Key(lambda y: y.device)}
    kernel = guardcache.specialize(compiler, params=specs)(lambda x, y: x)
    arrays = [wp.zeros(size, device="cpu") for size in (1, 2)]
    assert [kernel(*arrays), kernel(*arrays[::-1])] == [1, 1]
