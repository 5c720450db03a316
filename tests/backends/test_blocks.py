"""Loops and branches on the compiling backends."""

import copy
import math

import numpy as np
import pytest

import guardcache
from guardcache.backends.eager import compile_graph
from guardcache.sir.internal import all_statements
from tests.executor.blocks.programs import PROGRAMS


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs)
    if type(ours) is tuple:
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif type(ours) in (int, bool, type(None)):
        assert ours == theirs
    else:
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-12, strict=True)


def check(function, argument_sets, backend, **options):
    """Compare results and arguments with plain code's, and give what `explain` says."""
    compiled = guardcache.jit(function, backend=backend, fullgraph=True, **options)
    for arguments in argument_sets:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        result, expected = compiled(*ours), function(*theirs)
        assert_alike((result, ours), (expected, theirs))
        assert [result is each for each in ours] == [expected is each for each in theirs]
    return str(guardcache.explain(compiled))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("backend", ["torch", "paddle", "jax"])
def test_programs_on_arrays(backend, name):
    pytest.importorskip(backend)
    assert f"{backend} raised" not in check(*PROGRAMS[name], backend)


def test_the_body_of_a_loop_is_a_kernel():
    pytest.importorskip("torch")
    function, argument_sets = PROGRAMS["swap_in_time"]
    text = check(function, argument_sets[:1], "torch")
    assert "ran in Python 1 times, as torch does not take it whole" in text
    assert "# on torch, 30 times: add, truediv" in text


@pytest.mark.parametrize("control_flow", ["auto", True])
def test_a_backend_of_ones_own_gets_blocks_only_if_it_asks(control_flow):
    names = set()

    def backend(sir, example_inputs):
        names.update(each.op.name for each in all_statements(sir.statements) if each.blocks)
        return compile_graph(sir)

    function, argument_sets = PROGRAMS["converge"]
    compiled = guardcache.jit(function, backend=backend, control_flow=control_flow)
    assert_alike(compiled(*argument_sets[0]), function(*argument_sets[0]))
    assert names == ({"if", "while"} if control_flow is True else set())


def recur(x, weight):
    state, scale = x[0] * 0, 1.0
    for i in range(len(x)):
        state = (state @ weight + x[i]).tanh() * scale
        if state.sum() > 0:
            scale = 0.5
    return state


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_gradients_flow_through_compiled_bodies(framework):
    module = pytest.importorskip(framework)
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(12, 3)), rng.normal(size=(3, 3))
    backend = guardcache.backends.fx("aot_eager") if framework == "torch" else "paddle_static"
    compiled = guardcache.jit(recur, backend=backend, fullgraph=True)

    def run(function):
        if framework == "torch":
            x, weight = (module.tensor(each, requires_grad=True) for each in arrays)
        else:
            x, weight = (module.to_tensor(each, stop_gradient=False) for each in arrays)
        result = function(x, weight)
        result.sum().backward()
        return result.detach().numpy(), x.grad.numpy(), weight.grad.numpy()

    assert_alike(run(compiled), run(recur))
    text = str(guardcache.explain(compiled))
    assert "`for` at test_blocks.py" in text
    assert any("# compiled by" in line and "tanh" in line for line in text.splitlines())
    assert "uncompiled" not in text


def test_an_error_in_a_compiled_body_leaves_the_earlier_writes():
    torch = pytest.importorskip("torch")

    def look_up(seen, table, places):
        for i in range(len(places)):
            seen[i] = table[places[i]].sum()

    compiled = guardcache.jit(look_up, backend=guardcache.backends.fx("aot_eager"), fullgraph=True)
    seen = torch.zeros(12)
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        compiled(seen, torch.ones(5), torch.arange(12)[:, None])
    assert seen.tolist() == [1] * 5 + [0] * 7


@pytest.fixture
def traced(monkeypatch):
    """The text of each program that `jax.jit` is called on."""
    jax, texts = pytest.importorskip("jax"), []
    jit = jax.jit

    def spy(function, static_argnums=(), **options):
        def call(*operands):
            texts.append(str(jax.make_jaxpr(function, static_argnums)(*operands)))
            return jit(function, static_argnums=static_argnums, **options)(*operands)

        return call

    guardcache.backends.registry.load("jax")
    monkeypatch.setattr(jax, "jit", spy)
    return texts


