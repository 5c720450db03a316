import itertools
import sys

import numpy as np
import pytest

from guardcache import CodeCache, Frame, explain
from guardcache.core import ArrayClassGuard, IntClassGuard
from guardcache.exprs import LocalVarExprNode
from guardcache.guards import GuardNode


def at_offset(offset, shape=(4, 4), dtype="f4"):
    """An array that starts `offset` bytes after a 64-byte boundary."""
    buffer = np.zeros(1024, "u1")
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % 64 + offset)


def read_only(array):
    array.flags.writeable = False
    return array


def exact(array):
    return ArrayClassGuard(array, [(size, size) for size in array.shape], 16)


def cache_of(guards):
    cache = CodeCache(None)
    for index, guard in enumerate(guards):
        cache.insert([GuardNode(guard, [LocalVarExprNode("x")])], index)
    return cache


VARIANTS = {
    "type(x)": at_offset(0).view(np.recarray),
    "x.dtype": at_offset(0, dtype="i4"),
    "x.shape[1]": at_offset(0, (4, 3)),
    "x.shape": at_offset(0, (16,)),
    "layout of x": at_offset(0).T,
    "x.flags.writeable": read_only(at_offset(0)),
    "x.flags.aligned": at_offset(1),
    "address of x": at_offset(4),
}


def test_array_classes_do_not_overlap():
    arrays = [at_offset(0), at_offset(0, (4, 8))[:, ::2], *VARIANTS.values()]
    for a, b in itertools.product(arrays, repeat=2):
        assert exact(a).check(b) == (a is b)
        assert cache_of([exact(a)]).lookup(Frame({"x": b})) == (0 if a is b else None)
    cache = cache_of(map(exact, arrays))
    assert [cache.lookup(Frame({"x": a})) for a in arrays] == list(range(len(arrays)))
    assert cache.lookup(Frame({"x": at_offset(32)})) == 0


@pytest.mark.parametrize("expression", VARIANTS)
def test_a_miss_names_what_differs(expression):
    cache = cache_of([exact(at_offset(0))])
    cache.lookup(Frame({"x": VARIANTS[expression]}))
    assert explain(cache).misses[-1].expression == expression


def test_ranges_and_buckets():
    ranges = [(0, 0), (1, 1), (2, 2), (3, 4), (5, 8), (9, 16), (17, 100), (101, sys.maxsize)]
    cache = cache_of(ArrayClassGuard(np.ones((2, 2)), [sizes, (2, 2)]) for sizes in ranges)
    for size in range(1, 130):
        low, high = ranges[cache.lookup(Frame({"x": np.ones((size, 2))}))]
        assert low <= size <= high


@pytest.mark.parametrize("divisor", [None, 1, 6, 16])
@pytest.mark.parametrize("equals_one", [False, True])
def test_int_classes(equals_one, divisor):
    numbers = [0, 1, -1, 2, 16, -48, 2**64, 2**64 + 1, 3 * 2**70, True, np.int32(1), np.uint64(16)]

    def class_of(n):
        return type(n), equals_one and n == 1, n % (divisor or 1) == 0

    for a, b in itertools.product(numbers, repeat=2):
        assert IntClassGuard(a, equals_one, divisor).check(b) == (class_of(a) == class_of(b))
    assert not IntClassGuard(1).check(1.0)
