"""Holding an object for comparison by identity."""

cimport cython

from guardcache.core.capi cimport address_of, gc_is_heap_type, gc_supports_weakrefs
from guardcache.core.frame cimport MISSING

import weakref

from guardcache.core.wording import brief


@cython.final
@cython.trashcan(True)
cdef class Ref:
    """Holds `target` weakly where Python allows, and otherwise strongly."""

    def __cinit__(self, target):
        is_immortal = issubclass(type(target), type) and not gc_is_heap_type(target)
        self.address = <PyObject*>target
        self.is_weak = gc_supports_weakrefs(target) and not is_immortal
        self.anchor = weakref.ref(target) if self.is_weak else target

    cdef object get(self):
        """The object, or MISSING if it is dead."""
        if not self.is_weak:
            return self.anchor
        target = self.anchor()
        return MISSING if target is None else target

    cdef object key(self):
        # An object has one plain weak reference. Unlike the object's own address, the address of
        # that reference is not reused while we hold it.
        return (self.is_weak, address_of(self.anchor))

    cdef str describe(self):
        target = self.get()
        return "<dead object>" if target is MISSING else brief(target)
