"""Reading the metadata of any framework's tensor into one C structure."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from guardcache.core.capi cimport address_of, gc_dict_get
from guardcache.core.dynamo cimport HiddenFromDynamo

from guardcache.core.tensors.adapters import BuiltInAdapter, TensorInfo, adapter_for

cnp.import_array()

cdef int EVERYTHING = WITH_ADDRESS | WITH_GRAD | WITH_ALLOCATION
cdef tuple ORDER_NAMES = tuple([intern(name) for name in ("strided", "C", "F", "strided")])
cdef dict dtypes = {}
cdef dict kinds = {}
cdef dict readers = {}  # by the address of a class that an adapter lists, and so keeps alive


@cython.final
cdef class Kind:
    pass


cdef object intern_dtype(object dtype):
    # With the class first, dtypes of different frameworks are never asked whether they are equal.
    return dtypes.setdefault((type(dtype), dtype), dtype)


cdef Kind kind_of(object info):
    layout = intern(info.layout) if info.strides is None else None
    dtype = intern_dtype(info.dtype)
    flags = info.is_conj, info.is_neg
    key = (address_of(dtype), info.device, layout, flags, info.itemsize, info.traits)
    cdef Kind kind = gc_dict_get(kinds, key, None)
    if kind is not None:
        return kind
    kind = Kind()
    kind.dtype, kind.device, kind.layout = dtype, intern(info.device), layout
    kind.is_conj, kind.is_neg = info.is_conj, info.is_neg
    kind.itemsize, kind.traits = info.itemsize, info.traits
    return kinds.setdefault(key, kind)


cdef class TensorReader:
    """Reads tensors by asking their adapter. Subclasses know quicker ways."""

    def __cinit__(self, adapter, *args, **kwargs):
        self.adapter = adapter

    cdef bint read(self, object tensor, View* view, int wanted) except -1:
        """Fill `view`, unless the tensor cannot be used."""
        cdef int axis
        with HiddenFromDynamo():
            info = self.adapter.describe(tensor)
        if info is None:
            return False
        if not isinstance(info, TensorInfo):
            raise TypeError(f"describe must return a TensorInfo or None, not {type(info).__name__}")
        shape, strides = info.shape, info.strides
        kind = kind_of(info)
        view.kind = <PyObject*>kind
        view.requires_grad, view.is_allocated = info.requires_grad, info.is_allocated
        view.ndim = -1 if shape is None or len(shape) > MAX_AXES else len(shape)
        view.shape, view.strides, view.item_stride = view.copied_shape, NULL, 1
        for axis in range(view.ndim):
            view.copied_shape[axis] = shape[axis]
        if strides is not None and view.ndim >= 0:
            if len(strides) != view.ndim:
                raise ValueError(f"describe gave strides {strides} for the shape {shape}")
            view.strides = view.copied_strides
            for axis in range(view.ndim):
                view.copied_strides[axis] = strides[axis]
        needs_address = wanted & WITH_ADDRESS and info.is_allocated
        with HiddenFromDynamo():
            address = self.adapter.address(tensor) if needs_address else None
        view.has_address = address is not None
        view.address = 0 if address is None or is_empty(view) else address
        return True

    cdef bint pin(self, object tensor, Words words, int wanted) except -1:
        """Pin all that `read` looks at, if it only reads memory. Return whether it does."""
        return False


cdef TensorReader known_reader_for(object cls):
    """Like `reader_for`, but it runs no Python code, and so gives None for a class that is new."""
    return gc_dict_get(readers, <size_t><PyObject*>cls, None)


cdef TensorReader reader_for(object cls):
    """The reader for the instances of `cls`; None if they are not tensors."""
    reader = known_reader_for(cls)
    if reader is not None:
        return reader
    adapter = adapter_for(cls)
    if adapter is None:
        return None
    if not any([cls is listed for listed in adapter.tensor_types]):
        return TensorReader(adapter)  # a subclass can override anything, and can die
    fast = adapter.fast_reader(cls) if isinstance(adapter, BuiltInAdapter) else None
    return readers.setdefault(address_of(cls), fast or TensorReader(adapter))


cdef bint read_tensor(object value, View* view, int wanted) except -1:
    reader = reader_for(type(value))
    return reader is not None and reader.read(value, view, wanted)


cdef Kind NUMPY_KIND = kind_of(TensorInfo("numpy", cnp.ndarray, None, (), (), itemsize=1))


cdef bint read_array_or_tensor(object value, View* view, int wanted) except -1:
    """Of a NumPy array, the kind tells only the device, and that strides count bytes."""
    if not cnp.PyArray_Check(value):
        return read_tensor(value, view, wanted)
    array = <cnp.ndarray>value
    view.kind, view.ndim = <PyObject*>NUMPY_KIND, cnp.PyArray_NDIM(array)
    view.shape = <const Py_ssize_t*>cnp.PyArray_DIMS(array)
    view.strides = <const Py_ssize_t*>cnp.PyArray_STRIDES(array)
    view.item_stride = cnp.PyArray_ITEMSIZE(array)
    view.address = <size_t>cnp.PyArray_DATA(array)
    view.has_address, view.is_allocated, view.requires_grad = True, True, False
    return True


cdef str layout_name(View* view):
    """An interned string."""
    return (<Kind>view.kind).layout or ORDER_NAMES[<int>order_of(view)]


def describe_tensor(value):
    """The `TensorInfo` of a tensor of any adapted framework; None for anything else."""
    cdef View view
    reader = reader_for(type(value))
    if reader is None or not reader.read(value, &view, EVERYTHING):
        return None
    detach(&view)
    kind = <Kind>view.kind
    return TensorInfo(
        framework=reader.adapter.name,
        type=type(value),
        dtype=kind.dtype,
        shape=None if view.ndim < 0 else axes_tuple(view.ndim, view.shape),
        strides=None if view.strides == NULL else axes_tuple(view.ndim, view.strides),
        layout=layout_name(&view),
        device=kind.device,
        requires_grad=view.requires_grad,
        is_conj=kind.is_conj,
        is_neg=kind.is_neg,
        address=view.address if view.has_address else None,
        itemsize=kind.itemsize,
        is_allocated=view.is_allocated,
        traits=kind.traits,
    )


cdef void detach(View* view) noexcept:
    """Make `view` borrow nothing from its tensor."""
    cdef int axis
    for axis in range(view.ndim):
        view.copied_shape[axis] = view.shape[axis]
        if view.strides != NULL:
            view.copied_strides[axis] = view.strides[axis]
    view.shape = view.copied_shape
    if view.strides != NULL:
        view.strides = view.copied_strides
