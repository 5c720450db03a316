"""Guards on what an object holds."""

cimport cython
from cpython.dict cimport PyDict_Keys, PyDict_Next
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport Py_TYPE, PyObject, PyObject_TypeCheck, PyTypeObject
from libc.limits cimport LLONG_MAX, LLONG_MIN
from libc.stdint cimport INT32_MAX, INT32_MIN

from guardcache.core.arguments cimport (
    require_count,
    require_int,
    require_items,
    require_name,
    wrong_type,
)
from guardcache.core.capi cimport (
    GC_FREE_THREADED,
    gc_attribute,
    gc_has_length,
    gc_is_heap_type,
    gc_pause_collector,
    gc_resume_collector,
    mix,
)
from guardcache.core.frame cimport MISSING
from guardcache.core.guards.digests cimport digest_value
from guardcache.core.guards.snapshot cimport take_snapshot
from guardcache.core.lookup.words cimport Words
from guardcache.core.ref cimport Ref, refers_to
from guardcache.core.shortcut cimport GC_INT, GC_OBJECT, IntShortcut

# In C variables, which unlike globals outlast the emptying of modules at exit.
cdef object bisect_right, NumPyInteger

from bisect import bisect_right

import numpy as np

from guardcache.core.wording import Mismatch, brief, type_mismatch, type_name

NumPyInteger = np.integer

cdef enum:
    PINNED_DEPTH = 3

cdef enum:  # the traits of an integer
    IS_MULTIPLE = 1
    IS_ONE = 2
    INTERVAL = 4


cdef class SnapshotGuard(GuardBase):
    """What the guards that compare with a snapshot share."""

    cdef int remember(self, str name, object value) except -1:
        cdef list refs = []
        self.snapshot = take_snapshot(name, value, refs)
        self.refs = tuple(refs)
        self.key = self.snapshot.key
        self.is_native = not self.snapshot.runs_user_code
        self.text = brief(value)
        return 0

    cdef str expectation(self):
        return str(self.text)


@cython.final
cdef class ValueMatchGuard(SnapshotGuard):
    """Passes what `py_value` was when the guard was made, with exact types all the way down."""

    cdef object atom  # the value, if it cannot change and holds nothing alive
    cdef bint has_atom

    def __cinit__(self, py_value):
        self.remember("py_value", py_value)
        self.is_stable = self.snapshot.is_stable
        cls = type(py_value)
        is_atom = py_value is None or cls is bool or cls is int or cls is float or cls is str
        if is_atom or cls is complex or cls is bytes:
            self.atom, self.has_atom = py_value, True
        if is_atom:
            self.shortcut.kind, self.shortcut.target = GC_OBJECT, <PyObject*>py_value
        self.family = ()
        self.digest = digest_value(py_value)

    @property
    def _expected(self):
        """The value in a tuple, which is empty unless it is None, a number, a string or bytes."""
        return (self.atom,) if self.has_atom else ()

    cdef bint test(self, object value) except -1:
        return self.snapshot.matches(value)

    cdef bint pin(self, object value, object words) except -1:
        return self.is_native and (<Words>words).pin_data(value, PINNED_DEPTH)

    cdef size_t digest_of(self, object value) except? 0:
        return digest_value(value)

    cdef object mismatch(self, object value, str name):
        return Mismatch(name, "value", self.text, brief(value))


@cython.final
cdef class AttributeMatchGuard(SnapshotGuard):
    """Passes values whose `attr_name` matches what that of `obj` was when the guard was made."""

    cdef str attr_name

    def __cinit__(self, obj, attr_name):
        self.attr_name = require_name("attr_name", attr_name)
        expected = gc_attribute(obj, self.attr_name, MISSING)
        if expected is MISSING:
            raise ValueError(f"attr_name: {type_name(type(obj))} has no attribute {attr_name!r}")
        self.remember(f"obj.{self.attr_name}", expected)
        self.key = (self.attr_name, self.key)
        self.is_native = False

    cdef bint test(self, object value) except -1:
        attribute = gc_attribute(value, self.attr_name, MISSING)
        return attribute is not MISSING and self.snapshot.matches(attribute)

    cdef str expectation(self):
        return f"an object whose {self.attr_name} is {self.text}"

    cdef object mismatch(self, object value, str name):
        return Mismatch(f"{name}.{self.attr_name}", "value", self.text, "something else")


