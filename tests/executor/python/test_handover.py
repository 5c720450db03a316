"""What a graph break hands over: cells, and objects that clean up after themselves."""

import itertools

import numpy as np
import pytest

from guardcache import explain, jit, stats
from tests.conftest import run_both

X = np.arange(4.0)
opaque = (lambda value: value).__call__  # written in C, so nothing can inline it


def logging_items(x, log):
    try:
        yield x
        yield x
    finally:
        log.append("closed")


def leaves_a_generator(x, log):
    for item in logging_items(x * 2, log):
        x = x + item
        break
    return x * len(log)


def leaves_a_wrapped_generator(x, log):
    for index, item in enumerate(logging_items(x * 2, log)):
        x = x + item + index
        break
    return x * len(log)


def deletes_a_generator(x, log):
    items = logging_items(x * 2, log)
    x = x + next(items)
    del items
    return x * len(log)


def rebinds_a_generator(x, log):
    items = logging_items(x * 2, log)
    x = x + next(items)
    items = None
    return x * len(log)


def closure_without_locals(x, log):
    count = 0

    def double():
        nonlocal count, x
        x = x * 2
        log.append(sorted(locals()))
        count += opaque(1)
        try:
            x = x + count
        finally:
            log.append(locals()["count"])

    double()
    double()
    return x + count


@pytest.mark.parametrize(
    "function",
    [
        leaves_a_generator,
        leaves_a_wrapped_generator,
        deletes_a_generator,
        rebinds_a_generator,
        closure_without_locals,
    ],
)
def test_the_rest_behaves_as_plain_python_and_hits(function):
    wrapper = jit(function)
    for _ in range(3):
        run_both(function, wrapper, (X, []))
    assert stats(wrapper).graphs > 0
    assert stats(wrapper).hits == 2


def test_an_entry_that_drops_a_list_iterator_does_not_serve_a_generator():
    def first(make, log):
        for item in opaque(make(X, log)):  # noqa: B007
            break
        return item * len(log)

    wrapper = jit(first)
    for make in itertools.islice(itertools.cycle([lambda x, _: [x], logging_items]), 4):
        run_both(first, wrapper, (make, []))


def test_a_decorated_closure_without_locals_is_captured_around_a_break():
    x = X.copy()
    wrapper = jit(lambda: opaque(x * 2) + x)
    for _ in range(2):
        assert wrapper().tolist() == (X * 3).tolist()
    assert (stats(wrapper).graphs, stats(wrapper).hits) == (2, 1)


@pytest.mark.parametrize(
    "function",
    [lambda x: tuple(x * i for i in range(3000))[-1], lambda x: [x * i for i in range(3000)][-1]],
)
def test_a_long_comprehension_is_given_up_after_its_first_iterations(function):
    wrapper = jit(function)
    run_both(function, wrapper, (X,))
    assert "a loop is too long to unroll" in str(explain(wrapper))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (f"loss {x.sum():.3f}", x * 2),
        lambda x: (f"{x.min()} to {x.max()!r} of {len(x)}", x * 2),
        lambda x: ("from " + str(x.min()) + " to " + str(x.max()), x * 2),
    ],
)
def test_text_made_from_array_contents_needs_no_entry_for_each_value(function):
    wrapper = jit(function)
    for shift in range(5):
        run_both(function, wrapper, (X + shift,))
    assert stats(wrapper).hits == 4
