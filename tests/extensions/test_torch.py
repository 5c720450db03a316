"""torch's ways to add an operator: `torch.ops`, custom operators, `Function` and `checkpoint`."""

import contextlib
import contextvars
import functools

import numpy as np
import pytest

from guardcache import backends, explain, jit, stats
from guardcache.backends.eager import compile_graph

torch = pytest.importorskip("torch")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint

CALLS = []
SETTINGS = {"copies": 1}


def compare(function, *parameters, sizes=(3, 3), **options):
    """Check values, gradients, and the metas that the translation has relied on."""

    def with_metas(x):
        y = function(x * 1)
        return y, (y.dtype, tuple(y.shape))

    def run(candidate, n):
        torch.manual_seed(0)
        x = torch.linspace(1, 2, n * 2).reshape(n, 2).requires_grad_()
        y, metas = candidate(x)
        y.square().sum().backward()
        facts = [y.tolist(), metas, x.grad.tolist(), *(each.grad.tolist() for each in parameters)]
        for each in parameters:
            each.grad = None
        return facts

    jitted = jit(with_metas, fullgraph=True, **options)
    for n in sizes:
        assert run(jitted, n) == run(with_metas, n)
    assert stats(jitted).hits >= 1
    return jitted


def statements_of(function, *args):
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return compile_graph(graph, examples)

    jit(function, backend=backend, fullgraph=True)(*args)
    return [each for graph in graphs for each in graph.statements]


@torch.library.custom_op("guardcache_tests::tripled", mutates_args=())
def tripled(x: torch.Tensor, times: int = 1) -> torch.Tensor:
    CALLS.append("kernel")
    return x.repeat(times, 1) * 3


tripled.register_fake(lambda x, times=1: x.new_empty(x.shape[0] * times, x.shape[1]))
tripled.register_autograd(
    lambda context, gradient: (gradient[: context.rows] * 5, None),
    setup_context=lambda ctx, inputs, output: (
        CALLS.append("setup") or setattr(ctx, "rows", len(inputs[0]))
    ),
)


@torch.library.custom_op("guardcache_tests::accumulate", mutates_args=["total"])
def accumulate(x: torch.Tensor, total: torch.Tensor) -> None:
    total += x


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.save_for_backward(x)
        context.factor = factor
        return x * factor

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient * x * context.factor * 7, None


class Ranked(torch.autograd.Function):
    @staticmethod
    def forward(x, axis=0):
        values, order = x.sort(axis)
        return values, order, x * 2, "text"

    @staticmethod
    def setup_context(context, inputs, output):
        _, context.axis = inputs
        context.mark_non_differentiable(output[2])

    @staticmethod
    def backward(context, gradient, *others):
        return gradient.flip(context.axis), None


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(context, x, other):
        context.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(context, gradient):
        return gradient * 3, gradient


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x)
    backward = staticmethod(lambda context, gradient: -gradient)


