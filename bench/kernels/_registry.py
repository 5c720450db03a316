"""How a kernel is declared, called and timed."""

import copy
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Kernel(NamedTuple):
    function: Callable
    make_arguments: Callable

    def arguments(self):
        return self.make_arguments(np.random.default_rng(0))


KERNELS: dict[str, Kernel] = {}


def kernel(make_arguments):
    """Register a kernel, with a function that makes its arguments from a random generator."""

    def register(function):
        KERNELS[function.__name__] = Kernel(function, make_arguments)
        return function

    return register


def timed_call(function, args):
    """Call a function on a copy of `args`. Gives the seconds, and the result with that copy."""
    args = copy.deepcopy(args)
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, (result, args)


def best_times(functions, args, rounds):
    """Each function's best time, by label. They take turns, so a busy machine slows them alike."""
    samples = [[timed_call(each, args)[0] for each in functions.values()] for _ in range(rounds)]
    return dict(zip(functions, map(min, zip(*samples, strict=True)), strict=True))


def positive_definite(rng, n):
    a = rng.random((n, n))
    return a @ a.T + n * np.eye(n)
