# cython: freethreading_compatible=True
"""A guard and an expression, as a framework would write them."""

from guardcache.core.exprs cimport ExprNodeBase
from guardcache.core.frame cimport Frame
from guardcache.core.guard cimport GuardBase


cdef class MultipleOf(GuardBase):
    cdef long factor

    def __cinit__(self, long factor):
        self.factor = factor
        self.key = factor

    cdef bint test(self, object value) except -1:
        return type(value) is int and value % self.factor == 0

    cdef str expectation(self):
        return f"a multiple of {self.factor}"


cdef class Doubled(ExprNodeBase):
    def __cinit__(self, ExprNodeBase operand not None):
        self.define(None, operand)

    cdef object apply(self, Frame frame, object left, object right):
        return left * 2

    cdef str spell(self):
        return f"2 * {self.left.spell_as_operand()}"
