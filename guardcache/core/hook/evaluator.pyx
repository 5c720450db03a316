"""The frame hook: one PEP 523 evaluator for the interpreter, and a callback for each thread."""

cimport cython
from cpython.exc cimport PyErr_SetString
from cpython.object cimport PyCallable_Check, PyObject
from cpython.pystate cimport PyThreadState, PyThreadState_Get
from cpython.ref cimport Py_XDECREF

from guardcache.core.arguments cimport wrong_type
from guardcache.core.capi cimport PyFunction_Check, gc_function_cell, gc_is_finalizing
from guardcache.core.frame cimport CO_VARARGS, CO_VARKEYWORDS, Frame, blank_frame, parameters_of
from guardcache.core.hook.selection cimport OFFER, SKIP, CodeRecord, Treatment, record_of
from guardcache.core.stack cimport gc_stack_is_low

import builtins
from types import FrameType


# CPython's frame evaluation as the hook uses it. eval_frame.h documents the `gc_` functions.
# Those that return `PyObject*` are unchecked, so an exception passes with its traceback untouched.
cdef extern from "eval_frame.h":
    ctypedef struct RawFrame "gc_raw_frame":
        pass

    ctypedef PyObject* (*Evaluator "_PyFrameEvalFunction")(PyThreadState*, RawFrame*, int) noexcept

    PyObject* default_evaluator "_PyEval_EvalFrameDefault"(PyThreadState*, RawFrame*, int) noexcept
    Evaluator gc_evaluator()
    void gc_set_evaluator(Evaluator evaluator)
    void gc_lock_evaluator()
    void gc_unlock_evaluator()
    void gc_free_evaluator_at_fork()

    PyObject* gc_raw_code(RawFrame* frame)
    PyObject* gc_raw_function(RawFrame* frame)
    PyObject* gc_raw_globals(RawFrame* frame)
    PyObject* gc_raw_builtins(RawFrame* frame)
    PyObject* gc_raw_namespace(RawFrame* frame)
    bint gc_raw_is_call(RawFrame* frame)
    bint gc_raw_is_resumable(RawFrame* frame)
    tuple gc_raw_arguments(RawFrame* frame, Py_ssize_t count)
    object gc_free_variable(void* frame, str name)

    PyObject* gc_fail_frame(PyThreadState* thread, RawFrame* frame)
    void gc_discard_frame(PyThreadState* thread, RawFrame* frame)
    PyObject* gc_thread_entry(PyThreadState* thread, object key)


cdef extern from "Python.h":
    ctypedef struct PyTypeObject:
        void* tp_getattro

    ctypedef struct PyCodeObject:
        int co_argcount, co_kwonlyargcount, co_flags, co_nfreevars

    bint PyCode_Check(object value)
    object PyFunction_New(object code, object module_names)
    int PyFunction_SetClosure(object function, object cells) except -1
    PyObject* PyExc_RecursionError
    PyObject* PyThreadState_GetDict()
    PyObject* PyObject_GenericGetAttr(PyObject* owner, PyObject* name)
    PyObject* unchecked_call "PyObject_Call"(object function, object args, PyObject* kwargs)

ctypedef PyObject* (*UncheckedDecide)(ThreadHook, RawFrame*) noexcept

cdef object THREAD_KEY = object()
cdef object RUN_MUTED = object()
cdef object ANY_FUNCTION = object()
cdef Py_ssize_t hooked_threads = 0

gc_free_evaluator_at_fork()


@cython.final
@cython.no_gc_clear
cdef class ThreadHook:
    """A thread's part in the hook. It lives in the thread state's dict, and dies with it."""

    cdef object callback
    cdef bint is_in_callback
    cdef bint is_muted  # below code that has no graph
    cdef PyObject* exempt  # the function of a replacement that is about to start, or NULL

    def __dealloc__(self):
        if self.callback is not None:
            count_threads(-1, False)


@cython.final
@cython.internal
@cython.no_gc
cdef class Replacement:
    """The call `target(*arguments, **keywords)`, which is made in place of a frame."""

    cdef object target
    cdef tuple arguments
    cdef dict keywords  # or None


