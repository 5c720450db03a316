"""While a profile runs, this divides the time of a call between its graphs and plain Python.

Each thread has one stopwatch, which counts towards one total at a time. So lookups, compilations
and the calls of other decorated functions are no part of the time of the code that led to them.
"""

cimport cython

from guardcache.core.capi cimport gc_now
from guardcache.core.dynamo cimport HiddenFromDynamo

import threading

from guardcache.core import records

cdef enum:
    MAX_BREAKS = 256

cdef object threads = threading.local()


@cython.final
cdef class Total:
    pass


@cython.final
cdef class Times:
    """The totals of one function, over all profiles so far."""

    def __cinit__(self):
        self.in_graphs, self.in_python = Total(), {None: Total()}

    cdef Total after(self, object detail):
        """The total of the plain Python that an entry with this detail leads to."""
        stop = detail if type(detail) is str else getattr(detail, "stop", None)
        text = None
        if stop is not None:
            with HiddenFromDynamo():
                text = str(stop).removeprefix(records.FALLBACK_PREFIX)
        if text not in self.in_python and len(self.in_python) <= MAX_BREAKS:
            self.in_python.setdefault(text, Total())
        return self.in_python.get(text) or self.in_python[None]

    def read(self):
        totals = self.in_python.copy().items()
        in_python = {text: (<Total>total).nanoseconds for text, total in totals}
        return records.TimeSplit(self.in_graphs.nanoseconds, in_python)


@cython.final
cdef class Stopwatch:
    cdef void switch_to(self, Total total) noexcept:
        if self.running is None and total is None:
            return
        cdef long long now = gc_now()
        if self.running is not None:
            with cython.critical_section(self.running):
                self.running.nanoseconds += now - self.since
        self.running, self.since = total, now


@cython.final
@cython.no_gc_clear
cdef class Span:
    """Stops this thread's stopwatch, and lets it go on as before when this object is dropped."""

    def __cinit__(self):
        self.stopwatch = getattr(threads, "stopwatch", None)
        if self.stopwatch is None:
            self.stopwatch = threads.stopwatch = Stopwatch()
        self.interrupted = self.stopwatch.running
        self.stopwatch.switch_to(None)

    def __dealloc__(self):
        if self.stopwatch is not None:
            self.stopwatch.switch_to(self.interrupted)
