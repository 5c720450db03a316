"""NumPy programs through `jit` on the frameworks' backends."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from guardcache import explain, jit, stats
from guardcache.backends import registry
from guardcache.backends.eager import compile_graph
from tests.conftest import assert_same


@pytest.fixture(params=["torch", "paddle", "jax"])
def backend(request):
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture(params=["torch", "paddle"])
def stepwise(request):
    """A backend that leaves every store to NumPy."""
    pytest.importorskip(request.param)
    return request.param


def grid():
    return np.arange(24.0).reshape(4, 6)


def read_only(array):
    array.flags.writeable = False
    return array


def check(function, make_args, backend, *, on=(), in_numpy=None, **options):
    """Results and arguments are plain NumPy's on a miss and on a hit, and `on` really ran."""
    wrapper = jit(function, backend=backend, fullgraph=True, **options)
    for _ in range(2):
        ours, theirs = make_args(), make_args()
        assert_same(wrapper(*ours), function(*theirs))
        assert_same(ours, theirs)
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)
    text = str(explain(wrapper))
    assert [f"# on {backend}, 2 times: {names}" for names in on] == [
        line.strip() for line in text.splitlines() if "# on " in line
    ], text
    assert (in_numpy in text) if in_numpy else ("in NumPy" not in text), text
    return wrapper


def test_results_have_numpys_types_and_dtypes(backend):
    def function(i, f):
        return i / i, i * f, f * 0.1, f * np.float64(2), (i > 2).sum(), f.max(), i.mean()

    def make():
        return np.arange(1, 5), np.float32([1, 2, 3, 4])

    check(function, make, backend, on=["truediv, mul, gt, sum, max, mean"])


