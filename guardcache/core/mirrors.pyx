"""Answering a framework's query about its modes from the C++ state that the query wraps."""

cimport cython

from guardcache.core.capi cimport Py_NewRef, address_of

cdef dict mirrors = {}  # by the address of the query


@cython.final
cdef class Mirror:
    cdef PyObject* peek(self) noexcept:
        cdef size_t state = state_of(self)
        return self.values[state] if state < STATES else NULL

    cdef object value(self):
        cdef size_t state = state_of(self)
        if state < STATES and self.values[state] != NULL:
            return <object>self.values[state]
        value = self.query()
        if state < STATES and state == state_of(self):
            self.values[state] = Py_NewRef(<PyObject*>value)
        return value


cdef inline size_t state_of(Mirror mirror) noexcept:
    if mirror.function == NULL:
        return (<const unsigned char*>mirror.address)[0]
    return mirror.function(mirror.address) & mirror.mask


cdef Mirror mirror_of(object query):
    return mirrors.get(address_of(query))


def mirror(query, size, size_t function, size_t address):
    """Have later expressions that call `query` read a state that decides its result.

    The state is what the C `function` gives for `address`, in `size` bytes. If `function` is 0, it
    is the byte at `address`.
    """
    cdef Mirror made = Mirror()
    made.query, made.address, made.mask = query, address, 256**size - 1
    made.function = <size_t (*)(size_t) noexcept>function
    mirrors.setdefault(address_of(query), made)
