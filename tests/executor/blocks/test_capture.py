"""Loops and branches become statements with blocks, and give plain Python's results."""

import copy

import numpy as np
import pytest

import guardcache
from guardcache.sir import validate
from tests.conftest import assert_same, run_both
from tests.executor.blocks.idioms import IDIOMS
from tests.executor.blocks.programs import PROGRAMS, numbers


def sir_of(wrapper):
    return guardcache.explain(wrapper).entries[-1].sir


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_one_graph(captures, name):
    function, argument_sets = PROGRAMS[name]
    captures(function, *argument_sets)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_backend_can_run_blocks_through_their_op(name, dynamic):
    function, argument_sets = PROGRAMS[name]
    names = []

    def backend(graph, examples):
        validate(graph)
        names.extend(each.primitive.name for each in graph.statements if each.blocks)

        def run(*inputs):
            values = dict(zip(graph.inputs, inputs, strict=True))
            for each in graph.statements:
                args, kwargs = guardcache.sir.internal.map_symbols(
                    (each.args, dict(each.kwargs)), values.get
                )
                result = each.op(*args, **kwargs)
                values.update(zip(each.outputs, result if each.unpacks else [result], strict=False))
            return [values[each] for each in graph.outputs]

        return run

    options = {"backend": backend, "control_flow": True, "fullgraph": True, "dynamic": dynamic}
    wrapper = guardcache.jit(function, **options)
    for args in argument_sets:
        run_both(function, wrapper, args)
    assert names
    assert set(names) <= {"for", "while", "if"}


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("control_flow", ["auto", False])
def test_a_backend_of_your_own_gets_no_block_unasked(name, control_flow):
    function, (args, *_) = PROGRAMS[name]

    def backend(graph, examples):
        assert not any(each.blocks for each in graph.statements)
        return guardcache.backends.eager.compile_graph(graph)

    run_both(function, guardcache.jit(function, backend=backend, control_flow=control_flow), args)


def test_a_bad_option_is_refused():
    with pytest.raises(TypeError, match="control_flow must be"):
        guardcache.jit(control_flow=1)


def test_one_entry_serves_every_trip_count():
    function, _ = PROGRAMS["swap_in_time"]
    wrapper = guardcache.jit(function, fullgraph=True)
    for steps in (20, 21, 0, 1, 1000, -3):
        run_both(function, wrapper, (numbers(5, 5), steps))
    assert guardcache.stats(wrapper).misses == 2


def test_short_loops_and_loops_over_lists_unroll():
    def function(x, weights):
        for i in range(3):
            x = x + i
        for i in range(len(weights)):
            x = x * weights[i]
        size = 1
        for _ in range(10):
            size *= 2
        return x, np.zeros(size)

    wrapper = guardcache.jit(function, fullgraph=True)
    run_both(function, wrapper, (np.ones(2), [np.full(2, 1.5)] * 12))
    assert "for " not in sir_of(wrapper)
    assert "float64[1024]" in sir_of(wrapper)


def test_a_loop_is_unrolled_if_python_needs_its_numbers(captures):
    def function(x):
        count = 0
        for _ in range(10):
            x, count = x + 1, count + 1
        return x, "ab"[count % 2]

    captures(function, (np.ones(2),))


def test_only_the_loop_that_indexes_a_list_is_unrolled():
    def function(x, weights):
        for _ in range(100):
            for k in range(len(weights)):
                for j in range(len(x)):
                    x[j] *= weights[k]

    wrapper = guardcache.jit(function, fullgraph=True)
    run_both(function, wrapper, (np.ones(300), [1 + k / 1000 for k in range(10)]))
    assert sir_of(wrapper).count("for ") == 11


def appends(x):
    found = []
    if x[0] > 0:
        found.append(x)
    return len(found)


def differs(x):
    y = x if x[0] > 0 else None
    return y is None


def may_be_unbound(x):
    if x[0] > 0:
        y = x
    return y if x[0] > 0 else x


def stores(x):
    class_ = stores
    if x[0] > 0:
        class_.last = 1
    return x + 1


def advances(x):
    items = iter([1, 2])
    if x[0] > 0:
        next(items)
    return x * next(items)


def asks_the_type(x):
    y = x[0] if x[0] > 0 else 0
    return isinstance(y, int)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (appends, "changes a Python object"),
        (differs, "would have to be float64[2] or `None`"),
        (may_be_unbound, "`y` would have to be float64[2] or no value"),
        (stores, "changes a Python object"),
        (advances, "changes a Python object"),
        (asks_the_type, "it is int | np.float64"),
    ],
)
def test_what_cannot_be_merged_is_a_break_that_says_why(function, reason):
    wrapper = guardcache.jit(function)
    for x in (np.ones(2), -np.ones(2)) * 2:
        run_both(function, wrapper, (x,))
    assert reason in " ".join(map(str, guardcache.explain(wrapper).breaks))


def test_an_error_in_a_loop_has_its_line_and_the_earlier_stores():
    def function(x, where):
        for i in range(len(where)):
            x[where[i]] = i

    wrapper, outcomes = guardcache.jit(function, fullgraph=True), []
    for each in (wrapper, function):
        x = np.zeros(10)
        with pytest.raises(IndexError, match="index 10 is out") as caught:
            each(x, np.arange(12))
        outcomes.append((x, caught.traceback[-1].lineno))
    assert_same(*outcomes)


