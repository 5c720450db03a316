# The search for the oldest entry whose checks all pass. It is inline, to be compiled into the hit
# path, and borrows everything: counting references would cost as much as the checks.

from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX

from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.guard cimport GuardBase, passes
from guardcache.core.runs cimport Fork, Run, Step
from guardcache.core.shortcut cimport surely_passes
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
        return passes(<GuardBase>step.guard, <object>value)
    return check_once(step[0], value, &walk.scope) and not is_stale(walk)


cdef inline bint check_run(PyObject* run, Walk* walk) except -1:
    cdef Py_ssize_t i
    for i in range((<Run>run).length):
        if not check_step(&(<Run>run).steps[i], walk):
            if not is_stale(walk):
                note_failure(walk, (<Run>run).depth + i, run, i)
            return False
    return True


cdef inline PyObject* with_digest(PyObject* run, size_t digest) noexcept:
    while run != NULL and (<Run>run).digest != digest:
        run = (<Run>run).next_in_bucket
    return run


cdef inline int choose(PyObject* fork, Walk* walk, PyObject** run) except -1:
    """Set `run` to the first of the fork's runs that could pass, if any."""
    cdef PyObject* sample = <PyObject*>(<Fork>fork).sample  # before user code can run
    cdef PyObject* value = fetch((<Fork>fork).term, &walk.scope)
    cdef size_t digest = 0
    if value != <PyObject*>MISSING and value != <PyObject*>OPAQUE:
        digest = (<GuardBase>sample).digest_of(<object>value)
    if not is_stale(walk):
        run[0] = with_digest((<Fork>fork).buckets[digest >> (<Fork>fork).shift], digest)
    return 0


cdef inline int descend(PyObject* fork, Walk* walk, PyObject** run) except -1:
    """Set `run` to the first candidate of this fork or a later one, if there is any."""
    cdef PyObject* owner
    while fork != NULL and (<Fork>fork).oldest < walk.serial:
        run[0] = (<Fork>fork).only
        if run[0] == NULL:
            choose(fork, walk, run)
        if run[0] != NULL or is_stale(walk):
            break
        owner = (<Fork>fork).owner
        note_failure(walk, (<Run>owner).depth + (<Run>owner).length, fork, -1)
        fork = (<Fork>fork).following
    return 0


cdef inline Verdict search(PyObject* run, Walk* walk) except RAISED:
    """Walk depth first, without a stack, past every branch that could hold an older entry."""
    cdef PyObject* following
    cdef PyObject* fork
    walk.entry, walk.serial = NULL, PY_SSIZE_T_MAX
    walk.failed_at, walk.failed_depth = NULL, 0
    while True:
        following = NULL
        if (<Run>run).oldest < walk.serial and check_run(run, walk):
            if (<Run>run).entry is not None and (<Run>run).entry.serial < walk.serial:
                walk.entry, walk.serial = <PyObject*>(<Run>run).entry, (<Run>run).entry.serial
            if (<Run>run).first_fork != NULL:
                descend((<Run>run).first_fork, walk, &following)
        while following == NULL:
            if is_stale(walk):
                return STALE
            fork = (<Run>run).fork
            if fork == NULL:
                return FAILED if walk.entry == NULL else PASSED
            following = with_digest((<Run>run).next_in_bucket, (<Run>run).digest)
            if following == NULL:
                run = (<Fork>fork).owner
                if (<Fork>fork).following != NULL:
                    descend((<Fork>fork).following, walk, &following)
        run = following


cdef inline PyObject* glance(PyObject* run, PyObject** arguments) except? NULL:
    """The answer of `search` in the commonest case, without its bookkeeping; otherwise NULL.

    It is for trees without registers, that is, with only native guards on arguments. The case is
    that the first path leads to the oldest entry.
    """
    cdef Py_ssize_t i, rival = PY_SSIZE_T_MAX  # no entry on another path is older
    cdef Step* steps
    cdef PyObject* value
    cdef PyObject* fork
    cdef size_t digest
    while True:
        steps = (<Run>run).steps
        for i in range((<Run>run).length):
            value = arguments[steps[i].slot]
            if not surely_passes(&steps[i].shortcut, value):
                if not (<GuardBase>steps[i].guard).test(<object>value):
                    return NULL
        fork = (<Run>run).first_fork
        if (<Run>run).entry is not None:
            if fork != NULL:
                rival = min(rival, (<Fork>fork).oldest)
            return <PyObject*>(<Run>run).entry if (<Run>run).entry.serial <= rival else NULL
        if fork == NULL:
            return NULL
        if (<Fork>fork).following != NULL:
            rival = min(rival, (<Fork>(<Fork>fork).following).oldest)
        run = (<Fork>fork).only
        if run == NULL:
            digest = (<Fork>fork).sample.digest_of(<object>arguments[(<Fork>fork).term.slot])
            run = with_digest((<Fork>fork).buckets[digest >> (<Fork>fork).shift], digest)
            if run == NULL or with_digest((<Run>run).next_in_bucket, digest) != NULL:
                return NULL
