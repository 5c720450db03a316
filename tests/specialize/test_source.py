"""What a compiler that reads the source sees, and the bytecode does not show."""

import importlib.util
import itertools
import sys
import textwrap
import warnings

import pytest

import guardcache
from guardcache import Ignore, specialize

FUTURE = "from __future__ import annotations\n"
MODES = pytest.mark.parametrize("header", ["", FUTURE], ids=["evaluated", "postponed"])
NEEDS_3_12 = pytest.mark.skipif(sys.version_info < (3, 12), reason="type parameters")
PRELUDE = """
import dataclasses, enum, types, typing
from typing import Annotated, Literal, Optional
import numpy as np
ACC, N, a = np.float32, 4, 1
cfg = types.SimpleNamespace(acc="f4", unread=1)
TYPES = {"a": np.float32, "b": np.int8}
ALIAS = Optional["ACC"]
def pick(): return ACC
class Vector:
    def __class_getitem__(cls, size): return (size, N)
@dataclasses.dataclass
class Tile: rows: int
TILE = Tile(1)
"""


@pytest.fixture
def on_disk(tmp_path, monkeypatch):
    """Import source from a file of its own."""
    numbers = itertools.count()

    def load(source, header="", optimize=-1):
        path = tmp_path / f"kernels{next(numbers)}.py"
        path.write_text(header + textwrap.dedent(source))
        made = importlib.util.module_from_spec(importlib.util.spec_from_file_location("k", path))
        monkeypatch.setitem(sys.modules, "k", made)
        with warnings.catch_warnings(action="ignore"):
            code = compile(path.read_text(), path, "exec", optimize=optimize)
        exec(code, vars(made))
        return made

    return load


def edit(kernels, old, new):
    with open(kernels.__file__, "r+") as file:
        text = file.read().replace(old, new)
        file.seek(0)
        file.truncate()
        file.write(text)


@MODES
@pytest.mark.parametrize(
    "definition",
    [
        "def kernel(x): t: ACC = 2.75",
        "def kernel(x): t: ACC",
        "def kernel(x: ACC): pass",
        "def kernel(x, *rest: ACC): pass",
        "def kernel(x) -> 'ACC': pass",
        "def kernel(x, ACC: ACC = 1): pass",
        "def kernel(x): x.total: ACC = 0",
        "def helper(): t: ACC = 0\ndef kernel(x): helper()",
        "class C:\n def m(self) -> ACC: pass\ndef kernel(x): C().m()",
        "def kernel(x):\n def inner(y: 'ACC'): pass",
        "def kernel(x):\n def inner(): t: ACC = 0",
        "def kernel(x):\n t: ACC = [ACC for ACC in x]",
        "@(lambda f: f)\n\n@(lambda f: f)\ndef kernel(x): t: ACC = 0",
        "def kernel(x):\n if False: return ACC",
        "def kernel(x):\n return x\n pick()",
        "kernel = lambda x: x if True else ACC",
        pytest.param("def kernel[T: ACC](x: T): t: T = x", marks=NEEDS_3_12),
    ],
)
def test_a_name_anywhere_in_the_source_is_guarded(
    assert_rebuilds, compiler, on_disk, header, definition
):
    assert_rebuilds(on_disk(PRELUDE + definition, header), "ACC = np.int32", 0)
    assert None not in compiler.keys


@MODES
@pytest.mark.parametrize("definition", ["def kernel(x): t: {} = 0", "def kernel(x: {}): pass"])
@pytest.mark.parametrize(
    ("annotation", "change", "harmless"),
    [
        ("cfg.acc", "cfg.acc = 'i4'", "cfg.unread = 2"),
        ("'cfg.acc'", "cfg.acc = 'i4'", "cfg.unread = 2"),
        ("TYPES['a']", "TYPES['a'] = int", "TYPES['b'] = a = 2"),
        ("list['ACC']", "ACC = int", ""),
        ("""dict[str, "list['ACC']"]""", "ACC = int", ""),
        ("ALIAS", "ACC = int", ""),
        ("Annotated['ACC', 'a']", "ACC = int", "a = 2"),
        ("tuple[Literal['a'], Literal['a', N]]", "N = 8", "a = 2"),
        ("pick()", "ACC = int", ""),
        ("Vector[3]", "N = 8", ""),
        ("Annotated[int, TILE]", "TILE.rows = 2", ""),
        ("'LATER'", "LATER = int", ""),
    ],
)
def test_each_form_of_annotation(
    compiler, on_disk, header, definition, annotation, change, harmless
):
    kernels = on_disk(PRELUDE + definition.format(annotation), header)
    kernel = specialize(compiler)(kernels.kernel)
    assert kernel(0) == 1
    exec(harmless, vars(kernels))
    assert {kernel(0) for _ in range(30)} == {1}
    exec(change, vars(kernels))
    assert [kernel(0), kernel(0)] == [2, 2]
    assert len({*compiler.keys} - {None}) == 2


