"""Decorated functions go to other processes where plain functions do."""

import copy
import gc
import os
import pickle
import subprocess
import sys
import textwrap
import types
import weakref
from pathlib import Path

import numpy as np
import pytest

import guardcache
from guardcache import stats
from guardcache._pickling import loaded
from guardcache.core import cache_of

X = np.arange(4.0)

SOURCE = """
import dataclasses, os
import numpy as np
import guardcache
from guardcache import jit, specialize, stats

SCALE = 2.0
WEIGHTS = np.ones(4)

@jit
def scaled(x):
    return x * SCALE * WEIGHTS

def helper(x):
    return x + 1

@jit(max_entries=5)
def outer(x):
    return helper(scaled(x))

@jit
def power(x, n=3):
    "Recursive."
    return x if n == 1 else x * power(x, n - 1)

def slow(x):
    return x - SCALE

fast = jit(slow, dynamic=True, fullgraph=True, max_entries=7)
twice = jit(scaled, dynamic=False)

def build(request):
    return request.function

@specialize(build, params={"x": guardcache.Array("rank")}, on_global_change="raise")
def kernel(x):
    return x * SCALE

unpicklable_options = specialize(lambda request: request.function)(slow)

def make(k):
    return jit(lambda x: x * k)

@dataclasses.dataclass
class Model:
    bias: float = 1.0

    def __call__(self, x):
        return x + self.bias

    def plain(self, x):
        return x - self.bias

    @jit
    def step(self, x):
        return x * self.bias

    @classmethod
    def of_class(cls, x):
        return x * 5

    @classmethod
    @jit
    def jitted_of_class(cls, x):
        return x * 6

def repeat(f, x):
    f(x)
    before = stats(f)
    result = f(x)
    return result.tolist(), stats(f).hits - before.hits, stats(f).misses

def named():
    x = np.arange(4.0)
    model = Model(3.0)
    return [
        (scaled, x * 2), (outer, x * 2 + 1), (power, x**3), (fast, x - 2), (twice, x * 2),
        (kernel, x * 2), (unpicklable_options, x - 2), (model.step, x * 3), (jit(model), x + 3),
        (jit(model.plain), x - 3), (jit(Model.of_class), x * 5), (Model.jitted_of_class, x * 6),
    ]

def check(run_all, cases):
    "However many tasks a worker gets, it compiles once."
    for f, expected in cases:
        results = run_all(f, np.arange(4.0))
        assert results == [(expected.tolist(), 1, 1)] * 3, (f, results)
"""


@pytest.fixture(autouse=True)
def _forget_loaded_functions():
    loaded._items.clear()


@pytest.fixture
def cloudpickle():
    return pytest.importorskip("cloudpickle")


@pytest.fixture
def define(monkeypatch):
    def define(source="", name="__main__"):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(SOURCE + textwrap.dedent(source), vars(module))
        return module

    return define


