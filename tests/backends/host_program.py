"""A program that is the first in its process to use a backend, and then forks. See `test_host`."""

import ctypes
import faulthandler
import logging
import multiprocessing
import os
import random
import signal
import sys
import warnings

import numpy as np

from guardcache import explain, jit


def c_handler(number):
    read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return read(number)


def settings():
    root = logging.getLogger()
    return {
        "root logger": (root.level, list(root.handlers)),
        "filters": list(warnings.filters),
        "signals": [(signal.getsignal(each), c_handler(each)) for each in signal.valid_signals()],
        "environment": dict(os.environ),
        "recursion limit": sys.getrecursionlimit(),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "seeds": (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]),
    }


def update(x):
    x += x * 2


def check(wrapper, expected):
    x = np.ones(200_000)  # enough for a framework to use its threads
    wrapper(x)
    assert (x == 3).all()
    assert expected in str(explain(wrapper)), explain(wrapper)


def main(backend, in_child):
    faulthandler.register(signal.SIGINT)
    warnings.simplefilter("error")
    before, wrapper = settings(), jit(update, backend=backend)
    check(wrapper, f"# on {backend}, 1 times")
    changed = [name for name, value in settings().items() if value != before[name]]
    assert not changed, changed

    warnings.filterwarnings("ignore", ".*fork")
    if pid := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    signal.alarm(20)
    check(wrapper, in_child.format(old=2))
    check(jit(update, backend=backend), in_child.format(old=1))
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
