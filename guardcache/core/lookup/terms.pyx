"""Sharing: equal expressions become one Term and equal checks one Check, each run once a lookup."""

cimport cython
from cpython.list cimport PyList_CheckExact
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_DECREF

from guardcache.core.capi cimport gc_cell_get, gc_function_cell, gc_list_get
from guardcache.core.exprs cimport ConstantExprNode, ItemExprNode, LocalVarExprNode
from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.guard cimport identity_of


@cython.final
cdef class Term:
    """An expression as one tree evaluates it."""


@cython.final
cdef class Check:
    """A guard on a term."""


@cython.final
cdef class Pool:
    """The terms and checks of one tree, counted by use. It never runs user code.

    With a `template`, the frame of a function, that function's parameters become slots.
    """

    def __cinit__(self, Frame template=None):
        self.template = template
        self.terms, self.checks, self.free_registers = {}, {}, []

    cdef Term acquire_term(self, ExprNodeBase expr):
        if expr is None:
            return None
        cdef Term term = self.terms.get(expr)
        if term is None:
            term = Term.__new__(Term)
            term.expr = expr
            term.left, term.right = self.acquire_term(expr.left), self.acquire_term(expr.right)
            locate(term, self.template)
            term.register = self.allocate_register() if term.slot < 0 else -1
            self.terms[expr] = term
        term.uses += 1
        return term

    cdef int release_term(self, Term term) except -1:
        if term is None:
            return 0
        term.uses -= 1
        if term.uses == 0:
            del self.terms[term.expr]
            if term.register >= 0:
                self.free_registers.append(term.register)
            self.release_term(term.left)
            self.release_term(term.right)
        return 0

    cdef Check acquire_check(self, GuardNodeBase node):
        key = (identity_of(node.guard), node.expr)
        cdef Check check = self.checks.get(key)
        if check is None:
            check = Check.__new__(Check)
            check.node, check.key = node, key
            check.term = self.acquire_term(node.expr)
            check.register = -1 if node.guard.is_native else self.allocate_register()
            self.checks[key] = check
        check.uses += 1
        return check

    cdef int release_check(self, Check check) except -1:
        check.uses -= 1
        if check.uses == 0:
            del self.checks[check.key]
            if check.register >= 0:
                self.free_registers.append(check.register)
            self.release_term(check.term)
        return 0

    cdef Py_ssize_t allocate_register(self) except -1:
        if self.free_registers:
            return self.free_registers.pop()
        self.register_count += 1
        return self.register_count - 1


cdef int locate(Term term, Frame template) except -1:
    """Settle now what need not be looked up by name on every call."""
    term.slot, term.constant = -1, MISSING
    term.index = (<ItemExprNode>term.expr).index if type(term.expr) is ItemExprNode else -1
    if type(term.expr) is ConstantExprNode:
        term.constant = (<ConstantExprNode>term.expr).value
    elif type(term.expr) is LocalVarExprNode and template is not None:
        name = (<LocalVarExprNode>term.expr).var_name
        if name in template.parameters:
            term.slot = template.parameters.index(name)
        else:
            term.cell = gc_function_cell(template._function, name, None)
    return 0


@cython.final
@cython.no_gc
cdef class Registers:
    """The values and verdicts that one lookup has worked out so far."""

    def __cinit__(self, Py_ssize_t capacity):
        self.values = <PyObject**>PyMem_Calloc(max(capacity, 1), sizeof(PyObject*))
        self.filled = <Py_ssize_t*>PyMem_Calloc(max(capacity, 1), sizeof(Py_ssize_t))
        if self.values == NULL or self.filled == NULL:
            raise MemoryError()
        self.capacity = capacity

    def __dealloc__(self):
        PyMem_Free(self.values)
        PyMem_Free(self.filled)

    cdef void clear(self) noexcept:
        cdef Py_ssize_t i
        cdef PyObject* value
        for i in range(self.filled_count):
            value = self.values[self.filled[i]]
            self.values[self.filled[i]] = NULL
            Py_DECREF(<object>value)
        self.filled_count = 0


cdef inline PyObject* operand(Term term, Scope* scope) except NULL:
    if term is None:
        return <PyObject*>None
    return <PyObject*>term.constant if term.constant is not MISSING else fetch(term, scope)


cdef inline bint is_value(PyObject* value) noexcept:
    return value != <PyObject*>MISSING and value != <PyObject*>OPAQUE


cdef PyObject* compute(Term term, Scope* scope) except NULL:
    if term.cell is not None:
        return keep(scope, term.register, gc_cell_get(term.cell, MISSING))
    cdef PyObject* left = operand(term.left, scope)
    if term.index >= 0 and PyList_CheckExact(<object>left):  # common enough to spare the call
        return keep(scope, term.register, gc_list_get(<object>left, term.index, MISSING))
    if not is_value(left):
        return keep(scope, term.register, <object>left)
    cdef PyObject* right = operand(term.right, scope)
    if not is_value(right):
        return keep(scope, term.register, <object>right)
    value = term.expr.apply(<Frame>scope.frame, <object>left, <object>right)
    return keep(scope, term.register, value)
