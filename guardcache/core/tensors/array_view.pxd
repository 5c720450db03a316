from cpython.object cimport PyObject

from guardcache.core.tensors.views cimport View


# One reading of an array of any kind. Like a View, it borrows: use it before any Python code runs.
cdef struct ArrayView:
    PyObject* cls
    PyObject* dtype
    PyObject* device  # an interned str
    int writeable  # 1, 0 or UNKNOWN
    bint has_aligned_items  # as their dtype needs
    View view  # only a tensor's kind tells anything: the other arrays share a plain one


cdef enum:
    UNKNOWN = -1
    WITH_OWNER = 8  # the caller keeps what `read_array` returns, so a copy's address will do
