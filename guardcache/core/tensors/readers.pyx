"""Reading dense tensors without Python code, and doing so through DLPack."""

cimport cython
from cpython.exc cimport PyErr_Clear
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, uint32_t, uint64_t

from guardcache.core.capi cimport GC_FREE_THREADED, mix
from guardcache.core.guards.sizes cimport MAX_AXES
from guardcache.core.lookup.words cimport Words
from guardcache.core.tensors.views cimport (
    WITH_ADDRESS,
    WITH_ALLOCATION,
    WITH_GRAD,
    Kind,
    TensorReader,
    View,
    is_empty,
)


cdef inline bint apply_offset(View* view, size_t offset) noexcept:
    """Add `offset`, in items, to the address. False if the tensor's memory was freed."""
    view.item_stride, view.has_address = 1, True
    if is_empty(view):
        view.address = 0
        return True
    if view.address == 0:
        return False
    view.address += offset * (<Kind>view.kind).itemsize
    return True


cdef bint same_memory(View* a, View* b) noexcept:
    if a.ndim != b.ndim or not b.has_address or a.address != b.address:
        return False
    for axis in range(a.ndim):
        if a.shape[axis] != b.shape[axis] or a.strides[axis] != b.strides[axis]:
            return False
    return True


cdef class QuickReader(TensorReader):
    """Asks the adapter once for each signature, and trusts its own reading if the two agree."""

    cdef bint requires_grad(self, object tensor) except -1:
        raise NotImplementedError

    cdef Py_ssize_t read_quickly(self, object tensor, View* view, Signature* signature) except -2:
        """Fill in sizes and address. Return the offset of the first item, or -1 to give up."""
        return -1

    cdef bint pin_fields(self, object tensor, Words words, int wanted) except -1:
        """Pin all that those two methods read."""
        return False

    cdef PyObject* known_kind(self, object tensor, Signature* signature) except? NULL:
        """NULL unless the tensor can be read without the adapter."""
        cdef View view
        cdef Py_ssize_t offset = self.read_quickly(tensor, &view, signature)
        view.kind = NULL if offset < 0 else slot_for(self.slots, signature).kind
        return view.kind if view.kind != NULL and apply_offset(&view, offset) else NULL

    cdef bint pin(self, object tensor, Words words, int wanted) except -1:
        cdef Signature signature
        return (
            not wanted & WITH_ALLOCATION
            and words.pin_type_of(tensor)
            and self.pin_fields(tensor, words, wanted)
            and self.known_kind(tensor, &signature) != NULL
        )

    cdef bint read(self, object tensor, View* view, int wanted) except -1:
        cdef Signature signature
        if wanted & WITH_ALLOCATION:
            return TensorReader.read(self, tensor, view, wanted)
        # This comes first, because a mode can run Python code here and the rest is borrowed.
        view.requires_grad = wanted & WITH_GRAD and self.requires_grad(tensor)
        cdef Py_ssize_t offset = self.read_quickly(tensor, view, &signature)
        if offset < 0:
            return TensorReader.read(self, tensor, view, wanted)
        if GC_FREE_THREADED:
            with cython.critical_section(self):
                view.kind = slot_for(self.slots, &signature).kind
        else:
            view.kind = slot_for(self.slots, &signature).kind
        if view.kind != NULL and apply_offset(view, offset):
            return True
        return self.ask_and_learn(tensor, view, wanted)

    cdef bint ask_and_learn(self, object tensor, View* view, int wanted) except -1:
        cdef Signature signature
        cdef View own
        if not TensorReader.read(self, tensor, view, wanted | WITH_ADDRESS):
            return False
        if not view.is_allocated or view.strides == NULL:
            return True
        own.kind = view.kind
        offset = self.read_quickly(tensor, &own, &signature)
        if offset >= 0 and apply_offset(&own, offset) and same_memory(&own, view):
            with cython.critical_section(self):
                slot = slot_for(self.slots, &signature)
                if slot.kind == NULL and self.count < SLOTS // 2:
                    slot.signature, slot.kind = signature, view.kind
                    self.count += 1
        return True


