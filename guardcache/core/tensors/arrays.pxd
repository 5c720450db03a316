cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from guardcache.core.tensors.array_view cimport UNKNOWN, ArrayView
from guardcache.core.tensors.views cimport Kind, TensorReader, View


@cython.final
cdef class ArrayReading:
    cdef ArrayView array
    cdef readonly object type, dtype
    cdef readonly str device


cdef Kind PLAIN

cdef TensorReader cached_reader_for(object cls)
cdef object read_other(object value, ArrayView* array, int wanted)


cdef inline PyObject* class_of(object value) noexcept:
    return <PyObject*>(<PyObject*>value).ob_type


cdef inline object read_array(object value, ArrayView* array, int wanted):
    """Fill `array`, and return what keeps its memory alive. None if `value` is no usable array."""
    if not cnp.PyArray_Check(value):
        return read_other(value, array, wanted)
    read_ndarray(<cnp.ndarray>value, array)
    return value


cdef inline void read_ndarray(cnp.ndarray value, ArrayView* array) noexcept:
    cdef int flags = cnp.PyArray_FLAGS(value)
    array.cls, array.dtype = class_of(value), <PyObject*>cnp.PyArray_DESCR(value)
    array.view.kind, array.device = <PyObject*>PLAIN, <PyObject*>PLAIN.device
    array.writeable = flags & cnp.NPY_ARRAY_WRITEABLE != 0
    array.has_aligned_items = flags & cnp.NPY_ARRAY_ALIGNED != 0
    array.view.ndim, array.view.item_stride = cnp.PyArray_NDIM(value), cnp.PyArray_ITEMSIZE(value)
    array.view.shape = <const Py_ssize_t*>cnp.PyArray_DIMS(value)
    array.view.strides = <const Py_ssize_t*>cnp.PyArray_STRIDES(value)
    if array.view.ndim == 0:  # NumPy has NULL, which here would mean that it is not dense
        array.view.strides = array.view.copied_strides
    array.view.address, array.view.has_address = <size_t>cnp.PyArray_DATA(value), True
    array.view.requires_grad = False


cdef inline bint read_by(TensorReader reader, object value, ArrayView* array, int wanted) except -1:
    if not reader.read(value, &array.view, wanted):
        return False
    array.cls, array.dtype = class_of(value), <PyObject*>(<Kind>array.view.kind).dtype
    array.device = <PyObject*>(<Kind>array.view.kind).device
    array.writeable, array.has_aligned_items = UNKNOWN, True
    return True
