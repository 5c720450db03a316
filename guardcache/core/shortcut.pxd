from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t


cdef extern from "shortcut.h":
    enum:
        GC_SHORTCUT_AXES, GC_ANY_RANK
        GC_NONE, GC_OBJECT, GC_TYPE, GC_WEAK_OBJECT, GC_WEAK_TYPE, GC_ARRAY, GC_TORCH, GC_INT

    ctypedef struct IntShortcut "gc_int_shortcut":
        int32_t low, high
        uint32_t divisor_mask
        uint8_t is_multiple, excludes_one

    ctypedef struct Shortcut "gc_shortcut":
        uint8_t kind, ndim
        uint16_t flag_mask, flags, align_mask
        PyObject* target
        PyObject* dtype
        const void* torch
        uint32_t smallest[GC_SHORTCUT_AXES]
        IntShortcut integer
        uint32_t spread[GC_SHORTCUT_AXES]
