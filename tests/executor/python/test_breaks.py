"""Graph breaks: the rest of the function is resumed, captured and counted."""

import contextlib
import gc
import sys
import traceback
import warnings
import weakref

import numpy as np
import pytest

import guardcache
from guardcache import CacheMissError, explain, jit, stats
from guardcache.backends.eager import compile_graph
from tests.conftest import run_both

X = np.arange(4.0)
opaque = (lambda value: value).__call__  # written in C, so nothing can inline it


class Box:
    def __init__(self, gain):
        self.gain = gain

    def scale(self, x, *, by=1):
        return opaque(x * self.gain) * by

    def __call__(self, x):
        return opaque(x + 1) * 2


class Child(Box):
    def scale(self, x):
        y = opaque(x * 2)
        return super().scale(y + 1)


def branch(x):
    y = x * 2
    return y + 1 if y.sum() > 0 else y - 1


def nested_calls(x):
    return np.add(x * 2, np.reshape(x, -1).clip(opaque(1), a := opaque(2)), dtype=float) + a


def keywords_and_stars(x):
    args, options = [x * 2], {"by": 3}
    return Box(2).scale(opaque(*args), **options) + Box(3).scale(x, by=opaque(2))


def in_callees(x):
    return Box(2)(Child(3).scale(branch(x))) * 2


def shared_cells(x):
    count = 0

    def bump(by=1, *, times=1):
        nonlocal count
        count += by * times

    bump()
    y = opaque(x * count)
    opaque(bump)()
    bump(2)
    return y * count


def aliased_containers(x):
    items = [x * 2]
    table = {"items": items, "box": Box(items)}
    opaque(table)["items"].append(x)
    return items[0] + items[1], table["box"].gain is items


def unbound_locals(x):
    y = x * 2
    if opaque(False):
        z = 1
    del x
    return y + 1, sorted(locals()), "z" in locals() and z


def for_loop(x):
    for i in range(5):
        x = opaque(x * 2) + i
    else:
        x = x - 1
    return x


def loops_over_other_iterators(x):
    for i, (key, a) in enumerate(zip({"a": 1, "b": 2}, [x, x * 2], strict=True)):
        for b in reversed([1, 2, 3]):
            if (a * b).sum() > 12:
                break
            x = x + i * len(key)
    return x


def while_loop(x):
    x = abs(x) * 2
    while x.max() > 1:
        x = x / 2
    return x


def comprehensions(x):
    y = x * 2
    kept = [opaque(y + i) for i in range(3) if i != 1]
    return (
        sum(opaque(k) for k in kept) * 2,
        all(k.any() for k in kept),
        {i: y + 1 for i in opaque("a") if i},
    )


def short_circuits(x):
    y = x * 2
    return (y.any() and y + 1), (y.all() or not y.any()), 0 < y[1] < 5


def unpacks_and_formats(x):
    first, *rest = opaque((x * 2).tolist())
    return x * first, f"{x.sum():.1f} {rest!r}", {float(x[1])}


def class_method_of_a_builtin(x):
    return dict.fromkeys(opaque("ab"), x * 2)["a"] + 1


def imports_and_classes(x):
    y = x * 2
    from math import pi

    class Local:
        gain = pi

    gain = type.__getattribute__.__call__(Local, "gain")

    match opaque([1, {"a": 2}]):
        case [one, {"a": two}]:
            return y * gain + one + two


def generator_in_state(x):
    def pieces():
        yield x * 2
        yield x * 3

    stream = pieces()
    first = next(stream)
    return opaque(first) + next(stream) * x


def handles_an_error(x):
    y = x * 2
    try:
        y = y[opaque(9)]
    except IndexError:
        y = y + 1
    finally:
        x += 1
    with contextlib.suppress(KeyError):
        y = y * 2
        raise KeyError
    return y


def annotated_closure(x):
    y = x * 2

    def later(k: int = 2) -> int:
        return y * k

    return opaque(later).__annotations__["k"] is int, later() + 1


