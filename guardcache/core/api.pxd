# What a launcher written in Cython may use. api.h documents it.

from cpython.object cimport PyObject


cdef extern from "guardcache/core/api.h":
    object resolve "guardcache_resolve" (
        object kernel, PyObject** args, size_t nargsf, PyObject* kwnames
    )
