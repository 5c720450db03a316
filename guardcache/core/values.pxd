# Owned references in a row, ready for a vectorcall. Up to INLINE_VALUES of them need no allocation.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from guardcache.core.capi cimport Py_NewRef


cdef enum:
    INLINE_VALUES = 32


cdef struct Values:
    PyObject** items
    Py_ssize_t count
    PyObject* inline_items[INLINE_VALUES]


cdef inline void init_values(Values* values) noexcept:
    values.items, values.count = values.inline_items, 0


cdef inline int reserve(Values* values, Py_ssize_t capacity) except -1:
    """Make room in empty `values`."""
    if capacity > INLINE_VALUES:
        values.items = <PyObject**>PyMem_Malloc(capacity * sizeof(PyObject*))
        if values.items == NULL:
            init_values(values)
            raise MemoryError()
    return 0


cdef inline void push(Values* values, PyObject* value) noexcept:
    values.items[values.count] = Py_NewRef(value)
    values.count += 1


cdef inline void release(Values* values) noexcept:
    cdef Py_ssize_t i
    for i in range(values.count):
        Py_XDECREF(values.items[i])
    if values.items != &values.inline_items[0]:
        PyMem_Free(values.items)
    init_values(values)


cdef inline tuple as_tuple(PyObject** items, Py_ssize_t count):
    cdef tuple result = PyTuple_New(count)
    cdef Py_ssize_t i
    for i in range(count):
        PyTuple_SET_ITEM(result, i, <object>Py_NewRef(items[i]))
    return result
