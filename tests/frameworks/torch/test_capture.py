"""`jit` on torch's functions, methods and operators."""

import logging
import warnings

import numpy as np
import pytest

import guardcache
from guardcache.sir import StatementKind, validate

torch = pytest.importorskip("torch")
F = torch.nn.functional


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert got.requires_grad == expected.requires_grad
        torch.testing.assert_close(got, expected, rtol=0, atol=0)
    elif isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert np.array_equal(got, expected)


def compare(function, *makers, **options):
    """Call both versions twice on what each maker gives, and return the counters."""
    wrapper = guardcache.jit(function, **options)
    for make in makers or [lambda: (torch.randn(4, 6),)]:
        for _ in range(2):
            outcomes = []
            for each in (wrapper, function):
                torch.manual_seed(0)
                args = make()
                outcomes.append((each(*args), args, torch.get_rng_state()))
            assert_same(*outcomes)
    if options.get("fullgraph"):
        assert list(map(str, guardcache.explain(wrapper).breaks)) == []
    return guardcache.stats(wrapper)


def assign(x):
    x[0] = 1.0
    x[:, 1:3] += 2
    x.add_(1)


def set_flags(x):
    y = x + x
    y.requires_grad = True
    return y, y.requires_grad, y * 2


def unpack(x):
    first, *_ = x.shape
    a, b = x.view(2, -1)
    return [row * first for row in x], a - b


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (-x @ x.T + 1) / 2 > abs(x[:, :4]),
        lambda x: F.softmax(x, dim=-1).sum(0, keepdim=True).to(torch.float64),
        lambda x: torch.cat([x, torch.zeros(1, 6, dtype=x.dtype, device=x.device)]),
        lambda x: (x.max(1), x.max(1).indices, x.split(2), torch.linalg.norm(x)),
        lambda x: (x.new_ones(x.shape[:-1] + (2,)), x.shape, x.size()[1:], x.dim(), len(x)),  # noqa: RUF005
        lambda x: x * 2 if x.shape == (4, 6) and isinstance(x, torch.Tensor) else None,
        lambda x: x + 1 if torch.is_tensor(x) and x.device.type == "cpu" else None,
        lambda x: F.dropout(x, 0.5) + torch.rand(6) + torch.randn_like(x),
        lambda x: torch.tensor([1.0, 2.0]) * torch.arange(2) + x[0, :2],
        lambda x: x.requires_grad_().mul(2),
        lambda x: torch.add(x, 1, out=x),
        lambda x: sum(x.chunk(2)),
        lambda x: (x + 1, x.is_cpu, x.is_cuda, x.is_meta, x.is_sparse, x.nbytes, x.layout),
        lambda x: (x.clamp(min=torch.finfo(x.dtype).min), torch.iinfo(torch.int8).max),
        lambda x: (x + 1, hasattr(x, "jax"), hasattr(x.contiguous(), "jax"), hasattr(x, "sum")),
        lambda x: (x + 1, x.device == torch.device("cpu"), x.device.index, x.dtype.is_signed),
        lambda x: (x.view(torch.Size([2, 12])), torch.Size(x.shape[1:]), x.shape.numel()),
        lambda x: (x + 1, torch.jit.is_tracing(), torch.jit.is_scripting()),
        lambda x: (x + 1, torch.compiler.is_compiling(), torch.overrides.has_torch_function([x])),
        lambda x: (x.unflatten(1, (2, 3)), x.float() is x, x + 1 is x),
        lambda x: ((x + 1).numpy() * 2, torch.from_numpy(np.ones(6)) + x, np.sum(np.ones(2))),
        lambda x: (x + 1, x * np.float32(2), np.asarray(x) + 1),
        lambda x: (x + 1) * (2 if x.sum().item() > 0 else 3),
        lambda x: x + 1 if x.sum() > 0 else x - 1,
        assign,
        set_flags,
        unpack,
    ],
)
def test_one_graph_gives_plain_results(function):
    stats = compare(function, fullgraph=True)
    assert (stats.graphs, stats.hits) == (1, 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1).sum(0 if x.sum().item() > 0 else 1),
        lambda x: (x + 1)[x > 0].unbind(),
        lambda x: x + 1 if x.sum() > 0 else x[0],
        lambda x: ((x + 1).unsqueeze_(0).shape, x.t_().shape, x.shape),
        lambda x: (x + 1).to_sparse().to_dense(),
        lambda x: (x + 1, x.grad is None, x.is_leaf),
    ],
)
def test_what_metas_do_not_decide_is_a_break(function):
    stats = compare(function)
    assert stats.breaks > 0
    assert stats.graphs > 0


def test_changes_in_place_reach_another_name_for_the_tensor():
    def flag(a, b):
        a.requires_grad_()
        return b.requires_grad

    def flag_twice(a, b):
        b.requires_grad_()
        a.requires_grad_(False)
        return b.requires_grad

    def shape(a, b):
        a.unsqueeze_(0)
        return b.shape

    for function in (flag, flag_twice, shape):
        stats = compare(
            function, lambda: (torch.ones(2), torch.ones(2)), lambda: [torch.ones(2)] * 2
        )
        assert stats.breaks > 0


