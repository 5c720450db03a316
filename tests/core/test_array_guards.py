import pickle
import weakref

import numpy as np
import pytest

from guardcache.guards import (
    ArrayMatchGuard,
    NumPyArrayShapeMatchGuard,
    NumPyArrayValueMatchGuard,
    NumPyDtypeMatchGuard,
)


@pytest.mark.parametrize("dtype", ["f4", ">i2", "U3", "M8[s]", [("a", "i1"), ("b", "f8")]])
def test_an_unpickled_dtype_is_equal(dtype):
    array = np.zeros(2, pickle.loads(pickle.dumps(np.dtype(dtype))))
    assert NumPyDtypeMatchGuard(np.dtype(dtype)).check(array)
    # NumPy 2.0 gives an unpickled datetime empty metadata, which code can tell from None.
    assert ArrayMatchGuard(np.dtype(dtype), [2]).check(array) is (array.dtype.metadata is None)


@pytest.mark.parametrize(
    ("dtype", "other"), [("f4", "f8"), ("<f4", ">f4"), ("U3", "U4"), ("M8[s]", "M8[ms]")]
)
def test_another_dtype_fails(dtype, other):
    assert not NumPyDtypeMatchGuard(dtype).check(np.zeros(2, other))
    assert not ArrayMatchGuard(dtype, [2]).check(np.zeros(2, other))


def test_numpy_scalars_count_as_arrays_without_axes():
    assert NumPyDtypeMatchGuard(np.int32).check(np.int32(1))
    assert NumPyArrayShapeMatchGuard([]).check(np.int32(1))
    assert NumPyArrayValueMatchGuard(np.True_).check(np.array(True))


@pytest.mark.parametrize("dynamic", [None, -1])
def test_dynamic_sizes_start_at_the_minimum(dynamic):
    guard = NumPyArrayShapeMatchGuard([dynamic, 8], 2)
    shapes = [(2, 8), (99, 8), (1, 8), (0, 8), (2, 7), (8,), (2, 8, 1)]
    assert [guard.check(np.empty(shape)) for shape in shapes] == [True] * 2 + [False] * 5


def test_many_axes():
    guard = NumPyArrayShapeMatchGuard([1] * 63 + [None])
    assert guard.check(np.ones([1] * 63 + [5]))
    assert not guard.check(np.ones([1] * 62 + [2, 5]))


@pytest.mark.parametrize("value", [3, None, "ab", [1.0, 1.0], np.ndarray, object()])
def test_a_value_of_the_wrong_kind_fails(value):
    guards = [
        NumPyDtypeMatchGuard("f8"),
        NumPyArrayShapeMatchGuard([2]),
        NumPyArrayValueMatchGuard(np.ones(2)),
        ArrayMatchGuard("f8", [2]),
    ]
    assert not any(guard.check(value) for guard in guards)


def test_array_guard_wants_the_exact_type_and_the_given_strides():
    square = np.ones((2, 2))
    assert not ArrayMatchGuard("f8", [2, 2]).check(np.ma.array(square))
    assert not ArrayMatchGuard(np.long, [2, 2]).check(square.astype(np.longlong))
    assert ArrayMatchGuard("f8", [2, 2]).check(square.T)
    guard = ArrayMatchGuard("f8", [2, 2], strides=[None, 8])
    assert [guard.check(x) for x in (square, square[::-1], square.T)] == [True, True, False]


def test_contents_are_compared_without_broadcasting():
    guard = NumPyArrayValueMatchGuard(np.ones((2, 2)))
    assert guard.check(np.ones((4, 2))[::2])
    others = [np.ones(2), np.ones((1, 1)), np.ones(4), np.ones((2, 2), "f4"), np.eye(2)]
    assert not any(guard.check(other) for other in others)


def test_contents_are_compared_by_bits():
    guard = NumPyArrayValueMatchGuard(np.array([0.0, np.nan]))
    assert guard.check(np.array([0.0, np.nan]))
    assert not guard.check(np.array([-0.0, np.nan]))


def test_contents_are_a_snapshot_that_keeps_no_array_alive():
    array = np.zeros(2)
    guard, reference = NumPyArrayValueMatchGuard(array), weakref.ref(array)
    array[0] = 1
    assert not guard.check(array)
    del array
    assert reference() is None
    assert guard.check(np.zeros(2))


@pytest.mark.parametrize("plain", [np.dtype("f8"), np.dtype([("a", "i1")])])
def test_array_guard_tells_metadata_apart(plain):
    tagged, other = (np.dtype(plain, metadata={"unit": [unit]}) for unit in "ms")
    for expected in (plain, tagged):
        guard = ArrayMatchGuard(expected, [2])
        for dtype in (plain, tagged, other):
            assert guard.check(np.zeros(2, dtype)) == (dtype is expected)
            assert (guard == ArrayMatchGuard(dtype, [2])) <= (dtype is expected)
