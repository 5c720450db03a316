from guardcache.core.guard cimport GuardBase
from guardcache.core.guards.snapshot cimport Snapshot


cdef class SnapshotGuard(GuardBase):
    cdef Snapshot snapshot
    cdef str text

    cdef int remember(self, str name, object value) except -1
