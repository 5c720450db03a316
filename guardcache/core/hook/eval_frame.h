/* Every use of CPython's internal frame API: PEP 523 evaluators, and the frames they are given. */
#ifndef GUARDCACHE_EVAL_FRAME_H
#define GUARDCACHE_EVAL_FRAME_H

#include "compat.h"
#include <Python.h>

#ifndef Py_BUILD_CORE
#define Py_BUILD_CORE 1
#define GC_UNDO_BUILD_CORE
#endif
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#else
#include <internal/pycore_frame.h>
#endif
#ifdef GC_UNDO_BUILD_CORE
#undef Py_BUILD_CORE
#endif

typedef struct _PyInterpreterFrame gc_raw_frame;

/* The fields of a frame, all borrowed. */
#if PY_VERSION_HEX >= 0x030E0000
#define gc_untag(reference) ((PyObject *)((reference).bits & ~(uintptr_t)3))
#else
#define gc_untag(reference) ((PyObject *)(reference))
#endif
#if PY_VERSION_HEX >= 0x030D0000
#define gc_raw_code(frame) gc_untag((frame)->f_executable)
#else
#define gc_raw_code(frame) gc_untag((frame)->f_code)
#endif
#if PY_VERSION_HEX >= 0x030C0000
#define gc_raw_function(frame) gc_untag((frame)->f_funcobj)
#else
#define gc_raw_function(frame) gc_untag((frame)->f_func)
#endif
#define gc_raw_globals(frame) ((frame)->f_globals)
#define gc_raw_builtins(frame) ((frame)->f_builtins)
#define gc_raw_namespace(frame) ((frame)->f_locals ? (frame)->f_locals : (frame)->f_globals)

#define gc_raw_flags(frame) (((PyCodeObject *)gc_raw_code(frame))->co_flags)
#define gc_raw_is_call(frame) (gc_raw_flags(frame) & CO_OPTIMIZED)
#define gc_raw_is_resumable(frame) \
    (gc_raw_flags(frame) & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR))

/* The frame has not started, so arguments that will live in cells are still plain values. */
static inline PyObject *gc_raw_arguments(gc_raw_frame *frame, Py_ssize_t count) {
    PyObject *arguments = PyTuple_New(count);
    for (Py_ssize_t i = 0; arguments && i < count; i++)
        PyTuple_SET_ITEM(arguments, i, Py_NewRef(gc_untag(frame->localsplus[i])));
    return arguments;
}

/* The value of a free variable of a running frame. `f_locals` would copy all its variables. */
static inline PyObject *gc_free_variable(PyFrameObject *frame, PyObject *name) {
#if PY_VERSION_HEX >= 0x030C0000
    return PyFrame_GetVar(frame, name);
#else
    PyCodeObject *code = frame->f_frame->f_code;
    for (int i = code->co_nlocalsplus - code->co_nfreevars; i < code->co_nlocalsplus; i++) {
        if (PyUnicode_Compare(PyTuple_GET_ITEM(code->co_localsplusnames, i), name)) continue;
        PyObject *cell = frame->f_frame->localsplus[i]; /* NULL once the frame is cleared */
        if (cell && PyCell_GET(cell)) return Py_NewRef(PyCell_GET(cell));
    }
    return PyErr_Format(PyExc_NameError, "variable %R does not exist", name);
#endif
}

/* End a frame with the pending exception in place of running it. Returns as an evaluator does. */
static inline PyObject *gc_fail_frame(PyThreadState *thread, gc_raw_frame *frame) {
#if PY_VERSION_HEX < 0x030C0000
    return NULL; /* the caller clears the frame */
#else
    /* The evaluator owns the frame, and throwing into it is the portable way to have it cleared. */
    if (frame->owner == FRAME_OWNED_BY_GENERATOR) return _PyEval_EvalFrameDefault(thread, frame, 1);
    PyThreadState_EnterTracing(thread); /* debuggers must not see a frame that never started */
    PyObject *result = _PyEval_EvalFrameDefault(thread, frame, 1);
    PyThreadState_LeaveTracing(thread);
    return result;
#endif
}

/* Release a frame that has not started, and with it its arguments. */
static inline void gc_discard_frame(PyThreadState *thread, gc_raw_frame *frame) {
#if PY_VERSION_HEX >= 0x030C0000
    PyErr_SetNone(PyExc_RuntimeError);
    Py_XDECREF(gc_fail_frame(thread, frame));
    PyErr_Clear();
#endif
}

#define gc_evaluator() _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get())
#define gc_set_evaluator(evaluator) \
    _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(), evaluator)

/* Borrowed, or NULL. PyThreadState_GetDict would bring back the dict of a thread that is ending. */
#define gc_thread_entry(thread, key) \
    ((thread)->dict ? PyDict_GetItemWithError((thread)->dict, key) : NULL)

/* Not a critical section: setting the evaluator stops the world, which could suspend one. */
#ifdef Py_GIL_DISABLED
static PyMutex gc_evaluator_mutex;
#define gc_lock_evaluator() PyMutex_Lock(&gc_evaluator_mutex)
#define gc_unlock_evaluator() PyMutex_Unlock(&gc_evaluator_mutex)
#else
#define gc_lock_evaluator() ((void)0)
#define gc_unlock_evaluator() ((void)0)
#endif

/* A child needs the lock before Python's own fork handlers run, to drop other threads' hooks. */
#if defined(Py_GIL_DISABLED) && defined(HAVE_FORK)
#include <pthread.h>
static void gc_renew_evaluator_lock(void) { gc_evaluator_mutex = (PyMutex){0}; }
#define gc_free_evaluator_at_fork() ((void)pthread_atfork(NULL, NULL, gc_renew_evaluator_lock))
#else
#define gc_free_evaluator_at_fork() ((void)0)
#endif

#endif
