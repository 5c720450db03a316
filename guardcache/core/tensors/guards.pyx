"""Guards on tensors. Those about one property of their memory take NumPy arrays too."""

cimport cython
from cpython.object cimport PyObject

from guardcache.core.arguments cimport require_bool, require_count, require_name, wrong_type
from guardcache.core.capi cimport address_of, mix
from guardcache.core.guard cimport GuardBase
from guardcache.core.guards.dtypes cimport require_dtype
from guardcache.core.guards.sizes cimport (
    Sizes,
    describe_sizes,
    digest_expected,
    digest_sizes,
    explain_sizes,
    family_of,
    free_sizes,
    parse_ranges,
    parse_shape,
    parse_strides,
    sizes_match,
)
from guardcache.core.lookup.words cimport Words
from guardcache.core.ref cimport Ref, refers_to
from guardcache.core.tensors.views cimport (
    WITH_ADDRESS,
    WITH_ALLOCATION,
    WITH_GRAD,
    Kind,
    TensorReader,
    View,
    axes_tuple,
    detach,
    intern_dtype,
    is_multiple,
    known_reader_for,
    layout_name,
    order_of,
    read_array_or_tensor,
    read_tensor,
    reader_for,
)

import numpy as np

from guardcache.core.tensors.adapters import TensorInfo, adapters_after_seeing
from guardcache.core.wording import Mismatch, type_mismatch


cdef class TensorGuard(GuardBase):
    """Reads the value, and leaves the verdict on what was read to a subclass."""

    cdef int wanted
    cdef bint takes_arrays

    cdef bint holds(self, View* view) noexcept:
        return self.digest_view(view) == self.digest

    cdef size_t digest_view(self, View* view) noexcept:
        """The property as one word. Unless `holds` is overridden, it must lose nothing."""
        return 0

    cdef object explain(self, View* view, str name):
        raise NotImplementedError

    cdef inline bint read(self, object value, View* view) except -1:
        if self.takes_arrays:
            return read_array_or_tensor(value, view, self.wanted)
        return read_tensor(value, view, self.wanted)

    cdef bint test(self, object value) except -1:
        cdef View view
        return self.read(value, &view) and self.holds(&view)

    cdef bint pin(self, object value, object words) except -1:
        reader = known_reader_for(type(value))
        return reader is not None and reader.pin(value, <Words>words, self.wanted)

    cdef size_t digest_of(self, object value) except? 0:
        cdef View view
        return self.digest_view(&view) if self.read(value, &view) else 0

    cdef object mismatch(self, object value, str name):
        cdef View view
        if self.read(value, &view):
            detach(&view)
            return self.explain(&view, name)
        if reader_for(type(value)) is not None:
            return Mismatch(name, "type", self.expectation(), "a tensor that cannot be used")
        expected = "an array or a tensor" if self.takes_arrays else "a tensor"
        return type_mismatch(name, expected, value)


cdef inline size_t word_for(object interned) noexcept:
    return mix(0, <size_t><PyObject*>interned)  # one to one, as the multiplier is odd


cdef size_t require_align(object value) except 0:
    cdef size_t align = require_count("align", value)
    if not align:
        raise ValueError("align must be positive, but is 0")
    return align


cdef object parse_dtype(object dtype):
    for adapter in adapters_after_seeing(dtype):
        if isinstance(dtype, adapter.dtype_types):
            return dtype
    if isinstance(dtype, (np.dtype, type)):  # what JAX uses
        return require_dtype("dtype", dtype)
    raise wrong_type("dtype", "a framework's dtype, such as torch.float32", dtype)


cdef str parse_device(object device):
    if isinstance(device, str):
        return str.__str__(device)
    for adapter in adapters_after_seeing(device):
        name = adapter.device_name(device)
        if name is not None:
            return name
    raise wrong_type("device", "a str or a framework's device", device)


