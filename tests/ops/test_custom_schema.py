"""Schemas, and what is checked when an operator is defined."""

import inspect
import pickle
import random
import subprocess
import sys

import pytest

from guardcache import CustomOpError, GuardCacheError, custom_op
from guardcache._ops.custom import find_custom
from guardcache._ops.custom.parser import parse

FULL = (
    "a::b.out(Tensor(a!) x, Tensor[] xs, int[2] size=[1, -2], *, Tensor? z=None, float e=1e-5,"
    " bool on=True, str s='a, b)', Scalar k) -> (Tensor(a!) same, Tensor other)"
)


@custom_op("schemas::scale(Tensor x, float by=2, *, str mode='sum') -> Tensor")
def scale(x, by, *, mode="sum"):
    """Scales."""
    return x, by, mode


def test_every_part_of_a_schema_is_read():
    schema = parse(FULL)
    assert schema.name == "a::b.out"
    assert schema.split(schema.bind((1, 2), {"k": 3})) == (
        (1, 2, [1, -2]),
        {"z": None, "e": 1e-5, "on": True, "s": "a, b)", "k": 3},
    )
    assert [each.name for each in schema.arguments if each.type.is_mutated] == ["x"]
    assert [(each.name, each.source) for each in schema.results] == [("same", "x"), ("other", None)]


@pytest.mark.parametrize(
    ("marked", "fault"),
    [
        ("^", "a name such as"),
        ("f^(Tensor x) -> ()", "`::`"),
        ("a::f(^Tensr x) -> ()", "a type"),
        ("a::f(Tensor^) -> ()", "argument's name"),
        ("a::f(Tensor x,^) -> ()", "a type"),
        ("a::f(Tensor x ^Tensor y) -> ()", "`,` or"),
        ("a::f(Tensor(a! ^x) -> ()", "expected `\\)`"),
        ("a::f(Tensor x, int ^x) -> ()", "already an argument"),
        ("a::f(int ^lambda) -> ()", "Python keyword"),
        ("a::f(int n=^1.5) -> ()", "default of type int"),
        pytest.param(f"a::f(int n=^{'9' * 5000}) -> ()", "at most 300 digits", id="long int"),
        pytest.param(f"a::f(float e=^{'9' * 400}) -> ()", "at most 300 digits", id="long float"),
        ("a::f(Tensor x=^None) -> ()", "only an optional"),
        ("a::f(str s=^'sum) -> ()", "never closed"),
        ("a::f(int n=1, int ^m) -> ()", "needs a default"),
        ("a::f(*, int n, ^*, int m) -> ()", "only once"),
        ("a::f(Tensor x)^", "`->`"),
        ("a::f(Tensor x) -> ^Tensor(a!)", "no argument is"),
        ("a::f(Tensor x) -> ^str", "must be one `Tensor`"),
        ("a::f() -> (Tensor y, Tensor ^y)", "already a result"),
        ("a::f() -> () ^x", "the end of the schema"),
    ],
)
def test_a_bad_schema_is_pointed_at(marked, fault):
    text, position = marked.replace("^", ""), marked.index("^")
    with pytest.raises(CustomOpError, match=f"position {position}: .*{fault}") as caught:
        custom_op(text)
    assert str(caught.value).endswith(f"\n  {text}\n  {' ' * position}^")


def test_damaged_schemas_raise_nothing_else():
    rng, refused = random.Random(0), []
    for _ in range(500):
        at = rng.randrange(len(FULL))
        damage = rng.choice(["", *"()[]?!*=,'\"\n\x1b²٣", "None"])
        try:
            parse(FULL[:at] + damage + FULL[at + rng.choice([0, 1, 5, 500]) :])
        except CustomOpError as error:
            refused.append(str(error))
    assert len(refused) > 300
    assert "\x1b" not in "".join(refused)


def test_outside_jit_it_is_a_function_with_the_defaults_of_its_schema():
    assert scale(1) == (1, 2.0, "sum")
    assert scale(by=3, x=1, mode="max") == (1, 3, "max")
    assert (scale.__name__, scale.__doc__) == ("scale", "Scales.")
    assert str(inspect.signature(scale)) == "(x, by, *, mode='sum')"
    assert pickle.loads(pickle.dumps(scale)) is scale is find_custom("schemas::scale")


@pytest.mark.parametrize(
    ("args", "kwargs", "fault"),
    [
        ((), {}, "missing the argument 'x'"),
        ((1, 2, 3), {}, "2 arguments by position, not 3"),
        ((1,), {"x": 1}, "two values"),
        ((1,), {"size": 1}, "unexpected argument 'size'"),
    ],
)
def test_a_call_must_fit_the_schema(args, kwargs, fault):
    with pytest.raises(TypeError, match=fault):
        scale(*args, **kwargs)


def test_a_second_definition_names_the_first():
    with pytest.raises(GuardCacheError, match=r"schemas::scale is already defined at .*schema\.py"):
        custom_op("schemas::scale() -> ()")(lambda: None)
    assert find_custom("schemas::scale") is scale


def test_functions_must_fit_the_schema():
    define = custom_op("schemas::misfit(Tensor x, int n=1) -> ()")
    with pytest.raises(CustomOpError, match="body of schemas::misfit does not take"):
        define(lambda x: None)
    with pytest.raises(CustomOpError, match="defaults to 1 in the schema, but to 2"):
        define(lambda x, n=2: None)
    assert find_custom("schemas::misfit") is None
    with pytest.raises(CustomOpError, match="meta rule of schemas::scale does not take"):
        scale.register_meta(lambda: None)
    with pytest.raises(CustomOpError, match="must be one of 'torch'"):
        scale.register_converter("xla")
    with pytest.raises(TypeError, match="schema must be a str"):
        custom_op(len)


def test_importing_the_package_loads_no_operators():
    code = "import guardcache, sys; print('guardcache._ops' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
