"""The shape of a guard tree: a radix tree over checks.

A Run is a stretch of checks that all entries below it share. Where entries part, a Run has Forks.
A Fork holds the runs that start with guards of one family on one term, in a hash table.
Links downwards own; links upwards are borrowed.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc

from guardcache.core.capi cimport address_of
from guardcache.core.lookup.planner cimport has_paid_off, make_plan
from guardcache.core.lookup.steps cimport is_stale, step_for

cdef enum:
    BUCKETS_PER_RUN = 2  # at least. More would mean fewer collisions, but more cache misses
    FIRST_PLAN_INTERVAL = 2  # passes before a run gets its first plan
    MAX_PLAN_INTERVAL = 1 << 20
    PASSES_BEFORE_SPARE_PLAN = 4
    MAX_SPARE_PLANS = 128
    MAX_CHECKS_IN_SPARE_PLANS = 1 << 16


@cython.final
@cython.trashcan(True)
cdef class Entry:
    """A chain and what it guards."""

    def __dealloc__(self):
        PyMem_Free(self.input_registers)

    cdef int set_inputs(self, tuple terms) except -1:
        self.input_registers = <Py_ssize_t*>PyMem_Calloc(len(terms), sizeof(Py_ssize_t))
        if self.input_registers == NULL:
            raise MemoryError()
        self.inputs = terms
        for i, term in enumerate(terms):
            self.input_registers[i] = (<Term>term).register
            (<Term>term).input_uses += 1
        return 0


@cython.final
@cython.trashcan(True)
cdef class Run:
    def __cinit__(self):
        self.steps = self.inline_steps
        self.checks = ()

    def __dealloc__(self):
        if self.steps != &self.inline_steps[0]:
            PyMem_Free(self.steps)

    cdef int set_checks(self, tuple checks) except -1:
        cdef Step* steps = self.inline_steps
        cdef Check check
        cdef Py_ssize_t i
        if len(checks) * sizeof(Step) > sizeof(self.inline_steps):
            steps = <Step*>PyMem_Malloc(len(checks) * sizeof(Step))
            if steps == NULL:
                raise MemoryError()
        if self.steps != &self.inline_steps[0]:
            PyMem_Free(self.steps)
        for i, check in enumerate(checks):
            steps[i] = step_for(check)
        self.steps, self.length, self.checks, self.plan = steps, len(checks), checks, None
        gc_untrack_if_acyclic(checks)
        self.plan_interval, self.spare_plans = FIRST_PLAN_INTERVAL, None
        reads_deeper = any([(<Check>check).term.slot < 0 for check in checks])
        self.passes_before_plan = FIRST_PLAN_INTERVAL if reads_deeper else 0
        return 0

    cdef int switch_plan(self, PyObject** arguments) except -1:
        """Take up the spare plan for this call's subject, if there is one."""
        subject = other_subject(self.plan, arguments)
        if type(self.spare_plans.get(subject)) is Plan:
            spare = self.spare_plans.pop(subject)  # so that none is overwritten, and freed, later
            self.spare_plans[<size_t>self.plan.subject] = self.plan
            self.plan = spare
        return 0

    cdef int consider_plan(self, Walk* walk) except -1:
        """Count a pass that had no help from a plan, and after enough of them make a new one."""
        cdef Run kept = self  # making a plan can collect garbage, which can change the tree
        if prepare_spare_plan(self, walk) or is_stale(walk):
            return 0
        self.passes_before_plan -= 1
        if has_paid_off(self.plan):
            self.passes_before_plan, self.plan_interval = 0, FIRST_PLAN_INTERVAL
        if self.passes_before_plan == 0:
            self.passes_before_plan = self.plan_interval
            self.plan_interval = min(4 * self.plan_interval, MAX_PLAN_INTERVAL)
            plan = make_plan(self.checks, &walk.scope, self.plan)
            if not is_stale(walk):
                kept.plan = plan
        return 0

    cdef Run child(self, Check check):
        """The run after this one that starts with `check`, or None."""
        cdef Fork fork = None if self.forks is None else self.forks.get(fork_key(check))
        return None if fork is None else fork.runs.get(check)

    cdef Run attach(self, tuple checks, Py_ssize_t oldest):
        cdef Check first = checks[0]
        cdef Run run = Run.__new__(Run)
        run.set_checks(checks)
        run.oldest, run.depth = oldest, self.depth + self.length
        run.digest = first.node.guard.digest
        if self.forks is None:
            self.forks = {}
        key = fork_key(first)
        cdef Fork fork = self.forks.get(key)
        if fork is None:
            fork = Fork.__new__(Fork)
            fork.key, fork.term, fork.oldest, fork.owner = key, first.term, oldest, <PyObject*>self
            if self.forks:
                last = self.forks[next(reversed(self.forks))]
                fork.previous = <PyObject*>last
            self.forks[key] = fork
            link_to(fork)[0] = <PyObject*>fork
        fork.add(run)
        return run

    cdef int detach(self, Run child) except -1:
        cdef Fork fork = <Fork>child.fork
        fork.remove(child)
        if not fork.runs:
            link_to(fork)[0] = fork.following
            if fork.following != NULL:
                (<Fork>fork.following).previous = fork.previous
            del self.forks[fork.key]
            if not self.forks:
                self.forks = None
        return 0

    cdef int split(self, Py_ssize_t length) except -1:
        """Keep the first `length` checks, and move all else to a new run after this one."""
        cdef Run rest = Run.__new__(Run)
        checks = self.checks
        rest.take_over(self)
        self.set_checks(checks[:length])
        self.attach(checks[length:], self.oldest).take_over(rest)
        return 0

    cdef int absorb_only_child(self) except -1:
        cdef Run child = <Run>(<Fork>self.first_fork).only
        self.set_checks(self.checks + child.checks)
        self.take_over(child)
        return 0

    cdef int take_over(self, Run other) except -1:
        self.entry, self.forks, self.first_fork = other.entry, other.forks, other.first_fork
        other.entry, other.forks, other.first_fork = None, None, NULL
        for fork in (self.forks or {}).values():
            (<Fork>fork).owner = <PyObject*>self
        return 0


