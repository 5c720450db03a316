"""What a backend of `torch.compile` gets from `fx`, and what it may rely on."""

import contextvars
import copy
import operator
import pickle
import time

import numpy as np
import pytest

from guardcache import custom_op, explain, jit, stats
from guardcache.backends import fx
from guardcache.backends.eager import compile_graph
from guardcache.sir import MetaInfo

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Recorder:
    """A compiler that keeps what it is given."""

    def __init__(self):
        self.modules, self.examples = [], []

    def __call__(self, module, examples):
        self.modules.append(module)
        self.examples.append(examples)
        return module.forward


def recorded(function, **options):
    recorder = Recorder()
    return jit(function, backend=fx(recorder), fullgraph=True, **options), recorder


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def ramp(*shape):
    return torch.arange(float(np.prod(shape))).reshape(shape)


def network():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(True), nn.Flatten(), nn.Linear(12, 4)
    return nn.Sequential(*layers)


def test_layers_are_opened_and_their_tensors_are_inputs(monkeypatch):
    monkeypatch.setattr("torch._dynamo.convert_frame._compile", None)  # Dynamo cannot trace
    model, x = network().eval(), torch.randn(2, 2, 4, 4)
    wrapper, recorder = recorded(model)
    for _ in range(2):
        assert_equal(wrapper(x), model(x))
    (module,), (examples,) = recorder.modules, recorder.examples
    assert {*map(id, (x, *model.parameters(), model[1].running_mean))} <= {*map(id, examples)}
    assert {node.op for node in module.graph.nodes}.isdisjoint({"call_module", "get_attr"})
    fakes = [node.meta["example_value"] for node in module.graph.nodes if node.op != "output"]
    assert all(isinstance(fake, torch._subclasses.FakeTensor) for fake in fakes)
    assert fakes[-1].shape == (2, 4)
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)
    assert "# compiled by Recorder: torch.conv2d" in str(explain(wrapper))


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_a_training_step_has_the_same_gradients_and_buffers(compiler):
    def step(model, x, labels):
        return F.cross_entropy(model(x), labels)

    ours, theirs = network(), network()
    wrapper = jit(step, backend=fx(compiler), fullgraph=True)
    for size in (2, 3, 5):
        x, labels = torch.randn(size, 2, 4, 4), torch.arange(size) % 4
        wrapper(ours, x, labels).backward()
        step(theirs, x, labels).backward()
        assert_equal([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])
        assert_equal(ours.state_dict(), theirs.state_dict())
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (2, 1)
    assert "uncompiled" not in str(explain(wrapper))


def test_dynamic_sizes_are_symints_and_what_is_asked_of_them_is_guarded():
    compiled = []

    def compiler(module, examples):
        size = next(each for each in examples if isinstance(each, torch.SymInt))
        is_long = bool(size > 10)
        compiled.append(is_long)
        return lambda *inputs: [each + 100 * is_long for each in module(*inputs)]

    wrapper = jit(lambda x: x.reshape(len(x) * 2, 1) * len(x), backend=fx(compiler), dynamic=True)
    for n in (3, 4, 20, 5, 30):
        assert_equal(wrapper(ramp(n, 2)), ramp(2 * n, 1) * n + 100 * (n > 10))
    assert compiled == [False, True]
    assert "compiled 2 times" in str(explain(wrapper))


def test_an_index_that_changes_stays_symbolic():
    def function(x, rows, k):
        x[k] += 1
        x[:, k, k - 1] = 0
        return x[-k], x[None, ..., k, :2], x[rows, k], x[[0, 1], :, k], x[True, k], x[k, k, k]

    wrapper, recorder = recorded(function, dynamic=True)
    rows = torch.tensor([3, 1])
    for k in range(2, 9):
        ours, theirs = ramp(9, 10, 11), ramp(9, 10, 11)
        assert_equal((wrapper(ours, rows, k), ours), (function(theirs, rows, k), theirs))
    assert len(recorder.modules) == 1
    assert "uncompiled" not in str(explain(wrapper))
    with pytest.raises(IndexError, match="index 9 is out of bounds"):
        wrapper(ours, rows, 9)


