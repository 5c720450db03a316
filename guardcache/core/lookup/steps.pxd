# Running one check within a lookup.

cimport cython
from cpython.object cimport PyObject

from guardcache.core.capi cimport GC_FREE_THREADED
from guardcache.core.guard cimport GuardBase, passes
from guardcache.core.lookup.terms cimport Check, Registers, Scope, Term, fetch, keep
from guardcache.core.shortcut cimport Shortcut


cdef extern from "steps.h":
    bint surely_passes "gc_surely_passes" (const Shortcut* shortcut, PyObject* value)


# A check, laid out for the walk. The pointers are borrowed from the Check.
cdef struct Step:
    int slot, verdict
    PyObject* term
    Shortcut shortcut
    PyObject* guard


cdef struct Walk:
    Scope scope
    bint* has_changed  # whether the tree has, since the walk began
    PyObject* entry  # the oldest so far that passed
    Py_ssize_t serial  # of that entry
    # The failure that came after the most passes: a fork without a match, or a step of a run.
    Py_ssize_t failed_depth
    PyObject* failed_at
    Py_ssize_t failed_step


cdef inline bint is_stale(Walk* walk) noexcept:
    return walk.has_changed[0]


cdef inline Step step_for(Check check) noexcept:
    cdef Step step
    step.slot, step.verdict = check.term.slot, check.register
    step.term, step.guard = <PyObject*>check.term, <PyObject*>check.node.guard
    step.shortcut = check.node.guard.shortcut
    return step


cdef inline bint check_once(Step step, PyObject* value, Scope* scope) except -1:
    cdef PyObject* verdict = (<Registers>scope.registers).values[step.verdict]
    if verdict == NULL:
        verdict = keep(scope, step.verdict, passes(<GuardBase>step.guard, <object>value))
    return <object>verdict is True


cdef inline bint check_step(Step* step, Walk* walk) except -1:
    cdef PyObject* value
    if step.slot >= 0:
        value = walk.scope.arguments[step.slot]
    else:
        value = fetch(<Term>step.term, &walk.scope)
        if is_stale(walk):
            return False
    if surely_passes(&step.shortcut, value):
        return True
    if step.verdict < 0:
        # A native guard can wait for a container's lock, which lets other threads at the tree.
        return passes(<GuardBase>step.guard, <object>value) and not (
            GC_FREE_THREADED and is_stale(walk)
        )
    return check_once(step[0], value, &walk.scope) and not is_stale(walk)


cdef inline bint step_passes_quickly(Step* step, PyObject* value) except -1:
    if cython.likely(surely_passes(&step.shortcut, value)):
        return True
    return step.verdict < 0 and passes(<GuardBase>step.guard, <object>value)
