"""A captured array behaves after loading as it did before, or the save is refused."""

import numpy as np
import pytest

import guardcache
from guardcache import SaveError, jit


def with_gaps():
    return np.arange(15.0).reshape(3, 5)[:, :2]


def permuted():
    return np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2)


def write_to_ravel(a):
    a.ravel()[0] = -1
    return a + 0


def write_after_reshape(a):
    flat = a[1:].reshape(-1)
    a += 1
    return flat + 0


def write_to_new_array(a):
    doubled = a * 2
    doubled.ravel()[0] = -1
    return doubled


def reloaded(use, array, folder):
    compiled = jit(lambda: use(array), fullgraph=True)
    compiled()
    guardcache.save({"f": compiled}, folder / "program.zip")
    return guardcache.load(folder / "program.zip").function("f")


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (with_gaps, write_to_ravel),
        (with_gaps, write_after_reshape),
        (with_gaps, lambda a: a.strides),
        (with_gaps, lambda a: a[1:].flags.c_contiguous),
        (permuted, lambda a: (a * 2).ravel("K")),
        (permuted, write_to_new_array),
    ],
)
def test_a_layout_that_shows_and_would_be_lost_is_refused(make, use, tmp_path):
    with pytest.raises(SaveError, match=r"depends on the layout.*capture a copy"):
        reloaded(use, make(), tmp_path)
    copy = make().copy()
    np.testing.assert_array_equal(reloaded(use, copy, tmp_path)(), use(copy))


@pytest.mark.parametrize("use", [lambda a: a.reshape(-1) * 2, write_to_new_array])
def test_a_layout_that_does_not_show_is_saved(use, tmp_path):
    np.testing.assert_array_equal(reloaded(use, with_gaps(), tmp_path)(), use(with_gaps()))


@pytest.mark.parametrize("writeable", [False, True])
def test_an_array_stays_read_only_or_writable(writeable, tmp_path):
    array = np.ones(3)
    array.flags.writeable = writeable
    assert reloaded(lambda a: a[1:], array, tmp_path)().flags.writeable is writeable
    assert array.flags.writeable is writeable
