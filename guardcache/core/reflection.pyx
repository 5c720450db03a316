"""Expressions that look inside objects and functions, and never run user code."""

cimport cython
cimport numpy as cnp

from guardcache.core.arguments cimport require_count, require_name
from guardcache.core.capi cimport (
    PyFunction_Check,
    gc_cell_get,
    gc_dict_get,
    gc_function_builtins,
    gc_function_globals,
    gc_has_plain_getattribute,
    gc_instance_dict,
    gc_is_data_descriptor,
    gc_type_lookup,
)
from guardcache.core.exprs cimport ExprNodeBase, gc_meets_own_eq, require_expr
from guardcache.core.frame cimport MISSING, OPAQUE, Frame, find_free_variable, find_global

import types

cnp.import_array()

cdef object SlotDescriptor = types.MemberDescriptorType, CellType = types.CellType
cdef object mro_of = vars(type)["__mro__"].__get__, class_dict = vars(type)["__dict__"].__get__


@cython.final
cdef class TypeExprNode(ExprNodeBase):
    """`type(expr)`."""

    def __cinit__(self, expr):
        self.define(None, require_expr("expr", expr))

    cdef object apply(self, Frame frame, object left, object right):
        return type(left)

    cdef str spell(self):
        return f"type({self.left.spell()})"


@cython.final
cdef class SizeExprNode(ExprNodeBase):
    """`array_expr.shape[axis]` of a NumPy array, without making the tuple."""

    cdef Py_ssize_t axis

    def __cinit__(self, array_expr, axis):
        self.axis = require_count("axis", axis)
        self.define(self.axis, require_expr("array_expr", array_expr))

    cdef object apply(self, Frame frame, object left, object right):
        if not cnp.PyArray_CheckExact(left):
            return OPAQUE
        if self.axis >= cnp.PyArray_NDIM(<cnp.ndarray>left):
            return MISSING
        return cnp.PyArray_DIM(<cnp.ndarray>left, self.axis)

    cdef str spell(self):
        return f"{self.left.spell_as_operand()}.shape[{self.axis}]"


@cython.final
cdef class StoredAttributeExprNode(MemberExprNode):
    """What an object itself stores under `attr_name`.

    For an instance or a module that is an item of `__dict__` or a slot; for a class, the first
    entry along its MRO, unbound. If a property or a `__getattribute__` would intercept the read,
    every guard on this expression fails.
    """

    def __cinit__(self, var_expr, attr_name):
        self.attr_name = require_name("attr_name", attr_name)
        self.define(self.attr_name, require_expr("var_expr", var_expr))

    cdef object apply(self, Frame frame, object left, object right):
        cls = type(left)
        if not gc_has_plain_getattribute(cls):
            return OPAQUE
        entry = gc_type_lookup(cls, self.attr_name, MISSING)
        if cls is CellType and self.attr_name == "cell_contents":
            return gc_cell_get(left, MISSING)
        if gc_is_data_descriptor(entry):
            return read_slot(entry, left) if type(entry) is SlotDescriptor else OPAQUE
        if isinstance(left, type):
            return gc_type_lookup(left, self.attr_name, MISSING)
        namespace = gc_instance_dict(left, None)
        return MISSING if namespace is None else read_entry(namespace, self.attr_name)


@cython.final
cdef class OwnAttributeExprNode(MemberExprNode):
    """What an instance stores under `attr_name`, even if its class has a `__getattribute__`."""

    def __cinit__(self, var_expr, attr_name):
        self.attr_name = require_name("attr_name", attr_name)
        self.define(self.attr_name, require_expr("var_expr", var_expr))

    cdef object apply(self, Frame frame, object left, object right):
        entry = gc_type_lookup(type(left), self.attr_name, MISSING)
        if gc_is_data_descriptor(entry):
            return read_slot(entry, left) if type(entry) is SlotDescriptor else OPAQUE
        namespace = gc_instance_dict(left, None)
        if namespace is None:
            return MISSING
        return read_entry(namespace, self.attr_name) if type(namespace) is dict else OPAQUE


@cython.final
cdef class ClassEntryExprNode(MemberExprNode):
    """The first entry along a class's MRO from position `start` on, whatever its metaclass has."""

    def __cinit__(self, class_expr, attr_name, start=0):
        self.attr_name = require_name("attr_name", attr_name)
        self.start = require_count("start", start)
        self.define((self.attr_name, self.start), require_expr("class_expr", class_expr))

    cdef object apply(self, Frame frame, object left, object right):
        if not isinstance(left, type):
            return OPAQUE
        if self.start == 0:
            return gc_type_lookup(left, self.attr_name, MISSING)
        for base in (mro_of(left) or ())[self.start:]:
            entry = class_dict(base).get(self.attr_name, MISSING)
            if entry is not MISSING:
                return entry
        return MISSING

    cdef str spell(self):
        if self.start == 0:
            return MemberExprNode.spell(self)
        return f"{self.left.spell_as_operand()}.__mro__[{self.start}:].{self.attr_name}"


@cython.final
cdef class BaseClassExprNode(ExprNodeBase):
    """`class_expr.__mro__[position]`."""

    def __cinit__(self, class_expr, position):
        self.position = require_count("position", position)
        self.define(self.position, require_expr("class_expr", class_expr))

    cdef object apply(self, Frame frame, object left, object right):
        if not isinstance(left, type):
            return OPAQUE
        cdef tuple order = mro_of(left) or ()
        return order[self.position] if self.position < len(order) else MISSING

    cdef str spell(self):
        return f"{self.left.spell_as_operand()}.__mro__[{self.position}]"


cdef object read_entry(object namespace, str name):
    if gc_meets_own_eq(namespace, name, hash(name)):
        return OPAQUE
    return gc_dict_get(namespace, name, MISSING)


def has_plain_reads(cls):
    """Whether its `__getattribute__` is that of `object`, of `type` or of modules."""
    return isinstance(cls, type) and bool(gc_has_plain_getattribute(cls))


def meets_own_eq(table, key):
    """Whether looking `key` up in a dict or a set would run a user's `__eq__`."""
    return gc_meets_own_eq(table, key, hash(key))


cdef object read_slot(object slot, object owner):
    try:
        return slot.__get__(owner)
    except AttributeError:
        return MISSING
    except TypeError:  # the slot of another class, assigned to this one
        return OPAQUE


@cython.final
cdef class FunctionExprNode(ExprNodeBase):
    """The function whose call the frame stands for."""

    def __cinit__(self):
        self.define(None)

    cdef object apply(self, Frame frame, object left, object right):
        return MISSING if frame._function is None else frame._function

    cdef str spell(self):
        return "<function>"


@cython.final
cdef class FunctionGlobalExprNode(VariableExprNode):
    """A global, or else a builtin, as the function `function_expr` sees it."""

    def __cinit__(self, function_expr, var_name):
        self.var_name = require_name("var_name", var_name)
        self.define(self.var_name, require_expr("function_expr", function_expr))

    cdef object apply(self, Frame frame, object left, object right):
        if not PyFunction_Check(left):
            return OPAQUE
        return find_global(gc_function_globals(left), gc_function_builtins(left), self.var_name)


@cython.final
cdef class CellExprNode(VariableExprNode):
    """The content of a free variable of the function `function_expr`."""

    def __cinit__(self, function_expr, var_name):
        self.var_name = require_name("var_name", var_name)
        self.define(self.var_name, require_expr("function_expr", function_expr))

    cdef object apply(self, Frame frame, object left, object right):
        return find_free_variable(left, self.var_name) if PyFunction_Check(left) else OPAQUE
