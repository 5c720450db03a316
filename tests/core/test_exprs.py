import operator
import sys
import types
from collections import UserDict

import numpy as np
import pytest

from guardcache import Frame
from guardcache.exprs import (
    AttributeExprNode,
    BinaryExprNode,
    CallExprNode,
    CellExprNode,
    ConstantExprNode,
    ExternVarExprNode,
    FunctionGlobalExprNode,
    GlobalVarExprNode,
    ItemExprNode,
    LocalVarExprNode,
    StoredAttributeExprNode,
    TypeExprNode,
    UnaryExprNode,
)
from guardcache.guards import AbsenceGuard, ExprGuardNode, GuardNode, PresenceGuard

X, Y = LocalVarExprNode("x"), LocalVarExprNode("y")
SCALE = 3
BINARY_OPS = "== != < <= > >= + - * / // % ** << >> & | ^ is"


def outcome(compute):
    try:
        result = compute()
    except Exception as error:
        return type(error)
    return type(result), result


def verdict(guard, expr, **local_names):
    return GuardNode(guard, [expr], return_cache_index=0).lookup(Frame(local_names)) == 0


@pytest.mark.parametrize("op", BINARY_OPS.split())
@pytest.mark.parametrize(
    ("x", "y"), [(3, 2), (-7, 2), (1, 0), (2.5, 2), ("a", "b"), ((1,), (2,)), (None, None)]
)
def test_binary_operators_are_pythons(op, x, y):
    frame = Frame({"x": x, "y": y})
    assert outcome(lambda: BinaryExprNode(X, Y, op).eval(frame)) == outcome(
        lambda: eval(f"x {op} y", {"x": x, "y": y})
    )


@pytest.mark.parametrize("op", ["+", "-", "~", "not", "!", "bool"])
@pytest.mark.parametrize("x", [0, 5, -2.5, "", [1]])
def test_unary_operators_are_pythons(op, x):
    source = f"{op.replace('!', 'not')}(x)"
    assert outcome(lambda: UnaryExprNode(X, op).eval(Frame({"x": x}))) == outcome(
        lambda: eval(source, {"x": x})
    )


def test_globals_come_before_builtins():
    assert GlobalVarExprNode("len").eval(Frame()) is len
    assert GlobalVarExprNode("len").eval(Frame(globals={"len": 5})) == 5
    assert GlobalVarExprNode("len").eval(Frame(globals={"__builtins__": {"len": 6}})) == 6


def test_a_real_frame_gives_locals_cells_and_globals():
    outer = 7

    def inner(x):
        frame = sys._getframe()
        found = [e.eval(frame) for e in (X, LocalVarExprNode("outer"), GlobalVarExprNode("SCALE"))]
        return found == [x, outer, SCALE]

    assert inner(1)


def test_a_frame_follows_its_mappings():
    names = UserDict(x=1)
    frame = Frame(locals=names)
    names["x"] = 2
    assert X.eval(frame) == 2


@pytest.mark.parametrize(
    ("expr", "error"),
    [
        (Y, NameError),
        (GlobalVarExprNode("nowhere"), NameError),
        (AttributeExprNode(X, "nothing"), AttributeError),
        (AttributeExprNode(Y, "real"), NameError),
        (ItemExprNode(X, ConstantExprNode(1)), IndexError),
        (ItemExprNode(X, ConstantExprNode(-2)), IndexError),
        (ItemExprNode(ConstantExprNode(()), ConstantExprNode(0)), IndexError),
        (ItemExprNode(ConstantExprNode({}), ConstantExprNode("k")), KeyError),
        (BinaryExprNode(ConstantExprNode(1), Y, "+"), NameError),
    ],
    ids=str,
)
def test_what_is_missing_raises_in_eval_and_is_a_miss_in_a_node(expr, error):
    with pytest.raises(error):
        expr.eval(Frame({"x": [0]}))
    assert not verdict(PresenceGuard(), expr, x=[0])
    assert verdict(AbsenceGuard(), expr, x=[0])


def test_other_exceptions_propagate():
    class Broken:
        @property
        def value(self):
            raise RuntimeError("from the property")

    with pytest.raises(RuntimeError, match="from the property"):
        ExprGuardNode(AttributeExprNode(X, "value")).lookup(Frame({"x": Broken()}))


