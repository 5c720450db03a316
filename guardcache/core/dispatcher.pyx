"""The callable that stands in for a decorated function: bind, look up, call."""

cimport cython

from guardcache.core.arguments cimport wrong_type
from guardcache.core.binding cimport (
    Bound,
    bind,
    init_bound,
    is_bound_already,
    release_bound,
    signature_of,
)
from guardcache.core.cache cimport count_call, is_profiling, look_up, this_thread
from guardcache.core.capi cimport (
    GC_FREE_THREADED,
    PyFunction_Check,
    PySequence_Fast_ITEMS,
    PyVectorcall_Call,
    PyVectorcall_NARGS,
    gc_enable_vectorcall,
    gc_function_code,
    gc_is_finalizing,
)
from guardcache.core.dynamo cimport HiddenFromDynamo
from guardcache.core.handover cimport (
    Exits,
    PlainTimer,
    is_handover,
    note_iteration_limit,
    recount,
    take_mark,
)
from guardcache.core.history.observers cimport profiles_version
from guardcache.core.history.recorder cimport FALLBACK, HIT, MISS, Outcome
from guardcache.core.history.stopwatch cimport Span, Times
from guardcache.core.internal cimport CacheControl
from guardcache.core.lookup.runs cimport Entry
from guardcache.core.lookup.trie cimport note_use
from guardcache.core.lookup.walk cimport quick_search
from guardcache.core.stack cimport gc_call
from guardcache.core.values cimport Values, as_tuple, init_values, release


cdef extern from *:
    """
    /* The compiler would spread a hit over several functions, which makes it a fifth slower. */
    #if defined(__GNUC__) && defined(__OPTIMIZE__)
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #endif
    """
    const size_t PY_VECTORCALL_ARGUMENTS_OFFSET

# In a C variable, which unlike a global outlasts the emptying of modules at exit.
cdef object MethodType

from functools import update_wrapper
from types import MethodType

from guardcache._support.text import printable
from guardcache.core.handler import Handler
from guardcache.core.history.journal import Owner

cdef enum Service:
    RESOLVE  # find or make the callable
    ONE_PART  # and call it
    WHOLE_CALL  # and run the parts that it hands over to

# The attributes by which a guard's expression reaches what `function_of` and `handler_of` give.
FUNCTION_ATTRIBUTE, HANDLER_ATTRIBUTE = "_function", "_handler"


@cython.trashcan(True)
cdef class Dispatcher:
    """Serves calls of `function` from `cache`, which becomes its own, and misses by `handler`."""

    def __cinit__(self, function, CodeCache cache not None, handler):
        if not PyFunction_Check(function):
            raise wrong_type("function", "a Python function", function)
        if not isinstance(handler, Handler):
            raise wrong_type("handler", "a Handler", handler)
        if cache.pool.template is not None:
            raise ValueError("cache already belongs to another dispatcher")
        self._function, self.cache, self._handler = function, cache, handler
        self.options = dict(handler.keyword_options)
        self.is_specialized = handler.kind == "specialize"
        self.signature = signature_of(function, self.options)
        cache.reset(self.signature.frame)
        if cache.whole is None:
            name = str(function.__qualname__)
            cache.journal.owner = Owner.of_code(handler.kind, name, function.__code__)
        self.vectorcall = <vectorcallfunc>dispatch
        gc_enable_vectorcall(self, &self.vectorcall, True)
        update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __set_name__(self, owner, name):
        """`type` makes these class or static methods by itself, but only of plain functions."""
        if name in ("__init_subclass__", "__class_getitem__"):
            type.__setattr__(owner, name, classmethod(self))
        elif name == "__new__":
            type.__setattr__(owner, name, staticmethod(self))

    # `inspect` and pdb know a function by these three.

    @property
    def __code__(self):
        return self._function.__code__

    @__code__.setter
    def __code__(self, value):
        self._function.__code__ = value

    @property
    def __defaults__(self):
        return self._function.__defaults__

    @__defaults__.setter
    def __defaults__(self, value):
        self._function.__defaults__ = value

    @property
    def __kwdefaults__(self):
        return self._function.__kwdefaults__

    @__kwdefaults__.setter
    def __kwdefaults__(self, value):
        self._function.__kwdefaults__ = value

    def __reduce__(self):
        return self._handler.reduce(self)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def __repr__(self):
        return f"<guarded function {printable(self._function.__qualname__)}>"

    cdef Signature follow_new_code(self):
        cdef Signature signature = signature_of(self._function, self.options)
        self.cache.restart(signature.frame)
        with cython.critical_section(self):
            if self.cache.template() is signature.frame:  # or a racing thread's has won
                self.signature = signature
        return signature

    cdef tuple ask_handler(self, Signature signature, PyObject** arguments):
        if gc_is_finalizing() and self._handler.preserves_behaviour:
            count_call(self.cache, FALLBACK, 1)
            return None
        self.cache.refuse_if_frozen(self._function.__qualname__)
        frame = signature.frame.with_arguments(as_tuple(arguments, signature.total))
        cdef Outcome outcome = MISS
        control, generation = CacheControl(self.cache, frame), self.cache.generation
        try:
            with HiddenFromDynamo():
                if self.generation != generation:
                    self._handler.reset()
                    self.generation = generation
                answer = self._handler.on_miss(frame, control)
            outcome = FALLBACK if answer is None else MISS
        finally:
            if take_mark(self.cache.late_hit_threads):
                outcome = HIT
            count_call(self.cache, outcome, 1)
        for observer in self.cache.observers():
            with HiddenFromDynamo():
                observer.handled(frame, self._handler, self.cache)
        if gc_function_code(self._function) != signature.code:
            self.follow_new_code()  # what the handler just added is for the old code
        return answer


