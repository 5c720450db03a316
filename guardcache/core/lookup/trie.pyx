"""The entries of a GuardTree or a CodeCache: adding, finding and removing them safely.

Changing the tree runs no user code, so under the lock (the GIL, or a critical section) it is
atomic. A lookup does run user code, and so can see the tree change. It then stops walking and
scans the entries one by one instead, which defines the right answer anyway.

CPython suspends a critical section whenever its thread waits, as for the lock on classes. So on a
free-threaded build a change also sets a flag, which makes lookups scan and other changes wait.
"""

cimport cython
from cpython.dict cimport PyDict_Values
from cpython.exc cimport PyErr_Clear, PyErr_ExceptionMatches
from cpython.tuple cimport PyTuple_GET_ITEM

from guardcache.core.capi cimport (
    GC_FREE_THREADED,
    address_of,
    gc_is_finalizing,
    gc_pause_collector,
    gc_resume_collector,
)
from guardcache.core.exprs cimport evaluate
from guardcache.core.frame cimport MISSING
from guardcache.core.guard cimport passes
from guardcache.core.lookup.plans cimport Plan, Segment
from guardcache.core.lookup.runs cimport (
    Fork,
    end_of_path,
    extend_path,
    gc_untrack_if_acyclic,
    prune,
)
from guardcache.core.lookup.steps cimport Walk, is_stale
from guardcache.core.lookup.terms cimport Check, Scope, Term, fetch
from guardcache.core.lookup.walk cimport FAILED, PASSED, RAISED, STALE, Verdict, search
from guardcache.core.nodes cimport GuardNodeBase
from guardcache.core.ref cimport Ref
from guardcache.core.values cimport as_tuple, push, reserve

import weakref
from functools import partial
from itertools import islice
from time import sleep

cdef enum:
    MAX_CANDIDATES = 8  # for being the entry that a miss is compared with

# A call through this type leaves an exception pending, which spares the hit path a `try`.
ctypedef Verdict (*UncheckedSearch)(PyObject*, Walk*) noexcept


@cython.final
@cython.trashcan(True)
cdef class Epoch:
    """The time between two changes. A lookup holds it, and so all that is removed from then on."""


