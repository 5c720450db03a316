import sys
import types

import numpy as np
import pytest

import guardcache
from guardcache import Const, GlobalChangeError, specialize

SETTINGS = """
N = 1
UNREAD = 1
def helper(): return N
"""
PRELUDE = """
import argparse, array, collections, dataclasses, enum, functools, logging, math, types
import fractions, string, numpy as np, guardcache, settings

N = UNREAD = 1
TABLE = {"a": 1, "b": 1}
ITEMS = [1, 2]
ARRAY = np.zeros(3)
ORDERED = collections.OrderedDict(a=1)
OPTIONS = argparse.ArgumentParser()
OPTIONS.n = OPTIONS.unread = 1
SPACE = types.SimpleNamespace(inner=types.SimpleNamespace(n=1), unread=1)
LOG = logging.getLogger("kernels")

def helper(k=1, *, j=1): return N
def other(k=1, *, j=1): return 2
def take_n(owner): return owner.n
def even(n): return odd(n - 1)
def odd(n): return even(n - 1) + N
def make(k):
    def inner(): return k
    return inner
def decorate(fn):
    @functools.wraps(fn)
    def wrapper(): return fn()
    return wrapper

class Base:
    shared = 1
    def inherited(self): return N
class Config(Base):
    def __init__(self): self.n = self.unread = 1
    def method(self): return self.n + self.shared
    def inherited(self): return super().inherited()
    @property
    def twice(self): return 2 * self.n
    @functools.cached_property
    def once(self): return 1
    @staticmethod
    def static(): return N
    @classmethod
    def of_class(cls): return cls.shared
class Slots:
    __slots__ = ("n",)
class Lazy:
    def __getattr__(self, name): return TABLE[name]
class Formatter(string.Formatter):
    def format_field(self, value, spec): return str(N)
class Adder:
    def __call__(self): return N
class Color(enum.Enum):
    RED = 1
    BLUE = 2
    def shade(self): return self.value * N
@dataclasses.dataclass
class Tile:
    n: int = 1

CONFIG, SLOTS, LAZY, ADDER, TILE, COLOR = Config(), Slots(), Lazy(), Adder(), Tile(), Color.RED
SLOTS.n = 1
FORMATTER, HALF = Formatter(), fractions.Fraction(1, 2)
closure, decorated, cached = make(1), decorate(helper), functools.cache(helper)
partial, jitted, bound = functools.partial(helper, 1), guardcache.jit(helper), CONFIG.method
POINT = collections.namedtuple('Point', 'x y')(1, 1)
BUFFER = array.array('i', [1])
FUNCTIONS = {"f": helper}
LOOP = [helper]
LOOP.append(LOOP)
"""

# What the function returns, a change that it can see, and one that it cannot.
CASES = [
    ("N", "N = 2", "N = 1"),
    ("N", "N = 1.0", ""),
    ("N", "del N", ""),
    ("LATER", "LATER = 1", ""),
    ("len(x)", "len = max", "max = min"),
    ("[(lambda: N)() for _ in x]", "N = 2", ""),
    ("helper()", "N = 2", "other = None"),
    ("helper()", "helper = other", ""),
    ("helper()", "helper.__code__ = other.__code__", ""),
    ("helper()", "helper.__defaults__ = (2,)", ""),
    ("helper()", "helper.__kwdefaults__['j'] = 2", ""),
    ("even(x)", "N = 2", ""),
    ("closure()", "closure.__closure__[0].cell_contents = 2", ""),
    ("settings.N", "settings.N = 2", "settings.UNREAD = N = 2"),
    ("settings.LATER", "settings.LATER = 2", "settings.N = 2"),
    ("settings.helper()", "settings.N = 2", "N = 2"),
    ("(s := settings) and s.N", "settings.N = 2", "settings.UNREAD = 2"),
    ("(settings if x else math).N", "settings.N = 2", "settings.UNREAD = 2"),
    ("getattr(settings, x)", "settings.UNREAD = 2", ""),
    ("hasattr(settings, 'LATER')", "settings.LATER = 2", ""),
    ("settings.__dict__[x]", "settings.N = 2", ""),
    ("TABLE['a']", "TABLE['a'] = 2", "TABLE['b'] = 2"),
    ("TABLE[x]", "TABLE['b'] = 2", ""),
    ("TABLE.get('c')", "TABLE['c'] = 2", ""),
    ("ITEMS[0]", "ITEMS[0] = 2", "ITEMS[1] = 3"),
    ("sum(ITEMS)", "ITEMS.append(0)", "ITEMS = [1, 2]"),
    ("ORDERED['a']", "ORDERED['a'] = 2", ""),
    ("ARRAY[1]", "ARRAY[1] = 2", ""),
    ("FUNCTIONS[x]()", "N = 2", ""),
    ("LOOP", "N = 2", ""),
    ("CONFIG.n", "CONFIG.n = 2", "CONFIG.unread = 2"),
    ("CONFIG.shared", "Base.shared = 2", "CONFIG.n = 2"),
    ("CONFIG.shared", "CONFIG.shared = 2", ""),
    ("Config.shared", "Base.shared = 2", "Config.unread = 2"),
    ("CONFIG.method()", "CONFIG.n = 2", ""),
    ("CONFIG.method()", "Config.shared = 2", ""),
    ("CONFIG.method()", "Config.method = Base.inherited", ""),
    ("CONFIG.inherited()", "N = 2", ""),
    ("CONFIG.twice", "CONFIG.n = 2", ""),
    ("Config.static()", "N = 2", ""),
    ("Config.of_class()", "Base.shared = 2", ""),
    ("Config().method()", "Config.__init__ = lambda self: None", ""),
    ("take_n(CONFIG)", "CONFIG.n = 2", ""),
    ("take_n(SLOTS)", "SLOTS.n = 2", ""),
    ("take_n(TILE)", "TILE.n = 2", ""),
    ("(s := settings) and s.LATER", "settings.LATER = 2", "settings.N = 2"),
    ("CONFIG.once", "CONFIG.once = 2", "CONFIG.unread = 2"),
    ("FORMATTER.format('{}', x)", "N = 2", ""),
    ("HALF", "HALF /= 2", ""),
    ("COLOR.shade()", "N = 2", ""),
    ("POINT.x", "POINT = POINT._replace(x=2)", ""),
    ("SLOTS.n", "SLOTS.n = 2", ""),
    ("SPACE.inner.n", "SPACE.inner.n = 2", "SPACE.unread = 2"),
    ("LAZY.a", "TABLE['a'] = 2", "TABLE['b'] = 2"),
    ("ADDER()", "N = 2", ""),
    ("COLOR.value, Color.RED", "COLOR = Color.BLUE", ""),
    ("decorated()", "N = 2", ""),
    ("cached()", "N = 2", "cached()"),
    ("partial()", "N = 2", ""),
    ("jitted()", "N = 2", "jitted()"),
    ("bound()", "CONFIG.n = 2", ""),
    ("np.sum(np.sin(x)), np.float32, np.linalg.norm, math.pi, range", "np = math", ""),
]


