"""An `Int` as the rule for a size or a stride."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pyport cimport PY_SSIZE_T_MAX, PY_SSIZE_T_MIN

from guardcache.core.guards.sizes cimport MAX_AXES

from guardcache.core.wording import Mismatch


@cython.final
cdef class AxisTests:
    """What `rules` say of this `shape` and these `strides`, which other arrays are to repeat.

    A rule is "shape" or "strides", an axis, and the three fields of an `Int`.
    """

    def __cinit__(self, rules, shape, strides):
        cdef AxisTest* test
        cdef Py_ssize_t numbers[MAX_AXES]
        rules, kept = tuple(rules), []
        self.tests = <AxisTest*>PyMem_Calloc(len(rules) + 1, sizeof(AxisTest))
        if self.tests == NULL:
            raise MemoryError()
        for what, axis, equals_one, divisor, bounds in rules:
            test = &self.tests[self.count]
            self.count += 1
            test.is_of_strides, test.axis, test.tells_one = what == "strides", axis, equals_one
            test.divisor = divisor or 1
            if test.divisor < 1 or not 0 <= test.axis < MAX_AXES:
                raise ValueError(f"bad rule for {what}[{axis}]")
            bounds = tuple([b for b in bounds if PY_SSIZE_T_MIN < b <= PY_SSIZE_T_MAX])
            test.bounds = <Py_ssize_t*>PyMem_Calloc(len(bounds) + 1, sizeof(Py_ssize_t))
            if test.bounds == NULL:
                raise MemoryError()
            for bound in bounds:
                test.bounds[test.bound_count] = bound
                test.bound_count += 1
            numbers[test.axis] = (strides if test.is_of_strides else shape)[axis]
            test.expected = answers_to(test, numbers, numbers)
            kept.append((what, test.axis, test.tells_one, test.divisor, bounds))
        self.rules = tuple(kept)

    def __dealloc__(self):
        for index in range(self.count):
            PyMem_Free(self.tests[index].bounds)
        PyMem_Free(self.tests)

    cdef tuple expected(self):
        return tuple([self.tests[index].expected for index in range(self.count)])

    cdef str describe(self, int index):
        cdef AxisTest* test = &self.tests[index]
        cdef Py_ssize_t interval = test.expected >> 2
        if test.expected & 2:
            return "1"
        notes = []
        if test.divisor > 1:
            notes.append(f"{'a' if test.expected & 1 else 'no'} multiple of {test.divisor}")
        if test.tells_one and not (test.divisor > 1 and test.expected & 1):
            notes.append("not 1")
        if interval > 0:
            notes.append(f"at least {test.bounds[interval - 1]}")
        if interval < test.bound_count:
            notes.append(f"below {test.bounds[interval]}")
        return " and ".join(notes) or "any"

    cdef object explain(self, const Py_ssize_t* shape, const Py_ssize_t* strides, str name):
        """The first test that fails, or None."""
        cdef AxisTest* test
        for index in range(self.count):
            test, what = &self.tests[index], self.rules[index][0]
            if answers_to(test, shape, strides) != test.expected:
                actual = str((strides if test.is_of_strides else shape)[test.axis])
                return Mismatch(f"{name}.{what}[{test.axis}]", what, self.describe(index), actual)
        return None
