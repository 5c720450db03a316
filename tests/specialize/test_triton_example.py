"""examples/triton_kernel.py classes launches as Triton's own binder does."""

import collections
import random
import runpy
from pathlib import Path

import pytest

import guardcache

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton", minversion="3.9")
import triton.language as tl  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import make_backend  # noqa: E402
from triton.runtime.jit import create_function_from_signature  # noqa: E402
from triton.tools.tensor_descriptor import TensorDescriptor  # noqa: E402

example = runpy.run_path(str(Path(__file__).parents[2] / "examples/triton_kernel.py"))
launcher, TARGET = example["launcher"], GPUTarget("cuda", 90, 32)
Pair = collections.namedtuple("Pair", "first second")
OFFSET = tl.constexpr(1)


@triton.jit
def double(x):
    return x * 2


@triton.jit
def shift(x):
    return x + OFFSET


@triton.jit(do_not_specialize=["plain"], do_not_specialize_on_alignment=["unaligned"])
def mixed(usual, plain, unaligned, wide: tl.int64, ratio: tl.float32, choice: tl.constexpr = 8):
    tl.store(usual, shift(plain))


def tensor(rng):
    dtype = rng.choice([torch.float32, torch.float16, torch.bool])
    flat = torch.empty(64, dtype=dtype)[rng.choice([0, 0, 1, 4, 16]) :]
    views = [flat, flat[:0], flat[0], flat[::2], flat[:12].view(3, 4).T]
    view = rng.choice(views)
    return torch.nn.Parameter(view, dtype.is_floating_point) if rng.random() < 0.2 else view


def integer(rng):
    edge = rng.choice([0, 0, 0, 2**31, -(2**31), 2**63, -(2**63) + 16, 2**64 - 32])
    return edge + rng.choice([-16, -1, 0, 1, 2, 16, 17])


def value(rng, depth=0):
    kind = rng.randrange(8 if depth < 2 else 6)
    if kind < 4:
        return (tensor if kind < 2 else integer)(rng)
    if kind < 6:
        blocks = TensorDescriptor.from_tensor(
            torch.empty(rng.choice([32, 64])), [rng.choice([8, 16])]
        )
        constant = tl.constexpr(rng.randrange(2))
        return rng.choice([None, True, False, rng.random(), double, shift, constant, blocks])
    items = [value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return Pair(*items) if len(items) == 2 and kind == 6 else tuple(items)


def constant(rng):
    plain = [8, 1, 1.0, True, None, "fast", (1, 2), (1, True), 2**70]
    return rng.choice([*plain, tl.float32, tl.float16, tl.constexpr(8), double, shift])


def signs_of_wide_integers(value):
    if isinstance(value, tuple):
        return tuple(map(signs_of_wide_integers, value))
    return type(value) is int and value < -(2**31)


def test_thousands_of_launches_are_classed_as_by_triton():
    rng = random.Random(0)
    bind = create_function_from_signature(mixed.signature, mixed.params, make_backend(TARGET))
    kernel = launcher(
        mixed, TARGET, lambda request: lambda grid, *arguments: (request, grid, arguments)
    )
    makers = [value, value, value, lambda rng: integer(rng) // 2, random.Random.random, constant]
    first = dict(zip(mixed.arg_names, [torch.ones(1), 3, 3, 3, 0.5, 8], strict=True))
    requests = {}
    for count in range(3000):
        # With one change at a time, launches often share a class.
        name, make = rng.choice([*zip(mixed.arg_names, makers, strict=True)])
        arguments = first | {name: make(rng)}
        options = rng.choice([{}] * 9 + [{"num_warps": 4}, {"num_warps": 8, "num_stages": 3}])
        positional = [*arguments.values()][: rng.randrange(7)]
        keywords = [*[*arguments.items()][len(positional) :], *options.items()]
        keywords = dict(rng.sample(keywords, len(keywords)))

        request, grid, passed = kernel[count,](*positional, **keywords)

        bound, specialization, _ = bind(*positional, **keywords)
        assert grid == (count,)
        assert [*map(id, passed)] == [*map(id, bound.values())]
        key = repr(specialization), options.get("num_warps", 4)  # as text, so 1 is not True
        signs = signs_of_wide_integers(passed[:3])
        assert requests.setdefault((key, signs), request) is request, (key, arguments)
    counts = guardcache.stats(kernel)
    assert counts.misses == len(requests) == len({request.key for request in requests.values()})
    assert counts.hits > 2000
    assert counts.misses > 300


def test_a_changed_global_of_a_helper_is_an_error(monkeypatch):
    kernel = launcher(mixed, TARGET, lambda request: lambda *arguments: None)
    kernel[1,](torch.ones(1), 3, 3, 3, 0.5)
    monkeypatch.setitem(globals(), "OFFSET", tl.constexpr(2))
    with pytest.raises(guardcache.GlobalChangeError, match="OFFSET"):
        kernel[1,](torch.ones(1), 3, 3, 3, 0.5)


def test_triton_compiles_for_the_class(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # or it warns
    kernel = launcher(example["scale"], TARGET)
    x = torch.ones(8, dtype=torch.float16)
    binary = kernel.resolve(x, x[1:], 2**31, 0.5, BLOCK=64, num_warps=2).binary
    assert [*binary.src.signature.values()] == ["*fp16", "*fp16", "i64", "fp32", "constexpr"]
    assert [path for path, hints in binary.src.attrs.items() if hints] == [(0,), (2,)]
    assert binary.metadata.num_warps == 2
    assert binary.asm["cubin"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
def test_a_launch_on_a_gpu():
    kernel = launcher(example["scale"])
    for n in (1, 1000, 1024, 2048):
        x, out = torch.rand(n, device="cuda"), torch.empty(n, device="cuda")
        kernel[lambda given: (triton.cdiv(given["n"], given["BLOCK"]),)](x, out, n, 2.0, BLOCK=128)
        torch.testing.assert_close(out, x * 2)
    assert guardcache.stats(kernel).hits == 1
