"""Calling what a backend has compiled: passing its inputs, and checking them and its outputs."""

cimport cython
from cpython.object cimport PyObject

from guardcache.core.capi cimport (
    PyVectorcall_Call,
    PyVectorcall_NARGS,
    gc_enable_vectorcall,
    vectorcallfunc,
)
from guardcache.core.guard cimport GuardBase
from guardcache.core.lookup.words cimport Words
from guardcache.core.stack cimport gc_call
from guardcache.core.values cimport as_tuple

from guardcache.core.wording import Mismatch, type_mismatch


cpdef object checked_outputs(object outputs, Py_ssize_t count):
    """A bare array would unpack into its rows, and give a wrong result in place of an error."""
    is_sequence = isinstance(outputs, (tuple, list))
    if is_sequence and len(outputs) == count:
        return outputs
    found = f"{len(outputs)} values" if is_sequence else type(outputs).__name__
    raise TypeError(f"the backend's callable must return a tuple of {count} output(s), not {found}")


@cython.final
cdef class CheckedCall:
    """Calls `function` and checks its outputs. With `picks_first` it returns just the first."""

    cdef readonly object function
    cdef Py_ssize_t count
    cdef bint picks_first
    cdef vectorcallfunc vectorcall

    def __cinit__(self, function, Py_ssize_t count, bint picks_first=False):
        self.function, self.count, self.picks_first = function, count, picks_first
        self.vectorcall = <vectorcallfunc>call
        gc_enable_vectorcall(self, &self.vectorcall, False)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)


cdef object call(CheckedCall self, PyObject** args, size_t nargsf, PyObject* names):
    outputs = checked_outputs(gc_call(self.function, args, nargsf, names), self.count)
    return outputs[0] if self.picks_first else outputs


@cython.final
cdef class PackedCall:
    """Calls `function` with tuples of its `first` and its next `second` arguments, and the rest."""

    cdef object function
    cdef Py_ssize_t first, second
    cdef vectorcallfunc vectorcall

    def __cinit__(self, function, size_t first, size_t second):
        self.function, self.first, self.second = function, first, second
        self.vectorcall = <vectorcallfunc>call_packed
        gc_enable_vectorcall(self, &self.vectorcall, False)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)


cdef object call_packed(PackedCall self, PyObject** args, size_t nargsf, PyObject* names):
    cdef Py_ssize_t packed = self.first + self.second
    cdef Py_ssize_t rest = PyVectorcall_NARGS(nargsf) - packed
    if rest < 0 or names != NULL:
        raise TypeError(f"it takes {packed} or more arguments, all by position")
    first, second = as_tuple(args, self.first), as_tuple(args + self.first, self.second)
    return self.function(first, second, *as_tuple(args + packed, rest))


@cython.final
cdef class StorageOffsetGuard(GuardBase):
    """Passes tensors of exactly `tensor_type` whose `storage_offset()` is `offset`.

    `fields` say where such a tensor keeps that number. If they are None, it is asked.
    """

    cdef object tensor_type
    cdef Py_ssize_t offset, impl_at, offset_at

    def __cinit__(self, tensor_type, Py_ssize_t offset, fields):
        self.tensor_type, self.offset = tensor_type, offset
        self.key = (id(tensor_type), offset)
        if fields is not None:
            self.is_native, self.impl_at, self.offset_at = True, fields.impl, fields.storage_offset

    cdef inline char** impl_of(self, object tensor) noexcept:
        return <char**>(<char*><PyObject*>tensor + self.impl_at)

    cdef Py_ssize_t offset_of(self, object tensor) except? -1:
        if not self.is_native:
            return tensor.storage_offset()
        return (<Py_ssize_t*>(self.impl_of(tensor)[0] + self.offset_at))[0]

    cdef bint test(self, object value) except -1:
        return type(value) is self.tensor_type and self.offset_of(value) == self.offset

    cdef bint pin(self, object value, object words) except -1:
        if not (self.is_native and type(value) is self.tensor_type):
            return False
        if not (<Words>words).pin_type_of(value):
            return False
        (<Words>words).pin(self.impl_of(value))
        (<Words>words).pin(self.impl_of(value)[0] + self.offset_at)
        return True

    cdef str expectation(self):
        return f"a tensor at offset {self.offset} of its storage"

    cdef object mismatch(self, object value, str name):
        if type(value) is not self.tensor_type:
            return type_mismatch(name, self.tensor_type.__name__, value)
        actual = str(self.offset_of(value))
        return Mismatch(f"{name}.storage_offset()", "layout", str(self.offset), actual)