# These are no members, as the attributes of a dispatcher are those of the user's function.

def function_of(Dispatcher dispatcher not None):
    return dispatcher._function


def handler_of(Dispatcher dispatcher not None):
    return dispatcher._handler


def cache_of(Dispatcher dispatcher not None):
    return dispatcher.cache


cdef inline Signature current_signature(Dispatcher self):
    cdef Signature signature
    with cython.critical_section(self):
        signature = self.signature
    if gc_function_code(self._function) == signature.code:
        return signature
    return self.follow_new_code()


def frame_of_call(Dispatcher dispatcher not None, tuple args not None, dict kwargs not None):
    """The frame that a handler would get if this call were resolved."""
    cdef Signature signature = current_signature(dispatcher)
    cdef Bound bound
    values, names = (*args, *kwargs.values()), tuple(kwargs)
    init_bound(&bound)
    try:
        bind(signature, PySequence_Fast_ITEMS(values), len(args), <PyObject*>names, &bound)
        frame = signature.frame.with_arguments(as_tuple(bound.slots, signature.total))
    finally:
        release_bound(&bound)
    values = dispatcher._handler.with_stand_ins(frame) if dispatcher.is_specialized else None
    return frame if values is None else signature.frame.with_arguments(values)


cdef inline PyObject* quick_hit(Dispatcher self, PyObject* frame, PyObject** slots) except? NULL:
    """The entry, counted as hit, if the hit is of the simplest kind: nothing to fetch or lock."""
    cdef PyObject* cache = <PyObject*>self.cache
    cdef PyObject* entry
    if (
        GC_FREE_THREADED
        or profiles_version
        # An entry of `jit` has inputs to fetch, which would show only after all its checks.
        or not (self.is_specialized or (<CodeCache>cache).pool.register_count == 0)
        or <PyObject*>(<CodeCache>cache).pool.template != frame
    ):
        return NULL
    entry = quick_search(<PyObject*>(<CodeCache>cache).root, frame, slots)
    if entry == NULL or (<Entry>entry).inputs is not None or (<Entry>entry).is_fallback:
        return NULL
    note_use(<CodeCache>cache, <Entry>entry)
    (<CodeCache>cache).calls[<int>HIT] += 1
    return entry


