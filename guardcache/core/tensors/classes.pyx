"""The guard behind an `Array` spec, for arrays of every kind."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pyport cimport PY_SSIZE_T_MAX, PY_SSIZE_T_MIN
from libc.stdint cimport uint16_t, uint32_t, uint64_t

from guardcache.core.arguments cimport require_count, wrong_type
from guardcache.core.capi cimport GC_FREE_THREADED, address_of, mix
from guardcache.core.guard cimport GuardBase
from guardcache.core.guards.arrays cimport explain_dtype, offer_array_shortcut
from guardcache.core.guards.dtypes cimport dtype_key, frozen_dtype, is_interchangeable
from guardcache.core.guards.sizes cimport (
    MAX_AXES,
    SPREAD,
    Sizes,
    describe_sizes,
    digest_expected,
    digest_sizes,
    explain_sizes,
    family_of,
    free_sizes,
    parse_ranges,
    set_ranges,
    sizes_match,
)
from guardcache.core.ref cimport Ref, refers_to
from guardcache.core.shortcut cimport GC_ANY_RANK, GC_ARRAY, GC_TORCH
from guardcache.core.tensors.array_view cimport UNKNOWN, ArrayView
from guardcache.core.tensors.arrays cimport (
    ArrayReading,
    cached_reader_for,
    class_of,
    read_by,
    read_ndarray,
    read_other,
)
from guardcache.core.tensors.axes cimport AxisTests, answers_to
from guardcache.core.tensors.views cimport (
    C_ORDER,
    F_ORDER,
    STRIDED,
    WITH_ADDRESS,
    WITH_GRAD,
    Kind,
    TensorReader,
    View,
    detach,
    layout_name,
    order_of,
)

cdef object StandIn  # in a C variable, which outlasts the emptying of modules at exit

from guardcache.core.tensors.adapters import StandIn, type_of
from guardcache.core.tensors.arrays import reading_of
from guardcache.core.tensors.field_readers import TorchReader
from guardcache.core.wording import Mismatch, dtype_name, type_mismatch, type_name

cnp.import_array()


cdef extern from "torch_shortcut.h":
    ctypedef struct TorchShortcut "gc_torch_shortcut":
        uint64_t dispatch_keys
        uint32_t dtype_and_device, itemsize
        size_t align_mask
        uint16_t impl_at, dispatch_keys_at, dtype_at, storage_offset_at, storage_at, data_at

    bint torch_fits "gc_torch_fits" (const TorchShortcut* expected, PyObject* tensor)


# The bits of an array's state: what is left of its class after the type, dtype, device and axes.
cdef enum:
    ORDER = 3
    WRITEABLE = 4
    MAYBE_WRITEABLE = 8
    REQUIRES_GRAD = 16
    ALIGNED_ITEMS = 32
    ALIGNED_ADDRESS = 64

cdef enum:
    MAX_SHORTCUT_ALIGN = 0x10000

cdef dict STATE_BITS = {
    "layout": ORDER, "writeable": WRITEABLE | MAYBE_WRITEABLE, "requires_grad": REQUIRES_GRAD
}
cdef tuple ANY_STRIDE = (PY_SSIZE_T_MIN, PY_SSIZE_T_MAX)


cdef inline bint is_numpy_dtype(PyObject* dtype) noexcept:
    return PyObject_TypeCheck(<object>dtype, <PyTypeObject*>cnp.dtype)


cdef inline size_t state_of_ndarray(cnp.ndarray array) noexcept:
    cdef int flags = cnp.PyArray_FLAGS(array)
    cdef size_t order = STRIDED
    if flags & cnp.NPY_ARRAY_C_CONTIGUOUS:
        order = C_ORDER
    elif flags & cnp.NPY_ARRAY_F_CONTIGUOUS:
        order = F_ORDER
    return (
        order
        | (<int>WRITEABLE if flags & cnp.NPY_ARRAY_WRITEABLE else 0)
        | (<int>ALIGNED_ITEMS if flags & cnp.NPY_ARRAY_ALIGNED else 0)
    )


@cython.cdivision(True)
cdef inline bint strides_in_items(View* view, Py_ssize_t* strides) noexcept:
    cdef int axis
    if view.strides == NULL or view.item_stride == 0:
        return False
    for axis in range(view.ndim):
        strides[axis] = view.strides[axis]
        if view.item_stride != 1:
            strides[axis] //= view.item_stride
            if view.strides[axis] % view.item_stride:
                return False
    return True


cdef str spell_dtype(object dtype):
    return dtype_name(dtype) if isinstance(dtype, cnp.dtype) else str(dtype)


@cython.final
cdef class ArrayClassGuard(GuardBase):
    """Passes arrays like `array` in type, dtype, device, layout, writeability and `requires_grad`.

    `ignore` leaves out any of these but the dtype. `ranges` and `strides` are None, or hold an
    inclusive range for each axis, and `tests` are the rules of `AxisTests`. With `align`, the
    address must be a multiple of it if and only if that of `array` is, so that no classes overlap.
    """

    cdef Ref cls
    cdef TensorReader reader  # for that class, if it is a tensor's
    cdef bint is_ndarray, tells_type, tells_shape, tells_strides, has_axis_rules, learns_shortcut
    cdef int wanted
    cdef object dtype
    cdef str device, layout  # None if they are ignored
    cdef Kind kind
    cdef size_t state, state_mask, align_mask
    cdef TorchShortcut torch
    cdef Sizes shape, strides
    cdef AxisTests tests
    cdef tuple shape_key, strides_key

    def __cinit__(self, array, ranges, align=None, *, strides=None, tests=(), ignore=()):
        cdef ArrayReading like
        like = array if type(array) is ArrayReading else reading_of(array, align is not None)
        if like is None:
            raise wrong_type("array", "a usable array or tensor", array)
        cdef Py_ssize_t boundary = 1 if align is None else require_count("align", align)
        if boundary == 0 or boundary & (boundary - 1):
            raise ValueError(f"align must be a power of two, not {align}")
        self.cls, self.tells_type = Ref(like.type), "type" not in ignore
        self.is_ndarray = issubclass(like.type, cnp.ndarray)
        self.reader = None if self.is_ndarray else cached_reader_for(like.type)
        self.refs = (self.cls,) if self.tells_type and self.cls.is_weak else ()
        self.is_native = self.is_ndarray and self.tells_type

        self.kind, self.dtype = <Kind>like.array.view.kind, like.dtype
        if self.is_ndarray:
            self.dtype = frozen_dtype(like.dtype)
        self.device = None if "device" in ignore else like.device
        self.layout = None if "layout" in ignore else like.layout
        self.align_mask = boundary - 1
        self.state_mask = <int>ALIGNED_ITEMS | (0 if align is None else <int>ALIGNED_ADDRESS)
        self.state_mask |= sum([bits for name, bits in STATE_BITS.items() if name not in ignore])
        self.wanted = WITH_GRAD if self.state_mask & REQUIRES_GRAD else 0
        self.wanted |= 0 if align is None else <int>WITH_ADDRESS
        self.state = self.state_of(&like.array)
        self.expect_axes(like, ranges, strides, tests)

        self.key = tuple(self.parts())
        self.family = (
            self.tells_type and self.cls.key(), self.device is None, self.state_mask, boundary,
            self.tells_shape and family_of(&self.shape),
            self.tells_strides and family_of(&self.strides),
            self.tests.rules,
        )
        self.digest = self.expected_digest(self.digest_all_but_axes(&like.array, self.state))
        self.offer_shortcut(like.type)

    def __dealloc__(self):
        free_sizes(&self.shape)
        free_sizes(&self.strides)

    cdef int expect_axes(self, ArrayReading like, ranges, strides, tests) except -1:
        self.tells_shape, self.tells_strides = ranges is not None, strides is not None
        self.shape_key = parse_ranges(&self.shape, ranges) if self.tells_shape else ()
        self.strides_key = set_ranges(&self.strides, list(strides)) if self.tells_strides else ()
        self.tests = AxisTests(tests, like.shape, like.strides if self.tells_strides else None)
        self.has_axis_rules = self.tells_strides or self.tests.count
        ndim = like.array.view.ndim
        if (self.tells_shape or self.has_axis_rules) and not (
            self.tells_shape and len(self.shape_key) == ndim
        ):
            raise ValueError(f"ranges has {len(self.shape_key)} axes, but the array has {ndim}")
        if self.tells_strides and len(self.strides_key) != ndim:
            raise ValueError(f"strides has {len(self.strides_key)} axes, but the array has {ndim}")
        return 0

    cdef int offer_shortcut(self, cls) except -1:
        cdef int flags = cnp.NPY_ARRAY_ALIGNED, told = cnp.NPY_ARRAY_ALIGNED
        cdef size_t order = self.state & ORDER
        if self.has_axis_rules or self.state_mask & ~self.state & (ALIGNED_ITEMS | ALIGNED_ADDRESS):
            return 0
        if type(self.reader) is TorchReader:
            self.learns_shortcut = not (
                GC_FREE_THREADED or self.tells_shape or self.state_mask & (ORDER | REQUIRES_GRAD)
            )
            if self.learns_shortcut:
                self.shortcut.kind, self.shortcut.target = GC_TORCH, <PyObject*>cls
                self.shortcut.torch = &self.torch
        elif cls is cnp.ndarray and self.align_mask < MAX_SHORTCUT_ALIGN:
            if self.layout is not None:
                told |= cnp.NPY_ARRAY_C_CONTIGUOUS
                told |= 0 if order == C_ORDER else cnp.NPY_ARRAY_F_CONTIGUOUS
                flags |= cnp.NPY_ARRAY_C_CONTIGUOUS if order == C_ORDER else 0
                flags |= cnp.NPY_ARRAY_F_CONTIGUOUS if order == F_ORDER else 0
            told |= cnp.NPY_ARRAY_WRITEABLE if self.state_mask & WRITEABLE else 0
            flags |= cnp.NPY_ARRAY_WRITEABLE if self.state & WRITEABLE else 0
            self.shortcut.flags, self.shortcut.flag_mask = flags, told
            self.shortcut.align_mask = self.align_mask
            if self.tells_shape:
                offer_array_shortcut(&self.shortcut, self.dtype, &self.shape)
            else:
                self.shortcut.kind, self.shortcut.ndim = GC_ARRAY, GC_ANY_RANK
                self.shortcut.target, self.shortcut.dtype = <PyObject*>cls, <PyObject*>self.dtype
        return 0

    cdef int learn_shortcut(self, object tensor) except -1:
        """From the first tensor that passes, as the class may have been made without one."""
        fields = self.reader.shortcut_for(tensor)
        if fields is not None:
            self.torch = dict(fields, align_mask=self.align_mask)
            self.learns_shortcut = False
        return 0

    cdef inline size_t alignment_of(self, size_t address) noexcept:
        return 0 if address & self.align_mask else <int>ALIGNED_ADDRESS

    cdef inline size_t state_of(self, ArrayView* array) noexcept:
        cdef size_t state = self.alignment_of(array.view.address) if array.view.has_address else 0
        if self.state_mask & ORDER:
            state |= order_of(&array.view)
        state |= <int>MAYBE_WRITEABLE if array.writeable == UNKNOWN else array.writeable * WRITEABLE
        state |= array.view.requires_grad * REQUIRES_GRAD | array.has_aligned_items * ALIGNED_ITEMS
        return state & self.state_mask

    cdef inline Py_ssize_t read(self, object value, ArrayView* array) except -2:
        """Fill `array` and return its state, or -1 if it is no usable array of a type to pass."""
        cdef bint is_own_type = refers_to(self.cls, <object>class_of(value))
        if self.is_ndarray if is_own_type else not self.tells_type and cnp.PyArray_Check(value):
            read_ndarray(<cnp.ndarray>value, array)
            return self.state_mask & (
                state_of_ndarray(<cnp.ndarray>value) | self.alignment_of(array.view.address)
            )
        if is_own_type and self.reader is not None:
            return self.state_of(array) if read_by(self.reader, value, array, self.wanted) else -1
        return self.state_of(array) if self.read_rare(value, array, is_own_type) else -1

    cdef bint read_rare(self, object value, ArrayView* array, bint is_own_type) except -1:
        cdef ArrayReading reading
        if class_of(value) == <PyObject*>StandIn:
            reading = <ArrayReading?>value.reading
            array[0] = reading.array
            return not self.tells_type or refers_to(self.cls, reading.type)
        if self.tells_type and not is_own_type:
            return False
        try:
            return read_other(value, array, self.wanted) is not None
        except Exception:  # the exporter's refusal. Classing the call raises it again
            return False

    cdef inline bint has_dtype(self, PyObject* dtype) except -1:
        return dtype == <PyObject*>self.dtype or (
            is_numpy_dtype(dtype)
            and is_numpy_dtype(<PyObject*>self.dtype)
            and is_interchangeable(<cnp.dtype>dtype, <cnp.dtype>self.dtype)
        )

    cdef bint is_like_kind(self, Kind kind) except -1:
        """In what a kind tells besides the dtype and the device."""
        return (
            (self.layout is None or kind.layout is self.kind.layout)
            and kind.is_conj == self.kind.is_conj
            and kind.is_neg == self.kind.is_neg
            and kind.traits == self.kind.traits
        )

    cdef bint keeps_axis_rules(self, View* view) noexcept:
        cdef Py_ssize_t strides[MAX_AXES]
        cdef int i
        if self.tells_strides and not (
            strides_in_items(view, strides) and sizes_match(&self.strides, view.ndim, strides)
        ):
            return False
        for i in range(self.tests.count):
            test = &self.tests.tests[i]
            if answers_to(test, view.shape, strides) != test.expected:
                return False
        return True

    cdef inline bint takes_shortcut(self, object value) noexcept:
        return class_of(value) == self.cls.address and torch_fits(&self.torch, <PyObject*>value)

    cdef bint test(self, object value) except -1:
        cdef ArrayView array
        if self.takes_shortcut(value):
            return True
        if not (
            self.read(value, &array) == <Py_ssize_t>self.state
            and (
                not self.tells_shape or sizes_match(&self.shape, array.view.ndim, array.view.shape)
            )
            and (not self.has_axis_rules or self.keeps_axis_rules(&array.view))
            and (self.device is None or array.device == <PyObject*>self.device)
            and self.has_dtype(array.dtype)
            and (
                array.view.kind == <PyObject*>self.kind or self.is_like_kind(<Kind>array.view.kind)
            )
        ):
            return False
        if self.learns_shortcut and class_of(value) == self.cls.address:
            self.learn_shortcut(value)
        return True

    cdef inline size_t digest_all_but_axes(self, ArrayView* array, size_t state) noexcept:
        cdef size_t dtype = <size_t>array.dtype
        if is_numpy_dtype(array.dtype):
            dtype = (<cnp.dtype>array.dtype).type_num
        return (dtype << 8) + state + (0 if self.device is None else <size_t>array.device << 4)

    cdef size_t expected_digest(self, size_t digest) noexcept:
        for i in range(self.tests.count):
            digest = digest * SPREAD + self.tests.tests[i].expected
        if self.tells_strides:
            digest = digest_expected(&self.strides, digest)
        return digest_expected(&self.shape, digest) if self.tells_shape else mix(0, digest)

    cdef size_t digest_axis_rules(self, size_t digest, View* view) noexcept:
        cdef Py_ssize_t strides[MAX_AXES]
        cdef int i
        if self.tells_strides and not strides_in_items(view, strides):
            return 0
        for i in range(self.tests.count):
            if self.tests.tests[i].axis >= view.ndim:
                return 0
            digest = digest * SPREAD + answers_to(&self.tests.tests[i], view.shape, strides)
        if not self.tells_strides:
            return digest
        return digest_sizes(&self.strides, digest, view.ndim, strides)

    cdef size_t digest_of(self, object value) except? 0:
        cdef ArrayView array
        if self.takes_shortcut(value):
            return self.digest
        cdef Py_ssize_t state = self.read(value, &array)
        if state < 0:
            return 0
        cdef size_t digest = self.digest_all_but_axes(&array, state)
        if not self.tells_shape:
            return mix(0, digest)
        if self.has_axis_rules:
            digest = self.digest_axis_rules(digest, &array.view)
        return digest_sizes(&self.shape, digest, array.view.ndim, array.view.shape)

    def parts(self):
        """All that it requires as plain data, each by the attribute of the array that it is about.

        A spec can leave out any of them but the first, which is about the array as a whole.
        """
        kind, dtype = self.kind, self.dtype
        dtype = dtype_key(dtype) if isinstance(dtype, cnp.dtype) else address_of(dtype)
        parts = [("", (dtype, kind.is_conj, kind.is_neg, kind.traits, self.state & ALIGNED_ITEMS))]
        optional = [
            (".type", self.tells_type, self.cls.key()),
            (".device", self.device, self.device),
            (".layout", self.layout, self.layout),
            (".writeable", self.state_mask & WRITEABLE, self.state & STATE_BITS["writeable"]),
            (".requires_grad", self.state_mask & REQUIRES_GRAD, self.state & REQUIRES_GRAD),
            (".aligned", self.state_mask & ALIGNED_ADDRESS, self.alignment(self.state)),
            (".ndim", self.tells_shape, (self.shape.ndim, self.tells_strides)),
        ]
        parts += [(name, expected) for name, is_told, expected in optional if is_told]
        for what, ranges in ("shape", self.shape_key), ("strides", self.strides_key):
            parts += [(f".{what}[{i}]", each) for i, each in enumerate(ranges)]
        for rule, expected in zip(self.tests.rules, self.tests.expected()):
            parts.append((f".{rule[0]}[{rule[1]}]", (rule, expected)))
        return parts

    cdef tuple size_ranges(self):
        return self.shape_key

    cdef str alignment(self, size_t state):
        return f"{'' if state & ALIGNED_ADDRESS else 'not '}aligned to {self.align_mask + 1} bytes"

    cdef str expectation(self):
        is_named = self.tells_type and self.cls.get() is not cnp.ndarray
        noun = self.cls.describe() if is_named else "array"
        shape = f"shape {describe_sizes(&self.shape)}" if self.tells_shape else "any shape"
        notes = [f"a {spell_dtype(self.dtype)} {noun} of {shape}"]
        if self.device is not None and not self.is_ndarray:
            notes[0] += f" on {self.device}"
        if any([each != ANY_STRIDE for each in self.strides_key]):
            notes.append(f"strides {describe_sizes(&self.strides)}")
        for index, rule in enumerate(self.tests.rules):
            notes.append(f"{rule[0]}[{rule[1]}] {self.tests.describe(index)}")
        flags = {
            f"layout {self.layout}": self.layout,
            "read-only": self.state_mask & WRITEABLE and not self.state & STATE_BITS["writeable"],
            "requires_grad": self.state & REQUIRES_GRAD,
            "conjugate": self.kind.is_conj,
            "negative": self.kind.is_neg,
            self.alignment(self.state): self.state_mask & ALIGNED_ADDRESS,
        }
        return ", ".join([*notes, *[note for note in flags if flags[note]], *self.kind.traits])

    cdef object mismatch(self, object value, str name):
        cdef ArrayView array
        cls = type_of(value)
        if self.tells_type and not refers_to(self.cls, cls):
            return Mismatch(f"type({name})", "type", self.cls.describe(), type_name(cls))
        cdef Py_ssize_t state = self.read(value, &array)
        if state < 0 and not self.tells_type and cached_reader_for(cls) is None:
            return type_mismatch(name, "an array or a tensor", value)
        if state < 0:
            noun = "an array" if cached_reader_for(cls) is None else "a tensor"
            return Mismatch(name, "type", self.expectation(), f"{noun} that cannot be used")
        detach(&array.view)
        dtype, device = <object>array.dtype, <str>array.device
        if not self.has_dtype(<PyObject*>dtype):
            if isinstance(dtype, cnp.dtype) and isinstance(self.dtype, cnp.dtype):
                return explain_dtype(self.dtype, dtype, name)
            return Mismatch(f"{name}.dtype", "dtype", spell_dtype(self.dtype), spell_dtype(dtype))
        if self.device is not None and device is not self.device:
            return Mismatch(f"{name}.device", "device", self.device, device)
        return self.explain_axes(&array.view, name) or self.explain_rest(&array.view, state, name)

    cdef object explain_axes(self, View* view, str name):
        cdef Py_ssize_t strides[MAX_AXES]
        if self.tells_shape and not sizes_match(&self.shape, view.ndim, view.shape):
            return explain_sizes(&self.shape, view.ndim, view.shape, name, "shape")
        if self.tells_strides and not strides_in_items(view, strides):
            return Mismatch(f"{name}.strides", "strides", "whole items", "none such")
        if self.tells_strides and not sizes_match(&self.strides, view.ndim, strides):
            return explain_sizes(&self.strides, view.ndim, strides, name, "strides")
        return self.tests.explain(view.shape, strides, name)

    cdef object explain_rest(self, View* view, size_t state, str name):
        layout = self.layout and layout_name(view)
        if layout != self.layout:
            return Mismatch(f"layout of {name}", "layout", self.layout, layout)
        expected = self.words_for(self.kind, self.state)
        actual = self.words_for(<Kind>view.kind, state)
        for (spelling, cause, wanted), (_, _, found) in zip(expected, actual):
            if wanted != found:
                return Mismatch(spelling.format(name), cause, wanted, found)
        return Mismatch(name, "value", self.expectation(), "one that has changed since")

    cdef tuple words_for(self, Kind kind, size_t state):
        """For each of the remaining facts: its spelling, the cause of a miss, and its value."""
        writeable = "unknown" if state & MAYBE_WRITEABLE else str(state & WRITEABLE != 0)
        return (
            ("{}.flags.writeable" if self.is_ndarray else "writeability of {}", "layout",
             writeable),
            ("{}.flags.aligned" if self.is_ndarray else "alignment of the items of {}", "layout",
             str(state & ALIGNED_ITEMS != 0)),
            ("{}.requires_grad", "requires_grad", str(state & REQUIRES_GRAD != 0)),
            ("{}.is_conj()", "layout", str(kind.is_conj)),
            ("{}.is_neg()", "layout", str(kind.is_neg)),
            ("traits of {}", "type", ", ".join(kind.traits) or "none"),
            ("address of {}", "alignment", self.alignment(state)),
        )
