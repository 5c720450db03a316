"""Expressions that fetch a value from a frame."""

cimport cython

from guardcache.core.arguments cimport require_count, require_name, wrong_type
from guardcache.core.capi cimport address_of, gc_attribute, gc_dict_get, gc_list_get
from guardcache.core.frame cimport MISSING, OPAQUE, as_frame, find_global

import struct
from collections.abc import Sequence

from guardcache._support.extent import TooLarge
from guardcache._support.text import printable
from guardcache.core.wording import brief, type_name

# Evaluation recurses, and an operand that is used twice is spelled twice.
MAX_DEPTH = 500
MAX_SIZE = 100_000

cdef enum:
    MAX_LITERAL_DEPTH = 4


cdef class ExprNodeBase:
    """An immutable expression. Expressions of the same structure are equal."""

    def __init__(self, *args, **kwargs):
        if self.depth == 0:
            raise TypeError(f"{type(self).__name__} is abstract: use one of guardcache.exprs")

    cdef int define(self, object key, ExprNodeBase left=None, ExprNodeBase right=None) except -1:
        self.key, self.left, self.right = key, left, right
        self.depth = self.size = 1
        for operand in (left, right):
            if operand is not None:
                self.depth = max(self.depth, (<ExprNodeBase>operand).depth + 1)
                self.size += (<ExprNodeBase>operand).size
        if self.depth > MAX_DEPTH:
            raise TooLarge(f"the expression is nested more than {MAX_DEPTH} deep")
        if self.size > MAX_SIZE:
            raise TooLarge(f"the expression has more than {MAX_SIZE} nodes")
        self.hash = hash((address_of(type(self)), key, left, right))
        return 0

    cdef object apply(self, Frame frame, object left, object right):
        """The value, given those of the operands; MISSING if the expression names nothing."""
        raise TypeError(f"{type(self).__name__} is abstract: use one of guardcache.exprs")

    cdef PyObject* peek(self) noexcept:
        """A value that never dies, if C code alone can tell it with no operand and no frame."""
        return NULL

    cdef object missing_error(self, object left, object right):
        return LookupError(f"{self.spell()} does not exist")

    cdef str spell(self):
        return type(self).__name__

    cdef str spell_as_operand(self):
        return self.spell()

    def eval(self, frame):
        """The value in `frame`. What is missing raises as it would in Python."""
        return evaluate_strictly(self, as_frame(frame))

    def stringify(self, indent=0):
        """The expression as Python, behind `indent` spaces."""
        return " " * require_count("indent", indent) + str(self)

    def __str__(self):
        return printable(self.spell())

    def __repr__(self):
        return f"<{type(self).__name__} {self}>"

    def __hash__(self):
        return self.hash

    def __eq__(self, other):
        if not isinstance(other, ExprNodeBase):
            return NotImplemented
        return same_expr(self, other)


cdef bint same_expr(ExprNodeBase a, ExprNodeBase b) except -1:
    if a is b or a is None or b is None:
        return a is b
    if a.hash != b.hash or type(a) is not type(b) or a.key != b.key:
        return False
    return same_expr(a.left, b.left) and same_expr(a.right, b.right)


cdef ExprNodeBase require_expr(str name, object value):
    if not isinstance(value, ExprNodeBase) or (<ExprNodeBase>value).depth == 0:
        raise wrong_type(name, "an expression node", value)
    return <ExprNodeBase>value


cdef object evaluate(ExprNodeBase expr, Frame frame, dict known):
    """The value, MISSING or OPAQUE. `known` remembers results between calls."""
    if expr is None:
        return None
    if expr in known:
        return known[expr]
    value = left = evaluate(expr.left, frame, known)
    if left is not MISSING and left is not OPAQUE:
        value = right = evaluate(expr.right, frame, known)
        if right is not MISSING and right is not OPAQUE:
            value = expr.apply(frame, left, right)
    known[expr] = value
    return value


cdef object evaluate_strictly(ExprNodeBase expr, Frame frame):
    if expr is None:
        return None
    left = evaluate_strictly(expr.left, frame)
    right = evaluate_strictly(expr.right, frame)
    value = expr.apply(frame, left, right)
    if value is MISSING:
        raise expr.missing_error(left, right)
    if value is OPAQUE:
        raise LookupError(f"{expr.spell()} cannot be read without running user code")
    return value


cdef object literal_key(object value, int depth):
    """Plain data that is equal for interchangeable constants."""
    cls = type(value)
    if cls is int or cls is str or cls is bytes:
        return (cls.__name__, value)
    if cls is float:
        return ("float", struct.pack("d", value))
    if cls is tuple and depth < MAX_LITERAL_DEPTH:
        return ("tuple", tuple([literal_key(item, depth + 1) for item in value]))
    return address_of(value)


