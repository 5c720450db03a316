from guardcache.core.capi cimport address_of
from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.shortcut cimport Shortcut


cdef class GuardBase:
    cdef object key  # plain data that, with the class, decides equality; None means identity
    cdef tuple refs  # the objects held weakly: once one is dead, nothing passes
    cdef bint passes_when_missing
    cdef bint is_native  # `test` runs no user code
    cdef bint is_stable  # it is native, and an object that passed once passes for life
    cdef Shortcut shortcut

    # Guards of one class and family differ only in what they expect, so a tree can choose among
    # them by hash: `test(value)` implies `digest_of(value) == digest`. None if there is no family.
    cdef object family
    cdef size_t digest

    cdef bint test(self, object value) except -1
    cdef size_t digest_of(self, object value) except? 0
    cdef str expectation(self)
    cdef object mismatch(self, object value, str name)
    cdef tuple size_ranges(self)
    cdef object pinned(self)
    cdef bint pin(self, object value, object words) except -1


cdef GuardBase require_guard(str name, object value)
cdef object explain_failure(GuardBase guard, object value, str name)


cdef inline object identity_of(GuardBase guard):
    """Plain data that is equal for equal guards, for as long as they live."""
    return address_of(guard) if guard.key is None else (address_of(type(guard)), guard.key)


cdef inline bint passes(GuardBase guard, object value) except -1:
    """The verdict on what an expression yielded, which may be no value at all."""
    if value is MISSING or value is OPAQUE:
        return value is MISSING and guard.passes_when_missing
    return guard.test(value)
