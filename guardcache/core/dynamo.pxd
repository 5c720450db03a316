cimport cython


@cython.final
cdef class HiddenFromDynamo:
    cdef object set_callback, previous
