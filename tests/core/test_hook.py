"""What the hook offers to a callback, and what it does with the answer."""

import asyncio
import functools
import gc
import os
import sys
import traceback
import weakref

import pytest

import guardcache
from guardcache import CodeCache, GuardTree, hook
from guardcache.exprs import ConstantExprNode, GlobalVarExprNode, LocalVarExprNode
from guardcache.guards import GuardNode, TypeMatchGuard, ValueMatchGuard

SCALE = 3


def run(callback, function, /, *args, **kwargs):
    hook.set_eval_frame(callback)
    try:
        return function(*args, **kwargs)
    finally:
        hook.set_eval_frame(None)


def offered(function, /, *args):
    """The names of the frames that a call offers."""
    names = []
    run(lambda frame: names.append(frame.code.co_name), function, *args)
    return names


def replacing(function, replacement):
    hook.sot_set_with_graph(function.__code__)
    return lambda frame: replacement if frame.code is function.__code__ else None


def define(source, filename):
    namespace = {}
    exec(compile(source, filename, "exec"), namespace)
    return namespace


@pytest.fixture(autouse=True)
def no_finalizers_from_other_tests():
    gc.disable()
    yield
    gc.enable()


class Token:
    pass


def test_set_eval_frame_returns_the_previous_callback():
    first, second = (lambda frame: None), (lambda frame: None)
    previous = [hook.set_eval_frame(first), hook.set_eval_frame(second)]
    previous += [hook.set_eval_frame(None), hook.set_eval_frame(None)]
    assert previous == [None, first, second, None]


def test_the_frame_shows_the_call():
    free = "cell"

    def function(a, /, b=2, *rest, c, **options):
        return lambda: (a, free)

    seen = []

    def callback(frame):
        seen.extend([frame.code, frame.function, frame.arguments, frame.locals, frame.globals])
        seen.append(frame.builtins["len"])

    assert run(callback, function, 1, 5, 6, c=7, d=8)() == (1, "cell")
    names = {"a": 1, "b": 5, "c": 7, "rest": (6,), "options": {"d": 8}, "free": "cell"}
    assert seen == [function.__code__, function, (1, 5, 7, (6,), {"d": 8}), names, globals(), len]


def test_callees_are_offered_but_not_those_of_the_callback():
    def leaf():
        return 1

    def caller():
        return leaf() + leaf()

    names = []

    def callback(frame):
        hook.set_eval_frame(callback)
        names.append((frame.code.co_name, caller()))

    assert run(callback, caller) == 2
    assert names == [("caller", 2), ("leaf", 2), ("leaf", 2)]


def test_a_callback_can_remove_itself():
    names = []

    def once(frame):
        names.append(frame.code.co_name)
        hook.set_eval_frame(None)

    def caller():
        return (lambda: 4)()

    assert run(once, caller) == 4
    assert names == ["caller"]


def test_a_warm_call_site_is_intercepted():
    def leaf():
        return "plain"

    def caller():
        return leaf()

    assert {caller() for _ in range(500)} == {"plain"}
    assert run(replacing(leaf, lambda: "replaced"), caller) == "replaced"


def test_a_cache_serves_frames():
    def function(x):
        return "plain"

    cache = CodeCache()
    scale = GuardNode(ValueMatchGuard(3), [GlobalVarExprNode("SCALE")])
    cache.insert([GuardNode(TypeMatchGuard(int), [LocalVarExprNode("x")]), scale], hex)
    assert [run(cache.lookup, function, x) for x in (255, "a")] == ["0xff", "plain"]
    assert (guardcache.stats(cache).hits, guardcache.stats(cache).misses) == (1, 1)


def test_a_callable_gets_the_bound_arguments_by_position():
    def function(a, b=2, *rest, c=3, **options):
        return lambda: a

    callback = replacing(function, lambda *bound: bound)
    assert run(callback, function, 1) == (1, 2, 3, (), {})
    assert run(callback, function, 1, 4, 5, d=7, c=6) == (1, 4, 6, (5,), {"d": 7})


def test_code_gets_the_bound_arguments_by_position():
    def function(a, b=2, *rest, c=3, **options):
        return None

    def flat(p, q, r, s, t):
        return p, q, r, s, t, SCALE

    def alike(p, q, *s, r, **t):
        return p, q, r, s, t, SCALE

    for replacement in flat, alike:
        callback = replacing(function, replacement.__code__)
        assert run(callback, function, 1) == (1, 2, 3, (), {}, 3)
        assert run(callback, function, 1, 4, 5, d=7, c=6) == (1, 4, 6, (5,), {"d": 7}, 3)


