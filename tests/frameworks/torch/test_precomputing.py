"""The default backend computes once what needs no input, and no call can tell."""

import pytest

from guardcache import jit, stats

torch = pytest.importorskip("torch")
kept = [torch.ones(4)]


def masked(x):
    distances = torch.arange(4)[:, None] - torch.arange(4)
    distances += 1
    distances[0] = 7
    return x * (distances > 0).float()


def returned(x):
    return torch.ones(4)


def returned_as_a_view(x):
    return torch.ones(4).view_as(x)


def written_to(x):
    total = torch.zeros(2, 4)
    total[0].add_(x)
    return total + 1


def written_to_after_a_read(x):
    steps = torch.arange(4.0)
    before = x + steps
    steps += 1
    return before * steps


def stored(x):
    kept[0] = torch.ones(4)
    return x + kept[0]


def seen_as_an_array(x):
    ones = torch.ones(4)
    ones.numpy()[0] += 1
    return x + ones


def random(x):
    return x + torch.rand(4) * 2 + torch.zeros(4).normal_()


def given_to_a_handler(x):
    ones = torch.ones(4)
    try:
        return ones[x.long() + 9]
    except IndexError:
        return ones


FUNCTIONS = (
    *(masked, returned, returned_as_a_view, written_to, written_to_after_a_read, stored),
    *(seen_as_an_array, random, given_to_a_handler),
)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_call_sees_what_another_has_done(function):
    fast, x = jit(function), torch.arange(4.0)
    for seed in range(3):
        torch.manual_seed(seed)
        expected = function(x)
        torch.manual_seed(seed)
        got = fast(x)
        assert torch.equal(got, expected)
        for each in (got, *kept):
            each.add_(5)
    assert (stats(fast).hits, stats(fast).breaks) == (2, 0)


def test_a_hit_runs_only_the_kernel_that_needs_the_input():
    fast, x = jit(masked), torch.ones(4)
    fast(x)
    with torch.autograd.profiler.profile() as profile:
        fast(x)
    assert [event.name for event in profile.function_events] == ["aten::mul"]


def test_a_constant_that_fails_raises_on_every_call():
    fast = jit(lambda x: x + torch.ones(2)[torch.arange(4)])
    for _ in range(2):
        with pytest.raises(IndexError):
            fast(torch.ones(4))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("shape", [(), (67,)])
def test_arithmetic_with_numbers_keeps_its_bits(dtype, shape):
    def function(x):
        return x * 0.1, x / 0.3, x + 1e-6, x - 16777217, x / 7, x * 1e300, 0.1 / x

    torch.manual_seed(0)
    x = (torch.randn(shape) * 100).to(dtype)
    torch.testing.assert_close(jit(function, fullgraph=True)(x), function(x), rtol=0, atol=0)
