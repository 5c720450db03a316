"""Both sides of each limit in docs/limits.md, and that the page has the code's numbers."""

import pickle
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import guardcache
from guardcache import Const, Frame, GuardTree, explain, jit, stats
from guardcache._executor.state import budget, graph_builder
from guardcache.exprs import (
    BinaryExprNode,
    CallExprNode,
    ConstantExprNode,
    ItemExprNode,
    LocalVarExprNode,
    UnaryExprNode,
)
from guardcache.guards import (
    DummyGuardNode,
    ExprGuardNode,
    GuardGroup,
    GuardNode,
    LambdaGuard,
    NumPyArrayShapeMatchGuard,
    NumPyDtypeMatchGuard,
    TypeMatchGuard,
    ValueMatchGuard,
)
from guardcache.saved import _archive
from guardcache.sir import FunctionalizationError, functionalize
from guardcache.sir._functional import memory
from tests.conftest import assert_same

ROOT = Path(__file__).parents[2]
X = np.ones(3)
x = LocalVarExprNode("x")


def nest(depth, wrap=lambda inner: [inner], core=1):
    for _ in range(depth):
        core = wrap(core)
    return core


def doubled(depth):
    """So many tuples, which as a tree have `2 ** (depth + 1) - 1` parts."""
    return nest(depth, lambda inner: (inner, inner))


def ring():
    items = []
    items.append(items)
    return items


def million_parts(extra=0):
    return [[1] * 999] * 999 + [1] * (999 + extra)


def function_with(*lines, parameters="x", **names):
    names |= {"np": np, "__name__": __name__}
    exec("\n    ".join([f"def function({parameters}):", *lines]), names)
    return names["function"]


# The building blocks


@pytest.mark.parametrize(
    ("grow", "most", "limit"),
    [
        (lambda e: UnaryExprNode(e, "+"), 499, "more than 500 deep"),
        (lambda e: BinaryExprNode(e, e, "*"), 15, "more than 100000 nodes"),
    ],
)
def test_expressions(grow, most, limit):
    expr, frame = nest(most, grow, x), Frame({"x": 1})
    tree = GuardTree([[ExprGuardNode(expr)]])
    assert (expr.eval(frame), tree.lookup(frame), tree.stringify()) == (1, 0, f"{expr} -> 0")
    with pytest.raises(ValueError, match=limit):
        grow(expr)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {0: v}, lambda v: frozenset([v])])
def test_depth_of_a_snapshot(wrap):
    cache = guardcache.CodeCache(max_entries=1)
    cache.insert([GuardNode(ValueMatchGuard(nest(100, wrap)), [x])], "hit")
    assert cache.lookup(Frame({"x": nest(100, wrap)})) == "hit"
    assert cache.lookup(Frame({"x": nest(100, wrap, 2)})) is None
    cache.insert([DummyGuardNode()], None)  # an eviction takes the chain's fingerprint
    assert stats(cache).evictions == 1
    with pytest.raises(ValueError, match="nested more than 100 deep"):
        ValueMatchGuard(nest(101, wrap))


def test_size_of_a_snapshot():
    assert ValueMatchGuard(million_parts()).check(million_parts())
    for value in (million_parts(extra=1), doubled(60)):
        with pytest.raises(ValueError, match="more than 1000000 parts"):
            ValueMatchGuard(value)
    with pytest.raises(ValueError, match="contains itself"):
        ValueMatchGuard(ring())


def test_a_shared_part_matches_equal_parts_that_are_not_shared():
    row = [1, {2.0}]
    guard = ValueMatchGuard([row, row])
    assert guard == ValueMatchGuard([[1, {2.0}], [1, {2.0}]])
    assert guard.check([[1, {2.0}], [1, {2.0}]])
    assert not guard.check([row, [1, {3.0}]])


def doubled_dtype(depth):
    return nest(depth, lambda inner: np.dtype([("a", inner), ("b", inner)]), np.dtype([]))


