import builtins
import gc
import operator
import random
import traceback
import types
import warnings
import weakref
from operator import add, mul

import numpy as np
import pytest

from guardcache.backends.eager import compile_function, compile_graph
from guardcache.sir import Graph, Location, Op, Statement, StatementKind, Symbol
from guardcache.sir._statement import BUILD
from tests.backends.builder import Builder, assert_identical

SMALL = np.arange(3.0)
# Large enough for NumPy to reuse a temporary's buffer, which shows in the result's layout.
C_ORDER = np.random.default_rng(0).random((200, 200))
F_ORDER = np.asfortranarray(C_ORDER)


def python(op, *args, outputs=(), **kwargs):
    op = op if isinstance(op, Op) else Op.of_function(op)
    return Statement(op, args, kwargs, outputs, kind=StatementKind.PYTHON)


def test_a_sum_compiles_to_the_bytecode_one_would_write():
    build = Builder(SMALL, SMALL)
    compiled = build.compile(build(add, *build.inputs))
    assert compiled.__code__.co_code == (lambda x, y: x + y).__code__.co_code


def test_a_graph_returns_a_tuple_of_its_outputs():
    build = Builder(SMALL)
    outputs = [build(np.exp, *build.inputs), *build.inputs]
    compiled = compile_graph(Graph(build.inputs, outputs, build.statements))
    assert_identical(compiled(SMALL), (np.exp(SMALL), SMALL))


def test_a_temporary_stays_one_and_a_named_value_does_not_become_one():
    product = F_ORDER * 2
    for named, expected in ((False, F_ORDER * 2 + C_ORDER), (True, product + C_ORDER)):
        build = Builder(F_ORDER, C_ORDER)
        f, c = build.inputs
        compiled = build.compile(build(add, build(mul, f, 2, named=named), c))
        assert_identical(compiled(F_ORDER, C_ORDER), expected)


@pytest.mark.parametrize("file", ["main.py", "other.py"])
def test_a_temporary_stays_one_across_other_statements(file):
    build = Builder(F_ORDER, C_ORDER)
    f, c = build.inputs
    product = build(mul, f, 2)
    build(np.exp, c)
    result = build(add, product, c, at=Location(file, 1, "g"))
    compiled = build.compile(result, Location("main.py", 1, "f"))
    assert_identical(compiled(F_ORDER, C_ORDER), F_ORDER * 2 + C_ORDER)


def test_a_named_value_is_no_temporary_under_another_symbol():
    build = Builder(F_ORDER, C_ORDER)
    f, c = build.inputs
    same = build(np.asarray, build(mul, f, 2, named=True))
    build(np.exp, c)
    product = F_ORDER * 2
    assert_identical(build.compile(build(add, same, c))(F_ORDER, C_ORDER), product + C_ORDER)


@pytest.mark.parametrize("array", [SMALL, C_ORDER], ids=["small", "large"])
def test_random_programs_run_in_order(array):
    rng = random.Random(0)
    for _ in range(150):
        build = Builder(array)
        values = {build.inputs[0]: array.copy()}
        for _ in range(12):
            function = rng.choice([add, operator.sub, add, operator.iadd, operator.setitem])
            x, y = (rng.choice(list(values)[-4:]) for _ in range(2))
            index = (slice(None),) * (function is operator.setitem)
            at = Location(rng.choice(["a.py"] * 4 + ["b.py"]), 1, "f")
            symbol = build(function, x, *index, y, at=at, named=rng.random() < 0.3)
            value = function(values[x], *index, values[y])
            if symbol:
                values[symbol] = value
        kept = rng.choices(list(values), k=2)
        assert_identical(build.compile(kept)(array.copy()), [values[symbol] for symbol in kept])


def test_a_long_chain_does_not_nest_too_deeply():
    build = Builder(SMALL)
    (x,) = build.inputs
    for _ in range(3000):
        x = build(add, x, 1)
    assert_identical(build.compile(x)(SMALL), SMALL + 3000)


def test_a_value_is_freed_after_its_last_use():
    build = Builder(SMALL)
    references, alive = [], Symbol("alive")
    y = build(np.exp, *build.inputs, named=True)
    build(add, y, y)
    build.statements += [
        python(lambda value: references.append(weakref.ref(value)), y),
        python(lambda: references[0]() is not None, outputs=(alive,)),
    ]
    assert build.compile(alive)(SMALL) is False


def test_python_statements_share_what_they_build():
    target, items = Symbol("target"), Symbol("items")
    odd_name = "a b'); raise"
    statements = [
        python(BUILD, [1], outputs=(items,)),
        python(setattr, target, odd_name, items),
        python(Op.of_method("append"), items, odd_name),
    ]
    compiled = compile_function([target], statements, {"items": items, "new": []})
    holder = types.SimpleNamespace()
    first, second = compiled(holder), compiled(holder)
    assert second == {"items": [1, odd_name], "new": []}
    assert second["items"] is getattr(holder, odd_name)
    assert first["items"] is not second["items"]
    assert first["new"] is not second["new"]


def test_a_cycle_through_a_constant_is_collected():
    class Holder:
        pass

    holder = Holder()
    holder.function = compile_function([], [], holder)
    assert holder.function() is holder
    reference = weakref.ref(holder)
    del holder
    gc.collect()
    assert reference() is None


def logarithm_in_two_modules():
    main, library = ({"__name__": name, "__builtins__": builtins} for name in ("main", "library"))
    build = Builder(SMALL)
    caller = Location("main.py", 12, "f", main)
    build(np.log, *build.inputs, at=Location("library.py", 40, "g", library, caller))
    build(np.log, *build.inputs, at=Location("main.py", 13, "f", main))
    return build.compile(None, Location("main.py", 10, "f", main))


def test_warnings_come_once_from_the_users_lines():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        compiled = logarithm_in_two_modules()
        compiled(SMALL)
        compiled(SMALL)
    assert [(w.filename, w.lineno) for w in caught] == [("library.py", 40), ("main.py", 13)]


def test_filters_go_by_the_users_module_and_tracebacks_show_the_call():
    compiled = logarithm_in_two_modules()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="library")
        with pytest.raises(RuntimeWarning) as caught:
            compiled(SMALL)
    frames = [(f.filename, f.lineno, f.name) for f in traceback.extract_tb(caught.tb)[1:]]
    assert frames == [("main.py", 12, "f"), ("library.py", 40, "g")]
