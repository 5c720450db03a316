"""Functionalization of graphs that `jit` captured: their structure, and their values."""

import json
import operator

import numpy as np
import pytest

import guardcache
from guardcache.backends.eager import compile_graph
from guardcache.sir import (
    WRITE_BACK,
    FunctionalGraph,
    FunctionalizationError,
    Graph,
    MetaInfo,
    Op,
    Statement,
    StatementKind,
    Symbol,
    Update,
    ValueKind,
    functionalize,
    rule_as_json,
    validate,
)

LOG = []


@guardcache.custom_op("functional::log(Tensor x, *, str label='') -> ()")
def log(x, *, label=""):
    LOG.append((label, x.tolist()))


@guardcache.custom_op("functional::exchange_(Tensor(a!) x, Tensor(b!) y) -> Tensor")
def exchange_(x, y):
    x += y
    y *= x
    return x - y


@guardcache.custom_op(
    "functional::blend_(Tensor(a!) x, Tensor y, *, Tensor? z=None, int times=1, str mode='sum')"
    " -> ()"
)
def blend_(x, y, *, z=None, times=1, mode="sum"):
    for _ in range(times):
        (np.add if mode == "sum" else np.multiply)(x, y, out=x)
    if z is not None:
        x -= z


@guardcache.custom_op("functional::fold_(Tensor(a!) count, Tensor y) -> Tensor")
def fold_(count, y):
    count += 1
    half = y.shape[1] // 2
    return np.concatenate([y[:, :half], y[:, half : 2 * half]])


@guardcache.custom_op("functional::double_(Tensor(a!) x) -> Tensor(a!)")
def double_(x):
    x *= 2
    return x


@guardcache.custom_op("functional::backwards(Tensor(a) x) -> Tensor(a)")
def backwards(x):
    return x[::-1]