def test_fields_of_a_dtype():
    def deep(depth):
        return nest(depth, lambda inner: np.dtype([("a", inner, 1)]), np.dtype("u1"))

    assert ValueMatchGuard(deep(50)).check(deep(50))
    for dtype, limit in [(deep(51), "more than 50 deep"), (doubled_dtype(60), "1000000 parts")]:
        for guard in (ValueMatchGuard, NumPyDtypeMatchGuard):
            with pytest.raises(ValueError, match=f"a dtype .*{limit}"):
                guard(dtype)


def test_jit_on_an_array_of_a_huge_dtype():
    wrapper = jit(lambda array: len(array))
    assert wrapper(np.empty(2, doubled_dtype(21))) == 2
    assert "a dtype contains itself or has more than" in explain(wrapper).breaks[0].reason


def test_a_miss_on_a_huge_dtype_is_explained_briefly():
    cache = guardcache.CodeCache()
    cache.insert([GuardNode(ValueMatchGuard(np.dtype("u1")), [x])], "hit")
    assert cache.lookup(Frame({"x": doubled_dtype(60)})) is None
    assert explain(cache).misses[-1].actual == "<structured dtype of 0 bytes>"


def test_axes():
    assert NumPyArrayShapeMatchGuard([1] * 64).check(np.ones([1] * 64))
    with pytest.raises(ValueError, match="64"):
        NumPyArrayShapeMatchGuard([1] * 65)


@pytest.mark.parametrize(
    "make", [ring, lambda: nest(5000), lambda: doubled(60), lambda: range(1 << 20_000)]
)
def test_a_miss_on_any_value_is_explained_briefly(make):
    cache = guardcache.CodeCache()
    for expected in ([1], [2]):
        cache.insert([GuardNode(ValueMatchGuard(expected), [x])], None)
    cache.lookup(Frame({"x": make()}))
    assert 0 < len(explain(cache).misses[-1].actual) <= 80


def test_chains_links_and_groups_have_no_limit():
    count = 5000
    items = [ItemExprNode(x, ConstantExprNode(n)) for n in range(count)]
    tree = GuardTree([[GuardNode(ValueMatchGuard(0), [item]) for item in items]])
    frame = Frame({"x": [0] * count})
    assert tree.lookup(frame) == tree.guard_nodes[0].lookup(frame) == 0
    assert tree.lookup(Frame({"x": [0] * (count - 1)})) is None

    last = DummyGuardNode(False)
    choices = nest(count, lambda node: DummyGuardNode(next_guard_nodes=[node, node]), last)
    assert choices.lookup(frame) is None
    assert max(map(len, choices.stringify().splitlines())) < 250

    group = nest(count, lambda guard: GuardGroup([guard, guard]), TypeMatchGuard(int))
    assert (group.check(1), group.check("1")) == (True, False)


def test_guards_and_expressions_that_call_themselves():
    values = {}
    frame, cache = Frame(values), guardcache.CodeCache()
    values["x"], values["cache"] = frame, cache
    cache.insert([GuardNode(LambdaGuard(cache.lookup), [x])], None)
    other = guardcache.CodeCache()
    other.insert([ExprGuardNode(CallExprNode(other.lookup, x))], None)
    for each in (cache, other):
        with pytest.raises(RecursionError):
            each.lookup(frame)


# specialize


def check_specialized(function, *args, **options):
    wrapper = guardcache.specialize(lambda request: lambda *_: "built", **options)(function)
    assert [wrapper(*args), wrapper(*args)] == ["built", "built"]
    assert stats(wrapper).hits == 1


@pytest.mark.parametrize("params", [{}, {"x": Const()}])
def test_arguments_of_specialize(params):
    check_specialized(lambda x: x, nest(100), params=params)
    check_specialized(lambda x: x, doubled(8), params=params)
    for value, limit in [
        (nest(101), "nested more than 100 deep"),
        (ring(), "contains itself"),
        (doubled(60), "more than 1000000 parts"),
        (million_parts(extra=1), "more than 1000000 parts"),
    ]:
        with pytest.raises(ValueError, match=f"^x .*{limit}"):
            check_specialized(lambda x: x, value, params=params)


