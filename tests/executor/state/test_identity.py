"""Which names are one object: among many arguments, and between arguments and results."""

import random
import sys
import warnings

import numpy as np
import pytest

from guardcache import explain, jit, stats


class Counter:
    def __init__(self):
        self.count = 0


def bump_attributes(counters):
    for counter in counters:
        counter.count += 1
    return [counter.count for counter in counters]


def bump_items(counters):
    for counter in counters:
        counter[0] += 1
    return [counter[0] for counter in counters]


KINDS = [(bump_attributes, Counter), (bump_items, lambda: {0: 0}), (bump_items, lambda: [0])]


@pytest.mark.parametrize(("function", "make"), KINDS)
def test_guards_grow_with_the_objects_and_not_with_their_pairs(function, make):
    f = jit(function, fullgraph=True)
    for _ in range(2):
        assert f([make() for _ in range(100)]) == [1] * 100
    assert stats(f).hits == 1
    assert len(explain(f).entries[0].guards) < 600


@pytest.mark.parametrize(("function", "make"), KINDS)
def test_every_pattern_of_aliases_among_many_objects_is_told_apart(function, make):
    f, rng, size = jit(function, fullgraph=True), random.Random(0), 24
    patterns = [list(range(size)) for _ in range(16)]
    for pattern in patterns[1:]:
        for _ in range(rng.choice([1, 1, 3])):
            pattern[rng.randrange(size)] = rng.randrange(size)
    for pattern in patterns * 2:
        pool = [make() for _ in range(size)]
        assert f([pool[at] for at in pattern]) == [pattern.count(at) for at in pattern]
    assert stats(f).hits >= len(patterns)


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (lambda t: t[:], lambda: tuple(range(2))),
        (lambda t: t[::-1], lambda: tuple(range(2))),
        (lambda t: t + (), lambda: tuple(range(2))),  # noqa: RUF005
        (lambda t: () + t, lambda: tuple(range(2))),  # noqa: RUF005
        (lambda t: t * 1, lambda: tuple(range(2))),
        (lambda t: t[:], lambda: [0, 1]),
        (lambda s: str(s).strip(), lambda: str(1234)),
        (lambda n: float(n), lambda: float("nan")),
    ],
)
def test_an_argument_comes_back_itself_where_python_makes_no_copy(function, make):
    f = jit(function, fullgraph=True)
    for argument in (make(), make()):
        assert (f(argument) is argument) == (function(argument) is argument)
    assert stats(f).hits == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda n: f"{n:n}",
        lambda n: "{:>8n}!".format(n),  # noqa: UP032
        lambda n: "{:{}}".format(n, "n"),
        lambda n: "{:{}n}".format(n, 8),
        lambda n: "{:{kind}}".format(n, kind="n"),
        lambda n: n.__format__("n"),
    ],
)
def test_a_format_that_depends_on_the_locale_is_not_folded(function, falls_back):
    falls_back(function, (1234,), "locale")


def test_a_warning_from_a_constant_is_given_on_every_call():
    f = jit(lambda flag: ~flag)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [f(True), f(True)] == [-2, -2]
    assert len(caught) == (2 if sys.version_info >= (3, 12) else 0)


@pytest.mark.parametrize(
    ("make", "name", "changed"),
    [(lambda: np.dtype("i4,f4"), "names", ("a", "b")), (lambda: np.iinfo("int32"), "bits", 8)],
)
def test_each_call_gets_its_own_changeable_constant(make, name, changed):
    wrapper = jit(lambda: [make()] * 2, fullgraph=True)
    first, same = wrapper()
    assert first is same
    setattr(first, name, changed)
    assert getattr(wrapper()[0], name) == getattr(make(), name)
    assert stats(wrapper).hits == 1


def joined(text):
    return text[:2] + text[2:]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda text: joined(text) is text, "abcd"),
        (lambda text: joined(text) is joined(text), "abcd"),
        (lambda data: joined(data) is joined(data), b"abcd"),
        (lambda items: joined(items) is joined(items), (1, 2, 3)),
        (lambda n: n * 2 is n + n, 1000),
        (lambda n: n / 2 is n / 2, 1000),
        (lambda n: np.ones(n).shape[0] is n, 1000),
        (lambda x: x.shape[0] is x.shape[0], np.ones(1000)),
        (lambda table: next(iter(table)) is next(iter(table)), {(1, 2): 0}),
    ],
)
def test_is_on_equal_values_is_left_to_python(function, value, dynamic):
    f = jit(function, dynamic=dynamic)
    assert [f(value), f(value)] == [function(value)] * 2
    assert (stats(f).fallbacks, stats(f).breaks) == (2, 1)
    assert "`is` compares" in explain(f).breaks[0].reason


def constant_twice():
    return [(1, (2.5, "three")) for _ in range(2)]


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda text: (joined(text), text), "abcd"),
        (lambda text: (joined(text), joined(text), "abcd"), "abcd"),
        (lambda text: [joined(text), joined(text)], "abcd"),
        (lambda text: tuple({"a": joined(text), "b": joined(text)}.values()), b"abcd"),
        (lambda n: (n * 2, n + n, 2000), 1000),
        (lambda n: ((n, 1), (n, 1), (n + 0, 1), (n + 0, 1)), 1),
        (lambda n: [n / 2] * 2 + [n / 2], 3),
        (lambda _: [*constant_twice(), *[each[1] for each in constant_twice()]], None),
    ],
)
def test_results_are_one_object_exactly_where_they_are_in_python(function, value):
    def pattern(results):
        return [[one is other for other in (*results, value)] for one in results]

    f = jit(function, fullgraph=True)
    assert pattern(f(value)) == pattern(f(value)) == pattern(function(value))
    assert stats(f).hits == 1
