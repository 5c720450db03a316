import operator

import numpy as np
import pytest

from guardcache.sir import Graph, Location, MetaInfo, Op, Statement, Symbol, SymbolicSize, validate

MATRIX = MetaInfo.from_numpy(np.zeros((3, 8), np.float32), dynamic_axes=[0])
NEGATE = Op.of_function(operator.neg)
x, y, z = (Symbol(name, MATRIX) for name in "xyz")


def test_from_numpy_makes_the_given_axes_symbolic():
    rows = SymbolicSize.variable("rows")
    assert MATRIX.shape == (SymbolicSize.variable("s0"), 8)
    assert MetaInfo.from_numpy(np.zeros((3, 8)), {-1: rows}).shape == (3, rows)
    with pytest.raises(ValueError, match="dynamic_axes"):
        MetaInfo.from_numpy(np.zeros(3), [1])
    with pytest.raises(TypeError, match="not list"):
        MetaInfo.from_numpy([1])


def test_arrays_scalars_and_numbers_have_different_metas():
    metas = [*map(MetaInfo.from_numpy, (np.array(1.0), np.float64(1)))]
    metas.append(MetaInfo.from_number_type(float))
    assert len(set(metas)) == 3
    assert [meta.python_type for meta in metas] == [np.ndarray, np.float64, float]


def test_a_graph_prints_as_python():
    statements = [
        Statement(
            Op.of_function(operator.pow), (-2, x), {}, (y,), location=Location("a/m.py", 7, "f")
        ),
        Statement(Op.of_function(operator.setitem), (y, np.s_[1:, ::2], 0), mutates=(y,)),
        Statement(Op.of_function(operator.iadd), (y, x), mutates=(y,)),
        Statement(Op.of_method("astype"), (y,), {"dtype": np.float32}, (z,)),
    ]
    graph = Graph([x], [z], statements)
    validate(graph)
    assert str(graph).splitlines() == [
        'def graph(x: "float32[s0, 8]"):',
        "    y = (-2) ** x  # float32[s0, 8], m.py:7",
        "    y[1:, ::2] = 0",
        "    y += x",
        "    z = y.astype(dtype=np.float32)  # float32[s0, 8]",
        "    return (z,)",
    ]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (Statement(NEGATE, ([slice(z)],), {}, (y,)), "statement 0.*z is used before"),
        (Statement(NEGATE, (x,), {}, (x,)), "`x = -x`: x is defined twice"),
        (Statement(NEGATE, (x,), {}, (y, z)), "need `unpacks`"),
        (Statement(NEGATE, (x,), {}, (y,), mutates=(z,)), "not an argument"),
        (Statement(NEGATE, (x,)), "the outputs: y is used before"),
    ],
)
def test_the_validator_names_the_fault(statement, message):
    with pytest.raises(ValueError, match=message):
        validate(Graph([x], [y], [statement]))