def test_globals_of_specialize():
    def reading(value):
        return function_with("return table", parameters="", table=value)

    def linked(length):
        return nest(length, lambda rest: SimpleNamespace(next=rest))

    check_specialized(reading(linked(490)))
    check_specialized(reading(ring()))
    for value, limit in [
        (linked(510), "more than 500 deep"),
        (nest(8, lambda row: [row] * 100), "more than 1000000 parts"),
    ]:
        with pytest.raises(ValueError, match=f"table .*{limit}.*on_global_change"):
            check_specialized(reading(value))
        check_specialized(reading(value), on_global_change="ignore")


def test_wrappers_in_a_ring(monkeypatch):
    monkeypatch.setattr(pickle.whichmodule, "__wrapped__", re.escape, raising=False)
    monkeypatch.setattr(re.escape, "__wrapped__", pickle.whichmodule, raising=False)
    check_specialized(function_with("return escape", parameters="", escape=re.escape))


# jit


def check_captured(function, *args, **options):
    wrapper = jit(function, **options)
    for _ in range(2):
        assert_same(wrapper(*args), function(*args))
    counts = stats(wrapper)
    assert (counts.graphs, counts.breaks, counts.hits) == (1, 0, 1)
    return wrapper


def check_given_up(limit, function, *args, **options):
    wrapper = jit(function, **options)
    assert_same(wrapper(*args), function(*args))
    assert limit in explain(wrapper).breaks[0].reason


def recursive(x, n):
    return x + 1 if n == 1 else recursive(x, n - 1)


def test_inlining():
    check_captured(recursive, X, 48)
    check_given_up("inline: over 48", recursive, X, 49)


def test_statements(monkeypatch):
    monkeypatch.setattr(graph_builder, "MAX_STATEMENTS", 50)
    check_captured(function_with(*["x = x + 1"] * 50, "return x"), X)
    check_given_up("over 50", function_with(*["x = x + 1"] * 51, "return x"), X)


def test_steps(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 2000)
    count_down = function_with("while n: n -= 1", "return x + 1", parameters="x, n")
    check_captured(count_down, X, 100, control_flow=False)
    check_given_up("over 2000", count_down, X, 1000, control_flow=False)


def test_unrolled_loops():
    def repeated(count, body):
        return function_with(f"for _ in range({count}): {body}", "return x + 1")

    check_captured(repeated(900, "x = x + 1"), X, control_flow=False)
    check_given_up("over 1000 statements", repeated(1100, "x = x + 1"), X, control_flow=False)
    check_captured(repeated(7500, "break"), X, control_flow=False)
    check_given_up("over 7500 iterations", repeated(7501, "break"), X, control_flow=False)


def test_nested_blocks():
    def nested(depth):
        tests = [" " * level + f"if x[0] < {level + 9}:" for level in range(depth)]
        return function_with(*tests, " " * depth + "x = x + 1", "return x")

    check_captured(nested(16), X)
    check_given_up("over 16 deep", nested(17), X)


def test_items_of_a_container():
    plus_length = function_with("return x + len(items)", parameters="x, items")
    check_captured(plus_length, X, [0] * 10_000)
    check_given_up("over 10000", plus_length, X, [0] * 10_001)
    check_given_up("over 10000", plus_length, X, dict.fromkeys(range(10_001)))


def test_nested_sequences():
    compare = function_with("return x + (a == b)", parameters="x, a, b")
    check_captured(compare, X, nest(100), nest(100))
    check_given_up("nested more than 100 deep", compare, X, nest(101), nest(101))
    for value, limit in [(ring(), "contains itself"), (doubled(60), "more than 200000 parts")]:
        check_given_up(limit, compare, X, value, value)


@pytest.mark.parametrize(
    "use", ["v == v", "v in [v]", "isinstance(x, (np.ndarray, v))", "max([v], key=lambda v: v)[:0]"]
)
def test_a_made_tuple_with_shared_parts(use):
    lines = ["v = int", "for _ in range(n): v = (v, v)", f"return x + 1, {use}"]
    check_captured(function_with(*lines, parameters="x, n"), X, 4)
    check_given_up("more than 200000 parts", function_with(*lines, parameters="x, n"), X, 60)


