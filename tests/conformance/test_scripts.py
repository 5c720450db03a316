"""`jit` changes nothing over a sequence of calls and changes, and hits wherever it should."""

import types
from pathlib import Path

import pytest

import guardcache
from tests.conformance.scripts import check, scripts_in

SCRIPTS = [
    pytest.param(script, id=f"{path.stem}: {title}")
    for path in sorted(Path(__file__).parent.glob("*.txt"))
    for title, script in scripts_in(path)
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_script(script):
    check(script)


@pytest.mark.parametrize(
    "wrong",
    [
        "return x[:2] * 1",
        "return x[1:3]",
        "return x[:2].astype('f4')",
        "x[2] += 1; return x[:2]",
        "print(end='.'); return x[:2]",
        "x / 0; return x[:2]",
        "globals()['leaked'] = 1; return x[:2]",
    ],
)
def test_a_decorator_that_changes_behaviour_is_caught(wrong):
    def decorate(function):
        made = {}
        exec(f"def f(x): {wrong}", made)
        return guardcache.jit(types.FunctionType(made["f"].__code__, function.__globals__))

    script = "f = jit(lambda x: x[:2])\nf(x)  # miss"
    check(script)
    with pytest.raises(AssertionError, match="the runs differ"):
        check(script, decorate)


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("f = jit(lambda x: -x)\nf(x)  # hit", "the caches count"),
        ("f = jit(lambda x: -x)\nf(x)", "the caches count"),
        ("f = jit(lambda x: x)\nf(x)  # miss", "made 0 graphs"),
        ("f = jit(lambda x: -y)\nf(x)  # plain", "NameError"),
        ("f = jit(lambda x: -x)", "no graph"),
    ],
)
def test_a_script_that_does_not_do_what_it_says_is_caught(script, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check(script)
