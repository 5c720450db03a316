"""Seeing the calls of another library's cached functions, which have no hook for a hit.

A tap stands in the call slot of their class, or in place of a method. The functions stay the same
objects, and no Python frame comes between them and their callers.
"""

cimport cython
from cpython.object cimport PyObject, PyObject_Call, Py_TYPE
from cpython.type cimport PyType_Check

from guardcache.core.capi cimport gc_is_finalizing, gc_now
from guardcache.core.dynamo cimport HiddenFromDynamo
from guardcache.core.history.observers cimport profiles_version
from guardcache.core.history.recorder cimport HIT, Recorder

import threading
import weakref
from types import MethodType

ctypedef object (*CallSlot)(object, object, PyObject*)

cdef extern from "Python.h":
    ctypedef struct CallableType "PyTypeObject":
        Py_ssize_t tp_basicsize
        void* tp_call
        unsigned long tp_flags
        CallableType* tp_base

    unsigned long Py_TPFLAGS_HAVE_VECTORCALL

cdef extern from "c_stack.h":
    """
    static GC_THREAD_LOCAL int gc_tap_depth;
    """
    int gc_tap_depth  # of the calls that are under way through slots

# A tap doubles the C stack that a recursion needs, so it steps aside for the deeper calls.
cdef int MAX_DEPTH = 1000
cdef object UNSEEN = object()
cdef dict slots = {}  # by the address of the class. They stay, for calls that are under way.


cdef class Tapped:
    """A subject. Its `rows()` give a `Recorder` for each running profile that includes it."""

    cdef public bint ignores_hits  # whether a hit is only counted, and `called` is left out
    cdef public tuple conditions  # for that: (object, attribute, value), each read without Python
    cdef tuple recorders
    cdef Py_ssize_t version

    cdef bint is_as_usual(self) except -1:
        for holder, name, value in self.conditions or ():
            if getattr(holder, name) is not value:
                return False
        return True

    def count_hit(self):
        self.count_hit_at(gc_now())

    cdef int count_hit_at(self, long long now) except -1:
        cdef Py_ssize_t version = profiles_version
        cdef Recorder recorder
        with cython.critical_section(self):
            recorders = self.recorders if self.version == version else None
        if recorders is None:
            with HiddenFromDynamo():
                recorders = tuple(self.rows())
            with cython.critical_section(self):
                self.recorders, self.version = recorders, version
        for recorder in recorders:
            with cython.critical_section(recorder):
                recorder.tick(now)
                recorder.counts[recorder.period][<int>HIT] += 1
        return 0


@cython.final
@cython.freelist(8)
cdef class Call:
    """One that is under way. The library's own hooks fill in what it compiles."""

    cdef readonly Tapped subject
    cdef readonly bint raised
    cdef readonly double seconds
    cdef public bint missed
    cdef public double compile_seconds
    cdef public object detail


@cython.final
cdef class Tap:
    """`identify(callee)` gives a `Tapped`, or None. After each call, that gets `called`.

    A call is a plain hit if it returned, and no hook has set its `missed` or its `detail`.
    `counter` is the offset in a callee of a word that changes when it misses, or 0.
    """

    cdef object identify, thread
    cdef Py_ssize_t counter
    cdef dict watchers
    cdef readonly dict subjects  # by the address of the callee
    cdef public object failure  # the text of an error of ours, which the program must not get

    def __cinit__(self, identify, Py_ssize_t counter=0):
        self.identify, self.counter = identify, counter
        self.thread, self.subjects, self.watchers = threading.local(), {}, {}

    @property
    def current(self):
        """The innermost call in this thread, or None. A tap with a counter keeps none."""
        return getattr(self.thread, "call", None)

    def take_slot(self, cls):
        """Get the calls of the instances of `cls`, until `free_slot`."""
        if not PyType_Check(cls):
            raise TypeError("cls must be a class")
        cdef CallableType* raw = <CallableType*>cls
        cdef Slot slot = Slot.__new__(Slot)
        if raw.tp_call == NULL or raw.tp_call == <void*>call_through_slot:
            raise TypeError(f"the calls of {cls.__name__} cannot be tapped")
        if self.counter + <Py_ssize_t>sizeof(Py_ssize_t) > raw.tp_basicsize or self.counter < 0:
            raise ValueError(f"the counter is outside {cls.__name__}")
        slot.cls, slot.tap, slot.original = cls, self, <CallSlot>raw.tp_call
        slot.flag = raw.tp_flags & Py_TPFLAGS_HAVE_VECTORCALL
        slots[<size_t>raw] = slot
        slot.take()

    def free_slot(self, cls):
        cdef Slot slot = slots[<size_t><PyObject*>cls]
        slot.tap = None
        slot.give_back()

    def around(self, method):
        """What takes the place of a method, whose `self` is the callee."""
        if self.counter:
            raise ValueError("only the instances of one class can have a counter")

        def tapped(callee, /, *args, **kwargs):
            return self.run(call_bound, method.__get__(callee), callee, args, <PyObject*>kwargs)

        return tapped

    def subject_of(self, callee):
        subject = self.subjects.get(<size_t><PyObject*>callee, UNSEEN)
        return self.meet(callee) if subject is UNSEEN else subject

    def forget_all(self):
        self.subjects.clear()
        self.watchers.clear()

    def _forget(self, address, watcher):
        self.subjects.pop(address, None)
        self.watchers.pop(address, None)

    cdef object meet(self, object callee):
        address = <size_t><PyObject*>callee
        try:
            with HiddenFromDynamo():
                subject = self.identify(callee)
            self.watchers[address] = weakref.ref(callee, MethodType(self._forget, address))
        except Exception as error:
            self.note_failure(error)
            return None
        return self.subjects.setdefault(address, subject)

    cdef object run(self, CallSlot original, target, callee, tuple args, PyObject* kwargs):
        subject = self.subjects.get(<size_t><PyObject*>callee, UNSEEN)
        if subject is UNSEEN:
            subject = self.meet(callee)
        if subject is None:
            return original(target, args, kwargs)
        cdef Call call = Call.__new__(Call)
        call.subject, call.raised = subject, True
        outer = None
        if not self.counter:  # or else no hook asks for the current call
            outer, self.thread.call = getattr(self.thread, "call", None), call
        cdef long long started = gc_now()
        # No Python code runs between this and the lookup, so no other thread's miss comes between.
        cdef Py_ssize_t before = word_at(callee, self.counter)
        try:
            result = original(target, args, kwargs)
            call.raised = False
            return result
        finally:
            call.missed |= word_at(callee, self.counter) != before
            if not self.counter:
                self.thread.call = outer
            try:
                report(call, started, callee, args, kwargs)
            except Exception as error:
                self.note_failure(error)

    cdef int note_failure(self, object error) except -1:
        self.failure = f"{type(error).__name__}: {error}"
        return 0


