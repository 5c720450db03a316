# The search for the oldest entry whose checks all pass. It is inline, to be compiled into the hit
# path, and borrows everything: counting references would cost as much as the checks.

cimport cython
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX

from guardcache.core.capi cimport gc_prefetch
from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.guard cimport GuardBase
from guardcache.core.lookup.plans cimport ALL_PASSED, UNDECIDED, follow, passes_at_once
from guardcache.core.lookup.runs cimport Fork, Run
from guardcache.core.lookup.steps cimport Step, Walk, check_step, is_stale, step_passes_quickly
from guardcache.core.lookup.terms cimport fetch


cdef enum Verdict:
    RAISED = -1
    FAILED = 0
    PASSED = 1
    STALE = 2  # user code changed the tree, so the walk's pointers cannot be trusted


cdef inline void note_failure(Walk* walk, Py_ssize_t depth, PyObject* at, Py_ssize_t step) noexcept:
    if depth >= walk.failed_depth:
        walk.failed_depth, walk.failed_at, walk.failed_step = depth, at, step


cdef inline Py_ssize_t check_in_order(PyObject* run, Walk* walk) except -1:
    cdef Py_ssize_t i
    for i in range((<Run>run).length):
        if not check_step(&(<Run>run).steps[i], walk):
            return i
    if (<Run>run).passes_before_plan:
        (<Run>run).consider_plan(walk)
    return UNDECIDED if is_stale(walk) else ALL_PASSED


cdef inline bint check_run(PyObject* run, Walk* walk) except -1:
    cdef Py_ssize_t outcome = UNDECIDED
    if (<Run>run).plan is not None:
        if (<Run>run).spare_plans is not None:
            (<Run>run).switch_plan(walk.scope.arguments)
        outcome = follow((<Run>run).plan, walk)
    if outcome == UNDECIDED and not is_stale(walk):
        outcome = check_in_order(run, walk)
    if outcome >= 0 and not is_stale(walk):
        note_failure(walk, (<Run>run).depth + outcome, run, outcome)
    return outcome == ALL_PASSED


cdef inline PyObject* with_digest(PyObject* run, size_t digest) noexcept:
    while run != NULL and (<Run>run).digest != digest:
        run = (<Run>run).next_in_bucket
    return run


cdef inline PyObject* first_with_digest(PyObject* fork, size_t digest) noexcept:
    cdef PyObject* run = (<Fork>fork).buckets[digest >> (<Fork>fork).shift]
    if run != NULL:
        # Among many entries a run is rarely in the cache: ask for all its lines at once.
        gc_prefetch(&(<Run>run).inline_steps[0].guard)
        gc_prefetch(&(<Run>run).inline_steps[1].guard)
    return with_digest(run, digest)


cdef inline int choose(PyObject* fork, Walk* walk, PyObject** run) except -1:
    """Set `run` to the first of the fork's runs that could pass, if any."""
    cdef PyObject* sample = <PyObject*>(<Fork>fork).sample  # before user code can run
    cdef PyObject* value = fetch((<Fork>fork).term, &walk.scope)
    cdef size_t digest = 0
    if value != <PyObject*>MISSING and value != <PyObject*>OPAQUE:
        digest = (<GuardBase>sample).digest_of(<object>value)
    if not is_stale(walk):
        run[0] = first_with_digest(fork, digest)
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


cdef inline bint passes_quickly(PyObject* run, PyObject* frame, PyObject** arguments) except -1:
    """False also where the answer would take a fetch or user code."""
    if cython.unlikely((<Run>run).plan is not None):
        return passes_at_once((<Run>run).plan, frame, arguments)
    cdef Step* step = (<Run>run).steps
    cdef Step* end = step + (<Run>run).length
    while step != end:
        if cython.unlikely(step.slot < 0 or not step_passes_quickly(step, arguments[step.slot])):
            return False
        step += 1
    return True


cdef inline PyObject* quick_search(
    PyObject* run, PyObject* frame, PyObject** arguments
) except? NULL:
    """The answer of `search` in the commonest case, without its bookkeeping; otherwise NULL.

    The case is that the first path leads to the oldest entry, and that the checks on it need no
    user code and read only arguments or what the words of a plan stand for.
    """
    cdef Py_ssize_t oldest_other = PY_SSIZE_T_MAX  # no entry on another path is older
    cdef PyObject* fork
    cdef size_t digest
    while True:
        if not passes_quickly(run, frame, arguments):
            return NULL
        fork = (<Run>run).first_fork
        if (<Run>run).entry is not None:
            if fork != NULL:
                oldest_other = min(oldest_other, (<Fork>fork).oldest)
            return <PyObject*>(<Run>run).entry if (<Run>run).entry.serial <= oldest_other else NULL
        if fork == NULL:
            return NULL
        if (<Fork>fork).following != NULL:
            oldest_other = min(oldest_other, (<Fork>(<Fork>fork).following).oldest)
        run = (<Fork>fork).only
        if run == NULL:
            if (<Fork>fork).term.slot < 0 or not (<Fork>fork).sample.is_native:
                return NULL
            digest = (<Fork>fork).sample.digest_of(<object>arguments[(<Fork>fork).term.slot])
            run = first_with_digest(fork, digest)
            if run == NULL or with_digest((<Run>run).next_in_bucket, digest) != NULL:
                return NULL
