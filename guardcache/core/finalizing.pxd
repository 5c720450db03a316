cdef extern from "finalizing.h":
    bint gc_is_finalizing()
