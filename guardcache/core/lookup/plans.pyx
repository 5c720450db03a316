"""Plans: a quicker way through a run, in which witnesses stand for the checks that rarely change.

A witness comes where its owner is first read, and covers later checks too. If it cannot confirm
them, the run is checked in order instead, so a plan never changes an answer. The same goes
for a plan whose owners change on every call, until the run makes a new one.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject

from guardcache.core.frame cimport OPAQUE
from guardcache.core.lookup.stamps cimport skipping_is_on
from guardcache.core.lookup.steps cimport check_step, is_stale, step_for
from guardcache.core.lookup.terms cimport Check, Term, fetch
from guardcache.core.lookup.witness cimport OTHER, Witness, access_of, confirms, read_plainly

cdef enum:
    CHECKS_PER_RENEWAL = 12  # that take as long


@cython.final
cdef class Plan:
    def __dealloc__(self):
        PyMem_Free(self.steps)
        PyMem_Free(self.positions)


@cython.final
@cython.internal
cdef class Planner:
    cdef Scope* scope
    cdef list items  # (position, Check or Witness)
    cdef dict witnesses  # by owner and access
    cdef dict witness_of  # by term; None if no witness can read it

    cdef int add(self, Py_ssize_t position, Check check) except -1:
        cdef Witness witness = self.cover(position, check.term)
        if witness is not None and check.node.guard.is_stable:
            (<list>witness.guards[check.term]).append(check.node.guard)
        else:
            self.want(check.term)
            self.items.append((position, check))
        return 0

    cdef Witness cover(self, Py_ssize_t position, Term term):
        """Give witnesses to `term` and to what it is read from. Return its own, or None."""
        if term not in self.witness_of:
            self.witness_of[term] = None
            if term.left is not None:
                self.cover(position, term.left)
                self.want(term.left)
            if access_of(term) != OTHER and self.is_plain(term):
                self.witness_of[term] = self.assign(position, term)
        return self.witness_of[term]

    cdef bint is_plain(self, Term term) except -1:
        owner = <object>(self.scope.frame if term.left is None else fetch(term.left, self.scope))
        return read_plainly(term, owner, self.scope) is not OPAQUE

    cdef Witness assign(self, Py_ssize_t position, Term term):
        key = (term.left, <int>access_of(term))
        cdef Witness witness = self.witnesses.get(key)
        if witness is None:
            witness = self.witnesses[key] = Witness.__new__(Witness)
            witness.owner, witness.access = term.left, access_of(term)
            witness.guards, witness.wanted = {}, set()
            self.items.append((position, witness))
        witness.guards[term] = []
        return witness

    cdef int want(self, Term term) except -1:
        cdef Witness witness = self.witness_of[term]
        if witness is not None:
            witness.wanted.add(term)
        return 0


cdef Plan make_plan(tuple checks, Scope* scope):
    """A plan for checks that have just passed in `scope`, or None if it would skip nothing."""
    if not skipping_is_on():
        return None
    cdef Planner planner = Planner()
    planner.scope, planner.items, planner.witnesses, planner.witness_of = scope, [], {}, {}
    for position, check in enumerate(checks):
        planner.add(position, check)
    if not planner.witnesses:
        return None
    cdef Plan plan = Plan.__new__(Plan)
    plan.owned, plan.max_renewing = planner.items, len(checks) // CHECKS_PER_RENEWAL
    plan.steps = <Step*>PyMem_Calloc(len(plan.owned), sizeof(Step))
    plan.positions = <Py_ssize_t*>PyMem_Calloc(len(plan.owned), sizeof(Py_ssize_t))
    if plan.steps == NULL or plan.positions == NULL:
        raise MemoryError()
    for position, item in plan.owned:
        plan.positions[plan.length] = position
        if type(item) is Check:
            plan.steps[plan.length] = step_for(item)
        else:
            plan.steps[plan.length].guard = <PyObject*>item
        plan.length += 1
    return plan


cdef Py_ssize_t follow(Plan plan, Walk* walk) except -1:
    cdef Py_ssize_t i, changing = 0
    if plan.max_renewing < 0:
        return UNDECIDED
    for i in range(plan.length):
        if plan.steps[i].term == NULL:
            if not confirms(<Witness>plan.steps[i].guard, &walk.scope, &changing) or is_stale(walk):
                return UNDECIDED
        elif not check_step(&plan.steps[i], walk):
            return plan.positions[i]
    if changing > plan.max_renewing:
        plan.max_renewing = -1
    return ALL_PASSED
