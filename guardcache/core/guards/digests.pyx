"""Hashes that are equal for all values that match one snapshot, made without running user code."""

cimport numpy as cnp
from cpython.dict cimport PyDict_Items
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.string cimport memcpy

from guardcache.core.capi cimport (
    gc_compares_by_identity,
    gc_instance_dict,
    gc_is_heap_type,
    gc_list_get,
    gc_pause_collector,
    gc_resume_collector,
    gc_type_lookup,
    mix,
)
from guardcache.core.frame cimport MISSING
from guardcache.core.guards.dtypes cimport digest_dtype

import numpy as np

cnp.import_array()

cdef enum:
    BUDGET = 128  # how many parts of a value are looked at

cdef object NumPyScalar = np.generic


cdef size_t digest_value(object value) except? 0:
    cdef int budget = BUDGET
    return digest_part(value, &budget)


cdef size_t digest_part(object value, int* budget) except? 0:
    cls = type(value)
    budget[0] -= 1
    if cls is int or cls is str or cls is bytes:
        return mix(0, <size_t>hash(value))
    if isinstance(value, float):
        return digest_float(PyFloat_AS_DOUBLE(value))
    if isinstance(value, tuple) or isinstance(value, list):
        return digest_items(value, budget)
    if value is None or cls is bool or cls is type:
        return mix(0, <size_t><PyObject*>value)
    # The rest make objects, and a collection would run user code.
    cdef bint collects = gc_pause_collector()
    try:
        return digest_other(value, cls, budget)
    finally:
        gc_resume_collector(collects)


cdef size_t digest_other(object value, object cls, int* budget) except? 0:
    if cls is dict:
        return digest_items(PyDict_Items(value), budget)
    if isinstance(value, int):
        return mix(0, <size_t>int.__hash__(value))
    if cls is set or cls is frozenset:
        return digest_members(value)
    if cls is slice or cls is range:
        return digest_items((value.start, value.stop, value.step), budget)
    if isinstance(value, cnp.dtype):
        return digest_dtype(<cnp.dtype>value)
    if cls is cnp.ndarray:
        return digest_array(value)
    if PyObject_TypeCheck(value, <PyTypeObject*>NumPyScalar) and not gc_is_heap_type(cls):
        return digest_array(np.asarray(value))
    if gc_compares_by_identity(value):
        return mix(0, <size_t><PyObject*>value)
    if is_plain_dataclass(cls):
        return digest_part(gc_instance_dict(value, None), budget)
    return mix(0, <size_t><PyObject*>cls)


cdef bint is_plain_dataclass(object cls) except -1:
    """Whether snapshots take instances apart by their `__dict__`, and by nothing else."""
    if gc_type_lookup(cls, "__dataclass_fields__", None) is None:
        return False
    return gc_type_lookup(cls, "__eq__", None) is not object.__eq__ and type(cls) is type


cdef size_t digest_float(double number) noexcept:
    cdef unsigned long long bits
    memcpy(&bits, &number, sizeof(double))
    return mix(bits >> 32, bits)


cdef size_t digest_items(object items, int* budget) except? 0:
    cdef size_t digest = 1
    cdef Py_ssize_t i = 0
    while budget[0] > 0:
        if isinstance(items, list):
            item = gc_list_get(items, i, MISSING)
        else:
            item = <object>PyTuple_GET_ITEM(items, i) if i < PyTuple_GET_SIZE(items) else MISSING
        if item is MISSING:
            break
        digest = mix(digest, digest_part(item, budget))
        i += 1
    return digest


cdef size_t digest_members(object members) except? 0:
    cdef size_t digest = len(members)
    for member in tuple(members):
        if type(member) is int or type(member) is str:
            digest += mix(1, <size_t>hash(member))  # a sum, because order must not matter
    return mix(0, digest)


cdef size_t digest_array(cnp.ndarray array) except? 0:
    cdef size_t digest = mix(digest_dtype(array.descr), cnp.PyArray_SIZE(array))
    dtype = array.descr
    if dtype.kind in b"biufc" and dtype.type_num not in (cnp.NPY_LONGDOUBLE, cnp.NPY_CLONGDOUBLE):
        digest = mix(digest, <size_t>hash(array.flat[:BUDGET].tobytes()))
    return digest
