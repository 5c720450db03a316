"""Plans: a quicker way through a run, in which words of memory stand for most of its checks.

A segment holds the words under one root object, and comes where that is first read. If a word has
changed, the run is checked in order instead, so a plan only ever confirms that checks pass.
"""

cimport cython
from cpython.mem cimport PyMem_Free

from guardcache.core.capi cimport gc_pause_collector, gc_resume_collector
from guardcache.core.exprs cimport ExprNodeBase
from guardcache.core.frame cimport Frame
from guardcache.core.guard cimport GuardBase, passes
from guardcache.core.lookup.steps cimport check_step, is_stale, step_passes_quickly, surely_passes
from guardcache.core.lookup.terms cimport Registers, Scope, fetch, keep


@cython.final
@cython.no_gc_clear
cdef class Segment:
    def __cinit__(self):
        self.words = Words()

    def __dealloc__(self):
        PyMem_Free(self.known)


@cython.final
cdef class Plan:
    def __dealloc__(self):
        PyMem_Free(self.steps)
        PyMem_Free(self.positions)


cdef inline bint applies(Plan plan, PyObject* frame) noexcept:
    return plan.passes < plan.max_passes and (
        plan.module_names == NULL
        or (
            plan.module_names == <PyObject*>(<Frame>frame)._globals
            and plan.builtin_names == <PyObject*>(<Frame>frame)._builtins
        )
    )


cdef inline bint holds(PyObject* segment, PyObject* root) except -1:
    if root != (<Segment>segment).address or not (<Segment>segment).words.holds():
        return False
    cdef Known* known = (<Segment>segment).known
    cdef Py_ssize_t i
    for i in range((<Segment>segment).peeked_end):
        if (<ExprNodeBase>known[i].use.checker).peek() != known[i].value:
            return False
    for i in range((<Segment>segment).peeked_end, (<Segment>segment).tested_end):
        if not surely_passes(&(<GuardBase>known[i].use.checker).shortcut, known[i].value):
            if not passes_undisturbed(<GuardBase>known[i].use.checker, <object>known[i].value):
                return False
    return True


cdef bint passes_undisturbed(GuardBase guard, object value) except -1:
    cdef bint collects = gc_pause_collector()  # a finalizer could free the other known values
    try:
        return passes(guard, value)
    finally:
        gc_resume_collector(collects)


cdef inline bint confirms(PyObject* segment, Scope* scope) except -1:
    """Whether all its checks pass. If so, it hands later steps the values that they need."""
    cdef PyObject* root = NULL
    if (<Segment>segment).root is not None:
        root = fetch((<Segment>segment).root, scope)
    if not holds(segment, root):
        return False
    cdef Known* known = (<Segment>segment).known
    cdef Py_ssize_t i
    for i in range((<Segment>segment).tested_end, (<Segment>segment).known_end):
        if (<Registers>scope.registers).values[known[i].use.register] == NULL:
            keep(scope, known[i].use.register, <object>known[i].value)
    return True


cdef Py_ssize_t follow(Plan plan, Walk* walk) except -1:
    cdef Py_ssize_t i
    if not applies(plan, walk.scope.frame):
        return UNDECIDED
    for i in range(plan.length):
        if plan.steps[i].term == NULL:
            if not confirms(plan.steps[i].guard, &walk.scope) or is_stale(walk):
                return UNDECIDED
        elif not check_step(&plan.steps[i], walk):
            return plan.positions[i]
    plan.passes += 1
    return ALL_PASSED


cdef bint passes_at_once(Plan plan, PyObject* frame, PyObject** arguments) except -1:
    """`follow` for `quick_search`, which has no registers."""
    cdef Step* step = plan.steps
    cdef Step* end = step + plan.length
    if not (plan.is_quick and applies(plan, frame)):
        return False
    while step != end:
        if step.term == NULL:
            if not holds(step.guard, NULL if step.slot < 0 else arguments[step.slot]):
                return False
        elif not step_passes_quickly(step, arguments[step.slot]):
            return False
        step += 1
    plan.passes += 1
    return True
