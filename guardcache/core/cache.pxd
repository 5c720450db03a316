cimport cython

from guardcache.core.lookup.trie cimport Trie


@cython.final
cdef class CodeCache(Trie):
    cdef Py_ssize_t hits, misses, fallbacks, evictions, graphs, breaks
    cdef double compile_seconds
    cdef Py_ssize_t limit
    cdef Py_ssize_t freezes  # how many `frozen` blocks are open
    cdef list ages  # a heap of (last use as of when it was pushed, serial)
    cdef object recent_misses, recent_breaks
    cdef readonly Py_ssize_t _generation

    # A function with graph breaks has a cache for each part, and that of its start for the whole.
    cdef CodeCache whole  # None unless this is a part
    cdef str place  # where the part starts
    cdef list parts  # weak references
    cdef set compiling_threads  # whose current call had a part compiled
    cdef bint has_run_out_of_laps

    cdef int store(self, object chain, object entry, tuple inputs) except -1
    cdef int refuse_if_frozen(self, str name) except -1
    cdef Py_ssize_t least_recently_used(self) except -2
