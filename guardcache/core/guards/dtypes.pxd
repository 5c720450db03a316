cimport numpy as cnp

from guardcache.core.capi cimport mix

cdef object dtype_key(cnp.dtype dtype)
cdef bint is_interchangeable(cnp.dtype a, cnp.dtype b) except -1
cdef cnp.dtype frozen_dtype(cnp.dtype dtype)
cdef cnp.dtype require_dtype(str name, object value)


cdef inline bint same_dtype(cnp.dtype a, cnp.dtype b) noexcept:
    return a is b or cnp.PyArray_EquivTypes(a, b)


cdef inline size_t digest_dtype(cnp.dtype dtype) noexcept:
    return mix(dtype.kind, dtype.itemsize)
