cimport cython
from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState, PyThreadState_Get
from libc.stdint cimport uint64_t

from guardcache.core.capi cimport gc_count, gc_is_finalizing
from guardcache.core.frame cimport Frame
from guardcache.core.history.observers cimport ObserverGroup, profiles_version
from guardcache.core.history.recorder cimport Outcome
from guardcache.core.lookup.runs cimport Entry
from guardcache.core.lookup.trie cimport Trie
from guardcache.core.values cimport Values


cdef extern from "Python.h":
    uint64_t PyThreadState_GetID(PyThreadState* thread)


@cython.final
cdef class CodeCache(Trie):
    cdef Py_ssize_t calls[3]  # by outcome
    cdef Py_ssize_t evictions, invalidations, graphs, breaks
    cdef double compile_seconds
    cdef Py_ssize_t limit
    cdef Py_ssize_t freezes  # how many `frozen` blocks are open
    cdef list ages  # a heap of (last use as of when it was pushed, serial)
    cdef object journal
    cdef ObserverGroup last_group  # None unless a profile has followed it
    cdef Py_ssize_t generation  # how often it was cleared

    # A function with graph breaks has a cache for each part, and that of its start for the whole.
    cdef CodeCache whole  # None unless this is a part
    cdef object part_key
    cdef list parts  # weak references
    cdef set missed_threads  # whose current call has missed, in this or in a part
    cdef set late_hit_threads  # whose miss another thread's build has answered
    cdef bint has_hit_iteration_limit

    cdef CodeCache whole_or_self(self)
    cdef Frame template(self)
    cdef ObserverGroup observer_group(self)
    cdef tuple observers(self)
    cdef int store(self, object chain, Entry entry, tuple inputs, list permit=*) except -1
    cdef list make_room(self, Entry added)
    cdef Py_ssize_t least_recently_used(self) except -2
    cdef int refuse_if_frozen(self, str name) except -1
    cdef object stats(self)
    cdef int record_break(self, object found) except -1
    cdef int restart(self, Frame template) except -1
    cdef int record_entry(self, Entry added, list evicted) except -1


cdef inline uint64_t this_thread() noexcept:
    """Unlike `get_ident`, it never names a new thread after one that a fork left behind."""
    return PyThreadState_GetID(PyThreadState_Get())


cdef inline bint is_profiling() noexcept:
    return profiles_version != 0 and not gc_is_finalizing()


cdef inline Entry look_up(CodeCache cache, Frame frame, PyObject** arguments, Values* inputs):
    """`find`, for a call that the journal and the running profiles are to know of."""
    if is_profiling():
        return cache.observer_group().find(cache, frame, arguments, inputs)
    return cache.find(frame, arguments, inputs, True)


cdef inline int count_call(CodeCache cache, Outcome outcome, Py_ssize_t amount) except -1:
    gc_count(&cache.calls[<int>outcome], amount)
    if is_profiling():
        cache.observer_group().count(outcome, amount)
    return 0
