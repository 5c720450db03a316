cimport numpy as cnp

from guardcache.core.guards.dtypes cimport is_interchangeable
from guardcache.core.guards.sizes cimport Sizes
from guardcache.core.shortcut cimport Shortcut

cdef void offer_array_shortcut(Shortcut* shortcut, cnp.dtype dtype, Sizes* shape) noexcept
cdef object explain_axes(Sizes* sizes, int ndim, const Py_ssize_t* actual, str name, str what)
cdef object explain_dtype(cnp.dtype expected, cnp.dtype actual, str name)


cdef inline const Py_ssize_t* shape_of(cnp.ndarray array) noexcept:
    return <const Py_ssize_t*>cnp.PyArray_DIMS(array)


cdef inline const Py_ssize_t* strides_of(cnp.ndarray array) noexcept:
    return <const Py_ssize_t*>cnp.PyArray_STRIDES(array)


cdef inline bint has_dtype(cnp.ndarray array, cnp.dtype dtype) except -1:
    if cnp.PyArray_DESCR(array) == <cnp.PyArray_Descr*>dtype:
        return True
    return is_interchangeable(array.descr, dtype)
