"""The callable that stands in for a decorated function: bind, look up, call."""

cimport cython
from cpython.object cimport Py_TYPE, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from guardcache.core.arguments cimport require_count, wrong_type
from guardcache.core.binding cimport Signature, signature_of
from guardcache.core.cache cimport CodeCache, count_call, is_profiling, look_up, this_thread
from guardcache.core.capi cimport (
    GC_FREE_THREADED,
    PyFunction_Check,
    PySequence_Fast_ITEMS,
    PyVectorcall_Call,
    PyVectorcall_NARGS,
    gc_count,
    gc_enable_vectorcall,
    gc_function_code,
    gc_is_finalizing,
    vectorcallfunc,
)
from guardcache.core.dynamo cimport HiddenFromDynamo
from guardcache.core.history.observers cimport ObserverGroup, profiles_version
from guardcache.core.history.recorder cimport FALLBACK, HIT, MISS, Outcome
from guardcache.core.internal cimport CacheControl
from guardcache.core.lookup.runs cimport Entry
from guardcache.core.lookup.trie cimport note_use
from guardcache.core.lookup.walk cimport quick_search
from guardcache.core.stack cimport gc_call
from guardcache.core.values cimport Values, as_tuple, init_values, release

# In a C variable, which unlike a global outlasts the emptying of modules at exit.
cdef object MethodType

from functools import update_wrapper
from types import MethodType

from guardcache._support.text import printable
from guardcache.core.handler import Handler
from guardcache.core.history.journal import Owner
from guardcache.core.records import Break

# The attributes by which a guard's expression reaches what `function_of` and `handler_of` give.
FUNCTION_ATTRIBUTE, HANDLER_ATTRIBUTE = "_function", "_handler"

cdef enum Service:
    RESOLVE  # find or make the callable
    ONE_PART  # and call it
    WHOLE_CALL  # and run the parts that it hands over to

cdef enum:
    GRAPHLESS_HITS = 8  # before an entry that only ever leads to breaks becomes a fallback


@cython.final
@cython.trashcan(True)
cdef class Dispatcher:
    """Serves calls of `function` from `cache`, which becomes its own, and misses by `handler`."""

    cdef vectorcallfunc vectorcall
    cdef Signature signature
    cdef readonly object _function
    cdef readonly object _handler
    cdef CodeCache cache
    cdef Py_ssize_t generation  # of the cache, when the handler was last reset
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, function, CodeCache cache not None, handler):
        if not PyFunction_Check(function):
            raise wrong_type("function", "a Python function", function)
        if not isinstance(handler, Handler):
            raise wrong_type("handler", "a Handler", handler)
        if cache.pool.template is not None:
            raise ValueError("cache already belongs to another dispatcher")
        self._function, self.cache, self._handler = function, cache, handler
        self.signature = signature_of(function)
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

    cdef inline Signature current_signature(self):
        cdef Signature signature
        with cython.critical_section(self):
            signature = self.signature
        if gc_function_code(self._function) == signature.code:
            return signature
        return self.follow_new_code()

    cdef Signature follow_new_code(self):
        cdef Signature signature = signature_of(self._function)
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
        frame = signature.frame.with_arguments(
            as_tuple(arguments, len(signature.frame.parameters))
        )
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


cdef object dispatch(Dispatcher self, PyObject** args, size_t nargsf, PyObject* names):
    """Serve the simplest hits at once: nothing to bind, fetch or release."""
    cdef PyObject* cache = <PyObject*>self.cache
    cdef PyObject* entry
    if (
        not GC_FREE_THREADED  # which needs the locks that `serve` takes
        and not profiles_version
        and names == NULL
        and PyVectorcall_NARGS(nargsf) == self.signature.plain_count
        and gc_function_code(self._function) == self.signature.code
        and (<CodeCache>cache).pool.register_count == 0
        and (<CodeCache>cache).pool.template is self.signature.frame
    ):
        entry = quick_search(<PyObject*>(<CodeCache>cache).root, args)
        if entry != NULL and (<Entry>entry).inputs is None and not (<Entry>entry).is_fallback:
            note_use(<CodeCache>cache, <Entry>entry)
            (<CodeCache>cache).calls[<int>HIT] += 1
            kept = <Entry>entry
            result = gc_call(kept.payload, args, nargsf, NULL)
            return run_parts(self.cache, result, kept) if is_handover(result) else result
    return serve(self, args, nargsf, names, WHOLE_CALL)


