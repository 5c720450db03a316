# CPython's frame evaluation as the hook uses it. eval_frame.h documents the `gc_` functions.
# Those that return `PyObject*` are unchecked, so an exception passes with its traceback untouched.

from cpython.object cimport PyObject
from cpython.pystate cimport PyThreadState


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

    PyObject* gc_fail_frame(PyThreadState* thread, RawFrame* frame)
    void gc_discard_frame(PyThreadState* thread, RawFrame* frame)
    PyObject* gc_thread_entry(PyThreadState* thread, object key)
    bint gc_is_finalizing()


cdef extern from "c_stack.h":
    bint gc_stack_is_low()
