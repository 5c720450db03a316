"""The guard on where a torch tensor begins in its storage."""

cimport cython
from cpython.object cimport PyObject

from guardcache.core.guard cimport GuardBase
from guardcache.core.lookup.words cimport Words

from guardcache.core.wording import Mismatch, type_mismatch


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
