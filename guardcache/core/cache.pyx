"""CodeCache: a guard tree with payloads, a limit and counters."""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX

from guardcache.core.arguments cimport require_int, wrong_type
from guardcache.core.dynamo cimport HiddenFromDynamo
from guardcache.core.exprs cimport LocalVarExprNode
from guardcache.core.capi cimport gc_is_finalizing
from guardcache.core.frame cimport as_frame
from guardcache.core.history.observers cimport observer_group_for
from guardcache.core.history.facts cimport dead_check, explain_miss, fingerprint_of
from guardcache.core.history.recorder cimport HIT, MISS
from guardcache.core.lookup.terms cimport Check
from guardcache.core.nodes cimport GuardNodeBase, require_chain

from heapq import heapify, heappop, heappush

from guardcache.core.guards.objects import PresenceGuard
from guardcache.core.history.journal import Journal, Owner
from guardcache.core.nodes import GuardNode
from guardcache.core.records import Stats

cdef enum:
    STALE_AGES = 32

cdef object PRESENCE = PresenceGuard()


@cython.final
cdef class CodeCache(Trie):
    """Payloads behind chains of guards. Past `max_entries`, the least recently used one goes.

    An entry is dropped when an object that its guards hold weakly dies. `name` is what
    explanations, profiles and log messages call the cache.
    """

    def __cinit__(self, max_entries=64, *, name="CodeCache"):
        self.limit = PY_SSIZE_T_MAX
        if max_entries is not None:
            self.limit = require_int("max_entries", max_entries)
        if self.limit < 1:
            raise ValueError(f"max_entries must be at least 1, or None, not {max_entries}")
        if not isinstance(name, str):
            raise wrong_type("name", "a str", name)
        self.ages, self.parts = [], []
        self.missed_threads, self.late_hit_threads = set(), set()
        self.journal = Journal(Owner.of_caller(str.__str__(name)))

    @property
    def max_entries(self):
        return None if self.limit == PY_SSIZE_T_MAX else self.limit

    def insert(self, chain, payload):
        """Store `payload` behind `chain`. An equal chain keeps its age and gets the new payload."""
        cdef Entry entry = Entry.__new__(Entry)
        entry.payload = payload
        self.store(chain, entry, None)

    def lookup(self, frame, default=None):
        """The payload of the oldest entry whose guards all pass, or else `default`."""
        cdef Entry entry = look_up(self, as_frame(frame), NULL, NULL)
        if entry is None:
            self.refuse_if_frozen("the cache")
        count_call(self, MISS if entry is None else HIT, 1)
        return default if entry is None else entry.payload

    cdef int refuse_if_frozen(self, str name) except -1:
        if not self.whole_or_self().freezes:
            return 0
        try:
            with HiddenFromDynamo():
                self.journal.act_on_frozen_miss(name)
        except BaseException:
            count_call(self, MISS, 1)
            if self.whole is not None:
                self.whole.missed_threads.add(this_thread())
            raise
        return 0

    cdef CodeCache whole_or_self(self):
        return self if self.whole is None else self.whole

    cdef Frame template(self):
        with cython.critical_section(self):
            return self.pool.template

    cdef int store(self, object chain, Entry entry, tuple inputs, list permit=None) except -1:
        """Given a `permit`, nothing is stored unless that still holds the cache's pool."""
        cdef Entry added
        cdef Frame template = self.template()
        cdef tuple nodes = require_chain("chain", chain)
        if inputs is not None:
            parameters = () if template is None else template.parameters
            arguments = tuple([LocalVarExprNode(name) for name in parameters])
            nodes += presence_checks(inputs, nodes, arguments)
            if inputs == arguments:
                inputs = None
        entry.nodes = nodes
        with cython.critical_section(self):
            if permit is not None and self.pool not in permit:
                return 0
            added = self.add(entry, inputs, True)
            if permit is not None and self.pool not in permit:  # a finalizer let a `clear` in
                self.remove(entry.serial)
                return 0
        if added is None:
            return self.record_death(entry, ())
        return self.record_entry(added, self.make_room(added))

    cdef list make_room(self, Entry added):
        """Evict entries down to the limit, and return them."""
        evicted = []
        if self.limit == PY_SSIZE_T_MAX:
            return evicted
        age = (added.last_used, added.serial)
        with cython.critical_section(self):
            heappush(self.ages, age)
            while len(self.entries) > self.limit and self.ages:
                if (entry := self.remove(self.least_recently_used())) is not None:
                    evicted.append(entry)
                    self.evictions += 1
            if len(self.ages) > 2 * len(self.entries) + STALE_AGES:
                self.ages = [((<Entry>e).last_used, (<Entry>e).serial) for e in self.entry_list()]
                heapify(self.ages)
        return evicted

    cdef Py_ssize_t least_recently_used(self) except -2:
        """Its serial, or -1. A hit only stamps its entry, so the heap catches up here."""
        cdef Entry entry
        while self.ages:
            last_used, serial = heappop(self.ages)
            entry = self.entries.get(serial)
            if entry is not None:
                if entry.last_used == last_used:
                    return serial
                heappush(self.ages, (entry.last_used, serial))
        return -1

    # Reporting to the journal and the profiles. It stops at exit, when their modules may be gone

    cdef ObserverGroup observer_group(self):
        cdef ObserverGroup group
        with cython.critical_section(self):
            group = self.last_group
        if group is None or group.profiles_version != profiles_version:
            group = observer_group_for(self)
            with cython.critical_section(self):
                self.last_group = group
        return group

    cdef tuple observers(self):
        return self.observer_group().observers if is_profiling() else ()

    cdef int record_miss(self, list checks, object value) except -1:
        cdef Check check
        if gc_is_finalizing():
            return 0
        with HiddenFromDynamo():
            check, found = explain_miss(checks, value, self.template())
            starts_call = self.whole is None or this_thread() not in self.whole.missed_threads
            guarded = None if check is None else str(check.node.expr)
            miss = self.journal.note_miss(found, guarded, starts_call)
            if is_profiling():
                self.observer_group().report_miss(miss, check, self.template(), starts_call)
        return 0

    cdef int record_entry(self, Entry added, list evicted) except -1:
        cdef Entry entry
        if gc_is_finalizing():
            return 0
        journal = self.journal
        fingerprint = fingerprint_of(added.checks)[0] if journal.expects_chain() else None
        miss = journal.note_entry(fingerprint)
        for entry in evicted:
            journal.note_eviction(*fingerprint_of(entry.checks), entry.hits, self.limit)
        if is_profiling():
            with cython.critical_section(self):
                size = len(self.entries)
            for each in self.observer_group().classes_of(added, self.template()):
                each.observer.added(each, miss, added.detail, len(evicted), size)
        return 0

    cdef int record_death(self, Entry entry, object dying) except -1:
        cdef GuardNodeBase node = dead_check(entry.nodes, dying)
        gc_count(&self.invalidations, 1)
        if node is not None and not gc_is_finalizing():
            self.journal.note_death(str(node.expr), node.origin, node.origin or node.made_at)
        with cython.critical_section(entry):
            classes = entry.classes
        for observer in self.observers():
            observer.died(classes or ())
        return 0

    cdef int record_break(self, object found) except -1:
        gc_count(&self.breaks, 1)
        self.journal.note_break(found)
        for observer in self.observers():
            observer.recorder.broke(found)
        return 0

    cdef object stats(self):
        with cython.critical_section(self):
            return Stats(
                *self.calls, len(self.entries), self.evictions, self.invalidations, self.graphs,
                self.breaks, self.compile_seconds,
            )

    cdef int restart(self, Frame template) except -1:
        """Drop the entries, because the function has new code."""
        cdef Py_ssize_t dropped = self.reset(template)
        gc_count(&self.invalidations, dropped)
        self.journal.note_emptied("changed code")
        for observer in self.observers():
            observer.recorder.emptied(dropped)
        return 0


cdef tuple presence_checks(tuple inputs, tuple nodes, tuple arguments):
    """Nodes for the inputs that no node yet shows to exist, so that a hit always has them."""
    present = set(arguments)
    for node in nodes:
        if not (<GuardNodeBase>node).guard.passes_when_missing:
            present.add((<GuardNodeBase>node).expr)
    missing = [expr for expr in dict.fromkeys(inputs) if expr not in present]
    return tuple([GuardNode(PRESENCE, [expr]) for expr in missing])
