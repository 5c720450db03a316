"""What handlers and profiles may ask of a CodeCache, apart from it because that class is public."""

cimport cython

from guardcache.core.arguments cimport require_items
from guardcache.core.cache cimport count_call, is_profiling, this_thread
from guardcache.core.capi cimport PySequence_Fast_ITEMS, gc_count
from guardcache.core.exprs cimport ExprNodeBase
from guardcache.core.guard cimport identity_of
from guardcache.core.history.observers cimport describe_chain
from guardcache.core.history.recorder cimport FALLBACK, HIT, MISS
from guardcache.core.lookup.terms cimport Check, Term
from guardcache.core.nodes cimport GuardNodeBase, require_chain

import weakref

from guardcache.core.history.journal import Journal, Owner
from guardcache.core.records import Break, EntryReport, Miss


@cython.final
cdef class CacheControl:
    """A handler's access to the cache of a dispatcher, made for the call in `frame` if given.

    It adds no entry once `revoke`, a `clear` or new code for the function has made it out of date.
    """

    def __cinit__(self, CodeCache cache not None, Frame frame=None):
        self.cache = cache
        with cython.critical_section(cache):
            is_current = frame is None or is_call_of(frame, cache.pool.template)
            self.permit = [cache.pool] if is_current else []

    def add(self, chain, payload, *, inputs=None, detail=None):
        """Store an entry whose hits call `payload(*inputs)`, by default with the bound arguments.

        Without a payload it is a fallback, which calls the function. Explanations show `detail`.
        """
        cdef Entry entry = Entry.__new__(Entry)
        entry.payload, entry.is_fallback, entry.detail = payload, payload is None, detail
        exprs = None if inputs is None else require_items("inputs", inputs, ExprNodeBase)
        self.cache.store(chain, entry, exprs, self.permit)

    def revoke(self):
        """Let `add` do nothing from now on. Any thread may call this."""
        with cython.critical_section(self.cache):
            del self.permit[:]

    def replace(self, Frame frame not None, payload):
        """Give the entry that serves this call another payload. False if there is no entry."""
        cdef Entry old, new = Entry.__new__(Entry)  # a running hit reads the old without a lock
        while (old := self.entry_for(frame)) is not None:
            new.nodes, new.payload = old.nodes, payload
            new.hits = old.hits - 1  # finding it was no hit
            inputs = None if old.inputs is None else tuple([(<Term>t).expr for t in old.inputs])
            with cython.critical_section(self.cache):
                if self.cache.entries.get(old.serial) is old:
                    self.cache.add(new, inputs, True)
                    return True
        return False

    def discard(self, Frame frame not None):
        """Remove every entry that would serve this call. False if there is none."""
        cdef Entry entry
        cdef bint has_removed = False
        while (entry := self.entry_for(frame)) is not None:
            if self.cache.remove(entry.serial) is not None:
                self.cache.journal.note_discard()
                self.cache.record_death(entry, ())
                has_removed = True
        return has_removed

    cdef Entry entry_for(self, Frame frame):
        cdef Frame template = self.cache.template()
        arguments = frame._arguments
        if arguments and is_call_of(frame, template):
            return self.cache.find(template, PySequence_Fast_ITEMS(arguments), NULL, False)
        return self.cache.find(frame, NULL, NULL, False)

    def look_up_again(self, Frame frame not None):
        """The payload that another thread has added meanwhile, which makes this a hit; or None."""
        cdef CodeCache cache = self.cache
        cdef Entry entry = self.entry_for(frame)
        if entry is None or entry.is_fallback:
            return None
        cache.journal.retract_miss()
        for observer in cache.observers():
            observer.retracted()
        cache.late_hit_threads.add(this_thread())
        return entry.payload

    def record_compile(self, double seconds, Py_ssize_t graphs=0):
        """Count it for the whole function, whose running call is then no hit."""
        cdef CodeCache whole = self.cache.whole_or_self()
        if whole is not self.cache:
            whole.missed_threads.add(this_thread())
        with cython.critical_section(whole):
            whole.compile_seconds += seconds
            whole.graphs += graphs
        for observer in whole.observers():
            observer.recorder.compiled(seconds, graphs)

    def record_break(self, file, line, reason):
        """Count and explain, for the whole function, that some of it runs as plain Python."""
        self.cache.whole_or_self().record_break(Break(file, line, reason))

    def new_part(self, str place not None, key):
        """A cache for the code after a graph break. Profiles know the part again by `key`."""
        cdef CodeCache whole = self.cache.whole_or_self()
        cdef CodeCache part = CodeCache(whole.max_entries)
        part.whole, part.part_key = whole, (place, key)
        part.journal = Journal(whole.journal.owner, whole.journal, place)
        added = [weakref.ref(part)]
        with cython.critical_section(whole):
            whole.parts = [ref for ref in whole.parts if ref() is not None] + added
        return part

    def stats(self):
        return self.cache.stats()


