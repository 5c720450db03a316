"""Each case changes what a function returns, by a route that is easy to overlook."""

import pytest

from guardcache import Const, Int, specialize

LIBRARY = """
import functools
def decorate(function):
    @functools.wraps(function)
    def wrapper(*args): return function(*args)
    return wrapper
class Base:
    scale = 1
    def run(self): return self.scale
    def size(self): return self.width
class Slotted: __slots__ = ("n",)
class Table(dict): pass
class lazy:
    def __init__(self, function): self.function = function
    def __get__(self, instance, owner): return self.function(instance)
"""
PRELUDE = """
import abc, argparse, collections, dataclasses, enum, functools, importlib, threading, types
import weakref, guardcache, library, numpy as np
N = 1
def helper(*args): return N
def same(value): return value
class Own:
    def get(self): return N
    def __call__(self): return N
"""


@pytest.fixture
def kernels(module):
    def make(setup, body):
        module(LIBRARY, "library", __file__="/lib/site-packages/library.py")
        module("__version__ = 1\nN = 1\ndef __getattr__(name): return [N, abs]", "other")
        return module(f"{PRELUDE}\nimport other\n{setup}\ndef kernel(x=0): return {body}")

    return make


@pytest.fixture
def assert_seen(assert_rebuilds):
    def check(kernels, change, *args, **options):
        before = kernels.kernel(*args)
        assert_rebuilds(kernels, change, *args, **options)
        assert kernels.kernel(*args) != before

    return check


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("class C: __call__ = library.decorate(helper)", "C()()"),
        ("class C: __call__ = guardcache.jit(helper)", "C()()"),
        ("class C: __call__ = functools.partialmethod(helper)", "C()()"),
        ("class C(library.Base): width = property(helper)", "C().size()"),
        ("class C(library.Base): width = library.lazy(helper)", "C().size()"),
        ("class C: n = library.lazy(helper)", "C().n"),
        ("class C: n = abc.abstractproperty(helper)", "C().n"),
        ("class C: n = types.DynamicClassAttribute(helper)", "C().n"),
        ("class C(abc.ABC): pass\nD = type('D', (C,), {'get': helper})", "D().get()"),
        ("C = types.new_class('C', exec_body=lambda n: n.update(get=helper))", "C().get()"),
        ("@dataclasses.dataclass\nclass C: n: int = dataclasses.field(default_factory=helper)",
         "C().n"),
        ("class C: n = property(None, lambda self, out: out.append(N))\n"
         "def store(out): C().n = out; return out", "store([])"),
        ("F = library.decorate(Own().get)", "F()"),
        ("F = library.decorate(Own())", "F()"),
        ("F = library.decorate(Own)", "F().get()"),
        ("F = np.frompyfunc(helper, 1, 1)", "F(0)"),
        ("A = np.array([helper])", "A[0]()"),
        ("class Grid(np.ndarray): pass\nA = np.ones(1).view(Grid); A.get = helper", "A.get()"),
        ("R = weakref.ref(helper)", "R()()"),
        ("class C(Own): get = None\nS = super(C, C())", "S.get()"),
        ("class C(Own): get = None\nS = super(C, C)", "S.get(0)"),
        ("library.Base.run = helper; B = library.Base()", "B.run()"),
    ],
)  # fmt: skip
def test_code_is_followed(assert_seen, kernels, setup, body):
    assert_seen(kernels(setup, body), "N = 2")


