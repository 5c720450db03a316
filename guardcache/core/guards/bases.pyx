"""Choosing among classes by the nearest base of a value's type."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from guardcache.core.arguments cimport require_items
from guardcache.core.capi cimport address_of, gc_is_heap_type, mix
from guardcache.core.guard cimport GuardBase
from guardcache.core.shortcut cimport GC_TYPE

cdef object StandIn

from guardcache.core.tensors.adapters import StandIn
from guardcache.core.wording import type_mismatch, type_name


cdef extern from "Python.h":
    ctypedef struct TypeFields "PyTypeObject":
        PyObject* tp_mro

    TypeFields* type_of "Py_TYPE" (object value)


cdef enum:
    MAX_NAMED = 4  # classes in a message


@cython.final
@cython.no_gc_clear
cdef class ClassTable:
    """A set of classes, hashed by address so that no metaclass is asked."""

    cdef tuple classes
    cdef str key  # a string remembers its hash, which every guard of the table needs
    cdef PyObject** slots  # at least half are NULL
    cdef size_t mask

    def __cinit__(self, classes):
        self.classes = require_items("classes", classes, type)
        self.key = repr(sorted([address_of(cls) for cls in self.classes]))
        self.mask = (1 << (2 * len(self.classes)).bit_length()) - 1
        self.slots = <PyObject**>PyMem_Calloc(self.mask + 1, sizeof(PyObject*))
        if self.slots == NULL:
            raise MemoryError()
        for cls in self.classes:
            self.slot_for(<PyObject*>cls)[0] = <PyObject*>cls

    def __dealloc__(self):
        PyMem_Free(self.slots)

    cdef inline PyObject** slot_for(self, PyObject* cls) noexcept:
        cdef size_t at = mix(0, <size_t>cls >> 4) >> 4 * sizeof(size_t)
        while self.slots[at & self.mask] != NULL and self.slots[at & self.mask] != cls:
            at += 1
        return &self.slots[at & self.mask]

    cdef inline PyObject* find(self, object value) noexcept:
        cdef PyObject* cls = <PyObject*>type_of(value)
        cdef PyObject* base = self.slot_for(cls)[0]
        cdef Py_ssize_t i
        if base != NULL:
            return base
        if cls == <PyObject*>StandIn:
            cls = PyTuple_GET_ITEM(value, 1)  # its `type`
        cdef PyObject* mro = (<TypeFields*>cls).tp_mro
        if mro == NULL:
            return NULL
        for i in range(PyTuple_GET_SIZE(<object>mro)):
            base = self.slot_for(PyTuple_GET_ITEM(<object>mro, i))[0]
            if base != NULL and not (base == <PyObject*>int and type(value) is bool):
                return base
        return NULL

    def nearest_base(self, value):
        """The first of the classes in the MRO of the value's type, or None. A bool is no int."""
        cdef PyObject* base = self.find(value)
        return None if base == NULL else <object>base


@cython.final
cdef class NearestBaseGuard(GuardBase):
    """Passes values with the same nearest base in `table` as `value`, which may have none."""

    cdef ClassTable table
    cdef PyObject* base  # borrowed from the table

    def __cinit__(self, ClassTable table not None, value):
        self.table, self.base = table, table.find(value)
        self.key = (table.key, <size_t>self.base)
        self.is_native = True
        # A static type never dies or gets other bases.
        cls = type(value)
        cdef PyObject* sure = self.base if gc_is_heap_type(cls) else <PyObject*>cls
        if sure != NULL and sure != <PyObject*>object:  # the type of MISSING
            self.shortcut.kind, self.shortcut.target = GC_TYPE, sure
        self.family = table.key
        self.digest = self.digest_of(value)

    cdef bint test(self, object value) except -1:
        return self.table.find(value) == self.base

    cdef size_t digest_of(self, object value) except? 0:
        return mix(0, <size_t>self.table.find(value) >> 4)

    cdef str wanted(self):
        if self.base != NULL:
            return type_name(<object>self.base)
        names = [type_name(cls) for cls in self.table.classes[:MAX_NAMED]]
        return f"none of ({', '.join(names)}{', ...' * (len(self.table.classes) > MAX_NAMED)})"

    cdef str expectation(self):
        return f"an instance of {self.wanted()}"

    cdef object mismatch(self, object value, str name):
        return type_mismatch(name, self.wanted(), value)
