cimport cython
from cpython.object cimport PyObject

from guardcache.core.lookup.steps cimport Step, Walk
from guardcache.core.lookup.terms cimport Term
from guardcache.core.lookup.words cimport Words


# What `follow` gives, if not the position of a check that failed.
cdef enum:
    ALL_PASSED = -2
    UNDECIDED = -3


cdef union Use:
    PyObject* checker
    Py_ssize_t register


cdef struct Known:  # all borrowed
    PyObject* value
    Use use


@cython.final
cdef class Segment:
    cdef Term root  # what all the words are reached from; None for the frame and the constants
    cdef PyObject* address  # of that root
    cdef Words words
    # First the values that an expression must give to `peek`. Then those that the words prove to be
    # there: some that a native guard must pass, and some for the registers of later steps.
    cdef Known* known
    cdef Py_ssize_t peeked_end, tested_end, known_end


@cython.final
cdef class Plan:
    cdef Step* steps  # one without a term stands for the Segment in its `guard`
    cdef Py_ssize_t* positions  # of each step in the run
    cdef Py_ssize_t length
    cdef PyObject* module_names  # those of the frame, if a segment has read them
    cdef PyObject* builtin_names
    cdef bint is_quick  # it fetches nothing but arguments, and runs no user code
    cdef Py_ssize_t passes, max_passes, patience
    # The argument that most of its words are under, if they are many, and its slot; else NULL.
    cdef PyObject* subject
    cdef Py_ssize_t subject_slot
    cdef list owned
    cdef dict history


cdef Py_ssize_t follow(Plan plan, Walk* walk) except -1
cdef bint passes_at_once(Plan plan, PyObject* frame, PyObject** arguments) except -1
