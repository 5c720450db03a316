cimport cython
from cpython.object cimport PyObject, Py_TYPE
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE


@cython.final
cdef class Exits:
    cdef tuple targets
    cdef Py_ssize_t max_iterations  # -1 unless the exits are in a loop


cdef inline bint is_handover(object result) noexcept:
    if type(result) is not tuple or PyTuple_GET_SIZE(result) < 2:
        return False
    return <PyObject*>Py_TYPE(<object>PyTuple_GET_ITEM(result, 0)) == <PyObject*>Exits