@pytest.mark.parametrize("dynamic", [False, True])
def test_slices_with_shared_parts(dynamic):
    def made(x, v, depth):
        for _ in range(depth):
            v = slice(v, v)
        return x + 1, v.step

    def given(x, v):
        return x + 1, v.step

    def doubled_slice(depth):
        return nest(depth, lambda inner: slice(inner, inner))

    check_captured(made, X, 3, 4, dynamic=dynamic)
    check_captured(given, X, doubled_slice(4), dynamic=dynamic)
    check_given_up("more than 1000 parts", made, X, 3, 60, dynamic=dynamic)
    check_given_up("more than 1000 parts", given, X, doubled_slice(60), dynamic=dynamic)


def test_visits_add_up(monkeypatch):
    monkeypatch.setattr(budget, "MAX_STEPS", 2000)
    search = function_with("return x + sum(n in items for n in new)", parameters="x, items, new")
    check_captured(search, X, [1] * 100, [0] * 10)
    check_given_up("over 2000", search, X, [1] * 100, [0] * 20)


def test_bytes():
    padded = function_with("return x + len(' '.ljust(n))", parameters="x, n")
    check_captured(padded, X, 16 << 20)
    check_given_up("over 33554432", padded, X, (32 << 20) + 1)


@pytest.mark.parametrize("make", [lambda n: [0] * n, lambda n: dict.fromkeys(range(n))])
def test_a_long_container_leaves_shorter_ones_their_graphs(make):
    wrapper = jit(function_with("return x + len(items)", parameters="x, items"))
    for size in (10_001, 10_002, 5, 5):
        assert_same(wrapper(X, make(size)), X + size)
    assert stats(wrapper).breaks == 1
    assert "x + 5" in str(explain(wrapper))


def test_nested_iterators():
    def wrapping(count):
        return function_with("v = [x]", *["v = zip(v)"] * count, "return x + len(list(v))")

    check_captured(wrapping(100), X)
    check_given_up("nested more than 100 deep", wrapping(101), X)


@pytest.mark.parametrize(
    ("link", "step", "most", "limit"),
    [
        (lambda rest: SimpleNamespace(n=rest), "v.n", 300, "over 600 characters"),
        (lambda rest: lambda: rest, "v()", 490, "more than 500 deep"),
        (lambda rest: type("Link", (), {"n": rest}), "v.n", 490, "more than 500 deep"),
    ],
)
def test_paths(link, step, most, limit):
    follow = function_with(f"while v is not None: v = {step}", "return x + 1", parameters="x, v")
    check_captured(follow, X, nest(most, link, None))
    check_given_up(limit, follow, X, nest(most + 20, link, None))


def test_a_result_too_deep_for_the_recursion_limit():
    def wrapping(count):
        return function_with("v = x + 1", f"for _ in range({count}): v = [v]", "return v")

    check_captured(wrapping(100), X)
    wrapper = jit(wrapping(2000))
    assert_same(nest(2000, lambda outer: outer[0], wrapper(X)), X + 1)
    assert "recursion limit" in explain(wrapper).breaks[0].reason


@pytest.mark.parametrize(("rounds", "entries"), [(2, 1), (40, 2)])
def test_a_size_that_grows_becomes_a_constant(rounds, entries):
    shuffle = function_with(
        f"for _ in range({rounds}): x = np.concatenate([x[::2], x[1::2]])",
        "return x.reshape(len(x))",
    )
    wrapper = jit(shuffle, dynamic=True, fullgraph=True, control_flow=False)
    for size in (20, 24, 20):
        assert_same(wrapper(np.arange(size)), shuffle(np.arange(size)))
    assert (stats(wrapper).entries, stats(wrapper).hits) == (entries, 3 - entries)