LAYOUTS = {
    "transposed": lambda: grid().T,
    "sliced": lambda: grid()[1:, ::2],
    "reversed": lambda: grid()[::-1, ::-1],
    "byte-swapped": lambda: grid().astype(">f8"),
    "read-only": lambda: read_only(grid()),
    "broadcast": lambda: np.broadcast_to(grid()[0], (3, 6)),
    "unaligned": lambda: np.frombuffer(bytearray(b"\0" + grid().tobytes()), offset=1),
    "field": lambda: np.ones(5, [("a", "c16"), ("b", "f8")])["a"],
    "0-d": lambda: np.array(2.5),
    "long long": lambda: np.arange(4, dtype=np.longlong),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.filterwarnings("error::UserWarning:guardcache")
def test_any_layout_is_converted(backend, layout):
    check(lambda x: x * x + x, lambda: [LAYOUTS[layout]()], backend, on=["mul, add"])


def test_a_layout_may_change_between_hits(backend):
    wrapper = jit(lambda x: x @ x + 1, backend=backend)
    square = grid()[:, :4]
    for x in (square.copy(), square, square.T, square[::-1], read_only(square.copy())):
        assert_same(wrapper(x), x @ x + 1)
    assert stats(wrapper).hits == 4
    assert f"# on {backend}, 5 times: matmul, add" in str(explain(wrapper))


def test_tensors_share_the_memory_of_arrays(backend):
    target = registry.load(backend)
    for array in (grid(), grid().T, grid()[1:, ::2]):
        assert np.shares_memory(target.to_array(target.to_tensor(array, array.dtype)), array)


@pytest.mark.parametrize(
    ("array", "reason"),
    [(np.ones((0, 3)), "an array is empty"), (np.ones(2, "g"), "does not compute in float")],
)
def test_what_a_framework_cannot_hold_is_left_to_numpy(backend, array, reason):
    check(lambda x: x > 0, lambda: [array], backend, in_numpy=reason)


def test_signed_and_unsigned_integers_are_compared_exactly(backend):
    arrays = [np.array([2**53 + 1, -1]), np.array([2**53, 2**64 - 1], np.uint64)]
    check(lambda a, b: (a == b, a > b), lambda: arrays, backend, in_numpy="int64 with uint64")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tiny_and_infinite_floats_are_exact(backend, dtype):
    def function(x):
        return x == 0, x != 0, np.sqrt(x[::2]), np.exp(-x)

    x = np.array([np.inf, 1e-30, 0] * 16, dtype)
    x[::2][x[::2] < 1] = 0
    check(function, lambda: [x], backend, on=["eq, ne, np.sqrt, neg, np.exp"])


def test_strings_run_plain(backend):
    wrapper = jit(lambda x: x + x, backend=backend)
    assert wrapper(np.array(["a"])).tolist() == ["aa"]
    assert stats(wrapper).fallbacks == 1


def test_a_missing_operator_runs_in_numpy(backend):
    def function(x):
        return np.median(x * 2, axis=0) + 1

    reason = "# in NumPy: np.median at test_frameworks.py:"
    check(function, lambda: [grid()], backend, on=["mul", "add"], in_numpy=reason)


def update(a, b):
    row = a[1]
    row += b[0] * 2
    a[:, 1:] = b[:, :-1] + 1
    np.multiply(a, b, out=a)
    return b - row


@pytest.mark.parametrize("second", [np.copy, np.asarray, np.flipud])
def test_updates_reach_the_callers_arrays_even_if_they_overlap(stepwise, second):
    def make():
        a = grid()
        return a, second(a)

    check(update, make, stepwise, on=["mul, add", "add", "np.multiply", "sub"])


def test_a_new_array_is_updated_through_a_view_that_is_not_read_again(stepwise):
    def function(x):
        y, unused = x * 2, x + 1
        column = y.T[1]
        column += 1
        unused -= x
        return y

    check(function, lambda: [grid()], stepwise, on=["mul, add, T, getitem", "sub"])


def test_a_read_only_array_is_never_written(stepwise):
    wrapper = check(
        update, lambda: (grid(), grid()), stepwise, on=["mul, add", "add", "np.multiply", "sub"]
    )
    frozen = read_only(grid())
    with pytest.raises(ValueError, match="read-only"):
        wrapper(frozen, grid())
    assert_same(frozen, grid())


def test_results_alias_what_they_do_in_numpy(backend):
    def function(x):
        y = x + 1
        return x, x.T[1:], y, y[1:].T, +x, x.astype(x.dtype), y[0] * 2

    wrapper = check(function, lambda: [grid()], backend, on=["add, pos, astype, getitem, mul"])
    x = grid()
    same, view, y, view_of_y, *copies, _ = wrapper(x)
    assert same is x
    view[0, 0], view_of_y[0, 0] = -1, -2
    assert (x[0, 1], y[1, 0]) == (-1, -2)
    assert not any(np.shares_memory(x, copy) for copy in copies)


def scale(x, factor, n):
    return (x * factor).reshape(x.shape[0] * 2, -1)[:n].sum(axis=1) / x.shape[0]


def test_sizes_and_numbers_stay_dynamic(backend):
    wrapper = jit(scale, backend=backend, dynamic=True, fullgraph=True)
    for rows, factor, n in ((4, 0.5, 3), (8, 1.5, 5), (16, 2.0, 2)):
        x = np.ones((rows, 6), np.float32)
        assert_same(wrapper(x, factor, n), scale(x, factor, n))
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 2)
    assert f"# on {backend}, 3 times: mul, reshape, getitem, sum, truediv" in str(explain(wrapper))


def test_a_call_that_the_framework_cannot_take_is_counted(backend):
    wrapper = jit(lambda x, n: x[x < n] * 2, backend=backend, dynamic=True)
    x = np.int8([3, 4, 5])
    for n in (5, 300, 2):
        assert_same(wrapper(x, n), x[x < n] * 2)
    text = str(explain(wrapper))
    assert "lt; in NumPy 1 times, as a number does not fit its dtype" in text
    assert stats(wrapper).hits == 2