def test_statements_carry_metas_and_facts():
    graphs = []

    def backend(sir, example_inputs):
        graphs.append(sir)
        return lambda x: (x,)

    guardcache.jit(lambda x: x.view(-1).mul_(2).double(), backend=backend)(torch.ones(2, 3))
    validate(graphs[0])
    view, multiply, convert = graphs[0].statements
    assert {each.kind for each in graphs[0].statements} == {StatementKind.TENSOR}
    assert (view.aliases, view.mutates) == (tuple(graphs[0].inputs), ())
    assert (multiply.mutates, multiply.outputs) == (view.outputs, ())
    meta = convert.outputs[0].meta
    assert (meta.shape, meta.dtype, convert.aliases) == ((6,), torch.float64, ())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (x.reshape(x.shape[0] * 2, -1).shape, x * n, len(x)),
        lambda x, n: (torch.cat([x, x])[1:].shape, torch.zeros(n, 2).shape, x.numel()),
        lambda x, n: F.conv1d(x.T[None], torch.ones(2, 6, 2), stride=2).shape,
        lambda x, n: x * (n / 2) + x[:, :1],
    ],
)
def test_sizes_and_numbers_become_symbolic(function):
    makers = [lambda n=n: (torch.randn(n, 6), n + 1) for n in (5, 7, 8, 9, 12)]
    assert compare(function, *makers, fullgraph=True).misses == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: (x[:4].shape, x[n:].shape, x.squeeze().shape),
        lambda x, n: [part.shape for part in x.split(2)],
        lambda x, n: F.unfold(x[None, :, :, None], (n % 3 + 1, 1), padding=n).shape,
        lambda x, n: F.interpolate(x[None], scale_factor=n / 2 + 1).shape,
        lambda x, n: (x.sum(n % 2).shape, torch.arange(n / 2).shape, torch.ones(n).squeeze().shape),
    ],
)
def test_what_inference_assumes_of_sizes_is_guarded(function):
    cases = [(5, 2), (7, 3), (3, 4), (2, 1), (1, 0), (8, 1)]
    makers = [lambda rows=rows, n=n: (torch.randn(rows, 6), n) for rows, n in cases]
    assert compare(function, *makers, fullgraph=True).breaks == 0


def test_modes_are_guarded():
    def function(x):
        y = x @ x
        return y.dtype, y.requires_grad, torch.ones(1).dtype, torch.ones(1).device

    wrapper, x = guardcache.jit(function, fullgraph=True), torch.ones(2, 2, requires_grad=True)
    modes = [torch.enable_grad(), torch.no_grad(), torch.inference_mode(), torch.device("meta")]
    modes += [torch.autocast("cpu", dtype) for dtype in (torch.bfloat16, torch.float16)]
    for mode in modes * 2:
        with mode:
            assert wrapper(x) == function(x)
    assert guardcache.stats(wrapper).hits == len(modes)
    torch.set_default_dtype(torch.float64)
    try:
        assert wrapper(x) == function(x)
    finally:
        torch.set_default_dtype(torch.float32)


def test_modes_and_hooks_of_the_user_see_only_the_real_calls():
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    def record(self, function, types, args=(), kwargs=None):
        seen.append(function)
        return function(*args, **kwargs or {})

    def function(x):
        return (x * x).sin()

    def pack(tensor):
        seen.append(type(tensor))
        return tensor

    modes = [
        type("Functions", (torch.overrides.TorchFunctionMode,), {"__torch_function__": record})(),
        type("Dispatches", (TorchDispatchMode,), {"__torch_dispatch__": record})(),
        torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor),
    ]
    for size, mode in enumerate(modes, start=17):
        x, logs = torch.ones(size, requires_grad=True), []
        for each in (function, guardcache.jit(function)):
            with mode:
                each(x)
            logs.append(seen.copy())
            seen.clear()
        assert logs[0] == logs[1] != []


def test_a_warning_is_issued_once():
    wrapper = guardcache.jit(lambda x: F.softmax(x), fullgraph=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wrapper(torch.ones(3, 11))
    assert len(caught) == 1


def test_an_error_is_torchs_own(caplog):
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    logger.addHandler(caplog.handler)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        guardcache.jit(lambda x: (x + 1) @ x)(torch.ones(2, 3))
    logger.removeHandler(caplog.handler)
    assert not caplog.records


def test_subclasses_and_sparse_tensors_run_plain():
    class Tagged(torch.Tensor):
        pass

    wrapper = guardcache.jit(lambda x: x * 2)
    assert type(wrapper(torch.ones(2).as_subclass(Tagged))) is Tagged
    assert wrapper(torch.ones(2).to_sparse()).is_sparse
    assert wrapper(torch.ones(2)).tolist() == [2, 2]
    assert guardcache.stats(wrapper).graphs == 1
    assert "subclass" in str(guardcache.explain(wrapper))


def test_arrays_and_tensors_share_a_graph():
    make = lambda: (torch.randn(3), np.arange(3.0))  # noqa: E731
    stats = compare(lambda x, a: (x * len(a), a + x.shape[0]), make, fullgraph=True)
    assert (stats.graphs, stats.hits) == (1, 1)
