"""The running profiles, and how a cache's lookups reach them."""

cimport cython

from guardcache.core.capi cimport gc_now
from guardcache.core.dynamo cimport HiddenFromDynamo
from guardcache.core.exprs cimport ExprNodeBase
from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.guard cimport passes
from guardcache.core.history.facts cimport describe, fingerprint_of
from guardcache.core.history.recorder cimport Lane, Recorder, note_hit
from guardcache.core.nodes cimport GuardNodeBase
from guardcache.core.values cimport as_tuple

cdef enum:
    # Reading the clock twice costs as much as a hit, so quick calls are timed by sample.
    STRIDE = 31
    QUICK_NANOSECONDS = 5000
    # An entry's guards are timed at its first hit, and ever more rarely from then on.
    SAMPLE_SPACING = 8
    SAMPLE_REST = 1000
    WARM_RUNS = 2  # as the first run of a quick guard is mostly processor cache misses

era = 0
cdef Py_ssize_t last_era = 0
cdef long long clock_cost = 0
cdef list listeners = []


def set_listeners(finders):
    """From now on each `finder(cache)` gives a lane for it, or None. Callers take turns."""
    global era, last_era, clock_cost
    finders = list(finders)
    if not all(map(callable, finders)):
        raise TypeError("finders must be callable")
    clock_cost = min([time_of_nothing() for _ in range(64)])
    listeners[:] = finders
    last_era += 1
    era = last_era if listeners else 0


cdef long long time_of_nothing() noexcept:
    cdef long long started = gc_now()
    return gc_now() - started


cdef Audience audience_for(object cache):
    cdef Audience audience = Audience.__new__(Audience)
    audience.era, audience.stride = era, 1
    with HiddenFromDynamo():
        lanes = [finder(cache) for finder in listeners.copy()]
    audience.lanes = tuple([<Lane?>lane for lane in lanes if lane is not None])
    return audience


