"""Which code the frame hook offers to its callbacks. These settings hold for all threads."""

cimport cython
from cpython.long cimport PyLong_FromVoidPtr
from cpython.object cimport PyObject
from cpython.weakref cimport PyWeakref_NewRef

from guardcache.core.arguments cimport require_items, wrong_type
from guardcache.core.capi cimport gc_weak_target
from guardcache.core.frame cimport parameters_of

import os
from types import CodeType

cdef enum:
    OFFERS_WITHOUT_GRAPH = 10

# By address, because code objects from different files can be equal.
cdef dict records = {}
# Only ever appended to, so a record need only check the prefixes that are new to it.
cdef list skipped_prefixes = [os.path.normpath(os.path.join(__file__, "../../..")) + os.sep]


@cython.final
cdef class CodeRecord:
    """What the hook knows of one code object, for as long as that lives."""

    cdef Treatment next_treatment(self, object code, object module_names) except *:
        cdef Py_ssize_t prefix_count = len(skipped_prefixes)
        if self.prefixes_checked < prefix_count:
            if comes_from(code, module_names, tuple(skipped_prefixes[self.prefixes_checked:])):
                self.is_in_skipped_file = True
            self.prefixes_checked = prefix_count
        if self.is_in_skipped_file and not self.is_never_skipped:
            return SKIP
        if not self.has_graph:
            if self.times_offered >= OFFERS_WITHOUT_GRAPH:
                return SKIP_WITH_CALLEES
            self.times_offered += 1
        return OFFER

    def forget(self, watcher):
        records.pop(self.address, None)


cdef CodeRecord record_of(object code):
    address = PyLong_FromVoidPtr(<void*>code)
    cdef CodeRecord record = <CodeRecord>records.get(address)
    if record is not None:
        if gc_weak_target(record.watcher) == <PyObject*>code:
            return record
        # Its code is gone. A weak reference made in a finalizer can die without its callback.
        records.pop(address, None)
    record = CodeRecord.__new__(CodeRecord)
    record.address, record.parameters = address, parameters_of(code)
    record.watcher = PyWeakref_NewRef(code, record.forget)
    return records.setdefault(address, record)


cdef bint comes_from(object code, object module_names, tuple prefixes) except -1:
    filename = code.co_filename
    if filename.startswith(prefixes):
        return True
    if not filename.startswith("<frozen "):
        return False
    # Frozen modules such as `os` name their real file only here.
    filename = module_names.get("__file__")
    return isinstance(filename, str) and filename.startswith(prefixes)


def eval_frame_skip_file_prefix(prefixes, /):
    """Stop offering code whose file name starts with one of `prefixes`. Its callees still are."""
    for prefix in require_items("prefixes", prefixes, str):
        if prefix not in skipped_prefixes:
            skipped_prefixes.append(prefix)


def eval_frame_no_skip_codes(codes, /):
    """Offer these code objects even though their files are skipped."""
    for code in require_items("codes", codes, CodeType):
        record_of(code).is_never_skipped = True


def sot_setup_codes_with_graph(codes, /):
    """Mark each of these code objects as `sot_set_with_graph` does."""
    for code in require_items("codes", codes, CodeType):
        record_of(code).has_graph = True


def sot_set_with_graph(code, /):
    """Keep offering `code`. Unmarked code is dropped, with its callees, after ten offers."""
    if type(code) is not CodeType:
        raise wrong_type("code", "a code object", code)
    record_of(code).has_graph = True
