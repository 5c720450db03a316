"""What inductor would get wrong by itself. Cases share a function, since compiling is slow."""

import numpy as np
import pytest

from guardcache import explain, jit, stats
from tests.conftest import assert_same

torch = pytest.importorskip("torch")
pytest.importorskip("torch._inductor.config")


def run_twice(function, make):
    """Results and arguments equal eager torch's on a miss and on a hit. Gives the explanation."""
    wrapper = jit(function, backend="inductor", fullgraph=True)
    for _ in range(2):
        ours, theirs = make(), make()
        torch.testing.assert_close(
            (wrapper(*ours), ours), (function(*theirs), theirs), rtol=0, atol=0, equal_nan=True
        )
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)
    return str(explain(wrapper))


def test_casts_of_arrays_round():
    def function(x):
        single = x.astype(np.float32)
        half = single.astype(np.float16)
        narrow = single, half, x.astype(np.float16), half * half / half, (half + 1) - 1
        return [each.astype(np.float64) for each in narrow], half.astype(np.float32) + 0

    x = np.array([0.1, 300, 2049, 70000, 2**24 + 1, 1e300] * 8)
    wrapper = jit(function, backend="inductor", fullgraph=True)
    with np.errstate(all="ignore"):
        for _ in range(2):
            np.testing.assert_equal(wrapper(x), function(x))
    assert "# on inductor, 2 times: astype" in str(explain(wrapper))


def test_casts_of_tensors_round():
    def function(x):
        single = x.float()
        narrow = single.half(), single.bfloat16(), single.bfloat16().half(), single.half() + 1 - 1
        return single.double(), [each.float() * 2 for each in narrow]

    values = [0.1, 300, 2049, 70000, 2**24 + 1] * 8
    text = run_twice(function, lambda: [torch.tensor(values, dtype=torch.float64)])
    assert "# compiled by inductor: float" in text


def square():
    return torch.arange(24.0 * 24).reshape(24, 24)


def test_a_store_does_not_read_what_it_has_written():
    def function(a, b, c, d, e, f):
        rows, columns, flipped, turned, new = (
            a[:-1].clone(),
            b[:, :-1] + 1,
            c.flip(0),
            d.T * 2,
            e * 2,
        )
        f_view = f.view(-1)[1:]
        rolled, shifted = f.view(-1).roll(1)[1:], new[:-1].clone()
        a[1:] = rows
        b[:, 1:] += columns
        c.copy_(flipped)
        d -= turned
        new[1:] = shifted
        f_view.mul_(rolled)
        return new

    text = run_twice(function, lambda: [square() for _ in range(6)])
    assert "# compiled by inductor: getitem, clone, add, flip" in text
    assert "# not compiled by inductor: copy_, as it may read what it writes" in text


def test_a_source_is_followed_through_other_stores():
    def function(x, spare):
        spare.copy_(x)
        x[1:] = spare[:-1]

    text = run_twice(function, lambda: [square(), square() * 0])
    assert "# compiled by inductor: copy_, getitem\n" in text
    assert "# not compiled by inductor: setitem" in text


def test_other_stores_are_compiled_unless_the_inputs_overlap():
    def function(x, y):
        before = x.flip(0)
        x.add_(y * 2).relu_()
        return before

    def through_numpy(memory):
        return torch.from_numpy(memory.numpy()[1:]), torch.from_numpy(memory.numpy()[:-1])

    wrapper = jit(function, backend="inductor", fullgraph=True)
    for split in (lambda m: (m[1:], m[:-1].clone()), lambda m: (m[1:], m[:-1]), through_numpy):
        ours, theirs = square(), square()
        assert_same(wrapper(*split(ours)).numpy(), function(*split(theirs)).numpy())
        assert_same(ours.numpy(), theirs.numpy())
    assert stats(wrapper).hits == 2
    line = "flip, mul, add_, relu_; uncompiled 2 times, as an updated tensor shares memory"
    assert line in str(explain(wrapper))


@pytest.mark.filterwarnings("error")
def test_training_works_when_warnings_are_errors():
    """Tracing reads the `grad` of each input, which warns of one that is no leaf."""
    wrapper = jit(lambda x: (x * x).sum(), backend="inductor", fullgraph=True)
    leaf = square().requires_grad_()
    for view in (leaf[:], leaf.T):  # the second layout is traced anew
        assert torch.equal(torch.autograd.grad(wrapper(view), leaf)[0], square() * 2)
    assert stats(wrapper).fallbacks == 0
    assert "# compiled by inductor: mul, sum" in str(explain(wrapper))


def test_constants_have_the_limits_of_their_dtypes():
    def function(x):
        made = [
            torch.arange(2049, 2053).half(),
            torch.arange(257, 261).bfloat16(),
            torch.arange(254, 258).to(torch.uint8),
            torch.arange(4, dtype=torch.int8) * 100,
            torch.full((4,), 100, dtype=torch.int8) * 2,
            torch.full((4,), 2049.0).half(),
            torch.linspace(2049, 2052, 4).half(),
            (torch.eye(4)[0] * 2049).half(),
        ]
        folds = x * 0, 0 * x, x * torch.zeros_like(x), x - x, x / x, x * 1, 0 / x
        return [each.float() + x.isnan() for each in made], folds

    text = run_twice(function, lambda: [torch.tensor([np.inf, np.nan, 0, 2])])
    assert ("not compiled" in text) == (torch.__version__ < (2, 13))
    assert "# compiled by inductor: " in text


def store(w, i):
    copy = w.clone()
    copy[i] = 1.0
    return copy


F = torch.nn.functional
# Each with a value that it refuses, for a table of 64 by 64.
ON_INTEGERS = [
    (store, 64),
    (lambda w, i: w[:, i], -65),
    (lambda w, i: F.embedding(i, w), -1),
    (lambda w, i: F.cross_entropy(w, i), 64),
    (lambda w, i: F.one_hot(i, 64), 64),
    (lambda w, i: torch.index_select(w, 0, index=i), -1),
    (lambda w, i: w.take(i), 5000),
    (lambda w, i: w.scatter(0, i[None], 1.0), 64),
    (lambda w, i: 1 // i, 0),
    (lambda w, i: torch.fmod(i + 1, i), 0),
]


def test_a_bad_index_or_divisor_raises_torchs_own_error():
    def function(w, indices):
        return [use(w, i) for (use, _), i in zip(ON_INTEGERS, indices, strict=True)]

    def indices(bad=None):
        made = [torch.arange(64) % 7 + 1 for _ in ON_INTEGERS]
        if bad is not None:
            made[bad][3] = ON_INTEGERS[bad][1]
        return made

    w, wrapper = torch.rand(64, 64), jit(function, backend="inductor", fullgraph=True)
    # In a parallel loop, inductor's own test would end the process.
    with torch._inductor.config.patch({"cpp.threads": 2, "cpp.min_chunk_size": 1}):
        torch.testing.assert_close(wrapper(w, indices()), function(w, indices()))
    for bad in range(len(ON_INTEGERS)):
        with pytest.raises((IndexError, RuntimeError)) as plain:
            function(w, indices(bad))
        with pytest.raises(plain.type) as ours:
            wrapper(w, indices(bad))
        assert str(ours.value) == str(plain.value)
    text = str(explain(wrapper))
    assert "not compiled" not in text
    assert f"uncompiled {len(ON_INTEGERS)} times, as the compiled code raised" in text
