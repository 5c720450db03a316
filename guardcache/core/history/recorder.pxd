cdef enum Outcome:
    HIT
    MISS
    FALLBACK

cdef enum:
    PERIODS = 128


cdef class Recorder:
    cdef Py_ssize_t counts[PERIODS][3]
    cdef int period, shift
    cdef long long started
    cdef readonly double lookup_seconds, fallback_seconds
    cdef public double compile_seconds
    cdef public Py_ssize_t evictions, invalidations
    cdef public bint is_graphless
    cdef Py_ssize_t limit
    cdef Py_ssize_t* histogram  # how many calls hit with so many entries and no fewer
    cdef Py_ssize_t histogram_length
    cdef Py_ssize_t latest_distance
    cdef Py_ssize_t plain_calls  # that are running
    cdef double plain_since

    cdef void tick(self, long long now) noexcept


cdef class Observer


cdef class CallClass:
    cdef readonly Observer observer
    cdef readonly Py_ssize_t hits
    cdef public bint is_fallback
    cdef Py_ssize_t position  # in its observer's `slots`, or -1
    cdef Py_ssize_t next_sample


cdef class Observer:
    cdef readonly Recorder recorder
    cdef readonly bint is_whole
    cdef list slots  # the classes by last use, with gaps
    cdef int* gaps  # a Fenwick tree that counts them
    cdef Py_ssize_t top, count
    cdef Py_ssize_t taken  # the slots below it were given by `take_recent`


cdef int note_hit(Observer observer, CallClass served) except -1
