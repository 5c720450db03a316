import itertools
import math

import numpy as np

from guardcache.sir._functional.layouts import strides_after_reshape


def test_a_reshape_is_a_view_exactly_where_numpy_makes_one():
    base = np.arange(48).reshape(2, 1, 4, 6)
    views = [
        base,
        base[..., ::2],
        base[:, :, :2],
        base[::-1],
        np.broadcast_to(base[:1], base.shape),
    ]
    outcomes = set()
    for view, axes in itertools.product(views, itertools.permutations(range(4))):
        array = view.transpose(axes)
        for start in itertools.product((1, 2, 3, 4, 8), repeat=2):
            if array.size % math.prod(start) == 0:
                reshaped = array.reshape(*start, -1)
                strides = strides_after_reshape(array, reshaped.shape)
                assert (strides is not None) == np.may_share_memory(reshaped, base)
                outcomes.add(strides is None)
                if strides is not None:
                    ours = np.lib.stride_tricks.as_strided(array, reshaped.shape, strides)
                    assert ours.tolist() == reshaped.tolist()
    assert outcomes == {False, True}