@cython.final
@cython.trashcan(True)
cdef class ConstantExprNode(ExprNodeBase):
    """A fixed object, held strongly."""

    def __cinit__(self, value_ptr):
        self.value = value_ptr
        self.define(literal_key(value_ptr, 0))

    cdef object apply(self, Frame frame, object left, object right):
        return self.value

    cdef str spell(self):
        return brief(self.value)


cdef class VariableExprNode(ExprNodeBase):
    """What the expressions that are spelled as one name share."""

    cdef object missing_error(self, object left, object right):
        return NameError(f"name {self.var_name!r} is not defined", name=self.var_name)

    cdef str spell(self):
        return self.var_name or ExprNodeBase.spell(self)


@cython.final
@cython.trashcan(True)
cdef class ExternVarExprNode(VariableExprNode):
    """A fixed object, held strongly, that is spelled as `var_name`."""

    cdef object value

    def __cinit__(self, var_name, value_ptr):
        self.var_name = require_name("var_name", var_name)
        self.value = value_ptr
        self.define((self.var_name, address_of(value_ptr)))

    cdef object apply(self, Frame frame, object left, object right):
        return self.value


@cython.final
cdef class LocalVarExprNode(VariableExprNode):
    """An argument, a local variable or the content of a cell."""

    def __cinit__(self, var_name):
        self.var_name = require_name("var_name", var_name)
        self.define(self.var_name)

    cdef object apply(self, Frame frame, object left, object right):
        return frame.find_local(self.var_name)


@cython.final
cdef class GlobalVarExprNode(VariableExprNode):
    """A global, or else a builtin."""

    def __cinit__(self, var_name):
        self.var_name = require_name("var_name", var_name)
        self.define(self.var_name)

    cdef object apply(self, Frame frame, object left, object right):
        return find_global(frame._globals, frame._builtins, self.var_name)


cdef class MemberExprNode(ExprNodeBase):
    """What the expressions that are spelled `owner.name` share."""

    cdef object missing_error(self, object left, object right):
        return AttributeError(
            f"{type_name(type(left))!r} object has no attribute {self.attr_name!r}"
        )

    cdef str spell(self):
        if self.left is None:
            return ExprNodeBase.spell(self)
        return f"{self.left.spell_as_operand()}.{self.attr_name}"


@cython.final
cdef class AttributeExprNode(MemberExprNode):
    """`var_expr.attr_name`, properties and `__getattr__` included."""

    def __cinit__(self, var_expr, attr_name):
        self.attr_name = require_name("attr_name", attr_name)
        self.define(self.attr_name, require_expr("var_expr", var_expr))

    cdef object apply(self, Frame frame, object left, object right):
        return gc_attribute(left, self.attr_name, MISSING)


@cython.final
cdef class ItemExprNode(ExprNodeBase):
    """`var_expr[key_expr]`."""

    def __cinit__(self, var_expr, key_expr):
        self.define(None, require_expr("var_expr", var_expr), require_expr("key_expr", key_expr))
        key = (<ConstantExprNode>key_expr).value if type(key_expr) is ConstantExprNode else None
        self.index = key if type(key) is int and 0 <= key < 2**31 else -1
        self.key_hash = -1

    cdef object apply(self, Frame frame, object left, object right):
        if type(left) is list and self.index >= 0:
            return gc_list_get(left, self.index, MISSING)
        if type(left) is tuple and self.index >= 0:
            return (<tuple>left)[self.index] if self.index < len(<tuple>left) else MISSING
        if type(left) is dict:
            if self.key_hash != -1 and gc_meets_own_eq(left, right, self.key_hash):
                return OPAQUE
            return gc_dict_get(left, right, MISSING)
        try:
            return left[right]
        except (KeyError, IndexError):
            return MISSING

    cdef object missing_error(self, object left, object right):
        if isinstance(left, Sequence) or hasattr(type(left), "__array__"):
            return IndexError(f"{self.spell()}: index out of range")
        return KeyError(right)

    cdef str spell(self):
        return f"{self.left.spell_as_operand()}[{self.right.spell()}]"


def stored_item(var_expr, key):
    """The item at a constant key. In a dict it is opaque where a user's `__eq__` would run."""
    cdef ItemExprNode node = ItemExprNode(var_expr, ConstantExprNode(key))
    node.key_hash = hash(key)
    return node


def operands_of(ExprNodeBase expr not None):
    return tuple([operand for operand in (expr.left, expr.right) if operand is not None])


def key_of(ExprNodeBase expr not None):
    """What tells it from others of its class with the same operands, such as an axis."""
    return expr.key
