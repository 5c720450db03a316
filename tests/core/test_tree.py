import collections

import pytest

from guardcache import Frame, GuardTree
from guardcache.exprs import AttributeExprNode, BinaryExprNode, ConstantExprNode, LocalVarExprNode
from guardcache.guards import (
    DummyGuardNode,
    ExprGuardNode,
    GuardNode,
    LambdaGuard,
    LengthMatchGuard,
    TypeMatchGuard,
    ValueMatchGuard,
)

X, Y = LocalVarExprNode("x"), LocalVarExprNode("y")


def equals(expr, value, **links):
    return GuardNode(ValueMatchGuard(value), [expr], **links)


def fails_with(error):
    def check(value):
        raise error

    return GuardNode(LambdaGuard(check), [X])


def test_linked_nodes_give_their_index_or_the_first_answer_of_a_successor():
    leaves = [equals(Y, 1, return_cache_index=0), DummyGuardNode(return_cache_index=1)]
    root = equals(X, 1, next_guard_nodes=[DummyGuardNode(False, return_cache_index=9), *leaves])
    answers = [root.lookup(Frame({"x": x, "y": y})) for x, y in [(1, 1), (1, 2), (2, 1)]]
    assert answers == [0, 1, None]
    root.return_cache_index = 5
    assert root.lookup(Frame({"x": 1})) == 5
    assert (root.exprs, root.get_guard_name()) == ([X], "ValueMatchGuard")


def test_cycles_and_long_chains_of_links_end():
    first = node = DummyGuardNode()
    for _ in range(100_000):
        node = DummyGuardNode(next_guard_nodes=[node])
    first.next_guard_nodes = [node]
    assert node.lookup(Frame()) is None
    assert node.stringify().endswith("(as above)")


def test_the_oldest_passing_chain_wins_across_branches():
    is_int = GuardNode(TypeMatchGuard(int), [X])
    tree = GuardTree([[is_int, equals(Y, 0)], [equals(Y, 1)], [is_int], [is_int]])
    assert tree.add_guard_chain([DummyGuardNode()]) == 4
    frames = [{"x": 1, "y": 0}, {"x": 1, "y": 1}, {"x": 1, "y": 2}, {}]
    assert [tree.lookup(Frame(names)) for names in frames] == [0, 1, 2, 4]
    assert (is_int.next_guard_nodes, is_int.return_cache_index) == ([], None)


def test_equal_expressions_and_checks_run_once_per_lookup():
    calls = collections.Counter()

    class Counting:
        @property
        def size(self):
            calls["size"] += 1
            return 5

    def is_odd(value):
        calls["is_odd"] += 1
        return value % 2

    def chain(bound):
        size = AttributeExprNode(LocalVarExprNode("x"), "size")
        return [
            ExprGuardNode(BinaryExprNode(size, ConstantExprNode(-bound), ">")),
            GuardNode(LambdaGuard(is_odd), [size]),
            equals(size, bound),
        ]

    tree = GuardTree([chain(bound) for bound in range(6)])
    for lookups in (1, 2):
        assert tree.lookup(Frame({"x": Counting()})) == 5
        assert calls == {"size": lookups, "is_odd": lookups}


def test_entries_that_differ_in_an_exact_test_are_not_tried_in_turn():
    class Sized:
        asked = 0

        def __len__(self):
            self.asked += 1
            return 700

    sized = Sized()
    tree = GuardTree([[GuardNode(LengthMatchGuard(n), [X])] for n in range(1000)])
    assert tree.lookup(Frame({"x": sized})) == 700
    assert sized.asked <= 2


def test_a_guard_runs_only_after_the_earlier_checks_of_its_chain():
    tree = GuardTree([[equals(Y, 1), fails_with(AssertionError())], [equals(Y, 2)]])
    assert tree.lookup(Frame({"x": 0, "y": 2})) == 1


def test_an_exception_counts_only_where_a_linear_scan_would_meet_it():
    shared = GuardNode(TypeMatchGuard(int), [X])
    tree = GuardTree([[shared, equals(X, 0)], [equals(Y, 1)], [shared, fails_with(OSError())]])
    assert tree.lookup(Frame({"x": 1, "y": 1})) == 1
    with pytest.raises(OSError, match=r"^$"):
        tree.lookup(Frame({"x": 1, "y": 2}))


def test_guard_nodes_is_a_linked_snapshot():
    is_int = GuardNode(TypeMatchGuard(int), [X])
    tree = GuardTree([[is_int, equals(X, 1)], [is_int, equals(X, 2), equals(Y, "a")]])
    (root,) = tree.guard_nodes
    assert root.lookup(Frame({"x": 2, "y": "a"})) == 1
    root.next_guard_nodes = []
    assert tree.lookup(Frame({"x": 1})) == 0
    assert tree.stringify().splitlines() == [
        "x: type int",
        "- x: 1 -> 0",
        "- x: 2",
        "  y: 'a' -> 1",
    ]


def test_deep_trees_need_no_stack():
    nodes = [equals(X, 0) for _ in range(2000)]
    tree = GuardTree([[*nodes[:n], equals(Y, n)] for n in range(len(nodes))])
    tree.add_guard_chain(nodes * 50)
    assert tree.lookup(Frame({"x": 0, "y": 1999})) == 1999
    assert tree.lookup(Frame({"x": 0, "y": -1})) == 2000
