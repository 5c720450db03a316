/* A condition under which a guard is sure to pass, as plain data.
 *
 * A tree copies it next to its other steps and tests it inline. That spares most hits a virtual
 * call and a visit to the guard object. When it does not hold, the guard itself decides. */
#ifndef GUARDCACHE_SHORTCUT_H
#define GUARDCACHE_SHORTCUT_H

#include "compat.h"
#include <numpy/ndarraytypes.h>

#define GC_SHORTCUT_AXES 4

typedef enum { GC_NONE, GC_OBJECT, GC_TYPE, GC_WEAK_OBJECT, GC_WEAK_TYPE, GC_ARRAY } gc_kind;

/* The pointers are borrowed from the guard. */
typedef struct {
    uint8_t kind;
    uint8_t ndim;
    uint16_t flag_mask, flags, align_mask;
    PyObject *target; /* the object or type, or a weak reference to it */
    PyObject *dtype;
    uint32_t smallest[GC_SHORTCUT_AXES], spread[GC_SHORTCUT_AXES];
} gc_shortcut;

static inline int gc_array_fits(const gc_shortcut *shortcut, const PyArrayObject_fields *array) {
    if ((PyObject *)array->descr != shortcut->dtype || array->nd != shortcut->ndim) return 0;
    if ((array->flags & shortcut->flag_mask) != shortcut->flags) return 0;
    if ((uintptr_t)array->data & shortcut->align_mask) return 0;
    for (int axis = 0; axis < shortcut->ndim; axis++) {
        size_t excess = (size_t)array->dimensions[axis] - shortcut->smallest[axis];
        if (excess > shortcut->spread[axis]) return 0;
    }
    return 1;
}

static inline int gc_surely_passes(const gc_shortcut *shortcut, PyObject *value) {
    PyObject *type = (PyObject *)Py_TYPE(value), *target = shortcut->target;
    if (type == target) {
        if (shortcut->kind == GC_ARRAY)
            return gc_array_fits(shortcut, (PyArrayObject_fields *)value);
        return shortcut->kind == GC_TYPE;
    }
    if (shortcut->kind == GC_OBJECT) return value == target;
    if (shortcut->kind == GC_WEAK_TYPE) return type == gc_weak_target(target);
    return shortcut->kind == GC_WEAK_OBJECT && value == gc_weak_target(target) && value != Py_None;
}

#endif
