"""What the guards on NumPy arrays share."""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport INT32_MAX

from guardcache.core.guards.sizes cimport MAX_AXES, explain_sizes
from guardcache.core.shortcut cimport GC_ARRAY, GC_SHORTCUT_AXES

from guardcache.core.wording import Mismatch, brief, dtype_name

cnp.import_array()


cdef void offer_array_shortcut(Shortcut* shortcut, cnp.dtype dtype, Sizes* shape) noexcept:
    cdef int axis
    if shape.ndim > GC_SHORTCUT_AXES:
        return
    for axis in range(shape.ndim):
        if not shape.axes[axis].low <= min(shape.axes[axis].high, INT32_MAX):
            return
        shortcut.smallest[axis] = shape.axes[axis].low
        shortcut.spread[axis] = min(shape.axes[axis].high - shape.axes[axis].low, INT32_MAX)
    shortcut.kind, shortcut.ndim = GC_ARRAY, shape.ndim
    shortcut.target, shortcut.dtype = <PyObject*>cnp.ndarray, <PyObject*>dtype


cdef object explain_axes(Sizes* sizes, int ndim, const Py_ssize_t* actual, str name, str what):
    cdef Py_ssize_t axes[MAX_AXES]  # as making the list can run a finalizer that reshapes the array
    cdef int i
    for i in range(ndim):
        axes[i] = actual[i]
    return explain_sizes(sizes, tuple([axes[i] for i in range(ndim)]), f"{name}.{what}", what)


cdef object explain_dtype(cnp.dtype expected, cnp.dtype actual, str name):
    spellings = dtype_name(expected), dtype_name(actual)
    if spellings[0] != spellings[1]:
        return Mismatch(f"{name}.dtype", "dtype", *spellings)
    if expected.char != actual.char:  # such as long and long long
        return Mismatch(f"{name}.dtype.char", "dtype", expected.char, actual.char)
    metadata = [brief(dict((<object>dtype).metadata or {})) for dtype in (expected, actual)]
    return Mismatch(f"{name}.dtype.metadata", "dtype", *metadata)
