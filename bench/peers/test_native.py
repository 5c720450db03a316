"""A launch through `Native`, against the other ways to reach the same compiled code."""

import ctypes

import numba
import numpy as np
import pytest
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


def add_first(x, y):
    y[0] += x[0]


@numba.cfunc(numba.void(POINTER, POINTER))
def add_first_in_c(x, y):
    y[0] += x[0]


KERNELS = {
    "reads no global": (add_first, add_first_in_c, ["x.data", "y.data"]),
    "reads range": (add_to, add_to_in_c, ["x.data", "y.data", "x.size"]),  # one more guard
}


def launcher(function, in_c, arguments):
    native = Native(in_c.address, arguments, keep=in_c)
    params = dict.fromkeys("xy", Array(shape="rank"))
    return guardcache.specialize(lambda request: native, params=params)(function)


@pytest.mark.parametrize("kind", KERNELS)
def test_two_arrays_against_numba(race, report, kind):
    function, x = KERNELS[kind][0], np.arange(1.0, 5.0)
    ours, theirs = launcher(*KERNELS[kind]), numba.njit(function)
    function(x, expected := np.ones(4))
    for launch in (ours, ours, theirs):
        launch(x, y := np.ones(4))
        assert (y == expected).all()
    names = {"ours": ours, "theirs": theirs, "x": x, "y": y}
    times = race(names, native="ours(x, y)", numba="theirs(x, y)")
    assert guardcache.stats(ours).misses == 1
    ratio = times["numba"] / times["native"]
    report(f"a Native kernel that {kind}, speed against Numba", ratio, "at least 3", times)


def test_two_tensors_against_ctypes(race, report):
    prototype = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    names = {name: torch.ones(4, dtype=torch.float64) for name in "xy"}
    names |= {"ours": launcher(*KERNELS["reads range"]), "theirs": prototype(add_to_in_c.address)}
    times = race(names, native="ours(x, y)", ctypes="theirs(x.data_ptr(), y.data_ptr(), x.numel())")
    assert guardcache.stats(names["ours"]).misses == 1
    ratio = times["ctypes"] / times["native"]
    report("a Native launch on two tensors, speed against bare ctypes", ratio, "no target", times)
