"""A kernel's own package is searched, wherever it is installed and whatever wraps it."""

import importlib
import sys

import pytest

import guardcache
from guardcache import specialize

FILES = {
    "site-packages/zoo/__init__.py": "",
    "site-packages/zoo/helpers.py": "GAIN = 2\ndef gain(): return GAIN",
    "site-packages/zoo/kernels.py": """
from zoo.helpers import gain
def scale(x): return x * gain()
class Scale:
    def __call__(self, x): return x * gain()
    def method(self, x): return x * gain()
""",
    "site-packages/language.py": """
import functools
def wrapped(f):
    @functools.wraps(f)
    def forward(*args): return f(*args)
    return forward
def marked(f): return functools.wraps(f)(lambda *args: None)
def closed(f): return lambda x: f(x)
def defaulted(f): return lambda x, f=f: f(x)
def keyword(f): return lambda x, *, f=f: f(x)
def listed(f, stages=None):
    stages = {"main": [f]}
    return lambda x: [stage(x) for stage in stages["main"]]
class Launcher:
    __slots__ = ("f",)
    def __init__(self, f): self.f = f
    def __call__(self, x): return self.f(x)
class Program:
    def __init__(self, f): self.body = f
    def entry(self): return lambda x: self.body(x)
""",
    "site-packages/zoo/vast.py": "f0 = lambda: 1\n"
    + "".join(f"f{i + 1} = lambda: f{i}()\n" for i in range(300)),
    "site-packages/layers.py": "def timed(f): return lambda *args: f(*args)",
    "site-packages/space/installed.py": "GAIN = 2\ndef scale(x): return x * GAIN",
    "project/space/local.py": "GAIN = 2\ndef scale(x): return x * GAIN",
}


@pytest.fixture
def names(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "project")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    found = {}
    exec(
        "import functools, layers, space.installed, space.local, zoo.helpers\n"
        "from language import *\nfrom zoo.kernels import *",
        found,
    )
    yield found
    for name in [*sys.modules]:
        if name.partition(".")[0] in ("zoo", "language", "layers", "space"):
            del sys.modules[name]
    importlib.invalidate_caches()


def assert_guarded(compiler, kernel, module):
    assert [kernel(1), kernel(1)] == [1, 1]
    module.GAIN = 3
    assert [kernel(1), kernel(1)] == [2, 2]
    assert len({*compiler.keys} - {None}) == 2


@pytest.mark.parametrize(
    "wrapper",
    [
        *[f"{name}(scale)" for name in ("wrapped", "marked", "closed", "defaulted", "keyword")],
        "listed(scale)",
        "wrapped(wrapped(closed(scale)))",
        "closed(layers.timed(scale))",
        "wrapped(functools.cache(scale))",
        "closed(functools.partial(scale))",
        "wrapped(Scale())",
        "closed(Scale().method)",
        "closed(Launcher(scale))",
        "Program(scale).entry()",
        "(lambda f: lambda x: f(x))(scale)",
        "lambda *args: scale(*args)",
        "lambda x, **options: zoo.kernels.scale(x, **options)",
        "closed(lambda *args: Scale.method(None, *args))",
        "(lambda held: lambda *args: held.scale(*args))(zoo.kernels)",
    ],
)
def test_a_wrapper_keeps_the_guards_of_its_kernel(compiler, names, wrapper):
    assert_guarded(compiler, specialize(compiler)(eval(wrapper, names)), names["zoo"].helpers)


@pytest.mark.parametrize("part", ["installed", "local"])
def test_a_kernel_in_a_namespace_package(compiler, names, part):
    module = getattr(names["space"], part)
    assert_guarded(compiler, specialize(compiler)(names["wrapped"](module.scale)), module)


def test_the_local_part_of_a_namespace_package_is_no_library(compiler, names):
    kernel = specialize(compiler)(eval("lambda x: space.local.scale(x)", names))
    assert_guarded(compiler, kernel, names["space"].local)


def test_a_package_that_was_met_before_its_kernel(compiler, names):
    names["inner"] = guardcache.jit(names["wrapped"](names["scale"]))
    kernel = specialize(compiler)(eval("lambda x: gain() + inner(x)", names))
    assert_guarded(compiler, kernel, names["zoo"].helpers)


@pytest.mark.parametrize("caller", ["lambda x: scale(x)", "lambda *xs: scale(max(*xs))"])
def test_a_package_that_is_only_called_stays_a_library(compiler, names, caller):
    kernel = specialize(compiler)(names["wrapped"](eval(caller, names)))
    kernel(1)
    names["zoo"].helpers.GAIN = 3
    assert kernel(1) == 1


def test_a_package_that_is_too_large_to_search_is_warned_of(compiler, names):
    kernel = specialize(compiler)(names["wrapped"](importlib.import_module("zoo.vast").f300))
    with pytest.warns(RuntimeWarning, match="the package zoo cannot be searched"):
        assert [kernel(), kernel()] == [1, 1]
    assert compiler.keys == [None]


def test_a_kernel_that_computes_with_what_it_holds_is_no_wrapper(compiler, names):
    scale = names["scale"]
    kernel = specialize(compiler)(lambda x: scale(x) + 1)
    kernel(1)
    names["zoo"].helpers.GAIN = 3
    assert kernel(1) == 1


def test_tools_in_a_closure_stay_libraries(compiler):
    from copy import deepcopy

    from numpy import isclose

    kernel = specialize(compiler)(lambda x: isclose(deepcopy(x), 1))
    kernel(1)
    assert compiler.keys != [None]
    assert len(guardcache.explain(kernel).entries[0].guards) < 10
