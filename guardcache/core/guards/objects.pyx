"""Guards on what an object is: its type, its identity, its existence."""

cimport cython
from cpython.object cimport PyObject, PyObject_IsInstance

from guardcache.core.arguments cimport wrong_type
from guardcache.core.capi cimport (
    PyFunction_Check,
    address_of,
    gc_attribute,
    gc_function_builtins,
    gc_function_code,
    gc_function_globals,
    gc_is_heap_type,
    gc_method_function,
    gc_method_self,
    gc_supports_weakrefs,
    mix,
)
from guardcache.core.frame cimport MISSING
from guardcache.core.guard cimport GuardBase
from guardcache.core.lookup.words cimport (
    Words,
    gc_builtins_at,
    gc_code_at,
    gc_globals_at,
    gc_referent_at,
)
from guardcache.core.ref cimport Ref, is_alive, refers_to
from guardcache.core.shortcut cimport GC_OBJECT, GC_TYPE, GC_WEAK_OBJECT, GC_WEAK_TYPE

import types
from typing import Union, get_origin

from guardcache.core.wording import Mismatch, brief, type_mismatch, type_name


cdef inline size_t digest_address(object value) noexcept:
    return mix(0, <size_t><PyObject*>value >> 4)


cdef class IdentityGuard(GuardBase):
    """What the guards that compare with one particular object share."""

    cdef Ref target

    cdef int set_target(self, object target) except -1:
        self.target = Ref(target)
        self.refs = (self.target,) if self.target.is_weak else ()
        self.key = self.target.key()
        self.is_native = True
        self.family = ()
        self.digest = digest_address(target)
        return 0

    @property
    def _expected(self):
        target = MISSING if self.target is None else self.target.get()
        if target is MISSING:
            raise ReferenceError("the object of this guard is gone")
        return target

    cdef void offer_shortcut(self, int strong_kind, int weak_kind) noexcept:
        self.shortcut.kind = weak_kind if self.target.is_weak else strong_kind
        self.shortcut.target = <PyObject*>self.target.anchor

    cdef size_t digest_of(self, object value) except? 0:
        return digest_address(value)

    cdef object pinned(self):
        if self.target is None or self.target.is_weak or callable(self.target.anchor):
            return None  # a callable that has no weak references is built in, and stays
        return self.target.anchor

    cdef str expectation(self):
        return "an object" if self.target is None else self.target.describe()

    cdef object mismatch(self, object value, str name):
        return Mismatch(name, "identity", self.expectation(), brief(value))


@cython.final
cdef class TypeMatchGuard(IdentityGuard):
    """Passes values whose type is exactly `py_type`."""

    def __cinit__(self, py_type):
        if not isinstance(py_type, type):
            raise wrong_type("py_type", "a class", py_type)
        self.set_target(py_type)
        if py_type is not object:  # the type of MISSING
            self.offer_shortcut(GC_TYPE, GC_WEAK_TYPE)
        # Other objects can be given a new `__class__`.
        self.is_stable = not gc_is_heap_type(py_type) and not issubclass(py_type, types.ModuleType)

    cdef bint test(self, object value) except -1:
        return refers_to(self.target, type(value))

    cdef bint pin(self, object value, object words) except -1:
        return (<Words>words).pin_type_of(value)

    cdef size_t digest_of(self, object value) except? 0:
        return digest_address(type(value))

    cdef str expectation(self):
        return f"type {self.target.describe()}"

    cdef object mismatch(self, object value, str name):
        return type_mismatch(name, self.target.describe(), value)


@cython.final
cdef class IdMatchGuard(IdentityGuard):
    """Passes `py_obj` itself, which is held weakly where Python allows."""

    def __cinit__(self, py_obj):
        self.set_target(py_obj)
        self.is_stable = True
        self.offer_shortcut(GC_OBJECT, GC_WEAK_OBJECT)

    cdef bint test(self, object value) except -1:
        return refers_to(self.target, value)

    cdef bint pin(self, object value, object words) except -1:
        if self.target.is_weak:
            (<Words>words).pin(gc_referent_at(self.target.anchor))
        return True


@cython.final
cdef class WeakRefMatchGuard(IdentityGuard):
    """Passes `func` while it lives; for a bound method, the same function on the same object."""

    cdef const void* method  # as gc_method_function gives it; NULL if `func` is no method
    cdef Ref function  # that of a Python method, whose address could be reused

    def __cinit__(self, func):
        self.method = gc_method_function(func)
        target = func if self.method == NULL else gc_method_self(func)
        if not gc_supports_weakrefs(target):
            raise wrong_type("func", "an object that can be weakly referenced", target)
        self.set_target(target)
        self.is_stable = True
        if isinstance(func, types.MethodType):
            self.function = Ref(func.__func__)
            self.refs += (self.function,) if self.function.is_weak else ()
        self.key = (self.key, <size_t>self.method if self.function is None else self.function.key())
        self.digest = self.digest_of(func)

    cdef bint test(self, object value) except -1:
        if self.method == NULL:
            return refers_to(self.target, value)
        return (
            gc_method_function(value) == self.method
            and refers_to(self.target, gc_method_self(value))
            and (self.function is None or is_alive(self.function))
        )

    cdef size_t digest_of(self, object value) except? 0:
        cdef const void* method = gc_method_function(value)
        if method == NULL:
            return digest_address(value)
        return mix(digest_address(gc_method_self(value)), <size_t>method)

    cdef str expectation(self):
        if self.function is not None:
            return f"{self.target.describe()}.{self.function.describe()}"
        return f"{'a method of ' if self.method != NULL else ''}{self.target.describe()}"


