"""What model libraries use of the standard library is captured, and stays true when it changes."""

import contextvars
import copy
import dataclasses
import enum
import functools
import inspect
import logging
import os
import re
import sys
import threading
import types
import typing
import warnings

import numpy as np
import pytest

from guardcache import explain, jit, stats

X = np.arange(3.0)


class Seen:
    """Calls a function of no arguments inside a graph, which must not break."""

    def __init__(self, function):
        self.jitted = jit(lambda x: (x + 1, function()), fullgraph=True)

    def __call__(self):
        return self.jitted(X)[1]

    @property
    def hits(self):
        return stats(self.jitted).hits


class Mode(enum.Enum):
    ADD = 1


@dataclasses.dataclass
class Options:
    width: int = 3
    names: tuple = ("a",)

    def __repr__(self):
        return f"<options {self.width}>"

    def method(self, first, /, second=2, *rest, third, fourth=4, **others):
        pass


OPTIONS = Options()
DIGITS = re.compile(r"(?P<major>\d+)\.(\d+)")


def imports():
    import math
    import os.path
    import xml.dom as dom
    from collections import OrderedDict, abc

    return math.sqrt(4), os.path.sep, dom, OrderedDict, abc


def caught_text():
    try:
        raise KeyError("k")
    except KeyError as error:
        return f"{error} and {ValueError('v', 1)}"


def decorated():
    @functools.wraps(imports)
    def wrapper():
        return 1

    return wrapper() + len(wrapper.__name__)


def parameters(function):
    found = inspect.signature(function).parameters
    return len(found), "rest" in found, [(p.name, p.kind, p.default) for p in found.values()]


@pytest.mark.parametrize(
    "function",
    [
        imports,
        lambda: f"{Options} {float} {X.dtype} {X.shape} {[1, {'a': (2.5,)}]} {Mode.ADD}",
        lambda: f"{OPTIONS} {OPTIONS!r:>20} {[OPTIONS]}" + str(Options(5)),
        lambda: "{0} {o!r}".format(OPTIONS, o=[Options]) + "%s, %d" % (OPTIONS, 2),  # noqa: UP031, UP032
        caught_text,
        lambda: (os.getenv("NOT_SET", "default"), "NOT_SET" in os.environ, os.environ["PATH"]),
        lambda: (sys.version_info >= (3, 11), sys.version_info[0], "numpy" in sys.modules),
        lambda: typing.cast(int, 3),
        lambda: (copy.copy(OPTIONS).width, copy.copy([1, 2]), copy.copy(OPTIONS) is OPTIONS),
        lambda: [field.name for field in dataclasses.fields(OPTIONS)],
        lambda: (dataclasses.is_dataclass(OPTIONS), dataclasses.replace(OPTIONS, width=7).width),
        lambda: (re.match(r".*flash", "sdpa") is None, re.sub("A", "b", "aa", flags=re.IGNORECASE)),
        lambda: (DIGITS.search("v2.13").groups(), DIGITS.match("1.2")["major"]),
        lambda: re.sub("a", "b", "aa", count=1),
        decorated,
        lambda: parameters(OPTIONS.method),
        lambda: parameters(Options.method),
    ],
)
def test_captured_whole(function):
    seen, expected = Seen(function), function()
    assert [seen(), seen(), seen.hits] == [expected, expected, 1]


def test_an_import_follows_sys_modules_and_the_import_hook(monkeypatch):
    def function():
        try:
            from made_up import gain
        except ImportError:
            return None
        return gain

    seen = Seen(function)
    for gain in (2, 3):
        monkeypatch.setitem(sys.modules, "made_up", module := types.ModuleType("made_up"))
        module.gain = gain
        assert seen() == gain
    monkeypatch.setitem(sys.modules, "made_up", None)
    assert seen() is None

    jitted, real = jit(function), __import__
    assert jitted() is None
    with monkeypatch.context() as patch:
        patch.setattr(
            "builtins.__import__", lambda n, *a, **k: module if n == "made_up" else real(n, *a, **k)
        )
        assert jitted() == 3


def test_a_relative_import_and_a_lazy_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "made_up.lazy", module := types.ModuleType("made_up.lazy"))
    module.__getattr__ = lambda name: getattr(OPTIONS, name)
    names = {"__package__": "made_up.inner"}
    exec("def function():\n from ..lazy import width\n return width", names)
    assert Seen(names["function"])() == 3


def test_the_environment_is_guarded(monkeypatch):
    seen = Seen(lambda: os.environ.get("GUARDCACHE_TEST_FLAG"))
    for value in ("1", "2", "1"):
        monkeypatch.setenv("GUARDCACHE_TEST_FLAG", value)
        assert seen() == value
    monkeypatch.delenv("GUARDCACHE_TEST_FLAG")
    assert (seen(), seen.hits) == (None, 1)


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("maxsize", [None, 8])
def test_a_cache_keeps_its_stale_value_and_runs_its_body_once(maxsize, typed):
    state, calls = {"gain": 2}, []

    @functools.lru_cache(maxsize, typed)
    def gain(n, *, offset=0):
        calls.append(n)
        return state["gain"] * n + offset

    seen = Seen(lambda: (gain(1), gain(1), gain(2, offset=1)))
    assert seen() == (2, 2, 5)
    state["gain"] = 10
    assert (seen(), seen(), seen.hits, gain(1), calls) == ((2, 2, 5), (2, 2, 5), 1, 2, [1, 2])
    gain.cache_clear()
    assert (seen(), seen(), calls) == ((10, 10, 21), (10, 10, 21), [1, 2, 1, 2])