@cython.final
cdef class DtypeMatchGuard(TensorGuard):
    """Passes tensors of `dtype`, which is the framework's own object."""

    cdef object dtype

    def __cinit__(self, dtype):
        self.dtype = intern_dtype(parse_dtype(dtype))
        self.key = address_of(self.dtype)
        self.family, self.digest = (), word_for(self.dtype)

    cdef size_t digest_view(self, View* view) noexcept:
        return word_for((<Kind>view.kind).dtype)

    cdef str expectation(self):
        return f"a tensor of {self.dtype}"

    cdef object explain(self, View* view, str name):
        return Mismatch(f"{name}.dtype", "dtype", str(self.dtype), str((<Kind>view.kind).dtype))


@cython.final
cdef class ShapeMatchGuard(TensorGuard):
    """Passes tensors of `shape`, where None or a negative size is any from the minimum up."""

    cdef Sizes shape

    def __cinit__(self, shape, min_non_specialized_number=0):
        self.key = parse_shape(&self.shape, shape, min_non_specialized_number)
        self.family, self.digest = family_of(&self.shape), digest_expected(&self.shape, 0)

    def __dealloc__(self):
        free_sizes(&self.shape)

    cdef bint holds(self, View* view) noexcept:
        return sizes_match(&self.shape, view.ndim, view.shape)

    cdef size_t digest_view(self, View* view) noexcept:
        return digest_sizes(&self.shape, 0, view.ndim, view.shape)

    cdef tuple size_ranges(self):
        return self.key

    cdef str expectation(self):
        return f"a tensor of shape {describe_sizes(&self.shape)}"

    cdef object explain(self, View* view, str name):
        return explain_sizes(&self.shape, view.ndim, view.shape, name, "shape")


@cython.final
cdef class StridesMatchGuard(TensorGuard):
    """Passes `strides`, where None is any. They count items in a tensor and bytes in an array."""

    cdef Sizes strides

    def __cinit__(self, strides):
        self.takes_arrays = True
        self.key = parse_strides(&self.strides, strides)
        self.family, self.digest = family_of(&self.strides), digest_expected(&self.strides, 0)

    def __dealloc__(self):
        free_sizes(&self.strides)

    @property
    def _expected(self):
        return tuple([low if low == high else None for low, high in self.key])

    cdef bint holds(self, View* view) noexcept:
        return view.strides != NULL and sizes_match(&self.strides, view.ndim, view.strides)

    cdef size_t digest_view(self, View* view) noexcept:
        return digest_sizes(&self.strides, 0, view.ndim, view.strides) if view.strides else 0

    cdef str spell(self):
        return f"({', '.join(['any' if low < high else str(low) for low, high in self.key])})"

    cdef str expectation(self):
        return f"strides {self.spell()}"

    cdef object explain(self, View* view, str name):
        if view.strides == NULL:
            return Mismatch(f"layout of {name}", "layout", self.expectation(), layout_name(view))
        actual = axes_tuple(view.ndim, view.strides)
        return Mismatch(f"strides of {name}", "strides", self.spell(), str(actual))


@cython.final
cdef class LayoutMatchGuard(TensorGuard):
    """Passes `layout`: "C", else "F", else "strided", or a name such as "sparse_coo"."""

    def __cinit__(self, layout):
        self.takes_arrays = True
        self.key = require_name("layout", layout)
        self.family, self.digest = (), word_for(self.key)

    cdef size_t digest_view(self, View* view) noexcept:
        return word_for(layout_name(view))

    cdef str expectation(self):
        return f"layout {self.key}"

    cdef object explain(self, View* view, str name):
        return Mismatch(f"layout of {name}", "layout", self.key, layout_name(view))


@cython.final
cdef class DeviceMatchGuard(TensorGuard):
    """Passes what is on `device`: a framework's device, or its name in `describe_tensor`."""

    def __cinit__(self, device):
        self.takes_arrays = True
        self.key = intern(parse_device(device))
        self.family, self.digest = (), word_for(self.key)

    cdef size_t digest_view(self, View* view) noexcept:
        return word_for((<Kind>view.kind).device)

    cdef str expectation(self):
        return f"a value on {self.key}"

    cdef object explain(self, View* view, str name):
        return Mismatch(f"{name}.device", "device", self.key, (<Kind>view.kind).device)


