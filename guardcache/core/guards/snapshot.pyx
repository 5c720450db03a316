"""Frozen copies of values, compared exactly: by type all the way down, and floats by bits."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_Items
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from libc.string cimport memcmp

from guardcache.core.capi cimport address_of, gc_list_get, gc_pause_collector, gc_resume_collector
from guardcache.core.frame cimport MISSING
from guardcache.core.guards.digests cimport digest_value
from guardcache.core.guards.dtypes cimport dtype_key, frozen_dtype, is_interchangeable
from guardcache.core.ref cimport Ref, refers_to

import copy
import enum
import marshal
import pickle
import struct

import numpy as np

from guardcache.core.guards.parts import is_pure_python, splitter_for
from guardcache.core.wording import type_name

cnp.import_array()

MAX_DEPTH = 100
MAX_SIZE = 1_000_000


cdef class Snapshot:
    cdef bint matches(self, object value) except -1:
        return False


@cython.final
@cython.internal
cdef class SameObject(Snapshot):
    cdef Ref target

    def __cinit__(self, Ref target not None):
        self.target, self.is_stable = target, True
        self.key = ("is", target.key())

    cdef bint matches(self, object value) except -1:
        return refers_to(self.target, value)


@cython.final
@cython.internal
cdef class Literal(Snapshot):
    """An int, a str or bytes."""

    cdef object expected

    def __cinit__(self, value):
        self.expected, self.is_stable = value, True
        self.key = (type(value).__name__, value)

    cdef bint matches(self, object value) except -1:
        if type(value) is not type(self.expected):
            return False
        return PyObject_RichCompareBool(value, self.expected, Py_EQ)


@cython.final
@cython.internal
cdef class Float(Snapshot):
    cdef double expected

    def __cinit__(self, value):
        self.expected, self.is_stable = value, True
        self.key = ("float", struct.pack("d", value))

    cdef bint matches(self, object value) except -1:
        if type(value) is not float:
            return False
        cdef double actual = value
        return memcmp(&actual, &self.expected, sizeof(double)) == 0


@cython.final
@cython.internal
cdef class Dtype(Snapshot):
    cdef cnp.dtype expected

    def __cinit__(self, value):
        self.expected = frozen_dtype(value)
        self.is_stable = self.expected is value
        self.key = ("dtype", dtype_key(value))

    cdef bint matches(self, object value) except -1:
        return isinstance(value, cnp.dtype) and is_interchangeable(value, self.expected)


@cython.final
@cython.internal
cdef class Compound(Snapshot):
    """A value of one class whose parts match, in order."""

    cdef Ref cls
    cdef object split  # None for a list or a bare tuple, which is its own parts
    cdef tuple parts

    cdef bint matches(self, object value) except -1:
        if not refers_to(self.cls, type(value)):
            return False
        parts = value if self.split is None else self.split(value)
        if (len(parts) if type(parts) is list else len(<tuple>parts)) != len(self.parts):
            return False
        cdef Py_ssize_t i
        for i in range(len(self.parts)):
            part = gc_list_get(parts, i, MISSING) if type(parts) is list else (<tuple>parts)[i]
            if not (<Snapshot>self.parts[i]).matches(part):
                return False
        return True


@cython.final
@cython.internal
cdef class Set(Snapshot):
    cdef object cls
    cdef Py_ssize_t length
    cdef dict members  # lists of snapshots, by digest

    cdef bint matches(self, object value) except -1:
        if type(value) is not self.cls or len(value) != self.length:
            return False
        cdef bint collects = not self.runs_user_code and gc_pause_collector()  # nor a finalizer
        try:
            return self.has_members_of(value)
        finally:
            gc_resume_collector(collects)

    cdef bint has_members_of(self, object value) except -1:
        used = set()  # two NaNs are two members
        for item in tuple(value):
            for member in self.members.get(digest_value(item), ()):
                if member not in used and (<Snapshot>member).matches(item):
                    used.add(member)
                    break
            else:
                return False
        return len(used) == self.length  # another thread may have taken one out


@cython.final
@cython.internal
cdef class Equal(Snapshot):
    """A copy of an object whose insides are unknown, compared by its own `==`."""

    cdef object expected

    def __init__(self, value, str name):
        problem = f"{name} holds a {type_name(type(value))}, which cannot be compared by value"
        try:
            self.expected = copy.deepcopy(value)
            is_faithful = self.matches(value)
        except Exception as error:
            raise TypeError(f"{problem}: {error}") from error
        if not is_faithful:
            raise TypeError(f"{problem}: `==` with a copy of it does not give True")
        try:
            self.key = ("pickle", address_of(type(value)), pickle.dumps(self.expected))
        except Exception:
            self.key = ("copy", address_of(self.expected))
        self.runs_user_code = True

    cdef bint matches(self, object value) except -1:
        return type(value) is type(self.expected) and is_true(self.expected == value)


@cython.final
@cython.internal
cdef class Kept(Snapshot):
    """An object that cannot be copied, compared by its own `==` for as long as it is unchanged."""

    cdef object expected
    cdef object read_state
    cdef Snapshot state

    cdef bint matches(self, object value) except -1:
        if type(value) is not type(self.expected) or not is_true(self.expected == value):
            return False
        return self.state.matches(self.read_state(self.expected))


cdef object state_reader(object value):
    """A function that shows a change to the value, or None. A hash by value promises none."""
    cls = type(value)
    try:
        if not is_true(value == value):
            return None
        if cls.__hash__ not in (None, object.__hash__):
            hash(value)
            return hash
    except Exception:
        return None
    return object.__getstate__ if is_pure_python(cls) else None


cdef bint is_true(object result) noexcept:
    return result is True or result is np.True_


cdef bint is_bare_tuple(object cls) except -1:
    """Whether instances hold nothing but their items, as a named tuple or a `torch.Size` does."""
    return issubclass(cls, tuple) and not cls.__dictoffset__


def bytes_of(key):
    return marshal.dumps(key, 2)  # the last version in which equal keys give equal bytes


def split_complex(value):
    return value.real, value.imag


def split_dict(value):
    return tuple([part for pair in PyDict_Items(value) for part in pair])


@cython.final
@cython.internal
cdef class SnapshotBuilder:
    """The state of taking one snapshot."""

    cdef str name
    cdef list refs
    cdef Py_ssize_t size  # a shared part counts each time, as that is what comparing costs
    cdef dict taken  # by id and depth: the value, its snapshot and the size of its parts

    cdef Snapshot take(self, object value, int depth):
        if depth > MAX_DEPTH:
            raise ValueError(f"{self.name} contains itself or is nested more than {MAX_DEPTH} deep")
        cls = type(value)
        if cls is int or cls is str or cls is bytes:
            return Literal(value)
        if cls is float:
            return Float(value)
        place, before = (address_of(value), depth), self.size
        if place in self.taken:
            self.count(self.taken[place][2])
        else:
            snapshot = self.take_object(value, depth)
            self.taken[place] = value, snapshot, self.size - before
        return self.taken[place][1]

    cdef int count(self, Py_ssize_t parts) except -1:
        self.size += parts
        if self.size > MAX_SIZE:
            raise ValueError(f"{self.name} contains itself or has more than {MAX_SIZE} parts")
        return 0

    cdef Snapshot take_object(self, object value, int depth):
        cls = type(value)
        if cls is list or is_bare_tuple(cls):
            return self.take_compound(value, None, depth)
        if cls is complex:
            return self.take_compound(value, split_complex, depth)
        if cls is dict:
            return self.take_compound(value, split_dict, depth)
        if cls is set or cls is frozenset:
            return self.take_set(value, depth)
        if value is None or cls is bool or issubclass(cls, (enum.Enum, type)):
            return SameObject(self.hold(value))
        if issubclass(cls, np.dtype):
            return Dtype(value)
        split = splitter_for(cls)
        if split is not None:
            return self.take_compound(value, split, depth)
        if cls.__eq__ is object.__eq__:
            return SameObject(self.hold(value))
        try:
            return Equal(value, self.name)
        except TypeError:
            if (read_state := state_reader(value)) is None:
                raise
        return self.keep(value, read_state, depth)

    cdef Snapshot keep(self, object value, object read_state, int depth):
        cdef Kept snapshot = Kept()
        snapshot.expected, snapshot.read_state, snapshot.runs_user_code = value, read_state, True
        snapshot.state = self.take(read_state(value), depth + 1)
        snapshot.key = ("kept", address_of(value), snapshot.state.key)
        return snapshot

    cdef Ref hold(self, object target):
        cdef Ref ref = Ref(target)
        if ref.is_weak:
            self.refs.append(ref)
        return ref

    cdef Snapshot take_compound(self, object value, object split, int depth):
        cdef Compound snapshot = Compound()
        if split is not None:
            parts = split(value)
        else:  # whatever a subclass overrides
            parts = tuple(value if type(value) is list else tuple.__iter__(value))
        self.count(len(parts))
        snapshot.cls = self.hold(type(value))
        snapshot.split = split
        snapshot.parts = tuple([self.take(part, depth + 1) for part in parts])
        snapshot.key = (snapshot.cls.key(), *[(<Snapshot>part).key for part in snapshot.parts])
        snapshot.is_stable = type(value) is tuple and all(
            [(<Snapshot>part).is_stable for part in snapshot.parts]
        )
        snapshot.runs_user_code = split is not None or any(
            [(<Snapshot>part).runs_user_code for part in snapshot.parts]
        )
        return snapshot

    cdef Snapshot take_set(self, object value, int depth):
        cdef Set snapshot = Set()
        cdef Snapshot member
        keys, items = [], tuple(value)
        self.count(len(items))
        snapshot.cls, snapshot.members = type(value), {}
        for item in items:
            member = self.take(item, depth + 1)
            snapshot.members.setdefault(digest_value(item), []).append(member)
            snapshot.length += 1
            snapshot.runs_user_code |= member.runs_user_code
            keys.append(member.key)
        # Not a frozenset, which `marshal` writes twice over at each level of nesting.
        snapshot.key = (snapshot.cls.__name__, *sorted(keys, key=bytes_of))
        return snapshot


cdef Snapshot take_snapshot(str name, object value, list refs):
    """Snapshot the argument `name`, and add the objects it holds weakly to `refs`."""
    cdef SnapshotBuilder builder = SnapshotBuilder()
    builder.name, builder.refs, builder.size, builder.taken = name, refs, 1, {}
    return builder.take(value, 0)