@pytest.mark.parametrize(
    ("function", "graphs"),
    [
        (branch, 3),
        (nested_calls, 2),
        (keywords_and_stars, 4),
        (in_callees, 7),
        (shared_cells, 2),
        (aliased_containers, 2),
        (unbound_locals, 2),
        (for_loop, 3),
        (loops_over_other_iterators, 2),
        (while_loop, 2),
        (comprehensions, 2),
        (short_circuits, 2),
        (unpacks_and_formats, 2),
        (class_method_of_a_builtin, 1),
        (imports_and_classes, 2),
        (generator_in_state, 1),
        (handles_an_error, 1),
        (annotated_closure, 2),
    ],
)
def test_the_parts_are_captured_and_then_hit(function, graphs):
    wrapper = jit(function, control_flow=False)
    for x in (X, -X) * 2:
        run_both(function, wrapper, (x,))
    warm = stats(wrapper)
    for x in (X, -X):
        run_both(function, wrapper, (x,))
    assert stats(wrapper).hits == warm.hits + 2
    assert (stats(wrapper).calls, stats(wrapper).fallbacks) == (6, 0)
    assert stats(wrapper).graphs == warm.graphs >= graphs
    assert warm.breaks == len(explain(wrapper).breaks) > 0


def test_a_call_is_a_miss_if_any_part_is_compiled():
    wrapper = jit(branch, control_flow=False)
    counts = []
    for x in (X, X, -X, -X):
        wrapper(x)
        counts.append((stats(wrapper).hits, stats(wrapper).misses))
    assert counts == [(0, 1), (1, 1), (1, 2), (2, 2)]
    (stop,) = explain(wrapper).breaks
    assert (stop.file, stop.line) == (__file__, branch.__code__.co_firstlineno + 2)
    assert [entry.resumes_at is None for entry in explain(wrapper).entries] == [True, False, False]
    guardcache.clear(wrapper)
    wrapper(X)
    assert (stats(wrapper).misses, stats(wrapper).graphs) == (1, 2)
    with guardcache.frozen(wrapper), pytest.raises(CacheMissError):
        wrapper(-X)


def test_a_function_without_any_graph_counts_as_a_fallback():
    wrapper = jit(lambda x: opaque(opaque(x)))
    assert all(wrapper(X) is X for _ in range(20))
    assert (stats(wrapper).fallbacks, stats(wrapper).calls) == (20, 20)
    assert explain(wrapper).entries[0].is_fallback


@pytest.mark.parametrize("backend", ["eager", compile_graph])
def test_a_break_in_a_loop_does_not_grow_the_stack(backend):
    def function(x):
        depths = set()
        for _ in range(1200):
            x = x + 1
            depths.add(opaque(frames_above)())
        return x, len(depths)

    frames_above = (lambda: len(list(traceback.walk_stack(sys._getframe())))).__call__
    wrapper = jit(function, backend=backend)
    run_both(function, wrapper, (X,))
    assert 0 < stats(wrapper).graphs < 5
    went_plain = any("loops broke 16 times" in each.reason for each in explain(wrapper).breaks)
    assert went_plain == (backend == "eager")


def test_tracebacks_name_the_users_lines_through_every_part():
    def inner(x):
        return opaque(x * 2).reshape(3)

    def outer(x):
        y = opaque(x + 1)
        return inner(y) * 2

    def lines(function):
        with pytest.raises(ValueError, match="cannot reshape") as caught:
            function(X)
        frames = traceback.extract_tb(caught.tb)[1:]
        return [(f.name, f.lineno) for f in frames if f.filename == __file__]

    wrapper = jit(outer)
    assert lines(wrapper) == lines(wrapper) == lines(outer)


def test_a_warning_can_be_aimed_at_the_caller():
    def callee(x):
        warnings.warn("from the callee", stacklevel=2)
        return x * 2

    def function(x):
        warnings.warn("from the function", stacklevel=2)
        return callee(x + 1)

    def places(f):
        with pytest.warns(UserWarning, match="from the") as caught:
            f(X)
        return [(each.filename, each.lineno) for each in caught]

    wrapper = jit(function)
    assert places(wrapper) == places(wrapper) == places(function)


def test_a_callee_sees_the_callers_variables():
    def evaluate(text):
        return eval(text, {}, sys._getframe(1).f_locals)

    def function(x):
        y = x * 2
        return (lambda: y)() * evaluate("x + y")

    wrapper = jit(function)
    for _ in range(2):
        run_both(function, wrapper, (X,))
    assert stats(wrapper).hits == 1


def test_values_die_when_they_would_and_the_wrapper_is_collected():
    def function(x):
        y = x * 2
        reference = weakref.ref(y)
        del y
        with contextlib.nullcontext():
            return reference() is None

    wrapper = jit(function)
    assert [wrapper(X), wrapper(X)] == [True, True]
    looping = jit(for_loop)
    looping(X)
    references = weakref.ref(wrapper), weakref.ref(looping)
    del wrapper, looping
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_new_closure_can_be_returned():
    def make(x, k):
        y = x * 2

        def power(n=k):
            return y if n == 0 else y * power(n - 1)

        return power

    wrapper = jit(make, fullgraph=True)
    first, second = wrapper(X, 1), wrapper(X + 1, 2)
    assert (first()[1], second()[1], first.__qualname__) == (4, 64, make(X, 1).__qualname__)
    assert stats(wrapper).hits == 1


