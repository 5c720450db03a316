"""What a profile does on every hit. `guardcache.profiling` subclasses these for all the rest.

A cache that evicts the least recently used entry hits if its limit is at least the call's *need*:
the number of classes used since the call's own class was last used, that one included. So counting
needs replays the calls at every limit at once, and takes no memory per call.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memset

cdef Py_ssize_t NEVER = PY_SSIZE_T_MAX  # the need of a call that no limit would make a hit
cdef double PERIODS_PER_NANOSECOND = 1024 / 1e9
cdef enum:
    MIN_SLOTS = 32


cdef class Recorder:
    """The counters of one cache in one profile, which started at that `perf_counter_ns`."""

    def __init__(self, long long started, max_entries):
        self.started, self.latest_need = started, NEVER
        self.limit = NEVER if max_entries is None else max_entries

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

    cdef int note_need(self, Py_ssize_t need, bint starts_call) except -1:
        """A call with graph breaks needs as much as the neediest of its parts."""
        cdef Py_ssize_t* grown
        if not starts_call and need <= self.latest_need:
            return 0
        if self.needs_length <= need < NEVER:
            grown = <Py_ssize_t*>PyMem_Realloc(self.needs, 2 * need * sizeof(Py_ssize_t))
            if grown == NULL:
                raise MemoryError()
            memset(grown + self.needs_length, 0, (2 * need - self.needs_length) * sizeof(need))
            self.needs, self.needs_length = grown, 2 * need
        if not starts_call:
            self.needs[self.latest_need] -= 1
        if need < NEVER:
            self.needs[need] += 1
        self.latest_need = need
        return 0

    def timeline(self):
        """How often the shortest period was doubled, and the three counts of each period."""
        with cython.critical_section(self):
            return self.shift, [list(self.counts[i]) for i in range(self.period + 1)]

    def calls_by_need(self):
        with cython.critical_section(self):
            return {need: self.needs[need] for need in range(self.needs_length) if self.needs[need]}


cdef class CallClass:
    """The calls that one chain of guards serves, whether or not it has an entry just now."""

    def __cinit__(self, Lane lane not None, bint is_fallback, *args):
        self.lane, self.is_fallback = lane, is_fallback
        self.position, self.next_sample = -1, 1


cdef class Lane:
    """The classes of one cache, or of one part after a graph break, in order of last use."""

    def __cinit__(self, Recorder recorder not None, bint is_whole, *args):
        self.recorder, self.is_whole, self.slots = recorder, is_whole, []

    def __dealloc__(self):
        PyMem_Free(self.sums)

    cdef int note_hit(self, CallClass served) except -1:
        cdef Py_ssize_t need
        with cython.critical_section(self.recorder):
            served.hits += 1
            need = min(self.move_to_top(served), self.count, self.recorder.limit)
            if served.is_fallback and self.is_whole:
                need = NEVER
            return self.recorder.note_need(need, self.is_whole)

    def note_miss(self, CallClass wanted):
        """A call missed. Its class is None for as long as that is unknown."""
        cdef Py_ssize_t need = NEVER
        with cython.critical_section(self.recorder):
            if wanted is not None:
                need = self.move_to_top(wanted)
                self.taken = self.top
                if self.recorder.limit == NEVER or (wanted.is_fallback and self.is_whole):
                    need = NEVER
                elif need <= self.recorder.limit:  # the death of another entry made the room
                    need = self.recorder.limit + 1
            self.recorder.note_need(need, self.is_whole)

    def note_use(self, CallClass added not None):
        """It got an entry that no call had asked for."""
        with cython.critical_section(self.recorder):
            self.move_to_top(added)

    def forget(self, CallClass gone not None):
        with cython.critical_section(self.recorder):
            if gone.lane is self:
                self.vacate(gone)

    def by_last_use(self):
        with cython.critical_section(self.recorder):
            return [each for each in self.slots[:self.top] if each is not None]

    def take_recent(self):
        """The classes that were used since the last miss, in order of last use."""
        with cython.critical_section(self.recorder):
            recent, self.taken = self.slots[self.taken:self.top], self.top
        return [each for each in recent if each is not None]

    cdef Py_ssize_t move_to_top(self, CallClass moved) except -1:
        """Return its need."""
        cdef Py_ssize_t need = NEVER, i = moved.position
        if i >= 0:
            if i == self.top - 1:
                return 1
            need = self.count
            while i:
                need -= self.sums[i]
                i &= i - 1
            self.vacate(moved)
        if self.top == len(self.slots):
            self.close_gaps()
        self.slots[self.top], moved.position = moved, self.top
        add_to_sums(self, self.top, 1)
        self.top += 1
        return need

    cdef int vacate(self, CallClass gone) except -1:
        if gone.position >= 0:
            add_to_sums(self, gone.position, -1)
            self.slots[gone.position], gone.position = None, -1
        return 0

    cdef int close_gaps(self) except -1:
        """It makes no object, so that no collection can run user code half way."""
        cdef Py_ssize_t i, kept = 0, taken = 0
        cdef Py_ssize_t length = max(len(self.slots), 4 * self.count, <Py_ssize_t>MIN_SLOTS)
        cdef int* sums = <int*>PyMem_Calloc(length + 1, sizeof(int))
        if sums == NULL:
            raise MemoryError()
        PyMem_Free(self.sums)
        self.sums = sums
        while len(self.slots) < length:
            self.slots.append(None)
        for i in range(self.top):
            each, self.slots[i] = self.slots[i], None
            if each is not None:
                self.slots[kept], (<CallClass>each).position = each, kept
                kept += 1
                taken += i < self.taken
        for i in range(1, length + 1):
            sums[i] = max(0, min(i, kept) - (i & (i - 1)))
        self.top, self.taken = kept, taken
        return 0


cdef inline void add_to_sums(Lane lane, Py_ssize_t position, int amount) noexcept:
    cdef Py_ssize_t i = position + 1, length = len(lane.slots)
    lane.count += amount
    while i <= length:
        lane.sums[i] += amount
        i += i & -i
