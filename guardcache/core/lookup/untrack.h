/* Hiding from the cycle collector what cannot be part of a cycle, as CPython does with tuples.
 *
 * An entry is about a dozen objects. Were they all tracked, a large cache would slow every full
 * collection of the program. */
#ifndef GUARDCACHE_UNTRACK_H
#define GUARDCACHE_UNTRACK_H

#include "compat.h"

#define GC_UNTRACK_DEPTH 12

/* 0 if `object` leads to nothing that can change, in which case it is no longer tracked. */
static inline int gc_may_be_in_cycle(PyObject *object, void *depth) {
    static const char ours[] = "guardcache.core.";
    PyTypeObject *type = Py_TYPE(object);
    if (!PyObject_IS_GC(object)) return 0;
    if (PyWeakref_CheckRefExact(object)) return ((PyWeakReference *)object)->wr_callback != NULL;
    if (type != &PyTuple_Type && strncmp(type->tp_name, ours, sizeof(ours) - 1)) return 1;
    if (PyType_SUPPORTS_WEAKREFS(type)) return 1; /* a tree or a dispatcher, whose parts change */
    if (!PyObject_GC_IsTracked(object)) return 0;
    if ((intptr_t)depth == GC_UNTRACK_DEPTH) return 1;
    if (type->tp_traverse(object, gc_may_be_in_cycle, (void *)((intptr_t)depth + 1))) return 1;
    PyObject_GC_UnTrack(object);
    return 0;
}

#define gc_untrack_if_acyclic(object) ((void)gc_may_be_in_cycle(object, NULL))

#endif