@cython.final
cdef class AlignmentMatchGuard(TensorGuard):
    """Passes if the address of the first item is a multiple of `align`, or if it is not."""

    cdef size_t align
    cdef bint is_aligned

    def __cinit__(self, align, is_aligned=True):
        self.align = require_align(align)
        self.is_aligned = require_bool("is_aligned", is_aligned)
        self.takes_arrays, self.wanted = True, WITH_ADDRESS
        self.key = (self.align, self.is_aligned)
        self.family, self.digest = self.align, mix(1, self.is_aligned)

    cdef size_t digest_view(self, View* view) noexcept:
        return mix(1, is_multiple(view.address, self.align)) if view.has_address else 0

    cdef str expectation(self):
        return f"an address that is {'a' if self.is_aligned else 'no'} multiple of {self.align}"

    cdef object explain(self, View* view, str name):
        expected = "0" if self.is_aligned else "not 0"
        actual = str(view.address % self.align) if view.has_address else "no address"
        return Mismatch(f"address of {name} % {self.align}", "alignment", expected, actual)


@cython.final
cdef class RequiresGradMatchGuard(TensorGuard):
    """Passes tensors with this `requires_grad`, which in Paddle is `not stop_gradient`."""

    def __cinit__(self, requires_grad):
        self.wanted = WITH_GRAD
        self.key = require_bool("requires_grad", requires_grad)
        self.family, self.digest = (), mix(1, self.key)

    cdef size_t digest_view(self, View* view) noexcept:
        return mix(1, view.requires_grad)

    cdef str expectation(self):
        return f"a tensor with requires_grad={self.key}"

    cdef object explain(self, View* view, str name):
        actual = str(view.requires_grad)
        return Mismatch(f"{name}.requires_grad", "requires_grad", str(self.key), actual)


@cython.final
cdef class IsNotDenseTensorHoldAllocationMatchGuard(TensorGuard):
    """Passes tensors that have no allocated dense storage, such as lazy, meta and sparse ones."""

    def __cinit__(self):
        self.wanted = WITH_ALLOCATION
        self.key = ()

    cdef bint holds(self, View* view) noexcept:
        return not view.is_allocated

    cdef str expectation(self):
        return "a tensor without allocated dense storage"

    cdef object explain(self, View* view, str name):
        return Mismatch(f"storage of {name}", "layout", "none that is dense", "an allocation")