def test_expressions_are_spelled_as_python():
    rows = ItemExprNode(AttributeExprNode(X, "shape"), ConstantExprNode(0))
    total = BinaryExprNode(rows, ExternVarExprNode("pad", 2), "+")
    expr = UnaryExprNode(BinaryExprNode(total, CallExprNode(len, Y), "%"), "!")
    assert expr.stringify(2) == "  not ((x.shape[0] + pad) % len(y))"
    assert expr.eval(Frame({"x": np.ones(4), "y": "abc"})) is True


def test_equality_is_by_structure_and_exact_constants():
    assert AttributeExprNode(LocalVarExprNode("x"), "a") == AttributeExprNode(X, "a")
    constants = [1, True, 1.0, 0.0, -0.0, (1,), (True,), "1", b"1", [], []]
    assert len({ConstantExprNode(value) for value in constants}) == len(constants)
    assert GlobalVarExprNode("x") != X


def test_is_tells_equal_constants_apart():
    first, second = int("100000"), int("100000")
    assert BinaryExprNode(X, ConstantExprNode(first), "is") != BinaryExprNode(
        X, ConstantExprNode(second), "is"
    )


def test_calls_take_up_to_two_operands():
    frame = Frame({"x": [1], "y": 1})
    assert CallExprNode(list).eval(frame) == []
    assert CallExprNode(operator.contains, X, Y).eval(frame) is True


class Stored:
    shared = 1

    @property
    def computed(self):
        raise AssertionError("user code ran")

    def __getattr__(self, name):
        raise AssertionError("user code ran")


def test_stored_attributes_run_no_user_code():
    obj = Stored()
    obj.own = 2
    vars(obj)["computed"] = 3
    frame = Frame({"x": obj})
    assert StoredAttributeExprNode(X, "own").eval(frame) == 2
    assert StoredAttributeExprNode(TypeExprNode(X), "shared").eval(frame) == 1
    assert StoredAttributeExprNode(TypeExprNode(X), "computed").eval(frame) is Stored.computed
    assert verdict(AbsenceGuard(), StoredAttributeExprNode(X, "shared"), x=obj)
    for guard in (AbsenceGuard(), PresenceGuard()):
        assert not verdict(guard, StoredAttributeExprNode(X, "computed"), x=obj)


def test_stored_attributes_of_slots_modules_and_interceptors():
    class Slotted:
        __slots__ = ("a", "b")

    class Intercepting:
        def __getattribute__(self, name):
            raise AssertionError("user code ran")

    slotted = Slotted()
    slotted.a = 1
    assert StoredAttributeExprNode(X, "a").eval(Frame({"x": slotted})) == 1
    assert verdict(AbsenceGuard(), StoredAttributeExprNode(X, "b"), x=slotted)
    assert StoredAttributeExprNode(X, "exp").eval(Frame({"x": np})) is np.exp
    assert StoredAttributeExprNode(X, "a").eval(Frame({"x": types.SimpleNamespace(a=4)})) == 4
    assert not verdict(AbsenceGuard(), StoredAttributeExprNode(X, "a"), x=Intercepting())


def test_cells_and_globals_of_another_function():
    shift = 1

    def function():
        return shift

    frame = Frame({"x": function})
    shift = 2
    assert CellExprNode(X, "shift").eval(frame) == 2
    assert FunctionGlobalExprNode(X, "SCALE").eval(frame) == SCALE
    assert verdict(AbsenceGuard(), CellExprNode(X, "other"), x=function)
    assert not verdict(AbsenceGuard(), CellExprNode(X, "shift"), x=len)


@pytest.mark.parametrize(
    ("grow", "message"),
    [
        (lambda expr: UnaryExprNode(expr, "-"), "nested more than 500"),
        (lambda expr: BinaryExprNode(expr, expr, "+"), "more than 100000 nodes"),
    ],
)
def test_expressions_have_limits(grow, message):
    def grow_without_end():
        expr = X
        for _ in range(10_000):
            expr = grow(expr)

    with pytest.raises(ValueError, match=message):
        grow_without_end()
