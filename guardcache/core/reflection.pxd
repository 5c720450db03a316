from guardcache.core.exprs cimport MemberExprNode, VariableExprNode


cdef class StoredAttributeExprNode(MemberExprNode):
    pass


cdef class FunctionGlobalExprNode(VariableExprNode):
    pass


cdef object read_entry(object namespace, str name)
