"""Testing that many values are different objects, although an expression has just two operands."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject

from guardcache.core.capi cimport mix


@cython.final
@cython.internal
@cython.no_gc  # it lives for one lookup
cdef class Pair:
    cdef object first, second
    cdef size_t leaves


def pair(first, second, /):
    """A node of a tree of values."""
    cdef Pair node = Pair.__new__(Pair)
    node.first, node.second, node.leaves = first, second, leaves_of(first) + leaves_of(second)
    return node


def are_distinct(tree, /):
    """Whether no object is a leaf of the tree twice."""
    cdef int bits = 1
    while (<size_t>1 << bits) < 2 * leaves_of(tree):
        bits += 1
    cdef PyObject** seen = <PyObject**>PyMem_Calloc(<size_t>1 << bits, sizeof(PyObject*))
    if seen == NULL:
        raise MemoryError()
    cdef bint answer = add_leaves(tree, seen, bits)
    PyMem_Free(seen)
    return answer


cdef inline size_t leaves_of(object tree) noexcept:
    return (<Pair>tree).leaves if type(tree) is Pair else 1


cdef bint add_leaves(object tree, PyObject** seen, int bits) noexcept:
    if type(tree) is Pair:
        return add_leaves((<Pair>tree).first, seen, bits) and add_leaves(
            (<Pair>tree).second, seen, bits
        )
    cdef size_t slot = mix(0, <size_t><PyObject*>tree) >> (8 * sizeof(size_t) - bits)
    while seen[slot] != NULL:
        if seen[slot] == <PyObject*>tree:
            return False
        slot = (slot + 1) & ((<size_t>1 << bits) - 1)
    seen[slot] = <PyObject*>tree
    return True
