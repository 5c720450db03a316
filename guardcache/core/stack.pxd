from cpython.object cimport PyObject


cdef extern from "c_stack.h":
    object gc_call(object function, PyObject** args, size_t nargsf, PyObject* names)
    bint gc_stack_is_low()
