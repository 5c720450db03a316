"""What `request.key` changes with, and what `key_problem` says when there is none."""

import collections
import ctypes
import importlib.util
import itertools
import threading

import pytest

from guardcache import Const, Fields, Identity, Key, specialize

SOURCE = """
import functools
{comment}
class Wrapper:
    {doc}
    def __init__(self, fn):
        functools.update_wrapper(self, fn)
    def __call__(self):
        {doc}
        return self.__wrapped__()

@Wrapper
def helper():
    {doc}
    return getattr(functools, "reduce")

def kernel(x):
    {doc}
    {comment}
    class Local:
        {doc}
        size = 1
    def inner():
        {doc}
        return "text", None
    try:
        {comment}
        for i in x:
            if i: continue
            x = helper(), functools
    except ValueError:
        pass
    return x
"""
_numbers = itertools.count()


@pytest.fixture(params=["file", "exec"])
def key_of(request, tmp_path, module, compiler):
    def find(source):
        if request.param == "exec":
            kernels = module(source)
        else:
            (path := tmp_path / f"{next(_numbers)}.py").write_text(source)
            spec = importlib.util.spec_from_file_location("kernels", path)
            spec.loader.exec_module(kernels := module("", __file__=str(path)))
        specialize(compiler)(kernels.kernel)(1)
        assert compiler.requests[-1].key_problem is None
        return compiler.keys[-1]

    return find


def test_docstrings_comments_and_lines_do_not_count(key_of):
    docs = ["", '"text"', '"Other"', '"""Of {0.partial},\n at length."""']
    comments = ["", "# one\n\n# two"]
    sources = [SOURCE.format(doc=doc, comment=comment) for doc in docs for comment in comments]
    assert len({*map(key_of, sources)}) == 1


def test_all_else_counts(key_of):
    source = SOURCE.format(doc='"text"', comment="")
    edits = [
        ("size = 1", "size = 1.0"),
        ("size = 1", "length = 1"),
        ('return "text"', 'return "other"'),
        ("if i:", "if not i:"),
        ("continue", "break"),
        ("ValueError", "KeyError"),
        ("        pass\n    return x", "        return x"),
        ("            x = helper()", "        x = helper()"),
        ('"reduce"', '"partial"'),
        ("def kernel(x)", "def kernel(x, /)"),
        ("def inner", "async def inner"),
    ]
    keys = {key_of(source.replace(*edit)) for edit in edits}
    assert len(keys | {key_of(source)}) == len(edits) + 1


@pytest.mark.parametrize("read", ["helper.__doc__", "[f.__doc__ for f in [helper]]"])
def test_a_docstring_that_the_code_reads_counts(read, key_of):
    source = "def helper():\n    {!r}\ndef kernel(x): return " + read
    assert key_of(source.format("one")) != key_of(source.format("two"))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            "def kernel(x): return LOCK",
            ["LOCK (read at kernels.py:1) is of type lock", "in globals"],
        ),
        ("def f(): return [T]\nT = {'a': (1, LOCK)}\ndef kernel(x): f()", ["T['a'][1] (read at"]),
        ("S = {abs, len}\ndef kernel(x): return S", ["S (read at", "use a tuple"]),
        ("def kernel(x): return eval(x)", ["kernel uses eval()"]),
    ],
)
@pytest.mark.parametrize("policy", ["recompile", "ignore"])
@pytest.mark.filterwarnings("ignore:kernel uses eval")
def test_the_problem_names_a_global(policy, source, words, module, compiler):
    kernels = module(source, LOCK=threading.Lock())
    specialize(compiler, on_global_change=policy)(kernels.kernel)(1)
    (request,) = compiler.requests
    assert request.key is None
    assert all(each in request.key_problem for each in words), request.key_problem


class Opaque:
    pass


