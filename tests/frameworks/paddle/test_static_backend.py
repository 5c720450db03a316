"""`backend="paddle_static"` runs statements as a static program, and says which."""

import threading

import numpy as np
import pytest

from guardcache import explain, jit, stats

paddle = pytest.importorskip("paddle")
nn, F = paddle.nn, paddle.nn.functional


def static(function, **options):
    return jit(function, backend="paddle_static", fullgraph=True, **options)


def notes(function):
    lines = map(str.strip, str(explain(function)).splitlines())
    return [line for line in lines if "by paddle_static" in line]


def sample(*shape):
    return paddle.to_tensor(np.random.default_rng(0).standard_normal(shape).astype("float32"))


def assert_close(actual, expected):
    assert actual.stop_gradient == expected.stop_gradient
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-5, 1e-6, strict=True)


def test_parameters_are_inputs():
    jitted, x = static(lambda layer, x: F.relu(layer(x))), sample(3, 4)
    first, second = nn.Linear(4, 2), nn.Linear(4, 2)
    for layer in (first, second, first):
        assert_close(jitted(layer, x), F.relu(layer(x)))
        first.weight.set_value(first.weight * 3)
    assert (stats(jitted).graphs, stats(jitted).hits) == (1, 2)
    names = "paddle.nn.functional.linear, paddle.nn.functional.relu"
    assert notes(jitted) == [f"# compiled by paddle_static: {names}"]


def test_one_program_serves_all_sizes_and_numbers():
    def function(x, k, gain):
        halves = x.reshape([x.shape[0] // 2, 2, 3]).sum(1)
        return (halves[:k] * gain + x[k] + paddle.ones([k, 3])).exp()

    jitted = static(function, dynamic=True)
    for n, k in (8, 2), (12, 5), (10, 4), (20, 3):
        assert_close(jitted(sample(n, 3), k, 1 / n), function(sample(n, 3), k, 1 / n))
    assert stats(jitted).hits >= 2
    assert all(note.startswith("# compiled") and ";" not in note for note in notes(jitted))


def test_calls_keep_their_own_results_and_gradients():
    jitted, inputs = static(lambda x: (x * x).tanh()), [sample(3) * k for k in (1, 2, 3)]
    for x in inputs:
        x.stop_gradient = False
    for x, y in zip(inputs, list(map(jitted, inputs)), strict=True):
        assert_close(y, (x * x).tanh())
        assert_close(paddle.grad(y.sum(), x)[0], paddle.grad((x * x).tanh().sum(), x)[0])


def test_results_share_memory_as_in_plain_code():
    def function(x):
        y = x + 1
        return y, y[0], x[1], x + 1, F.dropout(x, 0.0)

    x = paddle.zeros([2, 2])
    y, row, own_row, other, same = static(function)(x)
    row.fill_(5)
    own_row.fill_(7)
    assert y.tolist() == [[5, 5], [1, 1]]
    assert x.tolist() == [[0, 0], [7, 7]]
    assert other.tolist() == [[1, 1], [1, 1]]
    assert same is x


def test_what_it_cannot_take_runs_eagerly():
    def function(x):
        y = x.exp()
        y[0] = 3.0
        with paddle.no_grad():
            z = y * 2
        return y.sin(), z

    jitted, x = static(function), sample(3)
    x.stop_gradient = False
    for pair in zip(jitted(x), function(x), strict=True):
        assert_close(*pair)
    assert "# not compiled by paddle_static: setitem, as it gives no new tensor" in notes(jitted)
    assert sum(note.startswith("# compiled") for note in notes(jitted)) == 3


def test_a_flag_that_was_changed_in_place():
    def function(x, y):
        x.stop_gradient = False
        return y * 2

    jitted = static(function)
    assert jitted(sample(2), sample(2)).stop_gradient
    x = sample(2)
    assert not jitted(x, x).stop_gradient


@pytest.mark.filterwarnings("ignore:When training")
def test_an_error_is_paddles_own_and_statistics_are_updated_once():
    def function(norm, x, at):
        return paddle.gather(norm(x), at)

    means, x = [], sample(3, 2, 2, 2)
    for each in (function, static(function)):
        norm = nn.BatchNorm2D(2)
        each(norm, x, paddle.to_tensor([1]))
        with pytest.raises((IndexError, ValueError)) as caught:
            each(norm, x, paddle.to_tensor([9]))
        means.append((caught.type, norm._mean.tolist()))
    assert means[0] == means[1]


def test_paddles_state_is_left_alone():
    def state():
        programs = paddle.static.default_main_program(), paddle.static.default_startup_program()
        names = dict(paddle.base.unique_name.generator.ids)
        return programs, [len(each.global_block().ops) for each in programs], names

    layer, modes = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout()), []
    before = state()
    paddle.seed(1)
    expected = layer(sample(3, 4)), paddle.rand([2])
    paddle.seed(1)
    assert_close(static(layer)(sample(3, 4)), expected[0])
    assert_close(paddle.rand([2]), expected[1])
    thread = threading.Thread(target=lambda: modes.append(paddle.in_dynamic_mode()))
    thread.start()
    thread.join()
    assert modes == [paddle.in_dynamic_mode()] == [True]
    assert state() == before


def test_random_operators_draw_in_the_order_of_the_code():
    def function(x):
        late = F.dropout((x @ x @ x).tanh().exp(), 0.5)
        return late + paddle.rand([9, 9]) + F.dropout(x, 0.3) + paddle.randn([9])

    def draws(function):
        paddle.seed(0)
        return [function(sample(9, 9)) for _ in range(5)]

    jitted = static(function)
    for pair in zip(draws(jitted), draws(function), strict=True):
        assert_close(*pair)
    [note] = notes(jitted)
    assert note.startswith("# compiled")
    assert ";" not in note
