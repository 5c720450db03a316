"""Reading an array of any kind into one C structure: NumPy's, a framework's or a foreign one."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from guardcache.core.capi cimport gc_dict_get
from guardcache.core.guards.sizes cimport MAX_AXES
from guardcache.core.tensors.foreign cimport read_foreign
from guardcache.core.tensors.views cimport (
    WITH_ADDRESS,
    WITH_GRAD,
    axes_tuple,
    detach,
    layout_name,
    read_array_or_tensor,
    reader_for,
)

import weakref
from functools import partial

import numpy as np

from guardcache.core.tensors import adapters
from guardcache.core.tensors.adapters import StandIn

cnp.import_array()

cdef enum:
    MAX_LISTED = 16

# The classes that adapters list live for good, and so do their readers.
cdef struct Listed:
    PyObject* cls
    PyObject* reader

cdef Listed listed[<int>MAX_LISTED]
cdef dict unlisted = {}  # by address: the reader, the number of tensor types then, a weak reference
cdef object tensor_types = adapters.listed_addresses
cdef View plain_view

read_array_or_tensor(np.empty(0), &plain_view, 0)
PLAIN = <Kind>plain_view.kind


cdef TensorReader cached_reader_for(object cls):
    """As `reader_for`, but with no Python code once the class has been seen."""
    cdef int index = 0
    while index < MAX_LISTED and listed[index].cls != NULL:
        if listed[index].cls == <PyObject*>cls and listed[index].reader != NULL:
            return <TensorReader>listed[index].reader
        index += 1
    address, count = <size_t><PyObject*>cls, len(tensor_types)
    known = gc_dict_get(unlisted, address, None)
    if known is not None and known[1] == count:
        return known[0]
    reader = reader_for(cls)
    unlisted[address] = reader, count, weakref.ref(cls, partial(unlisted.pop, address))
    if address in tensor_types:
        with cython.critical_section(unlisted):
            if index < MAX_LISTED and listed[index].cls == NULL:
                listed[index].cls, listed[index].reader = <PyObject*>cls, <PyObject*>reader
    return reader


cdef object read_other(object value, ArrayView* array, int wanted):
    reader = cached_reader_for(type(value))
    if reader is not None:
        return value if read_by(reader, value, array, wanted) else None
    array.cls, array.view.kind = class_of(value), <PyObject*>PLAIN
    return read_foreign(value, array, wanted)


@cython.final
@cython.no_gc_clear
cdef class ArrayReading:
    """All that can class an array, as it was at one moment. It does not keep the array alive."""

    def __init__(self):
        raise TypeError("an ArrayReading comes from reading_of")

    def __cinit__(self):
        self.array.view.kind, self.array.view.ndim = <PyObject*>PLAIN, -1

    @property
    def shape(self):
        cdef View* view = &self.array.view
        return None if view.ndim < 0 else axes_tuple(view.ndim, view.shape)

    @property
    def strides(self):
        """In items. None unless the layout is dense and each is a whole number of them."""
        cdef View* view = &self.array.view
        if view.strides == NULL or view.item_stride == 0:
            return None
        steps = axes_tuple(view.ndim, view.strides)
        if any([step % view.item_stride for step in steps]):
            return None
        return tuple([step // view.item_stride for step in steps])

    @property
    def layout(self):
        return layout_name(&self.array.view)

    @property
    def address(self):
        return self.array.view.address if self.array.view.has_address else None

    @property
    def writeable(self):
        return None if self.array.writeable == UNKNOWN else bool(self.array.writeable)

    @property
    def requires_grad(self):
        return self.array.view.requires_grad

    @property
    def traits(self):
        """What else changes the meaning of its memory."""
        kind = <Kind>self.array.view.kind
        return kind.is_conj, kind.is_neg, kind.traits, self.array.has_aligned_items


cdef ArrayReading keep(ArrayReading reading):
    """Make it borrow nothing."""
    detach(&reading.array.view)
    reading.type, reading.dtype = <object>reading.array.cls, <object>reading.array.dtype
    reading.device = <str>reading.array.device
    return reading


def reading_of(value, bint with_address=True, bint takes_foreign=True):
    """None if `value` is no usable array. An exporter's own errors are raised."""
    if type(value) is StandIn:
        return value.reading
    if not (takes_foreign or cnp.PyArray_Check(value) or cached_reader_for(type(value))):
        return None
    cdef ArrayReading reading = ArrayReading.__new__(ArrayReading)
    cdef int wanted = WITH_GRAD | (WITH_ADDRESS if with_address else 0)
    return None if read_array(value, &reading.array, wanted) is None else keep(reading)


class _Echo:
    """An adapter to which a `TensorInfo` is the tensor."""

    def describe(self, info):
        return info

    def address(self, info):
        return info.address


def reading_for(info, bint is_tensor):
    """The reading that an array with this complete `TensorInfo` would give."""
    cdef ArrayReading reading = ArrayReading.__new__(ArrayReading)
    if len(info.shape or ()) > MAX_AXES:
        raise ValueError(f"shape has more than {MAX_AXES} axes")
    read_by(TensorReader(_Echo()), info, &reading.array, WITH_GRAD | WITH_ADDRESS)
    cls, dtype = info.type, info.dtype
    reading.array.cls = <PyObject*>cls
    if not is_tensor:
        reading.array.dtype, reading.array.writeable = <PyObject*>dtype, True
        reading.array.has_aligned_items = reading.array.view.address % dtype.alignment == 0
    return keep(reading)