cdef bint count_threads(int change, bint needs_evaluator) noexcept:
    """Keep the evaluator installed while a thread has a callback. False if another one is."""
    global hooked_threads
    if gc_is_finalizing():  # no frame is offered any more, and a daemon thread may hold the lock
        return True
    gc_lock_evaluator()
    cdef bint is_ours = gc_evaluator() == evaluate
    cdef bint is_refused = needs_evaluator and not is_ours and gc_evaluator() != default_evaluator
    if not is_refused:
        hooked_threads += change
        if needs_evaluator and not is_ours:
            gc_set_evaluator(evaluate)
        elif is_ours and hooked_threads == 0:
            gc_set_evaluator(default_evaluator)
    gc_unlock_evaluator()
    return not is_refused


def set_eval_frame(callback, /):
    """Offer this thread's frames to `callback`, or with None stop. Returns the previous callback.

    `callback(frame)` returns None to run the frame, or a code object or callable to run instead.
    """
    if callback is not None and not callable(callback):
        raise wrong_type("callback", "callable or None", callback)
    cdef ThreadHook hook = this_threads_hook()
    previous = hook.callback
    if not count_threads((callback is not None) - (previous is not None), callback is not None):
        raise RuntimeError(
            "another tool's frame evaluator is installed (such as torch.compile's), "
            "and an interpreter has room for only one"
        )
    hook.callback, hook.is_muted = callback, False
    return previous


cdef ThreadHook this_threads_hook():
    cdef PyObject* found = gc_thread_entry(PyThreadState_Get(), THREAD_KEY)
    if found != NULL:
        return <ThreadHook>found
    cdef PyObject* entries = PyThreadState_GetDict()
    if entries == NULL:
        raise MemoryError()
    return (<dict>entries).setdefault(THREAD_KEY, ThreadHook())


def free_variable(frame, str name not None, /):
    """What a function that is running has in its closure under this name."""
    if type(frame) is not FrameType:
        raise TypeError("frame must be a frame")
    return gc_free_variable(<void*>frame, name)


def has_custom_getattro(cls, /):
    """Whether attribute reads on instances of `cls` take another route than those on `object`."""
    if not isinstance(cls, type):
        raise wrong_type("cls", "a type", cls)
    return <void*>(<PyTypeObject*>cls).tp_getattro != <void*>PyObject_GenericGetAttr


cdef PyObject* evaluate(PyThreadState* thread, RawFrame* raw, int is_throwing) noexcept:
    """Every frame of every thread comes through here, and must be run, failed or discarded."""
    if gc_stack_is_low():
        PyErr_SetString(
            <object>PyExc_RecursionError,
            "maximum recursion depth exceeded: the C stack is nearly full under the frame hook",
        )
        return gc_fail_frame(thread, raw)
    cdef PyObject* hook = NULL if is_throwing else gc_thread_entry(thread, THREAD_KEY)
    if hook == NULL or not wants(<ThreadHook>hook, raw):
        return default_evaluator(thread, raw, is_throwing)

    cdef PyObject* result
    cdef PyObject* decision = (<UncheckedDecide>decide)(<ThreadHook>hook, raw)
    if decision == NULL:
        return gc_fail_frame(thread, raw)
    if decision == <PyObject*>None:
        result = default_evaluator(thread, raw, False)
    elif decision == <PyObject*>RUN_MUTED:
        (<ThreadHook>hook).is_muted = True
        result = default_evaluator(thread, raw, False)
        (<ThreadHook>hook).is_muted = False
    else:
        gc_discard_frame(thread, raw)
        result = run_replacement(<ThreadHook>hook, <Replacement>decision)
    Py_XDECREF(decision)
    return result


cdef inline bint wants(ThreadHook hook, RawFrame* raw) noexcept:
    if hook.callback is None or hook.is_in_callback or hook.is_muted:
        return False
    if hook.exempt == <PyObject*>ANY_FUNCTION or hook.exempt == gc_raw_function(raw):
        hook.exempt = NULL
        return False
    # A tool that was installed over us may pass on frames of its own making.
    return not gc_raw_is_resumable(raw) and gc_evaluator() == evaluate and not gc_is_finalizing()


