"""Calling what a backend has compiled: passing its inputs, and checking its outputs."""

cimport cython
from cpython.object cimport PyObject

from guardcache.core.capi cimport (
    PyVectorcall_Call,
    PyVectorcall_NARGS,
    gc_enable_vectorcall,
    vectorcallfunc,
)
from guardcache.core.stack cimport gc_call
from guardcache.core.values cimport as_tuple


cpdef object checked_outputs(object outputs, Py_ssize_t count):
    """A bare array would unpack into its rows, and give a wrong result in place of an error."""
    is_sequence = isinstance(outputs, (tuple, list))
    if is_sequence and len(outputs) == count:
        return outputs
    found = f"{len(outputs)} values" if is_sequence else type(outputs).__name__
    raise TypeError(f"the backend's callable must return a tuple of {count} output(s), not {found}")


@cython.final
cdef class CheckedCall:
    """Calls `function` and checks its outputs. With `picks_first` it returns just the first."""

    cdef readonly object function
    cdef Py_ssize_t count
    cdef bint picks_first
    cdef vectorcallfunc vectorcall

    def __cinit__(self, function, Py_ssize_t count, bint picks_first=False):
        self.function, self.count, self.picks_first = function, count, picks_first
        self.vectorcall = <vectorcallfunc>call
        gc_enable_vectorcall(self, &self.vectorcall, False)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)


cdef object call(CheckedCall self, PyObject** args, size_t nargsf, PyObject* names):
    outputs = checked_outputs(gc_call(self.function, args, nargsf, names), self.count)
    return outputs[0] if self.picks_first else outputs


@cython.final
cdef class PackedCall:
    """Calls `function` with tuples of its `first` and its next `second` arguments, and the rest."""

    cdef object function
    cdef Py_ssize_t first, second
    cdef vectorcallfunc vectorcall

    def __cinit__(self, function, size_t first, size_t second):
        self.function, self.first, self.second = function, first, second
        self.vectorcall = <vectorcallfunc>call_packed
        gc_enable_vectorcall(self, &self.vectorcall, False)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)


cdef object call_packed(PackedCall self, PyObject** args, size_t nargsf, PyObject* names):
    cdef Py_ssize_t packed = self.first + self.second
    cdef Py_ssize_t rest = PyVectorcall_NARGS(nargsf) - packed
    if rest < 0 or names != NULL:
        raise TypeError(f"it takes {packed} or more arguments, all by position")
    first, second = as_tuple(args, self.first), as_tuple(args + self.first, self.second)
    return self.function(first, second, *as_tuple(args + packed, rest))
