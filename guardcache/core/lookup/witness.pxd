cimport cython
from cpython.object cimport Py_TYPE, PyObject
from libc.stdint cimport uint64_t

from guardcache.core.lookup.stamps cimport Stamp, gc_dict_at, gc_type_version, is_unchanged
from guardcache.core.lookup.terms cimport Scope, Term, fetch


# What an owner is read for.
cdef enum Access:
    OTHER
    GLOBALS  # of the frame or of a function
    ATTRIBUTES
    ITEMS  # under constant strings


# An owner that changes on every call is stamped only this often, as stamping has a price.
cdef enum:
    EAGER_RENEWALS = 4
    RENEWALS_PER_STAMP = 32


# A value that a later step needs, or that has to be confirmed. All of it is borrowed.
cdef struct SavedValue:
    PyObject* value
    PyObject* name  # where to confirm it, or NULL
    Py_ssize_t register  # where to put it, or -1


# What witnesses have handed over in a search that has no registers. It too is borrowed.
cdef struct Handed:
    uint64_t is_filled  # a bit for each of the first registers
    PyObject* values[64]


@cython.final
cdef class Witness:
    cdef Access access
    cdef bint is_valid
    cdef unsigned int type_version, class_version
    cdef Py_ssize_t dict_offset  # in an owner of that type; 0 if the owner is a class
    cdef Stamp first, second
    cdef Py_ssize_t saved_count
    cdef Term owner  # None for the frame
    cdef Py_ssize_t renewals  # since it last held
    cdef SavedValue* saved_values
    cdef dict guards  # lists of those that it stands for, by term
    cdef set wanted  # the terms whose values later steps need
    cdef tuple stamp_refs


cdef Access access_of(Term term) noexcept
cdef object read_plainly(Term term, object owner, Scope* scope)
cdef bint confirm_or_renew(Witness witness, PyObject* owner, Scope* scope) except -1
cdef bint still_holds(Witness witness, PyObject* frame, Handed* handed) noexcept


cdef inline PyObject* handed_value(Handed* handed, Py_ssize_t register) noexcept:
    """NULL unless a witness has handed it over."""
    if 0 <= register < 64 and handed.is_filled >> register & 1:
        return handed.values[register]
    return NULL


cdef inline PyObject* unchanged_dict(Witness witness, PyObject* owner) noexcept:
    """The `__dict__` of an instance, if it and the class are as the witness last saw them."""
    if gc_type_version(<PyObject*>Py_TYPE(<object>owner)) != witness.type_version:
        return NULL
    cdef PyObject* namespace = gc_dict_at(owner, witness.dict_offset)
    return namespace if namespace != NULL and is_unchanged(&witness.first, namespace) else NULL


cdef inline bint confirms(Witness witness, Scope* scope, Py_ssize_t* changing) except -1:
    """Whether all its checks pass. If so, it hands later steps the values they need."""
    cdef PyObject* owner = scope.frame if witness.owner is None else fetch(witness.owner, scope)
    if witness.is_valid and witness.dict_offset and witness.saved_count == 0:
        if unchanged_dict(witness, owner) != NULL:
            witness.renewals = 0
            return True
    changing[0] += witness.renewals > EAGER_RENEWALS  # its owner has changed on each recent call
    return confirm_or_renew(witness, owner, scope)
