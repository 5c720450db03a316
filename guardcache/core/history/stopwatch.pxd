cimport cython


@cython.final
cdef class Total:
    cdef long long nanoseconds


@cython.final
cdef class Times:
    cdef Total in_graphs
    cdef dict in_python  # a Total for each break, by its text, and one for None

    cdef Total after(self, object detail)


@cython.final
cdef class Stopwatch:
    cdef Total running  # or None
    cdef long long since
    cdef Total after_handover  # where the Python goes that the latest graph has handed over to

    cdef void switch_to(self, Total total) noexcept


@cython.final
cdef class Span:
    cdef Stopwatch stopwatch
    cdef Total interrupted
