/* Every use of CPython's C API that differs between versions or builds.
 *
 * Functions that return an object return a new reference, or NULL with an exception set.
 * Those that take `absent` return it when there is nothing to find. */
#ifndef GUARDCACHE_COMPAT_H
#define GUARDCACHE_COMPAT_H

#include <Python.h>
#include <structmember.h>

static inline PyObject *gc_found_or(int status, PyObject *found, PyObject *absent) {
    return status < 0 ? NULL : found ? found : Py_NewRef(absent);
}

static inline PyObject *gc_dict_get(PyObject *dict, PyObject *key, PyObject *absent) {
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *found;
    int status = PyDict_GetItemRef(dict, key, &found);
#else
    PyObject *found = Py_XNewRef(PyDict_GetItemWithError(dict, key));
    int status = !found && PyErr_Occurred() ? -1 : 0;
#endif
    return gc_found_or(status, found, absent);
}

static inline PyObject *gc_list_get(PyObject *list, Py_ssize_t index, PyObject *absent) {
    if ((size_t)index >= (size_t)PyList_GET_SIZE(list)) return Py_NewRef(absent);
#ifdef Py_GIL_DISABLED
    PyObject *found = PyList_GetItemRef(list, index);
    if (!found) PyErr_Clear(); /* another thread shortened the list */
    return gc_found_or(0, found, absent);
#else
    return Py_NewRef(PyList_GET_ITEM(list, index));
#endif
}

/* A compact int has one digit at most, and is read without a call. */
#if PY_VERSION_HEX >= 0x030C0000
#define gc_int_is_compact(number) PyUnstable_Long_IsCompact((PyLongObject *)(number))
#define gc_compact_int(number) PyUnstable_Long_CompactValue((PyLongObject *)(number))
#else
#define gc_int_is_compact(number) ((size_t)Py_SIZE(number) + 1 < 3)
#define gc_compact_int(number) \
    (Py_SIZE(number) * (Py_ssize_t)((PyLongObject *)(number))->ob_digit[0])
#endif

static inline PyObject *gc_cell_get(PyObject *cell, PyObject *absent) {
    return gc_found_or(0, PyCell_Get(cell), absent);
}

static inline PyObject *gc_attribute(PyObject *owner, PyObject *name, PyObject *absent) {
    PyObject *found;
#if PY_VERSION_HEX >= 0x030D0000
    int status = PyObject_GetOptionalAttr(owner, name, &found);
#else
    int status = _PyObject_LookupAttr(owner, name, &found);
#endif
    return gc_found_or(status, found, absent);
}

/* The first entry for `name` along the MRO of `type`, not bound to anything. */
static inline PyObject *gc_type_lookup(PyObject *type, PyObject *name, PyObject *absent) {
#if PY_VERSION_HEX >= 0x030D0000
    return gc_found_or(0, _PyType_LookupRef((PyTypeObject *)type, name), absent);
#else
    return gc_found_or(0, Py_XNewRef(_PyType_Lookup((PyTypeObject *)type, name)), absent);
#endif
}

static inline PyObject *gc_instance_dict(PyObject *owner, PyObject *absent) {
    PyTypeObject *type = Py_TYPE(owner);
    if (!type->tp_dictoffset && !(type->tp_flags & Py_TPFLAGS_MANAGED_DICT))
        return Py_NewRef(absent);
    return PyObject_GenericGetDict(owner, NULL);
}

/* Whether attribute reads on instances are those of `object`, `type` or a module.
 * A `__getattr__` does not count against that: it only runs once the read has failed. */
static inline int gc_has_plain_getattribute(PyObject *type) {
    void *read = (void *)((PyTypeObject *)type)->tp_getattro;
    if (read == (void *)PyObject_GenericGetAttr) return 1;
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("__getattribute__"))) return -1;
    PyObject *method = gc_type_lookup(type, name, Py_None);
    read = Py_IS_TYPE(method, &PyWrapperDescr_Type) ? ((PyWrapperDescrObject *)method)->d_wrapped
                                                    : NULL;
    Py_DECREF(method);
    return read == (void *)PyObject_GenericGetAttr || read == (void *)PyType_Type.tp_getattro ||
           read == (void *)PyModule_Type.tp_getattro;
}

#define gc_is_data_descriptor(entry) (Py_TYPE(entry)->tp_descr_set != NULL)
#define gc_compares_by_identity(value) \
    (Py_TYPE(value)->tp_richcompare == PyBaseObject_Type.tp_richcompare)
#define gc_is_heap_type(type) PyType_HasFeature((PyTypeObject *)(type), Py_TPFLAGS_HEAPTYPE)
#define gc_supports_weakrefs(value) PyType_SUPPORTS_WEAKREFS(Py_TYPE(value))
#define gc_has_length(value)                                                          \
    ((Py_TYPE(value)->tp_as_sequence && Py_TYPE(value)->tp_as_sequence->sq_length) || \
     (Py_TYPE(value)->tp_as_mapping && Py_TYPE(value)->tp_as_mapping->mp_length))