cdef bint is_call_of(Frame frame, Frame template) noexcept:
    if template is None:
        return False
    return frame._function is template._function and frame._code is template._code


def private_cache(max_entries):
    """A cache for guardcache's own use, which profiles and the log leave out."""
    cdef CodeCache cache = CodeCache(max_entries)
    cache.journal.owner = Owner.of_code("private", "", None)
    return cache


@cython.final
cdef class Counters:
    """For a cache that keeps its entries elsewhere. An empty `CodeCache` does its counting."""

    cdef CodeCache cache

    def __cinit__(self, CodeCache cache not None):
        self.cache = cache

    def record_hit(self):
        count_call(self.cache, HIT, 1)

    def record_miss(self, str cause not None, bint is_fallback=False):
        """If the cache is frozen, this can raise `CacheMissError`."""
        cdef CodeCache cache = self.cache
        miss = cache.journal.note_miss(Miss(cause), None, True)
        if is_profiling():
            cache.observer_group().report_miss(miss, None, None, True)
        cache.refuse_if_frozen(cache.journal.owner.name)
        count_call(cache, FALLBACK if is_fallback else MISS, 1)

    def record_removals(self, Py_ssize_t evictions, Py_ssize_t invalidations):
        gc_count(&self.cache.evictions, evictions)
        gc_count(&self.cache.invalidations, invalidations)
        for observer in self.cache.observers():
            observer.recorder.lost(evictions, invalidations)


@cython.final
cdef class CacheView:
    """A cache as profiles, `explain`, `clear`, `frozen` and `save` see it."""

    cdef CodeCache cache
    cdef readonly object journal
    cdef readonly CodeCache whole  # the cache itself, unless that is a part
    cdef readonly object part_key  # None unless it is a part

    def __cinit__(self, CodeCache cache not None):
        self.cache, self.journal = cache, cache.journal
        self.whole, self.part_key = cache.whole_or_self(), cache.part_key

    def stats(self):
        return self.cache.stats()

    def entries(self):
        """The nodes and the detail of each entry, oldest first."""
        cdef Entry entry
        return [(entry.nodes, entry.detail) for entry in self.cache.entry_list()]

    def details(self):
        """The detail of each entry, with those of the parts."""
        cdef CodeCache cache
        cdef Entry entry
        return [entry.detail for cache in self.with_parts() for entry in cache.entry_list()]

    def reports(self):
        """The entries as `explain` shows them, with those of the parts."""
        cdef CodeCache cache
        cdef Entry entry
        reports = []
        for cache in self.with_parts():
            for entry in cache.entry_list():
                guards = tuple([str(node) for node in entry.nodes])
                sir = None if entry.detail is None else str(entry.detail)
                place = cache.journal.place
                reports.append(EntryReport(guards, entry.hits, entry.is_fallback, sir, place))
        return tuple(reports)

    def describe(self, chain):
        """What a profile would be told of an entry with this chain."""
        cdef GuardNodeBase node
        cdef Check check
        checks = []
        for node in require_chain("chain", chain):
            with cython.critical_section(self.cache):
                known = self.cache.pool.checks
            check = known.get((identity_of(node.guard), node.expr))
            if check is None:
                check = Check()
                check.node = node
            checks.append(check)
        return describe_chain(tuple(checks), self.cache.template())

    def describe_entries(self, Py_ssize_t limit):
        """The same of the entries that were used last, oldest first, and if each is a fallback."""
        cdef Entry entry
        ages = [(entry.last_used, entry.serial, entry) for entry in self.cache.entry_list()]
        return [
            (*describe_chain(entry.checks, self.cache.template()), entry.is_fallback)
            for _, _, entry in sorted(ages)[-limit:]
        ]

    def detach_observers(self):
        """Let go of what profiles have attached. Those that still run attach it again."""
        cdef CodeCache cache
        cdef Entry entry
        for cache in self.with_parts():
            with cython.critical_section(cache):
                cache.last_group = None
            for entry in cache.entry_list():
                with cython.critical_section(entry):
                    entry.profiles_version, entry.classes = 0, None

    def freeze(self, action):
        self.journal.frozen_actions[id(action)] = action
        gc_count(&self.cache.freezes, 1)

    def thaw(self, action):
        gc_count(&self.cache.freezes, -1)
        del self.journal.frozen_actions[id(action)]

    def clear(self):
        cdef CodeCache cache = self.cache
        with cython.critical_section(cache):
            cache.calls = [0, 0, 0]
            cache.evictions = cache.invalidations = cache.graphs = cache.breaks = 0
            cache.compile_seconds = 0
            cache.generation += 1
            cache.parts, cache.has_hit_iteration_limit = [], False
            cache.reset(cache.pool.template)
        cache.journal.clear()
        for observer in cache.observers():
            observer.recorder.emptied(0)

    cdef list with_parts(self):
        with cython.critical_section(self.cache):
            refs = self.cache.parts
        return [self.cache] + [part for ref in refs if (part := ref()) is not None]
