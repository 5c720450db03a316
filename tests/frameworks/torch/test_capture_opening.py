"""torch's own layers as their operators, with and without hooks."""

import copy
import re

import pytest

import guardcache

torch = pytest.importorskip("torch")
nn = torch.nn


def operators(wrapper):
    (entry,) = guardcache.explain(wrapper).entries
    return re.findall(r"= ([\w.]+)\(", entry.sir)


def test_layers_become_the_kernels_that_they_call():
    model = nn.Sequential(nn.Embedding(5, 4), nn.LayerNorm(4), nn.Dropout(), nn.Linear(4, 2)).eval()
    wrapper, x = guardcache.jit(model, fullgraph=True), torch.tensor([1, 2])
    assert torch.equal(wrapper(x), model(x))
    assert operators(wrapper) == [
        "torch.embedding",
        "torch.layer_norm",
        "torch.nn.functional.linear",
    ]


def test_a_backend_of_the_users_gets_each_layer_whole():
    def backend(graph, examples):
        seen.extend(each.op.name for each in graph.statements)
        return guardcache.backends.eager.compile_graph(graph)

    seen, model, x = [], nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 2)), torch.randn(3, 4)
    assert torch.equal(guardcache.jit(model, backend=backend)(x), model(x))
    assert seen == ["call", "call"]


def test_what_cannot_be_opened_is_one_statement():
    """In training, it asks a tensor for its contents only to warn."""
    model, x = nn.Sequential(nn.Dropout(), nn.GaussianNLLLoss()), torch.rand(3, 4)
    function = lambda x: nn.functional.interpolate(model[0](x)[None], scale_factor=1.5)  # noqa: E731
    wrapper = guardcache.jit(function, fullgraph=True)
    results = [(torch.manual_seed(0), each(x), torch.rand(1))[1:] for each in (wrapper, function)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@torch.no_grad()
def test_a_break_in_a_layer_leaves_its_sublayers_in_graphs():
    """The decoder compares its mask with a causal one."""
    model, x = nn.Transformer(8, 2, 1, 1, 8, batch_first=True).eval(), torch.randn(2, 3, 8)
    wrapper, mask = guardcache.jit(model), model.generate_square_subsequent_mask(3)
    for _ in range(2):
        assert torch.equal(wrapper(x, x, tgt_mask=mask), model(x, x, tgt_mask=mask))
    stats = guardcache.stats(wrapper)
    assert (stats.graphs, stats.breaks, stats.hits) == (2, 1, 1)


def step(forward, model, x):
    torch.manual_seed(0)
    model.zero_grad()
    result = forward(x)
    (result[0] if isinstance(result, tuple) else result).sum().backward()
    return result, [each.grad for each in model.parameters()], model.state_dict()


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 3, 2, dropout=0.5, bidirectional=True),
        lambda: nn.GRU(4, 3, batch_first=True),
        lambda: nn.RNN(4, 3),
        lambda: nn.Sequential(nn.Flatten(0, 1), nn.LSTMCell(4, 3)),
        lambda: nn.Sequential(nn.BatchNorm1d(2), nn.InstanceNorm1d(2, track_running_stats=True)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
    ],
)
def test_a_layer_trains_in_one_graph(make):
    model, x = make(), torch.randn(5, 2, 4)
    other = copy.deepcopy(model)
    wrapper = guardcache.jit(other, fullgraph=True)
    for _ in range(3):
        torch.testing.assert_close(step(wrapper, other, x), step(model, model, x), rtol=0, atol=0)
    assert guardcache.stats(wrapper).hits == 2


def with_keywords(layer, args, kwargs):
    return (), {"input": args[0] + 1}


HOOKS = [
    lambda layer: layer.register_forward_hook(lambda layer, args, result: result * 2),
    lambda layer: layer.register_forward_pre_hook(lambda layer, args: args[0] + 1),
    lambda layer: layer.register_forward_pre_hook(with_keywords, with_kwargs=True),
    lambda layer: layer.register_forward_hook(lambda *all: all[3] + all[1][0], with_kwargs=True),
    lambda layer: layer.register_forward_hook(lambda *all: -all[2], always_call=True),
    lambda layer: nn.modules.module.register_module_forward_hook(lambda *all: all[2] * 3),
    lambda layer: nn.modules.module.register_module_forward_pre_hook(lambda _, args: args[0] * 3),
]


def test_hooks_are_captured_and_guarded():
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(2)
    wrapper = guardcache.jit(model, fullgraph=True)
    for register in HOOKS:
        with register(model[0]):
            hits = guardcache.stats(wrapper).hits
            assert all(torch.equal(wrapper(x), model(x)) for _ in range(3))
            assert guardcache.stats(wrapper).hits == hits + 2
        assert torch.equal(wrapper(x), model(x))


def test_a_hook_that_is_always_called_sees_an_error_at_run_time():
    layer, seen = nn.Embedding(2, 2), []
    layer.register_forward_hook(lambda *all: seen.append(all[2] is None), always_call=True)
    wrapper = guardcache.jit(layer, fullgraph=True)
    wrapper(torch.tensor([1]))
    with pytest.raises(IndexError):
        wrapper(torch.tensor([2]))
    assert seen == [False, True]


def test_backward_hooks_run():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), torch.ones(2)
    model[1].register_full_backward_hook(lambda layer, inputs, outputs: (inputs[0] * 7,))
    model[1].register_full_backward_pre_hook(lambda layer, outputs: (outputs[0] * 3,))
    wrapper = guardcache.jit(model)
    for _ in range(2):
        torch.testing.assert_close(step(wrapper, model, x), step(model, model, x), rtol=0, atol=0)
