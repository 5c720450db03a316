cimport numpy as cnp

from guardcache.core.dtypes cimport same_dtype
from guardcache.core.shortcut cimport Shortcut
from guardcache.core.sizes cimport Sizes

cdef void offer_array_shortcut(Shortcut* shortcut, cnp.dtype dtype, Sizes* shape) noexcept
cdef object explain_axes(Sizes* sizes, int ndim, const Py_ssize_t* actual, str name, str what)
cdef object explain_dtype(cnp.dtype expected, cnp.dtype actual, str name)


cdef inline const Py_ssize_t* shape_of(cnp.ndarray array) noexcept:
    return <const Py_ssize_t*>cnp.PyArray_DIMS(array)


cdef inline const Py_ssize_t* strides_of(cnp.ndarray array) noexcept:
    return <const Py_ssize_t*>cnp.PyArray_STRIDES(array)


cdef inline bint has_dtype(cnp.ndarray array, cnp.dtype dtype) noexcept:
    """An equal dtype with the same scalar type: `long` is not `long long`."""
    if cnp.PyArray_DESCR(array) == <cnp.PyArray_Descr*>dtype:
        return True
    return type(array.descr) is type(dtype) and same_dtype(array.descr, dtype)
