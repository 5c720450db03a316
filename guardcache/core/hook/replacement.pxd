cimport cython

from guardcache.core.frame cimport Frame


@cython.final
cdef class Replacement:
    cdef object target
    cdef tuple arguments
    cdef dict keywords  # or None


cdef Replacement replacement_for(Frame frame, object function, object answer)