cdef object decide(ThreadHook hook, RawFrame* raw):
    """None to run the frame, RUN_MUTED to run it and offer no callees, or a Replacement."""
    cdef CodeRecord record
    cdef Treatment treatment
    cdef Frame frame = None
    callback, code = hook.callback, <object>gc_raw_code(raw)
    hook.is_in_callback = True  # from here on, since any allocation can run a finalizer
    try:
        record = record_of(code)
        treatment = record.next_treatment(code, <object>gc_raw_globals(raw))
        if treatment != OFFER:
            return None if treatment == SKIP else RUN_MUTED
        frame = view_of(raw, record.parameters)
        answer = callback(frame)
        if answer is None:
            return None
        return replacement_for(frame, <object>gc_raw_function(raw), answer)
    finally:
        if frame is not None:
            frame.expire()
        hook.is_in_callback = False


cdef Frame view_of(RawFrame* raw, tuple parameters):
    """A Frame that owns all it shows, so nothing can reach `raw` once that is gone."""
    cdef Frame frame = blank_frame()
    frame._code = <object>gc_raw_code(raw)
    frame._globals, frame._builtins = <object>gc_raw_globals(raw), <object>gc_raw_builtins(raw)
    frame.parameters, frame._arguments = parameters, gc_raw_arguments(raw, len(parameters))
    if gc_raw_is_call(raw):
        frame._function = <object>gc_raw_function(raw)
    else:
        frame._locals = <object>gc_raw_namespace(raw)
    return frame


cdef PyObject* run_replacement(ThreadHook hook, Replacement call) noexcept:
    """Its own frame is not offered, or a callback could go on replacing its replacements."""
    cdef PyObject* outer = hook.exempt
    cdef PyObject* keywords = NULL if call.keywords is None else <PyObject*>call.keywords
    hook.exempt = <PyObject*>ANY_FUNCTION
    if PyFunction_Check(call.target):
        hook.exempt = <PyObject*>call.target
    cdef PyObject* result = unchecked_call(call.target, call.arguments, keywords)
    hook.exempt = outer
    return result


cdef Replacement replacement_for(Frame frame, object function, object answer):
    """`function` is the one that the frame runs; CPython makes one for a module or class too."""
    cdef Replacement call = Replacement.__new__(Replacement)
    call.target, call.arguments = answer, frame._arguments
    if not PyCode_Check(answer):
        if not PyCallable_Check(answer):
            raise wrong_type("the callback's result", "None, a code object or a callable", answer)
        return call
    cells = cells_for(answer, function)
    if frame._locals is not None:  # the body of a module or class
        call.target, call.arguments = builtins.eval, (answer, frame._globals, frame._locals)
        if cells is not None:  # which only `exec` takes
            call.target, call.keywords = builtins.exec, {"closure": cells}
        return call
    call.target = PyFunction_New(answer, frame._globals)
    if cells is not None:
        PyFunction_SetClosure(call.target, cells)
    if has_same_parameter_kinds(<PyCodeObject*>answer, <PyCodeObject*>frame._code):
        unbind(call, answer)
    return call


cdef tuple cells_for(object code, object function):
    """The cells of `function` that `code` names as its free variables, or None if it has none."""
    if (<PyCodeObject*>code).co_nfreevars == 0:
        return None
    cells = []
    for name in code.co_freevars:
        cell = gc_function_cell(function, name, None)
        if cell is None:
            raise TypeError(
                f"the code of {code.co_qualname} cannot replace {function.__qualname__}, "
                f"which has no free variable {name!r}"
            )
        cells.append(cell)
    return tuple(cells)


cdef bint has_same_parameter_kinds(PyCodeObject* one, PyCodeObject* other) noexcept:
    return (
        one.co_argcount == other.co_argcount
        and one.co_kwonlyargcount == other.co_kwonlyargcount
        and (one.co_flags ^ other.co_flags) & (CO_VARARGS | CO_VARKEYWORDS) == 0
    )


cdef int unbind(Replacement call, object code) except -1:
    """Spread bound arguments out again, so that each lands in the same parameter of `code`."""
    cdef PyCodeObject* kinds = <PyCodeObject*>code
    cdef tuple bound = call.arguments
    cdef Py_ssize_t positional = kinds.co_argcount, named = positional + kinds.co_kwonlyargcount
    if positional == len(bound):
        return 0
    call.arguments = bound[:positional]
    call.keywords = dict(zip(parameters_of(code)[positional:named], bound[positional:named]))
    if kinds.co_flags & CO_VARARGS:
        call.arguments += bound[named]
    if kinds.co_flags & CO_VARKEYWORDS:
        call.keywords.update(bound[-1])
    return 0
