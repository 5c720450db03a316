"""State that a function reaches by a route that its bytecode does not spell out."""

import subprocess
import sys

import numpy as np
import pytest

from guardcache import Key, specialize

PRELUDE = """
import collections, dataclasses, enum, functools, operator, pstats, numpy as np
N = 1
def helper(*args): return N
class Meta(type): m = 1
class Settings(metaclass=Meta): n = 1
class Mode(enum.Enum): FAST = 1; LISTED = [1]
Mode.FAST.n = 1
class Count(int): get = helper
class Name(str): get = helper
class Grid(np.ndarray): get = helper
class Partial: get = functools.partialmethod(helper)
@dataclasses.dataclass
class Box: held: object
@functools.singledispatch
def generic(x): pass
generic.register(int, helper)
read_n, read = operator.attrgetter("n"), getattr
DEFAULTS = collections.defaultdict(int)
BY_FUNCTION = {helper: 1}
PROFILE = pstats.FunctionProfile("1", 0.0, 0.0, 0.0, 0.0, "file", 1)
"""


@pytest.mark.parametrize(
    ("body", "argument", "change"),
    [
        ("x.n", "Mode.FAST", "Mode.FAST.n = 2"),
        ("Mode.FAST.n", "0", "Mode.FAST.n = 2"),
        ("x.value", "Mode.LISTED", "Mode.LISTED.value.append(2)"),
        ("x.get()", "Count(1)", "N = 2"),
        ("x.get()", "Name('a')", "N = 2"),
        ("x.get()", "np.ones(2).view(Grid)", "N = 2"),
        ("x.m", "Settings", "Meta.m = 2"),
        ("Partial().get()", "0", "N = 2"),
        ("generic(x)", "0", "N = 2"),
        ("generic(x)", "0", "generic.register(bool, abs)"),
        ("read_n(Settings)", "0", "Settings.n = 2"),
        ("read(Settings, x)", "'n'", "Settings.n = 2"),
        ("'{0.n}'.format(Settings)", "0", "Settings.n = 2"),
        ("DEFAULTS[x]", "0", "DEFAULTS.default_factory = float"),
        ("x[0]", "DEFAULTS", "DEFAULTS.default_factory = float"),
        ("[f() for f in BY_FUNCTION]", "0", "N = 2"),
        ("[f() for f in x]", "BY_FUNCTION", "N = 2"),
        ("helper(PROFILE)", "0", "PROFILE.line_number = 2"),
    ],
)
def test_change_is_seen(assert_rebuilds, module, body, argument, change):
    kernels = module(f"{PRELUDE}\ndef kernel(x): return {body}")
    assert_rebuilds(kernels, change, eval(argument, vars(kernels)))


@pytest.mark.parametrize("result", ["helper", "(1, [helper])", "{'f': helper}", "Box(helper)"])
@pytest.mark.parametrize("source", ["key", "context"])
def test_code_from_key_or_context_is_followed(assert_rebuilds, compiler, module, source, result):
    kernels = module(f"{PRELUDE}\ndef kernel(x): pass\ndef probe(x=None): return {result}")
    probe = kernels.probe
    options = {"params": {"x": Key(probe)}} if source == "key" else {"context": [probe]}
    assert_rebuilds(kernels, "N = 2", 0, **options)
    assert None not in compiler.keys


def test_key_may_give_a_method_or_an_object_that_holds_itself(assert_rebuilds, compiler, module):
    kernels = module(
        """
        import dataclasses
        N = 1
        @dataclasses.dataclass(eq=False)
        class Ring:
            next: object = None
            def get(self): return N
        def kernel(x): pass
        """
    )
    ring = kernels.Ring()
    ring.next = ring
    assert_rebuilds(kernels, "N = 2", ring, params={"x": Key(lambda x: (x, x.get))})
    assert compiler.keys == [None, None]