@pytest.mark.parametrize("where", [np.arange(10), np.arange(12)])
def test_a_handler_around_a_loop(where):
    def without_state(x, where):
        try:
            for i in range(len(where)):
                x[where[i]] = i
        except IndexError:
            return x - 1
        return x

    def with_state(x, where):
        done = 0
        try:
            for i in range(len(where)):
                x[where[i]] = done = i
        except IndexError:
            return done
        return x

    for function in (without_state, with_state):
        wrapper = guardcache.jit(function, fullgraph=True)
        run_both(function, wrapper, (np.zeros(10), where))
        assert ("for " in sir_of(wrapper)) == (function is without_state)


def test_the_text_of_blocks():
    def function(x):
        total = 0
        for i in range(len(x)):
            if x[i] < 0:
                break
            total += x[i]
        return total * 2 + 1  # too long for Python to copy it to the `break`

    wrapper = guardcache.jit(function)
    wrapper(np.ones(20))
    lines = [line.partition("  #")[0] for line in sir_of(wrapper).splitlines()]
    assert lines[1:3] == ["    total = 0", "    for i in range(0, 20, 1):"]
    assert "int | np.float64" in sir_of(wrapper)


def test_tensors_and_their_gradients():
    torch = pytest.importorskip("torch")

    def function(x, w):
        h = x * w
        for i in range(len(x)):
            h = h * w + x[i] if h.sum() > 0 else h - w
        while h.abs().max() > 1:
            h = h / 2
        return h

    wrapper, outcomes = guardcache.jit(function, fullgraph=True), []
    inputs = torch.linspace(-3, 3, 12), torch.linspace(0, 1, 12).requires_grad_()
    for each in (wrapper, wrapper, function):
        x, w = copy.deepcopy(inputs)
        (result := each(x, w)).sum().backward()
        outcomes.append((result.tolist(), w.grad.tolist()))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert (guardcache.stats(wrapper).hits, sir_of(wrapper).count("for ")) == (1, 1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_gets_a_block(name, dynamic):
    function, argument_sets = IDIOMS[name]
    wrapper = guardcache.jit(function, fullgraph=True, dynamic=dynamic)
    for args in argument_sets * 2:
        run_both(function, wrapper, args)
    assert guardcache.stats(wrapper).hits >= len(argument_sets)
    assert any(word in sir_of(wrapper) for word in ("for ", "while "))
    assert sir_of(wrapper).count("\n") < 150


def test_an_arm_raises_with_the_line_and_the_message_of_python():
    def function(x):
        for i in range(len(x)):
            if x[i] > 5:
                raise AssertionError
            if x[i] == 0:
                raise np.linalg.LinAlgError(f"pivot {i} of {len(x)} is {x[i]:.2f}")
            x[i] = 1 / x[i]

    wrapper = guardcache.jit(function, fullgraph=True)
    for last in (0, 9):
        outcomes = []
        for each in (wrapper, function):
            x = np.append(np.full(11, 2.0), last)
            with pytest.raises((AssertionError, np.linalg.LinAlgError)) as caught:
                each(x)
            outcomes.append((x, caught.type, str(caught.value), caught.traceback[-1].lineno))
        assert_same(*outcomes)
    assert guardcache.stats(wrapper).hits == 1


def test_a_generator_that_is_used_again_keeps_its_place():
    def function(x):
        signs = (value > 0 for value in x)
        return any(signs), len(list(signs))

    run_both(function, guardcache.jit(function), (np.arange(-3.0, 9),))


def test_the_shape_of_an_array_that_has_another_name_is_set_for_real():
    def function(x):
        y = x + 1
        z = np.asarray(y)
        y.shape = -1
        x.shape = 1, -1
        return z

    run_both(function, guardcache.jit(function), (np.ones((2, 3)),))


def with_history(x, steps):
    history = []
    for step in range(steps):
        for i in range(1, len(x)):
            x[i] = (x[i] + x[i - 1]) / 2
        history.append(x.sum() * step)
    return history


def peaks(x, steps):
    found = []
    for i in range(1, steps):
        if x[i % 10] > x[(i - 1) % 10]:
            found.append(i)
    return found


@pytest.mark.parametrize(("function", "steps"), [(with_history, 600), (peaks, 600)])
def test_a_loop_that_stays_in_python_calls_its_body_only_if_that_is_heavy(function, steps):
    runs = []

    def backend(graph, examples):
        compiled = guardcache.backends.eager.compile_graph(graph)
        return lambda *inputs: runs.append(graph) or compiled(*inputs)

    wrapper = guardcache.jit(function, backend=backend, control_flow=True)
    run_both(function, wrapper, (numbers(10), steps))
    assert len(runs) >= steps if function is with_history else 0 < len(runs) < 20


def test_a_custom_operator_on_tensors_in_an_arm():
    torch = pytest.importorskip("torch")

    @guardcache.custom_op("blocks_test::double(Tensor x) -> Tensor")
    def double(x):
        return x * 2

    double.register_meta(lambda x: x)
    wrapper = guardcache.jit(lambda x: double(x) if x.sum() > 0 else x * 5, fullgraph=True)
    assert [wrapper(torch.tensor([sign])).item() for sign in (1.0, -1.0)] == [2, -5]
