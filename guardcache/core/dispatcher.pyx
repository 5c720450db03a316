"""The callable that stands in for a decorated function: bind, look up, call."""

cimport cython
from cpython.object cimport PyObject

from guardcache.core.arguments cimport wrong_type
from guardcache.core.binding cimport Signature, signature_of
from guardcache.core.cache cimport CodeCache
from guardcache.core.capi cimport (
    GC_FREE_THREADED,
    PyFunction_Check,
    PyVectorcall_Call,
    PyVectorcall_NARGS,
    gc_count,
    gc_enable_vectorcall,
    gc_function_code,
    vectorcallfunc,
)
from guardcache.core.lookup.runs cimport Entry
from guardcache.core.lookup.trie cimport note_use
from guardcache.core.lookup.walk cimport glance
from guardcache.core.values cimport Values, as_tuple, init_values, release

from functools import update_wrapper
from types import MethodType


cdef extern from "c_stack.h":
    object gc_call(object function, PyObject** args, size_t nargsf, PyObject* names)


@cython.final
@cython.trashcan(True)
cdef class Dispatcher:
    """Serves calls of `function` from `cache`, which becomes its own.

    On a miss it calls `handler(frame)`, which may add entries. The handler returns the callable
    and the arguments that make this call's result, or None to run `function` itself.
    """

    cdef vectorcallfunc vectorcall
    cdef Signature signature
    cdef readonly object _function
    cdef readonly CodeCache _cache
    cdef readonly object _handler
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, function, CodeCache cache not None, handler):
        if not PyFunction_Check(function):
            raise wrong_type("function", "a Python function", function)
        if not callable(handler):
            raise wrong_type("handler", "callable", handler)
        if cache.pool.template is not None:
            raise ValueError("cache already belongs to another dispatcher")
        self._function, self._cache, self._handler = function, cache, handler
        self.signature = signature_of(function)
        cache.reset(self.signature.frame)
        self.vectorcall = <vectorcallfunc>dispatch
        gc_enable_vectorcall(self, &self.vectorcall, True)
        update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def _resolver(self):
        return Resolver(self)

    def __reduce__(self):
        return self.__qualname__

    def __repr__(self):
        return f"<guarded function {self._function.__qualname__}>"

    cdef inline Signature current_signature(self):
        cdef Signature signature
        with cython.critical_section(self):
            signature = self.signature
        if gc_function_code(self._function) == signature.code:
            return signature
        return self.follow_new_code()

    cdef Signature follow_new_code(self):
        cdef Signature signature = signature_of(self._function)
        gc_count(&self._cache.invalidations, self._cache.reset(signature.frame))
        with cython.critical_section(self):
            self.signature = signature
        return signature

    cdef tuple ask_handler(self, Signature signature, PyObject** arguments):
        self._cache.refuse_if_frozen(self._function.__qualname__)
        frame = signature.frame.with_arguments(
            as_tuple(arguments, len(signature.frame.parameters))
        )
        try:
            answer = self._handler(frame)
        except BaseException:
            gc_count(&self._cache.misses, 1)
            raise
        gc_count(&self._cache.fallbacks if answer is None else &self._cache.misses, 1)
        if gc_function_code(self._function) != signature.code:
            self.follow_new_code()  # what the handler just added is for the old code
        return answer


cdef object dispatch(Dispatcher self, PyObject** args, size_t nargsf, PyObject* names):
    """Serve the simplest hits at once: nothing to bind, fetch or release."""
    cdef PyObject* cache = <PyObject*>self._cache
    cdef PyObject* entry
    if (
        not GC_FREE_THREADED  # which needs the locks that `serve` takes
        and names == NULL
        and PyVectorcall_NARGS(nargsf) == self.signature.plain_count
        and gc_function_code(self._function) == self.signature.code
        and (<CodeCache>cache).pool.register_count == 0
        and (<CodeCache>cache).pool.template is self.signature.frame
    ):
        entry = glance(<PyObject*>(<CodeCache>cache).root, args)
        if entry != NULL and (<Entry>entry).inputs is None and not (<Entry>entry).is_fallback:
            note_use(<CodeCache>cache, <Entry>entry)
            (<CodeCache>cache).hits += 1
            return gc_call((<Entry>entry).payload, args, nargsf, NULL)
    return serve(self, args, nargsf, names, True)


cdef object serve(Dispatcher self, PyObject** args, size_t nargsf, PyObject* names, bint calls):
    """Find or make the callable for a call. Then call it, or else return it."""
    cdef Signature signature = self.current_signature()
    cdef Py_ssize_t count = PyVectorcall_NARGS(nargsf)
    cdef PyObject** arguments = args
    cdef Values bound, inputs
    cdef Entry entry
    init_values(&bound)
    init_values(&inputs)
    try:
        if names != NULL or count != signature.plain_count or args == NULL:
            signature.bind(args, count, names, &bound)
            arguments, count = bound.items, bound.count
        entry = self._cache.find(signature.frame, arguments, &inputs, True)
        if entry is None:
            answer = self.ask_handler(signature, arguments)
            if answer is not None:
                compiled, values = answer
                return compiled(*values) if calls else compiled
        elif entry.is_fallback:
            gc_count(&self._cache.fallbacks, 1)
        else:
            gc_count(&self._cache.hits, 1)
            if not calls:
                return entry.payload
            if entry.inputs is None:
                return gc_call(entry.payload, arguments, count, NULL)
            return gc_call(entry.payload, inputs.items, inputs.count, NULL)
    finally:
        release(&inputs)
        release(&bound)
    return gc_call(self._function, args, nargsf, names) if calls else self._function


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
    return serve(self.dispatcher, args, nargsf, names, False)
