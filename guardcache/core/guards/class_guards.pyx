"""Guards that sort arrays and integers into the classes that `specialize` compiles for.

Classes do not overlap: the guard for unaligned arrays fails on aligned ones.
"""

cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyNumber_Index

from guardcache.core.arguments cimport require_count, require_int, wrong_type
from guardcache.core.guard cimport GuardBase
from guardcache.core.guards.array_support cimport (
    explain_axes,
    explain_dtype,
    has_dtype,
    offer_array_shortcut,
    shape_of,
)
from guardcache.core.guards.dtypes cimport dtype_key, frozen_dtype
from guardcache.core.guards.sizes cimport (
    Sizes,
    describe_sizes,
    digest_expected,
    digest_sizes,
    family_of,
    free_sizes,
    parse_ranges,
    sizes_match,
)
from guardcache.core.ref cimport Ref, refers_to

import numpy as np

from guardcache.core.wording import Mismatch, brief, type_mismatch

cnp.import_array()

cdef enum:
    LAYOUT_FLAGS = 0x3  # C and Fortran order
    ACCESS_FLAGS = 0x500  # aligned for its dtype, and writeable
    MAX_SHORTCUT_ALIGN = 0x10000


cdef inline int class_flags(cnp.ndarray array) noexcept:
    cdef int flags = cnp.PyArray_FLAGS(array) & (LAYOUT_FLAGS | ACCESS_FLAGS)
    return flags & ~cnp.NPY_ARRAY_F_CONTIGUOUS if flags & cnp.NPY_ARRAY_C_CONTIGUOUS else flags


cdef str layout_name(int flags):
    return ("strided", "C", "F")[flags & LAYOUT_FLAGS]


cdef class ClassGuard(GuardBase):
    """What the guards on a class of values of one exact type share."""

    cdef Ref cls

    cdef int take_type_of(self, object example) except -1:
        self.cls = Ref(type(example))
        self.refs = (self.cls,) if self.cls.is_weak else ()
        self.is_native = True
        return 0


@cython.final
cdef class ArrayClassGuard(ClassGuard):
    """Passes arrays like `array` in type, dtype, layout, writeability and alignment.

    Each size must be in its inclusive range. With `align`, the address must be a multiple of it if
    and only if that of `array` is.
    """

    cdef cnp.dtype dtype
    cdef int flags
    cdef size_t align_mask
    cdef bint is_aligned
    cdef Sizes shape

    def __cinit__(self, array, ranges, align=None):
        if not cnp.PyArray_Check(array):
            raise wrong_type("array", "a NumPy array", array)
        cdef Py_ssize_t boundary = 1 if align is None else require_count("align", align)
        if boundary == 0 or boundary & (boundary - 1):
            raise ValueError(f"align must be a power of two, not {align}")
        self.take_type_of(array)
        self.dtype = frozen_dtype((<cnp.ndarray>array).descr)
        self.flags, self.align_mask = class_flags(array), boundary - 1
        self.is_aligned = self.on_boundary(array)
        shape_key = parse_ranges(&self.shape, ranges)
        self.key = (
            self.cls.key(), dtype_key(self.dtype), shape_key, self.flags, boundary, self.is_aligned
        )
        self.family = (family_of(&self.shape), boundary)
        self.digest = digest_expected(&self.shape, self.digest_all_but_shape(array))
        if type(array) is cnp.ndarray and self.is_aligned and boundary <= MAX_SHORTCUT_ALIGN:
            offer_array_shortcut(&self.shortcut, self.dtype, &self.shape)
            self.shortcut.flags, self.shortcut.align_mask = self.flags, self.align_mask
            self.shortcut.flag_mask = ACCESS_FLAGS | LAYOUT_FLAGS
            if self.flags & cnp.NPY_ARRAY_C_CONTIGUOUS:
                self.shortcut.flag_mask &= ~cnp.NPY_ARRAY_F_CONTIGUOUS

    def __dealloc__(self):
        free_sizes(&self.shape)

    cdef inline bint on_boundary(self, cnp.ndarray array) noexcept:
        return <size_t>cnp.PyArray_DATA(array) & self.align_mask == 0

    cdef inline size_t digest_all_but_shape(self, cnp.ndarray array) noexcept:
        cdef size_t type_num = cnp.PyArray_TYPE(array)
        return (type_num << 16) + 2 * class_flags(array) + self.on_boundary(array)

    cdef bint test(self, object value) except -1:
        if not refers_to(self.cls, type(value)):
            return False
        array = <cnp.ndarray>value
        return (
            has_dtype(array, self.dtype)
            and class_flags(array) == self.flags
            and self.on_boundary(array) == self.is_aligned
            and sizes_match(&self.shape, array.ndim, shape_of(array))
        )

    cdef size_t digest_of(self, object value) except? 0:
        if not cnp.PyArray_Check(value):
            return 0
        cdef size_t digest = self.digest_all_but_shape(<cnp.ndarray>value)
        cdef int ndim = (<cnp.ndarray>value).ndim
        return digest_sizes(&self.shape, digest, ndim, shape_of(<cnp.ndarray>value))

    cdef tuple size_ranges(self):
        return self.key[2]

    cdef str expectation(self):
        text = f"a {self.dtype} array of shape {describe_sizes(&self.shape)}"
        text += f", layout {layout_name(self.flags)}"
        text += "" if self.flags & cnp.NPY_ARRAY_WRITEABLE else ", read-only"
        return f"{text}, {self.alignment(self.is_aligned)}" if self.align_mask else text

    cdef str alignment(self, bint is_aligned):
        return f"{'' if is_aligned else 'not '}aligned to {self.align_mask + 1} bytes"

    cdef object mismatch(self, object value, str name):
        if not refers_to(self.cls, type(value)):
            return type_mismatch(name, self.cls.describe(), value)
        array = <cnp.ndarray>value
        cdef int flags = class_flags(array)
        if not has_dtype(array, self.dtype):
            return explain_dtype(self.dtype, array.descr, name)
        if not sizes_match(&self.shape, array.ndim, shape_of(array)):
            return explain_axes(&self.shape, array.ndim, shape_of(array), name, "shape")
        if (flags ^ self.flags) & LAYOUT_FLAGS:
            layouts = layout_name(self.flags), layout_name(flags)
            return Mismatch(f"layout of {name}", "layout", *layouts)
        if flags != self.flags:
            bit = cnp.NPY_ARRAY_WRITEABLE
            flag = "writeable" if (flags ^ self.flags) & bit else "aligned"
            actual = getattr(cnp.ndarray.flags.__get__(array), flag)
            return Mismatch(f"{name}.flags.{flag}", "layout", str(not actual), str(actual))
        alignments = self.alignment(self.is_aligned), self.alignment(not self.is_aligned)
        return Mismatch(f"address of {name}", "layout", *alignments)


