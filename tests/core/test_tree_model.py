"""The tree and the cache against a list that is scanned in order."""

import contextlib
import types

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import guardcache
from guardcache import CodeCache, Frame, GuardTree, exprs, guards

MAX_ENTRIES = 7
MISSING = object()
ARRAYS = [np.ones(shape, dtype) for shape in [(1,), (2,), (3,), (2, 2)] for dtype in ("f4", "f8")]
ATOMS = [0, 1, 2, True, 1.0, 0.0, -0.0, "a", "ab", None, (1,), (True,), [1, 2]]
VALUES = [*ATOMS, *ARRAYS, *(types.SimpleNamespace(a=atom) for atom in ATOMS[:4])]


def is_small(value):
    return value < 2 if type(value) in (int, bool, str) else False  # raises on a str


def has_shape(value, shape):
    return (
        type(value) is np.ndarray
        and value.ndim == len(shape)
        and all(n >= 2 if m is None else n == m for n, m in zip(value.shape, shape, strict=True))
    )


# Each kind: its parameters, the real guard, and the same test in plain Python.
GUARDS = {
    "value": (ATOMS, guards.ValueMatchGuard, lambda v, p: repr(v) == repr(p)),
    "type": ([int, str, float, np.ndarray], guards.TypeMatchGuard, lambda v, p: type(v) is p),
    "id": (VALUES[-6:], guards.IdMatchGuard, lambda v, p: v is p),
    "instance": ([int, object], guards.InstanceCheckGuard, isinstance),
    "length": ([1, 2], guards.LengthMatchGuard, lambda v, p: hasattr(v, "__len__") and len(v) == p),
    "dtype": (["f4", "f8"], guards.NumPyDtypeMatchGuard, lambda v, p: getattr(v, "dtype", 0) == p),
    "shape": (
        [(1,), (2,), (None,), (2, 2), (None, 2)],
        lambda p: guards.NumPyArrayShapeMatchGuard(p, 2),
        has_shape,
    ),
    "lambda": ([is_small], guards.LambdaGuard, lambda v, p: p(v)),
    "absent": ([None], lambda p: guards.AbsenceGuard(), lambda v, p: False),
}
PLACES = ["x", "y", "x.a"]
CHECKS = [
    (place, kind, index)
    for place in PLACES
    for kind, (parameters, _, _) in GUARDS.items()
    for index in range(len(parameters))
]
names = st.dictionaries(st.sampled_from("xy"), st.sampled_from(VALUES))


def make_node(place, kind, index):
    parameters, make_guard, _ = GUARDS[kind]
    name, _, attribute = place.partition(".")
    expr = exprs.LocalVarExprNode(name)
    expr = exprs.AttributeExprNode(expr, attribute) if attribute else expr
    return guards.GuardNode(make_guard(parameters[index]), [expr])


def holds(check, local_names):
    place, kind, index = check
    parameters, _, test = GUARDS[kind]
    name, _, attribute = place.partition(".")
    value = local_names.get(name, MISSING)
    value = getattr(value, attribute, MISSING) if attribute else value
    return kind == "absent" if value is MISSING else test(value, parameters[index])


def scan(chains, local_names):
    return next((c for c in chains if all(holds(check, local_names) for check in c)), None)


def outcome(function, *args):
    with contextlib.suppress(TypeError):
        return function(*args)
    return TypeError


class Comparison(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.tree, self.all_chains = GuardTree([]), []
        self.cache = CodeCache(MAX_ENTRIES)
        self.payloads = {}  # by chain, oldest first
        self.by_last_use = []
        self.evictions = 0
        self.frames = []

    def touch(self, chain):
        self.by_last_use = [*(other for other in self.by_last_use if other != chain), chain]

    @rule(data=st.data(), local_names=names, shared=st.integers(0, 4))
    def insert(self, data, local_names, shared):
        """Chains mostly hold for some frame and start like earlier ones, as a JIT's do."""
        likely = [check for check in CHECKS if outcome(holds, check, local_names)]
        rest = st.lists(st.sampled_from(likely) | st.sampled_from(likely + CHECKS), max_size=3)
        start = data.draw(st.sampled_from([(), *self.all_chains]))[:shared]
        chain = (*start, *data.draw(rest)) or (likely[0],)
        nodes = [make_node(*check) for check in chain]
        self.frames.append(local_names)
        self.all_chains.append(chain)
        self.tree.add_guard_chain(nodes)
        self.payloads[chain] = len(self.all_chains)
        self.cache.insert(nodes, len(self.all_chains))
        self.touch(chain)
        if len(self.payloads) > MAX_ENTRIES:
            del self.payloads[self.by_last_use.pop(0)]
            self.evictions += 1
        for earlier in self.frames[-6:]:
            self.look_up(earlier)

    @rule(local_names=names)
    def look_up(self, local_names):
        frame = Frame(local_names)
        first = outcome(scan, self.all_chains, local_names)
        expected = self.all_chains.index(first) if isinstance(first, tuple) else first
        assert outcome(self.tree.lookup, frame) == expected
        first = outcome(scan, self.payloads, local_names)
        assert outcome(self.cache.lookup, frame) == self.payloads.get(first, first)
        if first in self.payloads:
            self.touch(first)

    @precondition(lambda self: self.evictions > 3)
    @rule()
    def clear(self):
        guardcache.clear(self.cache)
        self.payloads, self.by_last_use, self.evictions = {}, [], 0

    @invariant()
    def counters_agree(self):
        counters = guardcache.stats(self.cache)
        assert (counters.entries, counters.evictions) == (len(self.payloads), self.evictions)


TestAgainstLinearScan = Comparison.TestCase
TestAgainstLinearScan.settings = settings(
    max_examples=60, stateful_step_count=60, derandomize=True, deadline=None, database=None
)
