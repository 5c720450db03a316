cimport cython
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from cpython.tuple cimport PyTuple_GET_SIZE

from guardcache.core.capi cimport Py_NewRef
from guardcache.core.frame cimport Frame


cdef extern from "Python.h":
    ctypedef struct PyTupleObject:
        PyObject* ob_item[1]


cdef enum:
    INLINE_SLOTS = 48
    SPARE_SLOTS = 1  # before the first: for a subscript, or for a callee to put its `self` in


# A call's parameters in the order of `co_varnames`, and then its options.
cdef struct Bound:
    PyObject** slots
    Py_ssize_t first_owned, end_owned  # the others are borrowed from the caller or the signature
    PyObject* storage[SPARE_SLOTS + INLINE_SLOTS]


@cython.final
cdef class Signature:
    cdef PyObject* code  # owned by the frame
    cdef Py_ssize_t plain_count  # how many positional arguments need no binding; -1 if none do
    cdef Py_ssize_t quick_count  # the most that `bind_quickly` takes; -1 if it does not apply
    cdef Frame frame
    cdef Py_ssize_t positional_only, positional, named, passed, total  # each includes the last
    cdef tuple option_defaults
    cdef bint has_args, has_kwargs

    cdef int bind_slowly(
        self, PyObject** args, Py_ssize_t count, PyObject* names, Bound* out
    ) except -1
    cdef bint bind_keywords(self, PyObject** values, tuple names, PyObject** slots) except -1
    cdef Py_ssize_t slot_of(self, object name) except -2
    cdef PyObject* default_of(self, Py_ssize_t slot) except? NULL
    cdef int refuse(self, PyObject** args, Py_ssize_t count, PyObject* names) except -1


cdef Signature signature_of(object function, dict options)


cdef inline PyObject** items_of(PyObject* items) noexcept:
    return (<PyTupleObject*>items).ob_item


cdef inline void init_bound(Bound* bound) noexcept:
    bound.slots, bound.first_owned, bound.end_owned = &bound.storage[<int>SPARE_SLOTS], 0, 0


cdef inline void release_bound(Bound* bound) noexcept:
    cdef Py_ssize_t slot
    for slot in range(bound.first_owned, bound.end_owned):
        Py_XDECREF(bound.slots[slot])
    if bound.slots != &bound.storage[<int>SPARE_SLOTS]:
        PyMem_Free(bound.slots - <int>SPARE_SLOTS)


cdef inline bint is_bound_already(Signature signature, Py_ssize_t count, PyObject* names) noexcept:
    """Whether the call gives every parameter and option, and in their order."""
    if names == NULL:
        return count == signature.plain_count
    cdef Py_ssize_t i, keywords = PyTuple_GET_SIZE(<object>names)
    if count + keywords != signature.total:
        return False
    if not signature.positional_only <= count <= signature.quick_count:
        return False
    cdef PyObject** wanted = items_of(<PyObject*>signature.frame.parameters) + count
    for i in range(keywords):
        if items_of(names)[i] != wanted[i]:
            return False
    return True


cdef inline int bind(
    Signature signature, PyObject** args, Py_ssize_t count, PyObject* names, Bound* out
) except -1:
    """Fill `out`, which the caller has initialized and releases, on errors too."""
    if count <= signature.quick_count and bind_quickly(signature, args, count, names, out):
        return 0
    return signature.bind_slowly(args, count, names, out)


cdef inline bint bind_quickly(
    Signature signature, PyObject** args, Py_ssize_t count, PyObject* names, Bound* out
) except -1:
    """Bind a correct call whose keywords are interned, as those written in source code are."""
    cdef PyObject** slots = &out.storage[<int>SPARE_SLOTS]
    cdef PyObject** wanted = items_of(<PyObject*>signature.frame.parameters)
    cdef Py_ssize_t keywords = 0 if names == NULL else PyTuple_GET_SIZE(<object>names)
    cdef Py_ssize_t slot, at, used = 0, passed = signature.passed
    cdef PyObject* value
    for slot in range(count):
        slots[slot] = args[slot]
    out.first_owned = out.end_owned = count
    for slot in range(count, signature.total):
        value = NULL
        if used < keywords and slot >= signature.positional_only:
            at = used  # callers tend to keep the signature's order
            if items_of(names)[at] != wanted[slot]:
                at = keywords - 1
                while at >= 0 and items_of(names)[at] != wanted[slot]:
                    at -= 1
            if at >= 0:
                value = args[count + at]
                used += 1
        if slot >= passed:
            if value == NULL:
                value = items_of(<PyObject*>signature.option_defaults)[slot - passed]
        else:
            value = signature.default_of(slot) if value == NULL else Py_NewRef(value)
            if value == NULL:
                return False
            out.end_owned = slot + 1
        slots[slot] = value
    return used == keywords