@cython.final
cdef class IntClassGuard(ClassGuard):
    """Passes integers of the type of `value` that are like it in being 1 and in divisibility."""

    cdef bint tells_one
    cdef long long divisor
    cdef int traits

    def __cinit__(self, value, bint equals_one=False, divisible_by=None):
        if not issubclass(type(value), (int, np.integer)):
            raise wrong_type("value", "an integer", value)
        self.divisor = 1 if divisible_by is None else require_int("divisible_by", divisible_by)
        if self.divisor < 1:
            raise ValueError(f"divisible_by must be at least 1, not {divisible_by}")
        self.take_type_of(value)
        self.is_native = not self.cls.is_weak  # a subclass could define __index__
        self.tells_one = equals_one
        self.traits = self.traits_of(value)
        self.key = (self.cls.key(), equals_one, self.divisor, self.traits)

    cdef inline int traits_of(self, object value) except -1:
        cdef int overflow
        cdef long long number = PyLong_AsLongLongAndOverflow(value, &overflow)
        cdef bint is_multiple
        if overflow:
            is_multiple = PyNumber_Index(value) % <object>self.divisor == 0
        elif self.divisor & (self.divisor - 1):
            is_multiple = number % self.divisor == 0
        else:
            is_multiple = number & (self.divisor - 1) == 0
        return 2 * (self.tells_one and number == 1) + is_multiple

    cdef bint test(self, object value) except -1:
        return refers_to(self.cls, type(value)) and self.traits_of(value) == self.traits

    cdef str expectation(self):
        if self.traits & 2:
            return "1"
        traits = [f"any {self.cls.describe()}"] + ["other than 1"] * self.tells_one
        if self.divisor > 1:
            traits.append(f"{'' if self.traits & 1 else 'not '}divisible by {self.divisor}")
        return ", ".join(traits)

    cdef object mismatch(self, object value, str name):
        if not refers_to(self.cls, type(value)):
            return type_mismatch(name, self.cls.describe(), value)
        return Mismatch(name, "value", self.expectation(), brief(value))