cdef inline PyObject** link_to(Fork fork) noexcept:
    if fork.previous == NULL:
        return &(<Run>fork.owner).first_fork
    return &(<Fork>fork.previous).following


cdef object fork_key(Check check):
    guard = check.node.guard
    return check if guard.family is None else (address_of(type(guard)), guard.family, check.term)


cdef size_t other_subject(Plan plan, PyObject** arguments) noexcept:
    """The address of what this call has in the place of the plan's subject; 0 if it is the same."""
    if plan is None or plan.subject == NULL or arguments == NULL:
        return 0
    cdef PyObject* subject = arguments[plan.subject_slot]
    return 0 if subject == plan.subject else <size_t>subject


cdef bint prepare_spare_plan(Run run, Walk* walk) except -1:
    """Give each of a few objects that take turns, such as two models, a plan of its own."""
    cdef size_t subject = other_subject(run.plan, walk.scope.arguments)
    if subject == 0:
        return False
    if run.spare_plans is None:
        run.spare_plans = {}
    cdef dict spares = run.spare_plans
    passes = spares.get(subject, 0)
    cdef Py_ssize_t room = min(<int>MAX_SPARE_PLANS, <int>MAX_CHECKS_IN_SPARE_PLANS // run.length)
    if type(passes) is not int or (passes == 0 and len(spares) >= room):
        run.passes_before_plan, run.spare_plans = 1, None  # the next plan leaves the subject out
        return False
    spares[subject] = passes + 1
    if passes + 1 >= <int>PASSES_BEFORE_SPARE_PLAN:
        plan = make_plan(run.checks, &walk.scope, None)
        if not is_stale(walk):
            spares[subject] = plan
    return True


@cython.final
@cython.trashcan(True)
cdef class Fork:
    def __cinit__(self):
        self.runs = {}

    def __dealloc__(self):
        PyMem_Free(self.buckets)

    cdef int add(self, Run run) except -1:
        run.fork = <PyObject*>self
        self.runs[run.checks[0]] = run
        if self.buckets == NULL or len(self.runs) * BUCKETS_PER_RUN > bucket_count(self):
            return self.rebuild()
        put_in_bucket(self, run)
        return 0

    cdef int remove(self, Run run) except -1:
        cdef Check first = run.checks[0]
        cdef PyObject** link
        del self.runs[first]
        if len(self.runs) < 2:
            return self.rebuild()
        link = &self.buckets[run.digest >> self.shift]
        while link[0] != <PyObject*>run:
            link = &(<Run>link[0]).next_in_bucket
        link[0] = run.next_in_bucket
        if self.sample is first.node.guard:
            self.sample = (<Check>self.newest().checks[0]).node.guard
        return 0

    cdef int rebuild(self) except -1:
        """Lay the runs out afresh: one alone needs no table."""
        cdef PyObject** buckets = NULL
        cdef int bits = (len(self.runs) * BUCKETS_PER_RUN).bit_length()
        if len(self.runs) > 1:
            buckets = <PyObject**>PyMem_Calloc(<size_t>1 << bits, sizeof(PyObject*))
            if buckets == NULL:
                raise MemoryError()
        PyMem_Free(self.buckets)
        self.buckets, self.shift, self.only = buckets, 8 * sizeof(size_t) - bits, NULL
        cdef Run run
        for run in self.runs.values():
            self.sample = (<Check>run.checks[0]).node.guard
            if buckets == NULL:
                self.only, run.next_in_bucket = <PyObject*>run, NULL
            else:
                put_in_bucket(self, run)
        return 0

    cdef Run newest(self):
        return self.runs[next(reversed(self.runs))]


cdef inline Py_ssize_t bucket_count(Fork fork) noexcept:
    return <Py_ssize_t>1 << (8 * sizeof(size_t) - fork.shift)


cdef inline void put_in_bucket(Fork fork, Run run) noexcept:
    cdef PyObject** bucket = &fork.buckets[run.digest >> fork.shift]
    run.next_in_bucket = bucket[0]
    bucket[0] = <PyObject*>run


cdef Run extend_path(Run root, tuple checks, Py_ssize_t serial):
    """The run at whose end `checks` have all passed, made if need be."""
    cdef Run run = root, child
    cdef Py_ssize_t done = 0
    if root.entry is None and root.forks is None:
        root.set_checks(checks)
    while True:
        while done < min(run.depth + run.length, len(checks)):
            if run.checks[done - run.depth] is not checks[done]:
                break
            done += 1
        if done < run.depth + run.length:
            run.split(done - run.depth)
        if done == len(checks):
            return run
        child = run.child(checks[done])
        if child is None:
            return run.attach(checks[done:], serial)
        run = child


cdef Run end_of_path(Run root, tuple checks):
    """The last run of an entry that is in the tree."""
    cdef Run run = root
    while run.depth + run.length < len(checks):
        run = run.child(checks[run.depth + run.length])
    return run


cdef int prune(Run run) except -1:
    """Tidy up after `run` lost its entry: drop it if it leads nowhere, and join what is left."""
    cdef Run parent
    if run.forks is None:
        if run.fork == NULL:
            return run.set_checks(())
        parent = <Run>(<Fork>run.fork).owner
        parent.detach(run)
        run = parent
    if run.entry is None and len(run.forks) == 1 and (<Fork>run.first_fork).only != NULL:
        run.absorb_only_child()
    return 0
