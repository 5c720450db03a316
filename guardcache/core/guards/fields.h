/* Reading an attribute that an instance stores, from where it was found the last time.
 *
 * As in CPython's own specialized instructions, the version of the class says that no descriptor
 * has come between. No user code runs, and an instance that has no dict yet is not given one.
 * The layouts are those of 3.11 to 3.14 with the GIL. Elsewhere nothing can be read this way. */
#ifndef GUARDCACHE_FIELDS_H
#define GUARDCACHE_FIELDS_H

#include "collisions.h"
#include <structmember.h>

/* One read of one attribute. */
typedef struct {
    PyObject *name; /* an interned str, borrowed */
    /* The version of the last class that had no entry of that name, or else -1. */
    int64_t version;
    Py_ssize_t index; /* where the name last stood among the keys of an instance */
} gc_site;

/* The attributes of one instance. All of it is borrowed. */
typedef struct {
    PyObject *owner;
    PyObject **entries; /* pairs of a name and, unless there are `values`, its value */
    PyObject **values;
    Py_ssize_t count; /* or -1 if a key is no str, so that its `__eq__` could have a say */
} gc_store;

#if defined(Py_GIL_DISABLED) || PY_VERSION_HEX >= 0x030F0000
#define gc_store_of(owner) ((gc_store){0})
#define gc_read_path(sites, length, store) ((PyObject *)NULL)
#else

/* Attributes whose names the instances of a class share. */
typedef struct {
#if PY_VERSION_HEX >= 0x030D0000
    uint8_t capacity, size, is_embedded, is_valid;
#endif
    PyObject *items[1];
} gc_values;

/* Those of an instance with a managed dict that it keeps outside that dict, or NULL. */
static inline gc_values *gc_inline_values(PyObject *owner) {
#if PY_VERSION_HEX >= 0x030D0000
    gc_values *values = (gc_values *)((char *)owner + Py_TYPE(owner)->tp_basicsize);
    return Py_TYPE(owner)->tp_flags & Py_TPFLAGS_INLINE_VALUES && values->is_valid ? values : NULL;
#elif PY_VERSION_HEX >= 0x030C0000
    uintptr_t tagged = ((uintptr_t *)owner)[-3];
    return tagged & 1 ? (gc_values *)(tagged + 1) : NULL;
#else
    return ((gc_values **)owner)[-4];
#endif
}

static inline Py_ALWAYS_INLINE gc_store gc_store_of(PyObject *owner) {
    int is_managed = Py_TYPE(owner)->tp_flags & Py_TPFLAGS_MANAGED_DICT;
    gc_values *values = is_managed ? gc_inline_values(owner) : NULL;
    gc_dict_keys *keys;
    if (values) {
        keys = (gc_dict_keys *)((PyHeapTypeObject *)Py_TYPE(owner))->ht_cached_keys;
    } else {
        PyObject **place = is_managed ? (PyObject **)owner - 3 : _PyObject_GetDictPtr(owner);
        if (!place || !*place) return (gc_store){owner, NULL, NULL, 0};
        keys = (gc_dict_keys *)((PyDictObject *)*place)->ma_keys;
        values = (gc_values *)((PyDictObject *)*place)->ma_values;
    }
    PyObject **entries = (PyObject **)&keys->indices[(size_t)1 << keys->log2_index_bytes];
    return (gc_store){owner, entries, values ? values->items : NULL,
                      keys->has_only_strings ? keys->used : -1};
}

static inline PyObject *gc_value_at(gc_store store, Py_ssize_t index) {
    return store.values ? store.values[index] : store.entries[2 * index + 1];
}

static Py_NO_INLINE PyObject *gc_search_site(gc_site *site, PyObject *owner) {
    PyTypeObject *type = Py_TYPE(owner);
    if (type->tp_getattro != PyObject_GenericGetAttr) return NULL;
    PyObject *entry = _PyType_Lookup(type, site->name);
    if (entry && Py_IS_TYPE(entry, &PyMemberDescr_Type)) {
        PyMemberDef *slot = ((PyMemberDescrObject *)entry)->d_member;
        int is_plain = slot->type == T_OBJECT_EX && PyType_IsSubtype(type, PyDescr_TYPE(entry));
        return is_plain ? *(PyObject **)((char *)owner + slot->offset) : NULL;
    }
    gc_store store = gc_store_of(owner);
    if (store.count < 0 || (entry && Py_TYPE(entry)->tp_descr_get)) return NULL;
    if (!entry && type->tp_version_tag) site->version = type->tp_version_tag;
    Py_hash_t hash = ((PyASCIIObject *)site->name)->hash; /* which every key has computed */
    for (Py_ssize_t i = 0; i < store.count; i++) {
        PyObject *key = store.entries[2 * i];
        if (!key || ((PyASCIIObject *)key)->hash != hash) continue;
        if (key == site->name || PyUnicode_Compare(key, site->name) == 0) {
            PyObject *value = gc_value_at(store, site->index = i);
            return value ? value : entry;
        }
    }
    return entry;
}

/* Borrowed. NULL if there is none, or if only running code would tell. */
static inline Py_ALWAYS_INLINE PyObject *gc_read_site(gc_site *site, gc_store store) {
    if (Py_TYPE(store.owner)->tp_version_tag == site->version && site->index < store.count &&
        store.entries[2 * site->index] == site->name)
        return gc_value_at(store, site->index);
    return gc_search_site(site, store.owner);
}

static inline Py_ALWAYS_INLINE PyObject *gc_read_path(gc_site *sites, int length, gc_store store) {
    PyObject *found = gc_read_site(sites, store);
    for (int i = 1; i < length && found; i++) found = gc_read_site(&sites[i], gc_store_of(found));
    return found;
}

#endif
#endif
