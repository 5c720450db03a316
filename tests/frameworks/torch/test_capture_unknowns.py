"""What metas leave out: sizes and numbers that depend on contents, and strides."""

import itertools

import pytest

import guardcache

torch = pytest.importorskip("torch")
F = torch.nn.functional


def outcome(function, *args):
    try:
        return function(*args)
    except (RuntimeError, IndexError) as error:
        return str(error)


def assert_same(got, expected):
    if isinstance(expected, str):
        assert got == expected
    else:
        torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def with_positives(count):
    """A matrix in which so many rows are positive."""
    x = -torch.arange(1.0, 25).view(6, 4)
    x[:count] *= -1
    return x


def rows(x):
    return x[x[:, 0] > 0]


def scatter_back(x):
    (index,) = torch.where(x[:, 0] > 0)
    return torch.zeros_like(x).index_add_(0, index, F.relu(x[index] @ x[:4]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item() + int(x[0, 0]) - float(x[0, 1]),
        lambda x: (x[0].tolist(), (x[0, 0] > 0).item()),
        lambda x: torch.zeros((x > 0).sum().item()) + 1,
        lambda x: (x[x > 0] * 2, (x > 0).nonzero(), x.sign().unique()),
        lambda x: (rows(x) + rows(x * 2)).sum(0),
        lambda x: (rows(x).shape, rows(x)[1:].shape, rows(x)[:2].shape, rows(x)[:3].shape),
        lambda x: torch.cat([rows(x), x]).mean(0) + rows(x).ndim,
        lambda x: rows(x)[0],
        scatter_back,
    ],
)
def test_one_graph_serves_any_contents(function):
    wrapper = guardcache.jit(function, fullgraph=True)
    for count in (3, 0, 1, 2, 6):
        x = with_positives(count)
        assert_same(outcome(wrapper, x), outcome(function, x))
    assert guardcache.stats(wrapper).hits == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rows(x).squeeze().ndim,
        lambda x: rows(x)[::2].squeeze(0).ndim,
        lambda x: len(rows(x).split(2)),
        lambda x: (rows(x) + x).shape,
        lambda x: (rows(x)[:1] + rows(-x)).shape,
        lambda x: [row.sum() for row in rows(x)],
        lambda x: x + 1 if len(rows(x)) else x,
        lambda x: rows(x).t().contiguous().stride(),
    ],
)
def test_what_hangs_on_an_unknown_size_is_not_guessed(function):
    wrapper = guardcache.jit(function)
    for count in (3, 0, 1, 2, 6):
        x = with_positives(count)
        assert_same(outcome(wrapper, x), outcome(function, x))


def layouts(x):
    weight = torch.ones(3, x.shape[1], 1, 1)
    results = [x, x + 1, x.mT, x.mT.contiguous(), x[:, :1] * 2, F.conv2d(x, weight), x.sum(1)]
    results += [torch.cat([x, x]), x.reshape(len(x), -1), F.dropout(x), x.split(1, 1)[1].exp()]
    is_last = x.is_contiguous(memory_format=torch.channels_last)
    return [(each.stride(), each.stride(0), each.is_contiguous()) for each in results], is_last


def test_strides_are_those_of_the_plain_call():
    wrapper, x = guardcache.jit(layouts, fullgraph=True), torch.ones(2, 3, 4, 5)
    last = x.contiguous(memory_format=torch.channels_last)
    inputs = [x, last, x.mT.contiguous().mT, x[:1], last[:1], x[..., ::2], x[:1].expand_as(x)]
    for each in inputs * 2:
        assert wrapper(each) == layouts(each)
    assert guardcache.stats(wrapper).hits >= len(inputs)


def test_the_strides_of_an_input_let_its_sizes_vary():
    def function(x):
        return x * x.stride(0) if x.is_contiguous() else -x

    wrapper = guardcache.jit(function, fullgraph=True)
    for size, step in itertools.product(range(4, 24), (1, 2)):
        x = torch.ones(3, size)[:, ::step]
        assert torch.equal(wrapper(x), function(x))
    assert guardcache.stats(wrapper).hits >= 35


@pytest.mark.parametrize(
    "pick",
    [lambda x, k: x[k], lambda x, k: x[:k], lambda x, k: x[-k:, 1], lambda x, k: x[k - 1 : k + 1]],
)
def test_a_changing_index_hits(pick):
    x, wrapper = torch.arange(200).view(100, 2), guardcache.jit(pick, fullgraph=True)
    for k in range(2, 52):
        assert torch.equal(wrapper(x, k), pick(x, k))
    assert guardcache.stats(wrapper).hits >= 47
    for k in (0, 1, -1, -100, 99, 100, 101, -101):
        assert_same(outcome(guardcache.jit(pick, dynamic=True), x, k), outcome(pick, x, k))
