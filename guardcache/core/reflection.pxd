from guardcache.core.exprs cimport MemberExprNode, VariableExprNode


cdef class StoredAttributeExprNode(MemberExprNode):
    pass


cdef class FunctionGlobalExprNode(VariableExprNode):
    pass
