cimport cython
from cpython.object cimport PyObject

from guardcache.core.lookup.stamps cimport Stamp
from guardcache.core.lookup.terms cimport Scope, Term


# What an owner is read for.
cdef enum Access:
    OTHER
    GLOBALS  # of the frame or of a function
    ATTRIBUTES
    ITEMS  # under constant strings


# A value that a later step needs, or that has to be confirmed. All of it is borrowed.
cdef struct Member:
    PyObject* value
    PyObject* name  # where to confirm it, or NULL
    Py_ssize_t register  # where to put it, or -1


@cython.final
cdef class Witness:
    cdef Access access
    cdef bint is_valid
    cdef unsigned int type_version, class_version
    cdef Stamp first, second
    cdef Py_ssize_t member_count
    cdef Term owner  # None for the frame
    cdef Py_ssize_t renewals  # since it last held
    cdef Member* members
    cdef dict guards  # lists of those that it vouches for, by term
    cdef set wanted  # the terms whose values later steps need
    cdef tuple keepsakes


cdef Access access_of(Term term) noexcept
cdef object read_plainly(Term term, object owner, Scope* scope)
cdef bint vouches(Witness witness, Scope* scope) except -1
