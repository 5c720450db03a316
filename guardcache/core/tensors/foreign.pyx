"""Reading an array that has no adapter, through the protocol by which it exports its memory."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from guardcache.core.capi cimport gc_dict_get
from guardcache.core.guards.sizes cimport MAX_AXES
from guardcache.core.tensors.array_view cimport UNKNOWN, WITH_OWNER
from guardcache.core.tensors.views cimport WITH_GRAD, View, is_empty

import numpy as np

cnp.import_array()


# These follow version 1 of DLPack's ABI.
cdef struct DLTensor:
    void* data
    int device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset


cdef struct VersionedTensor:
    uint32_t major, minor
    void* manager
    void* deleter
    uint64_t flags
    DLTensor tensor


cdef enum:
    READ_ONLY = 1
    IS_COPIED = 2

cdef dict DLPACK_DEVICES = {
    2: "cuda", 3: "cuda_host", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm", 11: "rocm_host",
    13: "cuda_managed", 14: "oneapi", 15: "webgpu",
}
cdef dict DLPACK_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
cdef set NUMPY_NAMES = {
    "bool8", "float16", "float32", "float64", "complex64", "complex128",
    *[f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)],
}

cdef str CPU = intern("cpu"), CUDA = intern("cuda")
cdef object NumPyScalar = np.generic
cdef dict dtypes = {}  # by how a protocol spells them. They are kept for good, as views borrow them
cdef dict devices = {}


cdef object read_foreign(object value, ArrayView* array, int wanted):
    """Fill `array` but for its class and kind, and return the export. None if there is none."""
    if value is None or type(value) is tuple or isinstance(value, (int, float, str, type)):
        return None
    if issubclass(type(value), NumPyScalar):  # a number, whatever it exports
        return None
    owner = refusal = None
    array.view.has_address = True
    if PyObject_CheckBuffer(value):
        try:
            owner = read_buffer(value, array)
        except (BufferError, TypeError, ValueError) as error:  # as for memory on a device
            refusal = error
    if owner is None:
        owner = read_other_protocols(value, array)
    if owner is None:
        if refusal is not None:
            raise refusal
        return None
    array.has_aligned_items = has_aligned_items(array)
    array.view.has_address |= wanted & WITH_OWNER != 0
    array.view.requires_grad = wanted & WITH_GRAD and getattr(value, "requires_grad", None) is True
    return owner


cdef object read_other_protocols(object value, ArrayView* array):
    interface = getattr(value, "__array_interface__", None)
    if interface is not None:
        array.device = <PyObject*>CPU
        return read_interface(value, interface, array)
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is not None:
        ask = getattr(value, "__dlpack_device__", None)  # the interface does not say which GPU
        device = CUDA if ask is None else device_name(tuple(ask()))
        array.device = <PyObject*>device
        return read_interface(value, interface, array)
    export = getattr(value, "__dlpack__", None)
    return None if export is None else read_dlpack(export, array)


cdef object read_buffer(object value, ArrayView* array):
    memory = PyMemoryView_FromObject(value)
    cdef Py_buffer* buffer = PyMemoryView_GET_BUFFER(memory)
    cdef int axis
    if buffer.suboffsets != NULL:
        raise BufferError("its buffer is not one block of memory")
    key = <bytes>buffer.format, buffer.itemsize
    dtype = gc_dict_get(dtypes, key, None)
    if dtype is None:
        dtype = dtypes.setdefault(key, np.asarray(memory).dtype)
    array.dtype, array.device = <PyObject*>dtype, <PyObject*>CPU
    array.writeable, array.view.address = not buffer.readonly, <size_t>buffer.buf
    start_axes(&array.view, buffer.ndim, buffer.itemsize)
    for axis in range(buffer.ndim):
        array.view.copied_shape[axis] = buffer.shape[axis]
        array.view.copied_strides[axis] = buffer.strides[axis]
    return memory


cdef object read_interface(object value, object interface, ArrayView* array):
    cdef int axis
    if not isinstance(interface, dict):
        raise TypeError(f"its array interface is a {type(interface).__name__}, not a dict")
    if interface.get("mask") is not None:
        raise ValueError("its array interface has a mask")
    shape, strides, data = interface["shape"], interface.get("strides"), interface["data"]
    cdef cnp.dtype dtype = interface_dtype(interface)
    array.dtype = <PyObject*>dtype
    start_axes(&array.view, len(shape), dtype.itemsize)
    for axis in range(array.view.ndim):
        array.view.copied_shape[axis] = shape[axis]
        if strides is not None:
            array.view.copied_strides[axis] = strides[axis]
    if strides is None:
        set_c_strides(&array.view)
    if isinstance(data, tuple):
        array.view.address, array.writeable = data[0] or 0, not data[1]
        return value, interface
    memory = PyMemoryView_FromObject(data)
    array.view.address = <size_t>PyMemoryView_GET_BUFFER(memory).buf + interface.get("offset", 0)
    array.writeable = not PyMemoryView_GET_BUFFER(memory).readonly
    array.view.has_address = False  # it may be a new copy each time, as of an image
    return memory


cdef object interface_dtype(dict interface):
    key = spelling = interface["typestr"]
    if spelling[1:2] == "V" and any([field[0] for field in interface.get("descr", ())]):
        spelling = interface["descr"]
        key = repr(spelling)
    dtype = gc_dict_get(dtypes, key, None)
    return dtypes.setdefault(key, np.dtype(spelling)) if dtype is None else dtype


cdef object read_dlpack(object export, ArrayView* array):
    cdef VersionedTensor* versioned
    cdef DLTensor* tensor
    cdef int axis
    try:
        capsule = export(max_version=(1, 0))
    except TypeError:  # from before DLPack had versions
        capsule = export()
    # As nobody takes the tensor out of it, the capsule frees the export when it dies.
    if PyCapsule_IsValid(capsule, b"dltensor"):
        tensor, array.writeable = <DLTensor*>PyCapsule_GetPointer(capsule, b"dltensor"), UNKNOWN
    else:
        versioned = <VersionedTensor*>PyCapsule_GetPointer(capsule, b"dltensor_versioned")
        if versioned.major != 1:
            raise BufferError(f"it exports version {versioned.major} of DLPack, not 1")
        tensor, array.writeable = &versioned.tensor, not versioned.flags & READ_ONLY
        array.view.has_address = not versioned.flags & IS_COPIED
    dtype, device = dlpack_dtype(tensor), device_name((tensor.device_type, tensor.device_id))
    array.dtype, array.device = <PyObject*>dtype, <PyObject*>device
    array.view.address = <size_t>tensor.data + tensor.byte_offset
    start_axes(&array.view, tensor.ndim, (tensor.bits * tensor.lanes + 7) // 8)
    for axis in range(tensor.ndim):
        array.view.copied_shape[axis] = tensor.shape[axis]
        if tensor.strides != NULL:
            array.view.copied_strides[axis] = tensor.strides[axis] * array.view.item_stride
    if tensor.strides == NULL:
        set_c_strides(&array.view)
    return capsule


cdef object dlpack_dtype(DLTensor* tensor):
    """NumPy's dtype, or else a name such as "bfloat16"."""
    key = tensor.code, tensor.bits, tensor.lanes
    dtype = gc_dict_get(dtypes, key, None)
    if dtype is not None:
        return dtype
    name = f"{DLPACK_CODES.get(tensor.code, f'code{tensor.code}_')}{tensor.bits}"
    name += f"x{tensor.lanes}" if tensor.lanes != 1 else ""
    dtype = np.dtype("bool" if name == "bool8" else name) if name in NUMPY_NAMES else intern(name)
    return dtypes.setdefault(key, dtype)


