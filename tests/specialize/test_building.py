import inspect
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import guardcache
from guardcache import Array, Const, Identity, Int, Key, specialize
from guardcache.exprs import CallExprNode, LocalVarExprNode
from guardcache.guards import DummyGuardNode, GuardNode, ValueMatchGuard

ROOT = Path(__file__).parents[2]


def echo(request):
    return lambda *args: args


@specialize(echo)
def everything(a, /, b=2, *rest, c=3, **others):
    """Has each kind of parameter."""
    raise AssertionError("never run")


def run_python(*arguments, **variables):
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(guardcache.__file__).parents[1]),
        **variables,
    }
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_arguments_come_in_signature_order_on_a_miss_and_on_a_hit():
    for _ in range(2):
        assert everything(1) == (1, 2, (), 3, {})
        assert everything(1, 5, 6, c=7, a=8) == (1, 5, (6,), 7, {"a": 8})
    assert guardcache.stats(everything).hits == 2


def test_the_wrapper_passes_for_the_function():
    assert str(inspect.signature(everything)) == "(a, /, b=2, *rest, c=3, **others)"
    assert everything.__doc__ == "Has each kind of parameter."
    assert pickle.loads(pickle.dumps(everything)) is everything

    class Layer:
        @specialize(echo, params={"self": Identity()})
        def forward(self, x): ...

        @specialize(echo)
        @classmethod
        def make(cls): ...

    layer = Layer()
    assert (layer.forward(1), layer.make()) == ((layer, 1), (Layer,))


def test_resolve_and_frozen(compiler):
    f = specialize(compiler)(lambda x=1: None)
    built = f.resolve()
    with guardcache.frozen(f):
        assert f.resolve(x=2) is built
        with pytest.raises(guardcache.CacheMissError, match="float"):
            f(1.0)
    assert (built(), len(compiler.requests)) == (1, 1)


def test_a_hit_runs_no_python():
    def offset(x):
        return x + np.pi

    params = {"x": Array("rank", align=16), "n": Int(divisible_by=4), "block": Const()}
    f = specialize(lambda request: slice, params=params)(lambda x, n, block: offset(x))
    x, events = np.zeros(3), []
    f(x, 4, block=(1, "a"))
    sys.setprofile(lambda frame, event, argument: events.append(event))
    f(x, 8, block=(1, "a"))
    sys.setprofile(None)
    assert "call" not in events
    assert guardcache.stats(f).hits == 1


def test_context_and_the_compilers_own_guards(compiler):
    state = {"device": 0, "debug": False}

    def build(request):
        debug = CallExprNode(lambda: state["debug"])
        request.guard(GuardNode(ValueMatchGuard(state["debug"]), [debug]))
        return compiler(request)

    f = specialize(build, context=[lambda: state["device"]])(lambda: None)
    results = []
    for state["device"], state["debug"] in [(0, False), (1, False), (1, True), (0, False)]:
        results.append(f())
    assert results == [1, 2, 3, 1]
    assert compiler.keys[0] != compiler.keys[1]
    with pytest.raises(RuntimeError, match="too late"):
        compiler.requests[0].guard(DummyGuardNode())


def test_a_guard_that_rejects_its_own_call_is_warned_of():
    f = specialize(lambda request: request.guard(DummyGuardNode(False)) or int)(lambda: None)
    with pytest.warns(RuntimeWarning, match="not cached"):
        assert f() == 0
    assert guardcache.stats(f).entries == 0


def test_that_warning_names_the_guard():
    def build(request):
        for expected in (3, 4):
            request.guard(GuardNode(ValueMatchGuard(expected), [LocalVarExprNode("n")]))
        return int

    with pytest.warns(RuntimeWarning, match=r"not cached: `n: .*4` \(n: expected 4, got 3\)"):
        specialize(build)(lambda n: None)(3)


def test_max_entries(compiler):
    f = specialize(compiler, params={"n": Const()}, max_entries=2)(lambda n: None)
    assert [f(n) for n in (1, 2, 1, 3, 1, 2)] == [1, 2, 1, 3, 1, 4]
    assert guardcache.stats(f).evictions == 2


@pytest.mark.parametrize(("first", "error"), [(lambda: 1 / 0, ZeroDivisionError), (int, TypeError)])
def test_a_failed_build_leaves_no_entry(first, error):
    attempts = iter([first, lambda: str])
    f = specialize(lambda request: next(attempts)())(lambda x: None)
    with pytest.raises(error):
        f(1)
    assert guardcache.stats(f).entries == 0
    assert f(1) == "1"


