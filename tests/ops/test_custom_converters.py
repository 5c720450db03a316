"""Custom operators on the tensor backends."""

import itertools

import numpy as np
import pytest

import guardcache
from guardcache import CustomOpError, jit
from guardcache.sir import MetaInfo

_serials = itertools.count()


def define(signature, body):
    return guardcache.custom_op(f"converters::op{next(_serials)}{signature}")(body)


@pytest.fixture(params=["torch", "paddle", "jax"])
def backend(request):
    pytest.importorskip(request.param)
    return request.param


def make_update(backend):
    """`x = (x + y) * by` in place, which returns `y + y`; and the calls of its body."""
    calls = []

    def body(x, y, *, z=None, by=2.0):
        calls.append(x)
        x[:] = (x + y) * by
        return y + y

    def in_place(x, y, *, z, by):
        assert z is None
        x.add_(y)
        x.scale_(by) if backend == "paddle" else x.mul_(by)
        return y + y

    def immutable(x, y, *, z, by):
        return y + y, x.at[...].add(y) * by

    update = define("(Tensor(a!) x, Tensor y, *, Tensor? z=None, float by=2.0) -> Tensor", body)
    update.register_meta(lambda x, y, *, z, by: y)
    if backend:
        update.register_converter(backend)(immutable if backend == "jax" else in_place)
    return update, calls


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::2], np.s_[::-1], np.s_[1:4]], ids=str)
def test_a_converter_of_two_updates_writes_through_any_view(backend, view):
    update, calls = make_update(backend)

    def step(x):
        part = x[view]
        return update(part, part * 3) + part

    compiled = jit(step, backend=backend, fullgraph=True)
    actual, expected = np.arange(6.0), np.arange(6.0)
    results = [compiled(actual), compiled(actual)]
    assert not calls
    np.testing.assert_array_equal(results, [step(expected), step(expected)], strict=True)
    np.testing.assert_array_equal(actual, expected)
    assert guardcache.stats(compiled).hits == 1
    assert f"its {backend} converter ran 2 times" in str(guardcache.explain(compiled))


def test_varying_sizes_and_numbers_reach_the_converter(backend):
    update, calls = make_update(backend)
    compiled = jit(lambda x, y, by: update(x, y, by=by), backend=backend, dynamic=True)
    for size in (3, 5):
        x = np.ones(size, np.float32)
        result = compiled(x, np.ones_like(x), size + 0.5)
        np.testing.assert_array_equal(result, np.full(size, 2, np.float32), strict=True)
        assert result.flags.writeable
        assert x.tolist() == [2 * size + 1] * size
    assert not calls
    assert guardcache.stats(compiled).hits == 1


def test_the_body_runs_until_there_is_a_converter(backend):
    double = define("(Tensor x) -> Tensor", lambda x: np.add(x, x))
    double.register_meta(lambda x: x)
    compiled = jit(lambda x: double(x + 1) + 1, backend=backend, fullgraph=True)
    assert compiled(np.ones(2)).tolist() == [5, 5]
    assert f"body ran 1 times, as it has no {backend} conv" in str(guardcache.explain(compiled))
    double.register_converter(backend)(lambda x: x * 10)
    assert compiled(np.ones(2)).tolist() == [21, 21]


def test_overlapping_and_read_only_arrays_are_left_to_the_body(backend):
    update, calls = make_update(backend)
    compiled = jit(lambda x, y: update(x, y), backend=backend, fullgraph=True)
    actual, expected = np.arange(5.0), np.arange(5.0)
    result = compiled(actual[1:], actual[:-1])
    assert len(calls) == 1
    np.testing.assert_array_equal(result, update(expected[1:], expected[:-1]))
    np.testing.assert_array_equal(actual, expected)
    assert "may overlap another argument" in str(guardcache.explain(compiled))
    actual.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(actual, expected)


def test_results_are_new_arrays_and_scalars(backend):
    both = define("(Tensor x) -> (Tensor, Tensor)", lambda x: (x.copy(), x.sum()))
    both.register_meta(lambda x: (x, MetaInfo((), x.dtype)))
    both.register_converter(backend)(lambda x: (x, x.sum()))
    x = np.ones(3)
    copy, total = jit(lambda x: both(x), backend=backend, fullgraph=True)(x)
    assert not np.shares_memory(copy, x)
    assert (type(total), total) == (np.float64, 3)


def test_a_converter_is_held_to_the_meta_rule(backend):
    same = define("(Tensor x) -> Tensor", lambda x: x.copy())
    same.register_meta(lambda x: x)
    same.register_converter(backend)(lambda x: x[1:])
    with pytest.raises(CustomOpError, match=rf"{backend} converter .* \(2,\).* says .* \(3,\)"):
        jit(lambda x: same(x), backend=backend)(np.ones(3))


def test_a_jax_converter_must_return_what_it_mutates():
    pytest.importorskip("jax")
    clear = define("(Tensor(a!) x) -> ()", lambda x: x.fill(0))
    clear.register_converter("jax")(lambda x: None)
    compiled, x = jit(lambda x: clear(x), backend="jax", fullgraph=True), np.ones(2)
    with pytest.raises(CustomOpError, match="must return the new value of x"):
        compiled(x)
    clear.register_converter("jax")(lambda x: x * 0)
    assert compiled(x) is None
    assert x.tolist() == [0, 0]


@pytest.mark.parametrize("framework", ["torch", "paddle"])
@pytest.mark.parametrize("is_converted", [False, True])
def test_tensors_are_one_statement_and_go_to_their_own_converter(framework, is_converted):
    ones = pytest.importorskip(framework).ones
    update, calls = make_update(framework)
    backend = framework if is_converted else "eager"
    compiled = jit(lambda x, y: update(x, y).shape[0] * x, backend=backend, fullgraph=True)
    for _ in range(2):
        assert compiled(ones([3]), ones([3])).tolist() == [12] * 3
    assert len(calls) == (0 if is_converted else 2)
    assert (guardcache.stats(compiled).graphs, guardcache.stats(compiled).hits) == (1, 1)


def test_a_declared_array_without_axes_stays_one(backend):
    total = define("(Tensor x) -> Tensor", lambda x: np.asarray(x.sum()))
    total.register_meta(lambda x: MetaInfo((), x.dtype, tensor_type=np.ndarray))
    total.register_converter(backend)(lambda x: x.sum())
    compiled = jit(lambda x: total(x), backend=backend, fullgraph=True)
    result = compiled(np.ones(3))
    assert (type(result), result) == (np.ndarray, 3)
    assert "converter ran 1 times" in str(guardcache.explain(compiled))


def test_the_new_value_of_a_list_is_one_list_on_jax():
    pytest.importorskip("jax")
    bump = define("(Tensor(a!)[] xs) -> ()", lambda xs: None)
    compiled = jit(lambda x, y: bump([x, y]), backend="jax", fullgraph=True)
    x, y = np.zeros(2), np.ones(2)
    bump.register_converter("jax")(lambda xs: tuple(each + 1 for each in xs))
    with pytest.raises(CustomOpError, match=r"xs \(as one list\)"):
        compiled(x, y)
    bump.register_converter("jax")(lambda xs: [each + 1 for each in xs])
    compiled(x, y)
    assert (x.tolist(), y.tolist()) == ([1, 1], [2, 2])
