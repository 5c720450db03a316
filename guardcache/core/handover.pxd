cimport cython
from cpython.object cimport Py_TYPE, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from guardcache.core.cache cimport CodeCache, this_thread
from guardcache.core.history.observers cimport ObserverGroup
from guardcache.core.lookup.runs cimport Entry


@cython.final
cdef class Exits:
    cdef tuple targets
    cdef Py_ssize_t max_iterations  # -1 unless the exits are in a loop


@cython.final
cdef class PlainTimer:
    cdef CodeCache cache
    cdef ObserverGroup group
    cdef bint is_plain


cdef int note_iteration_limit(CodeCache cache, object code, Py_ssize_t iterations) except -1
cdef int recount(CodeCache cache, Entry hit) except -1


cdef inline bint is_handover(object result) noexcept:
    if type(result) is not tuple or PyTuple_GET_SIZE(result) < 2:
        return False
    return <PyObject*>Py_TYPE(<object>PyTuple_GET_ITEM(result, 0)) == <PyObject*>Exits


cdef inline bint take_mark(set threads) except -1:
    """Whether this thread is among them. Afterwards it is not."""
    if not threads or this_thread() not in threads:
        return False
    threads.discard(this_thread())
    return True
