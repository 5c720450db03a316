"""Random programs over sizes, ints and floats give what plain Python gives, errors included."""

import math
import random
import warnings

import numpy as np
import pytest

from guardcache import jit, stats

INTS = [-7, -2, -1, 0, 1, 2, 3, 4, 5, 8, 300, 2**63, -(10**400)]
FLOATS = [0.0, -0.0, 0.5, -1.5, 2.0, 3.25, 1e308, 5e-324, math.inf, -math.inf, math.nan]

NUMBERS = ["i", "j", "u", "v", "len(x)", "x.shape[1]", "y.size", "0", "1", "2", "-3", "0.5"]
NUMBER_FORMS = [
    *(f"({{n}} {sign} {{n}})" for sign in ("+", "-", "*", "/", "//", "%", "<", "==", ">=", "&")),
    *(f"{name}({{n}})" for name in ("-", "abs", "int", "float", "round", "bool", "math.floor")),
    *("math.sqrt({n})", "math.copysign({n}, {n})", "min({n}, {n})", "max({n}, {n}, {n})"),
    *("(({n}) ** 2)", "(u ** {n})", "(2 ** ({k} % 5 - 2))", "({n} if {n} else {n})", "{k}", "{k}"),
    *("({n} in (1, 2.0))", "len({a})", "{a}.size", "{a}.shape[-1]", "len(x[x > {n}])"),
]
INDICES = ["i", "j", "len(x)", "len(y)", "x.shape[1]", "1", "2", "-1"]
INDEX_FORMS = [
    *(f"({{k}} {sign} {{k}})" for sign in ("+", "-", "*", "//", "%")),
    *("min({k}, {k})", "abs({k})", "divmod({k}, 2)[1]", "({k} if {k} < {k} else {k})", "len({a})"),
]
ARRAYS = ["x", "y", "x", "x.T"]
ARRAY_FORMS = [
    *("({a} * {n})", "({n} - {a})", "({a} + {a})", "{a}[{k}:]", "{a}[{k}:{k}]", "{a}[:, :{k}]"),
    *("{a}[::{k}]", "{a}[{k}][None]", "{a}.reshape({k}, -1)", "np.concatenate([{a}, {a}])"),
    *("{a}.sum(axis={k}, keepdims=True)", "np.full(({k} % 4, 2), {n})", "({a} @ {a}.T)"),
    *("np.arange({k} % 7)[:, None]", "np.roll({a}, {k})", "np.where({a} > {n}, {n}, {a})"),
]
GRAMMAR = {"n": (NUMBERS, NUMBER_FORMS), "k": (INDICES, INDEX_FORMS), "a": (ARRAYS, ARRAY_FORMS)}


def expression(rng, kind, depth):
    leaves, forms = GRAMMAR[kind]
    if not depth or rng.random() < 0.25:
        return rng.choice(leaves)
    first, *others = rng.choice(forms).split("{")
    return first + "".join(expression(rng, part[0], depth - 1) + part[2:] for part in others)


def program(rng):
    source = f"""def f(log, x, y, i, j, u, v):
    log.append({expression(rng, "n", 2)})
    i += {expression(rng, "k", 1)}
    if {expression(rng, "n", 2)}:
        log.append(i)
    result = {expression(rng, "a", 2)}
    return result, result.shape, type({expression(rng, "n", 2)})"""
    namespace = {"np": np, "math": math}
    exec(source, namespace)
    return source, namespace["f"]


def arguments(rng, dtype):
    shape = [rng.choice([0, 1, 2, 3, 4, 4, 6, 6, 8]) for _ in range(2)]
    other = [size if rng.random() < 0.8 else rng.randrange(5) for size in shape]
    x, y = (np.arange(math.prod(each)).astype(dtype).reshape(each) for each in (shape, other))
    ints = [rng.choice(INTS) if rng.random() < 0.3 else rng.randint(1, 3) for _ in range(2)]
    floats = [rng.choice(FLOATS) if rng.random() < 0.4 else rng.random() for _ in range(2)]
    return x, y, *ints, *floats


def outcome(function, args):
    log = []
    try:
        array, *rest = function(log, *args)
    except Exception as error:
        return repr(log), type(error), str(error)
    if array.dtype == object:
        return repr((log, rest, array))
    # The sign of a NaN depends on which of two NaNs the processor is given first.
    return repr((log, rest)), array.dtype, np.where(array == array, array, 0).tobytes()


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_behave_as_plain_python(seed):
    rng, hits, calls = random.Random(seed), 0, 0
    with warnings.catch_warnings(action="ignore"):
        for _ in range(8):
            source, function = program(rng)
            wrapper = jit(function, dynamic=rng.choice([None, True]))
            dtype = rng.choice([np.float32, np.float64, np.int64, np.uint8])
            for _ in range(30):
                args = arguments(rng, dtype)
                assert outcome(wrapper, args) == outcome(function, args), (source, args)
            hits, calls = hits + stats(wrapper).hits, calls + stats(wrapper).calls
    # No two calls have the same arguments, so every hit is owed to symbolic values.
    assert hits > calls // 10
