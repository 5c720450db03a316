cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t


cdef extern from "stamps.h":
    const bint GC_HAS_DICT_TAGS
    uint64_t gc_dict_tag(PyObject* mapping)
    int gc_add_watcher(void* callback)
    int gc_watch(int watcher, PyObject* mapping) except -1
    int gc_unwatch(int watcher, PyObject* mapping) except -1
    bint gc_dict_is_split(PyObject* mapping)
    unsigned int gc_type_version(PyObject* cls)
    Py_ssize_t gc_dict_offset(object owner)
    PyObject* gc_dict_at(PyObject* owner, Py_ssize_t offset)
    bint gc_has_getter(object entry)


@cython.final
cdef class Watch:
    cdef PyObject* mapping  # NULL once it has changed or died


# One state of one dict. Whoever keeps a stamp also keeps the Watch that `take_stamp` returned.
cdef struct Stamp:
    uint64_t tag
    PyObject* watch


cdef bint skipping_is_on() noexcept
cdef object take_stamp(Stamp* stamp, object mapping)


cdef inline bint is_unchanged(Stamp* stamp, PyObject* mapping) noexcept:
    if GC_HAS_DICT_TAGS:
        return gc_dict_tag(mapping) == stamp.tag
    return (<Watch>stamp.watch).mapping == mapping