@cython.final
cdef class LayerMatchGuard(IdentityGuard):
    """Passes `layer_obj` itself while its `training` is what it was."""

    cdef bint training

    def __cinit__(self, layer_obj):
        if not hasattr(layer_obj, "training"):
            raise wrong_type("layer_obj", "a layer with a `training` attribute", layer_obj)
        self.set_target(layer_obj)
        self.training = layer_obj.training
        self.key = (self.key, self.training)
        self.is_native = False

    cdef bint test(self, object value) except -1:
        if not refers_to(self.target, value):
            return False
        training = gc_attribute(value, "training", MISSING)
        return training is not MISSING and bool(training) == self.training

    cdef object mismatch(self, object value, str name):
        if not refers_to(self.target, value):
            return IdentityGuard.mismatch(self, value, name)
        return Mismatch(f"{name}.training", "value", str(self.training), str(not self.training))


@cython.final
cdef class FunctionMatchGuard(GuardBase):
    """Passes functions with the code and the globals of `function`, such as its sibling closures.

    Defaults and cells are not compared: guard them through expressions.
    """

    cdef readonly object _expected  # the code
    cdef object module_names
    cdef object builtin_names

    def __cinit__(self, function):
        if not PyFunction_Check(function):
            raise wrong_type("function", "a Python function", function)
        self._expected = function.__code__
        self.module_names = gc_function_globals(function)
        self.builtin_names = gc_function_builtins(function)
        self.key = tuple(
            [address_of(each) for each in (self._expected, self.module_names, self.builtin_names)]
        )
        self.is_native = True
        self.family = ()
        self.digest = digest_address(self._expected)

    cdef bint test(self, object value) except -1:
        return (
            PyFunction_Check(value)
            and gc_function_code(value) == <PyObject*>self._expected
            and gc_function_globals(value) is self.module_names
            and gc_function_builtins(value) is self.builtin_names
        )

    cdef bint pin(self, object value, object words) except -1:
        if not PyFunction_Check(value):
            return False
        (<Words>words).pin_type_of(value)
        (<Words>words).pin_fixed(value, gc_globals_at(value))
        (<Words>words).pin_fixed(value, gc_builtins_at(value))
        (<Words>words).pin(gc_code_at(value))
        return True

    cdef size_t digest_of(self, object value) except? 0:
        return mix(0, <size_t>gc_function_code(value) >> 4) if PyFunction_Check(value) else 0

    cdef str expectation(self):
        return describe_code(self._expected)

    cdef object mismatch(self, object value, str name):
        actual = describe_code(value.__code__) if PyFunction_Check(value) else brief(value)
        return Mismatch(name, "identity", self.expectation(), actual)


cdef str describe_code(object code):
    return f"{code.co_qualname} (line {code.co_firstlineno})"


@cython.final
cdef class InstanceCheckGuard(GuardBase):
    """Passes what `isinstance(value, isinstance_obj)` does."""

    cdef tuple classes

    def __cinit__(self, isinstance_obj):
        self.classes = tuple([Ref(cls) for cls in flatten_classes(isinstance_obj)])
        self.key = tuple([(<Ref>cls).key() for cls in self.classes])
        if len(self.classes) == 1 and (<Ref>self.classes[0]).is_weak:
            self.refs = self.classes

    cdef bint test(self, object value) except -1:
        for ref in self.classes:
            cls = (<Ref>ref).get()
            if cls is not MISSING and PyObject_IsInstance(value, cls):
                return True
        return False

    cdef str expectation(self):
        return f"an instance of {' or '.join([(<Ref>cls).describe() for cls in self.classes])}"

    cdef object mismatch(self, object value, str name):
        return Mismatch(name, "type", self.expectation(), type_name(type(value)))


cdef list flatten_classes(object spec):
    classes, pending = [], [spec]
    while pending:
        spec = pending.pop()
        if isinstance(spec, type):
            classes.append(spec)
        elif isinstance(spec, tuple):
            pending.extend(reversed(spec))
        elif get_origin(spec) in (Union, types.UnionType):
            pending.extend(reversed(spec.__args__))
        elif isinstance(get_origin(spec), type) and not hasattr(spec, "__args__"):
            classes.append(get_origin(spec))  # a bare alias such as typing.Sequence
        else:
            raise wrong_type("isinstance_obj", "a class, or a tuple or union of classes", spec)
    return classes


@cython.final
cdef class PresenceGuard(GuardBase):
    """Passes every value, so that a node checks only that its expression names something."""

    def __cinit__(self):
        self.key = ()
        self.is_native = self.is_stable = True

    cdef bint test(self, object value) except -1:
        return True

    cdef str expectation(self):
        return "a value"


@cython.final
cdef class AbsenceGuard(GuardBase):
    """Passes no value: a node passes only if its name, attribute, key or index is missing."""

    def __cinit__(self):
        self.key = ()
        self.is_native = self.is_stable = self.passes_when_missing = True

    cdef bint test(self, object value) except -1:
        return False

    cdef str expectation(self):
        return "nothing"
