import pickle
import threading

import numpy as np
import pytest

import guardcache
from guardcache import Array, Const, GlobalChangeError, Identity, Ignore, Int, Key, specialize

READERS = {
    "whole": "def kernel(i): return TABLE.sum()",
    "item": "def kernel(i): return TABLE[0]",
    "callee": "def helper(): return TABLE\ndef kernel(i): return helper()",
    "annotation": "def kernel(i):\n    x: TABLE = 1\n    return TABLE",
}


@pytest.mark.parametrize("source", READERS.values(), ids=READERS)
def test_identity_overlooks_the_contents_and_sees_another_object(source, module, compiler):
    kernels = module(source, TABLE=np.zeros(4))
    kernel = specialize(compiler, globals={"TABLE": Identity()})(kernels.kernel)
    assert kernel(0) == 1
    kernels.TABLE[0] = 1
    assert kernel(0) == 1
    kernels.TABLE = kernels.TABLE.copy()
    assert kernel(0) == 2
    assert compiler.keys == [None, None]
    assert compiler.requests[0].key_problem.startswith("TABLE is known only by")


@pytest.mark.parametrize(
    ("spec", "first", "alike", "other"),
    [
        (Array(), np.zeros(4), np.ones(4), np.zeros(5)),
        (Array(shape="rank"), np.zeros(4), np.ones(9), np.zeros(4, "f4")),
        (Int(divisible_by=16), 16, 32, 33),
        (Const(), (1, 2), (1, 2), (1, 2.0)),
        (Key(len), [threading.Lock()], [2], []),
    ],
)
def test_the_class_decides_the_entry_and_the_key(spec, first, alike, other, module, compiler):
    kernels = module(READERS["callee"], TABLE=first)
    kernel = specialize(compiler, globals={"TABLE": spec})(kernels.kernel)
    assert kernel(0) == 1
    kernels.TABLE = alike
    assert kernel(0) == 1
    guardcache.clear(kernel)
    assert kernel(0) == 2
    kernels.TABLE = other
    assert kernel(0) == 3
    assert "TABLE" in str(guardcache.explain(kernel))
    assert None not in compiler.keys
    assert compiler.keys[0] == compiler.keys[1] != compiler.keys[2]


def test_ignore_leaves_out_one_global_alone(module, compiler):
    kernels = module("def kernel(): return LOCK, N", LOCK=threading.Lock(), N=1)
    kernel = specialize(compiler, globals={"LOCK": Ignore()})(kernels.kernel)
    assert kernel() == 1
    kernels.LOCK = threading.Lock()
    assert kernel() == 1
    kernels.N = 2
    assert kernel() == 2
    assert None not in compiler.keys


@pytest.mark.parametrize("spec", [Identity(), Array()])
def test_the_contents_are_never_read(spec, module, compiler):
    endless = np.broadcast_to(0.0, 2**50)
    kernels = module(READERS["callee"], TABLE=endless)
    kernel = specialize(compiler, globals={"TABLE": spec})(kernels.kernel)
    assert [kernel(0), kernel(0)] == [1, 1]


@pytest.mark.parametrize("policy", ["raise", "ignore"])
def test_a_change_of_class_follows_the_policy(policy, module, compiler):
    kernels = module(READERS["whole"], TABLE=np.zeros(4))
    kernel = specialize(compiler, globals={"TABLE": Array()}, on_global_change=policy)(
        kernels.kernel
    )
    assert kernel(0) == 1
    kernels.TABLE = np.ones(4)
    assert kernel(0) == 1
    kernels.TABLE = np.ones(5)
    if policy == "raise":
        with pytest.raises(GlobalChangeError, match="TABLE"):
            kernel(0)
    else:
        assert [kernel(0), kernel(0.5)] == [1, 2]
        guardcache.clear(kernel)
        kernel(0)
        assert compiler.keys[2] not in (None, compiler.keys[0])


@pytest.mark.parametrize(
    "source",
    [
        "from tables import read\ndef kernel(): return read()",
        "from tables import read, TABLE\ndef kernel(): return read(), TABLE",
        "import tables\ndef kernel(): return tables.TABLE[0]",
        "def kernel():\n    import tables\n    return tables.TABLE",
    ],
)
def test_a_global_of_another_module(source, module, compiler):
    tables = module("def read(): return TABLE", "tables", TABLE=np.zeros(4))
    kernel = specialize(compiler, globals={"TABLE": Array()})(module(source).kernel)
    assert kernel() == 1
    tables.TABLE[0] = 1
    assert kernel() == 1
    tables.TABLE = np.zeros(5)
    assert kernel() == 2


@pytest.mark.parametrize("make", [lambda: [1], lambda: 1])
def test_a_namesake_in_another_module_keeps_its_automatic_guard(make, module, compiler):
    other = module("def read(): return N", "other", N=make())
    kernels = module("from other import read\ndef kernel(): return read(), N", N=make())
    kernel = specialize(compiler, globals={"N": Ignore()})(kernels.kernel)
    assert kernel() == 1
    kernels.N = 5
    assert kernel() == 1
    other.N = 5
    assert kernel() == 2


def test_a_closure_variable(compiler):
    size = 16

    def helper():
        return size

    @specialize(compiler, globals={"size": Int(divisible_by=16)})
    def kernel():
        return size, helper()

    assert kernel() == 1
    size = 32
    assert kernel() == 1
    size = 33
    assert kernel() == 2


@pytest.mark.parametrize("spec", [Identity(), Const()])
def test_a_function_under_a_spec_is_still_searched(spec, module, assert_rebuilds):
    kernels = module("def helper(): return N\ndef kernel(): return helper()", N=1)
    assert_rebuilds(kernels, "N = 2", globals={"helper": spec})


def test_a_global_that_does_not_exist_yet(module, assert_rebuilds):
    assert_rebuilds(module("def kernel(): return N"), "N = 2", globals={"N": Int()})


@pytest.mark.parametrize(
    ("specs", "error", "words"),
    [
        (["N"], TypeError, "globals must map names to specs"),
        ({"N": Identity}, TypeError, r"globals\['N'\] is a class"),
        ({"N": "identity"}, TypeError, r"globals\['N'\] must be"),
        ({1: Identity()}, ValueError, "1 is not the name"),
        ({"a.b": Identity()}, ValueError, "'a.b' is not the name"),
        ({"x": Identity()}, ValueError, "'x', which is a parameter"),
    ],
)
def test_a_wrong_declaration(specs, error, words, compiler):
    with pytest.raises(error, match=words):
        specialize(compiler, globals=specs)(lambda x: x)


@pytest.mark.parametrize("policy", ["recompile", "raise", "ignore"])
@pytest.mark.parametrize(
    ("name", "error", "words"),
    [("TABEL", ValueError, "globals names 'TABEL'"), ("TABLE", TypeError, "TABLE must be an int")],
)
def test_what_only_a_call_shows_to_be_wrong(name, error, words, policy, module, compiler):
    kernels = module(READERS["whole"], TABLE=np.zeros(4))
    kernel = specialize(compiler, globals={name: Int()}, on_global_change=policy)(kernels.kernel)
    for _ in range(2):
        with pytest.raises(error, match=words):
            kernel(0)
    assert not compiler.requests


def test_the_specs_travel_with_a_pickle(module):
    cloudpickle = pytest.importorskip("cloudpickle")
    table = np.zeros(4)
    kernel = specialize(lambda r: lambda: r.key_problem, globals={"table": Identity()})(
        lambda: table
    )
    assert "only by its identity" in pickle.loads(cloudpickle.dumps(kernel))()
