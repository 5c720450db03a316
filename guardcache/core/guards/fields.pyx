"""The guard of `Fields` on attributes that are stored, and so can be read without running code."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from guardcache.core.capi cimport gc_weak_target, mix
from guardcache.core.guard cimport GuardBase
from guardcache.core.guards.digests cimport digest_value
from guardcache.core.guards.values cimport SnapshotGuard
from guardcache.core.shortcut cimport GC_OBJECT

import sys
import weakref

from guardcache.core.exprs import AttributeExprNode
from guardcache.core.guards.values import ValueMatchGuard
from guardcache.core.wording import Mismatch


cdef extern from "fields.h":
    ctypedef struct Site "gc_site":
        PyObject* name
        int64_t version

    ctypedef struct Store "gc_store":
        pass

    Store gc_store_of(PyObject* owner)
    PyObject* gc_read_path(Site* sites, int length, Store store)


cdef enum:
    MAX_FIELDS = 8
    MAX_STEPS = 3


# The pointers are borrowed from the guard that has the field.
cdef struct Field:
    int length
    Site sites[MAX_STEPS]
    PyObject* guard  # on the value
    PyObject* atom  # an object that passes it, or NULL
    PyObject* weak_class  # a reference to a class that passes it, or NULL


cdef inline bint matches(Field* field, PyObject* found) except -1:
    if found == NULL:
        return False
    if found == field.atom:
        return True
    if field.weak_class != NULL:
        return found == gc_weak_target(<object>field.weak_class) and <object>found is not None
    return (<GuardBase>field.guard).test(<object>found)


@cython.final
cdef class FieldsMatchGuard(GuardBase):
    """Passes objects that store what `owner` does at each of its `paths`.

    Of the paths that it is given, it takes those that need no code to be read and compared.
    """

    cdef readonly tuple paths
    cdef list guards, borrowed
    cdef int count
    cdef Field fields[MAX_FIELDS]

    def __cinit__(self, owner, paths):
        self.paths, self.guards, self.borrowed, self.refs = (), [], [], ()
        for path in paths:
            self.take(owner, path)
        self.key = self.paths, *[(<GuardBase>guard).key for guard in self.guards]
        self.is_native, self.family, self.digest = True, self.paths, self.digest_of(owner)

    cdef int take(self, object owner, str path) except -1:
        names = [sys.intern(name) for name in path.split(".")]
        if self.count == MAX_FIELDS or len(names) > MAX_STEPS:
            return 0
        cdef Field* field = &self.fields[self.count]
        field.length = len(names)
        for i, name in enumerate(names):
            field.sites[i].name, field.sites[i].version = <PyObject*>name, -1
        cdef Store store = gc_store_of(<PyObject*>owner)
        cdef PyObject* found = gc_read_path(field.sites, field.length, store)
        if found == NULL:
            return 0
        value = <object>found
        cdef SnapshotGuard guard = ValueMatchGuard(value)
        if not guard.is_native:
            return 0
        reference = weakref.ref(value) if isinstance(value, type) else None
        field.guard = <PyObject*>guard
        field.atom = guard.shortcut.target if guard.shortcut.kind == GC_OBJECT else NULL
        field.weak_class = NULL if reference is None else <PyObject*>reference
        self.guards.append(guard)
        self.borrowed += names, reference
        self.paths, self.refs = (*self.paths, path), self.refs + guard.refs
        self.count += 1
        return 0

    def parts(self, expr):
        """For an object at `expr`: the guard on each field, with the expression of that field."""
        parts = []
        for guard, path in zip(self.guards, self.paths):
            field = expr
            for name in path.split("."):
                field = AttributeExprNode(field, name)
            parts.append((guard, field))
        return parts

    def count_passed(self, value):
        """How many fields the value passes before the first that it fails."""
        return self.first_failure(value)

    cdef inline int first_failure(self, object value) except -1:
        # No user code runs meanwhile, so the store stays as it is.
        cdef Store store = gc_store_of(<PyObject*>value)
        cdef Field* field
        cdef int i
        for i in range(self.count):
            field = &self.fields[i]
            if not matches(field, gc_read_path(field.sites, field.length, store)):
                return i
        return self.count

    cdef bint test(self, object value) except -1:
        return self.first_failure(value) == self.count

    cdef size_t digest_of(self, object value) except? 0:
        cdef Store store = gc_store_of(<PyObject*>value)
        cdef PyObject* found
        cdef size_t digest = 0
        cdef int i
        for i in range(self.count):
            found = gc_read_path(self.fields[i].sites, self.fields[i].length, store)
            if found == NULL:
                return 0
            if isinstance(<object>found, type):
                digest = mix(digest, <size_t>found)
            elif found == self.fields[i].atom:
                digest = mix(digest, (<GuardBase>self.fields[i].guard).digest)
            else:
                digest = mix(digest, digest_value(<object>found))
        return digest

    cdef str expectation(self):
        texts = [(<GuardBase>guard).expectation() for guard in self.guards]
        return f"an object with {', '.join(map(' = '.join, zip(self.paths, texts)))}"

    cdef object mismatch(self, object value, str name):
        cdef int i = self.first_failure(value)
        if i == self.count:
            return GuardBase.mismatch(self, value, name)
        cdef Field* field = &self.fields[i]
        cdef Store store = gc_store_of(<PyObject*>value)
        cdef PyObject* found = gc_read_path(field.sites, field.length, store)
        cdef GuardBase guard = self.guards[i]
        held = None if found == NULL else <object>found
        if found == NULL:
            return Mismatch(f"{name}.{self.paths[i]}", "value", guard.expectation(), "none stored")
        return guard.mismatch(held, f"{name}.{self.paths[i]}")
