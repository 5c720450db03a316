cimport cython
from cpython.object cimport PyObject


cdef enum:
    STATES = 256


@cython.final
cdef class Mirror:
    cdef object query
    cdef size_t (*function)(size_t) noexcept
    cdef size_t address, mask
    cdef PyObject* values[<int>STATES]  # NULL until `query` has told. They are kept for good

    cdef PyObject* peek(self) noexcept
    cdef object value(self)


cdef Mirror mirror_of(object query)