double_.register_meta(lambda x: x)
backwards.register_meta(lambda x: x)
log.register_meta(lambda x, *, label="": None)
exchange_.register_meta(lambda x, y: x)
blend_.register_meta(lambda x, y, *, z=None, times=1, mode="sum": None)
fold_.register_meta(lambda count, y: MetaInfo((2 * y.shape[0], y.shape[1] // 2), y.dtype))


def matrix(rows=4, columns=6):
    return np.arange(rows * columns, dtype=float).reshape(rows, columns)


def capture(function, *arrays, dynamic=False):
    graphs = []

    def backend(sir, example_inputs):
        graphs.append(sir)
        return compile_graph(sir)

    copies = [array.copy() for array in arrays]
    guardcache.jit(function, backend=backend, fullgraph=True, dynamic=dynamic)(*copies)
    (graph,) = graphs
    return graph


def run(function, *arrays, dynamic=False):
    """Compare results and arguments with plain execution, and return the functional graph."""
    graphs = []

    def backend(sir, example_inputs):
        before = str(sir)
        graphs.append(functionalize(sir))
        assert str(sir) == before
        graphs[0].check_inputs(example_inputs)
        return compile_graph(graphs[0])

    plain, given = ([array.copy() for array in arrays] for _ in range(2))
    result = guardcache.jit(function, backend=backend, fullgraph=True, dynamic=dynamic)(*given)
    np.testing.assert_equal((result, given), (function(*plain), plain))
    (graph,) = graphs
    assert [each for each in graph.statements if each.mutates] == graph.write_backs
    return graph


def names(graph):
    return [statement.op.name for statement in graph.statements]


def updates(graph):
    return [each for each in graph.statements if isinstance(each.op.function, Update)]


def test_a_reader_sees_the_update_of_an_intermediate():
    def function(x):
        y = x * 2
        y += 1
        return -y

    graph = run(function, matrix())
    assert names(graph) == ["mul", "update[iadd]", "neg"]
    assert graph.statements[2].args == graph.statements[1].outputs


def test_a_write_to_a_slice_is_scattered_and_the_views_are_derived_again():
    def function(x):
        y = x + 1
        rows, column = y[1:3], y[:, 0]
        rows *= 2
        return rows + column[0]

    graph = run(function, matrix())
    assert names(graph)[3:] == ["update[imul]", "scatter", *["getitem"] * 3, "add"]
    (scattered,) = graph.statements[4].outputs
    sources = [each.args[0] for each in graph.statements[5:8]]
    assert sources.count(scattered) == 2


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("view", "way_back"),
    [
        (lambda y: y.T, ["np.transpose"]),
        (lambda y: np.moveaxis(y[None], 0, 2), ["np.transpose", "scatter"]),
        (lambda y: y.reshape(-1), ["reshape_like"]),
        (lambda y: y[1:].ravel()[::2], ["scatter", "reshape_like", "scatter"]),
        (lambda y: y.T[1:][:, ::-2], ["scatter", "scatter", "np.transpose"]),
        (lambda y: np.rot90(y), ["positions_of", "np.rot90", "update[np.put]"]),
        (lambda y: np.split(y, 2)[1], ["positions_of", "np.split", "update[np.put]"]),
        (lambda y: np.asarray(y), []),
        (lambda y: y.astype(np.float64, copy=False), []),
        (lambda y: y.astype(np.float32, copy=False), []),
    ],
)
def test_a_write_goes_back_through_each_view(view, way_back, dynamic):
    def function(x):
        y = x + 1
        part = view(y)
        part *= 3
        return y

    found = names(run(function, matrix(), dynamic=dynamic))
    assert found[found.index("update[imul]") + 1 :] == way_back


def test_a_reshape_that_copies_is_not_written_through():
    def function(x):
        flat = x.T.reshape(-1)
        flat += 1
        return flat

    graph = run(function, matrix())
    assert not graph.write_backs
    assert graph.contiguous == tuple(graph.inputs)


def test_operators_without_a_result_stay_in_order():
    def function(x):
        log(x, label="before")
        x[0] = 9
        log(x, label="after")

    LOG.clear()
    graph = run(function, np.zeros(2))
    assert names(graph) == ["functional::log", "scatter", "functional::log", "write_back"]
    assert LOG == [("before", [0, 0]), ("after", [9, 0])] * 2


def test_one_call_updates_two_arguments():
    graph = run(lambda x, y: exchange_(x, y) + x * y, matrix(), matrix() + 1)
    (update,) = updates(graph)
    assert [each.args for each in graph.write_backs] == [
        *zip(graph.inputs, update.outputs[1:], strict=True)
    ]


@pytest.mark.parametrize(
    "function",
    [lambda x: exchange_(x, x), lambda x: blend_(x, x, z=x, times=2), lambda x: np.add(x, x, x)],
)
def test_an_array_in_several_positions_is_copied_once(function):
    graph = run(function, matrix())
    (update,) = updates(graph)
    assert update.op.function.statement.mutates == tuple(graph.inputs)
    assert len(graph.write_backs) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_one_call_updates_two_parts_of_an_array(dynamic):
    graph = run(lambda x: exchange_(x[:, 0], x[:, 1]), matrix(), dynamic=dynamic)
    assert names(graph)[-4:] == [
        "update[functional::exchange_]",
        "scatter",
        "scatter",
        "write_back",
    ]


def test_chained_updates_copy_the_input_and_then_reuse_the_copy():
    def function(x, y):
        blend_(x, y)
        blend_(x, y, mode="product")

    graph = run(function, matrix(), matrix() + 1)
    first, second = updates(graph)
    assert first.op.function.reused == ()
    assert second.op.function.reused == first.outputs == second.args[:1]
    assert graph.write_backs[0].args[1] is second.outputs[0]
    assert "[functional::blend_](copy(x), y" in str(graph)


def test_an_operator_that_returns_its_target():
    graph = run(lambda x: double_(double_(x[1])) + x, matrix())
    assert names(graph).count("update[functional::double_]") == 2


def test_a_reshape_that_copied_still_copies_in_any_layout():
    def function(x):
        x += 1
        return x.T.reshape(-1)

    assert names(run(function, matrix()))[-3:] == ["reshape", "np.copy", "write_back"]


@pytest.mark.parametrize(
    ("function", "times", "mode"),
    [
        (lambda x, y: blend_(x, y), 1, "sum"),
        (lambda x, y: blend_(x, y, times=3), 3, "sum"),
        (lambda x, y: blend_(x, y, mode="product", times=2), 2, "product"),
    ],
)
def test_keyword_arguments_are_kept(function, times, mode):
    (update,) = updates(run(function, matrix(), matrix() + 1))
    assert update.kwargs == {"z": None, "times": times, "mode": mode}


def test_an_optional_tensor_is_read_at_its_latest_value():
    def function(x, z):
        z += 1
        blend_(x, x, z=z)

    first, second = updates(run(function, matrix(), matrix()))
    assert second.kwargs["z"] is first.outputs[0]


def test_a_mutated_input_and_its_views_are_returned_in_the_callers_memory():
    def function(x):
        x += 1
        return np.asarray(x), x.T[0], x * 2

    graph = run(function, matrix())
    assert names(graph)[-1] == "write_back"
    x = matrix()
    same, column, doubled = compile_graph(graph)(x)
    assert same is x
    assert column.base is x.base
    assert not np.shares_memory(doubled, x)

    def backend(sir, example_inputs):
        return compile_graph(functionalize(sir))

    assert guardcache.jit(lambda x: np.add(x, 1, out=x), backend=backend, fullgraph=True)(x) is x
    np.testing.assert_equal(x, matrix() + 2)


def test_a_rule_with_symbolic_sizes_is_exported():
    def function(count, y):
        return fold_(count, y)

    arrays = np.zeros(1, np.int32), matrix(3, 8)
    (update,) = updates(run(function, *arrays, dynamic=True))
    rows, columns = update.args[1].meta.shape
    assert update.outputs[0].meta.shape == (2 * rows, columns // 2)
    count = {"name": "count", "kind": "array", "shape": [1], "dtype": "int32"}
    y = {"name": "y", "kind": "array", "shape": [str(rows), str(columns)], "dtype": "float64"}
    folded = y | {"name": update.outputs[0].name, "shape": [f"2*{rows}", f"{columns}//2"]}
    (original,) = capture(function, *arrays, dynamic=True).statements
    for statement, name in (original, "count"), (update, update.outputs[1].name):
        assert json.loads(rule_as_json(statement)) == {
            "op": "functional::fold_",
            "inputs": [count, y],
            "outputs": [folded, count | {"name": name, "updates": "count"}],
        }


def test_only_a_target_that_is_read_again_is_copied():
    def function(x):
        y = x + 1
        y += 1
        y.reshape(-1)[0] = 5
        y[1:] *= 2
        return y

    graph = run(function, matrix())
    copied = [each.op.name for each in updates(graph) if not each.op.function.reused]
    assert copied == ["update[imul]"]  # the scatter reads the rest of y


@pytest.mark.parametrize("dynamic", [False, True])
def test_numpy_reads_overlapping_operands_first(dynamic):
    def function(x):
        x[1:] += x[:-1]
        x[0, 1:] = x[0, :-1]
        x[1] = x[1, ::-1]
        x[:, 0] = x[:, 1]
        x[[1, 0]] = x[:2]

    assert names(run(function, matrix(), dynamic=dynamic)).count("write_back") == 1


def fill(array):
    array[...] = 0


def assign(array, index, value):
    array[index] = value


def read_after_a_possible_write(x):
    y = np.sort(x)
    fill(y.reshape(-1))
    return y + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (read_after_a_possible_write, "may or may not change t0, which is read"),
        (lambda x: fill(np.asfortranarray(x)), "may or may not be a view of the input x"),
        (lambda x: (fill(x), np.asfortranarray(x)), "may or may not return a view"),
        (lambda x: fill(x.view(np.int64)), "a write through `view` is not followed"),
        (lambda x: fill(backwards(x)), "a write through `functional::backwards` is not followed"),
        (lambda x: (fill(x), x.ravel("K") + 1), "depends on the layout of x"),
        (lambda x: blend_(x[1:], x[:-1]), "may overlap its argument"),
        (lambda x: exchange_(x[:2], x[1:3]), "may overlap"),
        # NumPy's own result depends on the order of its loop in these three.
        (lambda x: assign(x[0], slice(None, None, 2), x[0, :3]), "may overlap"),
        (lambda x: assign(x, slice(2), [x[1], x[0]]), "may overlap"),
        (lambda x: assign(x[0], x[0] >= 0, x[0, ::-1]), "may overlap"),
    ],
)
def test_an_uncertain_write_is_refused(function, reason):
    graph = capture(function, matrix())
    with pytest.raises(FunctionalizationError, match=reason) as caught:
        functionalize(graph)
    assert isinstance(caught.value, guardcache.GuardCacheError)
    assert "test_functionalize.py:" in str(caught.value)


def test_python_code_that_could_see_a_write_is_refused():
    x, items = Symbol("x", MetaInfo.from_numpy(matrix())), Symbol("items")
    write = Statement(Op.of_function(operator.iadd), (x, 1), mutates=(x,))
    keep = Statement(Op.of_method("append"), (items, x), kind=StatementKind.PYTHON)
    for statements, reason in ([keep, write], "may have kept x"), ([write, keep], "written back"):
        with pytest.raises(FunctionalizationError, match=reason):
            functionalize(Graph([x, items], [], statements))


def test_a_write_to_a_tensor_is_refused():
    torch = pytest.importorskip("torch")
    x = Symbol("x", MetaInfo((3,), torch.float32, kind=ValueKind.TENSOR, tensor_type=torch.Tensor))
    write = Statement(Op.of_method("add_"), (x, 1), kind=StatementKind.TENSOR, mutates=(x,))
    with pytest.raises(FunctionalizationError, match="only writes to NumPy arrays"):
        functionalize(Graph([x], [], [write]))


def test_an_uncertain_view_is_accepted_where_it_makes_no_difference():
    def function(x):
        flat = np.sort(x).reshape(-1)
        flat[0] = 9
        total = x.reshape(-1).sum()
        x += total
        return flat

    assert run(function, matrix()).contiguous == ()


def test_the_assumptions_are_checked_at_run_time():
    def function(x, y):
        x.reshape(-1)[0] = y[0, 0]

    graph = run(function, matrix(), matrix())
    x, y, frozen = matrix(), matrix(), matrix()
    frozen.flags.writeable = False
    assert graph.violation([x, y]) is None
    inputs = {"x": x, "y": y}
    for change, reason in [
        ({"x": np.asfortranarray(x)}, "x is not C-contiguous"),
        ({"x": frozen}, "read-only"),
        ({"y": x[::-1]}, "may share memory with y"),
    ]:
        with pytest.raises(FunctionalizationError, match=reason):
            graph.check_inputs([(inputs | change)[symbol.name] for symbol in graph.inputs])


def test_interleaved_inputs_are_accepted_but_not_one_that_overlaps_itself():
    graph = run(lambda x, y: np.add(x, y, out=x), np.zeros(3), np.ones(3))
    memory = np.zeros(6)
    assert graph.violation([memory[::2], memory[1::2]]) is None
    repeated = np.lib.stride_tricks.as_strided(memory, (3,), (0,))
    assert "its items may share memory" in graph.violation([repeated, np.ones(3)])


def test_the_validator_allows_only_final_write_backs_to_inputs():
    x, y = (Symbol(name, MetaInfo.from_numpy(matrix())) for name in "xy")
    negate = Statement(Op.of_function(operator.neg), (x,), {}, (y,))
    write_back = Statement(WRITE_BACK, (x, y), mutates=(x,))
    validate(FunctionalGraph([x], [x], [negate, write_back]))
    for statements, reason in [
        ([Statement(Op.of_function(operator.iadd), (x, 1), mutates=(x,))], "only a write-back"),
        ([Statement(WRITE_BACK, (x, x), mutates=(x,)), negate], "only write-backs may follow"),
        ([negate, Statement(WRITE_BACK, (y, x), mutates=(y,))], "an input"),
    ]:
        with pytest.raises(ValueError, match=reason):
            validate(FunctionalGraph([x], [x], statements))