def run(tmp_path, source, as_script=True):
    program = SOURCE + textwrap.dedent(source)
    (tmp_path / "program.py").write_text(program)
    paths = [str(Path(guardcache.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    done = subprocess.run(
        [sys.executable, *(["program.py"] if as_script else ["-c", program])],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stdout) == (0, "checked\n"), done.stderr


@pytest.mark.parametrize("name", ["__main__", "library"])
@pytest.mark.parametrize("protocol", [2, 5])
def test_a_round_trip_gives_the_same_object(define, name, protocol):
    m = define(name=name)
    for f in (m.scaled, m.kernel, m.fast, m.twice, m.unpicklable_options, m.Model.step):
        assert pickle.loads(pickle.dumps(f, protocol)) is f
        assert copy.copy(f) is copy.deepcopy(f) is f


def test_a_pickle_that_holds_only_the_name_loads(define):
    m = define(name="library")
    assert pickle.loads(b"clibrary\nscaled\n.") is m.scaled
    assert pickle.dumps(m.scaled, 0).startswith(b"clibrary\nscaled\n")


def test_what_a_plain_function_cannot_do_fails_alike(define):
    with pytest.raises((pickle.PicklingError, AttributeError), match="<lambda>"):
        pickle.dumps(define().make(2))


def test_a_function_of_a_module_goes_by_name_unless_registered(define, cloudpickle):
    m = define(name="library")
    assert pickle.loads(cloudpickle.dumps(m.scaled)) is m.scaled
    assert pickle.loads(cloudpickle.dumps(m.twice)).__wrapped__ is m.scaled.__wrapped__
    cloudpickle.register_pickle_by_value(m)
    try:
        data = cloudpickle.dumps(m.scaled)
    finally:
        cloudpickle.unregister_pickle_by_value(m)
    m.SCALE = 9.0
    assert pickle.loads(data)(X).tolist() == (X * 2).tolist()


def test_options_and_attributes_go_along_and_counters_do_not(define, cloudpickle):
    m = define()
    m.fast(X)
    m.fast.unit = "metre"
    fast, kernel, power = pickle.loads(cloudpickle.dumps((m.fast, m.kernel, m.power)))
    assert (stats(fast).calls, fast.unit, cache_of(fast).max_entries) == (0, "metre", 7)
    assert (power.__name__, power.__doc__, power.__module__) == ("power", "Recursive.", "__main__")
    assert power.__wrapped__.__globals__["power"] is power
    for f in (fast, kernel):
        f(np.ones(3)), f(np.ones(5))
        assert (stats(f).misses, stats(f).hits) == (1, 1)
    kernel.resolve(X).__globals__["SCALE"] = 3.0
    with pytest.raises(guardcache.GlobalChangeError):
        kernel(X)


def test_a_backend_goes_along(define, cloudpickle):
    def backend(sir, example_inputs):
        raise LookupError("my backend")

    with pytest.raises(LookupError, match="my backend"):
        pickle.loads(cloudpickle.dumps(guardcache.jit(define().slow, backend=backend)))(X)


def test_a_changed_global_cell_or_body_is_seen(define, cloudpickle):
    m = define()

    def send(f):
        return pickle.loads(cloudpickle.dumps(f))

    first = send(m.outer)
    m.SCALE = 3.0
    second = send(m.outer)
    m.WEIGHTS[:] = 2
    third = send(m.outer)
    m.helper.__code__ = (lambda x: x + 5).__code__
    results = [f(X)[1] for f in (first, second, third, send(m.outer))]
    assert results == [3, 4, 7, 11]
    assert [send(m.make(k))(X)[1] for k in (2, 3, 2)] == [2, 3, 2]
    assert stats(send(m.make(2))).hits == 1


CHANGES = """
    CONFIG = {"scale": 1}
    COUNT, LOG = 0, []

    @jit
    def configured(x):
        return x * CONFIG["scale"] * SCALE

    def rebinds(x):
        global SCALE
        SCALE += 1
        return configured(x)

    def through_globals(x):
        globals()["SCALE"] += 1
        return configured(x)

    def through_an_alias(x):
        alias = CONFIG
        alias["scale"] += 1
        return configured(x)

    @jit
    def counts(x):
        global COUNT
        COUNT += 1
        return x * COUNT

    @jit
    def logs(x):
        LOG.append(1)
        return x * len(LOG)

    def counter(n=0):
        @jit
        def count(x):
            nonlocal n
            n += 1
            return x * n
        return count

    in_a_cell = counter()

    @jit
    def hides_its_write(x):
        alias = LOG
        alias.append(1)
        return x * len(LOG)
"""


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "rebinds": 3,
        "through_globals": 3,
        "through_an_alias": 4,
        "counts": 1,
        "logs": 1,
        "in_a_cell": 1,
    }.items(),
)
def test_each_task_has_its_own_state_and_the_function_sees_it(define, cloudpickle, name, expected):
    data = cloudpickle.dumps(getattr(define(CHANGES), name))
    tasks = [pickle.loads(data) for _ in range(3)]
    assert [task(X)[1] for task in tasks] == [expected] * 3


def test_what_one_task_changed_does_not_reach_the_next(define, cloudpickle):
    data = cloudpickle.dumps(define(CHANGES).hides_its_write)
    assert [pickle.loads(data)(X)[1] for _ in range(3)] == [1, 1, 1]


def test_an_object_that_is_also_an_argument_stays_one_object(define, cloudpickle):
    m = define()
    scaled, weights = pickle.loads(cloudpickle.dumps((m.scaled, m.WEIGHTS)))
    weights *= 10
    assert scaled(X)[1] == 20


def test_a_task_that_only_calls_them_finds_them_warm(define, cloudpickle):
    m = define("""
        def task(x, model=None):
            if model:
                model.eval()
            return scaled(x), outer(x), helper(x), stats(scaled), stats(outer)
    """)
    *_, scaled, outer = [pickle.loads(cloudpickle.dumps(m.task))(X) for _ in range(4)][-1]
    assert (scaled.hits, scaled.graphs, outer.hits, outer.graphs) == (3, 1, 3, 1)


@pytest.mark.parametrize(("limit", "value"), [("MAX_ITEMS", 3), ("MAX_BYTES", 35_000)])
def test_only_the_latest_functions_are_kept(define, cloudpickle, monkeypatch, limit, value):
    monkeypatch.setattr(loaded, limit, value)
    make = define().make
    sent = [cloudpickle.dumps(make(np.full(1250, float(k)))) for k in range(8)]
    arrived = [weakref.ref(pickle.loads(data)) for data in sent]
    gc.collect()
    assert [each() is not None for each in arrived] == [False] * 5 + [True] * 3


def test_a_method_sees_its_class_as_it_was_sent(define, cloudpickle):
    m = define("Model.twice = jit(lambda self, x: self.plain(self.plain(x)))")
    first = cloudpickle.dumps(m.Model().twice)
    m.Model.plain = lambda self, x: x + 10
    second = cloudpickle.dumps(m.Model().twice)
    assert [pickle.loads(data)(X)[0] for data in (first, second, first)] == [-2, 20, -2]


def test_an_object_may_hold_its_own_jitted_method(define):
    model = define().Model(3.0)
    model.fast = guardcache.jit(model.plain)
    for arrived in (
        pickle.loads(pickle.dumps(model)).fast,
        pickle.loads(pickle.dumps(model.fast)),
        copy.deepcopy(model).fast,
    ):
        assert arrived.__self__ is arrived.__self__.fast.__self__ is not model
        calls = stats(arrived).calls
        assert (arrived(X)[0], stats(arrived).calls) == (-3, calls + 1)


def test_unpickling_a_method_leaves_its_class_as_it_was(define):
    m = define("""
        class Slotted:
            __slots__ = ()
            def __call__(self, x):
                return x
    """)
    for cls, method in (
        (m.Model, m.Model()),
        (m.Model, m.Model.of_class),
        (m.Slotted, m.Slotted()),
    ):
        jitted = guardcache.jit(method)
        twins = [jitted, types.MethodType(jitted.__func__, jitted.__self__)]
        data, names = pickle.dumps(twins), set(vars(cls))
        for arrived in pickle.loads(data):
            assert arrived(X).tolist() == method(X).tolist()
        assert (stats(arrived).hits, set(vars(cls))) == (1, names)


@pytest.mark.parametrize("kind", ["jit", "specialize"])
def test_a_method_that_keeps_coming_stops_changing_its_class(define, cloudpickle, kind):
    m = define("""
        changes = []
        class Watched(type):
            def __setattr__(cls, name, value):
                changes.append(name)
                super().__setattr__(name, value)
        class Layer(metaclass=Watched):
            def __call__(self, x):
                return x * Layer.scale
        Layer.scale = 2
    """)
    params = {"self": guardcache.Ignore()}
    decorate = m.jit if kind == "jit" else m.specialize(m.build, params=params)
    jitted = decorate(m.Layer().__call__)
    data, names = pickle.dumps(jitted), set(vars(m.Layer))
    for _ in range(300):
        pickle.loads(data)(X)
    assert (stats(jitted).hits, len(m.changes) < 30) == (299, True)
    assert cloudpickle.dumps(m.Layer)
    del jitted
    gc.collect()
    assert set(vars(m.Layer)) <= names | {"__slotnames__"}


def test_a_method_whose_options_cannot_go_arrives_plain_with_a_warning(define):
    method = guardcache.specialize(lambda request: request.function)(define().Model().plain)
    with pytest.warns(RuntimeWarning, match="plain is pickled without its decoration"):
        assert pickle.loads(pickle.dumps(method))(X)[0] == -1


def test_a_jitted_layer(cloudpickle):
    torch = pytest.importorskip("torch")
    layer, x = torch.nn.Linear(2, 2), torch.ones(2)
    for dumps in (pickle.dumps, cloudpickle.dumps):
        arrived = pickle.loads(dumps(guardcache.jit(layer, fullgraph=True)))
        assert torch.equal(arrived(x), layer(x))
        assert stats(arrived).graphs == 1


def test_dask_tokens_follow_the_content(define):
    dask_tokens = pytest.importorskip("dask.tokenize")
    m = define()

    def token(f):
        return dask_tokens.tokenize(f, ensure_deterministic=True)

    def tokens():
        dynamic = guardcache.jit(m.slow, dynamic=True)
        return [*map(token, (m.outer, m.power, m.kernel, m.fast, dynamic, m.make(1), m.make(2)))]

    before = tokens()
    m.outer(X)
    assert tokens() == before
    assert len(set(before)) == len(before)
    m.SCALE = 3.0
    assert token(m.outer) != before[0]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_and_futures(tmp_path, method):
    run(
        tmp_path,
        f"""
        if __name__ == "__main__":
            import concurrent.futures, multiprocessing
            context = multiprocessing.get_context({method!r})
            late = jit(helper)  # a name that a spawned worker does not have
            cases = [*named(), (late, np.arange(4.0) + 1)]
            with context.Pool(1) as pool:
                check(lambda f, x: [pool.apply(repeat, (f, x)) for _ in range(3)], cases)
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                check(lambda f, x: list(pool.map(repeat, [f] * 3, [x] * 3)), cases)
            print("checked")
        """,
    )


@pytest.mark.parametrize("as_script", [True, False])
def test_joblib(tmp_path, as_script):
    pytest.importorskip("joblib")
    source = """
        from joblib import Parallel, delayed
        parallel = Parallel(2, batch_size=1)
        cases = [*named(), (make(4), np.arange(4.0) * 4)]
        check(lambda f, x: parallel(delayed(repeat)(f, x) for _ in range(3)), cases)
        SCALE = 5.0
        assert parallel([delayed(outer)(np.ones(4))])[0].tolist() == [6.0] * 4
        print("checked")
    """
    run(tmp_path, source, as_script)


def test_a_dask_cluster(tmp_path):
    pytest.importorskip("distributed")
    source = """
        import dask.array, distributed
        with distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster, distributed.Client(cluster) as client:
            def run_all(f, x):
                return [client.submit(repeat, f, x, pure=False).result() for _ in range(3)]
            check(run_all, [*named(), (make(4), np.arange(4.0) * 4)])
            SCALE = 5.0
            blocks = dask.array.ones(16, chunks=4).map_blocks(outer, meta=np.ones(0))
            assert blocks.compute().tolist() == [6.0] * 16
        print("checked")
    """
    run(tmp_path, source, as_script=False)
