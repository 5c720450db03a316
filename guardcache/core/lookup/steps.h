/* Testing a shortcut. This is apart from shortcut.h so that extensions need no NumPy headers. */
#ifndef GUARDCACHE_STEPS_H
#define GUARDCACHE_STEPS_H

#include "compat.h"
#include "shortcut.h"
#include "torch_shortcut.h"
#include <numpy/ndarraytypes.h>

static inline int gc_array_fits(const gc_shortcut *shortcut, const PyArrayObject_fields *array) {
    if ((PyObject *)array->descr != shortcut->dtype) return 0;
    if ((array->flags & shortcut->flag_mask) != shortcut->flags) return 0;
    if ((uintptr_t)array->data & shortcut->align_mask) return 0;
    if (array->nd != shortcut->ndim) return shortcut->ndim == GC_ANY_RANK;
    for (int axis = 0; axis < shortcut->ndim; axis++) {
        size_t excess = (size_t)array->dimensions[axis] - shortcut->smallest[axis];
        if (excess > shortcut->spread[axis]) return 0;
    }
    return 1;
}

static inline int gc_int_fits(const gc_int_shortcut *expected, PyObject *value) {
    if (!gc_int_is_compact(value)) return 0;
    Py_ssize_t number = gc_compact_int(value);
    if (number < expected->low || number > expected->high) return 0;
    if (number == 1 && expected->excludes_one) return 0;
    return ((number & expected->divisor_mask) == 0) == expected->is_multiple;
}

static inline int gc_surely_passes(const gc_shortcut *shortcut, PyObject *value) {
    PyObject *type = (PyObject *)Py_TYPE(value), *target = shortcut->target;
    if (type == target) {
        if (shortcut->kind == GC_ARRAY)
            return gc_array_fits(shortcut, (PyArrayObject_fields *)value);
        if (shortcut->kind == GC_TYPE) return 1;
        if (shortcut->kind == GC_INT) return gc_int_fits(&shortcut->integer, value);
        return shortcut->kind == GC_TORCH && gc_torch_fits(shortcut->torch, value);
    }
    if (shortcut->kind == GC_OBJECT) return value == target;
    if (shortcut->kind == GC_WEAK_TYPE) return type == gc_weak_target(target);
    return shortcut->kind == GC_WEAK_OBJECT && value == gc_weak_target(target) && value != Py_None;
}

#endif
