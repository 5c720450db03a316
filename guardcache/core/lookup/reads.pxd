from guardcache.core.exprs cimport ExprNodeBase
from guardcache.core.lookup.words cimport Words


# What some words prove of a value.
cdef enum Certainty:
    UNKNOWN = 0
    SAME_ADDRESS = 1  # the object may have died, and another have come in its place
    SAME_OBJECT = 2
    SAME_KEYS = 3  # it is a new view each time, of the same strings


cdef int pin_read(Words words, ExprNodeBase expr, object owner, object key) except -1
cdef int pin_global(Words words, object module_names, object builtin_names, str name) except -1
cdef bint is_read(ExprNodeBase expr) except -1
