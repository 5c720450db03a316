import dataclasses
import gc
import weakref

import numpy as np
import pytest

import guardcache

jax = pytest.importorskip("jax")

KIND = "jax"
FIRST = (1, "first call", "first call")


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def test_a_row_has_the_calls_and_their_causes(row_of, causes, here):
    @jax.jit
    def apply(params, x):
        return jax.numpy.add(params["w"], x.sum())

    places = []

    def run():
        for _ in range(3):
            assert apply({"w": ones(2)}, ones(3)).tolist() == [4, 4]
        places.append((apply({"w": ones(5)}, ones(3)), here())[1])
        apply({"w": ones(2)}, ones(3, dtype="int32"))
        apply({"w": ones(2), "b": None}, ones(3))

    row = row_of(run)
    assert (row.name.rpartition(".")[2], row.file, row.hits) == ("apply", __file__, 2)
    assert causes(row) == {
        FIRST,
        (1, "shape", "params['w'].shape[0]: expected 2, got 5"),
        (1, "dtype", "x.dtype: expected float32, got int32"),
        (1, "structure", "the structure of params: expected {'w': *}, got {'b': None, 'w': *}"),
    }
    assert [c.example.called_from for c in row.causes if c.example.cause == "shape"] == places
    assert row.compile_seconds > 0
    assert (row.lookup_seconds, row.evictions, row.capacities) == (None, None, ())


def test_a_function_that_was_warmed_up_before_the_profile(row_of, causes):
    f = jax.jit(lambda x: x + 1)
    f(ones(2))
    assert causes(row_of(f, ones(3))) == {(1, "unknown", "unknown")}
    row = row_of(lambda: (f(ones(2)), f(ones(4))))
    assert causes(row) == {(1, "shape", "x.shape[0]: expected 2, got 4")}


def test_the_advice_to_pad(row_of, predicted):
    def run(pad):
        f = jax.jit(lambda x: x.sum())
        for size in [*range(3, 10), 5]:
            f(ones(pad(size), 3))

    row = row_of(run, lambda size: size)
    in_buckets = row_of(run, lambda size: 2 ** int(np.ceil(np.log2(size))))
    assert in_buckets.hit_rate == predicted(row, "Pad `x.shape[0]` up to the next power of two")
    assert row_of(run, lambda size: 9).hit_rate == predicted(row, "Pad `x.shape[0]` to one size")


@pytest.mark.parametrize("static", [{"static_argnums": 1}, {"static_argnames": "rate"}])
def test_the_advice_on_a_static_argument(static, row_of, causes, predicted):
    def run(options):
        f = jax.jit(lambda x, rate: x * rate, **options)
        for rate in (1, 2, 3, 4, 4):
            f(ones(2), rate)

    row = row_of(run, static)
    assert causes(row) == {FIRST, (3, "value", "rate: expected 3, got 4")}
    assert row_of(run, {}).hit_rate == predicted(row, "Take `rate` out of `static_argnums`")


def test_a_field_of_a_static_dataclass_is_named(row_of, causes):
    @dataclasses.dataclass(frozen=True)
    class Config:
        depth: int

    f = jax.jit(lambda x, config: x * config.depth, static_argnums=1)
    row = row_of(lambda: [f(ones(2), Config(depth)) for depth in (1, 1, 2)])
    assert causes(row) == {FIRST, (1, "value", "config.depth: expected 1, got 2")}


def test_the_advice_on_a_function_that_is_wrapped_anew(row_of, causes, predicted):
    def run(make):
        for size in (2, 2, 3, 2, 3):
            make()(ones(size))

    def make():
        return jax.jit(lambda x: x + 1)

    row, once = row_of(run, make), make()
    assert (causes(row), row.instances) == ({FIRST, (4, "new function", "new function")}, 5)
    assert row_of(run, lambda: once).hit_rate == predicted(row, "Wrap `<lambda>` once")


def test_new_wrappers_of_one_function_share_its_cache(row_of):
    def double(x):
        return x * 2

    row = row_of(lambda: [jax.jit(double)(ones(2)) for _ in range(4)])
    assert (row.hits, row.misses, row.instances) == (3, 1, 1)


def test_a_call_that_is_traced_into_another_function_is_no_call(row_of):
    inner = jax.jit(lambda x: x + 1)
    outer = jax.jit(lambda x: inner(inner(x)))
    row = row_of(lambda: [outer(ones(2)) for _ in range(3)])
    assert (row.line, row.calls) == (outer.__wrapped__.__code__.co_firstlineno, 3)


def test_calls_under_a_transformation_count(row_of):
    f = jax.jit(lambda x: (x * x).sum())
    row = row_of(lambda: [jax.vmap(f)(ones(2, 3)) for _ in range(3)])
    assert (row.hits, row.misses) == (2, 1)


def test_calls_with_jit_turned_off_are_fallbacks(row_of):
    with jax.disable_jit():
        assert row_of(jax.jit(lambda x: x), 1).fallbacks == 1


def test_nothing_is_kept_alive_compiled_again_or_left_behind(row_of):
    from jax._src import monitoring

    traces, cls = [], type(jax.jit(abs))
    before = cls.__flags__ & 1 << 11, monitoring.get_event_time_span_listeners()

    def run():
        f = jax.jit(lambda x: traces.append(1) or x + 1, donate_argnums=0)
        arrays = [jax.device_put(ones(size)) for size in (2, 2, 3)]
        assert [f(x).sum() for x in map(np.array, arrays)] == [4, 4, 6]
        assert [np.sum(np.array(f(x))) for x in arrays] == [4, 4, 6]
        lives = list(map(weakref.ref, [*arrays, f, f.__wrapped__]))
        del f, arrays
        gc.collect()
        assert [life() for life in lives] == [None] * 5

    assert row_of(run).misses == len(traces) == 2
    assert (cls.__flags__ & 1 << 11, monitoring.get_event_time_span_listeners()) == before


def test_the_report_says_that_jax_was_left_out_only_if_the_program_used_its_jit():
    with guardcache.profile() as profile:
        jax.numpy.ones(11) + 1
        guardcache.jit(lambda x: np.sqrt(x) + x * 2, backend="jax")(ones(7))
        assert "--include" not in str(profile)
        f = jax.jit(lambda x: x + 1)
        f(ones(2))
    assert "`--include jax`" in " ".join(str(profile).split())


def test_the_transformations_of_one_function_have_a_row_each():
    def loss(x):
        return x.sum()

    with guardcache.profile(include="jax") as profile:
        for f in map(jax.jit, [loss, jax.grad(loss), jax.vmap(loss)]):
            f(ones(2)), f(ones(2))
    name = loss.__qualname__
    assert [row.name for row in profile.caches] == [name, f"grad({name})", f"vmap({name})"]
    assert [(row.hits, row.misses, row.what_ifs) for row in profile.caches] == [(1, 1, ())] * 3


def test_the_mapped_axis_and_the_transformation_are_causes(row_of, causes):
    f = jax.jit(lambda x: (x * x).sum())
    row = row_of(lambda: (jax.vmap(f)(ones(2, 3)), jax.vmap(f)(ones(4, 3)), f(ones(4, 3))))
    assert causes(row) == {
        FIRST,
        (1, "shape", "x.shape[0]: expected 2, got 4"),
        (1, "structure", "the transformation of x: expected vmap, got none"),
    }
