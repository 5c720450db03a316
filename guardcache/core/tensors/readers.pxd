from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from guardcache.core.lookup.words cimport Words
from guardcache.core.tensors.views cimport TensorReader, View


cdef extern from "Python.h":
    ctypedef struct DescriptorType "PyTypeObject":
        object (*tp_descr_get)(object descriptor, object instance, PyObject* owner)


cdef enum:
    SLOT_BITS = 8
    SLOTS = 256


# Tensors with the same signature are of the same kind.
cdef struct Signature:
    uint64_t flags, dtype, device


cdef struct Slot:
    Signature signature
    PyObject* kind  # NULL while the slot is free


cdef class QuickReader(TensorReader):
    cdef int count
    cdef Slot slots[<int>SLOTS]  # open addressing, never more than half full

    cdef bint requires_grad(self, object tensor) except -1
    cdef Py_ssize_t read_quickly(self, object tensor, View* view, Signature* signature) except -2
    cdef bint pin_fields(self, object tensor, Words words, int wanted) except -1
    cdef PyObject* known_kind(self, object tensor, Signature* signature) except? NULL
    cdef bint ask_and_learn(self, object tensor, View* view, int wanted) except -1


cdef object require_descriptor(object value)


cdef inline object get(object descriptor, object instance):
    descriptor_type = <DescriptorType*>(<PyObject*>descriptor).ob_type
    return descriptor_type.tp_descr_get(descriptor, instance, NULL)
