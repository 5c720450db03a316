/* Whether looking up a key would call the `__eq__` of a stored key that a user wrote.
 *
 * CPython compares with each stored key of the same hash, and has no API that lists those. So this
 * follows its order of probing. The layouts are those of 3.11 to 3.15, where `jit` runs. */
#ifndef GUARDCACHE_COLLISIONS_H
#define GUARDCACHE_COLLISIONS_H

#include <Python.h>

#define GC_PERTURB_SHIFT 5
#define GC_SET_LINEAR_PROBES 9

typedef struct {
    Py_ssize_t references;
    uint8_t log2_size, log2_index_bytes, has_only_strings;
    uint32_t version;
    Py_ssize_t usable, used;
    char indices[];
} gc_dict_keys;

typedef struct {
    Py_hash_t hash;
    PyObject *key, *value;
} gc_dict_entry;

static int gc_has_own_eq(PyObject *key) {
    richcmpfunc compare = Py_TYPE(key)->tp_richcompare;
    if (compare == PyTuple_Type.tp_richcompare) {
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
            if (gc_has_own_eq(PyTuple_GET_ITEM(key, i))) return 1;
        return 0;
    }
    PyTypeObject *base = Py_TYPE(key);
    while (!PyType_HasFeature(base, Py_TPFLAGS_IMMUTABLETYPE)) base = base->tp_base;
    return compare != base->tp_richcompare;
}

static inline Py_ssize_t gc_dict_index(gc_dict_keys *keys, size_t slot) {
    switch (keys->log2_index_bytes - keys->log2_size) {
    case 0: return ((int8_t *)keys->indices)[slot];
    case 1: return ((int16_t *)keys->indices)[slot];
    case 2: return ((int32_t *)keys->indices)[slot];
    default: return (Py_ssize_t)((int64_t *)keys->indices)[slot];
    }
}

static int gc_probe_dict(gc_dict_keys *keys, PyObject *key, Py_hash_t hash) {
    gc_dict_entry *entries = (gc_dict_entry *)&keys->indices[(size_t)1 << keys->log2_index_bytes];
    size_t mask = ((size_t)1 << keys->log2_size) - 1, perturb = hash, slot = hash & mask;
    for (Py_ssize_t at; (at = gc_dict_index(keys, slot)) != -1;) {
        if (at >= 0 && entries[at].hash == hash) {
            if (entries[at].key == key) return 0;
            if (gc_has_own_eq(entries[at].key)) return 1;
        }
        perturb >>= GC_PERTURB_SHIFT;
        slot = (slot * 5 + perturb + 1) & mask;
    }
    return 0;
}

static int gc_probe_set(PySetObject *set, PyObject *key, Py_hash_t hash) {
    size_t mask = set->mask, perturb = hash, slot = hash & mask;
    for (;;) {
        size_t last = slot + GC_SET_LINEAR_PROBES <= mask ? slot + GC_SET_LINEAR_PROBES : slot;
        for (setentry *entry = &set->table[slot]; entry <= &set->table[last]; entry++) {
            if (!entry->key || entry->key == key) return 0;
            if (entry->hash == hash && gc_has_own_eq(entry->key)) return 1;
        }
        perturb >>= GC_PERTURB_SHIFT;
        slot = (slot * 5 + perturb + 1) & mask;
    }
}

static inline int gc_probe(PyObject *table, PyObject *key, Py_hash_t hash) {
    if (!PyDict_Check(table))
        return PyAnySet_Check(table) && gc_probe_set((PySetObject *)table, key, hash);
    gc_dict_keys *keys = (gc_dict_keys *)((PyDictObject *)table)->ma_keys;
    return !keys->has_only_strings && gc_probe_dict(keys, key, hash);
}

/* `table` is a dict or a set. Anything else gives 0. */
static inline int gc_meets_own_eq(PyObject *table, PyObject *key, Py_hash_t hash) {
    int meets = 0;
#ifdef Py_GIL_DISABLED
    Py_BEGIN_CRITICAL_SECTION(table);
#endif
    if (PY_VERSION_HEX < 0x03100000) meets = gc_probe(table, key, hash);
#ifdef Py_GIL_DISABLED
    Py_END_CRITICAL_SECTION();
#endif
    return meets;
}

#endif
