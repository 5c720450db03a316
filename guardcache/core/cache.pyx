"""CodeCache: a guard tree with payloads, a limit and counters."""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX

from guardcache.core.arguments cimport require_int, require_items
from guardcache.core.capi cimport PySequence_Fast_ITEMS, gc_count
from guardcache.core.exprs cimport ExprNodeBase, LocalVarExprNode
from guardcache.core.frame cimport Frame, as_frame
from guardcache.core.guard cimport explain_failure
from guardcache.core.lookup.runs cimport Entry
from guardcache.core.nodes cimport GuardNodeBase, require_chain

import weakref
from collections import deque
from heapq import heapify, heappop, heappush
from threading import get_ident

from guardcache._errors import CacheMissError
from guardcache.core.guards.objects import PresenceGuard
from guardcache.core.nodes import GuardNode
from guardcache.core.records import Break, EntryReport, Miss, Stats

cdef enum:
    RECENT_MISSES = 32
    RECENT_BREAKS = 256

cdef object PRESENCE = PresenceGuard()


@cython.final
cdef class CodeCache(Trie):
    """Payloads behind chains of guards. Past `max_entries`, the least recently used one goes.

    An entry is dropped when an object that its guards hold weakly dies.
    """

    def __cinit__(self, max_entries=64):
        self.limit = PY_SSIZE_T_MAX
        if max_entries is not None:
            self.limit = require_int("max_entries", max_entries)
        if self.limit < 1:
            raise ValueError(f"max_entries must be at least 1, or None, not {max_entries}")
        self.ages, self.parts, self.compiling_threads = [], [], set()
        self.recent_misses = deque(maxlen=RECENT_MISSES)
        self.recent_breaks = deque(maxlen=RECENT_BREAKS)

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
        cdef Entry entry = self.find(as_frame(frame), NULL, NULL, True)
        if entry is None:
            self.refuse_if_frozen("the cache")
        gc_count(&self.misses if entry is None else &self.hits, 1)
        return default if entry is None else entry.payload

    cdef int refuse_if_frozen(self, str name) except -1:
        if (self if self.whole is None else self.whole).freezes:
            gc_count(&self.misses, 1)
            self._note_compiling()
            latest = list(self.recent_misses.copy())[-1:] or ["it was just cleared"]
            raise CacheMissError(f"{name} is frozen, and no entry matches: {latest[0]}")
        return 0

    def _new_part(self, str place not None):
        """The cache for a part of this one's function, which reports its misses here."""
        cdef CodeCache part = CodeCache(self.max_entries)
        part.whole, part.place, part.recent_misses = self, place, self.recent_misses
        self.parts = [ref for ref in self.parts if ref() is not None] + [weakref.ref(part)]
        return part

    def _note_compiling(self):
        """If this is a part, the call that is running is no hit for the whole."""
        if self.whole is not None:
            self.whole.compiling_threads.add(get_ident())

    def _freeze(self, Py_ssize_t amount):
        gc_count(&self.freezes, amount)

    def _peek(self, frame, default=None):
        """Like `lookup`, but it neither counts nor records a miss."""
        cdef Frame scope = as_frame(frame)
        cdef Frame template = self.pool.template
        cdef Entry entry
        arguments = scope._arguments
        if arguments and is_call_of(scope, template):
            entry = self.find(template, PySequence_Fast_ITEMS(arguments), NULL, False)
        else:
            entry = self.find(scope, NULL, NULL, False)
        return default if entry is None else entry.payload

    def _recount(self, Py_ssize_t hits=0, Py_ssize_t misses=0, Py_ssize_t fallbacks=0):
        """Correct the counters, where a handler knows better than the dispatcher."""
        gc_count(&self.hits, hits)
        gc_count(&self.misses, misses)
        gc_count(&self.fallbacks, fallbacks)

    def _add(self, chain, payload, *, inputs=None, bint fallback=False, detail=None):
        """Store an entry for a dispatcher, which on a hit calls `payload(*inputs)`.

        Without `inputs` it passes the bound arguments. For a `fallback` it calls the original.
        """
        cdef Entry entry = Entry.__new__(Entry)
        entry.payload, entry.is_fallback, entry.detail = payload, fallback, detail
        exprs = None if inputs is None else require_items("inputs", inputs, ExprNodeBase)
        self.store(chain, entry, exprs)

    cdef int store(self, object chain, object entry, tuple inputs) except -1:
        cdef tuple nodes = require_chain("chain", chain)
        if inputs is not None:
            parameters = () if self.pool.template is None else self.pool.template.parameters
            arguments = tuple([LocalVarExprNode(name) for name in parameters])
            nodes += presence_checks(inputs, nodes, arguments)
            if inputs == arguments:
                inputs = None
        (<Entry>entry).nodes = nodes
        cdef Entry added = self.add(entry, inputs, True)
        if added is None or self.limit == PY_SSIZE_T_MAX:
            return 0
        age = (added.last_used, added.serial)
        with cython.critical_section(self):
            heappush(self.ages, age)
            while len(self.entries) > self.limit and self.ages:
                gc_count(&self.evictions, self.remove(self.least_recently_used()))
            if len(self.ages) > 2 * len(self.entries) + RECENT_MISSES:
                self.ages = [((<Entry>e).last_used, (<Entry>e).serial) for e in self.entry_list()]
                heapify(self.ages)
        return 0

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

    cdef int record_miss(self, GuardNodeBase node, object value) except -1:
        if node is None:
            cause = "dead object" if self.invalidations else "first call"
            miss = Miss(cause if self.whole is None else f"{cause} after the break at {self.place}")
        else:
            expression, cause, expected, actual = explain_failure(node.guard, value, str(node.expr))
            miss = Miss(cause, expression, expected, actual, node.origin)
        self.recent_misses.append(miss)
        return 0

    def _record_compile(self, double seconds, Py_ssize_t graphs=0):
        with cython.critical_section(self):
            self.compile_seconds += seconds
            self.graphs += graphs

    def _record_break(self, file, line, reason):
        gc_count(&self.breaks, 1)
        self.recent_breaks.append(Break(file, line, reason))

    def _counters(self):
        with cython.critical_section(self):
            return Stats(
                self.hits, self.misses, self.fallbacks, len(self.entries), self.evictions,
                self.invalidations, self.graphs, self.breaks, self.compile_seconds,
            )

    def _history(self):
        """The recent breaks and misses, oldest first."""
        return tuple(self.recent_breaks.copy()), tuple(self.recent_misses.copy())

    def _entries(self):
        cdef Entry entry
        reports = []
        for entry in self.entry_list():
            guards = tuple([str(node) for node in entry.nodes])
            sir = None if entry.detail is None else str(entry.detail)
            reports.append(EntryReport(guards, entry.hits, entry.is_fallback, sir, self.place))
        for ref in self.parts:
            if (part := ref()) is not None:
                reports += part._entries()
        return tuple(reports)

    def _details(self):
        """The nodes and the detail of each entry, oldest first."""
        cdef Entry entry
        return [(entry.nodes, entry.detail) for entry in self.entry_list()]

    def _clear(self):
        with cython.critical_section(self):
            self.hits = self.misses = self.fallbacks = self.graphs = self.breaks = 0
            self.evictions = self.invalidations = 0
            self.compile_seconds = 0
            self._generation += 1
            self.parts, self.has_run_out_of_laps = [], False
            template = self.pool.template
        self.recent_misses.clear()
        self.recent_breaks.clear()
        self.reset(template)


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
