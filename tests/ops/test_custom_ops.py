"""Custom operators under `jit`."""

import itertools

import numpy as np
import pytest

import guardcache
from guardcache import CustomOpError, GraphBreakError, NotSupportedTensorArgumentError, jit, stats
from guardcache.backends.eager import compile_graph
from guardcache.sir import MetaInfo, SymbolicSize, validate

_serials = itertools.count()


def define(signature, body, rule=None):
    operator = guardcache.custom_op(f"tests::op{next(_serials)}{signature}")(body)
    if rule:
        operator.register_meta(rule)
    return operator


def recorded(function, **options):
    """The function under `jit`, and the list that its graphs go to."""
    graphs = []

    def backend(sir, example_inputs):
        validate(sir)
        graphs.append(sir)
        return compile_graph(sir)

    return jit(function, backend=backend, fullgraph=True, **options), graphs


def test_a_call_is_one_statement_with_its_defaults_and_what_it_mutates():
    def body(x, y, w, *, z=None, n=1, mode="sum"):
        x += y * n
        w[...] = len(mode)

    schema = "(Tensor(a!) x, Tensor y, Tensor(b!) w, *, Tensor? z=None, int n=1, str mode='sum')"
    update = define(schema + " -> ()", body)
    compiled, graphs = recorded(lambda x, y, w: update(x, w=w, y=y, n=3))
    x, w = np.zeros(2), np.zeros(2)
    assert [compiled(x, np.ones(2), w) for _ in range(2)] == [None, None]
    assert (x.tolist(), w.tolist(), stats(compiled).hits) == ([6, 6], [3, 3], 1)
    (statement,) = graphs[0].statements
    assert statement.op.name == update.schema.name
    assert statement.kwargs == {"z": None, "n": 3, "mode": "sum"}
    assert (str(statement.args), str(statement.mutates)) == ("(x, y, w)", "(x, w)")


def test_results_may_be_arguments_views_and_scalars():
    def body(x, ys):
        x += sum(ys)
        return x, ys[0].sum(), x.copy()

    update = define(
        "(Tensor(a!) x, Tensor[] ys) -> (Tensor(a!) same, Tensor total, Tensor copy)",
        body,
        lambda x, ys: (x, MetaInfo((), ys[0].dtype), x),
    )
    tail = define("(Tensor(a) x) -> Tensor(a)", lambda x: x[1:], lambda x: MetaInfo((2,), x.dtype))
    compiled, graphs = recorded(lambda x, y: (*update(x, [y, y]), tail(x)))
    x = np.zeros(3)
    same, total, copy, view = compiled(x, np.ones(3))
    assert same is x is view.base
    assert (type(total), total, copy.tolist()) == (np.float64, 3, [2, 2, 2])
    assert [str(each.aliases) for each in graphs[0].statements] == ["()", "(x,)"]


