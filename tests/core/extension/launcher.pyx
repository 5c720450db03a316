# cython: freethreading_compatible=True
"""A launcher in Cython, which finds the entry for `kernel(x, warps=warps)` and runs it on `x`."""

from cpython.object cimport PyObject

from guardcache.core.api cimport resolve

cdef tuple KEYWORDS = ("warps",)


def launch(kernel, x, warps):
    cdef PyObject* args[2]
    args[0], args[1] = <PyObject*>x, <PyObject*>warps
    built = resolve(kernel, args, 1, <PyObject*>KEYWORDS)
    return built(x)
