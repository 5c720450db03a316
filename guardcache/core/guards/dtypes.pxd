cimport numpy as cnp

from guardcache.core.capi cimport gc_pause_collector, gc_resume_collector, mix

cdef object dtype_key(cnp.dtype dtype)
cdef bint is_interchangeable(cnp.dtype a, cnp.dtype b) except -1
cdef cnp.dtype frozen_dtype(cnp.dtype dtype)
cdef cnp.dtype require_dtype(str name, object value)


cdef inline bint same_dtype(cnp.dtype a, cnp.dtype b) noexcept:
    if a is b:
        return True
    cdef bint collects = gc_pause_collector()  # comparing fields makes objects
    cdef bint is_same = cnp.PyArray_EquivTypes(a, b)
    gc_resume_collector(collects)
    return is_same


cdef inline size_t digest_dtype(cnp.dtype dtype) noexcept:
    return mix(dtype.kind, dtype.itemsize)
