"""Numba behind `specialize`: changing a global recompiles, where Numba alone keeps the old value.

Run it with `python examples/numba_kernel.py`. It needs `pip install numba`. It prints:

    GAIN = 2.0: numba.njit gives 12.0, specialize gives 12.0
    GAIN = 10.0: numba.njit gives 12.0, specialize gives 60.0
    GAIN = 2.0: numba.njit gives 12.0, specialize gives 12.0
"""

import numba
import numpy as np

import guardcache
from guardcache import Array, specialize

GAIN = 2.0


def build(request):
    """Compile for this call's types. Numba freezes the globals as they are now."""
    signature = tuple(numba.typeof(value) for value in request.arguments.values())
    return numba.njit(signature)(request.function)


def amplified_sum(samples):
    total = 0.0
    for sample in samples:
        total += GAIN * sample
    return total


def main():
    global GAIN
    alone = numba.njit(amplified_sum)
    guarded = specialize(build, params={"samples": Array(shape="rank")})(amplified_sum)

    samples = np.array([1.0, 2.0, 3.0])
    for gain in (2.0, 10.0, 2.0):
        GAIN = gain
        print(f"{GAIN = }: numba.njit gives {alone(samples)}, specialize gives {guarded(samples)}")
    print(f"\n{guardcache.explain(guarded)}")


if __name__ == "__main__":
    main()
