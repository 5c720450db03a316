"""Every spelling of one meaning has one primitive and equal operands."""

import contextlib
import inspect
import operator
import subprocess
import sys

import numpy as np
import pytest

import guardcache
from guardcache._errors import NotSupportedTensorArgumentError
from guardcache._ops import UnsupportedCallError, infer
from guardcache._ops.operands import parameters_of
from guardcache._ops.registry import PRIMITIVES, numpy_op
from guardcache.backends.eager import compile_graph
from guardcache.sir import MetaInfo, Op, Statement, StatementKind, Symbol, functionalize
from guardcache.sir.internal import map_symbols, symbols_in
from tests.ops.samples import SAMPLES
from tests.ops.test_rules import OPERATORS, SHARING_A_RULE, Case

X, Y = np.arange(6.0).reshape(2, 3), np.ones((2, 3))


def graph_of(function, *args):
    graphs = []

    def backend(sir, example_inputs):
        graphs.append(sir)
        return compile_graph(sir)

    guardcache.jit(function, backend=backend, fullgraph=True)(*args)
    (graph,) = graphs
    return graph


def meaning(statement):
    return statement.primitive.name, map_symbols(statement.operands, str)


SPELLINGS = {
    "sum": "np.sum(x, 0); x.sum(axis=0); np.add.reduce(x); x.sum(-2, None); np.sum(a=x, axis=(0,))",
    "prod": "x.prod(); np.prod(x, (1, 0), keepdims=0); np.multiply.reduce(x, None)",
    "max": "x.max(1); np.amax(x, -1); np.maximum.reduce(x, 1, None)",
    "any": "x.any(0); np.logical_or.reduce(x)",
    "cumsum": "x.cumsum(0); np.cumsum(x, axis=-2); np.add.accumulate(x)",
    "add": "x + y; np.add(x, y); operator.add(x, y); np.add(x, y, out=None)",
    "subtract": "operator.isub(x, y); np.subtract(x, y, x); np.subtract(x, y, out=(x,))",
    "less": "x < 2; np.less(x, 2)",
    "absolute": "abs(x); np.abs(x)",
    "transpose": "x.T; x.mT; np.transpose(x); x.transpose(); x.transpose(1, 0); x.swapaxes(0, -1)"
    "; np.transpose(x, [-1, 0]); np.moveaxis(x, 0, 1)",
    "reshape": "x.reshape(3, 2); np.reshape(x, (3, 2)); x.reshape([3, 2], order='c')",
    "matmul": "x @ y.T; np.matmul(x, y.T); np.linalg.matmul(x, y.T)",
    "clip": "x.clip(0, 1); np.clip(x, a_min=0, a_max=1); x.clip(max=1, min=0)",
    "astype": "x.astype('f4'); x.astype(dtype=np.float32)",
    "round": "x.round(); np.around(x, 0)",
    "copy": "x.copy(); np.copy(x, order='C')",
    "zeros": "np.zeros(3, float); np.zeros([3], dtype='f8')",
    "concatenate": "np.concatenate([x, y]); np.concatenate((x, y), -2)",
    "stack": "np.stack([x, y], -1); np.stack((x, y), axis=2)",
    "flip": "np.flip(x); np.flip(x, (-1, 0))",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_one_meaning_agree(name):
    functions = [eval(f"lambda x, y: {each}") for each in SPELLINGS[name].split("; ")]
    first, *others = (graph_of(each, X.copy(), Y).statements[-1] for each in functions)
    assert first.primitive.name == name
    for other in others:
        assert other.primitive is first.primitive
        assert meaning(other) == meaning(first), other.op


def test_the_op_stays_as_written_and_other_meanings_stay_apart():
    def f(x):
        return np.add.reduce(x), x.sum(), np.copy(x), x.copy(), np.sort(x), x.sort()

    statements = graph_of(f, X.copy()).statements
    assert [each.op.name for each in statements[:2]] == ["np.add.reduce", "sum"]
    assert meaning(statements[0]) == (
        "sum",
        {"a": "x", "axis": (0,), "dtype": None, "out": None, "keepdims": False},
    )
    assert len({repr(meaning(each)) for each in statements}) == len(statements)


def test_the_operands_of_every_sample_hold_its_symbols():
    for each in set(OPERATORS) - SHARING_A_RULE:
        for sample in SAMPLES[each.rule.__name__]:
            case = Case(sample, "f8", symbolic=False)
            with contextlib.suppress(UnsupportedCallError, NotSupportedTensorArgumentError):
                statement = infer(each, case.args, case.kwargs).statement(())
                assert statement.primitive is each.primitive
                assert "kwargs" not in statement.operands, (each.op, sample)
                assert set(symbols_in(statement.operands)) == set(statement.inputs)


def test_no_default_contradicts_numpy():
    """None also stands for the default, where the functions of one rule differ in it."""
    compared = 0
    for name, primitive in PRIMITIVES.items():
        op = numpy_op(name)
        with contextlib.suppress(ValueError):  # older versions have no signatures in C
            theirs = inspect.signature(op.function).parameters if op else {}
            for operand, default in parameters_of(primitive.rule)[2].items():
                known = theirs[operand].default if operand in theirs else None
                if default is not None and type(known) in (bool, int, float, str, tuple):
                    assert default == known, (name, operand)
                    compared += 1
    assert compared > 100


def test_statements_made_by_hand():
    x = Symbol("x", MetaInfo.from_numpy(X))
    by_hand = Statement(Op("total", np.sum), (x, 0), {"initial": 1})
    assert by_hand.primitive.name == "sum"
    assert by_hand.operands["axis"] == (0,)
    assert by_hand.operands["initial"] == 1
    assert meaning(Statement(Op("sum", print), (x,), {"end": ""})) == (
        "python.sum",
        {"args": ("x",), "kwargs": {"end": ""}},
    )
    assert meaning(Statement(Op.of_method("sum"), (x, 7))) == (
        "sum",
        {"args": ("x", 7), "kwargs": {}},
    )
    assert Statement(Op.of_method("sum"), (Symbol("opaque"),)).operands["kwargs"] == {}
    on_a_list = Statement(Op.of_function(operator.setitem), (x, 0, 1), kind=StatementKind.PYTHON)
    assert on_a_list.primitive.name == "python.setitem"


def test_sir_alone_knows_the_primitives():
    program = (
        "import numpy; from guardcache.sir import Op, Statement;"
        "print(Statement(Op('f', numpy.amax), ([1],)).primitive.name)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "max\n"


def test_custom_and_functional_statements():
    @guardcache.custom_op("primitives::scale_(Tensor(a!) x, *, float by=2.0) -> ()")
    def scale_(x, *, by=2.0):
        x *= by

    def f(x):
        scale_(x)
        x[0] = 1
        x += 1

    graph = graph_of(f, X.copy())
    assert meaning(graph.statements[0]) == ("primitives::scale_", {"x": "x", "by": 2.0})
    statements = functionalize(graph).statements
    names = [each.primitive.name for each in statements]
    assert names == ["update[primitives::scale_]", "scatter", "update[add]", "write_back"]
    assert statements[1].operands == {"a": statements[0].outputs[0], "index": 0, "value": 1}


def test_tensor_statements_are_not_read_as_numpys():
    torch = pytest.importorskip("torch")
    graph = graph_of(lambda t: torch.relu(t.transpose(0, 1) + 1), torch.ones(2, 3))
    names = [each.primitive.name for each in graph.statements]
    assert names == ["tensor.transpose", "tensor.add", "torch.relu"]
    assert meaning(graph.statements[0])[1] == {"args": ("t", 0, 1), "kwargs": {}}
