cimport cython
from cpython.object cimport PyObject

from guardcache.core.frame cimport Frame
from guardcache.core.lookup.runs cimport Entry, Run
from guardcache.core.lookup.terms cimport Pool, Registers
from guardcache.core.values cimport Values


@cython.final
cdef class Epoch:
    cdef bint has_ended
    cdef object garbage
    cdef Epoch following


cdef class Trie:
    cdef Run root
    cdef Epoch epoch
    cdef Pool pool
    cdef Registers registers
    cdef Py_ssize_t clock
    cdef dict entries  # by serial, oldest first
    cdef Py_ssize_t next_serial
    cdef bint is_changing
    cdef object __weakref__, weak_self

    cdef Entry find(self, Frame frame, PyObject** arguments, Values* inputs, bint explains)
    cdef Entry add(self, Entry entry, tuple inputs, bint replace)
    cdef Entry remove(self, Py_ssize_t serial)
    cdef Py_ssize_t reset(self, Frame template) except -1
    cdef list entry_list(self)
    cdef int record_miss(self, list checks, object value) except -1
    cdef int record_death(self, Entry entry, object dying) except -1


cdef inline void note_use(Trie trie, Entry entry) noexcept:
    trie.clock += 1
    entry.last_used = trie.clock
    entry.hits += 1