@pytest.mark.parametrize("use", ["x): t: S = x", "x: list[S]): pass", "x): S(x)"])
@pytest.mark.parametrize(
    ("struct", "change"),
    [
        ("@dataclasses.dataclass\nclass S: a: ACC", "ACC = int"),
        ("class S(typing.NamedTuple): a: cfg.acc", "cfg.acc = int"),
        ("class Base: a: ACC\nclass S(Base): pass", "ACC = int"),
        ("class Inner: a: ACC; up: S\nclass S: a: list[Inner]", "ACC = int"),
        ("class S: T = float; a: T", "S.T = int"),
        ("class S: a: float", "S.__annotations__['a'] = int"),
        ("class S: a: float", "S.__annotations__ = {'a': int}"),
    ],
)
def test_the_fields_of_a_struct(assert_rebuilds, compiler, on_disk, struct, change, use):
    assert_rebuilds(on_disk(f"{PRELUDE}{struct}\ndef kernel({use}", FUTURE), change, 0)
    assert None not in compiler.keys


@MODES
@pytest.mark.parametrize(
    ("body", "change"),
    [
        ("t: H.__acc = 0", "H._H__acc = int"),
        ("t: __acc = 0", "_H__acc = int"),
        ("h = H; t: h.__acc = 0", "H._H__acc = int"),
        ("class _In: t: '__acc'", "_In__acc = int"),
    ],
)
def test_a_private_name(assert_rebuilds, on_disk, header, body, change):
    source = f"class H:\n __acc = float\n def kernel(x):\n  {body}\nkernel = H.kernel"
    assert_rebuilds(on_disk(source, header), change, 0)


def test_an_assertion_that_optimizing_drops(assert_rebuilds, on_disk):
    assert_rebuilds(on_disk("N = 1\ndef kernel(x): assert x < N", optimize=1), "N = 2", 0)


def test_a_local_variable_hides_a_global(compiler, on_disk):
    kernels = on_disk("T = U = 1\ndef kernel(T):\n U = T\n t: T[U] = 0")
    kernel = specialize(compiler)(kernels.kernel)
    kernel(0)
    kernels.T = kernels.U = 2
    assert kernel(0) == 1


@pytest.mark.parametrize(
    "change",
    [
        "helper.__annotations__['x'] = float",
        "kernel.__annotations__['return'] = float",
        "kernel.__annotations__ = {'x': 'f4'}",
        "del kernel.__annotations__",
        "ACC = float",
        "SHAPE.append(2)",
    ],
)
def test_annotations_without_source(assert_rebuilds, module, change):
    source = "ACC, SHAPE = int, [1]\ndef helper(x: int): pass\n"
    assert_rebuilds(module(source + "def kernel(x: SHAPE) -> list['ACC']: helper(x)"), change, 0)


@MODES
@pytest.mark.parametrize(
    "template",
    [
        "def kernel(x): t: {} = 0",
        "def kernel(x):\n if False: x = '{}'",
        "class Point: x: {}\ndef kernel(x: Point): pass",
        "class Number: kind = {}\ndef kernel(x): t: Number = 0",
        "import typing\nT = typing.TypeVar('T', bound={})\ndef kernel(x: T): pass",
        "def make(acc):\n def f(x: acc): pass\n return specialize(build)(f)\nf = make({})",
        "def make(acc):\n @specialize(build)\n def f(x): t: 'acc' = 0\n return f\nf = make({})",
        pytest.param("type Acc = {}\ndef kernel(x: Acc): pass", marks=NEEDS_3_12),
    ],
)
def test_keys_differ_with_the_annotation_alone(compiler, module, on_disk, header, template):
    module("", "tools", specialize=specialize, build=compiler)
    for name, gap in [("int", ""), ("float", ""), ("int", "\n\n")]:
        kernels = on_disk(f"from tools import *\n{gap}{template.format(name)}", header)
        (getattr(kernels, "f", None) or specialize(compiler)(kernels.kernel))(0)
    first, second, third = compiler.keys
    assert None not in compiler.keys
    assert first == third != second