def with_frames_left(count, function):
    depth, frame = 0, sys._getframe()
    while frame := frame.f_back:
        depth += 1

    def descend(levels):
        return descend(levels - 1) if levels else function()

    return descend(sys.getrecursionlimit() - depth - count)


def test_a_chain_of_breaks_takes_no_stack():
    function = function_with(*["x = x + 1; print(end='')"] * 150, "return x")
    wrapper = jit(function)
    wrapper(X)
    assert_same(with_frames_left(70, lambda: wrapper(X)), function(X))
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (150, 1)


def test_a_miss_near_the_recursion_limit_leaves_no_trace():
    wrapper = jit(recursive)
    for _ in range(2):
        assert_same(with_frames_left(100, lambda: wrapper(X, 48)), X + 1)
    counts = stats(wrapper)
    assert (counts.fallbacks, counts.breaks, counts.entries) == (2, 1, 0)
    assert "recursion limit" in explain(wrapper).breaks[0].reason
    with_frames_left(460, lambda: wrapper(X, 48))
    with_frames_left(100, lambda: wrapper(X, 48))
    counts = stats(wrapper)
    assert (counts.graphs, counts.breaks, counts.hits) == (1, 1, 1)


# Graphs and files


def test_writes_through_views(monkeypatch):
    monkeypatch.setattr(memory, "MAX_VIEW_STEPS", 55)

    def graph_of(count):
        graphs = []

        def backend(sir, example_inputs):
            graphs.append(sir)
            return lambda x: ()

        jit(function_with(*["x = x[1:]; x += 1"] * count), backend=backend)(np.ones(20))
        return graphs[0]

    assert functionalize(graph_of(10)).statements  # through 1 + 2 + ... + 10 views
    with pytest.raises(FunctionalizationError, match="more than 55 views"):
        functionalize(graph_of(11))


def saved_and_loaded(function, folder):
    wrapper = jit(function)
    wrapper(X)
    guardcache.save({"f": wrapper}, folder / "saved.zip")
    return guardcache.load(folder / "saved.zip").function("f")


def test_values_in_a_saved_program(tmp_path):
    def with_default(value):
        return function_with("return x + 1", parameters="x, option=default", default=value)

    def returning(depth):
        return function_with("v = x + 1", f"for _ in range({depth}): v = [v, v]", "return v")

    for function in (with_default(nest(90)), returning(5)):
        assert_same(saved_and_loaded(function, tmp_path)(X), function(X))
    for function, limit in [
        (with_default(nest(110)), "nested more than 200 deep"),
        (with_default(ring()), "`option` contains itself"),
        (with_default(doubled(60)), "`option` .* more than 1000000 parts"),
        (returning(60), "result .* more than 1000000 parts"),
    ]:
        with pytest.raises(guardcache.SaveError, match=limit):
            saved_and_loaded(function, tmp_path)


def test_size_of_a_saved_program(tmp_path, monkeypatch):
    function = function_with("return x + a + b", a=X + 1, b=X + 2)
    monkeypatch.setattr(_archive, "_MAX_ARRAYS", 2)
    assert_same(saved_and_loaded(function, tmp_path)(X), function(X))
    monkeypatch.setattr(_archive, "_MAX_ARRAYS", 1)
    with pytest.raises(guardcache.SaveError, match="2 arrays, of at most 1"):
        saved_and_loaded(function, tmp_path)
    monkeypatch.setattr(_archive, "_MAX_DOCUMENT_BYTES", 100)
    with pytest.raises(guardcache.SaveError, match="of at most 100"):
        saved_and_loaded(function, tmp_path)
    with pytest.raises(guardcache.LoadError, match="of at most 100"):
        guardcache.load(tmp_path / "saved.zip")


# A small stack

