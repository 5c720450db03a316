"""Arrays and tensors in one graph copy, share and fail as they do in plain Python."""

import contextlib
import warnings

import numpy as np
import pytest

from guardcache import backends, explain, jit, sir, stats
from guardcache.backends.eager import compile_graph

torch = pytest.importorskip("torch")
paddle = pytest.importorskip("paddle")

pytestmark = pytest.mark.filterwarnings("ignore:__array:DeprecationWarning")
FRAMEWORKS = {"torch": torch.tensor, "paddle": paddle.to_tensor}


def facts(value):
    if isinstance(value, tuple | list):
        return [facts(each) for each in value]
    if value is None:
        return None
    return type(value), value.dtype, tuple(value.shape), value.tolist()


def arguments(framework, n=4):
    values = np.arange(1, 3 * n + 1, dtype="float32").reshape(n, 3)
    return FRAMEWORKS[framework](values * 2), values, np.arange(n)[::-1] // 2


def compare(function, framework, sizes=(4, 4), **options):
    """Check the results and what has become of the arguments. Return the decorated function."""

    def with_metas(x, a, i):
        results = function(x, a, i)
        return results, [(type(y), y.dtype, tuple(y.shape)) for y in [results] if y is not None]

    jitted = jit(with_metas, fullgraph=True, **options)
    for n in sizes:
        ours, theirs = arguments(framework, n), arguments(framework, n)
        (got, claimed), (expected, real) = jitted(*ours), with_metas(*theirs)
        assert (facts([got, *ours]), claimed) == (facts([expected, *theirs]), real)
    return jitted


def store(target, index, value):
    target[index] = value


def add_in_place(x, a, i):
    x += a
    return x


