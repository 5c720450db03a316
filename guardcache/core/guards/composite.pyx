"""Guards that defer to something else: a function, truth, or other guards."""

cimport cython
from cpython.object cimport PyObject, PyObject_IsTrue

from guardcache.core.arguments cimport require_items, wrong_type
from guardcache.core.capi cimport address_of
from guardcache.core.guard cimport GuardBase, identity_of
from guardcache.core.lookup.words cimport is_atom
from guardcache.core.shortcut cimport GC_OBJECT
from guardcache.core.stack cimport gc_call

from guardcache.core.wording import brief

cdef object TRUE = True  # cast to a pointer, the literal would be the number 1


@cython.final
@cython.trashcan(True)
cdef class LambdaGuard(GuardBase):
    """Passes values for which the pure function `guard_check_fn` is truthy."""

    cdef object function

    def __cinit__(self, guard_check_fn):
        if not callable(guard_check_fn):
            raise wrong_type("guard_check_fn", "callable", guard_check_fn)
        self.function = guard_check_fn
        self.key = address_of(guard_check_fn)

    cdef bint test(self, object value) except -1:
        cdef PyObject* argument = <PyObject*>value
        return PyObject_IsTrue(gc_call(self.function, &argument, 1, NULL))  # it may check guards

    cdef object pinned(self):
        return self.function

    cdef str expectation(self):
        return f"a value that passes {brief(self.function)}"


@cython.final
cdef class TruthGuard(GuardBase):
    """Passes truthy values."""

    def __cinit__(self):
        self.key = ()
        self.shortcut.kind, self.shortcut.target = GC_OBJECT, <PyObject*>TRUE

    cdef bint test(self, object value) except -1:
        return PyObject_IsTrue(value)

    cdef bint pin(self, object value, object words) except -1:
        return is_atom(value)  # a plan keeps those, so no other object can take the address

    cdef str expectation(self):
        return "True"


@cython.final
cdef class GuardGroup(GuardBase):
    """Passes values that pass all of `guards`, tried in order."""

    cdef tuple members

    def __cinit__(self, guards):
        self.members = flatten(require_items("guards", guards, GuardBase))
        self.key = tuple([identity_of(member) for member in self.members])
        self.refs = tuple([ref for member in self.members for ref in (<GuardBase>member).refs])
        self.is_native = all([(<GuardBase>member).is_native for member in self.members])
        self.is_stable = all([(<GuardBase>member).is_stable for member in self.members])
        self.passes_when_missing = bool(self.members) and all(
            [(<GuardBase>member).passes_when_missing for member in self.members]
        )

    @property
    def _expected(self):
        return self.members

    cdef bint test(self, object value) except -1:
        for member in self.members:
            if not (<GuardBase>member).test(value):
                return False
        return True

    cdef str expectation(self):
        wanted = [(<GuardBase>member).expectation() for member in self.members]
        return " and ".join(wanted) or "a value"

    cdef object mismatch(self, object value, str name):
        cdef GuardBase member
        for member in self.members:
            if member is self.members[-1] or (member.is_native and not member.test(value)):
                return member.mismatch(value, name)
            if not member.is_native:  # it cannot be asked again without running user code
                break
        return GuardBase.mismatch(self, value, name)


cdef tuple flatten(tuple guards):
    """Groups hold no groups, so that nesting cannot exhaust the stack."""
    members = {}
    for guard in guards:
        for member in (<GuardGroup>guard).members if type(guard) is GuardGroup else (guard,):
            members.setdefault(address_of(member), member)
    return tuple(members.values())


def merge_guard(py_guards):
    """One guard that passes what all of `py_guards` pass."""
    guards = require_items("py_guards", py_guards, GuardBase)
    return guards[0] if len(guards) == 1 else GuardGroup(guards)
