"""Stamps on dicts, and the probe that decides at start-up whether to trust them."""

cimport cython

from guardcache.core.capi cimport GC_FREE_THREADED, address_of

import os

from guardcache.core.lookup.probe import notices_all_stores

cdef dict watches = {}  # by the address of the dict
cdef int watcher = -1
cdef bint is_on = False, trusts_combined = False, trusts_split = False


@cython.final
cdef class Watch:
    pass


cdef int on_event(int event, PyObject* mapping, PyObject* key, PyObject* value) except -1:
    global ended_watches
    ended_watches += 1
    cdef Watch watch = None if watches is None else watches.pop(<size_t>mapping, None)
    if watch is not None:
        watch.has_ended = True
    # Further stores to a busy dict should cost nothing.
    return gc_unwatch(watcher, mapping)


cdef bint skipping_is_on() noexcept:
    return is_on


cdef bint shows_changes(object mapping) noexcept:
    """Whether every change of this dict will show in its tag or end its watch."""
    return trusts_split if gc_dict_is_split(mapping) else trusts_combined


cdef Watch watch_over(object mapping):
    cdef Watch watch = watches.get(address_of(mapping))
    if watch is None:
        watch = Watch.__new__(Watch)
        watch.serial = ended_watches + 1  # which no earlier watch over this address has had
        gc_watch(watcher, <PyObject*>mapping)
        watches[address_of(mapping)] = watch
    return watch


def changes_stamp(dict mapping not None, action):
    """Whether a stamp on `mapping` notices `action()`. Without a stamp, nothing can be missed."""
    cdef Watch watch = watch_over(mapping) if not GC_HAS_DICT_TAGS else None
    tag, is_stamped = gc_dict_tag_at(mapping)[0] if watch is None else 0, shows_changes(mapping)
    action()
    has_changed = gc_dict_tag_at(mapping)[0] != tag if watch is None else watch.has_ended
    return has_changed or not is_stamped


def set_skipping(bint enabled):
    """Turn skipping on, if it works here, or off. Return whether it is on."""
    global is_on, trusts_combined, trusts_split, watcher
    if enabled and not trusts_combined and not GC_FREE_THREADED:
        if not GC_HAS_DICT_TAGS and watcher < 0:
            watcher = gc_add_watcher(<void*>on_event)
        if GC_HAS_DICT_TAGS or watcher >= 0:
            trusts_combined = trusts_split = True
            trusts_split = notices_all_stores(changes_stamp, split=True)
            trusts_combined = notices_all_stores(changes_stamp, split=False)
    is_on = enabled and trusts_combined
    return is_on


set_skipping(os.environ.get("GUARDCACHE_SKIP_UNCHANGED") != "0")
