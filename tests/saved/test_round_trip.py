"""What is saved gives plain results, and what does not fit an entry misses."""

import collections
import copy
import inspect
import math
import subprocess
import sys

import numpy as np
import pytest

import guardcache
from guardcache import CacheMissError, LoadError, SaveError, jit
from guardcache._ops import registry
from guardcache.backends.eager import compile_graph
from guardcache.saved import _operators

X = np.arange(12.0).reshape(3, 4)
WEIGHTS = np.asfortranarray(np.linspace(0, 1, 8).reshape(4, 2))
SCALE = 2
Pair = collections.namedtuple("Pair", "a b")


def ones(*shape):
    return np.ones(shape)


def fingerprint(value):
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype.type, value.shape, value.tobytes()
    if isinstance(value, dict):
        return dict, fingerprint(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [fingerprint(each) for each in value]
    return type(value), repr(value)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.zip"


@pytest.fixture
def reloaded(path):
    def reload(function, *calls, **options):
        wrapper = jit(function, **options)
        for args in calls:
            wrapper(*copy.deepcopy(args))
        guardcache.save({"f": wrapper}, path)
        return guardcache.load(path).function("f")

    return reload


def update(x, y):
    x[1:, ::2] += y.T[0, 0]
    np.add.at(x, ([0, 0], [1, 1]), 1)
    return x


def numbers(x, n, t):
    y = x[: n // 2] * math.sqrt(t) + sum([t, t, 0.5]) + math.gcd(n, 6)
    return (y if n / t > 1 else -y), n**2


PROGRAMS = {
    "captured": (lambda x: np.tanh(x @ WEIGHTS) * SCALE, (X,)),
    "nested": (lambda x: {"a": [x.sum(), (x.T, 1)], 2: None, "shape": x.shape}, (X,)),
    "update": (update, (X, X + 1)),
    "numbers": (numbers, (X, 4, 2.5)),
    "containers": (lambda p, q: p["w"][1] * q[0] + p.get("b", 1), ({"w": [0, X]}, (2.0,))),
    "keys": (lambda p: [v * 2 for v in p.values()], ({"a": X, 3: X[0]},)),
    "constants": (lambda x: (x * 1j, -math.inf, math.nan, -0.0, 2**80, b"\0", "é\ud800"), (X,)),
    "scalars": (lambda x, s: (x * np.float32(2) + s).astype(np.longlong), (X, np.int8(3))),
    "dtypes": (lambda x, d, f: f(x.astype(d)), (X, np.float32, np.tanh)),
    "atoms": (lambda x, c, s, o: x * c if s == "a" and o is None else x, (X, 2j, "a", None)),
    "slices": (lambda x, s, names: x[s] if "a" in names else x, (X, slice(1, 3), {"a"})),
    "masks": (lambda x: np.unique(x[x > 3]).mean() + np.split(x, 2, axis=1)[1], (X,)),
    "parts": (lambda x: x.flat[1] + x.flags.c_contiguous + np.mgrid[0:2, 0:2], (X,)),
    "nothing": (lambda: np.linalg.norm(np.eye(3)), ()),
    "temporaries": (
        lambda x: ((x.T + 1) * x).sum(axis=0),
        (np.sin(np.arange(4e4)).reshape(200, 200),),
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_results_and_updates_are_those_of_plain_python(name, dynamic, reloaded):
    function, args = PROGRAMS[name]
    loaded = reloaded(function, args, dynamic=dynamic)
    for _ in range(2):
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        assert fingerprint(loaded(*ours)) == fingerprint(function(*theirs))
        assert fingerprint(ours) == fingerprint(theirs)
    assert guardcache.stats(loaded).hits == 2


def test_a_loaded_function_hits_exactly_where_the_original_does(path):
    wrapper = jit(numbers)
    for args in ((ones(3, 4), 4, 2.5), (ones(5, 4), 6, 1.5), (ones(6, 4), 2, 9.0)):
        wrapper(*args)
    guardcache.save({"f": wrapper}, path)
    loaded, outcomes = guardcache.load(path).function("f"), collections.Counter()

    def outcome(function, args):
        try:
            return fingerprint(function(*args))
        except (CacheMissError, ArithmeticError, ValueError) as error:
            return type(error)

    arrays = [ones(n, 4) for n in (0, 1, 3, 9)] + [ones(3, 5), ones(3), X.astype("f"), None]
    with guardcache.frozen(wrapper):
        for args in (
            (x, n, t)
            for x in arrays
            for n in (-2, 0, 4, 7, 99, True)
            for t in (0.0, 2.5, -1.0, 50.0, 2)
        ):
            found = outcome(loaded, args)
            assert found == outcome(wrapper, args)
            outcomes[found is CacheMissError] += 1
    assert min(outcomes[True], outcomes[False]) > 5


def test_a_miss_gives_the_reason(reloaded):
    loaded = reloaded(lambda x, mode: x + len(mode), (X, "a"))
    with pytest.raises(CacheMissError, match=r"no saved entry of f.*x\.dtype.*float64.*float32"):
        loaded(X.astype("f"), "a")
    with pytest.raises(CacheMissError, match="mode: expected 'a', got 'b'"):
        loaded(X, "b")
    assert guardcache.stats(loaded).misses == 2


def test_the_signature_survives(path):
    @jit
    def f(x, /, y=X, *rest, scale=2.0, **others):
        return x * scale + y, {"rest": list(rest), "z": others.get("z")}

    f(X), f(X, X, X, scale=3, z=1)
    guardcache.save({"f\n": f}, path)
    layer = guardcache.load(path)
    loaded, info = layer.function("f\n"), layer.function_info("f\n")
    assert fingerprint(loaded(X)) == fingerprint(f(X))
    assert fingerprint(loaded(X, X, X, z=1, scale=3)) == fingerprint(f(X, X, X, z=1, scale=3))
    assert list(inspect.signature(loaded).parameters) == info.input_names()
    assert info.input_names() == ["x", "y", "rest", "scale", "others"]
    assert info.output_names() == ["output.0", "output.1.z", "output.1.rest.0"]
    assert [info.name()] == layer.function_names()
    with pytest.raises(TypeError, match="missing 1 required"):
        loaded()
    with pytest.raises(KeyError, match="no function 'g'"):
        layer.function("g")


class Model:
    def __init__(self, width):
        self.w = ones(4, width)

    @jit
    def forward(self, x):
        return x @ self.w

    @jit
    def train(self, step):
        np.subtract(self.w, step, out=self.w)


def test_methods_and_closures_share_the_arrays_of_their_model(path):
    model, other = Model(2), Model(3)
    closure = jit(lambda x: model.w.sum() + x)
    other.forward(X), model.forward(X), model.train(0.25), closure(X)
    guardcache.save({"forward": model.forward, "train": model.train, "c": closure}, path)
    layer = guardcache.load(path)
    layer.function("train")(step=0.25)
    assert np.array_equal(layer.function("forward")(X), X @ np.full((4, 2), 0.5))
    assert np.array_equal(layer.function("c")(X), X + 4)
    assert (model.w == 0.75).all()


def test_stale_entries_are_left_out(path, monkeypatch):
    f = jit(lambda x: x * SCALE, dynamic=False)
    f(X), f(X[0])
    monkeypatch.setitem(globals(), "SCALE", 3)
    with pytest.raises(SaveError, match="stale"):
        guardcache.save({"f": f}, path)
    f(X)
    guardcache.save({"f": f}, path)
    loaded = guardcache.load(path).function("f")
    assert np.array_equal(loaded(X), X * 3)
    with pytest.raises(CacheMissError):
        loaded(X[0])


def test_a_guard_between_an_argument_and_a_captured_size_is_kept(reloaded):
    loaded = reloaded(lambda x: 1 if len(x) > len(WEIGHTS) else 0, (ones(9),), dynamic=True)
    assert loaded(ones(5)) == 1
    with pytest.raises(CacheMissError):
        loaded(ones(4))


def test_special_functions_are_found_again(reloaded):
    special = pytest.importorskip("scipy.special")
    assert np.array_equal(reloaded(lambda x: special.erf(x), (X,))(X), special.erf(X))


def test_every_registered_operator_has_a_name_that_leads_back():
    tables = registry.FUNCTIONS, registry.METHODS, registry.ATTRIBUTES
    for op in (each.op for table in tables for each in table.values()):
        if op.function not in _operators._UNCHECKED:
            assert _operators.find_operator(_operators.name_of_operator(op)).name == op.name


LOG, BASE = [], np.zeros(4)
HALF = BASE[:2]
REFUSED = {
    "graph break at .*contents of an array": (lambda x: x + 1 if x.sum() > 0 else None, X),
    "Python side effect at .*test_round_trip": (lambda x: LOG.append(x + 1), X),
    "an object other than a tuple": (lambda x: Pair(x, x), X),
    "checks its arguments for .*Model": (lambda m: m.w + 1, Model(2)),
    "guards on arrays, tensors and plain Python data": (lambda g: g(2), ones),
    "the default of `g`": (lambda x, g=ones: x, X),
    "it uses `ones`": (lambda x: (x, ones), X),
    "shares memory": (lambda x: np.copyto(BASE[1:], x) or HALF + 1, 1.0),
    "is written to": (lambda x, state=BASE: state.fill(x) or HALF + 1, 1.0),
    "without a check of bounds": (lambda x: np.lib.stride_tricks.as_strided(x, (2,), (8,)), X),
    "the dtype >f8": (lambda x: x + 1, X.astype(">f8")),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_a_file_cannot_hold_is_refused(reason, reloaded, path):
    function, argument = REFUSED[reason]
    path.write_bytes(b"old")
    with pytest.raises(SaveError, match=reason):
        reloaded(function, (argument,))
    assert path.read_bytes() == b"old"


def test_misuse_is_named(path):
    with pytest.raises(SaveError, match="no entries"):
        guardcache.save({"f": jit(ones)}, path)
    with pytest.raises(TypeError, match=r"decorated by guardcache\.jit"):
        guardcache.save({"f": ones}, path)
    with pytest.raises(TypeError, match="must map names"):
        guardcache.save(jit(ones), path)
    with pytest.raises(FileNotFoundError):
        guardcache.load(path)
    f = jit(lambda x: x + 1)
    f(np.ones(2))
    guardcache.save({"f": f}, path)
    with pytest.raises(ValueError, match="device must be 'cpu'"):
        guardcache.load(path, device="gpu")


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(reloaded, path):
    resource = pytest.importorskip("resource")
    big = ones(100_000)
    reloaded(lambda: 1, ())
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            reloaded(lambda: big + 1, ())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


ELSEWHERE = """
import sys, numpy as np, guardcache
assert "guardcache.saved._reading" not in sys.modules
try:
    guardcache.load(sys.argv[1])
except guardcache.LoadError as error:
    print(error)

@guardcache.custom_op("saved::twice_(Tensor(a!) x, *, int by=2) -> Tensor")
def twice_(x, *, by=2):
    x *= by
    return x[:, :1].copy()

x = np.ones((7, 4))
print(guardcache.load(sys.argv[1]).function("f")(x, 3).sum(), x.sum())
assert "guardcache._executor" not in sys.modules
"""


def test_a_program_runs_in_a_process_without_its_source(reloaded, path):
    @guardcache.custom_op("saved::twice_(Tensor(a!) x, *, int by=2) -> Tensor")
    def twice_(x, *, by=2):
        x *= by
        return x[:, :1].copy()

    twice_.register_meta(lambda x, *, by: guardcache.sir.MetaInfo((x.shape[0], 1), x.dtype))
    bias = ones(4)
    reloaded(lambda x, n: twice_(x) * n + bias, (X, 5), dynamic=True)
    command = [sys.executable, "-c", ELSEWHERE, str(path)]
    refusal, result = subprocess.check_output(command, text=True, timeout=60).splitlines()
    assert "'saved::twice_' must be defined before loading" in refusal
    assert result == "196.0 56.0"

    twice_.schema = guardcache._ops.custom.parser.parse("saved::twice_(Tensor x) -> Tensor")
    with pytest.raises(LoadError, match="was saved with the schema"):
        guardcache.load(path)


def test_the_graph_is_saved_as_it_was_before_a_backend_took_it(reloaded):
    loaded = reloaded(update, (X, X), backend=compile_graph)
    assert fingerprint(loaded(X.copy(), X + 1)) == fingerprint(update(X.copy(), X + 1))
