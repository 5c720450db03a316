"""Objects of pybind11, nanobind, Cython and C, whose state is in no `__dict__`."""

import dataclasses
import datetime
import decimal

import numpy as np
import pytest

import guardcache
from guardcache import Const, Identity, Key, specialize

PACKAGES = {
    "torch": "torch",
    "c10d": "torch.distributed",
    "paddle": "paddle",
    "xla": "jaxlib.xla_client",
    "jax": "jax",
    "numba": "numba",
}


@dataclasses.dataclass
class Box:
    held: object


def evaluate(text):
    first = text.partition(".")[0]
    names = {"np": np, "datetime": datetime}
    names[first] = names.get(first) or pytest.importorskip(PACKAGES.get(first, first))
    return eval(text, names), names


def by_route(route, compiler, value):
    """A call without arguments whose kernel depends on `value`."""
    if route == "global":
        return specialize(compiler)(eval("lambda: print(value)", {"value": value}))
    if route == "context":
        return specialize(compiler, context=[lambda: (1, value)])(lambda: None)
    spec, argument = {
        "const": (Const(), value),
        "nested": (Const(), [Box(value)]),
        "key": (Key(lambda box: box.held), Box(value)),
    }[route]
    kernel = specialize(compiler, params={"x": spec})(lambda x: None)
    return lambda: kernel(argument)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("route", ["global", "const", "nested", "key", "context"])
@pytest.mark.parametrize(
    ("made", "change"),
    [
        ("c10d.BroadcastOptions()", "x.rootRank = 3"),
        ("c10d.BroadcastOptions()", "x.timeout = datetime.timedelta(1)"),
        ("c10d.AllreduceOptions()", "x.reduceOp = c10d.ReduceOp.MAX"),
        ("c10d.ReduceOp(c10d.ReduceOp.SUM)", "x.op = c10d.ReduceOp.MAX"),
        ("torch.Generator()", "x.manual_seed(3)"),
        ("paddle.static.BuildStrategy()", "x.trainers_endpoints = ['a']"),
        ("xla.CompileOptions()", "x.num_replicas = 3"),
        ("xla.CompileOptions()", "x.executable_build_options.use_spmd_partitioning = True"),
        ("xla.OpSharding()", "x.tile_assignment_devices = [0]"),
        ("np.random.SeedSequence(1)", "x.spawn(1)"),
        ("np.random.default_rng(1)", "x.random()"),
        ("decimal.Context()", "x.prec = 5"),
        ("torch.zeros(2).untyped_storage()", "x.fill_(7)"),
        ("itertools.count()", "next(x)"),
        ("ctypes.pointer(ctypes.c_int(1))", "x[0] = 2"),
        ("ctypes.pointer(ctypes.pointer(ctypes.c_int(1)))", "x[0][0] = 2"),
        ("hashlib.sha256()", "x.update(b'a')"),
        ("hashlib.blake2b()", "x.update(b'a')"),
        ("hashlib.shake_128()", "x.update(b'a')"),
        ("torch.Generator().initial_seed", "x.__self__.manual_seed(3)"),
        ("xla.CompileOptions().SerializeAsString", "x.__self__.num_replicas = 3"),
    ],
)
def test_a_change_is_seen(compiler, route, made, change):
    value, names = evaluate(made)
    call = by_route(route, compiler, value)
    assert {call() for _ in range(5)} == {1}
    exec(change, {**names, "x": value})
    assert [call(), call()] == [2, 2]
    first, second = compiler.keys
    assert first is None or first != second


@pytest.mark.parametrize("route", ["global", "const", "context"])
@pytest.mark.parametrize(
    "made",
    [
        "threading.Lock()",
        "re.compile('a')",
        "logging.getLogger('a')",
        "sys.stdout",
        "random.random",
        "re.compile('a').match",
        "numba.float32",
        "torch.float16",
        "torch._C.DispatchKey.CPU",
        "torch._C._get_tracing_state",
        "paddle.base.core.VarDesc.VarType.FP32",
        "jax.devices()[0]",
        "jax.tree.structure([1])",
    ],
)
def test_what_does_not_change_keeps_hitting(compiler, route, made):
    call = by_route(route, compiler, evaluate(made)[0])
    assert {call() for _ in range(5)} == {1}


@pytest.mark.parametrize("route", ["global", "const", "key", "context"])
def test_an_object_that_shows_nothing_is_refused(compiler, route):
    unit = evaluate("torch._C.CompilationUnit()")[0]
    error = ValueError if route == "global" else TypeError
    with pytest.raises(error, match=r"CompilationUnit, .* none of its state.* Key\(fn\)"):
        by_route(route, compiler, unit)()
    assert specialize(compiler, params={"x": Identity()})(lambda x: None)(unit) == 1


@pytest.mark.parametrize("route", ["const", "key", "context"])
@pytest.mark.parametrize(
    "made",
    ["random.Random()", "io.StringIO()", "itertools.cycle('ab')", "re.finditer('a', 'a')"],
)
def test_hidden_state_of_the_standard_library_is_no_class(compiler, route, made):
    with pytest.raises(TypeError, match=r"none of its state.* Key\(fn\)"):
        by_route(route, compiler, evaluate(made)[0])()


def test_const_sees_the_attributes_of_a_librarys_object(compiler):
    jobs = evaluate("queue.Queue()")[0]
    call = by_route("const", compiler, jobs)
    assert [call(), call()] == [1, 1]
    jobs.put(1)
    assert [call(), call()] == [2, 2]


def test_an_object_that_is_unsafe_to_look_at_is_refused(compiler):
    with pytest.raises(ValueError, match="none of its state"):
        by_route("global", compiler, evaluate("paddle.base.core.DenseTensor()")[0])()


def test_a_field_of_a_field(compiler):
    options = evaluate("xla.CompileOptions()")[0]
    kernel = specialize(compiler)(lambda: options.executable_build_options.num_replicas)
    assert [kernel(), kernel()] == [1, 1]
    options.executable_build_options.num_replicas = 2
    assert [kernel(), kernel()] == [2, 2]


def test_a_subclass_in_python(compiler):
    class Options(evaluate("c10d.BroadcastOptions")[0]):
        def rank(self):
            return self.rootRank

    options = Options()
    kernel = specialize(compiler)(lambda: options.rank())
    assert kernel() == 1
    options.rootRank = 2
    assert kernel() == 2
    assert compiler.keys == [None, None]


def test_const_is_a_class_whatever_is_said_of_globals(compiler):
    context = decimal.Context(prec=3)
    kernel = specialize(compiler, params={"x": Const()}, on_global_change="ignore")(lambda x: None)
    kernel(context)
    context.prec = 4
    assert kernel(context) == 2
    assert "prec']: expected 3, got 4" in str(guardcache.explain(kernel).misses[-1])
    context.prec = 3
    assert kernel(context) == 1
