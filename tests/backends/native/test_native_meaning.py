"""The native backend gives NumPy's and Python's own results and errors."""

import math

import numpy as np
import pytest

import guardcache
from tests.backends.native.support import check

rng = np.random.default_rng(0)
FLOATS = [0.0, -0.0, 1.0, -1.5, 2.5, 7.0, 1e-30, 3e30, np.inf, -np.inf, np.nan]


def pairs(dtype):
    """Every pair of a dtype's awkward values."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = [0, 1, 2, 7, 64, limits.max, limits.min, max(limits.min, -1), max(limits.min, -7)]
    else:
        values = [False, True] if dtype.kind == "b" else FLOATS
    return tuple(each.ravel() for each in np.meshgrid(*[np.array(values, dtype)] * 2))


def of_any_number(a, b):
    return np.stack(
        [a + b, a * b, np.maximum(a, b), np.minimum(a, b), abs(a), np.where(a < b, a, b)]
    ), (a >= b) ^ np.logical_and(a, b)


def of_integers(a, b):
    return np.stack([a // b, a % b, a << b, a >> b, -a ^ ~b, a**3, np.sign(a) - b]), a / b


def of_floats(a, b):
    return np.stack(
        [a / b, a // b, a % b, a**0.5, a**2, a**-1, a**b, np.sign(a), np.rint(a), np.exp(a)]
    ), np.isinf(a) | np.isnan(b)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        *((of_any_number, each) for each in ("?", "i1", "u8", "f8")),
        *((of_integers, each) for each in ("i1", "u2", "i8")),
        *((of_floats, each) for each in ("f4", "f8")),
    ],
)
def test_ufuncs_on_awkward_values(function, dtype):
    check(function, pairs(dtype))


def test_promotion_and_weak_numbers():
    def function(small, single, large):
        return (
            small + 1,
            small * 0.5,
            single * 0.1,
            single + large,
            small < large,
            single * np.float64(3),
        )

    check(function, (np.arange(250, 256, dtype="u1"), rng.random(6, "f4"), np.arange(6) - 3))


def test_complex_numbers():
    def function(z, w):
        return z * w + z**2, z / w, abs(z), z.real * w.imag, np.exp(z).conj(), z[0] * w[1]

    z, w = rng.normal(size=(2, 70)) + 1j * rng.normal(size=(2, 70))
    check(function, (z, w))


def test_nan_wins_extremes():
    def function(a):
        return (
            a.max(),
            a.min(axis=0),
            a.max(axis=1),
            a.argmax(axis=1),
            a.argmin(),
            max(a[0, 0], a[3, 5]),
        )

    a = rng.random((20, 30))
    a[3, 5] = a[7, 2] = a[7, 9] = np.nan
    check(function, (a,))


def test_sums_differ_only_by_rounding():
    def function(a, b, v):
        products = (
            a @ b,
            a.reshape(4, 5, -1) @ b,
            a @ v,
            (2 * a) @ v,
            v @ v,
            np.einsum("ij,jk->ki", a, b),
        )
        return *products, a.sum(0), a.mean(1, keepdims=True), a.std(ddof=1), np.linalg.norm(v)

    check(function, (rng.random((20, 600)), rng.random((600, 9)), rng.random(600)), tolerance=1e-12)


def test_a_long_sum_of_float32_stays_accurate():
    check(lambda a: (a * a).sum(), (np.full(3_000_000, 0.1, "f4"),), tolerance=1e-5)


def test_overlapping_operands():
    def function(a, m):
        a[1:] += a[:-1]
        a[:-2] = a[2:] * a[::-1][2:]
        m += m.T
        m -= m[1]
        m[:, 1] *= m[:, 2] + m[3]

    check(function, (rng.random(100), rng.random((12, 12))))


def test_arguments_that_overlap_or_change_layout():
    def function(a, b):
        a[1:] = 2 * b[:-1] + a[1:]
        return a * b

    def arguments(make):
        return lambda: make(np.arange(400.0).reshape(20, 20))

    kinds = [lambda x: (x, x + 1), lambda x: (x, x), lambda x: (x.T, x[::-1])]
    check(function, *map(arguments, kinds))


def test_a_value_is_read_before_a_later_store():
    def function(a):
        doubled, row = a * 2, a[0]
        a[...] = 1
        return doubled + row

    check(function, (rng.random((9, 9)),))


def test_masks_and_arrays_of_indices():
    def function(a, m, index):
        mask = a > 0.5
        a[mask] = a[mask] * 2
        a[~mask] = np.sin(a[~mask])
        np.add.at(a, index, 1.0)
        m[index, 1] = a[index]
        return a[mask], m[mask], m[index][:, -index], m[index, index]

    check(function, (rng.random(30), rng.random((30, 30)), rng.integers(-29, 29, 50)))


def test_making_and_joining_arrays():
    def function(a, index):
        padded = np.pad(a, ((1, 2), (0, 3))), np.pad(a * 2, 2, mode="edge")
        joined = (
            np.vstack([a[0], a[1] + 1]),
            np.hstack([a, np.ones((5, 1), int)]),
            np.roll(a, -2, 1),
        )
        counts = np.bincount(index), np.bincount(index, a[0], minlength=20)
        return *padded, *joined, *counts, np.tril(a, 1).reshape(-1, 2), np.arange(9, 0, -2)

    check(function, (rng.random((5, 6)), rng.integers(9, size=6)))


def test_histograms_have_numpys_edges():
    def function(a, weights):
        return np.histogram(a, 10), np.histogram(a, 7, (0.1, 0.8), weights=weights)

    a = np.concatenate([np.linspace(0, 1, 101), np.nextafter(np.linspace(0.1, 0.8, 8), 0)])
    check(function, (a, np.arange(109.0)))
    check(function, (np.ones(9), np.ones(9)), (np.full(9, np.nan), np.ones(9)), leaves=True)


def test_slices_that_depend_on_the_index():
    def function(a):
        total = 0
        for i in range(-15, 15):
            total += a[i:].sum() + a[i : 2 * i : 3].sum() + a[i::-2].sum() + len(a[-i:i])
        return total

    check(function, (np.arange(12),))


@pytest.mark.parametrize("bad", [12, -13, 2**40, -(2**63)])
def test_an_index_out_of_range_raises_after_the_earlier_stores(bad):
    def function(a, index):
        for i in range(len(index)):
            a[0] += 1
            for _ in range(10):
                a[index[i]] += 1
        a[:] = -1

    check(function, (np.zeros(12), np.array([3, -1] * 5 + [bad, 2])), leaves=True)


def test_an_array_of_indices_out_of_range_stores_nothing():
    def function(a, index):
        a += 1
        a[index] = 5

    check(function, (np.zeros(4), np.array([0, 4])), (np.zeros(4), np.array([0, -5])), leaves=True)


def test_a_read_only_array_is_not_written():
    def function(a):
        view = np.broadcast_to(a, (3, 4))
        for i in range(20):
            view[i % 3, 0] = 1

    check(function, (np.zeros(4),), in_numpy=True, leaves=True)


def test_an_int_outgrows_64_bits():
    def function(a):
        total, row = 1, a[0]
        for i in range(len(a)):
            for j in range(10):
                total = total * 3 + j
                a[i, j] = total % 1000
            row = row + a[i]
        return total, row

    check(function, (np.zeros((12, 10)),), leaves=True)


def test_python_numbers_keep_their_types():
    def function(a):
        total, best, count = 0, -1, 0
        for i in range(len(a)):
            if a[i] > 0.5:
                total += a[i]
            best = max(best, a[i] - 2)
            count += (i - 7) // 2 + (i - 7) % 3 + int(a[i] * 9) + math.floor(math.sqrt(i))
        return total, best, count, count / 7

    check(function, (rng.random(20),), (np.zeros(20),), (np.full(20, 3.0),))


@pytest.mark.parametrize("last", [0.0, -1.0, np.inf, 300.0])
def test_python_numbers_raise_their_errors(last):
    def function(a, small):
        for i in range(len(a)):
            x = float(a[i])
            small[i] = int(1 / x + math.sqrt(x) + x)

    check(function, (np.array([1.0] * 11 + [last]), np.zeros(12, "i1")), leaves=True)


def test_carried_arrays_keep_their_identity():
    def function(a, b):
        while a.max() < 100:
            b[1:] = a[:-1] + 1
            a, b = b, a * 1.5
        return a, b

    def swap(a, b):
        for _ in range(11):
            a += b
            a, b = b, a
        return a

    check(function, (np.ones(80), np.ones(80)))
    a, b = np.ones(3), np.ones(3)
    assert check(swap, (a, b))(a, b) is b


def test_results_are_new_and_views_are_views():
    jitted, a = check(lambda a: ((a + 1), a[1:].T), (np.ones((3, 4)),)), np.ones((3, 4))
    (first, view), (second, _) = jitted(a), jitted(a)
    assert not np.shares_memory(first, second)
    assert view.base is a
    assert view.strides == (8, 32)


def test_one_kernel_serves_all_sizes():
    def function(a):
        for i in range(1, len(a)):
            a[i, :i] = a[i - 1, :i] * 2
        return np.concatenate([a[0], np.arange(len(a))])

    sizes = [(rng.random((n, n)),) for n in (5, 3, 40)]
    assert guardcache.stats(check(function, *sizes, dynamic=True)).entries == 1


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_searches_and_divisions_in_a_loop(dtype):
    def function(edges, keys):
        found, parts = np.zeros((len(keys), 4), int), np.zeros((len(keys), 2))
        for i, key in enumerate(keys):
            places = np.searchsorted(edges, key), edges[::2].searchsorted(key, side="right")
            found[i] = (*places, *divmod(i - 5, -3))
            parts[i] = divmod(key, 1.5)
        return found, parts, np.diff(edges), np.diff(found > 1, axis=0), np.diff(edges[:0])

    edges = np.sort(FLOATS).astype(dtype) if "f" in dtype else np.arange(9, dtype=dtype) // 2
    check(function, (edges, np.array([*FLOATS, 0.1])))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="NumPy may not, here")
def test_a_store_by_indices_reads_its_operands_first():
    def function(a, index, scalar):
        a[index] = a[::-1] * 2
        index[index] = index[::-1]
        np.add.at(a, index, a[index])
        a[index.reshape(10, 10)] = np.arange(10)
        scalar[...] = 2

    check(function, (np.arange(100.0), rng.integers(100, size=100), np.zeros(())))


def test_a_slice_of_one_item_is_broadcast_whatever_the_sizes():
    def function(a, count):
        for i in range(count):
            a += a[:, i : i + 1].sum(axis=1, keepdims=True) * a[:1] - a[-1:]

    check(function, (rng.integers(9, size=(5, 20)), 20), dynamic=True)
    check(function, (rng.integers(9, size=(5, 20)), 22), dynamic=True, leaves=True)


@pytest.mark.parametrize("dtype", ["i1", "f8"])
def test_long_masks_of_any_density(dtype):
    def function(a, rows, mask):
        a[mask] = a[mask][::-1]
        return rows[mask]

    a, rows = (rng.integers(99, size=shape).astype(dtype) for shape in (383, (383, 3)))
    check(function, *[(a, rows, rng.random(383) < share) for share in (0, 0.02, 0.5, 0.95, 1)])


def test_a_carried_view_of_all_items_is_not_its_array():
    def function(a):
        view = same = a
        for i in range(12):
            a[i] += 1
            view, same = view[::-1], (same if a[i] else view)
        return view, same

    jitted, a = check(function, (np.arange(12.0),)), np.arange(12.0)
    assert [each is a for each in jitted(a)] == [False, True]


def test_scalars_that_go_their_own_way():
    def function(z, whole, out):
        for i in range(len(out)):
            out[i] = math.floor(whole[i]) + (z[i] < 7)

    z, out = np.full(12, complex(1, np.nan)), np.zeros(12, int)
    check(function, (z, np.arange(12), out), in_numpy=True)
    check(function, (z, np.full(12, -(2**53) - 1), out), in_numpy=True, leaves=True)


def test_large_zeros_in_a_loop_are_fresh():
    def function(out, size):
        for i in range(len(out)):
            zeros = np.zeros(size)
            zeros[i] = 1
            out[i] = zeros[:20].sum()

    check(function, (np.zeros(12), 10**5), (np.zeros(12), 5 * 10**6))
