# The C API as the core uses it. compat.h documents the `gc_` functions.

from cpython.object cimport PyObject


cdef extern from "compat.h":
    ctypedef PyObject* (*vectorcallfunc)(PyObject*, PyObject* const*, size_t, PyObject*) noexcept

    const bint GC_FREE_THREADED

    object gc_dict_get(object mapping, object key, object absent)
    object gc_list_get(object items, Py_ssize_t index, object absent)
    object gc_cell_get(object cell, object absent)
    object gc_attribute(object owner, object name, object absent)
    object gc_type_lookup(object cls, object name, object absent)
    object gc_instance_dict(object owner, object absent)
    int gc_has_plain_getattribute(object cls) except -1
    bint gc_is_data_descriptor(object entry)
    bint gc_compares_by_identity(object value)
    bint gc_is_heap_type(object cls)
    bint gc_supports_weakrefs(object value)
    bint gc_has_length(object value)

    PyObject* gc_weak_target(object ref)
    PyObject* gc_function_code(object function)
    const void* gc_method_function(object value)
    object gc_method_self(object method)
    object gc_function_globals(object function)
    object gc_function_builtins(object function)
    object gc_function_cell(object function, object name, object absent)
    object gc_function_defaults(object function)
    object gc_function_kwdefaults(object function)

    void gc_enable_vectorcall(object instance, vectorcallfunc* field, bint is_method)
    bint gc_pause_collector()
    void gc_resume_collector(bint was_enabled)
    bint gc_is_finalizing()
    long long gc_now()
    void gc_prefetch(const void* address)
    void gc_count(Py_ssize_t* counter, Py_ssize_t amount)

    # The same in every version, but missing from Cython's declarations.
    bint PyFunction_Check(object value)
    Py_ssize_t PyVectorcall_NARGS(size_t nargsf)
    object PyVectorcall_Call(object function, object args, object kwargs)
    object PyObject_Vectorcall(object function, PyObject** args, size_t nargsf, PyObject* kwnames)
    PyObject** PySequence_Fast_ITEMS(object items)
    bint PyObject_GC_IsTracked(object value)
    void PyObject_GC_Track(PyObject* value)
    PyObject* Py_NewRef(PyObject* value)


cdef inline size_t mix(size_t digest, size_t word) noexcept:
    """Fold one word into a digest. Tables index by the high bits, which this mixes best."""
    return (digest + (digest >> 29) + word) * <size_t>0x9E3779B97F4A7C15ULL


cdef inline size_t address_of(object value) noexcept:
    """Unlike `id`, it runs no audit hook, which would be user code where none may run."""
    return <size_t><PyObject*>value
