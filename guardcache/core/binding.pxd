cimport cython
from cpython.object cimport PyObject

from guardcache.core.frame cimport Frame
from guardcache.core.values cimport Values


@cython.final
cdef class Signature:
    cdef PyObject* code  # owned by the frame
    cdef Py_ssize_t plain_count  # how many positional arguments need no binding; -1 if none do
    cdef Frame frame
    cdef Py_ssize_t positional_only, positional, named  # each includes the one before
    cdef bint has_args, has_kwargs

    cdef int bind(self, PyObject** args, Py_ssize_t count, PyObject* names, Values* out) except -1
    cdef bint bind_keywords(self, PyObject** values, tuple names, PyObject** slots) except -1
    cdef Py_ssize_t slot_of(self, object name, Py_ssize_t guess) except -2
    cdef bint bind_defaults(self, Py_ssize_t first, PyObject** slots) except -1
    cdef int refuse(self, PyObject** args, Py_ssize_t count, PyObject* names) except -1


cdef Signature signature_of(object function)