@pytest.mark.parametrize("dynamic", [False, True])
def test_strides_offsets_and_alignment_are_guarded(dynamic):
    def compiler(module, examples):
        (node,) = [n for n in module.graph.nodes if n.op == "placeholder"][-1:]
        fake, is_aligned = node.meta["val"], examples[-1].data_ptr() % 16 == 0
        layout = *map(int, fake.stride()), int(fake.storage_offset()), is_aligned

        def run(*inputs):
            x = inputs[-1]
            seen.append(layout == (*x.stride(), x.storage_offset(), x.data_ptr() % 16 == 0))
            return module(*inputs)

        return run

    seen, big = [], ramp(12, 12)
    shifted = torch.from_numpy(ramp(13).numpy()[1:]).view(3, 4)
    views = [ramp(3, 4), shifted, big[:3, :4], big[:6:2, :4], big[1:4, :4], big[2:5, :4]]
    wrapper = jit(lambda x: x * 2, backend=fx(compiler), dynamic=dynamic)
    for x in views * 2:
        assert_equal(wrapper(x), x * 2)
    assert seen == [True] * 12


@pytest.mark.parametrize("kind", [nn.Parameter, lambda tensor: tensor])
def test_the_layout_of_a_weight_is_a_guard_of_the_entry(kind):
    def layout_of(x):
        return x.stride(), x.storage_offset(), x.data_ptr() % 16 == 0

    def compiler(module, examples):
        layouts = [(x.stride(), x.storage_offset(), x.data_ptr() % 16 == 0) for x in examples]
        return lambda *inputs: seen.append([*map(layout_of, inputs)] == layouts) or module(*inputs)

    def function(layer, x):
        return layer.weight + x

    seen, layer, memory = [], nn.Module(), ramp(32)
    layer.weight = kind(memory[:4].view(1, 4))
    shifted = torch.from_numpy(ramp(5).numpy()[1:]).view(1, 4)
    wrapper = jit(function, backend=fx(compiler), fullgraph=True)
    for view in (layer.weight.data, memory[4:8].view(1, 4), shifted, memory.view(4, 8)[:1, :4]):
        layer.weight.data = view
        for _ in range(40):  # enough for the lookup to make a plan
            assert_equal(wrapper(layer, ramp(4)), function(layer, ramp(4)))
    assert seen == [True] * 160
    assert stats(wrapper).misses > 1
    assert "layer.weight.storage_offset()" in str(explain(wrapper)).replace(
        "._parameters['weight']", ".weight"
    )


def test_only_stores_that_are_overwritten_unseen_are_left_out():
    def function(state, other, x):
        for step in range(4):
            state.first, other.second = {"step": step}, x
            x = x + 1
            if step == 1:
                del state.first
            other.first = step
        state.second = state.first = [x]
        return x * 2

    wrapper, _ = recorded(function)
    for is_same in (False, True):
        states = []
        for f in (wrapper, function):
            state = Cache()
            other = state if is_same else Cache()
            f(state, other, torch.tensor(1))
            states.append(repr((vars(state), vars(other))))
        assert states[0] == states[1]
    assert stats(wrapper).graphs == stats(wrapper).entries


def test_batches_of_one_tensor_do_not_each_compile():
    wrapper, recorder = recorded(lambda x: x * 2)
    for batch in ramp(40, 4).split(2):
        assert_equal(wrapper(batch), batch * 2)
    assert len(recorder.modules) == 2


def test_a_float_that_changes_is_an_input_or_else_a_guarded_constant():
    scaled, recorder = recorded(lambda x, a: x * a - a, dynamic=True)
    leaky, other = recorded(lambda x, a: F.leaky_relu(-x, a), dynamic=True)
    for a in np.linspace(0.1, 0.9, 10).tolist():
        assert_equal(scaled(ramp(4), a), ramp(4) * a - a)
        assert_equal(leaky(ramp(4), a), F.leaky_relu(-ramp(4), a))
    assert (len(recorder.modules), len(other.modules)) == (1, 8)
    assert "uncompiled 2 times, as it was compiled for 8 other" in str(explain(leaky))


def test_no_alias_among_the_first_inputs_is_relied_on():
    def function(a, b, c):
        c.add_(1)
        return a[1:], b[1:], a + c

    wrapper = jit(function, backend=fx("aot_eager"), fullgraph=True)
    for pick in ((0, 0, 1), (0, 1, 2), (0, 1, 0)):
        ours, theirs = [[ramp(4) * k for k in (1, 2, 3)] for _ in range(2)]
        got, wanted = wrapper(*[ours[i] for i in pick]), function(*[theirs[i] for i in pick])
        assert_equal((got, ours), (wanted, theirs))