WHOLE_ON_JAX = {
    "either_arm": ["cond["],
    "one_arm_writes": ["cond["],
    "accumulate": ["while[", "dynamic_slice["],
    "largest_or_zero": ["while[", "cond["],
    "substitute": ["while[", "dynamic_update_slice"],
    "converge": ["while[", "cond["],
    "sieve": ["while[", "cond[", "dynamic_update_slice"],
    "sparse_product": ["while["],
}


@pytest.mark.parametrize("name", WHOLE_ON_JAX)
def test_jax_gets_its_own_control_flow(name, traced):
    assert "ran in Python" not in check(*PROGRAMS[name], "jax")
    assert any(all(word in text for word in WHOLE_ON_JAX[name]) for text in traced)


def gather(out, x, places):
    for i in range(len(places)):
        out[..., i] = x[places[i]]


def divide(out, x, places):
    for i in range(len(places)):
        out[i] = 100 // (5 - i)


def insist(out, x, places):
    for i in range(len(places)):
        if x[i] > 100:
            raise KeyError("too large")
        out[i] = x[i]


@pytest.mark.parametrize(
    ("function", "x", "error"),
    [
        (insist, np.arange(12) * 30, KeyError),
        (gather, np.ones(5), IndexError),
        (gather, np.where(np.arange(12) == 5, np.nan, 1), ValueError),
        (gather, np.arange(12) * 30, OverflowError),
        (divide, np.ones(5), ZeroDivisionError),
    ],
)
def test_an_error_in_a_loop_on_jax_comes_after_the_earlier_stores(function, x, error):
    pytest.importorskip("jax")
    compiled, outs = guardcache.jit(function, backend="jax"), []
    for each in (function, compiled):
        outs.append(np.zeros(12, np.int8))
        with pytest.raises(error):
            each(outs[-1], x, np.arange(12))
    assert outs[0].any()
    assert_alike(*outs)
    assert "# on jax, 0 times: for" in str(guardcache.explain(compiled))


def bubble(x, counts):
    for i in range(1, len(x)):
        if x[i] < x[i - 1]:
            x[i], x[i - 1] = x[i - 1], x[i]


def extremes(x, counts):
    most, fewest = 0, 3
    for i in range(len(x)):
        most, fewest = max(most, x[i], math.sqrt(i) - 4), min(counts[i], fewest)
    return most, fewest


@pytest.mark.parametrize("function", [bubble, extremes])
def test_work_on_scalars_stays_in_a_loop_on_jax(function):
    pytest.importorskip("jax")
    x, counts = np.random.default_rng(0).normal(size=12), np.arange(12)
    argument_sets = [(x, counts), (-abs(x), counts + 3), (x * np.nan, counts + 4)]
    assert "ran in Python" not in check(function, argument_sets, "jax")


def test_jax_keeps_which_results_are_one_array():
    def step(a, b, steps):
        for i in range(steps):
            a, b = b, (a + b if i % 2 else b)
        return a, b

    pytest.importorskip("jax")
    compiled = guardcache.jit(step, backend="jax", fullgraph=True)
    for steps in (9, 10, 0, 1, 2):
        given = np.ones(3), np.arange(3.0)
        ours, theirs = ((*given, *each(*given, steps)) for each in (compiled, step))
        assert_alike(ours, theirs)
        assert [a is b for a in ours for b in ours] == [a is b for a in theirs for b in theirs]
    assert "ran in Python" not in str(guardcache.explain(compiled))


def test_a_loop_on_jax_runs_in_python_if_its_arrays_overlap():
    def shift(out, x):
        for i in range(12):
            out[i] = x[-12 + i] + 1

    pytest.importorskip("jax")
    compiled, memory = guardcache.jit(shift, backend="jax"), np.zeros(13)
    compiled(np.zeros(12), np.zeros(12))
    compiled(memory[1:], memory[:-1])
    assert memory.tolist() == list(range(13))
    text = str(guardcache.explain(compiled))
    assert "# on jax, 1 times: for" in text
    assert "ran in Python 1 times, as out is written to, and may share memory with x" in text


def halve(x):
    y = x.exp() + x[0] if x.sum() > 0 else x * -2
    while y.max() > 1:
        y = y / 2 if y.min() > 2 else y * 0.75
    return y


INPUTS = [[3.0, 1, 2], [-3.0, 1, -9], [-0.1, 0, 0]]


