from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint16_t, uint32_t


cdef extern from "shortcut.h":
    enum:
        GC_SHORTCUT_AXES
        GC_NONE, GC_OBJECT, GC_TYPE, GC_WEAK_OBJECT, GC_WEAK_TYPE, GC_ARRAY

    ctypedef struct Shortcut "gc_shortcut":
        uint8_t kind, ndim
        uint16_t flag_mask, flags, align_mask
        PyObject* target
        PyObject* dtype
        uint32_t smallest[GC_SHORTCUT_AXES]
        uint32_t spread[GC_SHORTCUT_AXES]