cdef str device_name(tuple device):
    name = gc_dict_get(devices, device, None)
    if name is not None:
        return name
    kind, index = map(int, device)
    name = CPU if kind == 1 else intern(f"{DLPACK_DEVICES.get(kind, f'device{kind}')}:{index}")
    return devices.setdefault(device, name)


cdef int start_axes(View* view, Py_ssize_t ndim, Py_ssize_t itemsize) except -1:
    if not 0 <= ndim <= MAX_AXES:
        raise ValueError(f"it has {ndim} axes, and the limit is {MAX_AXES}")
    view.ndim, view.item_stride = ndim, itemsize
    view.shape, view.strides = view.copied_shape, view.copied_strides
    return 0


cdef void set_c_strides(View* view) noexcept:
    cdef Py_ssize_t step = view.item_stride
    cdef int axis
    for axis in range(view.ndim - 1, -1, -1):
        view.copied_strides[axis] = step
        step *= view.shape[axis]


@cython.cdivision(True)
cdef bint has_aligned_items(ArrayView* array) noexcept:
    """As NumPy's flag."""
    cdef size_t bits = array.view.address
    cdef int axis
    if not isinstance(<object>array.dtype, cnp.dtype) or is_empty(&array.view):
        return True
    for axis in range(array.view.ndim):
        if array.view.shape[axis] > 1:
            bits |= <size_t>array.view.strides[axis]
    return bits % <size_t>max((<cnp.dtype>array.dtype).alignment, 1) == 0