@pytest.mark.parametrize("failures", [0, 1])
def test_racing_threads_build_once(failures):
    threads, builds = 6, []
    arrived, all_arrived = set(), threading.Event()

    def arrive():
        arrived.add(threading.get_ident())
        if len(arrived) == threads:
            all_arrived.set()

    def build(request):
        builds.append(all_arrived.wait(10))
        return None if len(builds) <= failures else str

    f = specialize(build, context=[arrive])(lambda x: None)
    with ThreadPoolExecutor(threads) as pool:
        errors = [call.exception() for call in [pool.submit(f, 1) for _ in range(threads)]]
    assert builds == [True] * (1 + failures)
    assert errors.count(None) == threads - failures
    stats = guardcache.stats(f)
    assert (stats.calls, stats.misses) == (threads, 1 + failures)


def test_builds_that_wait_for_each_other_do_not_deadlock():
    both_building, local = threading.Barrier(2), threading.local()

    def build(request):
        if not hasattr(local, "is_nested"):
            local.is_nested = True
            both_building.wait(10)
            (g if request.function is f.__wrapped__ else f)(1)
        return results.append

    f, g, results = specialize(build)(lambda x: 1), specialize(build)(lambda x: 2), []
    threads = [threading.Thread(target=fn, args=(1,), daemon=True) for fn in (f, g)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(10)
    assert results == [1] * 4


def test_a_build_may_call_its_own_function():
    def build(request):
        n = request.classes["n"]
        value = n * factorial(n - 1) if n else 1
        return lambda n: value

    factorial = specialize(build, params={"n": Const()})(lambda n: None)
    assert factorial(5) == 120
    assert guardcache.stats(factorial).entries == 6


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: specialize(echo, params={"y": Const()})(lambda x: 0), ValueError, "'y'.*: x"),
        (lambda: specialize(echo, params={"x": Const}), TypeError, r"write Const\("),
        (lambda: specialize(echo, params={"x": "rank"}), TypeError, "must be an Array"),
        (lambda: specialize(echo, params=["x"]), TypeError, "params must map"),
        (lambda: specialize(echo, context=int), TypeError, "context must be a list"),
        (lambda: specialize(echo, context=[1]), TypeError, r"context\[0\]"),
        (lambda: specialize(echo, on_global_change="warn"), ValueError, "on_global_change"),
        (lambda: specialize(echo, max_entries=0), ValueError, "max_entries"),
        (lambda: specialize(None), TypeError, "build must be callable"),
        (lambda: specialize(echo)(len), TypeError, "Python function"),
        (lambda: Array("some"), ValueError, "shape must be"),
        (lambda: Array(["any", 3]), ValueError, "an axis is"),
        (lambda: Array(align=24), ValueError, "power of two"),
        (lambda: Int(divisible_by=0), ValueError, "divisible_by"),
        (lambda: Int(equals_one=1), TypeError, "equals_one"),
        (lambda: Key("name"), TypeError, "fn must be callable"),
    ],
)
def test_mistakes_are_errors_at_decoration(make, error, message):
    with pytest.raises(error, match=message):
        make()


PRINT_KEY = """
import dataclasses, enum, math, sys
import numpy as np
from guardcache import Const, specialize

NAMES, TABLE, Mode = {"a", "b", "c"}, np.arange(4), enum.Enum("Mode", "A B")
@dataclasses.dataclass(frozen=True)
class Tile:
    size: int
    def area(self): return self.size * self.size * math.pi
def helper(x): return x in {"p", "q", "r"} and np.sum(TABLE) and len(NAMES)

@specialize(lambda request: print(request.key) or print, params={"c": Const()}, context=[str])
def kernel(x, c, tile, fn): return helper(x) + tile.area()

kernel.resolve(np.zeros(3), (frozenset("xyz"), Mode.A, np.float32), Tile(2), helper)
assert "guardcache._executor" not in sys.modules
"""


def test_the_key_is_the_same_in_every_process():
    first, second = (run_python("-c", PRINT_KEY, PYTHONHASHSEED=seed) for seed in "12")
    assert first == second
    assert len(bytes.fromhex(first)) == 32


def test_there_is_no_key_without_a_stable_form(compiler):
    lock = threading.Lock()
    specialize(compiler, params={"x": Identity()})(lambda x: None)(compiler)
    specialize(compiler, context=[lambda: lock])(lambda: None)()
    specialize(compiler)(lambda: lock)()
    assert compiler.keys == [None] * 3


def test_numba_dispatchers_are_followed(compiler, module):
    numba = pytest.importorskip("numba")
    source = module("N = 1\nhelper = numba.njit(lambda: N)\nkernel = lambda: helper()", numba=numba)
    f = specialize(compiler)(source.kernel)
    f()
    source.N = 2
    assert [f(), f()] == [2, 2]
    assert len(set(compiler.keys) - {None}) == 2