@cython.final
cdef class DictKeysMatchGuard(SnapshotGuard):
    """Passes exact dicts with these keys in this order, whatever their values."""

    cdef tuple names  # the keys if all are strings, which are usually the same objects
    cdef readonly tuple _expected  # the keys if all are strings or ints, or else None

    def __cinit__(self, keys):
        items = tuple(keys) if isinstance(keys, dict) else require_items("keys", keys, object)
        self.remember("keys", items)
        if all([type(key) is str or type(key) is int for key in items]):
            self._expected = items
        if not GC_FREE_THREADED and all([type(key) is str for key in items]):
            self.names = items
        self.family = ()
        self.digest = digest_value(items)

    cdef bint test(self, object value) except -1:
        if type(value) is not dict:
            return False
        return self.has_same_names(<dict>value) or self.snapshot.matches(keys_of(value))

    cdef bint pin(self, object value, object words) except -1:
        if self._expected is None or type(value) is not dict:
            return False
        return (<Words>words).pin_type_of(value) and (<Words>words).pin_dict(value)

    cdef bint has_same_names(self, dict value) noexcept:
        cdef Py_ssize_t position = 0
        cdef PyObject* key
        if self.names is None or len(value) != len(self.names):
            return False
        for name in self.names:
            if not PyDict_Next(value, &position, &key, NULL) or key != <PyObject*>name:
                return False
        return True

    cdef size_t digest_of(self, object value) except? 0:
        return digest_value(keys_of(value)) if type(value) is dict else 0

    cdef str expectation(self):
        return f"a dict with keys {self.text}"

    cdef object mismatch(self, object value, str name):
        if type(value) is not dict:
            return type_mismatch(name, "dict", value)
        return Mismatch(f"{name}.keys()", "value", self.text, brief(keys_of(value)))


cdef tuple keys_of(object mapping):
    """All at one moment, with no collection to run user code and no thread to add one meanwhile."""
    cdef bint collects = gc_pause_collector()
    try:
        return tuple(PyDict_Keys(mapping))
    finally:
        gc_resume_collector(collects)


@cython.final
cdef class LengthMatchGuard(GuardBase):
    """Passes values whose `len` is `length`."""

    cdef Py_ssize_t length

    def __cinit__(self, length):
        self.length = require_count("length", length)
        self.key = self.length
        self.family = ()
        self.digest = mix(0, self.length)

    @property
    def _expected(self):
        return self.length

    cdef bint test(self, object value) except -1:
        return length_of(value) == self.length

    cdef bint pin(self, object value, object words) except -1:
        return (<Words>words).pin_length(value)

    cdef size_t digest_of(self, object value) except? 0:
        return mix(0, length_of(value))

    cdef str expectation(self):
        return f"length {self.length}"

    cdef object mismatch(self, object value, str name):
        cls = type(value)
        if cls is list or cls is tuple or cls is dict or cls is set or cls is str:
            actual = str(len(value))
        else:
            actual = f"that of {brief(value)}"
        return Mismatch(f"len({name})", "length", str(self.length), actual)


cdef inline Py_ssize_t length_of(object value) except -2:
    """`len(value)`, or -1 if it has none."""
    if type(value) is list or type(value) is tuple:
        return len(value)
    if not gc_has_length(value):
        return -1
    try:
        return len(value)
    except TypeError:
        # Arrays and tensors without dimensions have a `__len__` that refuses.
        if getattr(value, "ndim", None) == 0:
            return -1
        raise


