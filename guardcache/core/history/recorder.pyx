"""What a profile does on every hit. `guardcache.profiling` subclasses these for all the rest.

A cache that evicts the least recently used entry hits if its limit is at least the call's stack
distance: the number of classes used since the call's own class was last used, that one included. So
counting distances replays the calls at every limit at once, and takes no memory per call.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.string cimport memset

from guardcache.core.arguments cimport require_count
from guardcache.core.capi cimport gc_now

cdef Py_ssize_t NEVER = PY_SSIZE_T_MAX  # the distance of a call that no limit would make a hit
cdef double PERIODS_PER_NANOSECOND = 1024 / 1e9
cdef enum:
    MIN_SLOTS = 32


cdef class Recorder:
    """The counters of one cache in one profile, which started at that `perf_counter_ns`."""

    def __cinit__(self, *args, **kwargs):
        self.latest_distance = self.limit = NEVER

    def __init__(self, long long started, max_entries):
        self.started = started
        self.limit = NEVER if max_entries is None else require_count("max_entries", max_entries)

    def __dealloc__(self):
        PyMem_Free(self.histogram)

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

    def count(self, int outcome, double plain_seconds=0):
        """A call of another library's function has ended: 0 is a hit, 1 a miss, 2 a fallback."""
        if not HIT <= outcome <= FALLBACK:
            raise ValueError(f"{outcome} is no outcome")
        with cython.critical_section(self):
            self.tick(gc_now())
            self.counts[self.period][outcome] += 1
            self.fallback_seconds += plain_seconds

    def count_misses(self):
        cdef Py_ssize_t total = 0
        cdef int i
        with cython.critical_section(self):
            for i in range(self.period + 1):
                total += self.counts[i][<int>MISS]
        return total

    def timeline(self):
        """How often the shortest period was doubled, and the three counts of each period."""
        with cython.critical_section(self):
            return self.shift, [list(self.counts[i]) for i in range(self.period + 1)]

    def calls_by_distance(self):
        with cython.critical_section(self):
            return {i: self.histogram[i] for i in range(self.histogram_length) if self.histogram[i]}


cdef class CallClass:
    """The calls that one chain of guards serves, whether or not it has an entry just now."""

    def __cinit__(self, Observer observer not None, *args):
        self.observer, self.position, self.next_sample = observer, -1, 1


cdef class Observer:
    """Follows one cache or part for one profile, and keeps its classes in order of last use."""

    def __cinit__(self, Recorder recorder not None, bint is_whole, *args):
        self.recorder, self.is_whole, self.slots = recorder, is_whole, []

    def __dealloc__(self):
        PyMem_Free(self.gaps)

    def note_hit(self, CallClass served not None):
        if served.observer is self:
            note_hit(self, served)

    def note_miss(self, CallClass wanted):
        """A call missed. Its class is None for as long as that is unknown."""
        cdef Py_ssize_t distance = NEVER
        with cython.critical_section(self.recorder):
            if wanted is not None and wanted.observer is self:
                distance = move_to_top(self, wanted)
                self.taken = self.top
                if self.recorder.limit == NEVER or (wanted.is_fallback and self.is_whole):
                    distance = NEVER
                elif distance <= self.recorder.limit:
                    # Entries that have since died pushed it out, or two threads missed together.
                    was_evicted = distance > 1 and self.recorder.evictions
                    distance = self.recorder.limit + 1 if was_evicted else NEVER
            note_distance(self.recorder, distance, self.is_whole)

    def note_use(self, CallClass added not None):
        """It got an entry that no call had asked for."""
        with cython.critical_section(self.recorder):
            if added.observer is self:
                move_to_top(self, added)

    def forget(self, CallClass gone not None):
        with cython.critical_section(self.recorder):
            if gone.observer is self and gone.position >= 0:
                vacate(self, gone)

    def by_last_use(self):
        with cython.critical_section(self.recorder):
            return [each for each in self.slots[:self.top] if each is not None]

    def take_recent(self):
        """The classes that were used since the last miss, in order of last use."""
        with cython.critical_section(self.recorder):
            recent, self.taken = self.slots[self.taken:self.top], self.top
        return [each for each in recent if each is not None]


cdef int note_hit(Observer observer, CallClass served) except -1:
    cdef Py_ssize_t distance
    with cython.critical_section(observer.recorder):
        served.hits += 1
        distance = move_to_top(observer, served)
        # The observer may have forgotten the class.
        distance = min(distance, observer.count, observer.recorder.limit)
        if served.is_fallback and observer.is_whole:
            distance = NEVER
        return note_distance(observer.recorder, distance, observer.is_whole)


cdef inline int note_distance(Recorder recorder, Py_ssize_t distance, bint starts_call) except -1:
    """A call with graph breaks has the greatest distance of its parts."""
    cdef Py_ssize_t* grown
    if not starts_call and distance <= recorder.latest_distance:
        return 0
    if recorder.histogram_length <= distance < NEVER:
        grown = <Py_ssize_t*>PyMem_Realloc(recorder.histogram, 2 * distance * sizeof(Py_ssize_t))
        if grown == NULL:
            raise MemoryError()
        added = 2 * distance - recorder.histogram_length
        memset(grown + recorder.histogram_length, 0, added * sizeof(distance))
        recorder.histogram, recorder.histogram_length = grown, 2 * distance
    if not starts_call:
        recorder.histogram[recorder.latest_distance] -= 1
    if distance < NEVER:
        recorder.histogram[distance] += 1
    recorder.latest_distance = distance
    return 0


cdef inline Py_ssize_t move_to_top(Observer observer, CallClass moved) except -1:
    """Return its distance."""
    cdef Py_ssize_t distance = NEVER, i = moved.position
    if i >= 0:
        if i == observer.top - 1:
            return 1
        distance = observer.count - i
        while i:
            distance += observer.gaps[i]
            i &= i - 1
        vacate(observer, moved)
    if observer.top == len(observer.slots):
        close_gaps(observer)
    observer.slots[observer.top], moved.position = moved, observer.top
    observer.top += 1
    observer.count += 1
    return distance


cdef inline int vacate(Observer observer, CallClass gone) except -1:
    cdef Py_ssize_t i = gone.position + 1, length = len(observer.slots)
    while i <= length:
        observer.gaps[i] += 1
        i += i & -i
    observer.slots[gone.position], gone.position = None, -1
    observer.count -= 1
    return 0


cdef int close_gaps(Observer observer) except -1:
    """It makes no object, so that no collection can run user code half way."""
    cdef Py_ssize_t i, kept = 0, taken = 0
    cdef Py_ssize_t length = max(len(observer.slots), 3 * observer.count, <Py_ssize_t>MIN_SLOTS)
    cdef int* gaps = <int*>PyMem_Calloc(length + 1, sizeof(int))
    if gaps == NULL:
        raise MemoryError()
    PyMem_Free(observer.gaps)
    observer.gaps = gaps
    while len(observer.slots) < length:
        observer.slots.append(None)
    for i in range(observer.top):
        each, observer.slots[i] = observer.slots[i], None
        if each is not None:
            observer.slots[kept], (<CallClass>each).position = each, kept
            kept += 1
            taken += i < observer.taken
    observer.top, observer.taken = kept, taken
    return 0
