cimport cython


cdef struct AxisTest:
    bint is_of_strides, tells_one
    int axis
    Py_ssize_t divisor
    Py_ssize_t* bounds
    Py_ssize_t bound_count
    size_t expected


@cython.final
cdef class AxisTests:
    cdef AxisTest* tests
    cdef int count
    cdef tuple rules  # what, axis, equals_one, divisor and bounds of each

    cdef tuple expected(self)
    cdef str describe(self, int index)
    cdef object explain(self, const Py_ssize_t* shape, const Py_ssize_t* strides, str name)


@cython.cdivision(True)
cdef inline size_t answers_to(
    AxisTest* test, const Py_ssize_t* shape, const Py_ssize_t* strides
) noexcept:
    """The interval, then a bit for being 1 and a bit for being a multiple."""
    cdef Py_ssize_t number = (strides if test.is_of_strides else shape)[test.axis]
    cdef Py_ssize_t interval = 0, mask = test.divisor - 1
    while interval < test.bound_count and test.bounds[interval] <= number:
        interval += 1
    cdef bint is_multiple = (number % test.divisor if test.divisor & mask else number & mask) == 0
    return interval << 2 | (test.tells_one and number == 1) << 1 | is_multiple
