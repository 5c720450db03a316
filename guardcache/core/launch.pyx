"""The other ways into a dispatcher: `kernel[s](...)`, `kernel.resolve(...)`, and from C."""

cimport cython
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from guardcache.core.arguments cimport wrong_type
from guardcache.core.capi cimport (
    GC_FREE_THREADED,
    PyVectorcall_Call,
    gc_enable_vectorcall,
    vectorcallfunc,
)
from guardcache.core.dispatcher cimport Dispatcher, launch, resolve


cdef extern from *:
    """
    /* Cython also fills this slot, with which `iter` and `in` would count from 0 for ever. */
    #define gc_deny_sequence(type) (((PyTypeObject *)(type))->tp_as_sequence->sq_item = NULL)
    """
    void gc_deny_sequence(object cls)
    object PyMethod_New(object function, object instance)
    bint PyLong_CheckExact(PyObject* value)
    Py_ssize_t Py_REFCNT(PyObject* value)

# A call through this type leaves an exception pending, so that it can be compiled to a jump.
ctypedef PyObject* (*UncheckedLaunch)(PyObject*, PyObject*, PyObject**, size_t, PyObject*) noexcept


@cython.final
@cython.trashcan(True)
cdef class SubscriptDispatcher(Dispatcher):
    """Is called as `dispatcher[s](...)`, which passes `s` to the payload before all else."""

    cdef Launcher last  # or None; its subscript keeps nothing of the caller's alive

    def __cinit__(self, *args):
        self.vectorcall = <vectorcallfunc>refuse_call
        gc_enable_vectorcall(self, &self.vectorcall, False)

    def __getitem__(self, subscript):
        if GC_FREE_THREADED:
            return new_launcher(self, subscript)
        if self.last is None or self.last._subscript is not subscript:
            if not is_sizes(subscript):
                return new_launcher(self, subscript)
            if self.last is not None and Py_REFCNT(<PyObject*>self.last) == 1:  # only ours
                self.last._subscript = subscript
            else:
                self.last = new_launcher(self, subscript)
        return self.last

    def __get__(self, instance, owner):
        return self if instance is None else SubscriptMethod(self, instance)


cdef inline bint is_sizes(object subscript) noexcept:
    """Whether it is an int or a tuple of them, as most grids are."""
    cdef Py_ssize_t i
    if type(subscript) is not tuple:
        return type(subscript) is int
    for i in range(PyTuple_GET_SIZE(subscript)):
        if not PyLong_CheckExact(PyTuple_GET_ITEM(subscript, i)):
            return False
    return True


cdef inline Launcher new_launcher(Dispatcher dispatcher, object subscript):
    cdef Launcher launcher = Launcher.__new__(Launcher)
    launcher.vectorcall = <vectorcallfunc>call_launcher
    launcher._dispatcher, launcher._subscript = dispatcher, subscript
    return launcher


cdef object refuse_call(Dispatcher self, PyObject** args, size_t nargsf, PyObject* names):
    name = self._function.__qualname__
    raise TypeError(f"{name} has subscript=True, so it is called as {name}[...](...)")


@cython.final
@cython.freelist(8)
@cython.no_gc_clear
cdef class Launcher:
    """`dispatcher[subscript]`. It never changes while someone holds it, so it can be shared."""

    cdef vectorcallfunc vectorcall
    cdef readonly Dispatcher _dispatcher
    cdef readonly object _subscript

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    def __reduce__(self):
        from operator import getitem

        return getitem, (self._dispatcher, self._subscript)

    def __repr__(self):
        return f"{self._dispatcher!r}[{self._subscript!r}]"


cdef PyObject* call_launcher(
    Launcher self, PyObject** args, size_t nargsf, PyObject* names
) noexcept:
    cdef PyObject* dispatcher = <PyObject*>self._dispatcher
    return (<UncheckedLaunch>launch)(dispatcher, <PyObject*>self._subscript, args, nargsf, names)


@cython.final
cdef class SubscriptMethod:
    """A bound method that can be subscripted, which one of Python's own cannot."""

    cdef readonly SubscriptDispatcher __func__
    cdef readonly object __self__

    def __cinit__(self, SubscriptDispatcher function not None, instance not None):
        self.__func__, self.__self__ = function, instance

    def __getitem__(self, subscript):
        return PyMethod_New(self.__func__[subscript], self.__self__)

    def __call__(self, *args, **kwargs):
        return refuse_call(self.__func__, NULL, 0, NULL)

    def __getattr__(self, name):
        return getattr(self.__func__, name)

    def __reduce__(self):
        return SubscriptMethod, (self.__func__, self.__self__)

    def __repr__(self):
        return f"<bound {self.__func__!r} of {self.__self__!r}>"


@cython.final
cdef class Resolver:
    """Takes the arguments of a call, and returns the callable that would serve it."""

    cdef vectorcallfunc vectorcall
    cdef Dispatcher dispatcher

    def __cinit__(self, Dispatcher dispatcher not None):
        self.dispatcher = dispatcher
        self.vectorcall = <vectorcallfunc>call_resolver
        gc_enable_vectorcall(self, &self.vectorcall, False)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)


cdef object call_resolver(Resolver self, PyObject** args, size_t nargsf, PyObject* names):
    return resolve(self.dispatcher, args, nargsf, names)


cdef object resolve_from_c(object kernel, PyObject** args, size_t nargsf, PyObject* names):
    """`guardcache_resolve` of api.h. The payloads of other handlers take other arguments."""
    if not isinstance(kernel, Dispatcher) or not (<Dispatcher>kernel).is_specialized:
        raise wrong_type("kernel", "a function decorated by specialize", kernel)
    return resolve(<Dispatcher>kernel, args, nargsf, names)


_resolve = PyCapsule_New(<void*>resolve_from_c, "guardcache.core.launch._resolve", NULL)

gc_deny_sequence(SubscriptDispatcher)
gc_deny_sequence(SubscriptMethod)
cdef Launcher sample = Launcher.__new__(Launcher)  # which spares each later one this step
gc_enable_vectorcall(sample, &sample.vectorcall, False)