@cython.final
@cython.no_gc_clear
cdef class IntClassGuard(GuardBase):
    """Passes integers of the type of `value` that are like it in being 1 and in divisibility.

    They must also lie between the same two of the ascending `bounds`, the lower one included.
    """

    cdef Ref cls
    cdef bint tells_one
    cdef long long divisor
    cdef tuple bounds
    cdef long long* small_bounds  # those that fit, which `bounds_below` others come before
    cdef Py_ssize_t small_count, bounds_below
    cdef Py_ssize_t traits

    def __cinit__(self, value, bint equals_one=False, divisible_by=None, bounds=()):
        if not issubclass(type(value), (int, np.integer)):
            raise wrong_type("value", "an integer", value)
        self.divisor = 1 if divisible_by is None else require_int("divisible_by", divisible_by)
        if self.divisor < 1:
            raise ValueError(f"divisible_by must be at least 1, not {divisible_by}")
        self.set_bounds(bounds)
        self.cls = Ref(type(value))
        self.refs = (self.cls,) if self.cls.is_weak else ()
        self.is_native = not self.cls.is_weak  # a subclass could define __index__
        self.tells_one = equals_one
        self.traits = self.traits_of(value)
        self.family = (equals_one, self.divisor, self.bounds)
        self.key = (self.cls.key(), self.family, self.traits)
        self.digest = self.digest_of(value)
        is_mask = self.divisor <= INT32_MAX and self.divisor & (self.divisor - 1) == 0
        if type(value) is int and is_mask:
            self.offer_shortcut()

    def __dealloc__(self):
        PyMem_Free(self.small_bounds)

    cdef int offer_shortcut(self) except -1:
        cdef bint is_one = self.traits & IS_ONE != 0
        cdef bint excludes_one = self.tells_one and not is_one
        low, end = (1, 2) if is_one else self.interval()
        low = INT32_MIN if low is None else max(low, INT32_MIN)
        high = INT32_MAX if end is None else min(end - 1, INT32_MAX)
        if low <= high:
            self.shortcut.kind, self.shortcut.target = GC_INT, <PyObject*>int
            self.shortcut.integer = IntShortcut(
                low, high, self.divisor - 1, self.traits & IS_MULTIPLE, excludes_one
            )
        return 0

    cdef tuple interval(self):
        """The bounds on either side, with None for an open end."""
        cdef Py_ssize_t reached = self.traits // INTERVAL
        return (None, *self.bounds, None)[reached:reached + 2]

    cdef int set_bounds(self, object bounds) except -1:
        self.bounds = tuple([int.__int__(each) for each in require_items("bounds", bounds, int)])
        if list(self.bounds) != sorted(set(self.bounds)):
            raise ValueError(f"bounds must be in ascending order, not {brief(self.bounds)}")
        self.small_bounds = <long long*>PyMem_Calloc(len(self.bounds) + 1, sizeof(long long))
        if self.small_bounds == NULL:
            raise MemoryError()
        for bound in self.bounds:
            if bound < LLONG_MIN:
                self.bounds_below += 1
            elif bound <= LLONG_MAX:
                self.small_bounds[self.small_count] = bound
                self.small_count += 1
        return 0

    @cython.cdivision(True)
    cdef inline Py_ssize_t traits_of(self, object value) except -1:
        """Two bits, and above them the number of bounds that the value has reached."""
        cdef int overflow
        cdef long long number = PyLong_AsLongLongAndOverflow(value, &overflow)
        cdef Py_ssize_t low = 0, high = self.small_count, middle
        cdef bint is_multiple
        if overflow:
            return self.traits_of_large(PyNumber_Index(value))
        if self.divisor & (self.divisor - 1):
            is_multiple = number % self.divisor == 0
        else:
            is_multiple = number & (self.divisor - 1) == 0
        while low < high:
            middle = (low + high) >> 1
            if number < self.small_bounds[middle]:
                high = middle
            else:
                low = middle + 1
        return (
            (self.bounds_below + low) * INTERVAL
            + (self.tells_one and number == 1) * IS_ONE
            + is_multiple * IS_MULTIPLE
        )

    cdef Py_ssize_t traits_of_large(self, object number) except -1:
        cdef bint is_multiple = number % <object>self.divisor == 0
        return <Py_ssize_t>bisect_right(self.bounds, number) * INTERVAL + is_multiple * IS_MULTIPLE

    cdef bint test(self, object value) except -1:
        return refers_to(self.cls, type(value)) and self.traits_of(value) == self.traits

    cdef size_t digest_of(self, object value) except? 0:
        cdef size_t digest = <size_t>Py_TYPE(value)
        if isinstance(value, int) or is_numpy_integer(value):
            digest += <size_t>self.traits_of(value) << 4 * sizeof(size_t)
        return mix(0, digest)

    cdef str expectation(self):
        if self.traits & IS_ONE:
            return "1"
        low, end = self.interval()
        traits = [f"any {self.cls.describe()}"] + ["other than 1"] * self.tells_one
        if low is not None:
            traits.append(f"at least {brief(low)}")
        if end is not None:
            traits.append(f"below {brief(end)}")
        if self.divisor > 1:
            negation = "" if self.traits & IS_MULTIPLE else "not "
            traits.append(f"{negation}divisible by {self.divisor}")
        return ", ".join(traits)

    cdef object mismatch(self, object value, str name):
        if not refers_to(self.cls, type(value)):
            return type_mismatch(name, self.cls.describe(), value)
        return Mismatch(name, "value", self.expectation(), brief(value))


cdef inline bint is_numpy_integer(object value) noexcept:
    """Whether it is one of NumPy's own, whose `__index__` is safe to ask. A timedelta has none."""
    return (
        PyObject_TypeCheck(value, <PyTypeObject*>NumPyInteger)
        and not gc_is_heap_type(type(value))
        and PyIndex_Check(value)
    )
