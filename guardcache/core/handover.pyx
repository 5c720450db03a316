"""Calls that run in several parts or as plain Python: how they go on, and how they are counted."""

cimport cython

from guardcache.core.arguments cimport require_count
from guardcache.core.cache cimport is_profiling
from guardcache.core.capi cimport gc_count
from guardcache.core.history.recorder cimport FALLBACK, HIT, MISS, Outcome

from guardcache.core.records import Break

cdef enum:
    GRAPHLESS_HITS = 8  # before an entry that only ever leads to breaks becomes a fallback


@cython.final
cdef class Exits:
    """How a payload hands a call over to the next part of a function, without growing the stack.

    A result `(exits, *arguments, choice)` has the dispatcher call `targets[choice](*arguments)`.
    With `max_iterations`, the exits are in a loop and lead to dispatchers. Once a call has taken
    that many such exits, it goes to the dispatcher's plain function instead.
    """

    def __cinit__(self, tuple targets not None, max_iterations=None):
        self.targets = targets
        self.max_iterations = -1
        if max_iterations is not None:
            self.max_iterations = require_count("max_iterations", max_iterations)


@cython.final
@cython.no_gc_clear
cdef class PlainTimer:
    """Adds its lifetime to the time in fallback, if the call turns out to have been one."""

    def __cinit__(self, CodeCache cache not None, bint is_plain):
        self.cache, self.is_plain, self.group = cache, is_plain, cache.observer_group()
        self.group.enter_plain()

    def __dealloc__(self):
        if self.group is not None:
            self.group.leave_plain(self.is_plain or self.cache.graphs == 0)


cdef int note_iteration_limit(CodeCache cache, object code, Py_ssize_t iterations) except -1:
    cache = cache.whole_or_self()
    if not cache.has_hit_iteration_limit:
        cache.has_hit_iteration_limit = True
        reason = f"loops broke {iterations} times in one call, so the rest runs as plain Python"
        cache.record_break(Break(code.co_filename, code.co_firstlineno, reason))
    return 0


cdef int recount(CodeCache cache, Entry hit) except -1:
    """A call was counted by its first part. Correct that by what the others did."""
    cdef Outcome counted = MISS if hit is None else HIT
    cdef Outcome actual = counted
    if take_mark(cache.missed_threads):
        actual = MISS
    if cache.graphs == 0:
        actual = FALLBACK
        if hit is not None and hit.hits >= GRAPHLESS_HITS:
            hit.is_fallback = True
        for observer in cache.observers():
            observer.recorder.is_graphless = True
    if actual == counted:
        return 0
    with cython.critical_section(cache):
        if cache.calls[<int>counted] == 0:  # a `clear` has come in between
            return 0
        gc_count(&cache.calls[<int>counted], -1)
        gc_count(&cache.calls[<int>actual], 1)
    if is_profiling():
        group = cache.observer_group()
        group.count(counted, -1)
        group.count(actual, 1)
    return 0
