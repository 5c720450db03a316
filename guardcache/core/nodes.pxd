from guardcache.core.exprs cimport ExprNodeBase
from guardcache.core.guard cimport GuardBase


cdef class GuardNodeBase:
    # Every kind of node comes down to one guard on one expression.
    cdef GuardBase guard
    cdef ExprNodeBase expr
    cdef tuple successors
    cdef Py_ssize_t index  # -1 if there is none
    cdef readonly str origin
    cdef str made_at  # for want of an origin, the user's line that made it

    cdef int link(self, object next_guard_nodes, object return_cache_index, object origin) except -1
    cdef tuple arguments(self)
    cdef GuardNodeBase unlinked_copy(self)


cdef class CheckGuardNode(GuardNodeBase):
    pass


cdef tuple require_chain(str name, object chain)
cdef ExprNodeBase require_one_expr(object exprs)