def test_a_compiler_that_tries_the_graph_out_changes_no_input():
    def compiler(module, examples):
        module(*examples)
        return module

    x = torch.zeros(3)
    jit(lambda x: x.add_(1), backend=fx(compiler))(x)
    assert x.tolist() == [1, 1, 1]


@torch.library.custom_op("test_fx::scale_", mutates_args=["x"])
def scale_(x: torch.Tensor, by: float) -> None:
    x.mul_(by)


@custom_op("test_fx::shift_(Tensor(a!) x, Tensor by) -> Tensor")
def shift_(x, by):
    x += by
    return x * by


shift_.register_meta(lambda x, by: MetaInfo(x.shape, x.dtype, requires_grad=True))
shift_.register_converter("torch")(lambda x, by: x.add_(by) * by)


def test_a_backend_on_aot_autograd_gets_in_place_operators_functionalized():
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    def function(w, state):
        scale_(state, 2.0)
        return shift_(w * state, w).sum()

    def lower(module, examples):
        targets.append([n.target for n in module.graph.nodes if n.op == "call_function"])
        return make_boxed_func(module.forward)

    def outcome(f):
        w, state = ramp(3).requires_grad_(), ramp(3) + 1
        return torch.autograd.grad(f(w, state), w), state

    targets = []
    wrapper = jit(function, backend=fx(aot_autograd(fw_compiler=lower)), fullgraph=True)
    for _ in range(2):
        torch.testing.assert_close(outcome(wrapper), outcome(function))
    forward, backward = targets
    assert any("auto_functionalized" in str(target) for target in forward)
    schemas = [each._schema for each in forward + backward if hasattr(each, "_schema")]
    assert not any(schema.is_mutable for schema in schemas)
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)


class Cache:
    def __init__(self):
        self.keys, self.stage = [], "new"


DEPTH = contextvars.ContextVar("depth", default=0)


def decode(cache, table, ids):
    token = DEPTH.set(1)
    try:
        x = table * 2
        cache.keys.append(x)
        cache.stage = "looking up"
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            y = x[ids] @ x.T
        cache.stage = "done"
        return y + torch.tensor(1.0), x + 1
    except IndexError as error:
        return str(error), x
    finally:
        DEPTH.reset(token)


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_stores_modes_and_handlers_leave_one_graph(compiler):
    wrapper = jit(decode, backend=fx(compiler), fullgraph=True)
    table = ramp(3, 2).requires_grad_()
    for ids in ([0, 1], [0, 7], [2, 1]):
        ours, theirs = Cache(), Cache()
        got, wanted = (
            f(c, table, torch.tensor(ids)) for f, c in ((wrapper, ours), (decode, theirs))
        )
        if 7 in ids:
            assert got[0] == wanted[0]
        else:
            assert_equal(got[0], wanted[0])
            assert not got[0].requires_grad
        assert_equal((got[1], ours.keys), (wanted[1], theirs.keys))
        assert got[1].requires_grad
        assert (ours.stage, DEPTH.get()) == (theirs.stage, 0)
        assert torch.is_grad_enabled()
        assert not torch.is_autocast_enabled("cpu")
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 2)
    assert "uncompiled 1 times, as the compiled code raised IndexError" in str(explain(wrapper))


def test_a_graph_may_begin_and_end_inside_a_block_of_modes():
    def function(x, array):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            y = x @ x
            array += 1  # NumPy's work ends a graph
            z = x @ x
        return y, z, x @ x

    wrapper, x = jit(function, backend=fx("aot_eager"), fullgraph=True), ramp(2, 2).requires_grad_()
    for _ in range(2):
        got = wrapper(x, np.zeros(1))
        assert_equal(got, function(x, np.zeros(1)))
        assert [each.requires_grad for each in got] == [False, False, True]
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (2, 1)


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_an_error_leaves_the_earlier_writes_done_once(compiler):
    def function(before, after, ids):
        before += 1
        found = before[ids]
        after += 1
        return found

    before, after = torch.zeros(3), torch.zeros(3)
    wrapper = jit(function, backend=fx(compiler), fullgraph=True)
    with pytest.raises(IndexError, match="index 9 is out of bounds") as raised:
        wrapper(before, after, torch.tensor([9]))
    assert raised.value.__context__ is None
    assert (before.tolist(), after.tolist()) == ([1] * 3, [0] * 3)