cdef object dispatch(Dispatcher self, PyObject** args, size_t nargsf, PyObject* names):
    """Do as `serve` does, with less to set up for a call that passes everything by position."""
    if (
        GC_FREE_THREADED  # which needs the lock that `serve` takes
        or names != NULL
        or PyVectorcall_NARGS(nargsf) != self.signature.plain_count
        or gc_function_code(self._function) != self.signature.code
        or args == NULL
    ):
        return serve(self, NULL, args, nargsf, names, WHOLE_CALL)
    cdef PyObject* found = quick_hit(self, <PyObject*>self.signature.frame, args)
    if found == NULL:
        return serve_bound(self, self.signature, NULL, args, args, nargsf, NULL, WHOLE_CALL)
    entry = <Entry>found
    result = gc_call(entry.payload, args, nargsf, NULL)
    return run_parts(self.cache, result, entry) if is_handover(result) else result


cdef object launch(
    Dispatcher self, PyObject* subscript, PyObject** args, size_t nargsf, PyObject* names
):
    """Make the call, with `subscript` before the parameters."""
    return serve(self, subscript, args, nargsf, names, ONE_PART)


cdef object resolve(Dispatcher self, PyObject** args, size_t nargsf, PyObject* names):
    """The callable that would serve the call."""
    return serve(self, NULL, args, nargsf, names, RESOLVE)


cdef inline object serve(
    Dispatcher self, PyObject* subscript, PyObject** args, size_t nargsf, PyObject* names,
    Service what,
):
    """Bind the call unless the caller's array will do, and serve the simplest hits at once."""
    cdef Signature signature = current_signature(self)
    cdef Py_ssize_t count = PyVectorcall_NARGS(nargsf)
    cdef size_t has_room = nargsf & PY_VECTORCALL_ARGUMENTS_OFFSET  # before the first slot
    cdef PyObject** slots = args
    cdef PyObject* found
    cdef Bound bound
    cdef bint is_copied = False
    try:
        if (
            args == NULL
            or (subscript != NULL and not has_room)
            or not is_bound_already(signature, count, names)
        ):
            is_copied = True
            init_bound(&bound)
            bind(signature, args, count, names, &bound)
            slots, has_room = bound.slots, PY_VECTORCALL_ARGUMENTS_OFFSET
        found = quick_hit(self, <PyObject*>signature.frame, slots)
        if found == NULL:
            return serve_bound(self, signature, subscript, slots, args, nargsf, names, what)
        entry = <Entry>found
        if what == RESOLVE:
            return entry.payload
        result = call_with_slots(entry, subscript, slots, signature.passed | has_room)
    finally:
        if is_copied:
            release_bound(&bound)
    if what == WHOLE_CALL and is_handover(result):
        return run_parts(self.cache, result, entry)
    return result


cdef inline object call_with_slots(
    Entry entry, PyObject* subscript, PyObject** slots, size_t nargsf
):
    """The `subscript`, unless it is NULL, borrows the place before the slots."""
    if subscript == NULL:
        return gc_call(entry.payload, slots, nargsf, NULL)
    cdef PyObject* displaced = slots[-1]
    slots[-1] = subscript
    try:
        return gc_call(entry.payload, slots - 1, PyVectorcall_NARGS(nargsf) + 1, NULL)
    finally:
        slots[-1] = displaced


