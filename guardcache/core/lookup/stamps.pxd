cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t


cdef extern from "stamps.h":
    const bint GC_HAS_DICT_TAGS
    uint64_t* gc_dict_tag_at(object mapping)
    int gc_add_watcher(void* callback)
    int gc_watch(int watcher, PyObject* mapping) except -1
    int gc_unwatch(int watcher, PyObject* mapping) except -1
    bint gc_dict_is_split(object mapping)
    unsigned int gc_type_version(object cls)
    Py_ssize_t gc_dict_offset(object owner)
    bint gc_has_getter(object entry)


@cython.final
cdef class Watch:
    cdef bint has_ended  # the dict has changed or died
    cdef size_t serial


cdef size_t ended_watches  # how many, so that one comparison can stand for all that have not

cdef bint skipping_is_on() noexcept
cdef bint shows_changes(object mapping) noexcept
cdef Watch watch_over(object mapping)