def test_no_key_if_an_annotation_names_a_variable_that_is_gone(compiler, on_disk):
    kernels = on_disk("def make(acc):\n def kernel(x): t: 'acc' = 0\n return kernel")
    specialize(compiler)(kernels.make(int))(0)
    assert compiler.keys == [None]


def test_a_cell_that_only_an_annotation_reads(assert_rebuilds, on_disk):
    kernels = on_disk(
        """
        def make(acc):
            def kernel(x):
                t: list["acc"] = 0
                if False: acc
            return kernel
        kernel = make(int)
        """
    )
    assert_rebuilds(kernels, "kernel.__closure__[0].cell_contents = float", 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("header", ["", FUTURE])
def test_ordinary_hints_cost_nothing(compiler, on_disk, header):
    source = r"""
        import collections.abc as abc, enum, threading, typing as t
        import numpy as np, numpy.typing as npt
        if t.TYPE_CHECKING:
            import pandas
        PATTERN = "\d"
        T, P, Id = t.TypeVar("T"), t.ParamSpec("P"), t.NewType("Id", int)
        class Mode(enum.Enum): FAST = 1
        class Sized(t.Protocol): size: int
        class Options(t.TypedDict): depth: "Options"
        class Model(t.Generic[T]):
            lock, made = threading.Lock(), 0
            def __init__(self): eval("1")
        def kernel(
            a: np.ndarray, b: npt.ArrayLike, c: npt.NDArray[np.float32] | None, d: Model[int],
            e: "pandas.DataFrame", f: abc.Callable[P, T], g: t.Literal[Mode.FAST, "x"], h: Id,
            i: t.Annotated[Sized, "in metres"], j: "np.object", k: "not Python at all",
        ) -> tuple[Options, ...]:
            local: t.Optional[Model] = None
            other: pandas.Series[t.Any] = None
        """
    for _ in range(2):
        kernels = on_disk(source, header)
        kernel = specialize(compiler, on_global_change="raise")(kernels.kernel)
        first = kernel(*range(11))
        kernels.Model.made += 1
        assert kernel(*range(11)) == first
    assert compiler.keys[0] == compiler.keys[1] is not None


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from 3.14 on")
def test_lazy_annotations_that_cannot_be_evaluated(assert_rebuilds, compiler, module):
    kernels = module(
        """
        def make(acc):
            def kernel(x: acc) -> Missing: pass
            return kernel
        kernel = make(int)
        """
    )
    assert_rebuilds(kernels, "kernel.__annotate__.__closure__[0].cell_contents = float", 0)
    assert None not in compiler.keys


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports are new in 3.15")
def test_a_lazy_import_that_only_a_type_checker_needs(assert_rebuilds, on_disk):
    kernels = on_disk("lazy import not_there\nN = 1\ndef kernel(x: not_there.Type): t: N = 0")
    assert_rebuilds(kernels, "N = 2", 0)


def test_an_edit_reaches_the_key_of_the_next_build(compiler, on_disk):
    kernels = on_disk("A = B = 1\ndef kernel(x): t: A = 0")
    kernel = specialize(compiler, max_entries=1)(kernels.kernel)
    kernel("one")
    edit(kernels, "t: A", "total: B")
    assert [kernel("one"), kernel("two"), kernel("one")] == [1, 2, 3]
    assert len(set(compiler.keys)) == 3
    kernels.B = 2
    assert kernel("one") == 4


@pytest.mark.parametrize("new", ["\n\n\ndef kernel", "def other", "def ("])
def test_an_edit_after_decorating_loses_no_guard(compiler, on_disk, new):
    kernels = on_disk("A = 1\ndef kernel(x): t: A = 0")
    kernel = specialize(compiler)(kernels.kernel)
    edit(kernels, "def kernel", new)
    assert [kernel(0), kernel(0)] == [1, 1]
    kernels.A = 2
    assert kernel(0) == 2


def test_a_very_long_expression(assert_rebuilds, on_disk):
    kernels = on_disk(f"N = 1\ndef kernel(x): t: N = {' + '.join('x' * 600)}")
    assert_rebuilds(kernels, "N = 2", 0, params={"x": Ignore()})


def test_the_miss_names_the_line_of_the_annotation(compiler, on_disk):
    kernels = on_disk("N = 1\ndef kernel(x):\n t: N = 0")
    kernel = specialize(compiler)(kernels.kernel)
    kernel(0)
    kernels.N = 2
    kernel(0)
    assert f"N: expected 1, got 2 (guard from {kernels.__file__}:3)" in str(
        guardcache.explain(kernel).misses[-1]
    )