cdef inline Slot* slot_for(Slot* slots, Signature* wanted) noexcept:
    """The slot that holds the signature, or else the free one that would."""
    cdef uint64_t digest = mix(mix(wanted.flags, wanted.dtype), wanted.device)
    cdef size_t index = digest >> (64 - SLOT_BITS)
    while slots[index].kind != NULL and not (
        slots[index].signature.flags == wanted.flags
        and slots[index].signature.dtype == wanted.dtype
        and slots[index].signature.device == wanted.device
    ):
        index = (index + 1) & (SLOTS - 1)
    return &slots[index]


# These follow version 1 of DLPack's ABI.
cdef struct DLTensor:
    void* data
    uint32_t device_type, device_id
    int32_t ndim
    uint32_t dtype  # code, bits and observers
    Py_ssize_t* shape
    Py_ssize_t* strides
    uint64_t byte_offset


cdef struct ExchangeAPI:
    uint32_t major, minor
    void* previous_api
    void* owning_functions[3]
    int (*borrow)(PyObject* tensor, DLTensor* out) noexcept


cdef enum:
    EXTENSION_DEVICE = 12  # stands for every device that DLPack has no number for


cdef ExchangeAPI* exchange_api(object tensor_type) except? NULL:
    capsule = getattr(tensor_type, "__dlpack_c_exchange_api__", None)
    if sizeof(Py_ssize_t) != 8 or not PyCapsule_IsValid(capsule, b"dlpack_exchange_api"):
        return NULL
    api = <ExchangeAPI*>PyCapsule_GetPointer(capsule, b"dlpack_exchange_api")
    return api if api.major == 1 and api.borrow != NULL else NULL


cdef object require_descriptor(object value):
    if not hasattr(type(value), "__get__"):
        raise TypeError(f"{value!r} is not a descriptor")
    return value


def has_exchange_api(tensor_type):
    return exchange_api(tensor_type) != NULL


@cython.final
cdef class DLPackReader(QuickReader):
    """Reads instances of exactly `tensor_type` through DLPack's C exchange API.

    A tensor requires a gradient if the descriptor `grad` gives `grad_value`. It is exported only if
    the method `precondition` gives True. What DLPack does not show comes from the methods in
    `flags` and, where two dtypes export alike, from the descriptor `dtype`.
    """

    cdef ExchangeAPI* api
    cdef object grad, grad_value, precondition, dtype
    cdef tuple flags

    def __cinit__(
        self, adapter, tensor_type, grad, grad_value, *, precondition=None, flags=(), dtype=None
    ):
        self.api = exchange_api(tensor_type)
        if self.api == NULL:
            raise TypeError(f"{tensor_type!r} lacks version 1 of DLPack's C exchange API")
        self.grad, self.grad_value = require_descriptor(grad), grad_value
        self.precondition, self.flags = precondition, tuple(flags)
        self.dtype = None if dtype is None else require_descriptor(dtype)

    cdef bint requires_grad(self, object tensor) except -1:
        return get(self.grad, tensor) is self.grad_value

    cdef Py_ssize_t read_quickly(self, object tensor, View* view, Signature* signature) except -2:
        cdef DLTensor out
        if self.precondition is not None and self.precondition(tensor) is not True:
            return -1
        signature.flags = 0
        for flag in self.flags:
            signature.flags = signature.flags << 1 | (flag(tensor) is True)
        dtype = None if self.dtype is None else get(self.dtype, tensor)
        if self.api.borrow(<PyObject*>tensor, &out) != 0:
            PyErr_Clear()
            return -1
        if out.ndim > MAX_AXES or out.strides == NULL or out.device_type == EXTENSION_DEVICE:
            return -1
        signature.dtype = out.dtype if dtype is None else <size_t><PyObject*>dtype
        signature.device = <uint64_t>out.device_type << 32 | out.device_id
        view.ndim, view.shape, view.strides = out.ndim, out.shape, out.strides
        view.address = <size_t>out.data + out.byte_offset
        return 0
