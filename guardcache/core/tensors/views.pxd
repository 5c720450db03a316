cimport cython
from cpython.object cimport PyObject

from guardcache.core.guards.sizes cimport MAX_AXES
from guardcache.core.lookup.words cimport Words


# What many tensors have in common. Kinds are interned for good, so they compare by address.
@cython.final
cdef class Kind:
    cdef object dtype  # interned
    cdef str device  # interned
    cdef str layout  # None if it follows from the strides
    cdef bint is_conj, is_neg
    cdef Py_ssize_t itemsize
    cdef tuple traits


cdef enum Order:
    NOT_DENSE
    C_ORDER
    F_ORDER
    STRIDED


# One reading of a tensor. It borrows from the tensor: use it before any Python code runs.
cdef struct View:
    PyObject* kind
    int ndim  # -1 if the shape is unknown
    const Py_ssize_t* shape
    const Py_ssize_t* strides  # NULL unless the layout is dense
    Py_ssize_t item_stride  # of adjacent items: 1 in a tensor, the item size in a NumPy array
    size_t address  # 0 for an empty tensor
    bint has_address
    bint requires_grad
    bint is_allocated
    Py_ssize_t copied_shape[<int>MAX_AXES]
    Py_ssize_t copied_strides[<int>MAX_AXES]


# What a reader is asked for beyond the kind, the shape and the strides, since it may cost extra.
cdef enum:
    WITH_ADDRESS = 1
    WITH_GRAD = 2
    WITH_ALLOCATION = 4


cdef class TensorReader:
    cdef object adapter

    cdef bint read(self, object tensor, View* view, int wanted) except -1
    cdef bint pin(self, object tensor, Words words, int wanted) except -1


cdef TensorReader known_reader_for(object cls)
cdef TensorReader reader_for(object cls)
cdef bint read_tensor(object value, View* view, int wanted) except -1
cdef bint read_array_or_tensor(object value, View* view, int wanted) except -1
cdef void detach(View* view) noexcept
cdef object intern_dtype(object dtype)
cdef str layout_name(View* view)


cdef inline bint is_empty(View* view) noexcept:
    for axis in range(view.ndim):
        if view.shape[axis] == 0:
            return True
    return False


cdef inline Order order_of(View* view) noexcept:
    """As in NumPy and torch, axes of size 1 do not count, and an empty tensor is contiguous."""
    cdef Py_ssize_t step = view.item_stride
    cdef bint is_c = True
    cdef int axis
    if view.strides == NULL:
        return NOT_DENSE
    for axis in range(view.ndim - 1, -1, -1):
        is_c &= view.strides[axis] == step or view.shape[axis] == 1
        step *= view.shape[axis]
    if is_c or step == 0:
        return C_ORDER
    step = view.item_stride
    for axis in range(view.ndim):
        if view.strides[axis] != step and view.shape[axis] != 1:
            return STRIDED
        step *= view.shape[axis]
    return F_ORDER


@cython.cdivision(True)
cdef inline bint is_multiple(size_t address, size_t align) noexcept:
    return address % align == 0 if align & (align - 1) else address & (align - 1) == 0


cdef inline tuple axes_tuple(int ndim, const Py_ssize_t* axes):
    return tuple([axes[axis] for axis in range(ndim)])
