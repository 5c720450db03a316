"""Every lowered operator on every backend, against NumPy, on the samples of the meta rules."""

import operator
import random

import numpy as np
import pytest

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._ops import UnsupportedCallError, find_function, infer
from guardcache.backends import registry
from guardcache.backends._offload.builder import is_lowered_as_view
from guardcache.backends._offload.fusion import place
from guardcache.backends.eager import compile_function
from guardcache.sir import Graph, Statement, Symbol
from guardcache.sir.internal import IN_PLACE
from tests.ops.samples import SAMPLES, M, c
from tests.ops.test_rules import OPERATORS, Case

pytestmark = pytest.mark.filterwarnings("ignore")

# In-place operators are stores, which test_frameworks.py covers.
LOWERED = [
    each
    for each in OPERATORS
    if "offload" in each.primitive.lowerings and each.op.function not in IN_PLACE
]
DTYPES = ["f8", "f4", "i8", "i4", "?", "u1", "i1", "c16", ">f8", "f2"]
FLOATS = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.75, 7, 1e-9, np.inf, -np.inf, np.nan]
SAMPLES_PER_DTYPE = 6
LACKS = {"paddle": {"np.hypot"}}


def values_for(case, rng, may_cancel):
    for symbol in case.symbols:
        value = case.value(symbol, {})
        if isinstance(value, np.ndarray):
            kind = value.dtype.kind
            pool = {"f": FLOATS, "b": [0, 1], "c": [1 + 2j, -0.5j, 3]}.get(kind)
            if pool is None:
                limits = np.iinfo(value.dtype)
                pool = [0, 1, 2, 3, 7, limits.max, limits.max - 1]
                pool.append(limits.min if may_cancel or limits.bits < 64 else 0)
                pool += [-1, -5] * (kind == "i")
            pool = pool if rng.random() < 0.5 else pool[:5]
            value = np.array(rng.choices(pool, k=value.size), value.dtype).reshape(value.shape)
        yield value


def program(each, sample, dtype, rng):
    """The inputs, statements and values of a sample, and NumPy's result. None if it has none."""
    case = Case(sample, dtype, symbolic=False)
    statements = []

    def emit(each, *args, **kwargs):
        inference = infer(each, args, kwargs)
        statements.append(inference.statement([Symbol("t", meta) for meta in inference.metas]))
        return statements[-1].outputs[0] if len(inference.metas) == 1 else inference.returns

    # As floats, the two ends of int64 cancel, and what is left depends on the order of the sum.
    values = list(values_for(case, rng, may_cancel=each.primitive.name != "mean"))
    try:
        first, *others = case.args
        if each.op.method and not isinstance(first, Symbol):
            return None
        # A view is lowered only between statements that are.
        is_view = is_lowered_as_view(Statement(each.op))
        first = emit(find_function(operator.pos), first) if is_view else first
        result = emit(each, first, *others, **case.kwargs)
        result = emit(find_function(operator.pos), result) if is_view else result
        copies = [v.copy() if isinstance(v, np.ndarray) else v for v in values]
        expected = compile_function(case.symbols, statements, result)(*copies)
    except (UnsupportedCallError, NotSupportedTensorArgumentError):
        return None
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError):
        return None
    return result and (Graph(case.symbols, [result], statements), values, expected)


def run(graph, values, backend):
    placed = place(graph, registry.load(backend))
    results = compile_function(graph.inputs, placed.program, tuple(graph.outputs))(*values)
    assert {kernel.reason for kernel in placed.kernels} <= {"", "an array is empty"}, str(placed)
    return results, {each.op for kernel in placed.kernels for each in kernel.statements}


def difference(got, expected):
    if type(got) is not type(expected):
        return f"{type(got)} is not {type(expected)}"
    got, expected = np.asarray(got), np.asarray(expected)
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return f"{got.dtype}{got.shape} is not {expected.dtype}{expected.shape}"
    same = got == expected
    if expected.dtype.kind in "fc":
        tolerance = 20 * np.finfo(expected.dtype).resolution
        same = np.isclose(got, expected, tolerance, tolerance, equal_nan=True)
    return None if same.all() else f"{got[~same][:3]} is not {expected[~same][:3]}"


def programs(each, dtype, count, rng):
    """The first sample that is valid, then random ones."""
    samples = SAMPLES[each.rule.__name__]
    plain = [c(M), c(M, M)] if each.rule.__name__ in ("_ufunc", "_operator") else samples
    first = filter(None, (program(each, sample, dtype, rng) for sample in plain))
    yield from filter(None, [next(first, None)])
    chosen = rng.sample(samples, min(count, len(samples)))
    yield from filter(None, (program(each, sample, dtype, rng) for sample in chosen))


@pytest.mark.parametrize("backend", ["torch", "paddle"])
def test_every_lowered_operator_gives_numpys_results(backend):
    pytest.importorskip(backend)
    rng, ran, wrong = random.Random(0), set(), {}
    for each in LOWERED:
        for dtype in DTYPES:
            for graph, values, expected in programs(each, dtype, SAMPLES_PER_DTYPE, rng):
                (got,), ops = run(graph, values, backend)
                ran |= ops
                if problem := difference(got, expected):
                    wrong.setdefault(f"{each.op} on {dtype}", f"{problem} in {graph}")
    assert not wrong, "\n".join(f"{key}: {text}" for key, text in wrong.items())
    assert {each.op.name for each in LOWERED if each.op not in ran} == LACKS.get(backend, set())


def first_lowered(each, dtypes, target, rng):
    """A list of one program that is a single kernel, or of none."""
    for found in (found for dtype in dtypes for found in programs(each, dtype, 40, rng)):
        placed = place(found[0], target)
        if len(placed.program) == len(placed.kernels) == 1:
            return [found]
    return []


def check_together(batch, backend):
    """Run the programs as one graph, and give the operators that the backend took."""
    graphs, values, expected = zip(*batch, strict=True)
    fields = ("inputs", "outputs", "statements")
    whole = Graph(*([x for graph in graphs for x in getattr(graph, name)] for name in fields))
    results, ran = run(whole, [value for some in values for value in some], backend)
    problems = zip(map(difference, results, expected), graphs, strict=True)
    wrong = [f"{problem} in {graph}" for problem, graph in problems if problem]
    assert not wrong, "\n".join(wrong)
    return ran


def test_every_lowered_operator_gives_numpys_results_on_jax():
    """XLA compiles slowly, so each operator gets floats, integers and one other dtype."""
    pytest.importorskip("jax")
    rng, target, batch = random.Random(0), registry.load("jax"), []
    for each in LOWERED:
        batch += first_lowered(each, ("f8", "i8"), target, rng)
        for dtype in (rng.choice(["i8", "i4", "u8"]), rng.choice([*DTYPES, "u2", "u4"])):
            batch += programs(each, dtype, 0, rng)
    ran = check_together(batch, "jax")
    assert not {each.op.name for each in LOWERED if each.op not in ran}


def test_every_lowered_operator_compiles_to_numpys_results():
    """One kernel holds them all, because each run of the C++ compiler takes seconds."""
    pytest.importorskip("torch")
    rng, target, batch = random.Random(0), registry.load("inductor"), []
    for each in LOWERED:
        batch += first_lowered(each, ("f8", "i8"), target, rng)
    ran = check_together(batch, "inductor")
    assert not {each.op.name for each in LOWERED if each.op not in ran}