def test_code_shares_cells_and_globals_with_the_function():
    first, second = 1, 10

    def function(x):
        return lambda: (x, first, second)

    other = define(
        "def make(second):\n"
        "    def replacement(x):\n"
        "        nonlocal second\n"
        "        second += SCALE\n"
        "        return lambda: x + second\n"
        "    return replacement\n",
        "<other>",
    )
    assert run(replacing(function, other["make"](0).__code__), function, 100)() == 113
    assert (first, second) == (1, 13)


@pytest.mark.parametrize(
    "answer",
    [lambda f: f.code, lambda f: f.function, lambda f: functools.partial(f.function)],
    ids=["code", "function", "partial"],
)
def test_a_replacement_is_not_offered_but_its_callees_are(answer):
    def factorial(n):
        return n * factorial(n - 1) if n else 1

    seen = []

    def callback(frame):
        seen.extend(frame.arguments)
        return answer(frame)

    factorial.__code__ = factorial.__code__.replace()  # with offers of its own
    assert run(callback, factorial, 4) == 24
    assert seen == [4, 3, 2, 1, 0]


@pytest.mark.filterwarnings("ignore:jit does not know")
def test_a_jit_wrapper_can_be_the_replacement():
    def function(x):
        return x * 2

    wrapper = guardcache.jit(function)
    assert [run(replacing(function, wrapper), function, 4) for _ in range(3)] == [8, 8, 8]
    stats = guardcache.stats(wrapper)
    if stats.fallbacks:
        pytest.skip("jit does not translate on this Python")
    assert (stats.misses, stats.hits) == (1, 2)


def test_module_and_class_bodies_keep_their_namespace():
    module = compile("class C:\n    y = x\n    def f(self): return __class__\n", "<body>", "exec")
    names, seen = {"x": 5}, []

    def callback(frame):
        seen.append((frame.code.co_name, frame.function, frame.locals is names))
        return frame.code

    run(callback, exec, module, names)
    assert seen == [("<module>", None, True), ("C", None, False)]
    assert (names["C"].y, names["C"]().f()) == (5, names["C"])


def test_a_class_body_keeps_its_cells():
    free = 7

    def make():
        class Made:
            value = free

        return Made

    assert run(lambda frame: frame.code, make).value == 7


def test_generators_and_coroutines_are_not_offered():
    def leaf():
        return 1

    def generator():
        try:
            yield leaf()
        except KeyError:
            yield leaf()

    async def stream():
        yield leaf()

    async def coroutine():
        return await anext(stream())

    def drive():
        running = generator()
        assert (next(running), running.throw(KeyError)) == (1, 1)

    assert offered(drive) == ["drive", "leaf", "leaf"]
    hook.sot_set_with_graph(leaf.__code__)
    names = offered(lambda: asyncio.run(coroutine()))
    assert "leaf" in names
    assert not {"stream", "coroutine"} & set(names)


def fail(*args):
    raise KeyError("failed")


@pytest.mark.parametrize(
    ("callback", "error", "message"),
    [
        (fail, KeyError, "failed"),
        (lambda frame: fail, KeyError, "failed"),
        (lambda frame: 3, TypeError, "result must be None, a code object or a callable, not int"),
        (lambda frame: (lambda x: frame).__code__, TypeError, "no free variable 'frame'"),
        (lambda frame: (lambda: 0).__code__, TypeError, "takes 0 positional arguments"),
    ],
)
def test_errors_reach_the_caller_and_leak_nothing(callback, error, message):
    def function(x):
        raise AssertionError("must not run")

    hook.sot_set_with_graph(function.__code__)
    token = Token()
    alive = weakref.ref(token)
    with pytest.raises(error, match=message):
        run(callback, function, token)
    del token
    gc.collect()
    assert alive() is None
    assert offered(lambda: None) == ["<lambda>"]


def test_the_hook_adds_nothing_to_a_traceback():
    def function():
        pass

    with pytest.raises(KeyError) as caught:
        run(replacing(function, fail), function)
    assert [entry.name for entry in traceback.extract_tb(caught.tb)][1:] == ["run", "fail"]
    assert caught.value.__context__ is None


@pytest.mark.parametrize("as_code", [False, True])
def test_a_replaced_frame_leaks_nothing(as_code):
    def function(x, *rest, **options):
        return lambda: (x, token)

    def replacement(x, rest, options):
        return token is x

    token = Token()
    callback = replacing(function, replacement.__code__ if as_code else replacement)
    watched = token, function, function.__closure__[0], replacement, callback
    before = [sys.getrefcount(value) for value in watched]
    assert all(run(callback, function, token, token, key=token) for _ in range(100))
    gc.collect()
    assert [sys.getrefcount(value) for value in watched] == before