class InNumPy(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        CALLS.append("forward")
        return torch.from_numpy(np.tile(x.detach().numpy(), (SETTINGS["copies"], 1)))

    backward = staticmethod(lambda context, gradient: gradient)


scaled = Scaled.apply
OPERATORS = {
    "overload": lambda x: torch.ops.aten.add.Tensor(x, x, alpha=2),
    "packet": lambda x: torch.ops.aten.cat([x, x], 1),
    "in place": lambda x: torch.ops.aten.mul_.Scalar(x, 2) + x,
    "custom_op": lambda x: tripled(x, 2),
    "custom_op by name": lambda x: torch.ops.guardcache_tests.tripled(x),
    "Function": lambda x: Scaled.apply(x, 2.5),
    "bound apply": lambda x: scaled(x, 2),
    "setup_context": lambda x: Ranked.apply(x)[0],
    "mark_dirty": lambda x: Doubled.apply(x, x * 2) + x,
    "identity": lambda x: Reversed.apply(Reversed.apply(x) * 2),
    "checkpoint": lambda x: checkpoint(torch.sin, x, use_reentrant=False),
    "reentrant": lambda x: checkpoint(lambda y, n: (y.sin() * n, n), x, 3, use_reentrant=True)[0],
    "closure": lambda x: checkpoint(lambda y: {"z": [y * x]}, x + 1, use_reentrant=False)["z"][0],
}


@pytest.mark.parametrize("name", OPERATORS)
def test_values_and_gradients_with_symbolic_sizes(name):
    assert stats(compare(OPERATORS[name], sizes=(3, 4, 5, 6))).hits == 2


def test_a_function_sets_the_gradient_flags_of_its_results():
    def flags(x):
        return [y.requires_grad if y is not None else y for y in Ranked.apply(x, 0)[:3]]

    def of_dirty(x):
        y = torch.ones(2)
        return Doubled.apply(y, x) is y, y.requires_grad

    for function in (flags, of_dirty):
        jitted = jit(function, fullgraph=True)
        for records, requires_grad in [(True, True), (True, False), (False, True)]:
            with torch.set_grad_enabled(records):
                x = torch.ones(2, requires_grad=requires_grad)
                assert jitted(x) == function(x)


@pytest.mark.parametrize(
    ("function", "mutates", "aliases"),
    [
        (lambda x, y: torch.ops.aten.add_.Tensor(x, y), ["x"], []),
        (lambda x, y: torch.ops.aten.add.out(x, x, out=y), ["y"], []),
        (lambda x, y: torch.ops.aten.reshape(y, [4]), [], ["y"]),
        (lambda x, y: accumulate(x, y), ["y"], []),
        (lambda x, y: tripled(x), [], []),
        (lambda x, y: Doubled.apply(x, y), ["x"], []),
        (lambda x, y: Reversed.apply(y), [], ["y"]),
    ],
)
def test_a_statement_tells_what_it_writes_and_views(function, mutates, aliases):
    (statement,) = statements_of(function, torch.ones(2, 2), torch.ones(2, 2))
    assert (list(map(str, statement.mutates)), list(map(str, statement.aliases))) == (
        mutates,
        aliases,
    )


def test_translation_runs_none_of_the_programs_code():
    CALLS.clear()
    jit(lambda x: InNumPy.apply(tripled(x)), fullgraph=True)(torch.ones(2, 2, requires_grad=True))
    assert CALLS == ["kernel", "setup", "forward"]


def test_what_forward_reads_is_guarded(monkeypatch):
    jitted = jit(lambda x: InNumPy.apply(x).shape[0], fullgraph=True)
    assert jitted(torch.ones(2, 2)) == 2
    monkeypatch.setitem(SETTINGS, "copies", 3)
    assert jitted(torch.ones(2, 2)) == 6
    monkeypatch.setattr(InNumPy, "forward", staticmethod(lambda context, x: x[:1] + 1))
    assert jitted(torch.ones(2, 2)) == 1


def test_a_custom_operator_breaks_until_it_has_a_fake_and_follows_a_new_one():
    @torch.library.custom_op("guardcache_tests::late", mutates_args=())
    def late(x: torch.Tensor) -> torch.Tensor:
        return x.repeat(copies)

    jitted, x, copies = jit(lambda x: len(late(x + 1))), torch.ones(2), 1
    assert jitted(x) == 2
    assert "has no fake" in str(explain(jitted).breaks[0])
    breaks = explain(jitted).breaks
    for copies in (2, 3):
        late.register_fake(functools.partial(lambda n, x: x.repeat(n), copies))
        assert jitted(x) == 2 * copies
    assert explain(jitted).breaks == breaks


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda context, x: x * 2 if x.sum() > 0 else x[:1], "contents"),
        (lambda context, x: CALLS.append(x + 1) or x * 2, "where the caller can see it"),
    ],
)
def test_a_forward_that_cannot_be_followed_runs_once_at_a_break(forward, reason):
    class Odd(Reversed):
        pass

    Odd.forward = staticmethod(forward)
    CALLS.clear()
    jitted, x = jit(lambda x: Odd.apply(x + 0) + 1), torch.ones(2, requires_grad=True)
    jitted(x).sum().backward()
    assert x.grad.tolist() == [-1, -1]
    assert len(CALLS) == ("caller" in reason)
    assert reason in str(explain(jitted).breaks[0])


@pytest.mark.parametrize("backend", ["eager", backends.fx("aot_eager")])
def test_a_function_and_a_checkpoint_may_branch_on_contents(backend):
    class Either(Reversed):
        forward = staticmethod(lambda context, x: x * 2 if x.sum() > 0 else x + 1)
        backward = staticmethod(lambda context, y: -y if y.sum() > 0 else y)

    def through_both(x):
        y = checkpoint(lambda x: x + 0 if x.sum() > 0 else x * 1, x, use_reentrant=False)
        return Either.apply(y) + 1

    jitted = jit(through_both, backend=backend, fullgraph=True)
    for start, end in ((1.0, 3), (-1.0, 1)):
        x = torch.full((2,), start, requires_grad=True)
        result = jitted(x)
        result.sum().backward()
        assert (result.tolist(), x.grad.tolist()) == ([end, end], [-1, -1])
    assert stats(jitted).hits == 1
    assert str(explain(jitted)).count("holds a loop or a branch") == 2 * (backend != "eager")


