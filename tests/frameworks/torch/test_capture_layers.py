"""`jit` on torch's layers and on whole models."""

import copy
import gc
import weakref

import pytest

import guardcache

torch = pytest.importorskip("torch")
nn = torch.nn


def call(model, x):
    return model(x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(8, 8) for _ in range(2)])
        self.named = nn.ModuleDict({"norm": nn.LayerNorm(8)})
        self.scale = nn.Parameter(torch.ones(8))
        self.register_buffer("shift", torch.ones(8))

    def forward(self, x):
        for layer in self.layers:
            x = x + layer(x).relu()
        return self.named["norm"](self.layers[-1](x)) * self.scale + self.shift


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(16, 2))


def conv_net():
    head = nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 2)
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), *head)


def encoder_layer():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)


MODELS = [
    (mlp, (4, 8)),
    (conv_net, (4, 1, 8, 8)),
    (Residual, (4, 8)),
    (encoder_layer, (2, 5, 8)),
    (lambda: nn.TransformerEncoder(encoder_layer(), 2), (2, 5, 8)),
]


def train(forward, model, shape):
    torch.manual_seed(0)
    optimizer, history = torch.optim.Adam(model.parameters()), []
    for _ in range(4):
        optimizer.zero_grad()
        output = forward(model, torch.randn(shape))
        output.square().mean().backward()
        optimizer.step()
        history.append([output, *(each.grad for each in model.parameters())])
    return history, model.state_dict()


@pytest.mark.parametrize(("make", "shape"), MODELS)
def test_training_matches_and_hits_from_the_second_step(make, shape):
    model, wrapper = make(), guardcache.jit(call, fullgraph=True)
    expected = train(call, copy.deepcopy(model), shape)
    torch.testing.assert_close(train(wrapper, model, shape), expected, rtol=0, atol=0)
    stats = guardcache.stats(wrapper)
    assert (stats.graphs, stats.hits) == (1, 3)

    x = torch.randn(shape)
    with torch.inference_mode():
        assert torch.equal(wrapper(model.eval(), x), model(x))


@pytest.mark.parametrize(("make", "shape"), MODELS[:4])
def test_the_batch_size_becomes_symbolic(make, shape):
    model, wrapper = make().eval(), guardcache.jit(call, fullgraph=True)
    for size in (3, 4, 6, 7):
        x = torch.randn(size, *shape[1:])
        assert torch.equal(wrapper(model, x), model(x))
    if make is encoder_layer and torch.__version__ < "2.13":
        pytest.skip("an older torch can fix the sizes in `linear` of a transposed input")
    assert guardcache.stats(wrapper).misses == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model[0], "stride", (2, 2)),
        lambda model: setattr(model[0], "weight", nn.Parameter(torch.ones(4, 1, 2, 2))),
        lambda model: setattr(model[0].weight, "data", torch.ones(4, 1, 1, 1)),
        lambda model: model.requires_grad_(False),
        lambda model: model.append(nn.Flatten()),
        lambda model: model.__setitem__(0, nn.Identity()),
        lambda model: setattr(model[0], "forward", lambda x: x[0]),
        lambda model: model[0].register_forward_hook(lambda layer, args, result: result[0]),
        lambda model: model.register_forward_pre_hook(lambda layer, args: args[0][:1]),
    ],
)
@pytest.mark.parametrize("depth", [0, 40])  # a large model has one guard for all its layers
def test_a_change_to_a_layer_is_seen(change, depth):
    def describe(model, x):
        y = model(x)
        return y.shape, y.requires_grad

    part, x = nn.Sequential(nn.Conv2d(1, 4, 3)), torch.ones(2, 1, 8, 8)
    model = nn.Sequential(*[nn.ReLU() for _ in range(depth)], part)
    wrapper = guardcache.jit(describe)
    for _ in range(40):  # long enough for the core to start skipping checks
        before = wrapper(model, x)
    assert guardcache.stats(wrapper).hits == 39
    change(part)
    assert wrapper(model, x) == describe(model, x) != before


def test_a_miss_on_a_large_model_names_what_differs():
    wrapper, x = guardcache.jit(call, fullgraph=True), torch.ones(2, 8)
    models = [nn.Sequential(*[nn.Linear(8, 8) for _ in range(30)]) for _ in range(2)]
    for model in models * 2:
        assert torch.equal(wrapper(model, x), model(x))
    assert guardcache.stats(wrapper).hits == 3
    model[7].bias = None
    wrapper(model, x)
    assert "model._modules['7']._parameters['bias']" in str(guardcache.explain(wrapper).misses[-1])

    weight = weakref.ref(model[0].weight)
    del models, model
    gc.collect()
    assert weight() is None