SMALL_STACK = """
import sys, threading
from tests.release.test_limits import *

class Layer:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, x):
        return x + 1 if self.inner is None else self.inner(x)

def run():
    test_expressions(lambda e: UnaryExprNode(e, "+"), 499, "500")
    test_depth_of_a_snapshot(lambda v: [v])
    test_guards_and_expressions_that_call_themselves()
    test_globals_of_specialize()
    wrapper = jit(lambda layer, x: layer(x))
    assert wrapper(nest(60, Layer, None), X)[0] == 2
    assert re.search("stack is too small|over 48", explain(wrapper).breaks[0].reason)
    for step in ("v = zip(v)", "v = [Layer(v)]"):
        lines = ["v = [x + 1]", f"for _ in range(800): {step}", "return list(v)"]
        assert len(jit(function_with(*lines, Layer=Layer))(X)) == 1
    print("done")

check_captured(recursive, X, 1)  # for the imports
sys.setrecursionlimit(1_000_000)
threading.stack_size(512 * 1024)
threading.Thread(target=run).start()
"""


def test_a_small_stack_and_a_raised_recursion_limit():
    command = [sys.executable, "-c", SMALL_STACK]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "done\n", "")


# The page

STATED = {
    "arguments of a `Native`": "core.native.MAX_ARGUMENTS",
    "depth of an expression": "core.exprs.MAX_DEPTH",
    "digits of an integer": "_ops.custom.parser._MAX_DIGITS",
    "nodes of an expression": "core.exprs.MAX_SIZE",
    "depth of a guarded value": "core.guards.snapshot.MAX_DEPTH",
    "parts of a guarded value": "core.guards.snapshot.MAX_SIZE",
    "depth of a structured dtype": "core.wording.MAX_DTYPE_DEPTH",
    "parts of a structured dtype": "core.wording.MAX_DTYPE_PARTS",
    "depth of an argument": "_specialize.classifier.MAX_DEPTH",
    "parts of an argument": "_specialize.classifier.MAX_PARTS",
    "steps from a global": "core.exprs.MAX_DEPTH",
    "statements in a graph": "_executor.state.graph_builder.MAX_STATEMENTS",
    "steps in a translation": "_executor.state.budget.MAX_STEPS",
    "bytes in a translation": "_executor.state.budget.MAX_BYTES",
    "depth of loops and branches": "_executor.python.blocks.MAX_DEPTH",
    "loops and branches that": "_executor.python.blocks.MAX_FAILURES",
    "statements from unrolling": "_executor.python.interpreter.LOOP_STATEMENTS",
    "iterations of a loop": "_executor.python.interpreter.MAX_ITERATIONS",
    "depth of inlined calls": "_executor.python.interpreter.MAX_CALL_DEPTH",
    "items of a list": "_executor.state.heap.MAX_ITEMS",
    "depth of a sequence": "_executor.state.nesting.MAX_NESTING",
    "parts of such a sequence": "_executor.state.nesting.MAX_PARTS",
    "parts of a bound": "_executor.state.nesting.MAX_BOUND_PARTS",
    "characters in the path": "_executor.state.trace.MAX_PATH_SPELLING",
    "characters in a symbolic size": "_executor.state.numbers.MAX_AXIS_SPELLING",
    "operations on dynamic numbers": "_executor.python.arithmetic._MAX_STEPS",
    "frames left": "_jit.handler.SPARE_FRAMES",
    "views that": "sir._functional.memory.MAX_VIEW_STEPS",
    "JSON of a saved program": "saved._archive._MAX_DOCUMENT_BYTES",
    "depth of that JSON": "saved._archive._MAX_DEPTH",
    "arrays of a saved program": "saved._archive._MAX_ARRAYS",
    "parts of a saved": "saved._writing.MAX_PARTS",
    "size of a profile": "profiling.storage.MAX_BYTES",
    "depth of a profile": "profiling.document._MAX_DEPTH",
}


@pytest.mark.parametrize("row", STATED)
def test_the_page_has_the_number_of_the_code(row):
    page = (ROOT / "docs/limits.md").read_text(encoding="utf-8")
    ((number, unit),) = re.findall(rf"^\| {row}[^|]*\| ([\d,]+)( MiB)?", page, re.MULTILINE)
    module, _, name = STATED[row].rpartition(".")
    actual = getattr(import_module(f"guardcache.{module}"), name)
    assert int(number.replace(",", "")) << (20 if unit else 0) == actual
