/* How much C stack this thread has left.
 *
 * A call through a dispatcher, or any call under a frame evaluator, nests C calls, which the
 * recursion limit does not allow for. */
#ifndef GUARDCACHE_C_STACK_H
#define GUARDCACHE_C_STACK_H

#include <Python.h>

#ifdef _WIN32
#include <windows.h>
#define GC_THREAD_LOCAL __declspec(thread)
#else
#include <pthread.h>
#define GC_THREAD_LOCAL __thread
#endif

#if defined(__linux__) && !defined(__GLIBC__)
#include <sys/auxv.h>
#include <sys/resource.h>
#endif

/* Kept free for whatever C code the deepest frame calls. */
#define GC_STACK_RESERVE (256 * 1024)
/* Assumed to be left where the system does not tell. */
#define GC_STACK_GUESS (512 * 1024)
/* Linux maps nothing else this near to the top of the main thread's stack. */
#define GC_STACK_GAP (128 * 1024 * 1024)

/* A stack grows down, towards `end`. */
typedef struct {
    uintptr_t end;
    size_t size;
} gc_stack;

static gc_stack gc_find_stack(uintptr_t here) {
    gc_stack stack = {here - GC_STACK_GUESS, GC_STACK_GUESS};
#if defined(_WIN32)
    ULONG_PTR low, high;
    GetCurrentThreadStackLimits(&low, &high);
    stack.end = low;
    stack.size = high - low;
#elif defined(__APPLE__)
    stack.size = pthread_get_stacksize_np(pthread_self());
    stack.end = (uintptr_t)pthread_get_stackaddr_np(pthread_self()) - stack.size;
#elif defined(__linux__)
#ifndef __GLIBC__
    /* musl tells only how far the main thread's stack has grown so far. It can grow to its limit,
     * counted from the top, where the kernel puts the program's name. */
    uintptr_t top = getauxval(AT_EXECFN);
    struct rlimit limit;
    if (top && getrlimit(RLIMIT_STACK, &limit) == 0) {
        size_t size = Py_MIN(limit.rlim_cur, GC_STACK_GAP);
        if (top - here < size) return (gc_stack){top - size, size};
    }
#endif
    pthread_attr_t attributes;
    void *end;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        if (pthread_attr_getstack(&attributes, &end, &stack.size) == 0) stack.end = (uintptr_t)end;
        pthread_attr_destroy(&attributes);
    }
#endif
    return stack;
}

static inline int gc_stack_is_low(void) {
    static GC_THREAD_LOCAL gc_stack reserve;
    char marker;
    uintptr_t here = (uintptr_t)&marker;
    if (!reserve.size) {
        reserve = gc_find_stack(here);
        reserve.size = Py_MIN(reserve.size / 2, GC_STACK_RESERVE);
    }
    /* Unsigned, so a fiber whose stack lies elsewhere is never low. */
    return here - reserve.end < reserve.size;
}

/* A vectorcall that cannot overflow the stack.
 * `function` may be borrowed from an entry that the call evicts. */
static inline Py_ALWAYS_INLINE PyObject *gc_call(PyObject *function, PyObject *const *args,
                                                 size_t nargsf, PyObject *names) {
    /* The reserve is many pages deep, so one look for each page that calls reach is enough. */
    static uintptr_t checked_page;
    char marker;
    if ((uintptr_t)&marker >> 12 != checked_page) {
        if (gc_stack_is_low()) {
            PyErr_SetString(PyExc_RecursionError, "maximum recursion depth exceeded");
            return NULL;
        }
        checked_page = (uintptr_t)&marker >> 12;
    }
    Py_INCREF(function);
    PyTypeObject *type = Py_TYPE(function);
    vectorcallfunc call = NULL;
    if (PyType_HasFeature(type, Py_TPFLAGS_HAVE_VECTORCALL))
        call = *(vectorcallfunc *)((char *)function + type->tp_vectorcall_offset);
    PyObject *result = (call ? call : PyObject_Vectorcall)(function, args, nargsf, names);
    if (!result && !PyErr_Occurred())
        PyErr_Format(PyExc_SystemError, "%R returned NULL without setting an exception", function);
    Py_DECREF(function);
    return result;
}

#endif
