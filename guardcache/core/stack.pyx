"""How much C stack this thread has left, for Python code that recurses through C."""


cdef extern from "c_stack.h":
    bint gc_stack_is_low()


def is_low():
    return gc_stack_is_low()
