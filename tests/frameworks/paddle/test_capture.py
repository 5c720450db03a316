"""Paddle code under `jit` behaves as it does undecorated."""

import copy
import threading
import warnings

import numpy as np
import pytest

from guardcache import GraphBreakError, explain, jit, stats
from guardcache.backends import eager
from tests.frameworks.checked_metas import checking_backend

paddle = pytest.importorskip("paddle")
nn, F = paddle.nn, paddle.nn.functional


def sample(*shape, grad=False, seed=0):
    values = np.random.default_rng(seed).standard_normal(shape).astype("float32")
    return paddle.to_tensor(values, stop_gradient=not grad)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, paddle.Tensor):
        assert actual.stop_gradient == expected.stop_gradient
        np.testing.assert_array_equal(actual.numpy(), expected.numpy(), strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def counts(function):
    counters = stats(function)
    return counters.graphs, counters.breaks, counters.hits


def recording(function, **options):
    graphs = []

    def backend(sir, example_inputs):
        graphs.append(sir)
        return eager.compile_graph(sir, example_inputs)

    return jit(function, backend=backend, **options), graphs


def call(model, x):
    return model(x)


WHOLE = {
    "operators": lambda x: (-x + 1) * x / 2 - x**2 + (x @ x.T).sum() + (x > 0).astype(x.dtype),
    "functions": lambda x: F.softmax(paddle.concat([x, paddle.tanh(x)], axis=0), axis=-1),
    "methods": lambda x: x.reshape([2, -1]).transpose([1, 0]).mean(axis=0).detach(),
    "several results": lambda x: (paddle.split(x, 2, axis=1), paddle.linalg.qr(x)),
    "named results": lambda x: (x.topk(2), x.topk(1).indices),
    "indexing": lambda x: x[1:, ::2][..., None] + x[0, 1],
    "creation": lambda x: paddle.ones(x.shape, x.dtype) + paddle.arange(4).astype("float32"),
    "constants": lambda x: paddle.to_tensor([1.0, 2.0], place=x.place) * len(x),
    "queries": lambda x: (x + 1, x.shape, x.ndim, x.dim(), x.dtype == paddle.float32),
    "shape arithmetic": lambda x: x.reshape([*x.shape[:-1], 2, x.shape[-1] // 2]),
    "flags": lambda x: (x.argmax().stop_gradient, (x * 2).stop_gradient, x.isnan().stop_gradient),
    "promotion": lambda x: paddle.exp(x.astype("int64")).is_floating_point(),
    "modes": lambda x: x.astype(paddle.get_default_dtype()) * paddle.is_grad_enabled(),
    "in place": lambda x: (x * 2).add_(x).scale_(3.0),
    "numbers": lambda x: x * x.sum().item() + int(x[0, 0]) + float(x[1, 1]),
    "strides": lambda x: (x.T.is_contiguous(), x.is_contiguous(), x.stride(0), x[::2].strides),
    "size": lambda x: (x.size(), x.size(-1), x.size, x.reshape([x.size // 2, 2]), x.size > 0),
    "branch": lambda x: x + 1 if x.sum() > 0 else x - 1,
    "rows": lambda x: [row * 2 for row in x],
    "limits": lambda x: x.clip(min=paddle.finfo(x.dtype).eps) * x.requires_grad,
    "device": lambda x: paddle.ones([2], device=x.device) + x.view([-1, 2]),
    "only in dygraph": lambda x: x.detach().clone().fill_(3.0),
}


@pytest.mark.parametrize("name", WHOLE)
def test_whole_graphs(name):
    jitted = jit(WHOLE[name], fullgraph=True)
    for seed in range(2):
        x = sample(3, 4, grad=True, seed=seed)
        assert_same(jitted(x), WHOLE[name](x))
    assert counts(jitted) == (1, 0, 1)


BREAKING = {
    "branch on the shape": lambda x: x + 1 if x.sum() > 0 else x[0],
    "mask": lambda x: x[x > 0].shape[0] * x,
    "nonzero": lambda x: paddle.nonzero(x > 0).shape[0] * x,
    "tensor for an axis": lambda x: paddle.squeeze(x + 1, paddle.ones([3, 3], "int64")),
    "wrong in static mode": lambda x: paddle.linalg.slogdet(x[:, :3]).shape[0] * x,
    "strides that were changed": lambda x: (y := x.T, y.contiguous(), y.is_contiguous())[2],
    "new strides in place": lambda x: (y := x[:, :3] + 1, y.t_(), y.strides)[2],
    "class of the size": lambda x: type((x + 1).size),
    "new shape in place": lambda x: (x + 1).reshape_([12]).shape,
}


@pytest.mark.parametrize("name", BREAKING)
def test_what_metas_cannot_tell_is_a_break(name):
    jitted = jit(BREAKING[name])
    for seed in range(3):
        assert_same(jitted(sample(3, 4, seed=seed)), BREAKING[name](sample(3, 4, seed=seed)))
    assert stats(jitted).breaks
    with pytest.raises(GraphBreakError):
        jit(BREAKING[name], fullgraph=True)(sample(3, 4))


def test_shapes_are_lists_of_their_own():
    def edited(x, given):
        shape = x.shape
        shape[0] = 1
        shape.append(2)
        other = x.shape[1:]
        other += [5]
        return (
            paddle.zeros(shape),
            shape,
            other,
            x.shape == [3, 4],
            x.reshape(given),
            x.shape + other,
        )

    jitted, x = jit(edited), sample(3, 4)
    for _ in range(3):
        assert_same(jitted(x, x.T.shape), edited(x, x.T.shape))


def test_errors_are_paddles_own():
    with pytest.raises(ValueError, match="InvalidArgument"):
        jit(lambda x: x @ x)(sample(3, 4))


def test_stop_gradient_is_a_statement():
    @jit(fullgraph=True)
    def cut(x):
        y = x + x
        y.stop_gradient = True
        return y

    for _ in range(2):
        x = sample(3, grad=True)
        y = cut(x)
        assert y.stop_gradient
        y.backward()
        assert x.grad is None
    assert counts(cut) == (1, 0, 1)


def test_writes_reach_the_caller():
    def write(x, v):
        x[0] = v
        x[1:].scale_(2.0)
        return x.add_(v)

    jitted = jit(write, fullgraph=True)
    for _ in range(2):
        x, v = sample(3, 4), sample(4, grad=True)
        assert jitted(x, v) is x
        assert_same(x, write(sample(3, 4), v))
    assert counts(jitted) == (1, 0, 1)


def test_arrays_and_tensors_mix():
    def mixed(a, x):
        b = np.tanh(a) * 2
        y = paddle.to_tensor(b) + F.relu(x)
        return y * a.shape[0], y.numpy() + b, x + a

    jitted, a, x = jit(mixed), np.ones((3, 4), "float32"), sample(3, 4)
    for _ in range(3):
        assert_same(jitted(a, x), mixed(a, x))
    assert counts(jitted) == (1, 0, 2)


def test_random_operators_draw_as_plain_code_does():
    dropout = nn.Dropout(0.5)

    def noisy(x):
        noise = paddle.rand([3, 4]) + paddle.randn_like(x) + paddle.bernoulli(F.sigmoid(x))
        return dropout(x) + noise, paddle.randint(0, 9, [5]), paddle.randperm(7), x.normal_()

    def draws(function):
        paddle.seed(7)
        return [function(sample(3, 4)) for _ in range(3)] + [paddle.rand([2])]

    jitted = jit(noisy, fullgraph=True)
    assert_same(draws(jitted), draws(noisy))
    assert counts(jitted) == (1, 0, 2)


class ConvNet(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2D(2, 4, 3, padding=1), nn.BatchNorm2D(4)
        self.blocks = nn.LayerList([nn.Conv2D(4, 4, 1), nn.MaxPool2D(2)])
        self.scale = self.create_parameter([1], default_initializer=nn.initializer.Constant(2))
        self.head = nn.Linear(36, 3)

    def forward(self, x):
        x = F.relu(self.norm(self.conv(x)))
        for block in self.blocks:
            x = block(x)
        return self.head(x.flatten(1)) * self.scale


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3))


MODELS = {
    "mlp": (mlp, (5, 4)),
    "conv": (ConvNet, (5, 2, 6, 6)),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16), (2, 5, 8)),
    "stack": (lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2), (2, 5, 8)),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_matches_plain_training(name):
    def loss_of(model, x):
        return (model(x) ** 2).mean()

    def train(model, function):
        paddle.seed(0)
        optimizer, history = paddle.optimizer.Adam(0.01, parameters=model.parameters()), []
        for step in range(4):
            x = sample(*shape, grad=True, seed=step)
            loss = function(model, x)
            loss.backward()
            history += [loss, x.grad]
            history += [p.grad.clone() for p in model.parameters() if not p.stop_gradient]
            optimizer.step()
            optimizer.clear_grad()
        return history + list(model.state_dict().values())

    make, shape = MODELS[name]
    model, jitted = make(), jit(loss_of, fullgraph=True)
    twin = copy.deepcopy(model)
    assert_same(train(model, jitted), train(twin, loss_of))
    assert counts(jitted) == (1, 0, 3)


def test_a_whole_training_step_hits():
    def step(model, optimizer, x):
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    def train(model, function):
        optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
        return [function(model, optimizer, sample(5, 4, seed=n)) for n in range(5)]

    model, jitted = mlp(), jit(step)
    twin = copy.deepcopy(model)
    assert_same(train(model, jitted), train(twin, step))
    assert stats(jitted).hits >= 3


def test_a_layer_is_one_statement():
    jitted, graphs = recording(lambda model, x: F.relu(model(x)).sum())
    jitted(nn.Linear(4, 3), sample(5, 4))
    statements = graphs[0].statements
    assert [str(each.op) for each in statements] == ["call", "paddle.nn.functional.relu", "sum"]
    assert statements[0].outputs[0].meta.shape == (5, 3)


def _replace_weight(model):
    model[3].weight = model.create_parameter([8, 2])
    model[3].bias = None


def _freeze(model):
    for parameter in model.parameters():
        parameter.stop_gradient = True


CHANGES = {
    "attribute": lambda model: setattr(model[1], "_epsilon", 1e-3),
    "pre hook": lambda model: model[0].register_forward_pre_hook(lambda _, args: args[0][:2]),
    "post hook": lambda model: model.register_forward_post_hook(lambda _, args, y: y.sum()),
    "parameter": _replace_weight,
    "frozen": _freeze,
    "other sublayer": lambda model: model.add_sublayer("3", nn.Linear(8, 6)),
    "new sublayer": lambda model: model.add_sublayer("4", nn.Linear(3, 6)),
    "forward": lambda model: setattr(model[3], "forward", lambda x: x),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_layer_misses(name):
    def described(model, x):
        y = model(x)
        return y, y.shape, y.stop_gradient

    model, x, jitted = mlp(), sample(5, 4), jit(described)
    jitted(model, x)
    CHANGES[name](model)
    assert_same(jitted(model, x), described(model, x))
    assert stats(jitted).hits == 0


def test_hooks_run_once_a_call():
    model, seen, jitted = mlp(), [], jit(call)
    model[1].register_forward_post_hook(lambda layer, args, y: seen.append(y.numpy()))
    for _ in range(3):
        jitted(model, sample(5, 4))
    assert len(seen) == 3


def test_a_layer_that_builds_itself_on_its_first_call():
    class Lazy(nn.Layer):
        factor = 1

        def _build_once(self, x):
            self.factor = 3

        def forward(self, x):
            return x * self.factor

    assert_same(jit(call)(Lazy(), sample(3)), Lazy()(sample(3)))


def test_named_results():
    def best(x):
        found = x.topk(2)
        values, _ = found
        return found, found.indices, found[0] + values, found[:1], found + found

    jitted = jit(best)
    for _ in range(2):
        assert_same(jitted(sample(3, 4)), best(sample(3, 4)))
    assert stats(jitted).hits == 1


def test_grad_mode_is_guarded():
    jitted, x = jit(lambda x: (x * 2).stop_gradient, fullgraph=True), sample(3, grad=True)
    for _ in range(2):
        assert jitted(x) is False
        with paddle.no_grad():
            assert jitted(x) is True
    assert (stats(jitted).misses, stats(jitted).hits) == (2, 2)


def test_no_grad_inside_the_function():
    def partly(x):
        with paddle.no_grad():
            y = x * 2
        return y, y.stop_gradient, (x * y).stop_gradient

    jitted, x = jit(partly, fullgraph=True), sample(3, grad=True)
    for _ in range(3):
        assert_same(jitted(x), partly(x))
    assert paddle.is_grad_enabled()


def test_grad_mode_is_put_back_after_an_error():
    @jit
    @paddle.no_grad()
    def pick(x, at):
        return paddle.gather(x, at)

    x = sample(3, grad=True)
    assert pick(x, paddle.to_tensor([1])).stop_gradient
    with pytest.raises((IndexError, ValueError)):
        pick(x, paddle.to_tensor([7]))
    assert paddle.is_grad_enabled()


def autocast_state():
    state = paddle.base.core._get_amp_attrs()
    return state._amp_level, state._amp_dtype, paddle.base.core._get_amp_op_list()


def mixed_precision(x, at):
    with paddle.amp.auto_cast(custom_white_list={"tril", "triu"}, custom_black_list=["exp"]):
        y = paddle.tril(x)
        with paddle.amp.auto_cast(False):
            z = paddle.gather(paddle.tril(x), at)
    return y.dtype, z.dtype, paddle.tril(x).dtype, z


def test_autocast_blocks_are_captured(recwarn):
    jitted, x, before = jit(mixed_precision, fullgraph=True), sample(3, 3), autocast_state()
    warnings.simplefilter("always")
    for _ in range(2):
        assert_same(jitted(x, paddle.to_tensor([1])), mixed_precision(x, paddle.to_tensor([1])))
    with pytest.raises((IndexError, ValueError)):
        jitted(x, paddle.to_tensor([7]))
    assert sum("makes no effect" in str(each.message) for each in recwarn) == 5
    assert counts(jitted) == (1, 0, 2)
    assert autocast_state() == before


@pytest.mark.filterwarnings("ignore:amp_guard")
def test_an_autocast_block_changes_the_metas_inside_it():
    def function(x):
        before = paddle.tril(x).dtype
        with paddle.amp.auto_cast(False):
            inside = paddle.tril(x).dtype
            print(end="")
            later = paddle.tril(x).dtype
        return before, inside, later, paddle.tril(x).dtype

    # `auto_cast` refuses to cast on a CPU, so this sets the state that it would set.
    core, jitted, x = paddle.base.core, jit(function), sample(3, 3).astype("float16")
    state, lists = core._get_amp_attrs(), core._get_amp_op_list()
    state._amp_level, state._amp_dtype = core.AmpLevel.O1, "float16"
    core._set_amp_op_list(set(), {"tril"})
    try:
        expected = function(x)
        assert [jitted(x), jitted(x)] == [expected, expected]
    finally:
        state._amp_level, state._amp_dtype = core.AmpLevel.O0, "float32"
        core._set_amp_op_list(*lists)
    assert expected[0] != expected[1]


def test_a_slice_of_a_container_hits():
    layers = [nn.Linear(4, 4) for _ in range(3)]
    listed, chain = nn.LayerList(layers), nn.Sequential(*layers)

    def function(x):
        for at, layer in enumerate(listed[:2]):
            x = layer(x) + at
        return chain[1:](x)

    jitted = jit(function, fullgraph=True)
    for _ in range(3):
        assert_same(jitted(sample(3, 4)), function(sample(3, 4)))
    assert counts(jitted) == (1, 0, 2)


def test_a_function_that_creates_a_layer_stops_missing():
    jitted = jit(lambda x: nn.ReLU()(x + 1) * 2)
    for _ in range(4):
        assert_same(jitted(sample(3)), F.relu(sample(3) + 1) * 2)
    assert stats(jitted).hits == 3


def test_hooks_are_captured():
    layer = nn.Linear(4, 3)
    layer.register_forward_pre_hook(lambda layer, args: args[0] + 1)
    layer.register_forward_post_hook(lambda layer, args, y: y * 2)
    x, jitted = sample(2, 4), jit(call, fullgraph=True)
    expected = layer(x)
    for _ in range(2):
        assert_same(jitted(layer, x), expected)
    assert counts(jitted) == (1, 0, 1)


def test_default_dtype_is_guarded():
    jitted = jit(lambda: paddle.ones([2]).dtype, fullgraph=True)
    assert jitted() == paddle.float32
    paddle.set_default_dtype("float64")
    try:
        assert jitted() == paddle.float64
    finally:
        paddle.set_default_dtype("float32")


def test_autocast_is_guarded():
    def dtypes(x):
        return paddle.tril(x).dtype, paddle.triu(x).dtype

    # `auto_cast` refuses to work on a CPU, so this sets the state that it would set.
    core, jitted, x = paddle.base.core, jit(dtypes, fullgraph=True), sample(3, 3)
    state, lists = core._get_amp_attrs(), core._get_amp_op_list()
    seen = [jitted(x)]
    state._amp_level, state._amp_dtype = core.AmpLevel.O1, "float16"
    try:
        for allowed in ("tril", "triu", "tril"):
            core._set_amp_op_list({allowed}, set())
            seen.append(jitted(x))
            assert seen[-1] == dtypes(x)
    finally:
        state._amp_level, state._amp_dtype = core.AmpLevel.O0, "float32"
        core._set_amp_op_list(*lists)
    assert (stats(jitted).misses, stats(jitted).hits) == (3, 1)


@pytest.mark.parametrize("dynamic", [None, True])
def test_unfold_with_changing_arguments(dynamic):
    def unfold(x, k, p):
        y = F.unfold(x, k, paddings=p)
        return y, y.shape[1]

    jitted, graphs = recording(unfold, dynamic=dynamic, fullgraph=True)
    for channels, k, p in [(3, 2, 1), (4, 3, 1), (5, 3, 2), (6, 2, 0), (7, 3, 2), (9, 3, 2)]:
        x = sample(2, channels, 8, 8)
        assert_same(jitted(x, k, p), unfold(x, k, p))
    assert stats(jitted).breaks == 0
    assert stats(jitted).hits >= 2
    channels = graphs[-1].statements[0].outputs[0].meta.shape[1]
    assert channels.evaluate(dict.fromkeys(channels.variables, 11)) == 11 * 4


DYNAMIC = {
    "elementwise": lambda x, y: x * y + x.shape[0],
    "joined": lambda x, y: paddle.concat([x, y[1:]]),
    "flattened": lambda x, y: x.reshape([x.shape[0] * 2, 2]).flatten(),
    "product": lambda x, y: (x @ y.T).flatten(),
    "created": lambda x, y: paddle.zeros([x.shape[0], 3]),
}
UNEVEN = {
    "clamped": lambda x, y: x[:7],
    "strided": lambda x, y: x[::2],
    "squeezed": lambda x, y: x[2:].squeeze(),
    "unbound": lambda x, y: paddle.stack(x.unbind()),
}


@pytest.mark.parametrize("name", DYNAMIC | UNEVEN)
def test_sizes_that_change(name):
    def with_shape(x, y):
        result = function(x, y)
        return result, result.shape

    function, jitted = (DYNAMIC | UNEVEN)[name], jit(with_shape, fullgraph=True)
    for size in (4, 5, 6, 9, 30, 3, 2, 1):
        x, y = sample(size, 4), sample(size, 4, seed=1)
        assert_same(jitted(x, y), with_shape(x, y))
    assert name in UNEVEN or stats(jitted).hits >= 3, explain(jitted)


@pytest.mark.parametrize("name", MODELS)
def test_one_entry_serves_every_batch_size(name):
    make, shape = MODELS[name]
    model, jitted = make(), jit(call, fullgraph=True)
    model.eval()
    for batch in (3, 4, 7, 2):
        x = sample(batch, *shape[1:])
        assert_same(jitted(model, x), model(x))
    assert counts(jitted) == (2, 0, 2)


def test_whether_paddle_makes_views_is_guarded():
    wrong, x = [], sample(3, 4)
    backend = checking_backend(facts_of, paddle.Tensor._is_shared_buffer_with, wrong)
    jitted = jit(lambda x: (x[1:], x.T), backend=backend, fullgraph=True)
    try:
        for has_views in (False, True, False):
            paddle.set_flags({"FLAGS_use_stride_kernel": has_views})
            jitted(x)
    finally:
        paddle.set_flags({"FLAGS_use_stride_kernel": True})
    assert wrong == []
    assert (stats(jitted).graphs, stats(jitted).hits) == (2, 1)


def test_each_thread_is_guarded_on_its_own_autocast():
    jitted, x = jit(lambda x: x + 1, fullgraph=True), sample(3)
    state = paddle.base.core._get_amp_attrs()
    jitted(x)

    def call_under_autocast():
        paddle.base.core._get_amp_attrs()._amp_dtype = "float16"
        jitted(x)

    thread = threading.Thread(target=call_under_autocast)
    thread.start()
    thread.join()
    assert state._amp_dtype == "float32"
    jitted(x)
    assert (stats(jitted).graphs, stats(jitted).hits) == (2, 1)


@pytest.mark.parametrize("mode", [paddle.enable_grad, paddle.no_grad])
def test_metas_and_aliases_are_true_in_any_layout(mode):
    def function(w):
        views = w.reshape([-1]), w.flatten(), w.T, w[0], w.unsqueeze(0), w.astype("float32")
        return *views, w.detach(), w.split(2), w.expand([4, 4]), w.clone(), w.contiguous()

    wrong = []
    backend = checking_backend(facts_of, paddle.Tensor._is_shared_buffer_with, wrong)
    jitted = jit(function, backend=backend, fullgraph=True)
    for x in (sample(4, 4), sample(4, 4).T, sample(4, 8)[:, ::2]):
        for operand in (paddle.base.framework.EagerParamBase.from_tensor(x), x):
            with mode():
                jitted(operand)
    assert wrong == []
    assert stats(jitted).graphs > 1


def facts_of(tensor):
    return type(tensor), tuple(tensor.shape), tensor.dtype, not tensor.stop_gradient
