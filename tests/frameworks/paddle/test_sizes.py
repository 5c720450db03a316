"""An index or a size that changes hits, and the sizes that follow from it are right."""

import itertools

import numpy as np
import pytest

from guardcache import explain, jit, stats

paddle = pytest.importorskip("paddle")
nn, F = paddle.nn, paddle.nn.functional


def with_shape(function):
    """The shape comes from the formulas, and the tensor from Paddle."""

    def both(*args):
        result = function(*args)
        return result, result.shape

    return both


def misses(function, calls):
    jitted = jit(with_shape(function), fullgraph=True)
    for args in calls:
        (result, shape), expected = jitted(*args), function(*args)
        assert shape == expected.shape, explain(jitted)
        np.testing.assert_array_equal(result.numpy(), expected.numpy())
    return stats(jitted).misses


def numbers(*shape):
    return paddle.arange(paddle.to_tensor(shape).prod().item(), dtype="float32").reshape(shape)


PICKS = {
    "index": lambda x, k: x[k] + 1,
    "from the end": lambda x, k: x[..., None, -k, :],
    "head": lambda x, k: x[:k] + 1,
    "tail": lambda x, k: x[-k:],
    "window": lambda x, k: x[k : k + 3, 0],
    "step": lambda x, k: x[1::k],
}


@pytest.mark.parametrize("name", PICKS)
def test_an_index_that_changes_hits(name):
    assert misses(PICKS[name], [(numbers(40, 2), k) for k in range(2, 30)]) == 2


def test_slices_are_clamped_as_paddle_clamps_them():
    bounds = [-(2**40), -9, -5, -2, 0, 1, 3, 5, 9, 2**32 + 1]
    calls = [(numbers(5), *pair) for pair in itertools.product(bounds, bounds)]
    jitted = jit(with_shape(lambda x, a, b: x[a:b:2]), dynamic=True, max_entries=100)
    for x, a, b in calls:
        result, shape = jitted(x, a, b)
        assert shape == result.shape == x[a:b:2].shape
    assert stats(jitted).hits > 10


def test_an_index_out_of_range_raises():
    jitted, x = jit(lambda x, k: x[k]), numbers(4)
    assert [jitted(x, k).item() for k in (1, 2, -4)] == [1, 2, 0]
    with pytest.raises(IndexError):
        jitted(x, 4)


PARTS = {
    "step": lambda x: x[::2].exp(),
    "half": lambda x: x.reshape([x.shape[0] // 2, 2]).sum(1),
    "the rest": lambda x: paddle.reshape(x, [-1, 2]).reshape([0, 2, -1]),
    "both halves": lambda x: x[: len(x) // 2] * x[len(x) // 2 :],
    "joined": lambda x: paddle.concat([x[::3], x]),
}


@pytest.mark.parametrize("name", PARTS)
def test_a_size_that_changes_hits(name):
    assert misses(PARTS[name], [(numbers(n),) for n in range(6, 40, 2)]) == 2


WINDOWS = {
    "convolution": lambda: nn.Conv2D(2, 3, 3, 2, 1),
    "dilated": lambda: nn.Conv2D(2, 3, 3, (3, 1), dilation=2),
    "same": lambda: nn.Conv2D(2, 2, 4, 3, "SAME", groups=2),
    "pooling": lambda: nn.MaxPool2D(3, 2, 1),
    "rounded up": lambda: nn.AvgPool2D(2, 3, 1, ceil_mode=True),
    "function": lambda: lambda x: F.max_pool2d(x, 4, ceil_mode=True),
    "chain": lambda: nn.Sequential(nn.Conv2D(2, 2, 3, 2, 1), nn.ReLU(), nn.MaxPool2D(2)),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_a_strided_window_hits_on_new_sizes(name):
    sizes = [(2, 15, 16), (3, 16, 18), *[(2 + n % 3, n, 34 - n) for n in range(8, 26)]]
    calls = [(numbers(batch, 2, height, width),) for batch, height, width in sizes]
    assert misses(WINDOWS[name](), calls) == 2


def test_a_window_on_the_smallest_sizes():
    misses(nn.MaxPool2D(3, 2), [(numbers(1, 2, n, n),) for n in (9, 8, 5, 4, 3, 2)])
