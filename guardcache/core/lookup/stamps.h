/* Telling cheaply that a dict or a class has not changed.
 *
 * 3.11 gives every state of every dict a unique tag. Later versions have watchers instead. There a
 * Watch lasts until its dict first changes or dies. */
#ifndef GUARDCACHE_STAMPS_H
#define GUARDCACHE_STAMPS_H

#include "compat.h"

#if PY_VERSION_HEX < 0x030C0000
#define GC_HAS_DICT_TAGS 1
#define gc_dict_tag_at(dict) (&((PyDictObject *)(dict))->ma_version_tag)
#define gc_add_watcher(callback) ((void)(callback), -1)
#define gc_watch(id, dict) 0
#define gc_unwatch(id, dict) 0
#else
#define GC_HAS_DICT_TAGS 0
#define gc_dict_tag_at(dict) ((uint64_t *)NULL)
#define gc_watch PyDict_Watch
#define gc_unwatch PyDict_Unwatch

/* The watcher's id, or -1 if the ids have run out. */
static inline int gc_add_watcher(void *callback) {
    int id = PyDict_AddWatcher((PyDict_WatchCallback)callback);
    if (id < 0) PyErr_Clear();
    return id;
}
#endif

/* Whether the values live apart from the keys, as in most instances' `__dict__`. */
#define gc_dict_is_split(dict) (((PyDictObject *)(dict))->ma_values != NULL)

/* Unique to one state of a class and its bases; 0 if it has none. A lookup assigns one. */
#define gc_type_version(type) (((PyTypeObject *)(type))->tp_version_tag)

/* Where instances of the type of `owner` keep their dict; 0 if nowhere, or not at one place. */
static inline Py_ssize_t gc_dict_offset(PyObject *owner) {
    PyObject **field = Py_TYPE(owner)->tp_itemsize ? NULL : _PyObject_GetDictPtr(owner);
    return field ? (char *)field - (char *)owner : 0;
}

#define gc_has_getter(entry) (Py_TYPE(entry)->tp_descr_get != NULL)

#endif
