/* Where CPython keeps what expressions read. The layouts are those of 3.11 to 3.15. */
#ifndef GUARDCACHE_WORDS_H
#define GUARDCACHE_WORDS_H

#include "collisions.h"
#include <structmember.h>

#define gc_type_at(object) (&((PyObject *)(object))->ob_type)
#define gc_version_at(type) (&((PyTypeObject *)(type))->tp_version_tag)
#define gc_class_name_at(type) (&((PyHeapTypeObject *)(type))->ht_name)
#define gc_size_at(sequence) (&((PyVarObject *)(sequence))->ob_size)
#define gc_list_items_at(list) (&((PyListObject *)(list))->ob_item)
#define gc_dict_size_at(dict) (&((PyDictObject *)(dict))->ma_used)
#define gc_dict_keys_at(dict) (&((PyDictObject *)(dict))->ma_keys)
#define gc_referent_at(ref) (&((PyWeakReference *)(ref))->wr_object)
#define gc_content_at(cell) (&((PyCellObject *)(cell))->ob_ref)
#define gc_code_at(function) (&((PyFunctionObject *)(function))->func_code)
#define gc_function_name_at(function) (&((PyFunctionObject *)(function))->func_name)
#define gc_globals_at(function) (&((PyFunctionObject *)(function))->func_globals)
#define gc_builtins_at(function) (&((PyFunctionObject *)(function))->func_builtins)
#define gc_closure_at(function) (&((PyFunctionObject *)(function))->func_closure)
#define gc_defaults_at(function) (&((PyFunctionObject *)(function))->func_defaults)
#define gc_kwdefaults_at(function) (&((PyFunctionObject *)(function))->func_kwdefaults)

/* The count of changes to the order of an OrderedDict, which stands before its `__dict__`. */
#define gc_order_at(dict) ((char *)(dict) + PyODict_Type.tp_dictoffset - sizeof(size_t))

/* Where `owner` holds the object that a member descriptor reads; NULL for any other descriptor. */
static inline PyObject **gc_member_at(PyObject *descriptor, PyObject *owner) {
    if (!Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) return NULL;
    PyMemberDef *member = ((PyMemberDescrObject *)descriptor)->d_member;
    if (member->type != T_OBJECT && member->type != T_OBJECT_EX) return NULL;
    if (!PyObject_TypeCheck(owner, PyDescr_TYPE(descriptor))) return NULL;
    return (PyObject **)((char *)owner + member->offset);
}

/* Where a dict that has its own keys holds the value of the string `name`, or NULL. */
static inline PyObject **gc_value_at(PyObject *dict, PyObject *name, Py_hash_t hash) {
    gc_dict_keys *keys = (gc_dict_keys *)((PyDictObject *)dict)->ma_keys;
    PyObject **entries = (PyObject **)&keys->indices[(size_t)1 << keys->log2_index_bytes];
    size_t mask = ((size_t)1 << keys->log2_size) - 1, perturb = hash, slot = hash & mask;
    for (Py_ssize_t at; (at = gc_dict_index(keys, slot)) != -1;) {
        if (at >= 0) { /* An entry is a key and a value, after a hash unless all are strings. */
            PyObject **key = keys->has_only_strings ? entries + 2 * at : entries + 3 * at + 1;
            if (PyUnicode_CheckExact(*key) && PyUnicode_Compare(*key, name) == 0) return key + 1;
        }
        perturb >>= GC_PERTURB_SHIFT;
        slot = (slot * 5 + perturb + 1) & mask;
    }
    return NULL;
}

#endif
