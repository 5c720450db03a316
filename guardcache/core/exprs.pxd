from cpython.object cimport PyObject

from guardcache.core.frame cimport Frame


cdef extern from "collisions.h":
    bint gc_meets_own_eq(object table, object key, Py_hash_t hash)


cdef class ExprNodeBase:
    cdef ExprNodeBase left, right  # the operands, or None
    cdef object key  # plain data that, with the class and the operands, decides equality
    cdef Py_hash_t hash
    cdef int depth, size

    cdef int define(self, object key, ExprNodeBase left=*, ExprNodeBase right=*) except -1
    cdef object apply(self, Frame frame, object left, object right)
    cdef object missing_error(self, object left, object right)
    cdef str spell(self)
    cdef str spell_as_operand(self)
    cdef PyObject* peek(self) noexcept


cdef class ConstantExprNode(ExprNodeBase):
    cdef object value


cdef class VariableExprNode(ExprNodeBase):
    cdef readonly str var_name


cdef class LocalVarExprNode(VariableExprNode):
    pass


cdef class GlobalVarExprNode(VariableExprNode):
    pass


cdef class MemberExprNode(ExprNodeBase):
    cdef readonly str attr_name


cdef class AttributeExprNode(MemberExprNode):
    pass


cdef class ItemExprNode(ExprNodeBase):
    cdef Py_ssize_t index  # the key if it is a constant index from the front, or else -1
    cdef Py_hash_t key_hash  # -1, unless the `__eq__` of a stored key must not run


cdef ExprNodeBase require_expr(str name, object value)
cdef object evaluate(ExprNodeBase expr, Frame frame, dict known)