@pytest.mark.parametrize("compiler", ["eager", "aot_eager", "inductor"])
def test_fx_gets_cond_and_while_loop(compiler):
    torch = pytest.importorskip("torch")
    targets = []

    def spy(module, examples):
        graphs = [each.graph for each in module.modules()]
        targets.extend(node.target for graph in graphs for node in graph.nodes)
        return torch._dynamo.lookup_backend(compiler)(module, examples)

    backend = "inductor" if compiler == "inductor" else guardcache.backends.fx(spy)
    compiled = guardcache.jit(halve, backend=backend, fullgraph=True)
    for x in map(torch.tensor, INPUTS):
        torch.testing.assert_close(compiled(x), halve(x))
    text = str(guardcache.explain(compiled))
    assert "uncompiled" not in text
    assert "not compiled" not in text
    assert "ran in Python 3 times, as it may return a tensor that is not new" in text
    assert ": while" in text
    if compiler != "inductor":
        assert targets.count(torch.ops.higher_order.cond) == 2
        assert targets.count(torch.ops.higher_order.while_loop) == 1


def test_the_gradient_of_an_arm_that_is_not_taken_stays_unset():
    torch = pytest.importorskip("torch")
    a, b = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    choose = guardcache.jit(
        lambda x: x * a if x.sum() > 0 else x * b, backend=guardcache.backends.fx("aot_eager")
    )
    choose(torch.ones(3)).sum().backward()
    assert (a.grad.tolist(), b.grad) == ([1, 1, 1], None)
    assert "ran in Python 1 times, as it records gradients" in str(guardcache.explain(choose))


def test_paddle_gets_its_own_control_flow(monkeypatch):
    paddle = pytest.importorskip("paddle")
    from guardcache.frameworks._paddle.runtime import ProgramBuilder

    programs, finish = [], ProgramBuilder.finish

    def spy(builder, outputs):
        programs.append(str(builder._block.program))
        return finish(builder, outputs)

    monkeypatch.setattr(ProgramBuilder, "finish", spy)
    compiled = guardcache.jit(halve, backend="paddle_static", fullgraph=True)
    for x in map(paddle.to_tensor, INPUTS):
        assert_alike(compiled(x).numpy(), halve(x).numpy())
    assert "uncompiled" not in str(guardcache.explain(compiled))
    assert [("pd_op.if" in each, "pd_op.while" in each) for each in programs] == [
        (True, False),
        (True, True),
    ]


def scan(x, rows):
    for i in range(11, 0, -1):
        x = x * 0.9 + rows[i]
    return x


def nested(x, rows):
    for i in range(10):
        row = rows[i]
        for _ in range(0, 40, 3):
            x = (x + row).tanh()
    return x


def until_large(x, rows):
    for i in range(12):
        x = x + rows[i].abs()
        if x.sum() > 8:
            break
    return x


def settle(x, rows):
    while True:
        last, x = x, (x * 0.3 + rows[0]).tanh()
        if (x - last).abs().max() < 1e-3:
            break
    return x


def weighted(x, rows):
    return x * rows.detach()[0] if x.sum() > 0 else x + rows.detach()[1]


def on_tensors(framework, function, needs_gradient=False):
    """Compare with plain code on each of `INPUTS`, and give what `explain` says."""
    module = pytest.importorskip(framework)
    tensor = module.tensor if framework == "torch" else module.to_tensor
    backend = guardcache.backends.fx("aot_eager") if framework == "torch" else "paddle_static"
    compiled = guardcache.jit(function, backend=backend, fullgraph=True)
    rows = tensor(np.random.default_rng(0).normal(size=(3, 12)).astype("float32")).T
    rows.requires_grad = needs_gradient
    for x in map(tensor, INPUTS):
        ours, theirs = compiled(x, rows), function(x, rows)
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-4, strict=True)
    assert guardcache.stats(compiled).hits == len(INPUTS) - 1
    return str(guardcache.explain(compiled))


@pytest.mark.parametrize("function", [scan, nested, until_large, settle, weighted])
@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_compiler_takes_a_statement_on_tensors_whole(framework, function):
    text = on_tensors(framework, function, needs_gradient=function is weighted)
    assert text.count("# compiled by") == 1
    assert not any(words in text for words in ("ran in Python", "not compiled", "uncompiled"))


def past_the_end(x, rows):
    for i in range(13):
        x = x + rows[i]
    return x


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_row_that_is_missing_raises_as_in_plain_code(framework):
    with pytest.raises(IndexError):
        on_tensors(framework, past_the_end)


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_number_is_as_true_as_its_framework_says(framework):
    """For Paddle, a negative one is false."""
    on_tensors(framework, lambda x, rows: x * 2 if x[0] else x * 3)
