/* A condition under which a guard is sure to pass, as plain data.
 *
 * A tree copies it next to its other steps and tests it inline. That spares most hits a virtual
 * call and a visit to the guard object. When it does not hold, the guard itself decides. */
#ifndef GUARDCACHE_SHORTCUT_H
#define GUARDCACHE_SHORTCUT_H

#include <Python.h>

#define GC_SHORTCUT_AXES 4
#define GC_ANY_RANK 255

typedef enum {
    GC_NONE, GC_OBJECT, GC_TYPE, GC_WEAK_OBJECT, GC_WEAK_TYPE, GC_ARRAY, GC_TORCH, GC_INT
} gc_kind;

typedef struct {
    int32_t low, high;     /* both included */
    uint32_t divisor_mask; /* one less than a power of two */
    uint8_t is_multiple, excludes_one;
} gc_int_shortcut;

/* The pointers are borrowed from the guard. */
typedef struct {
    uint8_t kind;
    uint8_t ndim;
    uint16_t flag_mask, flags, align_mask;
    PyObject *target; /* the object or type, or a weak reference to it */
    union {
        PyObject *dtype;
        const void *torch; /* a gc_torch_shortcut */
    };
    union {
        uint32_t smallest[GC_SHORTCUT_AXES];
        gc_int_shortcut integer;
    };
    uint32_t spread[GC_SHORTCUT_AXES];
} gc_shortcut;

#endif
