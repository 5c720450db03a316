"""Expressions that compute: operators and calls of pure functions."""

cimport cython
from cpython.object cimport Py_EQ, Py_GE, Py_GT, Py_LE, Py_LT, Py_NE, PyObject, PyObject_RichCompare

from guardcache.core.arguments cimport require_name, wrong_type
from guardcache.core.capi cimport address_of
from guardcache.core.exprs cimport ConstantExprNode, ExprNodeBase, require_expr
from guardcache.core.frame cimport Frame
from guardcache.core.mirrors cimport Mirror, mirror_of
from guardcache.core.stack cimport gc_call

import operator

from guardcache.core.wording import brief

cdef dict COMPARISONS = {
    "==": Py_EQ, "!=": Py_NE, "<": Py_LT, "<=": Py_LE, ">": Py_GT, ">=": Py_GE,
}
cdef dict BINARY = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow,
    "<<": operator.lshift, ">>": operator.rshift,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "is": operator.is_,
}
cdef dict UNARY = {
    "+": operator.pos, "-": operator.neg, "~": operator.invert,
    "not": operator.not_, "!": operator.not_, "bool": operator.truth,
}


cdef str require_op(object op, list known):
    cdef str name = require_name("op", op)
    if name not in known:
        raise ValueError(f"op must be one of {' '.join(known)}, not {name!r}")
    return name


cdef object constant_address(object expr):
    return address_of((<ConstantExprNode>expr).value) if type(expr) is ConstantExprNode else None


@cython.final
cdef class BinaryExprNode(ExprNodeBase):
    """`lhs op rhs`, as Python computes it."""

    cdef str op
    cdef int comparison
    cdef object function

    def __cinit__(self, lhs, rhs, op):
        self.op = require_op(op, [*COMPARISONS, *BINARY])
        self.comparison = COMPARISONS.get(self.op, -1)
        self.function = BINARY.get(self.op)
        # Equal constants are interchangeable, except to `is`.
        key = (constant_address(lhs), constant_address(rhs)) if self.op == "is" else self.op
        self.define(key, require_expr("lhs", lhs), require_expr("rhs", rhs))

    cdef object apply(self, Frame frame, object left, object right):
        if self.comparison >= 0:
            return PyObject_RichCompare(left, right, self.comparison)
        return self.function(left, right)

    cdef str spell(self):
        return f"{self.left.spell_as_operand()} {self.op} {self.right.spell_as_operand()}"

    cdef str spell_as_operand(self):
        return f"({self.spell()})"


@cython.final
cdef class UnaryExprNode(ExprNodeBase):
    """`op expr`, as Python computes it. `!` is another spelling of `not`."""

    cdef str op
    cdef object function

    def __cinit__(self, expr, op):
        self.op = require_op(op, [*UNARY]).replace("!", "not")
        self.function = UNARY[self.op]
        self.define(self.op, require_expr("expr", expr))

    cdef object apply(self, Frame frame, object left, object right):
        return self.function(left)

    cdef str spell(self):
        if self.op == "bool":
            return f"bool({self.left.spell()})"
        return f"{self.op}{' ' if self.op == 'not' else ''}{self.left.spell_as_operand()}"

    cdef str spell_as_operand(self):
        return self.spell() if self.op == "bool" else f"({self.spell()})"


@cython.final
@cython.trashcan(True)
cdef class CallExprNode(ExprNodeBase):
    """`function(*operands)` for a pure function of up to two values. It is held strongly."""

    cdef object function
    cdef Mirror mirror

    def __cinit__(self, function, *operands):
        if not callable(function):
            raise wrong_type("function", "callable", function)
        if len(operands) > 2:
            raise ValueError(f"operands must be at most two, not {len(operands)}")
        padded = [require_expr("operands", operand) for operand in operands] + [None, None]
        self.function = function
        self.mirror = None if operands else mirror_of(function)
        self.define(address_of(function), padded[0], padded[1])

    cdef PyObject* peek(self) noexcept:
        return NULL if self.mirror is None else self.mirror.peek()

    cdef object apply(self, Frame frame, object left, object right):
        if self.mirror is not None:
            return self.mirror.value()
        cdef PyObject* operands[2]
        operands[0], operands[1] = <PyObject*>left, <PyObject*>right
        cdef size_t count = 0 if self.left is None else 1 if self.right is None else 2
        return gc_call(self.function, operands, count, NULL)  # it may evaluate expressions

    cdef str spell(self):
        operands = [str(operand) for operand in (self.left, self.right) if operand is not None]
        return f"{brief(self.function)}({', '.join(operands)})"


def operator_of(expr):
    """The sign of a binary or unary expression, or the function of a call; otherwise None."""
    if type(expr) is BinaryExprNode:
        return (<BinaryExprNode>expr).op
    if type(expr) is UnaryExprNode:
        return (<UnaryExprNode>expr).op
    return (<CallExprNode>expr).function if type(expr) is CallExprNode else None