def test_an_error_in_forward_reaches_the_callers_handler():
    class Picky(Reversed):
        @staticmethod
        def forward(context, x, index):
            if index is None:
                raise KeyError("no index")
            return x[index]

    @jit
    def guarded(x, index):
        try:
            return Picky.apply(x, index).tolist()
        except (KeyError, IndexError) as error:
            return type(error), torch.is_grad_enabled()

    assert guarded(torch.ones(2), None) == (KeyError, True)
    assert guarded(torch.ones(2), torch.tensor([1])) == [1]
    assert guarded(torch.ones(2), torch.tensor([5])) == (IndexError, True)


def pick_or_all(x, index):
    try:
        return x[index]
    except IndexError:
        return x


def pick_or_all_quietly(x, index):
    with contextlib.suppress(IndexError):
        x = x[index]
    return x


@pytest.mark.parametrize("pick", [pick_or_all, pick_or_all_quietly])
def test_a_handler_inside_may_change_the_result(pick):
    jitted = jit(lambda x, index: len(checkpoint(pick, x, index, use_reentrant=False)))
    assert [jitted(torch.ones(3), torch.tensor([at])) for at in (0, 5)] == [1, 3]
    assert "could be caught" in str(explain(jitted).breaks[0])


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = torch.nn.Linear(2, 2), torch.nn.Dropout(0.5)

    def forward(self, x, gain=1):
        CALLS.append("block")
        return self.dropout(self.linear(x).tanh()) * gain


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpointed_layer_is_recomputed(use_reentrant):
    block, wrap = Block(), functools.partial(checkpoint, use_reentrant=use_reentrant)
    function = lambda x: wrap(functools.partial(block.__call__, gain=2), x)  # noqa: E731
    jitted = compare(function, *block.parameters())
    CALLS.clear()
    y, _ = jitted(torch.ones(3, 2, requires_grad=True))
    assert CALLS == ["block"]
    y.sum().backward()
    assert CALLS == ["block", "block"]


def test_a_checkpoint_sets_a_context_variable_for_a_while():
    scale = contextvars.ContextVar("scale", default=None)

    def scaled(x):
        token = scale.set({"by": x + 1})
        try:
            return x * scale.get()["by"]
        finally:
            scale.reset(token)

    compare(lambda x: checkpoint(scaled, x, use_reentrant=False))
    assert scale.get() is None


def test_a_container_that_a_checkpoint_returns_twice_is_one_object():
    def twice(x):
        parts = [x * 2]
        return parts, {"again": parts}

    def function(x):
        parts, named = checkpoint(twice, x, use_reentrant=False)
        parts.append(x.sin())
        return sum(named["again"])

    compare(function)


def test_a_checkpoint_saves_only_its_input():
    def saved_by(function):
        saved = []
        x = torch.ones(2, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape) or t, id):
            function(x)
        return [shape for shape in saved if shape.numel()]

    def function(x):
        return checkpoint(lambda y: y.repeat(5).sin().exp(), x, use_reentrant=False)

    assert saved_by(jit(function, fullgraph=True)) == saved_by(function) == [(2,)]


def compiled(function, *parameters):
    """Compare under `aot_eager`. Return the operators of each forward and backward graph."""
    aot_autograd = pytest.importorskip("torch._dynamo.backends.common").aot_autograd
    partition = torch._functorch.partitioners.min_cut_rematerialization_partition
    graphs = []

    def compiler(module, examples):
        graphs.append([str(node.target) for node in module.graph.nodes])
        return torch._functorch.aot_autograd.make_boxed_func(module)

    backend = aot_autograd(fw_compiler=compiler, partition_fn=partition)
    compare(function, *parameters, backend=backends.fx(backend))
    return graphs


@pytest.mark.parametrize(
    "name", ["custom_op", "Function", "setup_context", "mark_dirty", "closure"]
)
def test_a_compiler_gets_one_graph_with_the_programs_own_gradients(name):
    assert len(compiled(OPERATORS[name])) == 2


def test_a_compiler_recomputes_a_checkpoint():
    linear = torch.nn.Linear(2, 2)

    def function(x):
        return checkpoint(lambda y: linear(y).tanh().sin(), x, use_reentrant=False)

    *_, backward = compiled(function, *linear.parameters())
    assert {"aten.addmm.default", "aten.tanh.default"} <= set(backward)


def test_what_backward_reads_is_guarded_for_a_compiler(monkeypatch):
    class Repeated(Reversed):
        forward = staticmethod(lambda context, x: x.view_as(x))
        backward = staticmethod(lambda context, gradient: gradient * SETTINGS["copies"])

    twice = lambda x: Repeated.apply(Repeated.apply(x * 1)).sum()  # noqa: E731
    jitted = jit(twice, backend=backends.fx("aot_eager"), fullgraph=True)
    for copies in (2, 3):
        monkeypatch.setitem(SETTINGS, "copies", copies)
        x = torch.ones(1, requires_grad=True)
        jitted(x).backward()
        assert x.grad.item() == copies**2