def test_a_cached_array_is_that_very_array():
    class Model:
        @functools.lru_cache(maxsize=1)  # noqa: B019
        def table(self, n):
            return np.arange(n)

    model = Model()
    jitted = jit(lambda x, n: (x + 1, model.table(n))[1])
    for n in (3, 3, 3, 4, 3, 3):
        assert jitted(X, n) is model.table(n)
    assert model.table.cache_info().misses == 3
    assert "has to fill its cache" in str(explain(jitted))


def test_a_cache_that_writes_to_an_array_is_filled_at_a_break():
    counts = np.zeros(3)

    @functools.cache
    def count(n):
        counts[n] = 1

    jitted = jit(lambda x: (x + counts, count(1), x + counts))
    before, _, after = jitted(X)
    assert (after - before).tolist() == [0, 1, 0]
    assert "it writes to an array" in explain(jitted).breaks[0].reason


def test_a_hit_marks_the_entry_as_used_last():
    calls = []
    cached = functools.lru_cache(2)(calls.append)
    seen = Seen(lambda: cached("kept"))
    cached("kept")
    for n in range(4):
        seen()
        cached(n)
    assert calls == ["kept", 0, 1, 2, 3]


def test_a_context_variable():
    plain, with_default = contextvars.ContextVar("a"), contextvars.ContextVar("b", default=1)

    def function():
        token = plain.set("inner")
        try:
            inner = plain.get()
        finally:
            plain.reset(token)
        with_default.set(with_default.get() + 1)
        try:
            return inner, plain.get("default"), plain.get()
        except LookupError:
            return inner, plain.get("default")

    seen = Seen(function)
    for _ in range(2):
        context = contextvars.Context()
        assert (context.run(seen), context[with_default]) == (("inner", "default"), 2)
        assert plain not in context
    assert seen.hits == 1
    plain.set("outer")
    assert (seen(), plain.get()) == (("inner", "outer", "outer"), "outer")


def test_each_thread_has_its_own_local_state():
    local, results = threading.local(), []

    def function():
        local.is_used = True
        return getattr(local, "gain", None)

    seen = Seen(function)
    local.gain = 2
    for _ in range(2):
        thread = threading.Thread(target=lambda: results.append((seen(), dict(vars(local)))))
        thread.start()
        thread.join()
        assert seen() == 2
    assert (results, seen.hits) == ([(None, {"is_used": True})] * 2, 2)


def test_a_warning_keeps_its_place():
    def deprecated():
        warnings.warn("here", stacklevel=1)
        warnings.warn("there", FutureWarning, stacklevel=2)

    def function():
        deprecated()

    def places(call):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            call()
        return [(str(w.message), w.category, w.filename, w.lineno) for w in caught]

    seen = Seen(function)
    assert places(seen) == places(seen) == places(function) != []
    assert seen.hits == 1


def test_a_logger_keeps_its_place_and_follows_its_level(caplog):
    logger = logging.getLogger("made_up")

    def function():
        logger.debug("shape %s", X.shape)
        logger.warning("careful")

    def records(call):
        caplog.clear()
        call()
        return [(r.getMessage(), r.pathname, r.lineno, r.funcName) for r in caplog.records]

    seen = Seen(function)
    for level, count in [(logging.WARNING, 1), (logging.DEBUG, 2), (logging.ERROR, 0)] * 2:
        with caplog.at_level(level, logger="made_up"):
            assert records(seen) == records(function)
            assert len(caplog.records) == count
    assert seen.hits == 3


def test_a_signature_follows_its_function():
    def function(a, b=1):
        pass

    seen = Seen(lambda: parameters(function))
    for name, value in [
        ("__defaults__", (1, 2)),
        ("__wrapped__", imports),
        ("__wrapped__", Seen.__call__),
    ]:
        assert seen() == parameters(function)
        setattr(function, name, value)
    assert seen() == parameters(function)


def test_a_logger_that_the_function_enables(caplog):
    logger = logging.getLogger("made_up.disabled")

    def function():
        logger.disabled = False
        logger.error("seen")
        logger.disabled = True

    logger.disabled = True
    Seen(function)()
    assert caplog.messages == ["seen"]


def test_a_function_as_a_replacement_is_really_called():
    jitted = jit(lambda x: (x + 1, re.sub("a", repr, "a"))[1])
    assert jitted(X) == re.sub("a", repr, "a")
    assert "replacement" in explain(jitted).breaks[0].reason