@pytest.mark.parametrize(
    ("made", "change"),
    [
        ("torch.ones(4)", "T.data = torch.zeros(4)"),
        ("torch.ones(4)", "T.data[3] = 2"),
        ("torch.ones(4)", "T.numpy()[3] = 2"),
        ("torch.ones(4)", "T.requires_grad_()"),
        ("torch.ones(4)", "T.resize_(1000)"),
        ("torch.ones(4)", "T.untyped_storage().resize_(4)"),
        ("torch.ones(())", "T.data.zero_()"),
        ("torch.ones(0)", "T.data = T.double()"),
        ("torch.ones(4, 6, dtype=torch.bfloat16)[1:, ::2].t()", "T.data[2, 2] = 2"),
        ("torch.ones(4, device='meta')", "T.add_(1)"),
        ("torch.inference_mode()(torch.ones)(4)", "with torch.inference_mode(): T.add_(1)"),
        ("torch.nn.Linear(2, 2)", "T.weight = torch.nn.Parameter(torch.ones(2, 2))"),
        ("paddle.ones([4])", "T.set_value(paddle.zeros([4]))"),
        ("paddle.ones([4])", "T.stop_gradient = False"),
        ("paddle.nn.Linear(2, 2)", "T.bias.set_value(paddle.ones([2]))"),
    ],
)
def test_change_of_a_global_tensor_is_seen(assert_rebuilds, module, made, change):
    name = made.partition(".")[0]
    framework = pytest.importorskip(name)
    kernels = module(f"T = {made}\ndef kernel(): return T", **{name: framework})
    assert_rebuilds(kernels, change)


def test_tensor_without_memory_is_a_class_of_its_own(compiler):
    torch = pytest.importorskip("torch")
    kernel, tensor = specialize(compiler)(lambda x: x), torch.ones(4)
    assert kernel(tensor) == 1
    tensor.untyped_storage().resize_(0)
    assert [kernel(tensor), kernel(torch.ones(4))] == [2, 1]


def test_jax_traits_are_in_the_key_and_unusable_arrays_are_named(compiler):
    jax = pytest.importorskip("jax")
    kernel, weak = specialize(compiler)(lambda x: x), jax.numpy.asarray(1.0)
    assert [kernel(weak), kernel(jax.numpy.float32(1))] == [1, 2]
    assert len({*compiler.keys} - {None}) == 2
    with pytest.raises(TypeError, match=r"x is a JAX array .* is being traced"):
        jax.jit(lambda x: kernel(x))(weak)
    weak.delete()
    with pytest.raises(TypeError, match=r"x is a JAX array .* was deleted"):
        kernel(weak)


def test_records_are_classed_by_dtype(compiler):
    kernel = specialize(compiler)(lambda x: x)
    assert [kernel(np.zeros(1, [("a", code)])[0]) for code in ("f4", "i4", "f4")] == [1, 2, 1]


def keys_for(compiler, module, library, values):
    kernels = module(f"import {library}\nclass Own: pass\ndef kernel(): return VALUE")
    kernel = specialize(compiler)(kernels.kernel)
    for value in values:
        kernels.VALUE = eval(value, vars(kernels))
        kernel()
    return compiler.keys


@pytest.mark.parametrize(
    ("library", "values"),
    [
        ("re", ["re.compile('a')", "re.compile('b')", "re.compile('a', re.I)"]),
        ("datetime", ["datetime.date(2020, 1, 1)", "datetime.date(2020, 1, 2)"]),
        ("numba", ["numba.float32", "numba.float64", "numba.float32[:]", "numba.float32[::1]"]),
    ],
)
def test_immutable_library_values_have_keys(compiler, module, library, values):
    pytest.importorskip(library)
    assert len({*keys_for(compiler, module, library, values)} - {None}) == len(values)


def test_library_values_that_can_change_have_no_key(compiler, module):
    values = ["random.Random(0)", "list[Own]"]
    assert keys_for(compiler, module, "random", values) == [None, None]


def test_key_of_a_numba_type_does_not_depend_on_earlier_types():
    pytest.importorskip("numba")
    script = """if True:
        import sys, numba, guardcache
        earlier = [numba.types.UniTuple(numba.int8, n) for n in range(int(sys.argv[1]))]
        TYPE = numba.types.Array(numba.float32, 7, "F")
        guardcache.specialize(lambda request: lambda: print(request.key))(lambda: TYPE)()
    """
    first, second = (subprocess.check_output([sys.executable, "-c", script, n]) for n in "05")
    assert first == second
    assert len(first.strip()) == 64
