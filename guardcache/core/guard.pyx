"""The base of all guards."""

from guardcache.core.arguments cimport wrong_type
from guardcache.core.frame cimport MISSING, OPAQUE
from guardcache.core.ref cimport is_alive

from guardcache._support.text import printable
from guardcache.core.wording import Mismatch, brief


cdef class GuardBase:
    """A pure test of one value. Guards that expect the same are equal.

    To write one in Python, subclass it and define `check`. In Cython, define `test`.
    """

    def __cinit__(self, *args, **kwargs):
        self.refs = ()

    cdef bint test(self, object value) except -1:
        if type(self).check is GuardBase.check:
            raise TypeError(f"{type(self).__name__} is abstract: it must define `check`")
        return self.check(value)

    cdef size_t digest_of(self, object value) except? 0:
        return 0

    cdef str expectation(self):
        """What passes, worded to follow "expected"."""
        return f"a value that passes {type(self).__name__}"

    cdef object mismatch(self, object value, str name):
        """Why `value`, spelled `name`, failed. This runs no user code."""
        return Mismatch(name, "value", self.expectation(), brief(value))

    cdef tuple size_ranges(self):
        """The part of `key` that is a (low, high) for each axis, or None. Profiles tell by axis."""
        return None

    cdef object pinned(self):
        """An object that `key` knows by its address and that may die with this guard, or None."""
        return self if self.key is None else None

    cdef bint pin(self, object value, object words) except -1:
        """Add to `words` all that decides the verdict on whatever is at this address, if that can
        be done and `test` runs no user code on it. Return whether it could.
        """
        return False

    def check(self, value):
        """Whether `value` passes."""
        if type(self).check is not GuardBase.check:  # reached through super()
            raise TypeError("GuardBase.check is abstract")
        return self.test(value)

    def __repr__(self):
        return printable(f"<{type(self).__name__}: {self.expectation()}>")

    def __hash__(self):
        return hash(identity_of(self))

    def __eq__(self, other):
        if not isinstance(other, GuardBase):
            return NotImplemented
        if self.key is None or type(self) is not type(other):
            return self is other
        return self.key == (<GuardBase>other).key


cdef GuardBase require_guard(str name, object value):
    if not isinstance(value, GuardBase):
        raise wrong_type(name, "a guard", value)
    return <GuardBase>value


cdef object explain_failure(GuardBase guard, object value, str name):
    if value is MISSING:
        return Mismatch(name, "missing", guard.expectation(), "nothing")
    if value is OPAQUE:
        return Mismatch(name, "type", guard.expectation(), "a value that user code computes")
    mismatch = guard.mismatch(value, name)
    if mismatch.actual == mismatch.expected:  # such as two classes of one name
        mismatch = mismatch._replace(actual="another")
    if all([is_alive(ref) for ref in guard.refs]):
        return mismatch
    return mismatch._replace(cause="dead object")


def expected_by(GuardBase guard not None):
    """What it compares values with. A guard tells this, in a form of its own, as `_expected`."""
    return guard._expected