@pytest.fixture
def kernels(module):
    def make(body):
        module(SETTINGS, "settings")
        return module(f"{PRELUDE}\ndef kernel(x):\n    {body}")

    return make


@pytest.mark.parametrize(("result", "change", "harmless"), CASES)
def test_exactly_what_is_read_is_guarded(compiler, kernels, result, change, harmless):
    source = kernels(f"return {result}")
    f = specialize(compiler)(source.kernel)
    assert [f(0), f(0)] == [1, 1]
    exec(f"UNREAD = 2\n{harmless}", vars(source))
    assert f(0) == 1
    exec(change, vars(source))
    assert [f(0), f(0)] == [2, 2]
    assert len(set(compiler.keys) - {None}) == 2


@pytest.mark.parametrize(
    ("result", "change"), [("take_n(OPTIONS)", "OPTIONS.n = 2"), ("BUFFER[0]", "BUFFER[0] = 2")]
)
def test_library_objects_are_guarded_but_have_no_stable_form(compiler, kernels, result, change):
    source = kernels(f"return {result}")
    f = specialize(compiler)(source.kernel)
    assert [f(0), f(0)] == [1, 1]
    exec(change, vars(source))
    assert [f(0), f(0)] == [2, 2]
    assert compiler.keys == [None, None]


def test_methods_of_an_argument_are_followed(compiler, kernels):
    source = kernels("return x.inherited()")
    f = specialize(compiler, params={"x": guardcache.Identity()})(source.kernel)
    f(source.CONFIG)
    source.CONFIG.n = 2
    assert f(source.CONFIG) == 1
    source.N = 2
    assert f(source.CONFIG) == 2


@pytest.mark.parametrize("body", ["import settings as s; s.N", "from settings import N"])
def test_imports_in_the_body(compiler, kernels, body):
    source = kernels(body)
    f = specialize(compiler)(source.kernel)
    assert f(0) == 1
    source.settings.UNREAD = 2
    assert f(0) == 1
    source.settings.N = 2
    assert f(0) == 2


def test_the_insides_of_libraries_are_left_alone(compiler, kernels):
    source = kernels("LOG.debug(np.random.rand(), dataclasses.astuple(x))")
    f = specialize(compiler)(source.kernel)
    f(0)
    source.LOG.debug(np.random.rand())
    assert f(0) == 1
    assert len(guardcache.explain(f).entries[0].guards) < 15


@pytest.mark.parametrize("spec", [{}, {"x": Const()}, {"x": guardcache.Identity()}])
@pytest.mark.parametrize("name", ["helper", "cached", "partial", "jitted"])
def test_code_among_the_arguments_is_followed(compiler, kernels, spec, name):
    source = kernels("return x()")
    f = specialize(compiler, params=spec)(source.kernel)
    assert [f(getattr(source, name)), f(source.other)] == [1, 2]
    source.N = 2
    assert [f(getattr(source, name)), f(source.other)] == [3, 2]


