from cpython.object cimport PyObject

from guardcache.core.binding cimport Signature
from guardcache.core.cache cimport CodeCache
from guardcache.core.capi cimport vectorcallfunc


cdef enum Service:
    RESOLVE  # find or make the callable
    ONE_PART  # and call it
    WHOLE_CALL  # and run the parts that it hands over to


cdef class Dispatcher:
    cdef vectorcallfunc vectorcall
    cdef Signature signature
    cdef readonly object _function
    cdef readonly object _handler
    cdef CodeCache cache
    cdef dict options  # the default of each
    cdef bint is_specialized
    cdef Py_ssize_t generation  # of the cache, when the handler was last reset
    cdef dict __dict__
    cdef object __weakref__

    cdef Signature follow_new_code(self)
    cdef tuple ask_handler(self, Signature signature, PyObject** arguments)


cdef object serve(
    Dispatcher self, PyObject* subscript, PyObject** args, size_t nargsf, PyObject* names,
    Service what,
)