cdef int report(Call call, long long started, callee, tuple args, PyObject* kwargs) except -1:
    cdef bint is_hit = not (call.missed or call.raised) and call.detail is None
    if is_hit and call.subject.ignores_hits and call.subject.is_as_usual():
        return call.subject.count_hit_at(started)
    call.seconds = (gc_now() - started) * 1e-9
    with HiddenFromDynamo():
        call.subject.called(call, callee, args, {} if kwargs == NULL else <object>kwargs)
    return 0


@cython.final
cdef class Slot:
    cdef object cls  # kept, so that its address stays its own
    cdef Tap tap
    cdef CallSlot original
    cdef unsigned long flag

    cdef void take(self) noexcept:
        cdef CallableType* raw = <CallableType*>self.cls
        with cython.critical_section(self):
            if self.tap is not None and raw.tp_call == <void*>self.original:
                raw.tp_call = <void*>call_through_slot
                raw.tp_flags &= ~self.flag  # or Python would go round the slot

    cdef void give_back(self) noexcept:
        cdef CallableType* raw = <CallableType*>self.cls
        with cython.critical_section(self):
            if raw.tp_call == <void*>call_through_slot:  # or the program has set `__call__` since
                raw.tp_call = <void*>self.original
                raw.tp_flags |= self.flag


cdef object call_through_slot(object callee, object args, PyObject* kwargs):
    global gc_tap_depth
    cdef CallableType* cls = <CallableType*>Py_TYPE(callee)
    cdef Slot slot = slots.get(<size_t>cls)
    while slot is None:  # a subclass has inherited the slot
        cls = cls.tp_base
        slot = slots.get(<size_t>cls)
    cdef Tap tap = slot.tap
    if tap is None or gc_is_finalizing():
        return slot.original(callee, args, kwargs)
    if gc_tap_depth >= MAX_DEPTH:
        tap.failure = f"those that are nested over {MAX_DEPTH} deep are not counted"
        slot.give_back()
        try:
            return slot.original(callee, args, kwargs)
        finally:
            slot.take()
    gc_tap_depth += 1
    try:
        return tap.run(slot.original, callee, callee, args, kwargs)
    finally:
        gc_tap_depth -= 1


cdef object call_bound(object method, object args, PyObject* kwargs):
    return PyObject_Call(method, args, <object>kwargs)


cdef inline Py_ssize_t word_at(object holder, Py_ssize_t offset) noexcept:
    return (<Py_ssize_t*>(<char*><PyObject*>holder + offset))[0] if offset else 0


def offsets_holding(holder, Py_ssize_t value):
    """Where the fixed part of an object has this word."""
    cdef Py_ssize_t step = sizeof(Py_ssize_t)
    offsets = range(sizeof(PyObject), Py_TYPE(holder).tp_basicsize - step + 1, step)
    return [offset for offset in offsets if word_at(holder, offset) == value]


def fingerprint(tuple values not None):
    """A hash that tells -1 from -2, as Python's does not."""
    return mixed(values, 8)


cdef size_t mixed(tuple values, int depth) except? 0:
    cdef size_t total = len(values) + 1, each
    for value in values:
        if type(value) is tuple and depth:
            each = mixed(<tuple>value, depth - 1)
        else:
            each = <size_t>hash(value)
            if each == <size_t>-2 and (type(value) is int or type(value) is float) and value == -1:
                each = <size_t>-1
        total = (total ^ total >> 29) * <size_t>0x9E3779B97F4A7C15ULL + each
    return total
