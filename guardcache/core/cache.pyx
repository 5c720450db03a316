"""CodeCache: a guard tree with payloads, a limit and counters."""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX

from guardcache.core.arguments cimport require_int, require_items, wrong_type
from guardcache.core.capi cimport PySequence_Fast_ITEMS
from guardcache.core.dynamo cimport HiddenFromDynamo
from guardcache.core.exprs cimport ExprNodeBase, LocalVarExprNode
from guardcache.core.finalizing cimport gc_is_finalizing
from guardcache.core.frame cimport as_frame
from guardcache.core.guard cimport identity_of
from guardcache.core.history.audience cimport audience_for, describe_chain
from guardcache.core.history.facts cimport dead_check, explain_miss, fingerprint_of
from guardcache.core.history.recorder cimport HIT, MISS
from guardcache.core.lookup.terms cimport Check
from guardcache.core.nodes cimport GuardNodeBase, require_chain

import weakref
from heapq import heapify, heappop, heappush

from guardcache._errors import CacheMissError
from guardcache.core.guards.objects import PresenceGuard
from guardcache.core.history.journal import Journal, Owner
from guardcache.core.nodes import GuardNode
from guardcache.core.records import Break, EntryReport, Stats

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
        self.missed_threads, self.overtaken_threads = set(), set()
        self._journal = Journal(Owner.of_caller(str.__str__(name)))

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
        if (self if self._whole is None else self._whole).freezes:
            count_call(self, MISS, 1)
            self._note_compiling()
            latest = list(self._journal.misses.copy())[-1:] or ["it was just cleared"]
            raise CacheMissError(f"{name} is frozen, and no entry matches: {latest[0]}")
        return 0

    def _belong_to(self, str kind not None, str name not None, code=None):
        """Say whose cache this is, before it is used."""
        self._journal.owner = Owner.of_code(kind, name, code)
        return self

    def _new_part(self, str place not None, key):
        """The cache for a part of this one's function. Profiles know the part again by `key`."""
        cdef CodeCache part = CodeCache(self.max_entries)
        part._whole, part._part_key = self, (place, key)
        part._journal = Journal(self._journal.owner, self._journal, place)
        added = [weakref.ref(part)]
        with cython.critical_section(self):
            self.parts = [ref for ref in self.parts if ref() is not None] + added
        return part

    def _live_parts(self):
        with cython.critical_section(self):
            refs = self.parts
        return [part for ref in refs if (part := ref()) is not None]

    cdef Frame template(self):
        with cython.critical_section(self):
            return self.pool.template

    def _note_compiling(self):
        """If this is a part, the call that is running is no hit for the whole."""
        if self._whole is not None:
            self._whole.missed_threads.add(this_thread())

    def _freeze(self, Py_ssize_t amount):
        gc_count(&self.freezes, amount)

    def _peek(self, frame, default=None):
        """Like `lookup`, but it neither counts nor records a miss."""
        cdef Frame scope = as_frame(frame)
        cdef Frame template = self.template()
        cdef Entry entry
        arguments = scope._arguments
        if arguments and is_call_of(scope, template):
            entry = self.find(template, PySequence_Fast_ITEMS(arguments), NULL, False)
        else:
            entry = self.find(scope, NULL, NULL, False)
        return default if entry is None else entry.payload

    def _retract_miss(self):
        """Another thread has made the entry that this one missed, so the call counts as a hit."""
        self._journal.retract_miss()
        for lane in self.lanes():
            lane.retracted()
        self.overtaken_threads.add(this_thread())

    def _ticket(self, Frame frame not None):
        """What `_add` takes to refuse an entry for `frame` that a `clear` or new code outdates."""
        with cython.critical_section(self):
            return self.pool if is_call_of(frame, self.pool.template) else False

    def _add(self, chain, payload, *, inputs=None, bint fallback=False, detail=None, ticket=None):
        """Store an entry for a dispatcher, which on a hit calls `payload(*inputs)`.

        Without `inputs` it passes the bound arguments. For a `fallback` it calls the original.
        """
        cdef Entry entry = Entry.__new__(Entry)
        entry.payload, entry.is_fallback, entry.detail = payload, fallback, detail
        exprs = None if inputs is None else require_items("inputs", inputs, ExprNodeBase)
        self.store(chain, entry, exprs, ticket)

    cdef int store(self, object chain, Entry entry, tuple inputs, object ticket=None) except -1:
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
            if ticket is not None and ticket is not self.pool:
                return 0
            added = self.add(entry, inputs, True)
            if ticket is not None and ticket is not self.pool:  # a finalizer let a `clear` in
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

    # Telling the journal and the running profiles, for as long as their modules are sure to work

    cdef Audience audience(self):
        cdef Audience audience
        with cython.critical_section(self):
            audience = self.last_audience
        if audience is None or audience.era != era:
            audience = audience_for(self)
            with cython.critical_section(self):
                self.last_audience = audience
        return audience

    cdef tuple lanes(self):
        return self.audience().lanes if is_profiling() else ()

    def _leave_profiles(self):
        """Let go of what profiles have attached. Those that still run attach it again."""
        cdef Entry entry
        with cython.critical_section(self):
            self.last_audience = None
        for entry in self.entry_list():
            with cython.critical_section(entry):
                entry.era, entry.classes = 0, None
        for part in self._live_parts():
            part._leave_profiles()

    def _describe(self, chain):
        """What a profile would be told of an entry with this chain."""
        cdef GuardNodeBase node
        cdef Check check
        checks = []
        for node in require_chain("chain", chain):
            with cython.critical_section(self):
                known = self.pool.checks
            check = known.get((identity_of(node.guard), node.expr))
            if check is None:
                check = Check()
                check.node = node
            checks.append(check)
        return describe_chain(tuple(checks), self.template())

    def _describe_entries(self, Py_ssize_t limit):
        """The same of the entries that were used last, oldest first, and if each is a fallback."""
        cdef Entry entry
        ages = sorted([(entry.last_used, entry.serial, entry) for entry in self.entry_list()])
        return [
            (*describe_chain(entry.checks, self.template()), entry.is_fallback)
            for _, _, entry in ages[-limit:]
        ]

    cdef int record_miss(self, list checks, object value) except -1:
        cdef Check check
        if gc_is_finalizing():
            return 0
        with HiddenFromDynamo():
            check, found = explain_miss(checks, value, self.template())
            starts_call = self._whole is None or this_thread() not in self._whole.missed_threads
            guarded = None if check is None else str(check.node.expr)
            miss = self._journal.note_miss(found, guarded, starts_call)
            if is_profiling():
                self.audience().tell_of_miss(miss, check, self.template(), starts_call)
        return 0

    cdef int record_entry(self, Entry added, list evicted) except -1:
        cdef Entry entry
        if gc_is_finalizing():
            return 0
        journal = self._journal
        fingerprint = fingerprint_of(added.checks)[0] if journal.expects_chain() else None
        miss = journal.note_entry(fingerprint)
        for entry in evicted:
            journal.note_eviction(*fingerprint_of(entry.checks), entry.hits, self.limit)
        if is_profiling():
            with cython.critical_section(self):
                size = len(self.entries)
            for each in self.audience().classes_of(added, self.template()):
                each.lane.added(each, miss, added.detail, len(evicted), size)
        return 0

    cdef int record_death(self, Entry entry, object dying) except -1:
        cdef GuardNodeBase node = dead_check(entry.nodes, dying)
        gc_count(&self.invalidations, 1)
        if node is not None and not gc_is_finalizing():
            self._journal.note_death(str(node.expr), node.origin, node.origin or node.made_at)
        with cython.critical_section(entry):
            classes = entry.classes
        for lane in self.lanes():
            lane.died(classes or ())
        return 0

    def _record_compile(self, double seconds, Py_ssize_t graphs=0):
        with cython.critical_section(self):
            self.compile_seconds += seconds
            self.graphs += graphs
        for lane in self.lanes():
            lane.recorder.compiled(seconds, graphs)

    def _record_break(self, file, line, reason):
        found = Break(file, line, reason)
        gc_count(&self.breaks, 1)
        self._journal.note_break(found)
        for lane in self.lanes():
            lane.recorder.broke(found)

    # Being looked at, and starting afresh

    def _counters(self):
        with cython.critical_section(self):
            return Stats(
                *self.calls, len(self.entries), self.evictions, self.invalidations, self.graphs,
                self.breaks, self.compile_seconds,
            )

    def _history(self):
        """The recent breaks and misses, oldest first."""
        return tuple(self._journal.breaks.copy()), tuple(self._journal.misses.copy())

    def _entries(self):
        cdef Entry entry
        reports = []
        for entry in self.entry_list():
            guards = tuple([str(node) for node in entry.nodes])
            sir = None if entry.detail is None else str(entry.detail)
            place = self._journal.place
            reports.append(EntryReport(guards, entry.hits, entry.is_fallback, sir, place))
        for part in self._live_parts():
            reports += part._entries()
        return tuple(reports)

    def _details(self):
        """The nodes and the detail of each entry, oldest first."""
        cdef Entry entry
        return [(entry.nodes, entry.detail) for entry in self.entry_list()]

    def _clear(self):
        with cython.critical_section(self):
            self.calls = [0, 0, 0]
            self.evictions = self.invalidations = self.graphs = self.breaks = 0
            self.compile_seconds = 0
            self._generation += 1
            self.parts, self.has_run_out_of_laps = [], False
            self.reset(self.pool.template)
        self._journal.clear()
        for lane in self.lanes():
            lane.recorder.emptied(0)

    cdef int restart(self, Frame template) except -1:
        """Drop the entries, because the function has new code."""
        cdef Py_ssize_t dropped = self.reset(template)
        gc_count(&self.invalidations, dropped)
        self._journal.note_emptied("changed code")
        for lane in self.lanes():
            lane.recorder.emptied(dropped)
        return 0


cdef bint is_call_of(Frame frame, Frame template) noexcept:
    if template is None:
        return False
    return frame._function is template._function and frame._code is template._code


cdef tuple presence_checks(tuple inputs, tuple nodes, tuple arguments):
    """Nodes for the inputs that no node yet shows to exist, so that a hit always has them."""
    present = set(arguments)
    for node in nodes:
        if not (<GuardNodeBase>node).guard.passes_when_missing:
            present.add((<GuardNodeBase>node).expr)
    missing = [expr for expr in dict.fromkeys(inputs) if expr not in present]
    return tuple([GuardNode(PRESENCE, [expr]) for expr in missing])
