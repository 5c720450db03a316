# The search for the oldest entry whose checks all pass. It is inline, to be compiled into the hit
# path, and borrows everything: counting references would cost as much as the checks.

from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX

from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.guard cimport GuardBase, passes
from guardcache.core.runs cimport Fork, Run, Step
from guardcache.core.terms cimport Registers, Scope, Term, fetch, keep


cdef enum Verdict:
    RAISED = -1
    FAILED = 0
    PASSED = 1
    STALE = 2  # user code changed the tree, so the walk's pointers cannot be trusted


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


cdef inline void note_failure(Walk* walk, Py_ssize_t depth, PyObject* at, Py_ssize_t step) noexcept:
    if depth >= walk.failed_depth:
        walk.failed_depth, walk.failed_at, walk.failed_step = depth, at, step


cdef inline bint check_once(Step step, PyObject* value, Scope* scope) except -1:
    cdef PyObject* verdict = (<Registers>scope.registers).values[step.verdict]
    if verdict == NULL:
        verdict = keep(scope, step.verdict, passes(<GuardBase>step.guard, <object>value))
    return <object>verdict is True


cdef inline bint check_step(Step step, Scope* scope) except -1:
    if step.slot >= 0 and step.verdict < 0:
        return (<GuardBase>step.guard).test(<object>scope.arguments[step.slot])
    cdef PyObject* value = fetch(<Term>step.term, scope)
    if step.verdict < 0:
        return passes(<GuardBase>step.guard, <object>value)
    return check_once(step, value, scope)


cdef inline Verdict check_run(PyObject* run, Walk* walk) except RAISED:
    cdef Py_ssize_t i
    cdef bint passed
    for i in range((<Run>run).length):
        passed = check_step((<Run>run).steps[i], &walk.scope)
        if is_stale(walk):
            return STALE
        if not passed:
            note_failure(walk, (<Run>run).depth + i, run, i)
            return FAILED
    return PASSED


cdef inline PyObject* with_digest(PyObject* run, size_t digest) noexcept:
    while run != NULL and (<Run>run).digest != digest:
        run = (<Run>run).next_in_bucket
    return run


cdef inline int choose(PyObject* fork, Walk* walk, PyObject** run) except -1:
    """Set `run` to the first of the fork's runs that could pass, if any."""
    cdef GuardBase sample = (<Fork>fork).sample  # owned, because user code may replace it
    cdef PyObject* value = fetch((<Fork>fork).term, &walk.scope)
    cdef size_t digest = 0
    if value != <PyObject*>MISSING and value != <PyObject*>OPAQUE:
        digest = sample.digest_of(<object>value)
    if not is_stale(walk):
        run[0] = with_digest((<Fork>fork).buckets[digest >> (<Fork>fork).shift], digest)
    return 0


cdef inline int descend(PyObject* owner, Py_ssize_t position, Walk* walk, PyObject** run) except -1:
    """Set `run` to the first candidate in the owner's forks from `position` on, or to NULL."""
    cdef PyObject* fork
    run[0] = NULL
    if (<Run>owner).forks is None:
        return 0
    while position < PyList_GET_SIZE((<Run>owner).forks):
        fork = PyList_GET_ITEM((<Run>owner).forks, position)
        if (<Fork>fork).oldest >= walk.serial:
            break
        run[0] = (<Fork>fork).only
        if run[0] == NULL:
            choose(fork, walk, run)
        if run[0] != NULL or is_stale(walk):
            break
        note_failure(walk, (<Run>owner).depth + (<Run>owner).length, fork, -1)
        position += 1
    return 0


cdef inline Verdict search(PyObject* root, Walk* walk) except RAISED:
    """Walk depth first, without a stack, past every branch that could hold an older entry."""
    cdef PyObject* run = root
    cdef PyObject* following
    cdef PyObject* fork
    cdef Verdict verdict = PASSED
    walk.entry, walk.serial = NULL, PY_SSIZE_T_MAX
    walk.failed_at, walk.failed_depth = NULL, 0
    while True:
        following = NULL
        if verdict == PASSED:
            if (<Run>run).entry is not None and (<Run>run).entry.serial < walk.serial:
                walk.entry, walk.serial = <PyObject*>(<Run>run).entry, (<Run>run).entry.serial
            descend(run, 0, walk, &following)
        while following == NULL:
            if is_stale(walk):
                return STALE
            if run == root:
                return FAILED if walk.entry == NULL else PASSED
            fork = (<Run>run).fork
            following = with_digest((<Run>run).next_in_bucket, (<Run>run).digest)
            if following == NULL:
                run = (<Fork>fork).owner
                descend(run, (<Fork>fork).position + 1, walk, &following)
        run = following
        verdict = check_run(run, walk) if (<Run>run).oldest < walk.serial else FAILED