def test_an_empty_selection_runs_in_numpy(backend):
    wrapper = jit(lambda x: x[x > 0].max(), backend=backend)
    assert_same(wrapper(grid()), np.float64(23))
    with pytest.raises(ValueError, match="zero-size array"):
        wrapper(-grid())
    assert "1 times: max; in NumPy 1 times, as an array is empty" in str(explain(wrapper))


def test_errors_are_numpys(backend):
    wrapper = jit(lambda x: x[x > 0] + x[x > 5], backend=backend)
    with pytest.raises(ValueError, match="operands could not be broadcast"):
        wrapper(grid())
    assert_same(wrapper(grid() + 6), (grid().ravel() + 6) * 2)
    assert f"# on {backend}, 1 times: add" in str(explain(wrapper))


def test_numpy_takes_over_from_a_failing_compiler(monkeypatch):
    pytest.importorskip("torch")
    failing = replace(registry.load("torch"), compile=lambda *_: lambda *tensors: 1 / 0)
    monkeypatch.setattr(registry, "load", lambda name: failing)
    wrapper = jit(lambda x: x + 1, backend="torch")
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError.*NumPy takes over"):
        assert_same(wrapper(grid()), grid() + 1)
    assert_same(wrapper(grid()), grid() + 1)
    assert "in NumPy 2 times, as torch raised ZeroDivisionError" in str(explain(wrapper))


def test_statements_on_tensors_run_as_they_are(backend):
    torch = pytest.importorskip("torch")
    wrapper = jit(lambda x, t: (x * 2, (t * t).sum()), backend=backend, fullgraph=True)
    for _ in range(2):
        t = torch.ones(3, requires_grad=True)
        doubled, total = wrapper(grid(), t)
        total.backward()
        assert_same((doubled, t.grad.tolist()), (grid() * 2, [2.0] * 3))
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)
    assert f"# on {backend}, 2 times: mul" in str(explain(wrapper))


def test_torch_runs_the_operators_whatever_its_settings():
    torch = pytest.importorskip("torch")
    x = np.float32([[1.001, 2], [3, 4]])
    wrapper = jit(lambda x: x @ x, backend="torch")
    with torch.autocast("cpu"):
        wrapper(x)
        with torch.autograd.profiler.profile() as profile:
            np.testing.assert_allclose(wrapper(x), x @ x, rtol=1e-6, strict=True)
        assert torch.is_autocast_enabled("cpu")
    assert "aten::mm" in {event.name for event in profile.function_events}


@pytest.mark.parametrize("backend", ["torch", "inductor"])
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_torchs_modes_and_transforms_do_not_reach_arrays(backend):
    torch = pytest.importorskip("torch")
    from torch._subclasses import FakeTensorMode

    x = np.float32([[1001, 2], [3, 4]])
    wrapper = jit(lambda x: x @ x, backend=backend)

    def call(tensor=None):
        assert_same(wrapper(x), x @ x)
        return tensor

    for mode in (FakeTensorMode(), torch.device("meta"), torch.inference_mode()):
        with mode:
            call()
    torch.func.grad(call)(torch.ones(()))
    torch.vmap(call)(torch.ones(2))
    torch.jit.trace(call, torch.ones(2), check_trace=False)
    assert f"# on {backend}, 6 times: matmul" in str(explain(wrapper))

    torch.set_float32_matmul_precision("medium")
    try:
        call()
    finally:
        torch.set_float32_matmul_precision("highest")
    call()
    assert "7 times: matmul; in NumPy 1 times, as torch is set to" in str(explain(wrapper))


def test_paddle_stays_in_static_mode():
    paddle = pytest.importorskip("paddle")
    paddle.enable_static()
    try:
        check(lambda x: x + 1, lambda: [grid()], "paddle", on=["add"])
        assert not paddle.in_dynamic_mode()
    finally:
        paddle.disable_static()