/* Addresses to compare and never to follow. A dead weak reference points at None. */
#define gc_weak_target(ref) (((PyWeakReference *)(ref))->wr_object)
#define gc_function_code(function) (((PyFunctionObject *)(function))->func_code)

/* What a bound method calls, whether it is written in Python or in C; NULL for other objects. */
static inline const void *gc_method_function(PyObject *value) {
    if (PyMethod_Check(value)) return PyMethod_GET_FUNCTION(value);
    PyObject *owner = PyCFunction_Check(value) ? PyCFunction_GET_SELF(value) : NULL;
    /* A builtin function has its module there, or with some binding tools a capsule. */
    if (!owner || PyModule_Check(owner) || !gc_supports_weakrefs(owner)) return NULL;
    return ((PyCFunctionObject *)value)->m_ml;
}
#define gc_method_self(method) \
    Py_NewRef(PyMethod_Check(method) ? PyMethod_GET_SELF(method) : PyCFunction_GET_SELF(method))

/* A function keeps these for life. */
#define gc_function_globals(function) Py_NewRef(((PyFunctionObject *)(function))->func_globals)
#define gc_function_builtins(function) Py_NewRef(((PyFunctionObject *)(function))->func_builtins)

/* The cell of a free variable. `co_freevars` would build a tuple on every call. */
static inline PyObject *gc_function_cell(PyObject *function, PyObject *name, PyObject *absent) {
    PyObject *cells = ((PyFunctionObject *)function)->func_closure;
    PyCodeObject *code = (PyCodeObject *)gc_function_code(function);
    Py_ssize_t first = code->co_nlocalsplus - code->co_nfreevars;
    for (Py_ssize_t i = 0; i < code->co_nfreevars; i++) {
        /* Code objects and expressions both intern their names. */
        if (PyTuple_GET_ITEM(code->co_localsplusnames, first + i) == name)
            return Py_NewRef(PyTuple_GET_ITEM(cells, i));
    }
    return Py_NewRef(absent);
}

static inline PyObject *gc_function_field(PyObject *function, PyObject **field, const char *name) {
#ifdef Py_GIL_DISABLED
    return PyObject_GetAttrString(function, name);
#else
    return Py_NewRef(*field ? *field : Py_None);
#endif
}
#define gc_function_defaults(function) \
    gc_function_field(function, &((PyFunctionObject *)(function))->func_defaults, "__defaults__")
#define gc_function_kwdefaults(function)                                            \
    gc_function_field(function, &((PyFunctionObject *)(function))->func_kwdefaults, \
                      "__kwdefaults__")

/* Cython has no syntax for a class whose instances are called by vectorcall. */
static inline void gc_enable_vectorcall(PyObject *instance, vectorcallfunc *field, int is_method) {
    PyTypeObject *type = Py_TYPE(instance);
    type->tp_vectorcall_offset = (char *)field - (char *)instance;
    type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL | (is_method ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
}

/* Before 3.12 any allocation can start a collection, and with it finalizers and other threads. */
#if PY_VERSION_HEX < 0x030C0000
#define gc_pause_collector() PyGC_Disable()
#define gc_resume_collector(was_enabled) ((void)((was_enabled) && PyGC_Enable()))
#else
#define gc_pause_collector() 0
#define gc_resume_collector(was_enabled) ((void)(was_enabled))
#endif

/* Whether the interpreter is exiting, and past its `atexit` handlers. From then on nothing can be
 * imported, modules are emptied one by one, and daemon threads have stopped for good with whatever
 * locks they held. Finalizers can still call us. */
#if PY_VERSION_HEX >= 0x030D0000
#define gc_is_finalizing() Py_IsFinalizing()
#else
#define gc_is_finalizing() _Py_IsFinalizing()
#endif

/* `time.perf_counter_ns()` */
static inline long long gc_now(void) {
#if PY_VERSION_HEX >= 0x030D0000
    PyTime_t now;
    PyTime_PerfCounterRaw(&now);
    return now;
#else
    return _PyTime_GetPerfCounter();
#endif
}

#ifdef __GNUC__
#define gc_prefetch(address) __builtin_prefetch(address)
#else
#define gc_prefetch(address) ((void)(address))
#endif

#ifdef Py_GIL_DISABLED
#define GC_FREE_THREADED 1
#define gc_count(counter, amount) ((void)_Py_atomic_add_ssize(counter, amount))
#else
#define GC_FREE_THREADED 0
#define gc_count(counter, amount) ((void)(*(counter) += (amount)))
#endif

#endif