@cython.trashcan(True)
cdef class Trie:
    def __cinit__(self, *args, **kwargs):
        self.root, self.epoch, self.pool = Run.__new__(Run), Epoch.__new__(Epoch), Pool()
        self.registers = Registers(0)
        self.entries = {}
        # One that a finalizer made would still lead here while the collector takes us apart.
        self.weak_self = weakref.ref(self)

    cdef Entry find(self, Frame frame, PyObject** arguments, Values* inputs, bint explains):
        """The oldest entry that passes, or None.

        A dispatcher passes its function's frame and the bound `arguments`, and gets the entry's
        `inputs` filled in. Otherwise both are NULL. With `explains`, a miss is recorded.
        """
        cdef Walk walk
        cdef Verdict verdict = STALE
        cdef Registers registers
        cdef Epoch epoch
        with cython.critical_section(self):
            if not (GC_FREE_THREADED and self.is_changing) and (
                self.pool.template is None if arguments == NULL else self.pool.template is frame
            ):
                epoch, registers = self.epoch, borrow_registers(self)
                walk.scope.frame, walk.scope.arguments = <PyObject*>frame, arguments
                walk.scope.registers = <PyObject*>registers
                walk.has_changed = &epoch.has_ended
                try:
                    verdict = (<UncheckedSearch>search)(<PyObject*>self.root, &walk)
                    if verdict == PASSED:
                        if inputs != NULL and (<Entry>walk.entry).inputs is not None:
                            fetch_inputs(<Entry>walk.entry, &walk.scope, inputs)
                        note_use(self, <Entry>walk.entry)
                        return <Entry>walk.entry
                    if verdict == FAILED:
                        return reject(self, &walk) if explains else None
                    if verdict == RAISED:
                        clear_if_older_may_pass(self)
                finally:
                    if registers.filled_count:
                        registers.clear()
                    registers.is_busy = False
        if arguments != NULL:
            frame = frame.with_arguments(as_tuple(arguments, len(frame.parameters)))
        return scan(self, frame, inputs, explains)

    cdef Entry add(self, Entry entry, tuple inputs, bint replace):
        """Add an entry that has its nodes, and return the one that now stands for its chain.

        If there is an equal chain it stays, or with `replace` hands its age to the new entry.
        If one of the chain's objects is dead nothing is added, and the result is None.
        """
        cdef list referents = [
            (<Ref>ref).get() for node in entry.nodes for ref in (<GuardNodeBase>node).guard.refs
        ]
        cdef Epoch ended
        cdef bint collects
        with cython.critical_section(self):
            wait_for_other_change(self)
            entry.serial = self.next_serial
            self.next_serial += 1
            if any([referent is MISSING for referent in referents]):
                return None
            collects = begin_change(self)
            try:
                ended = advance(self)
                entry = link(self, entry, inputs, replace, ended)
                if entry.watchers is None:
                    watch(self, entry, referents)
            finally:
                end_change(self, collects)
        return entry

    cdef Entry remove(self, Py_ssize_t serial):
        """The entry that was removed, or None."""
        cdef Epoch ended
        cdef Entry entry
        cdef Run run
        cdef bint collects
        with cython.critical_section(self):
            wait_for_other_change(self)
            entry = self.entries.pop(serial, None)
            if entry is None:
                return None
            collects = begin_change(self)
            try:
                ended = advance(self)
                run = end_of_path(self.root, entry.checks)
                run.entry = None
                prune(run)
                retire(self, entry, ended)
            finally:
                end_change(self, collects)
        return entry

    cdef Py_ssize_t reset(self, Frame template) except -1:
        """Drop all entries, and return how many. From now on `template` gives the slots."""
        cdef Run root = Run.__new__(Run)
        cdef Pool pool = Pool(template)
        cdef dict entries = {}
        cdef list garbage = [None, None, None]
        cdef Epoch ended
        with cython.critical_section(self):
            wait_for_other_change(self)
            ended = advance(self)
            garbage[0], garbage[1], garbage[2] = self.root, self.pool, self.entries
            ended.garbage = garbage
            self.root, self.pool, self.entries = root, pool, entries
        return len(garbage[2])

    cdef list entry_list(self):
        with cython.critical_section(self):
            return PyDict_Values(self.entries)

    cdef int record_miss(self, list checks, object value) except -1:
        """Told on a miss which checks of the nearest entries `value` failed, newest first."""
        return 0

    cdef int record_death(self, Entry entry, object dying) except -1:
        """Told that an entry is gone because objects died, among them those at `dying`."""
        return 0


cdef int watch(Trie trie, Entry entry, list referents) except -1:
    if referents:
        on_death = partial(invalidate, trie.weak_self, entry.serial)
        entry.watchers = {address_of(each): weakref.ref(each, on_death) for each in referents}
    return 0


def invalidate(trie_ref, Py_ssize_t serial, dead_ref):
    cdef Trie trie = trie_ref()
    cdef Entry entry
    if trie is None or gc_is_finalizing():
        return
    with cython.critical_section(trie):
        entry = trie.entries.get(serial)
        watchers = None if entry is None else entry.watchers
    if watchers and (entry := trie.remove(serial)) is not None:
        # From 3.15 on, the collector clears the guards' own references only after this callback.
        trie.record_death(entry, {at for at, watcher in watchers.items() if watcher() is None})


cdef int wait_for_other_change(Trie trie) except -1:
    while GC_FREE_THREADED and trie.is_changing:
        if gc_is_finalizing():
            raise RuntimeError("a daemon thread was changing this cache when it was stopped")
        sleep(0)  # which suspends our own critical section
    return 0


cdef inline bint begin_change(Trie trie) noexcept:
    trie.is_changing = True
    return gc_pause_collector()


cdef inline void end_change(Trie trie, bint collects) noexcept:
    trie.is_changing = False
    gc_resume_collector(collects)


cdef Epoch advance(Trie trie):
    """End the epoch. The caller holds it until the tree is whole, as freeing runs user code."""
    cdef Epoch following = Epoch.__new__(Epoch)
    cdef Epoch ended = trie.epoch
    ended.has_ended = True
    trie.epoch = ended.following = following
    return ended


