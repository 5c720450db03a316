"""What changes the metas of torch's results without showing in the metas of the operands."""

import pytest

import guardcache

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def shape_of(model, x):
    return model(x).shape


def test_attribute_that_hides_a_method_of_a_tensor():
    wrapper, x = guardcache.jit(lambda x: x.sum().shape), torch.ones(2)
    assert wrapper(x) == ()
    x.sum = lambda: torch.ones(3)
    assert wrapper(x) == (3,)
    assert wrapper(torch.ones(2)) == ()
    assert guardcache.stats(wrapper).hits == 1


@pytest.mark.parametrize(
    ("name", "content", "shape"),
    [
        ("_conv_forward", lambda x, weight, bias: x[0], (1, 3)),
        ("_call_impl", lambda x: x[0], (1, 3)),
        ("weight", torch.ones(1, 1, 2), (1, 1, 2)),
    ],
)
def test_attribute_that_hides_a_part_of_a_layer(name, content, shape):
    wrapper, layer, x = guardcache.jit(shape_of), nn.Conv1d(1, 1, 1), torch.ones(1, 1, 3)
    assert wrapper(layer, x) == (1, 1, 3)
    vars(layer)[name] = content
    assert wrapper(layer, x) == shape
    del vars(layer)[name]
    assert wrapper(layer, x) == (1, 1, 3)
    assert guardcache.stats(wrapper).hits == 1


def test_layer_with_its_own_call_impl():
    class Shifted(nn.Module):
        def forward(self, x):
            return x

        def _call_impl(self, x):
            return self.forward(x) + 1

    wrapper = guardcache.jit(lambda model, x: model(x))
    assert wrapper(Shifted(), torch.zeros(1)).item() == 1
    assert guardcache.stats(wrapper).breaks == 0


def test_list_in_a_layer_that_the_function_changes():
    @guardcache.jit
    def resize(layer, sizes, x):
        sizes[0] = 6
        return layer(x).shape

    for is_its_list in (False, True, False):
        layer = nn.Upsample(size=[4])
        shape = resize(layer, layer.size if is_its_list else [4], torch.ones(1, 1, 2))
        assert shape == (1, 1, 6 if is_its_list else 4)
    assert guardcache.stats(resize).hits == 1


def test_sublayer_that_the_function_adds():
    @guardcache.jit
    def extend(layer, extra, x):
        layer.norm._modules["1"] = extra
        return layer(x).shape

    block = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    encoder = nn.TransformerEncoder(block, 1, nn.Sequential(nn.Identity()))
    assert extend(encoder, nn.Flatten(), torch.ones(2, 3, 4)) == (2, 12)


@pytest.mark.parametrize(
    "function", [torch.linalg.pinv, nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval()]
)
def test_autocast_inside_a_kernel(function):
    wrapper, x = guardcache.jit(lambda x: function(x).dtype), torch.rand(2, 3, 4)
    with torch.no_grad(), torch.autocast("cpu"):
        assert wrapper(x) == function(x).dtype
    assert "autocast can change the dtype" in str(guardcache.explain(wrapper))


def test_common_operators_stay_in_one_graph_under_autocast():
    norms = nn.BatchNorm1d(3), nn.GroupNorm(1, 3), nn.LayerNorm(4), nn.RMSNorm(4)
    block = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    model = nn.Sequential(*norms, nn.Dropout(), nn.GELU(), block)

    def loss_of(x, labels):
        y = torch.stack([model(x), torch.zeros_like(x), x.cumsum(0).tril()]).softmax(-1)
        y = y.sort()[0].std(0) + y.max(0)[0] + y.max() + y.norm() + F.pad(x, (1, -1)).roll(1)
        loss = F.cross_entropy(y.mean(1), labels) + F.mse_loss(y, x)
        return loss.dtype

    args = torch.rand(2, 3, 4), torch.tensor([0, 1])
    with torch.autocast("cpu"):
        assert guardcache.jit(loss_of, fullgraph=True)(*args) == loss_of(*args)


@pytest.mark.parametrize("has_view", [False, True])
def test_the_flag_of_a_new_tensor_is_known_unless_it_has_a_view(has_view):
    def function(x):
        total = torch.zeros(3)
        other = total[1:] if has_view else total + 1
        total[0] = x.sum()
        return total.requires_grad, other.requires_grad, (total[:1] * 2).requires_grad

    fast, x = guardcache.jit(function), torch.ones(2, requires_grad=True)
    assert fast(x) == fast(x) == function(x)
    assert (guardcache.stats(fast).breaks > 0) == has_view


def test_a_layer_replaces_its_buffer():
    class Average(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(2))

        def forward(self, x):
            self.mean = self.mean * 0.9 + x
            return x - self.mean

    plain, fast = Average(), guardcache.jit(Average(), fullgraph=True)
    for _ in range(3):
        assert torch.equal(fast(torch.ones(2)), plain(torch.ones(2)))
    assert guardcache.stats(fast).hits == 2
