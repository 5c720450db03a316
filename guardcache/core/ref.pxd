cimport cython
from cpython.object cimport PyObject

from guardcache.core.capi cimport gc_weak_target


@cython.final
cdef class Ref:
    cdef PyObject* address  # to compare only
    cdef bint is_weak
    cdef object anchor  # the weak reference, or else the object

    cdef object get(self)
    cdef object key(self)
    cdef str describe(self)


cdef inline bint is_alive(Ref ref) noexcept:
    return not ref.is_weak or gc_weak_target(ref.anchor) == ref.address


cdef inline bint refers_to(Ref ref, object value) noexcept:
    # Once the object is dead, another can have its address.
    return <PyObject*>value == ref.address and is_alive(ref)