def nested_loops(x):
    y = x * 2
    for i in range(200):
        for _ in range(i, 200):
            y[0] += 1
    return y


def counting(x):
    y, n = x * 2, 0
    while n < 100_000:
        n += 1
    return y + n


def long_loop_in_callee(x):
    return nested_loops(x + 1) * 2


@pytest.mark.parametrize(
    ("function", "graphs"), [(nested_loops, 1), (counting, 1), (long_loop_in_callee, 2)]
)
def test_a_long_loop_runs_plain_after_a_graph_of_what_came_before(function, graphs):
    wrapper = jit(function, control_flow=False)
    for _ in range(2):
        run_both(function, wrapper, (X,))
    assert (stats(wrapper).hits, stats(wrapper).graphs) == (1, graphs)
    assert "to unroll" in explain(wrapper).breaks[0].reason
    assert len(explain(wrapper).entries[0].sir.splitlines()) < 5


def test_a_loop_that_is_left_early_is_unrolled():
    def function(x):
        for i in range(5000):
            x = x * 2
            if i == 9:
                break
        return x

    wrapper = jit(function)
    run_both(function, wrapper, (X,))
    assert (stats(wrapper).graphs, stats(wrapper).breaks) == (1, 0)


def test_a_function_with_many_variables_and_long_jumps():
    names = [f"v{i}" for i in range(300)]
    lines = [f"{name} = x + {i}" for i, name in enumerate(names)]
    lines += ["for _ in range(2):", *(f"    {name} = {name} * 2" for name in names[::9])]
    lines += ["    if opaque(v299).any(): continue", f"return {' + '.join(names)}"]
    namespace = {"opaque": opaque}
    exec("def function(x):\n    " + "\n    ".join(lines), namespace)
    wrapper = jit(namespace["function"])
    for _ in range(2):
        run_both(namespace["function"], wrapper, (X,))
    assert stats(wrapper).hits == 1


def test_a_tracer_sees_only_lines_of_the_function():
    seen = set()

    def tracer(frame, event, arg):
        if frame.f_code.co_name == "shared_cells":
            seen.add(frame.f_lineno - shared_cells.__code__.co_firstlineno)
            frame.f_locals.keys()
        return tracer

    wrapper, previous = jit(shared_cells), sys.gettrace()
    wrapper(X)
    sys.settrace(tracer)
    try:
        run_both(shared_cells, wrapper, (X,))
    finally:
        sys.settrace(previous)
    assert seen
    assert seen <= set(range(12))


def test_super_is_followed_after_a_break_when_self_is_in_a_cell():
    class Base:
        def shift(self, x):
            return x + 1

    class Child(Base):
        def shift(self, x):
            opaque(lambda: self)
            return super().shift(x)

    wrapper = jit(Child.shift)
    for _ in range(2):
        assert wrapper(Child(), X).tolist() == [1, 2, 3, 4]
    assert (stats(wrapper).breaks, stats(wrapper).graphs, stats(wrapper).hits) == (1, 1, 1)


def through_exec(x):
    doubled = x * 2
    exec("added = 5")
    return doubled + 1, locals().get("added")


def through_locals(x):
    doubled = x * 2
    locals()["added"] = 5
    return doubled + 1, vars().get("added")


def through_a_callee(x):
    return through_exec(x + 1), x - 1


@pytest.mark.parametrize("function", [through_exec, through_locals, through_a_callee])
def test_names_that_are_added_to_the_locals_last_as_long_as_in_plain_python(function):
    wrapper = guardcache.jit(function)
    for _ in range(2):
        run_both(function, wrapper, [np.ones(2)])
    stats = guardcache.stats(wrapper)
    assert (stats.hits, stats.graphs > 0) == (1, True)


def test_an_instance_of_a_builtin_class_that_was_never_used():
    def first_position(x, code):
        return x + 1, next(code.co_positions())

    wrapper = guardcache.jit(first_position)
    run_both(first_position, wrapper, [np.ones(2), first_position.__code__])
    assert guardcache.stats(wrapper).graphs == 1