@pytest.mark.parametrize(
    ("spec", "value", "words"),
    [
        (Identity(), Opaque(), "x is known only by its identity"),
        (Const(), (1, Opaque()), "x[1] is of type Opaque"),
        (Key(tuple), [1, Opaque()], "tuple(x)[1] is of type Opaque"),
    ],
)
def test_the_problem_names_an_argument(spec, value, words, compiler):
    specialize(compiler, params={"x": spec})(lambda x: x)(value)
    problem = compiler.requests[0].key_problem
    assert problem.startswith(words)
    assert "register_stable_form(Opaque, form)" in problem


def test_the_problem_names_a_function_of_context(compiler):
    def state(opaque=Opaque()):  # noqa: B008
        return 1, opaque

    specialize(compiler, context=[state])(lambda: 0)()
    assert "state()[1] is of type Opaque" in compiler.requests[0].key_problem
    assert "function of context" in compiler.requests[0].key_problem


class Device:
    """It cannot be copied or pickled."""

    def __init__(self, number):
        self.number, self.lock = number, threading.Lock()

    def __eq__(self, other):
        return self.number == other.number


class HashedDevice(Device):
    def __init__(self, number):
        self.number, self.context = number, ctypes.c_void_p(1)

    def __hash__(self):
        return self.number


@pytest.mark.parametrize("cls", [Device, HashedDevice])
@pytest.mark.parametrize("spec", [Key(lambda d: d), Key(lambda d: (1, [d])), Const()])
def test_a_result_that_cannot_be_pickled(spec, cls, compiler):
    kernel, first = specialize(compiler, params={"d": spec})(lambda d: d), cls(0)
    assert [kernel(each) for each in (first, first, cls(0), cls(1), first)] == [1, 1, 1, 2, 1]
    first.number = 5
    assert kernel(first) == 3
    assert compiler.keys == [None] * 3
    assert cls.__name__ in compiler.requests[0].key_problem


def test_a_result_whose_copy_is_not_equal_to_it(compiler):
    class Handle:
        def __init__(self, target):
            self.target = target

        def __eq__(self, other):
            return self.target is other.target

    kernel, first, second = specialize(compiler, params={"x": Key(Handle)})(lambda x: x), [], []
    assert [kernel(first), kernel(second), kernel(first)] == [1, 2, 1]


def vector_class(width, kind):
    class Constant:
        size = width

    class Closure:
        def size(self):
            return width

    class Struct(ctypes.Structure):
        _fields_ = (("items", ctypes.c_int * width),)

    return {"constant": Constant, "closure": Closure, "struct": Struct}[kind]


def key_for(value, spec):
    return specialize(lambda request: lambda x: request, default=spec)(lambda x: 0)(value).key


@pytest.mark.parametrize("kind", ["constant", "closure", "struct"])
@pytest.mark.parametrize("is_instance", [True, False])
def test_the_classes_of_a_factory_have_keys_of_their_own(kind, is_instance):
    classes = [vector_class(width, kind) for width in (2, 3, 2)]
    keys = [key_for(cls(), Fields()) if is_instance else key_for(cls, None) for cls in classes]
    assert None not in keys
    assert keys[0] == keys[2] != keys[1]


def test_named_tuples_of_one_name_have_keys_of_their_own():
    pairs = [collections.namedtuple("Pair", names)(1, 2) for names in ("a b", "b a")]
    assert len({key_for(pair, Key(lambda x: x)) for pair in pairs} - {None}) == 2


class Tile:
    size = 2


def test_the_key_covers_the_constants_of_an_arguments_class(monkeypatch):
    before = key_for(Tile(), Fields())
    monkeypatch.setattr(Tile, "size", 3)
    assert key_for(Tile(), Fields()) not in (before, None)


def test_a_local_class_that_cannot_be_described_has_no_key():
    kernel = specialize(lambda request: lambda x: request, default=Fields())(lambda x: 0)
    request = kernel(type("Opaque", (), {"handle": object()})())
    assert request.key is None
    assert request.key_problem.startswith("x is of the class Opaque, which")
