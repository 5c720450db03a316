"""Guards on NumPy arrays, through NumPy's C API."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport INT32_MAX

from guardcache.core.arguments cimport wrong_type
from guardcache.core.guard cimport GuardBase
from guardcache.core.guards.digests cimport digest_value
from guardcache.core.guards.dtypes cimport (
    digest_dtype,
    dtype_key,
    is_interchangeable,
    require_dtype,
    same_dtype,
)
from guardcache.core.guards.sizes cimport (
    Sizes,
    describe_sizes,
    digest_expected,
    digest_sizes,
    explain_sizes,
    family_of,
    free_sizes,
    parse_shape,
    parse_strides,
    sizes_match,
)
from guardcache.core.guards.values cimport SnapshotGuard
from guardcache.core.shortcut cimport GC_ARRAY, GC_SHORTCUT_AXES, Shortcut

import numpy as np

from guardcache.core.wording import Mismatch, brief, dtype_name, type_mismatch

cnp.import_array()

cdef object NumPyScalar = np.generic


cdef inline cnp.ndarray as_array(object value):
    """An array itself, a NumPy scalar as a 0-d array, and anything else as None."""
    if cnp.PyArray_Check(value):
        return <cnp.ndarray>value
    return np.asarray(value) if PyObject_TypeCheck(value, <PyTypeObject*>NumPyScalar) else None


cdef inline const Py_ssize_t* shape_of(cnp.ndarray array) noexcept:
    return <const Py_ssize_t*>cnp.PyArray_DIMS(array)


cdef inline const Py_ssize_t* strides_of(cnp.ndarray array) noexcept:
    return <const Py_ssize_t*>cnp.PyArray_STRIDES(array)


cdef inline bint has_dtype(cnp.ndarray array, cnp.dtype dtype) except -1:
    if cnp.PyArray_DESCR(array) == <cnp.PyArray_Descr*>dtype:
        return True
    return is_interchangeable(array.descr, dtype)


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


cdef object explain_dtype(cnp.dtype expected, cnp.dtype actual, str name):
    spellings = dtype_name(expected), dtype_name(actual)
    if spellings[0] != spellings[1]:
        return Mismatch(f"{name}.dtype", "dtype", *spellings)
    if expected.char != actual.char:  # such as long and long long
        return Mismatch(f"{name}.dtype.char", "dtype", expected.char, actual.char)
    metadata = [brief(dict((<object>dtype).metadata or {})) for dtype in (expected, actual)]
    return Mismatch(f"{name}.dtype.metadata", "dtype", *metadata)


@cython.final
cdef class NumPyDtypeMatchGuard(GuardBase):
    """Passes arrays and NumPy scalars whose dtype equals `dtype`."""

    cdef cnp.dtype dtype

    def __cinit__(self, dtype):
        self.dtype = require_dtype("dtype", dtype)
        self.key = dtype_key(self.dtype)
        self.is_native = True
        self.family = ()
        self.digest = digest_dtype(self.dtype)

    cdef bint test(self, object value) except -1:
        array = as_array(value)
        return array is not None and same_dtype(array.descr, self.dtype)

    cdef size_t digest_of(self, object value) except? 0:
        array = as_array(value)
        return 0 if array is None else digest_dtype(array.descr)

    cdef str expectation(self):
        return f"an array of {self.dtype}"

    cdef object mismatch(self, object value, str name):
        array = as_array(value)
        if array is None:
            return type_mismatch(name, "ndarray", value)
        return explain_dtype(self.dtype, array.descr, name)


@cython.final
cdef class NumPyArrayShapeMatchGuard(GuardBase):
    """Passes arrays of `shape`, where None or a negative size is any from the minimum up."""

    cdef Sizes shape

    def __cinit__(self, shape, min_non_specialized_number=0):
        self.key = parse_shape(&self.shape, shape, min_non_specialized_number)
        self.is_native = True
        self.family = family_of(&self.shape)
        self.digest = digest_expected(&self.shape, 0)

    def __dealloc__(self):
        free_sizes(&self.shape)

    cdef bint test(self, object value) except -1:
        array = as_array(value)
        return array is not None and sizes_match(&self.shape, array.ndim, shape_of(array))

    cdef size_t digest_of(self, object value) except? 0:
        array = as_array(value)
        return 0 if array is None else digest_sizes(&self.shape, 0, array.ndim, shape_of(array))

    cdef tuple size_ranges(self):
        return self.key

    cdef str expectation(self):
        return f"an array of shape {describe_sizes(&self.shape)}"

    cdef object mismatch(self, object value, str name):
        array = as_array(value)
        if array is None:
            return type_mismatch(name, "ndarray", value)
        return explain_sizes(&self.shape, array.ndim, shape_of(array), name, "shape")


@cython.final
cdef class ArrayMatchGuard(GuardBase):
    """The exact type `ndarray`, a dtype, a shape and optionally strides, in one check.

    The dtype must have the same scalar type and metadata too: `long` is not `long long`.
    """

    cdef cnp.dtype dtype
    cdef bint checks_strides
    cdef Sizes shape
    cdef Sizes strides

    def __cinit__(self, dtype, shape, min_non_specialized_number=0, *, strides=None):
        self.dtype = require_dtype("dtype", dtype)
        shape_key = parse_shape(&self.shape, shape, min_non_specialized_number)
        self.checks_strides = strides is not None
        strides_key = parse_strides(&self.strides, strides) if self.checks_strides else None
        if self.checks_strides and len(strides_key) != self.shape.ndim:
            raise ValueError(f"strides has {len(strides_key)} axes, but shape has {len(shape_key)}")
        self.key = (dtype_key(self.dtype), shape_key, strides_key)
        self.is_native = True
        self.family = family_of(&self.shape)
        self.digest = digest_expected(&self.shape, digest_dtype(self.dtype))
        if not self.checks_strides:
            offer_array_shortcut(&self.shortcut, self.dtype, &self.shape)

    def __dealloc__(self):
        free_sizes(&self.shape)
        free_sizes(&self.strides)

    @property
    def _expected(self):
        """The dtype, and the range of each size and of each stride (None if they are free)."""
        return self.dtype, self.key[1], self.key[2]

    cdef bint test(self, object value) except -1:
        if not cnp.PyArray_CheckExact(value) or not has_dtype(<cnp.ndarray>value, self.dtype):
            return False
        cdef int ndim = (<cnp.ndarray>value).ndim
        return sizes_match(&self.shape, ndim, shape_of(<cnp.ndarray>value)) and (
            not self.checks_strides
            or sizes_match(&self.strides, ndim, strides_of(<cnp.ndarray>value))
        )

    cdef size_t digest_of(self, object value) except? 0:
        if not cnp.PyArray_CheckExact(value):
            return 0
        array = <cnp.ndarray>value
        return digest_sizes(&self.shape, digest_dtype(array.descr), array.ndim, shape_of(array))

    cdef tuple size_ranges(self):
        return self.key[1]

    cdef str expectation(self):
        text = f"a {self.dtype} array of shape {describe_sizes(&self.shape)}"
        if self.checks_strides:
            text += f" and strides {describe_sizes(&self.strides)}"
        return text

    cdef object mismatch(self, object value, str name):
        if not cnp.PyArray_CheckExact(value):
            return type_mismatch(name, "ndarray", value)
        array = <cnp.ndarray>value
        if not has_dtype(array, self.dtype):
            return explain_dtype(self.dtype, array.descr, name)
        if self.checks_strides and sizes_match(&self.shape, array.ndim, shape_of(array)):
            return explain_sizes(&self.strides, array.ndim, strides_of(array), name, "strides")
        return explain_sizes(&self.shape, array.ndim, shape_of(array), name, "shape")


@cython.final
cdef class NumPyArrayValueMatchGuard(SnapshotGuard):
    """Passes arrays with the dtype, shape and contents that `array` had when the guard was made."""

    def __cinit__(self, array):
        expected = as_array(array)
        if expected is None:
            raise wrong_type("array", "a NumPy array or scalar", array)
        self.remember("array", expected)
        self.family = ()
        self.digest = digest_value(expected)

    cdef bint test(self, object value) except -1:
        return self.snapshot.matches(as_array(value))

    cdef size_t digest_of(self, object value) except? 0:
        return digest_value(as_array(value))

    cdef object mismatch(self, object value, str name):
        actual = brief(value)
        if actual == self.text:
            actual = "other contents"
        return Mismatch(name, "value", self.text, actual)
