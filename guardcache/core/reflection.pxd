from guardcache.core.exprs cimport ExprNodeBase, MemberExprNode, VariableExprNode


cdef class OwnAttributeExprNode(MemberExprNode):
    pass


cdef class ClassEntryExprNode(MemberExprNode):
    cdef Py_ssize_t start


cdef class BaseClassExprNode(ExprNodeBase):
    cdef Py_ssize_t position


cdef class StoredAttributeExprNode(MemberExprNode):
    pass


cdef class FunctionGlobalExprNode(VariableExprNode):
    pass


cdef object read_entry(object namespace, str name)
