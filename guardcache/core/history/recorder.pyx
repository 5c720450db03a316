"""What a profile does on every hit. `guardcache.profiling` subclasses these for all the rest.

A cache that evicts the least recently used entry hits if its limit is at least the call's *need*:
the number of classes used since the call's own class was last used, that one included. So counting
needs replays the calls at every limit at once, and takes no memory per call.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memset

from guardcache.core.arguments cimport require_count

cdef Py_ssize_t NEVER = PY_SSIZE_T_MAX  # the need of a call that no limit would make a hit
cdef double PERIODS_PER_NANOSECOND = 1024 / 1e9
cdef enum:
    MIN_SLOTS = 32


cdef class Recorder:
    """The counters of one cache in one profile, which started at that `perf_counter_ns`."""

    def __cinit__(self, *args, **kwargs):
        self.latest_need = self.limit = NEVER

    def __init__(self, long long started, max_entries):
        self.started = started
        self.limit = NEVER if max_entries is None else require_count("max_entries", max_entries)

    def __dealloc__(self):
        PyMem_Free(self.needs)

    cdef void tick(self, long long now) noexcept:
        """Go on to the period of `now`. Periods grow twice as long when there are too many."""
        cdef long long short_periods = <long long>((now - self.started) * PERIODS_PER_NANOSECOND)
        cdef int i, k
        while short_periods >> self.shift >= PERIODS:
            for i in range(PERIODS):
                for k in range(3):
                    self.counts[i][k] = (
                        self.counts[2 * i][k] + self.counts[2 * i + 1][k] if 2 * i < PERIODS else 0
                    )
            self.shift += 1
            self.period //= 2
        self.period = max(self.period, short_periods >> self.shift)

    def timeline(self):
        """How often the shortest period was doubled, and the three counts of each period."""
        with cython.critical_section(self):
            return self.shift, [list(self.counts[i]) for i in range(self.period + 1)]

    def calls_by_need(self):
        with cython.critical_section(self):
            return {need: self.needs[need] for need in range(self.needs_length) if self.needs[need]}


cdef class CallClass:
    """The calls that one chain of guards serves, whether or not it has an entry just now."""

    def __cinit__(self, Lane lane not None, *args):
        self.lane, self.position, self.next_sample = lane, -1, 1


cdef class Lane:
    """The classes of one cache, or of one part after a graph break, in order of last use."""

    def __cinit__(self, Recorder recorder not None, bint is_whole, *args):
        self.recorder, self.is_whole, self.slots = recorder, is_whole, []

    def __dealloc__(self):
        PyMem_Free(self.gaps)

    def note_miss(self, CallClass wanted):
        """A call missed. Its class is None for as long as that is unknown."""
        cdef Py_ssize_t need = NEVER
        with cython.critical_section(self.recorder):
            if wanted is not None and wanted.lane is self:
                need = move_to_top(self, wanted)
                self.taken = self.top
                if self.recorder.limit == NEVER or (wanted.is_fallback and self.is_whole):
                    need = NEVER
                elif need <= self.recorder.limit:
                    # Entries that have since died pushed it out, or two threads missed together.
                    was_evicted = need > 1 and self.recorder.evictions
                    need = self.recorder.limit + 1 if was_evicted else NEVER
            note_need(self.recorder, need, self.is_whole)

    def note_use(self, CallClass added not None):
        """It got an entry that no call had asked for."""
        with cython.critical_section(self.recorder):
            if added.lane is self:
                move_to_top(self, added)

    def forget(self, CallClass gone not None):
        with cython.critical_section(self.recorder):
            if gone.lane is self and gone.position >= 0:
                vacate(self, gone)

    def by_last_use(self):
        with cython.critical_section(self.recorder):
            return [each for each in self.slots[:self.top] if each is not None]

    def take_recent(self):
        """The classes that were used since the last miss, in order of last use."""
        with cython.critical_section(self.recorder):
            recent, self.taken = self.slots[self.taken:self.top], self.top
        return [each for each in recent if each is not None]


cdef int note_hit(Lane lane, CallClass served) except -1:
    cdef Py_ssize_t need
    with cython.critical_section(lane.recorder):
        served.hits += 1
        need = move_to_top(lane, served)
        need = min(need, lane.count, lane.recorder.limit)  # the lane may have forgotten it
        if served.is_fallback and lane.is_whole:
            need = NEVER
        return note_need(lane.recorder, need, lane.is_whole)


cdef inline int note_need(Recorder recorder, Py_ssize_t need, bint starts_call) except -1:
    """A call with graph breaks needs as much as the neediest of its parts."""
    cdef Py_ssize_t* grown
    if not starts_call and need <= recorder.latest_need:
        return 0
    if recorder.needs_length <= need < NEVER:
        grown = <Py_ssize_t*>PyMem_Realloc(recorder.needs, 2 * need * sizeof(Py_ssize_t))
        if grown == NULL:
            raise MemoryError()
        added = 2 * need - recorder.needs_length
        memset(grown + recorder.needs_length, 0, added * sizeof(need))
        recorder.needs, recorder.needs_length = grown, 2 * need
    if not starts_call:
        recorder.needs[recorder.latest_need] -= 1
    if need < NEVER:
        recorder.needs[need] += 1
    recorder.latest_need = need
    return 0


cdef inline Py_ssize_t move_to_top(Lane lane, CallClass moved) except -1:
    """Return its need."""
    cdef Py_ssize_t need = NEVER, i = moved.position
    if i >= 0:
        if i == lane.top - 1:
            return 1
        need = lane.count - i
        while i:
            need += lane.gaps[i]
            i &= i - 1
        vacate(lane, moved)
    if lane.top == len(lane.slots):
        close_gaps(lane)
    lane.slots[lane.top], moved.position = moved, lane.top
    lane.top += 1
    lane.count += 1
    return need


cdef inline int vacate(Lane lane, CallClass gone) except -1:
    cdef Py_ssize_t i = gone.position + 1, length = len(lane.slots)
    while i <= length:
        lane.gaps[i] += 1
        i += i & -i
    lane.slots[gone.position], gone.position = None, -1
    lane.count -= 1
    return 0


cdef int close_gaps(Lane lane) except -1:
    """It makes no object, so that no collection can run user code half way."""
    cdef Py_ssize_t i, kept = 0, taken = 0
    cdef Py_ssize_t length = max(len(lane.slots), 3 * lane.count, <Py_ssize_t>MIN_SLOTS)
    cdef int* gaps = <int*>PyMem_Calloc(length + 1, sizeof(int))
    if gaps == NULL:
        raise MemoryError()
    PyMem_Free(lane.gaps)
    lane.gaps = gaps
    while len(lane.slots) < length:
        lane.slots.append(None)
    for i in range(lane.top):
        each, lane.slots[i] = lane.slots[i], None
        if each is not None:
            lane.slots[kept], (<CallClass>each).position = each, kept
            kept += 1
            taken += i < lane.taken
    lane.top, lane.taken = kept, taken
    return 0
