"""The real Triton compiles for an H100. With no GPU, `warmup` looks up and does not launch."""

import weakref

import pytest

import guardcache
from tests.support.gpu import pretended_gpu

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

KIND = "triton"
FIRST = (1, "first call", "first call")


@pytest.fixture(autouse=True)
def gpu(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    with pretended_gpu():
        yield


def fill(x, n, block: tl.constexpr = 4):
    tl.store(x, n + block)


def fill_any_block(x, n, block):
    tl.store(x, n + block)


def launch(kernel, *args, **kwargs):
    return kernel.run(*args, grid=(1,), warmup=True, **kwargs)


def test_a_row_has_the_calls_and_their_causes(row_of, causes, here):
    kernel, x, places = triton.jit(fill), torch.ones(8), []

    def run():
        assert launch(kernel, x, 5) is launch(kernel, x, 7)
        places.append((kernel.warmup(x, 16, grid=(1,)), here())[1])
        launch(kernel, x.double(), 5)
        launch(kernel, x, 5, num_warps=2)

    row = row_of(run)
    assert (row.name, row.file, row.hits) == ("fill", __file__, 1)
    assert causes(row) == {
        FIRST,
        (1, "value", "n: expected no multiple of 16, got a multiple of 16"),
        (1, "dtype", "x.dtype: expected fp32, got fp64"),
        (1, "value", "num_warps: expected none given, got 2"),
    }
    assert [c.example.called_from for c in row.causes if c.example.expression == "n"] == places
    assert row.compile_seconds > 0


def test_the_advice_not_to_specialize(row_of, predicted):
    def run(kernel):
        for n in (1, 5, 16, 32, 7):
            launch(kernel, torch.ones(8), n)

    rate = predicted(row_of(run, triton.jit(fill)), "Add `n` to `do_not_specialize`")
    assert row_of(run, triton.jit(fill, do_not_specialize=["n"])).hit_rate == rate


def test_the_advice_on_alignment(row_of, predicted):
    def run(kernel):
        for start, n in (0, 5), (1, 5), (0, 16), (1, 16):
            launch(kernel, torch.ones(8)[start:], n)

    row = row_of(run, triton.jit(fill))
    rate = predicted(row, "Add `x` to `do_not_specialize_on_alignment`")
    assert row_of(run, triton.jit(fill, do_not_specialize_on_alignment=["x"])).hit_rate == rate


def test_the_advice_on_a_constant(row_of, predicted):
    def run(kernel):
        for block in (4, 1, 16):
            launch(kernel, torch.ones(8), 5, block)

    rate = predicted(row_of(run, triton.jit(fill)), "remove `tl.constexpr`")
    assert row_of(run, triton.jit(fill_any_block, do_not_specialize=["block"])).hit_rate == rate


def test_nothing_is_kept_alive_or_left_behind(row_of):
    kernel, before = triton.jit(fill), dict(vars(triton.JITFunction))

    def run():
        for _ in range(2):
            life = weakref.ref(x := torch.ones(8))
            launch(kernel, x, 5)
            del x
            assert life() is None

    assert row_of(run).hit_rate == 0.5
    assert dict(vars(triton.JITFunction)) == before


def test_the_report_says_that_triton_was_left_out(row_of):
    with guardcache.profile() as profile:
        launch(triton.jit(fill_any_block), torch.ones(8), 5, 3)
    assert "`--include triton`" in " ".join(str(profile).split())
