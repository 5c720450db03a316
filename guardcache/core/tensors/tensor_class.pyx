"""Everything that sorts a tensor into a class, in one check."""

cimport cython
from cpython.object cimport PyObject

from guardcache.core.arguments cimport require_count, wrong_type
from guardcache.core.capi cimport mix
from guardcache.core.guard cimport GuardBase
from guardcache.core.guards.sizes cimport (
    Sizes,
    describe_sizes,
    digest_expected,
    digest_sizes,
    explain_sizes,
    family_of,
    free_sizes,
    parse_ranges,
    sizes_match,
)
from guardcache.core.ref cimport Ref, refers_to
from guardcache.core.tensors.views cimport (
    WITH_ADDRESS,
    WITH_GRAD,
    Kind,
    TensorReader,
    View,
    axes_tuple,
    detach,
    is_multiple,
    layout_name,
    order_of,
    reader_for,
)

from guardcache.core.wording import Mismatch, type_mismatch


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
        self.align = 0 if align is None else require_count("align", align)
        if align is not None and not self.align:
            raise ValueError("align must be positive, but is 0")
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
        self.key = (self.tensor_type.key(), id(self.kind), self.align, self.state, shape_key)
        self.family = (self.tensor_type.key(), self.align, family_of(&self.shape))
        self.digest = digest_expected(&self.shape, mix(<size_t>view.kind, self.state))

    def __dealloc__(self):
        free_sizes(&self.shape)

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
        if view.ndim < 0:
            return Mismatch(f"{name}.shape", "shape", describe_sizes(&self.shape), "no fixed shape")
        shape = axes_tuple(view.ndim, view.shape)
        return explain_sizes(&self.shape, shape, f"{name}.shape", "shape")