cdef Entry link(Trie trie, Entry entry, tuple inputs, bint replace, Epoch ended):
    entry.checks = tuple([trie.pool.acquire_check(node) for node in entry.nodes])
    gc_untrack_if_acyclic(entry.nodes)
    gc_untrack_if_acyclic(entry.checks)
    if inputs is not None:
        entry.set_inputs(tuple([trie.pool.acquire_term(expr) for expr in inputs]))
    cdef Run run = extend_path(trie.root, entry.checks, entry.serial)
    if run.entry is not None:
        if not replace:
            retire(trie, entry, ended)
            return run.entry
        entry.serial = run.entry.serial
        retire(trie, run.entry, ended)
    trie.clock += 1
    entry.last_used = trie.clock
    run.entry = trie.entries[entry.serial] = entry
    return entry


cdef int retire(Trie trie, Entry entry, Epoch ended) except -1:
    ended.garbage, entry.watchers = entry, None
    for check in entry.checks:
        trie.pool.release_check(check)
    for term in entry.inputs or ():
        (<Term>term).input_uses -= 1
        trie.pool.release_term(term)
    return 0


cdef inline Registers borrow_registers(Trie trie):
    cdef Registers registers = trie.registers
    if registers.is_busy or registers.capacity < trie.pool.register_count:
        registers = trie.registers = Registers(trie.pool.register_count * 2)
    registers.is_busy = True
    return registers


cdef inline int fetch_inputs(Entry entry, Scope* scope, Values* inputs) except -1:
    cdef PyObject** known = (<Registers>scope.registers).values
    cdef Py_ssize_t i, register
    reserve(inputs, len(entry.inputs))
    for i in range(len(entry.inputs)):
        register = entry.input_registers[i]
        if register >= 0 and known[register] != NULL:
            push(inputs, known[register])
        else:
            push(inputs, fetch(<Term>PyTuple_GET_ITEM(entry.inputs, i), scope))
    return 0


cdef Entry reject(Trie trie, Walk* walk):
    cdef list checks
    cdef bint collects
    if walk.failed_at == NULL or gc_is_finalizing():
        trie.record_miss([], None)
        return None
    collects = gc_pause_collector()  # a finalizer could change the fork
    try:
        if walk.failed_step < 0:
            checks = list(islice(reversed((<Fork>walk.failed_at).runs), MAX_CANDIDATES))
        else:
            checks = [(<Run>walk.failed_at).checks[walk.failed_step]]
    finally:
        gc_resume_collector(collects)
    if is_stale(walk):  # the checks may be newer than the registers
        trie.record_miss([], None)
        return None
    trie.record_miss(checks, <object>fetch((<Check>checks[0]).term, &walk.scope))
    return None


cdef int clear_if_older_may_pass(Trie trie) except -1:
    """Clear the pending exception if an older entry might pass before its guard is reached."""
    if len(trie.entries) < 2 or not PyErr_ExceptionMatches(Exception):
        return -1
    PyErr_Clear()
    return 0


cdef Entry scan(Trie trie, Frame frame, Values* inputs, bint explains):
    cdef dict known = {}, verdicts = {}
    cdef Entry entry
    cdef Check check, nearest = None
    cdef Py_ssize_t depth, nearest_depth = 0
    for entry in trie.entry_list():
        for depth, check in enumerate(entry.checks):
            if check not in verdicts:
                verdicts[check] = passes(check.node.guard, evaluate(check.node.expr, frame, known))
            if not verdicts[check]:
                if depth >= nearest_depth:
                    nearest, nearest_depth = check, depth
                break
        else:
            if inputs != NULL and entry.inputs is not None:
                reserve(inputs, len(entry.inputs))
                for term in entry.inputs:
                    value = evaluate((<Term>term).expr, frame, known)
                    push(inputs, <PyObject*>value)
            with cython.critical_section(trie):
                note_use(trie, entry)
            return entry
    if explains and nearest is None:
        trie.record_miss([], None)
    elif explains:
        trie.record_miss([nearest], known[nearest.node.expr])
    return None


def first_plan(Trie trie not None):
    """Of the plan for the checks that all entries share: those it runs, and where it reads."""
    cdef Plan plan = trie.root.plan
    if plan is None:
        return None
    cdef list segments = [each for each in plan.owned if type(each) is Segment]
    return [(<Check>each).node for each in plan.owned if type(each) is Check], [
        <size_t>(<Segment>each).words.items[i].at
        for each in segments
        for i in range((<Segment>each).words.count)
    ]
