"""Seeing the calls of `torch.compile`'s wrapper, which is a Python function and so has no slot.

Two of its helpers run while Dynamo is off, and mark the start and the end of a call.
"""

cimport cython
from cpython.object cimport PyObject

from guardcache.core.capi cimport gc_now

import sys
import threading

from guardcache.core.hook.evaluator import free_variable

cdef object get_frame = sys._getframe


@cython.final
@cython.freelist(8)
cdef class DynamoCall:
    cdef readonly object subject
    cdef readonly double seconds
    cdef public bint has_run, has_failed  # whether an entry was found or made, and a lookup failed
    cdef public tuple compiled
    cdef PyObject* frame  # of the wrapper. It is only compared.
    cdef DynamoCall outer
    cdef long long started


@cython.final
cdef class DynamoTap:
    """`ended(call, variables)` gets each call that was no plain hit, with the wrapper's locals."""

    cdef object subject_of, ended, thread
    cdef public object programs_hook

    def __cinit__(self, subject_of, ended):
        self.subject_of, self.ended, self.thread = subject_of, ended, threading.local()

    @property
    def current(self):
        return self.innermost()

    cdef DynamoCall innermost(self):
        return getattr(self.thread, "call", None)

    def on_lookup(self, has_hit):
        if self.programs_hook is not None:
            has_hit = self.programs_hook(has_hit)
        cdef DynamoCall call = self.innermost()
        if call is not None and has_hit:
            call.has_run = True
        elif call is not None:
            call.has_failed = True
        return has_hit

    def around_start(self, original):
        def start(callback):
            if callback is not None:
                self.start(get_frame())
            return original(callback)

        return start

    def around_end(self, original):
        def end(value):
            cdef DynamoCall call = self.innermost()
            if call is not None:
                self.end(call, get_frame())
            return original(value)

        return end

    cdef int start(self, object frame) except -1:
        if frame.f_code.co_name != "compile_wrapper":
            return 0
        cdef DynamoCall call = DynamoCall.__new__(DynamoCall)
        call.subject, call.compiled = self.subject_of(free_variable(frame, "fn")), ()
        call.frame, call.outer, call.started = <PyObject*>frame, self.innermost(), gc_now()
        self.thread.call = call
        return 0

    cdef int end(self, DynamoCall call, object frame) except -1:
        if call.frame != <PyObject*>frame:
            return 0
        self.thread.call = call.outer
        if call.subject is None:
            return 0
        if call.has_run and not call.has_failed and not call.compiled:
            call.subject.count_hit()
        else:
            call.seconds = (gc_now() - call.started) * 1e-9
            self.ended(call, frame.f_locals)
        return 0