@pytest.mark.parametrize(
    ("setup", "body", "change"),
    [
        ("class C(Own): pass", "C()()", "C.__call__ = lambda self: 2"),
        ("class C(float): pass", "1.0 + C()", "C.__radd__ = lambda *_: 2"),
        ("class C: __add__ = helper\nclass D(C): pass", "C() + D()", "D.__radd__ = lambda *_: 2"),
        ("class C: __str__ = lambda _: ''", "f'{C()}'", "C.__format__ = lambda *_: '2'"),
        ("Own.n = 1; TEXT = '{0.n}'", "TEXT.format(Own)", "Own.n = 2"),
        ("Own.n = 1\ndef fill(text): return text.format(Own)", "fill('{0.n}')", "Own.n = 2"),
        ("class Failure(Exception): pass\nE = Failure(1)", "str(E)", "E.args = (2,)"),
        ("", "same(Own).__name__", "Own.__name__ = 'Other'"),
        ("", "1 if Own() else 2", "Own.__bool__ = lambda self: False"),
        ("class C:\n def __getattr__(self, name): return 1", "C().n", "C.n = 2"),
        (
            "def get(c):\n try: return c.n\n except AttributeError: return 1",
            "get(Own)",
            "Own.n = 2",
        ),
        ("class C(library.Base): scale = 2", "C().run()", "C.scale = 3"),
        ("class C: n = 1", "C().__getattribute__('n')", "C.n = 2"),
        ("", "same(other).__version__", "other.__version__ = 2"),
        ("", "other.anything", "other.N = 2"),
        ("", "getattr(helper, 'n', 1)", "helper.n = 2"),
        ("helper.n = 1", "vars(helper)['n']", "helper.n = 2"),
        ("F = guardcache.jit(helper); F.n = 1", "F.n", "F.n = 2"),
        ("A = argparse.Namespace(n=1)", "[*vars(A).values()]", "A.n = 2"),
        ("B = library.Base(); B.n = 1", "getattr(B, 'n')", "B.n = 2"),
        ("B = library.Base()", "same(B).scale", "B.scale = 2"),
        ("B = library.Base()", "same(B).scale", "library.Base.scale = 2"),
        ("", "same(library.Base).scale", "library.Base.scale = 2"),
        ("", "getattr(library, 'n', 1)", "library.n = 2"),
        ("S = library.Slotted(); S.n = 1", "same(S).n", "S.n = 2"),
        ("T = library.Table(); T.n = 1", "T.n", "T.n = 2"),
        ("L = threading.local(); L.n = 1", "same(L).n", "L.n = 2"),
        ("class C(threading.local): pass\nL = C(); L.n = 1", "same(L).n", "L.n = 2"),
        ("D = {'n': 1}; V = D.values()", "sum(V)", "D['n'] = 2"),
        ("O = Own(); O.n = 1; R = weakref.ref(O)", "R().n", "O.n = 2"),
        ("Own.n = 1\nclass C(Own): n = 3\nS = super(C, C())", "S.n", "Own.n = 2"),
        (
            "Own.get = lambda o: o.n\nclass C(Own): n = 1\nO = C(); S = super(C, O)",
            "S.get()",
            "O.n = 2",
        ),
        ("class E(enum.Enum): A = 1\nE.A.n = 1", "E(1).n", "E(1).n = 2"),
    ],
)
def test_state_is_guarded(assert_seen, kernels, setup, body, change):
    assert_seen(kernels(setup, body), change)


@pytest.mark.parametrize(
    ("setup", "spec", "body", "change"),
    [
        ("class C(Own): __eq__ = lambda a, b: True\nX = C()", Const(), "x.get()", "N = 2"),
        ("X = types.SimpleNamespace(get=helper)", Const(), "x.get()", "N = 2"),
        ("X = frozenset([helper])", Const(), "[f() for f in x]", "N = 2"),
        ("X = collections.deque([helper])", Const(), "x[0]()", "N = 2"),
        ("X = np.array([helper])", Const(), "x[0]()", "N = 2"),
        ("class C(int): get = helper\nX = C()", Int(), "x.get()", "N = 2"),
        ("class C(list): __slots__ = 'n'\nX = C(); X.n = 'a'", None, "x.n", "X.n = 'b'"),
    ],
)
def test_what_an_argument_brings_is_guarded(assert_seen, kernels, setup, spec, body, change):
    made = kernels(setup, body)
    assert_seen(made, change, made.X, params=spec and {"x": spec})


@pytest.mark.parametrize(
    ("setup", "body"), [("", "importlib.import_module('other').N"), ("run = eval", "run('N')")]
)
def test_reads_that_cannot_be_followed_warn(compiler, kernels, setup, body):
    with pytest.warns(RuntimeWarning, match=r"kernel uses (import_module|eval)\(\)"):
        specialize(compiler)(kernels(setup, body).kernel)()
    assert compiler.keys == [None]


@pytest.mark.parametrize(
    ("setup", "body", "variants"),
    [
        ("@dataclasses.dataclass\nclass C: {}", "C(1, 2).a", ["a: int; b: int", "b: int; a: int"]),
        ("@dataclasses.dataclass({})\nclass C: pass", "C() == C()", ["eq=True", "eq=False"]),
        ("@dataclasses.dataclass(slots=True)\nclass C: n: int = {}", "C().n", [1, 2]),
        ("import typing\nclass C(typing.Protocol): n = {}", "same(C).n", [1, 2]),
        ("import numba\nF = numba.njit('{}()')(lambda: 1.5)", "F()", ["i8", "f8"]),
    ],
)
def test_key_tells_definitions_apart(compiler, kernels, setup, body, variants):
    if "numba" in setup:
        pytest.importorskip("numba")
    for variant in [*variants, variants[0]]:
        specialize(compiler)(kernels(setup.format(variant), body).kernel)()
    first, second, again = compiler.keys
    assert first == again != second