def test_checkpoints_and_autograd_functions_are_in_the_graph():
    from torch.utils.checkpoint import checkpoint

    class Halved(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 3

        @staticmethod
        def backward(ctx, gradient):
            return gradient / 2

    def function(x):
        return checkpoint(lambda y: y.sin() * y, Halved.apply(x), use_reentrant=False).sum()

    wrapper, x = jit(function, backend=fx("aot_eager"), fullgraph=True), ramp(3).requires_grad_()
    assert_equal(torch.autograd.grad(wrapper(x), x), torch.autograd.grad(function(x), x))
    assert stats(wrapper).graphs == 1
    assert "not compiled" not in str(explain(wrapper))


def test_constants_mean_in_fx_what_they_mean_in_python():
    def function(x):
        parts = (
            (-2) ** x,
            x.to(float),
            x.clamp(max=float("inf")),
            torch.Tensor.neg(x),
            x.T[..., ::2],
        )
        return *parts, torch.einsum("ij->ji", x), x.max(0).indices, operator.iadd(0, x)

    wrapper, recorder = recorded(function)
    assert_equal(wrapper(ramp(2, 3)), function(ramp(2, 3)))
    assert len(recorder.modules) == 1


@pytest.mark.parametrize("backend", ["fx", "inductor", "eager", "torch", "own"])
def test_is_compiling_is_true_only_for_a_torch_compiler(backend):
    def function():
        before = torch.compiler.is_compiling()
        print(end="")  # a break
        return before, torch.compiler.is_compiling()

    wrapper = jit(function, backend={"fx": fx("eager"), "own": compile_graph}.get(backend, backend))
    assert [wrapper(), wrapper()] == [(backend in ("fx", "inductor"),) * 2] * 2
    assert not torch.compiler.is_compiling()


def test_explain_says_that_inductor_did_not_run_after_a_fork(monkeypatch):
    monkeypatch.setattr("guardcache.backends._torch.started_before_fork", {"inductor"})
    wrapper = jit(lambda x: x * 2, backend="inductor")
    assert_equal(wrapper(ramp(2)), ramp(2) * 2)
    text = str(explain(wrapper))
    assert "# not compiled by inductor: mul, as inductor's threads do not survive a fork" in text
    assert "NumPy" not in text


def test_the_time_of_every_compilation_is_counted():
    def slow(module, examples):
        time.sleep(0.1)
        return module

    wrapper, big = jit(lambda x: x * 2, backend=fx(slow)), ramp(8, 8)
    wrapper(big[:2, :2])
    first = stats(wrapper).compile_seconds
    wrapper(big[:4:2, :2])
    assert stats(wrapper).hits == 1
    assert min(first, stats(wrapper).compile_seconds - first) >= 0.1


def test_the_error_of_a_compiler_reaches_the_caller_and_leaves_no_entry():
    def broken(module, examples):
        raise KeyError("no rule")

    def function(x):
        try:
            return x * 2
        except KeyError:
            return None

    wrapper = jit(function, backend=fx(broken))
    with pytest.raises(KeyError, match="no rule") as raised:
        wrapper(ramp(2))
    assert raised.value.__notes__ == ["The compiler broken failed on the graph of `function`."]
    assert (stats(wrapper).entries, stats(wrapper).graphs) == (0, 0)


@pytest.mark.parametrize(
    ("compiler", "error", "message"),
    [
        (3, TypeError, "compiler must be a name or a callable, not int"),
        ("nonesuch", ValueError, "compiler must be 'eager', .* or a callable, not 'nonesuch'"),
        (lambda module, examples: None, TypeError, "must return a callable, not NoneType"),
        (lambda module, examples: lambda x: x, TypeError, "a tuple of 1 output"),
    ],
)
def test_a_bad_compiler_is_named(compiler, error, message):
    with pytest.raises(error, match=message):
        jit(lambda x: x * 2, backend=fx(compiler))(ramp(1))


def double(x):
    return x * 2


def test_it_pickles_and_a_backend_of_your_own_can_pass_its_graphs_on():
    backend = pickle.loads(pickle.dumps(fx("eager")))
    assert repr(copy.deepcopy(backend)) == "fx('eager')"
    wrapper = pickle.loads(pickle.dumps(jit(double, backend=backend)))
    assert_equal(wrapper(ramp(2)), ramp(2) * 2)
    assert "# compiled by eager: mul" in str(explain(wrapper))
    recorder = Recorder()
    wrapper = jit(double, backend=lambda sir, examples: fx(recorder)(sir, examples))
    assert_equal(wrapper(ramp(2)), ramp(2) * 2)
    assert len(recorder.modules) == 1
