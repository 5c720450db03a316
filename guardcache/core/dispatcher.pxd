from cpython.object cimport PyObject

from guardcache.core.binding cimport Signature
from guardcache.core.cache cimport CodeCache
from guardcache.core.capi cimport vectorcallfunc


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


cdef object resolve(Dispatcher self, PyObject** args, size_t nargsf, PyObject* names)
cdef object launch(
    Dispatcher self, PyObject* subscript, PyObject** args, size_t nargsf, PyObject* names
)