def test_a_profiler_sees_only_the_replacement():
    def function():
        pass

    def replacement():
        pass

    events, callback = [], replacing(function, replacement)
    previous = sys.getprofile()
    sys.setprofile(lambda frame, event, arg: events.append((frame.f_code.co_name, event)))
    try:
        run(callback, function)
    finally:
        sys.setprofile(previous)
    ours = [event for event in events if event[0] != "<lambda>" and event[1] in ("call", "return")]
    assert ours == [
        ("run", "call"),
        ("replacement", "call"),
        ("replacement", "return"),
        ("run", "return"),
    ]


def test_a_kept_frame_raises_and_holds_no_argument():
    kept, token = [], Token()
    alive = weakref.ref(token)
    run(kept.append, lambda x: None, token)
    del token
    assert alive() is None

    node = GuardNode(TypeMatchGuard(Token), [LocalVarExprNode("x")])
    uses = [CodeCache().lookup, GuardTree([[node]]).lookup, node.lookup]
    uses += [LocalVarExprNode("x").eval, GlobalVarExprNode("SCALE").eval, ConstantExprNode(1).eval]
    for name in "locals", "globals", "builtins", "code", "function", "arguments":
        uses.append(lambda frame, name=name: getattr(frame, name))
    for use in uses:
        with pytest.raises(RuntimeError, match="valid only until the hook's callback returned"):
            use(kept[0])


def test_skipped_files_and_their_exceptions():
    source = "def outer(f): return inner(f)\ndef inner(f): return f()"
    library, elsewhere = define(source, "/skipped/é/lib.py"), define(source, "/skipped/other.py")
    assert offered(library["outer"], int) == ["outer", "inner"]
    hook.eval_frame_skip_file_prefix(("/skipped/é/",))
    assert offered(library["outer"], lambda: 0) == ["<lambda>"]
    hook.eval_frame_no_skip_codes([library["inner"].__code__])
    assert offered(library["outer"], int) == ["inner"]
    assert offered(elsewhere["outer"], int) == ["outer", "inner"]


def test_a_frozen_module_is_skipped_by_its_real_file():
    frozen = define("__file__ = '/thawed/lib.py'\ndef f(): pass", "<frozen lib>")
    assert offered(frozen["f"]) == ["f"]
    hook.eval_frame_skip_file_prefix({"/thawed/"})
    assert offered(frozen["f"]) == []


def test_guardcache_itself_is_skipped():
    assert "stats" not in offered(guardcache.stats, CodeCache())


def test_code_without_a_graph_is_dropped_with_its_callees():
    def leaf():
        pass

    def caller():
        leaf()

    hook.sot_setup_codes_with_graph((leaf.__code__,))
    assert [offered(caller) for _ in range(12)] == [["caller", "leaf"]] * 10 + [[], []]
    assert offered(lambda: (caller(), leaf())) == ["<lambda>", "leaf"]
    hook.sot_set_with_graph(caller.__code__)
    assert [offered(caller) for _ in range(12)] == [["caller", "leaf"]] * 12


def test_dropped_code_can_set_a_callback_of_its_own():
    def leaf():
        pass

    def caller():
        return offered(leaf)

    hook.sot_set_with_graph(leaf.__code__)
    assert [run(lambda frame: None, caller) for _ in range(12)] == [["leaf"]] * 12


def test_marks_die_with_their_code():
    for _ in range(30):  # new code often gets the address of the last
        function = define("def f(): pass", "<short-lived>").pop("f")
        assert [offered(function) for _ in range(11)] == [["f"]] * 10 + [[]]
        hook.sot_set_with_graph(function.__code__)
        alive = weakref.ref(function.__code__)
        del function
        gc.collect(0)
    gc.collect()
    assert alive() is None


def test_has_custom_getattro():
    class Fallback:
        def __getattr__(self, name): ...

    class Intercepts:
        def __getattribute__(self, name): ...

    class Inherits(Fallback):
        pass

    assert not any(map(hook.has_custom_getattro, [object, Token]))
    assert all(map(hook.has_custom_getattro, [Fallback, Intercepts, Inherits, type, type(os)]))


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (hook.set_eval_frame, 3, "callback must be callable or None, not int"),
        (hook.eval_frame_skip_file_prefix, "/usr", "prefixes must be a list, not str"),
        (hook.eval_frame_skip_file_prefix, [b"/"], r"prefixes\[0\] must be an instance of str"),
        (hook.eval_frame_no_skip_codes, [run], r"codes\[0\] must be an instance of code"),
        (hook.sot_setup_codes_with_graph, run.__code__, "codes must be a list, not code"),
        (hook.sot_set_with_graph, run, "code must be a code object, not function"),
        (hook.has_custom_getattro, 3, "cls must be a type, not int"),
    ],
)
def test_bad_arguments(function, argument, message):
    with pytest.raises(TypeError, match=message):
        function(argument)