def test_symbolic_sizes_show_as_the_rule_wrote_them():
    def rule(x, y):
        rows, cols = y.shape
        return MetaInfo((2 * rows, cols // 2), y.dtype)

    fold = define(
        "(Tensor x, Tensor y) -> Tensor",
        lambda x, y: np.ones((2 * len(y), y.shape[1] // 2)),
        rule,
    )
    compiled, graphs = recorded(lambda x, y: fold(x, y).shape, dynamic=True)
    assert compiled(np.ones(3), np.ones((4, 6))) == (8, 3)
    assert compiled(np.ones(3), np.ones((5, 9))) == (10, 4)
    (graph,) = graphs
    assert repr(graph.statements[0].outputs[0].meta) == "float64[2*s1, s2//2]"
    assert type(graph.statements[0].outputs[0].meta.shape[0]) is SymbolicSize


def _named(n, by):
    if isinstance(n, SymbolicSize):
        raise NotSupportedTensorArgumentError("it is needed", "n")
    return n


@pytest.mark.parametrize(
    ("length", "graphs"),
    [
        (lambda n, by: n + 1, 1),
        (lambda n, by: 1 if n == 3 else 2, 2),
        (lambda n, by: 1 if n % 2 else 2, 2),
        (lambda n, by: min(n, 3), 2),
        (lambda n, by: 1 if n in {2, 5} else 2, 4),
        (lambda n, by: int(n / 2), 4),
        (lambda n, by: len(range(n)), 4),
        (lambda n, by: 1 if by == 3.5 else 2, 4),
        (_named, 4),
    ],
)
def test_whatever_a_rule_asks_of_a_number_is_guarded(length, graphs):
    ramp = define(
        "(int n, float by) -> Tensor",
        lambda n, by: np.zeros(length(n, by)),
        lambda n, by: MetaInfo((length(n, by),), float),
    )
    compiled = jit(lambda n, by: len(ramp(n, by)), fullgraph=True, dynamic=True)
    for n in (2, 3, 4, 5):
        assert compiled(n, n + 0.5) == length(n, n + 0.5)
    assert stats(compiled).graphs == graphs


def test_a_rule_may_compare_shapes_and_leave_a_size_to_the_data():
    def rule(x, mask):
        assert x.shape == mask.shape
        return MetaInfo((2 * SymbolicSize.unknown(),), x.dtype)

    pick = define("(Tensor x, Tensor mask) -> Tensor", lambda x, m: x[m].repeat(2), rule)
    compiled = jit(lambda x: len(pick(x, x > 1)), fullgraph=True, dynamic=True)
    assert [compiled(np.arange(n)) for n in (3, 5)] == [2, 6]
    assert stats(compiled).hits == 1


def test_a_missing_rule_is_a_break_until_one_is_registered():
    double = define("(Tensor x) -> Tensor", lambda x: x * 2)
    with pytest.raises(GraphBreakError, match=r"tests::op\d+ has no meta rule.*register_meta"):
        jit(lambda x: double(x), fullgraph=True)(np.ones(2))
    compiled = jit(lambda x: double(x) + 1)
    assert compiled(np.ones(2)).tolist() == [3, 3]
    assert "has no meta rule" in str(guardcache.explain(compiled))
    before = stats(compiled)
    double.register_meta(lambda x: x)
    assert compiled(np.ones(2)).tolist() == [3, 3]
    assert (stats(compiled).hits, stats(compiled).breaks) == (0, before.breaks)
    assert f"= {double.schema.name}(x)" in str(guardcache.explain(compiled))


def test_another_rule_or_another_operator_is_a_miss():
    first = define("(Tensor x) -> Tensor", lambda x: x * 2, lambda x: MetaInfo((9,), x.dtype))
    second = define("(Tensor x) -> Tensor", lambda x: x * 3, lambda x: x)
    compiled = jit(lambda op, x: op(x), fullgraph=True)
    assert compiled(second, np.ones(1)) == 3
    with pytest.raises(CustomOpError):
        compiled(first, np.ones(1))
    first.register_meta(lambda x: x)
    assert compiled(first, np.ones(1)) == 2


@pytest.mark.parametrize(
    ("results", "body", "fault"),
    [
        ("Tensor out", lambda x: x[1:], r"\(2,\).* as the result `out`, but its meta .*\(3,\)"),
        ("Tensor", lambda x: x > 0, "dtype bool .* meta rule says .* float64"),
        ("Tensor", lambda x: x.tolist(), "a list of 3"),
        ("Tensor", lambda x: None, "returned None, but its schema has one result"),
        ("Tensor", lambda x: (x, x), "a tuple of 2, but its schema has one result"),
        ("Tensor(a!)", lambda x: x.copy(), "`x` itself"),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_that_contradicts_the_rule_is_an_error(results, body, fault, dynamic):
    wrong = define(f"(Tensor(a!) x) -> {results}", body, lambda x: x)
    with pytest.raises(CustomOpError, match=fault):
        jit(lambda x: wrong(x), dynamic=dynamic)(np.ones(3))


def test_results_are_checked_on_hits_too():
    positive = define("(Tensor x) -> Tensor", lambda x: x[x > 0], lambda x: x)
    compiled = jit(lambda x: len(positive(x[::2])), dynamic=True)
    assert compiled(np.ones(6)) == 3
    with pytest.raises(CustomOpError, match=r"\(0,\).* says .*\(4,\)"):
        compiled(np.zeros(8))


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (lambda x: None, "returned 0 results, but its schema has 1"),
        (lambda x: x.dtype, "must be a MetaInfo"),
        (lambda x: MetaInfo((1.5,), x.dtype), "no integer"),
        (lambda x: MetaInfo((-1,), x.dtype), "negative"),
        (lambda x: MetaInfo(x.shape, "real"), "NumPy dtype"),
        (lambda x: x.shape[4], "raised IndexError"),
    ],
)
def test_a_faulty_rule_is_a_break_that_names_the_fault(rule, fault):
    same = define("(Tensor x) -> Tensor", lambda x: x + 0, rule)
    with pytest.raises(GraphBreakError, match=fault):
        jit(lambda x: same(x), fullgraph=True, dynamic=True)(np.ones(2))
    assert jit(lambda x: same(x))(np.ones(2)).tolist() == [1, 1]


def test_calls_that_do_not_fit_the_schema_behave_as_outside_jit():
    same = define("(Tensor x) -> Tensor", lambda x: x, lambda x: x)
    compiled = jit(lambda *args: same(*args))
    assert compiled("text") == "text"
    assert "as `x` of tests::op" in str(guardcache.explain(compiled))
    with pytest.raises(TypeError, match=r"missing .* 'x'"):
        compiled()


def test_an_operator_can_be_decorated_itself():
    double = define("(Tensor x) -> Tensor", lambda x: x * 2, lambda x: x)
    assert jit(double)(np.ones(1)) == 2


def test_gradients_flow_through_the_body():
    torch = pytest.importorskip("torch")
    square = define("(Tensor x) -> Tensor", lambda x: x * x, lambda x: MetaInfo(x.shape, x.dtype))
    compiled = jit(lambda x: square(x), fullgraph=True)
    x = torch.nn.Parameter(torch.full([2], 3.0))
    compiled(x).sum().backward()
    assert x.grad.tolist() == [6, 6]
    assert stats(compiled).graphs == 1


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_sizes_of_tensors_are_symbolic_too(framework):
    module = pytest.importorskip(framework)
    twice = define(
        "(Tensor x) -> Tensor",
        lambda x: module.concat([x, x]),
        lambda x: MetaInfo((2 * x.shape[0],), x.dtype),
    )
    compiled = jit(lambda x: twice(x), fullgraph=True, dynamic=True)
    assert [len(compiled(module.ones([n]))) for n in (3, 5)] == [6, 10]
    assert stats(compiled).hits == 1
    assert "[2*s0]" in str(guardcache.explain(compiled))


def test_a_list_of_mutated_arrays_in_a_loop_with_an_optional_one():
    def body(xs, y=None, axes=(0,)):
        for x in xs:
            x += len(axes) if y is None else y

    bump = define("(Tensor(a!)[] xs, Tensor? y=None, int[] axes=[0]) -> ()", body)

    def step(a, b):
        for y in (None, b * 0 + 10):
            bump([a, b], y)
        return a + b

    compiled, graphs = recorded(step)
    assert compiled(np.zeros(1), np.ones(1)) == step(np.zeros(1), np.ones(1)) == 23
    assert [str(each.mutates) for each in graphs[0].statements if each.mutates] == ["(a, b)"] * 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_without_axes_is_an_array_only_if_the_rule_says_so(dynamic):
    total = define(
        "(Tensor x) -> Tensor", lambda x: np.asarray(x.sum()), lambda x: MetaInfo((), x.dtype)
    )

    def bump(x):
        result = total(x)
        is_array = isinstance(result, np.ndarray)
        if is_array:
            result[...] += 1
        return is_array, result

    compiled = jit(bump, fullgraph=True, dynamic=dynamic)
    with pytest.raises(CustomOpError, match=r"says a NumPy scalar.*tensor_type=np\.ndarray"):
        compiled(np.ones(3))
    total.register_meta(lambda x: MetaInfo((), x.dtype, tensor_type=np.ndarray))
    for _ in range(2):
        is_array, result = compiled(np.ones(3))
        assert (is_array, type(result), result) == (True, np.ndarray, 4)