def test_inductor_compiles_a_stencil_once_for_all_sizes():
    torch = pytest.importorskip("torch")
    from torch._inductor import metrics

    def stencil(a, weight):
        a[1:-1] += (a[2:] + a[:-2]) * weight

    before = metrics.generated_kernel_count
    validates = torch.distributions.Distribution._validate_args
    wrapper = jit(stencil, backend="inductor", dynamic=True)
    for size, weight in ((10, 0.5), (20, 0.25), (33, 2.0)):
        ours, theirs = np.arange(float(size)), np.arange(float(size))
        wrapper(ours, weight), stencil(theirs, weight)
        assert_same(ours, theirs)
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 2)
    assert "# on inductor, 3 times: add, mul" in str(explain(wrapper))
    assert metrics.generated_kernel_count == before + 1
    assert torch.distributions.Distribution._validate_args == validates


def test_inductor_compiles_statements_on_tensors_too():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 2)

    def loss(x):
        x.mul_(2)
        return layer(x).relu().sum() / x.shape[0]

    def outcome(function):
        x = torch.arange(12.0).reshape(4, 3) - 6
        value = function(x)
        return value, x, torch.autograd.grad(value, layer.weight), value.grad_fn.name()

    validates = torch.distributions.Distribution._validate_args
    wrapper = jit(loss, backend="inductor", fullgraph=True)
    for _ in range(2):
        *values, node = outcome(wrapper)
        torch.testing.assert_close(values, outcome(loss)[:-1])
        assert node == "CompiledFunctionBackward"
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)
    assert "# compiled by inductor: mul_, torch.nn.functional.linear, relu, sum" in str(
        explain(wrapper)
    )
    assert torch.distributions.Distribution._validate_args == validates


def test_arithmetic_on_sizes_needs_no_backend():
    graphs = []
    wrapper = jit(
        lambda x: len(x) * 2,
        backend=lambda sir, examples: graphs.append(sir) or compile_graph(sir),
        dynamic=True,
    )
    assert [wrapper(np.ones(n)) for n in (3, 4)] == [6, 8]
    assert (graphs, stats(wrapper).graphs, stats(wrapper).hits) == ([], 0, 1)


def test_a_callable_object_is_its_bound_call():
    class Scale:
        factor = 2

        def __call__(self, x):
            return x * self.factor

    layer = Scale()
    wrapper = jit(layer, fullgraph=True)
    for layer.factor in (2, 2, 3):
        assert_same(wrapper(grid()), grid() * layer.factor)
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (2, 1)
    with pytest.raises(TypeError, match="fn must be"):
        jit(Scale)


@pytest.mark.parametrize("framework", ["torch", "paddle"])
def test_a_layer_can_be_decorated(framework):
    module = pytest.importorskip(framework)
    layer, x = module.nn.Linear(3, 2), module.ones([4, 3])
    wrapper = jit(layer, fullgraph=True)
    assert [wrapper(x).tolist() for _ in range(2)] == [layer(x).tolist()] * 2
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (1, 1)


@pytest.mark.parametrize(
    ("backend", "module", "advice"),
    [
        ("torch", "torch", "pip install torch"),
        ("paddle", "paddle", "pip install paddlepaddle"),
        ("jax", "jax", "pip install jax"),
    ],
)
def test_a_missing_framework_is_named_at_decoration(backend, module, advice, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError, match=advice):
        jit(backend=backend)


def test_a_missing_compiler_is_named_at_decoration(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match="install no-such-compiler"):
        jit(backend="inductor")


def test_decorating_imports_no_framework(backend):
    script = (
        f"import sys, guardcache; guardcache.jit(lambda x: x, backend={backend!r});"
        f"assert not {{{backend!r}, 'guardcache._executor'}} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_scan_in_half_precision_rounds_each_step(backend):
    def make():
        return np.ones(5000, np.float16), np.full(500, 1.001, np.float16)

    check(lambda x, y: (x.cumsum(), y.cumprod()), make, backend, in_numpy="rounds each step")
