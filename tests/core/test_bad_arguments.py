import contextlib
import importlib
import itertools
import pkgutil

import numpy as np
import pytest

import guardcache
import guardcache.core
from guardcache import CodeCache, Frame, GuardTree
from guardcache import exprs as e
from guardcache import guards as g
from guardcache.hook import set_eval_frame

X = e.LocalVarExprNode("x")
ANY = g.PresenceGuard()
NODE = g.GuardNode(ANY, [X])


@pytest.mark.parametrize(
    ("function", "args", "name"),
    [
        (Frame, [3], "locals"),
        (Frame, [{}, []], "globals"),
        (e.LocalVarExprNode, [3], "var_name"),
        (e.AttributeExprNode, [None, "a"], "var_expr"),
        (e.AttributeExprNode, [X, None], "attr_name"),
        (e.ItemExprNode, [X, 0], "key_expr"),
        (e.BinaryExprNode, [X, 1, "+"], "rhs"),
        (e.BinaryExprNode, [X, X, "@"], "op"),
        (e.UnaryExprNode, [X, "abs"], "op"),
        (X.eval, [{}], "frame"),
        (X.stringify, [-1], "indent"),
        (g.TypeMatchGuard, [3], "py_type"),
        (g.InstanceCheckGuard, [(int, 3)], "isinstance_obj"),
        (g.InstanceCheckGuard, [list[int]], "isinstance_obj"),
        (g.WeakRefMatchGuard, [3], "func"),
        (g.LayerMatchGuard, [3], "layer_obj"),
        (g.LengthMatchGuard, [-1], "length"),
        (g.LengthMatchGuard, [1.5], "length"),
        (g.LengthMatchGuard, [2**70], "length"),
        (g.AttributeMatchGuard, [3, "nothing"], "attr_name"),
        (g.NumPyDtypeMatchGuard, [None], "dtype"),
        (g.NumPyDtypeMatchGuard, ["no such"], "dtype"),
        (g.NumPyArrayShapeMatchGuard, [3], "shape"),
        (g.NumPyArrayShapeMatchGuard, [[1, "2"]], r"shape\[1\]"),
        (g.NumPyArrayShapeMatchGuard, [[1], -1], "min_non_specialized_number"),
        (g.NumPyArrayValueMatchGuard, [[1]], "array"),
        (g.LambdaGuard, [None], "guard_check_fn"),
        (g.GuardGroup, [[None]], r"guards\[0\]"),
        (g.merge_guard, [ANY], "py_guards"),
        (g.GuardNode, [None, [X]], "guard"),
        (g.GuardNode, [ANY, X], "exprs"),
        (g.GuardNode, [ANY, []], "exprs"),
        (g.GuardNode, [ANY, [X], [None]], "next_guard_nodes"),
        (g.GuardNode, [ANY, [X], [], "0"], "return_cache_index"),
        (g.ExprGuardNode, [True], "expr"),
        (NODE.lookup, [{}], "frame"),
        (GuardTree, [[[]]], r"guard_chain_list\[0\] is empty"),
        (GuardTree, [[NODE]], r"guard_chain_list\[0\]"),
        (GuardTree([]).lookup, [{}], "frame"),
        (GuardTree([]).add_guard_chain, [[g.DummyGuardNode(True, [NODE])]], "already linked"),
        (CodeCache, [0], "max_entries"),
        (CodeCache().insert, [[], 1], "chain is empty"),
        (CodeCache().insert, [[g.DummyGuardNode(return_cache_index=0)], 1], "already linked"),
        (CodeCache().lookup, [None], "frame"),
        (guardcache.stats, [len], "f must be"),
    ],
)
def test_the_error_names_the_argument(function, args, name):
    with pytest.raises((TypeError, ValueError), match=name):
        function(*args)


def compiled_callables():
    for module in pkgutil.walk_packages(guardcache.core.__path__, "guardcache.core."):
        imported = importlib.import_module(module.name)
        if not imported.__file__.endswith(".py"):
            for value in vars(imported).values():
                if value is set_eval_frame:
                    continue  # a junk callback would take over the test itself
                if callable(value) and getattr(value, "__module__", None) == module.name:
                    yield value


def attempts(function, junk, most):
    for count in range(most + 1):
        for args in itertools.product(junk, repeat=count):
            with contextlib.suppress(Exception):
                yield function(*args)


@pytest.mark.parametrize("function", list(compiled_callables()), ids=lambda f: f.__name__)
def test_nothing_callable_from_python_crashes(function):
    """The assertion is mostly that the process lives."""
    junk = [None, 1, "x", int, [], [None], [X], [NODE], X, ANY, Frame(), np.ones(1), lambda *a: a]
    made = list(attempts(function, junk, 3))[:6]
    if isinstance(function, type):
        made += attempts(function.__new__, [function], 1)
        with contextlib.suppress(TypeError):
            made += attempts(type("Subclass", (function,), {}), junk, 1)
    for obj in made:
        assert repr(obj).isprintable()
        for name in dir(obj):
            with contextlib.suppress(Exception):
                list(attempts(getattr(obj, name), junk, 1))
        nodes = [obj, *attempts(g.GuardNode, [obj, [obj], ANY, [X]], 2)]
        for node in nodes:
            with contextlib.suppress(Exception):
                tree = GuardTree([[node], [node, NODE]])
                tree.stringify()
                tree.lookup(Frame({"x": 1}))
