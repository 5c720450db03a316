cimport cython
from cpython.object cimport PyObject

from guardcache.core.capi cimport Py_NewRef
from guardcache.core.exprs cimport ExprNodeBase
from guardcache.core.frame cimport Frame
from guardcache.core.nodes cimport GuardNodeBase


@cython.final
cdef class Term:
    cdef Py_ssize_t slot  # which argument it is, or -1
    cdef Py_ssize_t register  # where a lookup keeps its value
    cdef ExprNodeBase expr
    cdef Term left, right
    cdef object constant  # the value if it never changes, or else MISSING
    cdef Py_ssize_t index  # the key if it is an item at a constant index from the front, or -1
    cdef object cell  # where to read it if it is a free variable, or else None
    cdef Py_ssize_t uses, input_uses


@cython.final
cdef class Check:
    cdef GuardNodeBase node
    cdef Term term
    cdef Py_ssize_t register  # where a lookup keeps its verdict, or -1 if it is cheap to repeat
    cdef object key
    cdef Py_ssize_t uses
    cdef object fingerprint, description  # None until `history/facts.pyx` needs them


@cython.final
cdef class Pool:
    cdef Frame template
    cdef dict terms, checks
    cdef list free_registers
    cdef Py_ssize_t register_count

    cdef Term acquire_term(self, ExprNodeBase expr)
    cdef int release_term(self, Term term) except -1
    cdef Check acquire_check(self, GuardNodeBase node)
    cdef int release_check(self, Check check) except -1
    cdef Py_ssize_t allocate_register(self) except -1


@cython.final
cdef class Registers:
    cdef PyObject** values  # all NULL between lookups
    cdef Py_ssize_t* filled
    cdef Py_ssize_t filled_count, capacity
    cdef bint is_busy

    cdef void clear(self) noexcept


# What one lookup reads from. All of it is borrowed.
cdef struct Scope:
    PyObject** arguments
    PyObject* frame
    PyObject* registers


cdef PyObject* compute(Term term, Scope* scope) except NULL


cdef inline PyObject* keep(Scope* scope, Py_ssize_t register, object value) noexcept:
    cdef PyObject* kept = Py_NewRef(<PyObject*>value)
    (<Registers>scope.registers).values[register] = kept
    (<Registers>scope.registers).filled[(<Registers>scope.registers).filled_count] = register
    (<Registers>scope.registers).filled_count += 1
    return kept


cdef inline PyObject* fetch(Term term, Scope* scope) except NULL:
    """The value of `term`, MISSING or OPAQUE, borrowed until the lookup ends."""
    if term.slot >= 0:
        return scope.arguments[term.slot]
    cdef PyObject* value = (<Registers>scope.registers).values[term.register]
    return value if value != NULL else compute(term, scope)