def test_a_module_among_the_arguments_is_followed(compiler, kernels):
    source = kernels("return x.N")
    f = specialize(compiler)(source.kernel)
    assert f(source.settings) == 1
    source.settings.N = 2
    assert f(source.settings) == 2


def test_closures_of_one_factory(compiler):
    def make(scale):
        return lambda x: x * scale

    apply = specialize(compiler)(lambda fn: fn(1))
    double, triple = make(2), make(3)
    assert [apply(double), apply(triple), apply(double)] == [1, 2, 1]
    first, second, third = (specialize(compiler)(make(scale)) for scale in (2, 3, 2))
    assert [first(1), second(1), third(1)] == [3, 4, 5]
    assert len(set(compiler.keys) - {None}) == 4
    assert compiler.keys[2] == compiler.keys[4]


def test_a_cell_that_is_filled_later_and_a_function_that_names_itself(compiler):
    @specialize(compiler)
    def f(n):
        return f(n - 1) * scale

    assert [f(1), f(1)] == [1, 1]
    scale = 2
    assert [f(1), f(1)] == [2, 2]


def test_an_earlier_value_finds_its_entry_again_and_the_miss_is_explained(compiler, kernels):
    source = kernels("return settings.N")
    f = specialize(compiler)(source.kernel)
    f(0)
    source.settings.N = 2
    f(0)
    source.settings.N = 1
    assert f(0) == 1
    assert "settings.N: expected 1, got 2 (guard from kernels.py:" in str(guardcache.explain(f))


@pytest.mark.parametrize("body", ["return helper()", "return x()"])
def test_raise(compiler, kernels, body):
    source = kernels(body)
    f = specialize(compiler, on_global_change="raise")(source.kernel)
    assert [f(source.helper), f(1.0)] == [1, 2]
    source.N = 2
    with pytest.raises(GlobalChangeError, match="N: expected 1, got 2"):
        f(source.helper)
    source.N = 1
    assert f(source.helper) == 1
    source.N = 2
    guardcache.clear(f)
    assert f(source.helper) == 3


def test_raise_when_a_callee_has_died(compiler, kernels):
    source = kernels("return other()")
    f = specialize(compiler, on_global_change="raise")(source.kernel)
    f(0)
    source.other = source.helper
    with pytest.raises(GlobalChangeError, match="other"):
        f("another class")


def test_ignore_keeps_the_entry_but_not_the_key(compiler, kernels):
    source = kernels("return N")
    f = specialize(compiler, on_global_change="ignore")(source.kernel)
    f(0)
    source.N = 2
    assert f(0) == 1
    guardcache.clear(f)
    f(0)
    assert compiler.keys[0] != compiler.keys[1]


def test_reads_that_cannot_be_found_are_warned_of(compiler, kernels):
    f = specialize(compiler)(kernels("return globals()[x]").kernel)
    with pytest.warns(RuntimeWarning, match=r"kernel uses globals\(\)") as caught:
        f("N")
    assert caught[0].filename == __file__
    assert compiler.keys == [None]


def test_a_change_during_the_build_leaves_no_entry():
    state = types.SimpleNamespace(n=1)

    def build(request):
        state.n = seen = 2
        return lambda: seen

    f = specialize(build)(lambda: state.n)
    assert f() == 2
    assert guardcache.stats(f).entries == 0


def test_new_code_is_built_anew(compiler):
    f = specialize(compiler)(lambda x: 1)
    f(0)
    f.__wrapped__.__code__ = (lambda y, z: 2).__code__
    assert f(0, 0) == 2
    assert list(compiler.requests[1].arguments) == ["y", "z"]


def test_a_long_chain_of_callees(compiler, module):
    source = module(
        "N = 1\nf0 = lambda: N\n" + "".join(f"f{i + 1} = lambda: f{i}()\n" for i in range(1200))
    )
    f = specialize(compiler)(source.f1200)
    f()
    source.N = 2
    assert [f(), f()] == [2, 2]


def test_a_tensor_that_is_written_to(compiler):
    weights = pytest.importorskip("torch").zeros(3)
    f = specialize(compiler)(lambda: weights.sum())
    assert [f(), f()] == [1, 1]
    weights.add_(1)
    assert f() == 2


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports are new in 3.15")
@pytest.mark.parametrize(
    ("statement", "result"),
    [("import settings", "settings.N"), ("from settings import helper", "helper()")],
)
def test_lazy_imports(compiler, module, statement, result):
    source = module(f"lazy {statement}\nkernel = lambda: {result}")
    settings = module(SETTINGS, "settings")
    f = specialize(compiler)(source.kernel)
    assert [f(), f()] == [1, 1]
    settings.N = 2
    assert f() == 2
