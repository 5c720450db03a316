"""A launch through `Native`, against the other ways to reach the same compiled code."""

import ctypes

import numba
import numpy as np
import torch

import guardcache
from guardcache import Array, Native

POINTER = numba.types.CPointer(numba.float64)


def add_to(x, y):
    for i in range(x.size):
        y[i] += x[i]


@numba.cfunc(numba.void(POINTER, POINTER, numba.int64))
def add_to_in_c(x, y, size):
    for i in range(size):
        y[i] += x[i]


def launcher():
    native = Native(add_to_in_c.address, ["x.data", "y.data", "x.size"], keep=add_to_in_c)
    params = dict.fromkeys("xy", Array(shape="rank"))
    return guardcache.specialize(lambda request: native, params=params)(add_to)


def test_two_arrays_against_numba(race, report):
    ours, theirs, x = launcher(), numba.njit(add_to), np.arange(4.0)
    for launch in (ours, ours, theirs):
        launch(x, y := np.ones(4))
        assert y.tolist() == [1, 2, 3, 4]
    names = {"ours": ours, "theirs": theirs, "x": x, "y": y}
    times = race(names, native="ours(x, y)", numba="theirs(x, y)")
    assert guardcache.stats(ours).misses == 1
    ratio = times["numba"] / times["native"]
    report("a Native launch on two arrays, speed against Numba", ratio, "at least 3", times)


def test_two_tensors_against_ctypes(race, report):
    prototype = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    names = {name: torch.ones(4, dtype=torch.float64) for name in "xy"}
    names |= {"ours": launcher(), "theirs": prototype(add_to_in_c.address)}
    times = race(names, native="ours(x, y)", ctypes="theirs(x.data_ptr(), y.data_ptr(), x.numel())")
    assert guardcache.stats(names["ours"]).misses == 1
    ratio = times["ctypes"] / times["native"]
    report("a Native launch on two tensors, speed against bare ctypes", ratio, "no target", times)
