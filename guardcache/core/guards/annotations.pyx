"""The guard on a function's `__annotations__`."""

cimport cython
from cpython.dict cimport PyDict_Items, PyDict_Next, PyDict_Size
from cpython.object cimport PyObject

from guardcache.core.arguments cimport wrong_type
from guardcache.core.capi cimport GC_FREE_THREADED, PyFunction_Check, address_of
from guardcache.core.guard cimport GuardBase
from guardcache.core.lookup.words cimport Words

from guardcache.core.wording import Mismatch, brief


cdef extern from "Python.h":
    ctypedef struct PyFunctionObject:
        PyObject* func_annotations


@cython.final
cdef class AnnotationsMatchGuard(GuardBase):
    """Passes functions whose annotations are the very objects that those of `function` were."""

    cdef list expected  # pairs of a name and an annotation

    def __cinit__(self, function):
        if not PyFunction_Check(function):
            raise wrong_type("function", "a Python function", function)
        self.expected = PyDict_Items(function.__annotations__)
        self.key = tuple([(address_of(name), address_of(value)) for name, value in self.expected])
        self.is_native = not GC_FREE_THREADED

    cdef bint test(self, object value) except -1:
        if not PyFunction_Check(value):
            return False
        if GC_FREE_THREADED:
            return self.has_items(value.__annotations__)
        cdef PyObject* found = (<PyFunctionObject*>value).func_annotations
        # Until someone asks for them they are no dict, and making one could run user code.
        return found != NULL and isinstance(<object>found, dict) and self.has_items(<object>found)

    cdef bint pin(self, object value, object words) except -1:
        if not PyFunction_Check(value):
            return False
        cdef PyObject** at = &(<PyFunctionObject*>value).func_annotations
        (<Words>words).pin_type_of(value)
        (<Words>words).pin(at)
        if at[0] == NULL or type(<object>at[0]) is not dict:
            return False
        return (<Words>words).pin_type_of(<object>at[0]) and (<Words>words).pin_dict(<object>at[0])

    cdef bint has_items(self, object annotations) except -1:
        cdef Py_ssize_t position = 0
        cdef PyObject* name
        cdef PyObject* annotation
        if GC_FREE_THREADED:
            annotations = dict.copy(annotations)
        if PyDict_Size(annotations) != len(self.expected):
            return False
        for pair in self.expected:
            PyDict_Next(annotations, &position, &name, &annotation)
            if <object>name is not (<tuple>pair)[0] or <object>annotation is not (<tuple>pair)[1]:
                return False
        return True

    cdef str expectation(self):
        return f"a function with the annotations {brief(self.expected)}"

    cdef object mismatch(self, object value, str name):
        return Mismatch(f"{name}.__annotations__", "value", brief(self.expected), "others")