@cython.final
cdef class Audience:
    """The lanes in which the profiles of one era follow one cache."""

    cdef Entry find(self, Trie trie, Frame frame, PyObject** arguments, Values* inputs):
        self.countdown -= 1
        self.rest -= 1
        cdef long long started = gc_now() if self.countdown <= 0 else 0
        cdef long long overhead = self.overhead
        cdef Entry entry = trie.find(frame, arguments, inputs, True)
        if started or entry is None:
            self.note_time(started and started + self.overhead - overhead, gc_now())
        if entry is None:
            return None
        with cython.critical_section(entry):
            classes = entry.classes if entry.era == self.era else None
        if classes is None:
            with HiddenFromDynamo():
                classes = self.classes_of(entry, None if arguments == NULL else frame)
        for each in <tuple>classes:
            note_hit((<CallClass>each).lane, <CallClass>each)
            if (<CallClass>each).hits >= (<CallClass>each).next_sample:
                self.sample(<CallClass>each, entry, frame, arguments)
        return entry

    cdef int sample(self, CallClass served, Entry entry, Frame frame, PyObject** args) except -1:
        if served.hits == 1 or self.rest <= 0 or self.stride == 1:
            served.next_sample, self.rest = served.hits * SAMPLE_SPACING, SAMPLE_REST
            seconds = time_checks(entry.nodes, frame, args)
            are_quick = sum(seconds) * 1e9 < QUICK_NANOSECONDS * len(seconds)
            for _ in range(WARM_RUNS * are_quick):
                seconds = list(map(min, seconds, time_checks(entry.nodes, frame, args)))
            with HiddenFromDynamo():
                served.sampled(seconds, entry.detail)
            self.last_timed = gc_now()  # or calls would seem slow, and so get more samples
        return 0

    cdef void note_time(self, long long started, long long now) noexcept:
        cdef Lane lane
        cdef double seconds = max(now - started - clock_cost, 1) * 1e-9 if started else 0
        for lane in self.lanes:
            with cython.critical_section(lane.recorder):
                lane.recorder.lookup_seconds += seconds * self.stride
                if lane.is_whole:
                    lane.recorder.tick(now)
        if started:
            is_quick = now - self.last_timed < QUICK_NANOSECONDS * self.stride
            self.countdown = self.stride = min(2 * self.stride + 1, <int>STRIDE) if is_quick else 1
            self.last_timed = now

    cdef int tell_of_miss(self, miss, Check check, Frame template, bint starts_call) except -1:
        cdef long long started = gc_now()
        for lane in self.lanes:
            lane.missed(miss, None if check is None else describe(check, template), starts_call)
        self.overhead += gc_now() - started
        return 0

    cdef void count(self, Outcome outcome, Py_ssize_t amount) noexcept:
        cdef Recorder recorder
        for lane in self.lanes:
            if (<Lane>lane).is_whole:
                recorder = (<Lane>lane).recorder
                with cython.critical_section(recorder):
                    recorder.counts[recorder.period][<int>outcome] += amount

    cdef tuple classes_of(self, Entry entry, Frame template):
        """Its class in each lane."""
        with cython.critical_section(entry):
            if entry.era == self.era and entry.classes is not None:  # the era may have just ended
                return entry.classes
        fingerprint, checks = describe_chain(entry.checks, template)
        classes = tuple([
            <CallClass?>lane.classify(fingerprint, checks, entry.is_fallback) for lane in self.lanes
        ])
        with cython.critical_section(entry):
            entry.era, entry.classes = self.era, classes
        return classes

    cdef void enter_plain(self) noexcept:
        """Time during which plain calls overlap, as in recursion, counts once."""
        cdef Recorder recorder
        for lane in self.lanes:
            recorder = (<Lane>lane).recorder
            with cython.critical_section(recorder):
                if recorder.plain_calls == 0:
                    recorder.plain_since = time_not_compiling(recorder)
                recorder.plain_calls += 1

    cdef void leave_plain(self, bint was_fallback) noexcept:
        cdef Recorder recorder
        for lane in self.lanes:
            recorder = (<Lane>lane).recorder
            with cython.critical_section(recorder):
                recorder.plain_calls -= 1
                if was_fallback and recorder.plain_calls == 0:
                    seconds = time_not_compiling(recorder) - recorder.plain_since
                    recorder.fallback_seconds += max(seconds, 0)


cdef inline double time_not_compiling(Recorder recorder) noexcept:
    return (gc_now() - recorder.started) * 1e-9 - recorder.compile_seconds


cdef tuple describe_chain(tuple checks, Frame template):
    """Its fingerprint, and the facts of each check."""
    return fingerprint_of(checks)[0], tuple([describe(check, template) for check in checks])


cdef list time_checks(tuple nodes, Frame frame, PyObject** arguments):
    """The seconds that each takes, with what it is the first to fetch. It ends at a failure."""
    cdef GuardNodeBase node
    cdef dict known = {}
    cdef long long spent, started
    if arguments != NULL:
        frame = frame.with_arguments(as_tuple(arguments, len(frame.parameters)))
    seconds = []
    for node in nodes:
        spent = 0
        try:
            value = timed_value(node.expr, frame, known, &spent)
            started = gc_now()
            if not passes(node.guard, value):
                break
        except Exception:  # the call has already hit, and must not fail for being profiled
            break
        seconds.append(max(spent + gc_now() - started - clock_cost, 1) * 1e-9)
    return seconds


cdef object timed_value(ExprNodeBase expr, Frame frame, dict known, long long* spent):
    cdef long long started
    if expr is None or expr in known:
        return known.get(expr)
    value = left = timed_value(expr.left, frame, known, spent)
    if left is not MISSING and left is not OPAQUE:
        value = right = timed_value(expr.right, frame, known, spent)
        if right is not MISSING and right is not OPAQUE:
            started = gc_now()
            value = expr.apply(frame, left, right)
            spent[0] += gc_now() - started - clock_cost
    known[expr] = value
    return value
