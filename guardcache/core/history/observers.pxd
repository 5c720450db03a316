cimport cython
from cpython.object cimport PyObject

from guardcache.core.frame cimport Frame
from guardcache.core.history.recorder cimport CallClass, Outcome
from guardcache.core.lookup.runs cimport Entry
from guardcache.core.lookup.terms cimport Check
from guardcache.core.lookup.trie cimport Trie
from guardcache.core.values cimport Values

cdef Py_ssize_t profiles_version  # 0 while no profile runs, or else new when one starts or stops


@cython.final
cdef class ObserverGroup:
    cdef Py_ssize_t profiles_version
    cdef tuple observers
    cdef Py_ssize_t countdown, stride  # in lookups, until and between those that are timed
    cdef long long last_timed
    cdef long long overhead  # the time that reporting misses has taken within lookups
    cdef Py_ssize_t pause  # in lookups, before guards may be timed again

    cdef Entry find(self, Trie trie, Frame frame, PyObject** arguments, Values* inputs)
    cdef int report_miss(self, miss, Check check, Frame template, bint starts_call) except -1
    cdef void count(self, Outcome outcome, Py_ssize_t amount) noexcept
    cdef tuple classes_of(self, Entry entry, Frame template)
    cdef int sample(self, CallClass served, Entry entry, Frame frame, PyObject** args) except -1
    cdef void note_time(self, long long started, long long now) noexcept
    cdef void enter_plain(self) noexcept
    cdef void leave_plain(self, bint was_fallback) noexcept


cdef ObserverGroup observer_group_for(object cache)
cdef tuple describe_chain(tuple checks, Frame template)
