cimport cython


cdef enum Treatment:
    OFFER
    SKIP
    SKIP_WITH_CALLEES


@cython.final
cdef class CodeRecord:
    cdef object address, watcher
    cdef tuple parameters
    cdef Py_ssize_t times_offered, prefixes_checked
    cdef bint has_graph, is_in_skipped_file, is_never_skipped

    cdef Treatment next_treatment(self, object code, object module_names) except *


cdef CodeRecord record_of(object code)