cdef object serve(Dispatcher self, PyObject** args, size_t nargsf, PyObject* names, Service what):
    cdef Signature signature = self.current_signature()
    cdef Py_ssize_t count = PyVectorcall_NARGS(nargsf)
    cdef PyObject** arguments = args
    cdef Values bound, inputs
    cdef Entry entry
    cdef bint is_plain
    answer = None
    init_values(&bound)
    init_values(&inputs)
    try:
        if names != NULL or count != signature.plain_count or args == NULL:
            signature.bind(args, count, names, &bound)
            arguments, count = bound.items, bound.count
        entry = look_up(self.cache, signature.frame, arguments, &inputs)
        if entry is None:
            answer = self.ask_handler(signature, arguments)
        else:
            count_call(self.cache, FALLBACK if entry.is_fallback else HIT, 1)
        is_plain = answer is None if entry is None else entry.is_fallback
        if is_profiling() and what == WHOLE_CALL and (is_plain or may_be_graphless(self.cache)):
            _timer = PlainTimer(self.cache, is_plain)  # until this function returns
        if is_plain:
            release(&inputs)
            release(&bound)
            if what == RESOLVE:
                return self._function
            result = gc_call(self._function, args, nargsf, names)
        elif entry is None:
            compiled, values = answer
            result = compiled if what == RESOLVE else compiled(*values)
            answer = values = None
        elif what == RESOLVE:
            result = entry.payload
        elif entry.inputs is None:
            result = gc_call(entry.payload, arguments, count, NULL)
        else:
            result = gc_call(entry.payload, inputs.items, inputs.count, NULL)
    finally:
        release(&inputs)
        release(&bound)
    if what == WHOLE_CALL and is_handover(result):
        return run_parts(self.cache, result, entry)
    return result


cdef inline bint may_be_graphless(CodeCache cache) noexcept:
    return cache.graphs == 0 and cache.breaks > 0


@cython.final
@cython.internal
@cython.no_gc_clear
cdef class PlainTimer:
    """Adds its lifetime to the time in fallback, if the call turns out to have been one."""

    cdef CodeCache cache
    cdef ObserverGroup group
    cdef bint is_plain

    def __cinit__(self, CodeCache cache not None, bint is_plain):
        self.cache, self.is_plain, self.group = cache, is_plain, cache.observer_group()
        self.group.enter_plain()

    def __dealloc__(self):
        if self.group is not None:
            self.group.leave_plain(self.is_plain or self.cache.graphs == 0)


@cython.final
cdef class Exits:
    """How a payload hands a call over to the next part of a function, without growing the stack.

    A result `(exits, *arguments, choice)` has the dispatcher call `targets[choice](*arguments)`.
    With `max_iterations`, the exits are in a loop and lead to dispatchers. Once a call has taken
    that many such exits, it goes to the dispatcher's plain function instead.
    """

    cdef tuple targets
    cdef Py_ssize_t max_iterations  # -1 unless the exits are in a loop

    def __cinit__(self, tuple targets not None, max_iterations=None):
        self.targets = targets
        self.max_iterations = -1
        if max_iterations is not None:
            self.max_iterations = require_count("max_iterations", max_iterations)


cdef inline bint is_handover(object result) noexcept:
    if type(result) is not tuple or PyTuple_GET_SIZE(result) < 2:
        return False
    return <PyObject*>Py_TYPE(<object>PyTuple_GET_ITEM(result, 0)) == <PyObject*>Exits


cdef object run_parts(CodeCache cache, tuple handover, Entry hit):
    """Run part after part until one gives the result. `hit` is the first one's entry, or None."""
    cdef Py_ssize_t iterations = 0
    cdef Exits exits
    cdef PyObject** arguments
    if hit is None and cache.whole is None:
        cache.missed_threads.add(this_thread())
    # Our caller holds the first handover to the end, but its list of values is emptied at once.
    try:
        while True:
            exits, arguments = handover[0], PySequence_Fast_ITEMS(handover) + 1
            target = exits.targets[handover[-1]]
            if type(target) is Dispatcher and exits.max_iterations >= 0:
                iterations += 1
                if iterations > exits.max_iterations:
                    target = (<Dispatcher>target)._function
                    note_iteration_limit(cache, target.__code__, exits.max_iterations)
            if type(target) is Dispatcher:
                result = serve(<Dispatcher>target, arguments, len(handover) - 2, NULL, ONE_PART)
            else:
                result = gc_call(target, arguments, len(handover) - 2, NULL)
            if not is_handover(result):
                return result
            handover = result
    finally:
        if cache.whole is None:
            recount(cache, hit)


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


cdef inline bint take_mark(set threads) except -1:
    """Whether this thread is among them. Afterwards it is not."""
    if not threads or this_thread() not in threads:
        return False
    threads.discard(this_thread())
    return True


@cython.final
cdef class Resolver:
    """Takes the arguments of a call, and returns the callable that would serve it."""

    cdef vectorcallfunc vectorcall
    cdef Dispatcher dispatcher

    def __cinit__(self, Dispatcher dispatcher not None):
        self.dispatcher = dispatcher
        self.vectorcall = <vectorcallfunc>resolve
        gc_enable_vectorcall(self, &self.vectorcall, False)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)


cdef object resolve(Resolver self, PyObject** args, size_t nargsf, PyObject* names):
    return serve(self.dispatcher, args, nargsf, names, RESOLVE)
