"""The running profiles, and how a cache's lookups reach them."""

cimport cython

from guardcache.core.capi cimport gc_now
from guardcache.core.dynamo cimport HiddenFromDynamo
from guardcache.core.exprs cimport ExprNodeBase
from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.guard cimport passes
from guardcache.core.history.facts cimport describe, fingerprint_of
from guardcache.core.history.recorder cimport Observer, Recorder, note_hit
from guardcache.core.nodes cimport GuardNodeBase
from guardcache.core.values cimport as_tuple

cdef enum:
    # Reading the clock twice costs as much as a hit, so quick calls are timed by sample.
    STRIDE = 31
    QUICK_NANOSECONDS = 5000
    # An entry's guards are timed at its first hit, and ever more rarely from then on.
    SAMPLE_SPACING = 8
    SAMPLE_PAUSE = 1000
    WARM_RUNS = 2  # as the first run of a quick guard is mostly processor cache misses

profiles_version = 0
cdef Py_ssize_t last_version = 0
cdef long long clock_cost = 0
cdef list observer_factories = []


def set_observer_factories(factories):
    """From now on each `factory(cache)` gives an observer for it, or None. It needs a lock."""
    global profiles_version, last_version, clock_cost
    factories = list(factories)
    if not all(map(callable, factories)):
        raise TypeError("factories must be callable")
    clock_cost = min([time_of_nothing() for _ in range(64)])
    observer_factories[:] = factories
    last_version += 1
    profiles_version = last_version if observer_factories else 0


cdef long long time_of_nothing() noexcept:
    cdef long long started = gc_now()
    return gc_now() - started


cdef ObserverGroup observer_group_for(object cache):
    cdef ObserverGroup group = ObserverGroup.__new__(ObserverGroup)
    group.profiles_version, group.stride = profiles_version, 1
    with HiddenFromDynamo():
        observers = [factory(cache) for factory in observer_factories.copy()]
    group.observers = tuple([<Observer?>observer for observer in observers if observer is not None])
    return group


@cython.final
cdef class ObserverGroup:
    """The observers of one cache, one for each running profile, as of one `profiles_version`."""

    cdef Entry find(self, Trie trie, Frame frame, PyObject** arguments, Values* inputs):
        self.countdown -= 1
        self.pause -= 1
        cdef long long started = gc_now() if self.countdown <= 0 else 0
        cdef long long overhead = self.overhead
        cdef Entry entry = trie.find(frame, arguments, inputs, True)
        if started or entry is None:
            self.note_time(started and started + self.overhead - overhead, gc_now())
        if entry is None:
            return None
        with cython.critical_section(entry):
            classes = entry.classes if entry.profiles_version == self.profiles_version else None
        if classes is None:
            with HiddenFromDynamo():
                classes = self.classes_of(entry, None if arguments == NULL else frame)
        for each in <tuple>classes:
            note_hit((<CallClass>each).observer, <CallClass>each)
            if (<CallClass>each).hits >= (<CallClass>each).next_sample:
                self.sample(<CallClass>each, entry, frame, arguments)
        return entry

    cdef int sample(self, CallClass served, Entry entry, Frame frame, PyObject** args) except -1:
        if served.hits == 1 or self.pause <= 0 or self.stride == 1:
            served.next_sample, self.pause = served.hits * SAMPLE_SPACING, SAMPLE_PAUSE
            seconds = time_checks(entry.nodes, frame, args)
            are_quick = sum(seconds) * 1e9 < QUICK_NANOSECONDS * len(seconds)
            for _ in range(WARM_RUNS * are_quick):
                seconds = list(map(min, seconds, time_checks(entry.nodes, frame, args)))
            with HiddenFromDynamo():
                served.sampled(seconds, entry.detail)
            self.last_timed = gc_now()  # or calls would seem slow, and so get more samples
        return 0

    cdef void note_time(self, long long started, long long now) noexcept:
        cdef Observer observer
        cdef double seconds = max(now - started - clock_cost, 1) * 1e-9 if started else 0
        for observer in self.observers:
            with cython.critical_section(observer.recorder):
                observer.recorder.lookup_seconds += seconds * self.stride
                if observer.is_whole:
                    observer.recorder.tick(now)
        if started:
            is_quick = now - self.last_timed < QUICK_NANOSECONDS * self.stride
            self.countdown = self.stride = min(2 * self.stride + 1, <int>STRIDE) if is_quick else 1
            self.last_timed = now

    cdef int report_miss(self, miss, Check check, Frame template, bint starts_call) except -1:
        cdef long long started = gc_now()
        for observer in self.observers:
            observer.missed(miss, None if check is None else describe(check, template), starts_call)
        self.overhead += gc_now() - started
        return 0

    cdef void count(self, Outcome outcome, Py_ssize_t amount) noexcept:
        cdef Recorder recorder
        for observer in self.observers:
            if (<Observer>observer).is_whole:
                recorder = (<Observer>observer).recorder
                with cython.critical_section(recorder):
                    recorder.counts[recorder.period][<int>outcome] += amount

    cdef tuple classes_of(self, Entry entry, Frame template):
        """Its class for each observer."""
        with cython.critical_section(entry):
            # The version is 0, as in a new entry, if the last profile has just stopped.
            if entry.profiles_version == self.profiles_version and entry.classes is not None:
                return entry.classes
        fingerprint, checks = describe_chain(entry.checks, template)
        classes = tuple([
            <CallClass?>observer.classify(fingerprint, checks, entry.is_fallback)
            for observer in self.observers
        ])
        with cython.critical_section(entry):
            entry.profiles_version, entry.classes = self.profiles_version, classes
        return classes

    cdef void enter_plain(self) noexcept:
        """Time during which plain calls overlap, as in recursion, counts once."""
        cdef Recorder recorder
        for observer in self.observers:
            recorder = (<Observer>observer).recorder
            with cython.critical_section(recorder):
                if recorder.plain_calls == 0:
                    recorder.plain_since = time_not_compiling(recorder)
                recorder.plain_calls += 1

    cdef void leave_plain(self, bint was_fallback) noexcept:
        cdef Recorder recorder
        for observer in self.observers:
            recorder = (<Observer>observer).recorder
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