@cython.final
cdef class TensorClassGuard(GuardBase):
    """Passes tensors like `tensor` whose sizes lie in `ranges`, a `(low, high)` for each axis.

    Alike are the exact type, dtype, device, layout, `requires_grad`, conjugate and negative bits,
    and whether the address is a multiple of `align`.
    """

    cdef Ref tensor_type
    cdef TensorReader reader
    cdef Kind kind
    cdef size_t align  # 0 if any address will do
    cdef int wanted
    cdef size_t state
    cdef Sizes shape
    cdef tuple facts

    def __cinit__(self, tensor, ranges, align=None):
        cdef View view
        self.align = 0 if align is None else require_align(align)
        self.wanted = WITH_GRAD | (WITH_ADDRESS if self.align else 0)
        self.reader = reader_for(type(tensor))
        if self.reader is None or not self.reader.read(tensor, &view, self.wanted):
            raise wrong_type("tensor", "a usable tensor", tensor)
        detach(&view)
        if view.ndim < 0:
            raise ValueError(f"tensor has no fixed shape: its layout is {layout_name(&view)}")
        self.tensor_type = Ref(type(tensor))
        self.refs = (self.tensor_type,)
        self.kind, self.state = <Kind>view.kind, self.state_of(&view)
        self.facts = self.facts_of(&view)
        shape_key = parse_ranges(&self.shape, ranges)
        if len(shape_key) != view.ndim:
            raise ValueError(f"ranges has {len(shape_key)} axes, but the tensor has {view.ndim}")
        self.key = self.tensor_type.key(), address_of(self.kind), self.align, self.state, shape_key
        self.family = (self.tensor_type.key(), self.align, family_of(&self.shape))
        self.digest = digest_expected(&self.shape, mix(<size_t>view.kind, self.state))

    def __dealloc__(self):
        free_sizes(&self.shape)

    @property
    def _expected(self):
        """The class, without a shape, and the range of each size."""
        kind = self.kind
        like = TensorInfo(
            "", self.tensor_type.get(), kind.dtype, None, None, self.facts[2][2], kind.device,
            bool(self.state & 1), kind.is_conj, kind.is_neg, traits=kind.traits,
        )
        return like, self.key[-1]

    cdef inline bint is_aligned(self, View* view) noexcept:
        return self.align != 0 and view.has_address and is_multiple(view.address, self.align)

    cdef inline size_t state_of(self, View* view) noexcept:
        """What tensors of one kind and shape can still differ in."""
        cdef size_t alignment = (self.align != 0 and view.has_address) + self.is_aligned(view)
        return <size_t>order_of(view) << 3 | alignment << 1 | view.requires_grad

    cdef inline bint read(self, object value, View* view) except -1:
        return refers_to(self.tensor_type, type(value)) and self.reader.read(
            value, view, self.wanted
        )

    cdef bint test(self, object value) except -1:
        cdef View view
        return (
            self.read(value, &view)
            and view.kind == <PyObject*>self.kind
            and sizes_match(&self.shape, view.ndim, view.shape)
            and self.state_of(&view) == self.state
        )

    cdef bint pin(self, object value, object words) except -1:
        is_own = refers_to(self.tensor_type, type(value))
        return is_own and self.reader.pin(value, <Words>words, self.wanted)

    cdef size_t digest_of(self, object value) except? 0:
        cdef View view
        if not self.read(value, &view):
            return 0
        cdef size_t digest = mix(<size_t>view.kind, self.state_of(&view))
        return digest_sizes(&self.shape, digest, view.ndim, view.shape)

    cdef tuple facts_of(self, View* view):
        """All but the shape in words: the attribute, the cause of a miss and the value."""
        kind = <Kind>view.kind
        alignment = "unknown"
        if self.align and view.has_address:
            alignment = f"{'a' if self.is_aligned(view) else 'no'} multiple of {self.align}"
        return (
            ("{}.dtype", "dtype", str(kind.dtype)),
            ("{}.device", "device", kind.device),
            ("layout of {}", "layout", layout_name(view)),
            ("{}.requires_grad", "requires_grad", str(view.requires_grad)),
            ("{}.is_conj()", "layout", str(kind.is_conj)),
            ("{}.is_neg()", "layout", str(kind.is_neg)),
            ("traits of {}", "type", ", ".join(kind.traits) or "none"),
            ("address of {}", "alignment", alignment),
        )

    cdef tuple size_ranges(self):
        return self.key[-1]

    cdef str expectation(self):
        dtype, device, layout = [fact[2] for fact in self.facts[:3]]
        notes = [f"layout {layout}", *self.kind.traits]
        flags = {
            "requires_grad": self.state & 1,
            "conjugate": self.kind.is_conj,
            "negative": self.kind.is_neg,
            f"address {self.facts[-1][2]}": self.align,
        }
        notes += [note for note, applies in flags.items() if applies]
        return (
            f"a {dtype} {self.tensor_type.describe()} of shape {describe_sizes(&self.shape)} "
            f"on {device} ({', '.join(notes)})"
        )

    cdef object mismatch(self, object value, str name):
        cdef View view
        if not refers_to(self.tensor_type, type(value)):
            return type_mismatch(name, self.tensor_type.describe(), value)
        if not self.read(value, &view):
            return Mismatch(name, "type", self.expectation(), "a tensor that cannot be used")
        detach(&view)
        for (spelling, cause, expected), (_, _, actual) in zip(self.facts, self.facts_of(&view)):
            if expected != actual:
                return Mismatch(spelling.format(name), cause, expected, actual)
        return explain_sizes(&self.shape, view.ndim, view.shape, name, "shape")
