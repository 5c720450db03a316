cdef class Snapshot:
    cdef object key  # plain data, equal for snapshots that match the same values
    cdef bint runs_user_code
    cdef bint is_stable  # an object that matched once matches for life

    cdef bint matches(self, object value) except -1


cdef Snapshot take_snapshot(str name, object value, list refs)