def test_hooks_run_once_for_each_call():
    model, x, seen = Residual(), torch.ones(2, 8), []
    wrapper = guardcache.jit(call)
    wrapper(model, x)
    for register in (model.register_forward_hook, nn.modules.module.register_module_forward_hook):
        with register(lambda layer, args, result: seen.append(layer)):
            model(x)
            expected = seen.copy()
            wrapper(model, x)
        assert seen == expected * 2 != []
        seen.clear()
    assert guardcache.stats(wrapper).breaks == 0


def test_layers_are_inputs_so_like_models_share_an_entry():
    wrapper, x = guardcache.jit(call, fullgraph=True), torch.ones(2, 8)
    for model in (Residual(), Residual()):
        assert torch.equal(wrapper(model, x), model(x))
    assert guardcache.stats(wrapper).hits == 1


def test_a_break_in_forward_leaves_graphs_on_both_sides():
    class Noisy(Residual):
        def forward(self, x):
            x = super().forward(x)
            return self.layers[0](x * 2 if x.sum() > 0 else x[:1])

    model, x = Noisy(), torch.ones(2, 8)
    for wrapper, args in [
        (guardcache.jit(call), (model, x)),
        (guardcache.jit(model.forward), (x,)),
    ]:
        assert torch.equal(wrapper(*args), model(x))
        assert guardcache.stats(wrapper).graphs >= 2


def test_a_layer_with_several_results():
    attention, x = nn.MultiheadAttention(8, 2), torch.randn(3, 2, 8)
    wrapper = guardcache.jit(lambda x: attention(x, x, x, need_weights=False), fullgraph=True)
    torch.testing.assert_close(wrapper(x), attention(x, x, x, need_weights=False))


def test_a_layer_can_be_decorated():
    model, x = Residual(), torch.ones(2, 8)
    wrapper = guardcache.jit(model, fullgraph=True)
    for _ in range(2):
        assert torch.equal(wrapper(x), model(x))
    assert guardcache.stats(wrapper).hits == 1


def hook_it(model, x):
    model.register_forward_hook(lambda layer, args, result: result[0])
    return model(x)


def store_a_hook(model, x):
    model._forward_hooks[-1] = lambda layer, args, result: result[0]
    return model(x)


def switch_off(model, x):
    model.eval()
    return model(x)


def reshape_it(model, x):
    model[0].weight = nn.Parameter(torch.ones(16, 8).double())
    model[0].bias = None
    return torch.ones(1, dtype=model[0](x.double()).dtype)


def without_grad(model, x):
    with torch.no_grad():
        x = model[0](x)
    return model[3](x)


@pytest.mark.parametrize("function", [hook_it, store_a_hook, switch_off, reshape_it, without_grad])
def test_a_layer_changed_by_the_function_itself(function):
    wrapper, results = guardcache.jit(function), []
    for each in (function, wrapper, wrapper):
        torch.manual_seed(0)
        results.append(each(mlp(), torch.ones(2, 8)))
    torch.testing.assert_close(results[1:], results[:1] * 2)


@pytest.mark.parametrize(
    "make",
    [lambda: nn.LazyLinear(3), lambda: nn.BatchNorm1d(8, momentum=None)],
)
def test_layers_that_are_no_statement_still_work(make):
    wrapper, results = guardcache.jit(call), []
    for each in (call, wrapper):
        torch.manual_seed(0)
        model = make()
        results.append([each(model, torch.randn(2, 8)) for _ in range(3)])
    torch.testing.assert_close(*results)
    assert guardcache.stats(wrapper).breaks > 0


def test_a_buffer_that_was_read_with_varying_sizes_is_still_guarded_for_its_layer():
    def f(layer, x):
        return layer.weight.sum(), layer(x).shape

    layer, wrapper = nn.Linear(4, 3, bias=False), guardcache.jit(f, dynamic=True, fullgraph=True)
    del layer.weight
    for rows in (3, 5):
        layer.register_buffer("weight", torch.ones(rows, 4))
        assert wrapper(layer, torch.ones(2, 4)) == (4 * rows, (2, rows))
