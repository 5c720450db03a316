cimport cython

from guardcache.core.lookup.steps cimport Step, Walk
from guardcache.core.lookup.terms cimport Scope


# What `follow` gives, if not the position of a check that failed.
cdef enum:
    ALL_PASSED = -2
    UNDECIDED = -3


@cython.final
cdef class Plan:
    cdef Step* steps  # one without a term stands for the Witness in its `guard`
    cdef Py_ssize_t* positions  # of each step in the run
    cdef Py_ssize_t length
    cdef list owned
    cdef Py_ssize_t max_renewing  # how many witnesses may keep renewing; -1 once more of them did


cdef Plan make_plan(tuple checks, Scope* scope)
cdef Py_ssize_t follow(Plan plan, Walk* walk) except -1
