"""Reading the C++ objects behind tensors, at the offsets that each `fields.py` has found."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t

from guardcache.core.guards.sizes cimport MAX_AXES
from guardcache.core.lookup.words cimport Words
from guardcache.core.tensors.readers cimport QuickReader, Signature, get, require_descriptor
from guardcache.core.tensors.views cimport WITH_ADDRESS, WITH_GRAD, Kind, View


cdef struct TorchFields:
    Py_ssize_t impl, dispatch_keys, dtype, sizes, storage_offset, autograd, storage, data
    Py_ssize_t requires_grad, grad_fn
    size_t plain_autograd


cdef struct PaddleFields:
    Py_ssize_t impl, autograd, sizes, strides, dtype, offset, holder, data, place, stop_gradient
    size_t dense_tensor


cdef enum:
    INLINE_SIZES = 5  # in torch
    PADDLE_AXES = 9  # after which comes the rank


cdef inline char* pointer_at(void* base, Py_ssize_t offset) noexcept:
    return (<char**>(<char*>base + offset))[0]


cdef char* pinned_pointer(Words words, void* base, Py_ssize_t offset) except? NULL:
    words.pin(<char*>base + offset)
    return pointer_at(base, offset)


cdef int pin_axes(Words words, View* view) except -1:
    cdef int axis
    for axis in range(view.ndim):
        words.pin(view.shape + axis)
        words.pin(view.strides + axis)
    return 0


@cython.final
cdef class TorchReader(QuickReader):
    """Reads a `c10::TensorImpl`. `grad` is the descriptor of `requires_grad`."""

    cdef TorchFields at
    cdef object grad

    def __cinit__(self, adapter, fields, grad):
        self.at, self.grad = fields._asdict(), require_descriptor(grad)

    def shortcut_for(self, tensor):
        """The fields of a `gc_torch_shortcut` for tensors of its kind; None if it is not known."""
        cdef Signature signature
        cdef PyObject* kind = self.known_kind(tensor, &signature)
        if kind == NULL:
            return None
        cdef char* impl = pointer_at(<PyObject*>tensor, self.at.impl)
        cdef dict offsets = self.at
        return {
            "dispatch_keys": signature.flags,
            "dtype_and_device": (<uint32_t*>(impl + self.at.dtype))[0],
            "itemsize": (<Kind>kind).itemsize,
            **{f"{name}_at": offset for name, offset in offsets.items()},
        }

    cdef bint requires_grad(self, object tensor) except -1:
        cdef char* meta = pointer_at(pointer_at(<PyObject*>tensor, self.at.impl), self.at.autograd)
        if meta == NULL:
            return False
        if meta[self.at.requires_grad] or pointer_at(meta, self.at.grad_fn) != NULL:
            return True
        # A view also requires a gradient if its base does.
        return <size_t>pointer_at(meta, 0) != self.at.plain_autograd and get(self.grad, tensor)

    cdef Py_ssize_t read_quickly(self, object tensor, View* view, Signature* signature) except -2:
        cdef char* impl = pointer_at(<PyObject*>tensor, self.at.impl)
        cdef char* storage = pointer_at(impl, self.at.storage)
        cdef Py_ssize_t* sizes = <Py_ssize_t*>(impl + self.at.sizes)  # the rank, then the sizes
        if storage == NULL or sizes[0] > MAX_AXES:
            return -1
        signature.flags = (<uint64_t*>(impl + self.at.dispatch_keys))[0]
        signature.dtype = (<uint16_t*>(impl + self.at.dtype))[0]
        signature.device = (<uint16_t*>(impl + self.at.dtype))[1]  # its type and its index
        view.ndim = sizes[0]
        if view.ndim <= INLINE_SIZES:
            view.shape, view.strides = sizes + 1, sizes + 1 + <int>INLINE_SIZES
        else:
            view.shape = <Py_ssize_t*>sizes[1]
            view.strides = view.shape + view.ndim
        view.address = <size_t>pointer_at(storage, self.at.data)
        return max((<Py_ssize_t*>(impl + self.at.storage_offset))[0], -1)

    cdef bint pin_fields(self, object tensor, Words words, int wanted) except -1:
        cdef Signature signature
        cdef View view
        if self.read_quickly(tensor, &view, &signature) < 0:
            return False
        cdef char* impl = pinned_pointer(words, <PyObject*>tensor, self.at.impl)
        words.pin(impl + self.at.dispatch_keys)
        words.pin(impl + self.at.dtype)
        words.pin(impl + self.at.sizes)
        if view.ndim > INLINE_SIZES:
            words.pin(impl + self.at.sizes + sizeof(Py_ssize_t))
        pin_axes(words, &view)
        words.pin(pinned_pointer(words, impl, self.at.storage) + self.at.data)
        if wanted & WITH_ADDRESS:
            words.pin(impl + self.at.storage_offset)
        if not (wanted & WITH_GRAD and pinned_pointer(words, impl, self.at.autograd)):
            return True
        cdef char* meta = pointer_at(impl, self.at.autograd)
        words.pin(meta + self.at.requires_grad)
        return (
            meta[self.at.requires_grad]
            or pinned_pointer(words, meta, self.at.grad_fn) != NULL
            or <size_t>pinned_pointer(words, meta, 0) == self.at.plain_autograd
        )


@cython.final
cdef class PaddleReader(QuickReader):
    """Reads a `phi::DenseTensor`."""

    cdef PaddleFields at

    def __cinit__(self, adapter, fields):
        self.at = fields._asdict()

    cdef bint requires_grad(self, object tensor) except -1:
        cdef char* meta = pointer_at(<PyObject*>tensor, self.at.autograd)
        return meta != NULL and (<int32_t*>(meta + self.at.stop_gradient))[0] == 0

    cdef Py_ssize_t read_quickly(self, object tensor, View* view, Signature* signature) except -2:
        cdef char* impl = pointer_at(<PyObject*>tensor, self.at.impl)
        if impl == NULL or <size_t>pointer_at(impl, 0) != self.at.dense_tensor:
            return -1
        cdef char* holder = pointer_at(impl, self.at.holder)
        view.shape = <Py_ssize_t*>(impl + self.at.sizes)
        view.strides = <Py_ssize_t*>(impl + self.at.strides)
        view.ndim = rank_after(view.shape)[0]
        if holder == NULL or view.ndim < 0 or rank_after(view.strides)[0] != view.ndim:
            return -1
        signature.flags = (<uint64_t*>(holder + self.at.place))[1]  # the kind of a plug-in device
        signature.device = (<uint16_t*>(holder + self.at.place))[0]
        signature.dtype = (<uint32_t*>(impl + self.at.dtype))[0]
        view.address = <size_t>pointer_at(holder, self.at.data)
        if view.address:
            view.address += <size_t>pointer_at(impl, self.at.offset)  # which counts bytes
        return 0

    cdef bint pin_fields(self, object tensor, Words words, int wanted) except -1:
        cdef Signature signature
        cdef View view
        if self.read_quickly(tensor, &view, &signature) < 0:
            return False
        cdef char* impl = pinned_pointer(words, <PyObject*>tensor, self.at.impl)
        words.pin(impl)
        words.pin(impl + self.at.dtype)
        words.pin(rank_after(view.shape))
        words.pin(rank_after(view.strides))
        pin_axes(words, &view)
        if wanted & WITH_ADDRESS:
            words.pin(impl + self.at.offset)
        cdef char* holder = pinned_pointer(words, impl, self.at.holder)
        words.pin(holder + self.at.data)
        words.pin(holder + self.at.place)
        words.pin(holder + self.at.place + sizeof(uint64_t))
        if wanted & WITH_GRAD and pinned_pointer(words, <PyObject*>tensor, self.at.autograd):
            words.pin(pointer_at(<PyObject*>tensor, self.at.autograd) + self.at.stop_gradient)
        return True


cdef inline const int32_t* rank_after(const Py_ssize_t* axes) noexcept:
    return <const int32_t*>(axes + <int>PADDLE_AXES)
