"""Kernels in the language of `tiny_language.py`. It needs a C compiler.

It ends by counting the kernels that it compiled, which is none in a second run. It prints:

    dot of float64 arrays: 14.0
    dot of a reversed int32 array and a float64 array: 10.0
    SCALE = 2.0: axpy gives [3. 6. 9.]
    SCALE = 10.0: axpy gives [11. 22. 33.]
"""

import numpy as np
from tiny_language import disk, kernel

import guardcache

SCALE = 2.0


@kernel
def dot(x, y):
    total = 0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@kernel
def axpy(x, y):
    for i in range(len(x)):
        y[i] += SCALE * x[i]


x = np.array([1.0, 2.0, 3.0])
print("dot of float64 arrays:", dot(x, x))
print("dot of a reversed int32 array and a float64 array:", dot(x.astype("int32")[::-1], x))
for SCALE in (2.0, 10.0):
    y = x.copy()
    axpy(x, y)
    print(f"{SCALE = }: axpy gives {y}")

counts = guardcache.stats(disk)
print(f"Kernels compiled: {counts.calls - counts.hits}. Found on disk: {counts.hits}.")