BOTH = {
    "numpy": lambda x, a, i: np.sqrt((x + 3).numpy()),
    "asarray": lambda x, a, i: np.asarray(x) @ a.T,
    "asarray with a dtype": lambda x, a, i: np.asarray(x, dtype="float64"),
    "array": lambda x, a, i: np.array(x),
    "sum": lambda x, a, i: x + a,
    "broadcast": lambda x, a, i: x * a[0] - x,
    "quotient": lambda x, a, i: a / x,
    "scalar": lambda x, a, i: x / np.sqrt(a.shape[1]),
    "scalar first": lambda x, a, i: a.max() * x,
    "index": lambda x, a, i: x[i],
    "two indices": lambda x, a, i: x[i, i // 4],
    "scalar index": lambda x, a, i: x[i[0]],
    "store at an array": lambda x, a, i: store(x, i[:1], 7),
    "store in an array": lambda x, a, i: store(a, 0, x[1]),
    "in place": add_in_place,
}
CASES = [
    *((framework, name, f) for framework in FRAMEWORKS for name, f in BOTH.items()),
    ("torch", "from_numpy", lambda x, a, i: torch.from_numpy(a + 1) * x),
    ("torch", "as_tensor", lambda x, a, i: torch.as_tensor(i, dtype=torch.float64)),
    ("torch", "asarray", lambda x, a, i: torch.asarray(a.T, copy=True)),
    ("torch", "tensor", lambda x, a, i: torch.tensor(a.sum())),
    ("torch", "ufunc", lambda x, a, i: np.exp(x)),
    ("torch", "promotion", lambda x, a, i: x + a.astype("float64")),
    ("paddle", "to_tensor", lambda x, a, i: paddle.to_tensor(a + 1) * x),
    ("paddle", "a dtype", lambda x, a, i: paddle.to_tensor(i, dtype="float64")),
    ("paddle", "a list", lambda x, a, i: paddle.to_tensor([a, a])),
    ("paddle", "array first", lambda x, a, i: a + x),
]


@pytest.mark.parametrize(
    ("framework", "function"), [pytest.param(fw, f, id=f"{fw}-{name}") for fw, name, f in CASES]
)
def test_a_mixed_call_is_a_statement_with_symbolic_sizes(framework, function):
    jitted = compare(function, framework, sizes=(4, 5, 6, 7, 8))
    assert stats(jitted).graphs >= 1
    assert stats(jitted).hits >= 2


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_numpy_scalar_is_an_option_of_a_frameworks_function(framework):
    def function(x, rows):
        flat = x.reshape([rows, np.prod(tuple(x.shape)) // rows]).clip(max=np.sqrt(30))
        return flat, tuple(flat.shape)

    jitted = jit(function, fullgraph=True)
    for n, rows in [(4, 2), (4, 2), (4, 3), (6, 3), (8, 3)]:
        x = arguments(framework, n)[0]
        (got, claimed), (expected, real) = jitted(x, np.int64(rows)), function(x, np.int64(rows))
        assert (facts(got), claimed) == (facts(expected), real)
    assert stats(jitted).hits == 1


def test_a_tensor_of_one_item_is_another_kind_of_index():
    jitted = jit(lambda a, i: np.shape(a[i[2:]]))
    shapes = [jitted(np.arange(9), torch.arange(n)) for n in (6, 5, 4, 3)]
    assert shapes == [(4,), (3,), (2,), ()]


def test_an_option_that_an_array_decides_breaks_the_graph():
    jitted = jit(lambda x, a: x.reshape(a.max(), -1).shape)
    assert [jitted(torch.ones(6), np.array([n])) for n in (2, 3)] == [(2, 3), (3, 2)]
    assert "an array's contents" in str(explain(jitted).breaks[0])


def through_tensor(x, a, i):
    b = a * 2
    t = torch.from_numpy(b)
    before = b + 1
    t.add_(1)
    return before + b * 3


def through_array(x, a, i):
    y = x * 2
    b = y.numpy()
    before = y + 1
    b[0] += 5
    b *= 2
    return before + y * 3


def through_inputs(x, a, i):
    t, b = torch.as_tensor(a), np.asarray(x)
    a[1:] = a[:-1] + 1
    t.mul_(2)
    b += a
    x.sub_(t[0])
    return np.sqrt(b * b) + a


def between_two_tensors(x, a, i):
    t, u = torch.from_numpy(a), torch.from_numpy(a[1:])
    t.mul_(2)
    return u + 1


def copies(x, a, i):
    t, b = torch.tensor(a), np.array(x)
    t.add_(1)
    b += 1
    return t * torch.from_numpy(b)


def functionalizing(graph, examples):
    """A user's backend that removes the writes whenever guardcache says that it can."""
    with contextlib.suppress(sir.FunctionalizationError):
        graph = sir.functionalize(graph)
    return compile_graph(graph, examples)


WRITES = [through_tensor, through_array, through_inputs, between_two_tensors, copies]


@pytest.mark.parametrize(
    "backend", [None, functionalizing, "torch", "jax", "paddle", backends.fx("aot_eager")]
)
@pytest.mark.parametrize("function", WRITES)
def test_a_write_through_one_side_shows_on_the_other(function, backend):
    if backend == "jax":
        pytest.importorskip("jax")
    jitted = compare(function, "torch", **({"backend": backend} if backend else {}))
    assert stats(jitted).hits == 1


def statements_of(function, *args):
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return compile_graph(graph, examples)

    jit(function, backend=backend, fullgraph=True)(*args)
    return graphs[0].statements


@pytest.mark.parametrize(
    ("framework", "function", "shares"),
    [
        ("torch", lambda x, a, i: torch.from_numpy(a), True),
        ("torch", lambda x, a, i: torch.as_tensor(a), True),
        ("torch", lambda x, a, i: torch.as_tensor(a, dtype=torch.float64), False),
        ("torch", lambda x, a, i: torch.tensor(a), False),
        ("torch", lambda x, a, i: x.numpy(), True),
        ("torch", lambda x, a, i: np.asarray(x, order="F"), True),  # for a transposed tensor
        ("torch", lambda x, a, i: np.array(x), False),
        ("torch", add_in_place, False),
        ("paddle", lambda x, a, i: paddle.to_tensor(a), False),
        ("paddle", lambda x, a, i: np.asarray(x), False),
    ],
)
def test_a_statement_tells_whether_it_shares_memory(framework, function, shares):
    (statement,) = statements_of(function, *arguments(framework))
    assert (bool(statement.aliases), statement.mutates) == (shares, ())


def test_a_negative_stride_is_an_error_at_run_time():
    jitted = jit(lambda a, step: torch.from_numpy(a[::step]) + 1, fullgraph=True)
    assert jitted(np.arange(3), 1).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="stride in the given numpy array is negative"):
        jitted(np.arange(3), -1)


def test_a_read_only_array_warns_once_for_each_real_call():
    a = np.arange(3)
    a.flags.writeable = False
    jitted = jit(lambda a: torch.from_numpy(a) + 1, fullgraph=True)
    before = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            jitted(a), jitted(a)
    finally:
        torch.set_warn_always(before)
    assert ["not writable" in str(each.message) for each in caught] == [True, True]


def test_a_tensor_that_requires_gradients_has_no_array_unless_none_are_recorded():
    def unrecorded(x):
        with torch.no_grad():
            return x.numpy() + 1

    x = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="Can't call numpy"):
        jit(lambda x: x.numpy())(x)
    assert jit(unrecorded, fullgraph=True)(x).tolist() == [2, 2]


def test_gradients_flow_through_an_array_as_an_index():
    x = torch.ones(3, requires_grad=True)
    jitted = jit(lambda x, i: (x[i] * np.float64(2)).sum(), fullgraph=True)
    jitted(x, np.array([0, 0, 2])).backward()
    assert x.grad.tolist() == [4, 0, 2]


@pytest.mark.parametrize("dtype", ["bool", "uint8"])
@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_a_mask_breaks_the_graph(dtype):
    jitted = jit(lambda x, mask: x[mask].shape)
    assert jitted(torch.ones(3), np.array([1, 0, 1], dtype)) == (2,)
    assert jitted(torch.ones(3), np.array([1, 0, 0], dtype)) == (1,)
    assert "shape" in str(explain(jitted).breaks[0])