cdef object serve_bound(
    Dispatcher self, Signature signature, PyObject* subscript, PyObject** slots,
    PyObject** args, size_t nargsf, PyObject* names, Service what,
):
    """Serve any call. A fallback gets the arguments as they came, and all else the `slots`."""
    cdef Values inputs
    cdef Entry entry
    cdef bint is_plain
    cdef Span span = None  # it lasts until this function returns
    if is_profiling() and what != RESOLVE and not self.is_specialized:
        span = Span.__new__(Span)
    answer = None
    init_values(&inputs)
    try:
        entry = look_up(self.cache, signature.frame, slots, &inputs)
        if entry is None and what == RESOLVE and self.is_specialized:
            frame = signature.frame.with_arguments(as_tuple(slots, signature.total))
            values = self._handler.with_stand_ins(frame)
            if values is not None:
                self.cache.journal.retract_miss()
                for observer in self.cache.observers():
                    observer.retracted()
                slots = PySequence_Fast_ITEMS(values)
                return serve_bound(self, signature, subscript, slots, args, nargsf, names, what)
        if entry is None:
            answer = self.ask_handler(signature, slots)
        else:
            count_call(self.cache, FALLBACK if entry.is_fallback else HIT, 1)
        is_plain = answer is None if entry is None else entry.is_fallback
        if is_profiling() and what == WHOLE_CALL and (is_plain or may_be_graphless(self.cache)):
            _timer = PlainTimer(self.cache, is_plain)  # until this function returns
        if span is not None:
            start_timing(span, self.cache, entry, is_plain)
        if is_plain:
            release(&inputs)
            result = self._function
            if what != RESOLVE:
                result = gc_call(self._function, args, nargsf, names)
        elif entry is None:
            result, values = answer
            if what != RESOLVE:
                result = result(*(values if subscript == NULL else (<object>subscript, *values)))
            answer = values = None
        elif what == RESOLVE:
            result = entry.payload
        elif entry.inputs is None:
            result = call_with_slots(entry, subscript, slots, signature.passed)
        elif subscript == NULL:
            result = gc_call(entry.payload, inputs.items, inputs.count, NULL)
        else:
            values = (<object>subscript, *as_tuple(inputs.items, inputs.count))
            result = gc_call(entry.payload, PySequence_Fast_ITEMS(values), inputs.count + 1, NULL)
    finally:
        release(&inputs)
    if span is not None:
        stop_timing(span, self.cache, entry, result)
    if what == WHOLE_CALL and is_handover(result):
        return run_parts(self.cache, result, entry)
    return result


cdef int start_timing(Span span, CodeCache cache, Entry entry, bint is_plain) except -1:
    cdef Times times = cache.journal.times
    if is_plain or cache.whole_or_self().graphs == 0:
        span.stopwatch.switch_to(times.after(None if entry is None else entry.detail))
    else:
        span.stopwatch.switch_to(times.in_graphs)
    return 0


cdef int stop_timing(Span span, CodeCache cache, Entry entry, object result) except -1:
    span.stopwatch.switch_to(None)
    if is_handover(result):
        if entry is None:  # a miss, whose entry is the newest
            entry = (cache.entry_list() or [None])[-1]
        detail = None if entry is None else entry.detail
        span.stopwatch.after_handover = (<Times?>cache.journal.times).after(detail)
    return 0


cdef object call_timed(object function, PyObject** arguments, Py_ssize_t count):
    """Call the plain Python that a graph has handed over to."""
    cdef Span span = Span.__new__(Span)
    total = span.stopwatch.after_handover
    span.stopwatch.switch_to(total)
    result = gc_call(function, arguments, count, NULL)
    span.stopwatch.after_handover = total  # it may hand over to more of the same
    return result


cdef inline bint may_be_graphless(CodeCache cache) noexcept:
    return cache.graphs == 0 and cache.breaks > 0


cdef object run_parts(CodeCache cache, tuple handover, Entry hit):
    """`follow`, and count the call by all its parts. `hit` is the first one's entry, or None."""
    if hit is None and cache.whole is None:
        cache.missed_threads.add(this_thread())
    try:
        return run_until_result(handover)
    finally:
        if cache.whole is None:
            recount(cache, hit)


def follow(handover):
    """Run part after part until one gives a result. What is no handover is the result already."""
    return run_until_result(handover) if is_handover(handover) else handover


cdef object run_until_result(tuple handover):
    cdef Py_ssize_t count, iterations = 0
    cdef Exits exits
    cdef PyObject** arguments
    # Our caller holds the first handover to the end, but its list of values is emptied at once.
    while True:
        exits, arguments = handover[0], PySequence_Fast_ITEMS(handover) + 1
        target, count = exits.targets[handover[-1]], len(handover) - 2
        if type(target) is Dispatcher and exits.max_iterations >= 0:
            iterations += 1
            if iterations > exits.max_iterations:
                cache, target = (<Dispatcher>target).cache, (<Dispatcher>target)._function
                note_iteration_limit(cache, target.__code__, exits.max_iterations)
        if type(target) is Dispatcher:
            result = serve(<Dispatcher>target, NULL, arguments, count, NULL, ONE_PART)
        elif is_profiling():
            result = call_timed(target, arguments, count)
        else:
            result = gc_call(target, arguments, count, NULL)
        if not is_handover(result):
            return result
        handover = result
