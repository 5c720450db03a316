"""Nothing is printed unasked, and what is printed cannot drive the terminal."""

import enum
import logging
import os
import pickle
import subprocess
import sys
import types
import warnings

import numpy as np
import pytest

import guardcache
from guardcache import CacheMissError, CodeCache, Frame, GuardCacheError, GuardTree, explain, jit
from guardcache.backends.eager import compile_graph
from guardcache.exprs import AttributeExprNode, LocalVarExprNode
from guardcache.guards import GuardNode, TypeMatchGuard, ValueMatchGuard

# A control sequence in seven and in eight bits, a bell, a line that overwrites, a forged line and
# a change of direction. Other letters stay as they are.
NAME = "é\x1b[2J\x9b0m\a\r\nforged\u202e"
SHOWN = r"é\x1b[2J\x9b0m\x07\r\nforged\u202e"
X = np.ones(2)


def assert_tame(text):
    assert SHOWN in text
    assert all(map(str.isprintable, text.split("\n")))
    assert not any(line.lstrip().startswith("forged") for line in text.split("\n"))


def renamed(function, **changes):
    code = function.__code__.replace(**changes)
    return types.FunctionType(code, function.__globals__, None, None, function.__closure__)


def halting(x, other):
    y = x + 1
    os.getpid()  # a graph break
    return y * 2


def uses_class(x, other):
    return x + other.gain


def uses_key(x, other):
    return x + other[NAME]


def uses_attribute(x, other):
    return x + getattr(other, NAME)


def uses_member(x, other):
    return x + other.value


def calls(x, other):
    return other(x + 1)


def instance(gain):
    return type(NAME, (), {"gain": gain})()


def member(value):
    return enum.Enum(NAME, {NAME: value})[NAME]


SOURCES = {
    "function": (renamed(halting, co_name=NAME, co_qualname=NAME), 1, 2),
    "file": (renamed(halting, co_filename=NAME), 1, 2),
    "parameter": (renamed(uses_key, co_varnames=(NAME, "other")), {NAME: 1}, {NAME: 2}),
    "class": (uses_class, instance(1), instance(2)),
    "key": (uses_key, {NAME: 1}, {NAME: 2}),
    "attribute": (uses_attribute, *(types.SimpleNamespace(**{NAME: n}) for n in (1, 2))),
    "enum": (uses_member, member(1), member(2)),
    "callee": (calls, *(renamed(lambda x: x.tolist(), co_qualname=NAME) for _ in range(2))),
}


@pytest.mark.parametrize("source", SOURCES)
def test_the_users_names_are_shown_as_escapes(source, caplog):
    function, first, second = SOURCES[source]
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return compile_graph(graph, examples)

    f = jit(function, backend=backend)
    with caplog.at_level(logging.DEBUG, "guardcache"), guardcache.profile() as profile:
        f(X, first), f(X, second), f(X.astype("f4"), first)
        with guardcache.frozen(f), pytest.raises(CacheMissError) as refused:
            f(X.astype("i4"), first)
    found = explain(f)
    assert_tame(str(found))
    texts = [f, found, refused.value, profile, *graphs, *found.misses, *found.breaks]
    texts += [miss.difference for miss in found.misses] + [miss.in_full() for miss in found.misses]
    texts += [guard for entry in found.entries for guard in entry.guards]
    assert graphs
    assert caplog.messages
    assert_tame("\n".join([*map(str, texts), *map(repr, texts), *caplog.messages]))


def test_a_reason_for_running_plain_is_one_line():
    f = jit(renamed(lambda: (yield), co_filename=NAME))
    f()
    assert_tame(str(explain(f)))


def test_building_blocks_are_shown_as_escapes():
    expression = AttributeExprNode(LocalVarExprNode("x"), NAME)
    guard = TypeMatchGuard(type(instance(1)))
    node = GuardNode(guard, [expression])
    for each in (expression, guard, node):
        assert_tame(str(each))
        assert_tame(repr(each))
    assert_tame(expression.stringify())
    assert_tame(GuardTree([[node]]).stringify())
    cache = CodeCache(name=NAME)
    cache.insert([GuardNode(ValueMatchGuard(1), [LocalVarExprNode(NAME)])], "one")
    assert cache.lookup(Frame({NAME: 2})) is None
    assert_tame(str(explain(cache)))


@pytest.mark.parametrize("cls", GuardCacheError.__subclasses__())
def test_errors_show_escapes_and_keep_their_arguments(cls):
    error = pickle.loads(pickle.dumps(cls(NAME.replace("\n", ""))))
    assert str(error) == SHOWN.replace(r"\n", "")
    assert error.args == (NAME.replace("\n", ""),)


def test_a_break_under_fullgraph_is_shown_as_escapes():
    with pytest.raises(guardcache.GraphBreakError) as caught:
        jit(renamed(halting, co_filename=NAME), fullgraph=True)(X, 1)
    assert_tame(str(caught.value))


@pytest.mark.parametrize(
    ("root", "own", "expected"),
    [
        ("INFO", "NOTSET", set()),
        ("WARNING", "INFO", {"INFO"}),
        ("INFO", "DEBUG", {"INFO", "DEBUG"}),
        ("DEBUG", "NOTSET", {"INFO", "DEBUG"}),
        ("DEBUG", "WARNING", set()),
    ],
)
def test_the_log_is_silent_unless_it_is_asked_for(root, own, expected, caplog):
    caplog.set_level(root)
    caplog.set_level(own, "guardcache")
    caplog.handler.setLevel(logging.NOTSET)
    jit(halting)(X, 1)
    assert {record.levelname for record in caplog.records} == expected
    assert logging.getLogger("guardcache").level == getattr(logging, own)


def test_a_handler_on_our_logger_asks_for_the_log(caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(logging.getLogger("guardcache"), "handlers", [logging.NullHandler()])
    jit(halting)(X, 1)
    assert "graph break" in caplog.text


def test_breaks_print_nothing_beside_paddle():
    pytest.importorskip("paddle")
    program = """if True:
        import logging, sys, numpy, paddle, guardcache
        guardcache.jit(lambda x: print(x + 1))(numpy.ones(2))
        print("asking", file=sys.stderr)
        logging.basicConfig()
        logging.getLogger("guardcache").setLevel(logging.INFO)
        guardcache.jit(lambda x: print(x + 1))(numpy.ones(2))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    before, _, after = done.stderr.partition("asking")
    assert ("graph break" in before, "graph break" in after) == (False, True)


def test_a_constant_that_has_no_repr_is_described():
    f = jit(lambda x: (x + 1, [10**5000]))
    f(X)
    assert "[<int of 16610 bits>]" in str(explain(f))


def test_warnings_show_escapes():
    f = jit(renamed(uses_class, co_qualname=NAME), max_entries=1, dynamic=False)
    kernel = renamed(lambda x: globals()["X"], co_qualname=NAME)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for gain in range(40):
            f(X, types.SimpleNamespace(gain=gain))
        guardcache.specialize(lambda request: np.negative)(kernel)(X)
    assert len(caught) == 2
    for each in caught:
        assert_tame(str(each.message))
