"""The guard on a function's `__annotations__`."""

cimport cython
from cpython.dict cimport PyDict_Items, PyDict_Next, PyDict_Size
from cpython.object cimport PyObject

from guardcache.core.arguments cimport wrong_type
from guardcache.core.capi cimport GC_FREE_THREADED, PyFunction_Check
from guardcache.core.guard cimport GuardBase
from guardcache.core.lookup.stamps cimport Stamp, is_unchanged, skipping_is_on, take_stamp

from guardcache.core.wording import Mismatch, brief


cdef extern from "Python.h":
    ctypedef struct PyFunctionObject:
        PyObject* func_annotations


@cython.final
cdef class AnnotationsMatchGuard(GuardBase):
    """Passes functions whose annotations are the very objects that those of `function` were."""

    cdef list expected  # pairs of a name and an annotation
    cdef Stamp stamp
    cdef object stamped  # the dict, or None if it has no stamp
    cdef object stamp_ref

    def __cinit__(self, function):
        if not PyFunction_Check(function):
            raise wrong_type("function", "a Python function", function)
        annotations = function.__annotations__
        # Stamped first, so that a change between the two steps leaves the stamp out of date.
        if type(annotations) is dict and skipping_is_on():
            self.stamp_ref = take_stamp(&self.stamp, annotations)
        self.expected = PyDict_Items(annotations)
        if self.stamp_ref is not None:
            self.stamped = annotations
        self.key = tuple([(id(name), id(annotation)) for name, annotation in self.expected])
        self.is_native = not GC_FREE_THREADED

    cdef bint test(self, object value) except -1:
        if not PyFunction_Check(value):
            return False
        if GC_FREE_THREADED:
            return self.has_items(value.__annotations__)
        cdef PyObject* found = (<PyFunctionObject*>value).func_annotations
        if found == <PyObject*>self.stamped and is_unchanged(&self.stamp, found):
            return True
        # Until someone asks for them they are no dict, and making one could run user code.
        return found != NULL and isinstance(<object>found, dict) and self.has_items(<object>found)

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
