"""Turns the answer of a hook's callback into the call to make in place of the frame."""

cimport cython
from cpython.object cimport PyCallable_Check

from guardcache.core.arguments cimport wrong_type
from guardcache.core.capi cimport gc_function_cell
from guardcache.core.frame cimport CO_VARARGS, CO_VARKEYWORDS, parameters_of

import builtins


cdef extern from "Python.h":
    ctypedef struct PyCodeObject:
        int co_argcount, co_kwonlyargcount, co_flags, co_nfreevars

    bint PyCode_Check(object value)
    object PyFunction_New(object code, object module_names)
    int PyFunction_SetClosure(object function, object cells) except -1


@cython.final
@cython.no_gc
cdef class Replacement:
    """The call `target(*arguments, **keywords)`."""


cdef Replacement replacement_for(Frame frame, object function, object answer):
    """`function` is the one that the frame runs; CPython makes one for a module or class too."""
    cdef Replacement call = Replacement.__new__(Replacement)
    call.target, call.arguments = answer, frame._arguments
    if not PyCode_Check(answer):
        if not PyCallable_Check(answer):
            raise wrong_type("the callback's result", "None, a code object or a callable", answer)
        return call
    cells = cells_for(answer, function)
    if frame._locals is not None:  # the body of a module or class
        call.target, call.arguments = builtins.eval, (answer, frame._globals, frame._locals)
        if cells is not None:  # which only `exec` takes
            call.target, call.keywords = builtins.exec, {"closure": cells}
        return call
    call.target = PyFunction_New(answer, frame._globals)
    if cells is not None:
        PyFunction_SetClosure(call.target, cells)
    if has_same_parameter_kinds(<PyCodeObject*>answer, <PyCodeObject*>frame._code):
        unbind(call, answer)
    return call


cdef tuple cells_for(object code, object function):
    """The cells of `function` that `code` names as its free variables, or None if it has none."""
    if (<PyCodeObject*>code).co_nfreevars == 0:
        return None
    cells = []
    for name in code.co_freevars:
        cell = gc_function_cell(function, name, None)
        if cell is None:
            raise TypeError(
                f"the code of {code.co_qualname} cannot replace {function.__qualname__}, "
                f"which has no free variable {name!r}"
            )
        cells.append(cell)
    return tuple(cells)


cdef bint has_same_parameter_kinds(PyCodeObject* one, PyCodeObject* other) noexcept:
    return (
        one.co_argcount == other.co_argcount
        and one.co_kwonlyargcount == other.co_kwonlyargcount
        and (one.co_flags ^ other.co_flags) & (CO_VARARGS | CO_VARKEYWORDS) == 0
    )


cdef int unbind(Replacement call, object code) except -1:
    """Spread bound arguments out again, so that each lands in the same parameter of `code`."""
    cdef PyCodeObject* kinds = <PyCodeObject*>code
    cdef tuple bound = call.arguments
    cdef Py_ssize_t positional = kinds.co_argcount, named = positional + kinds.co_kwonlyargcount
    if positional == len(bound):
        return 0
    call.arguments = bound[:positional]
    call.keywords = dict(zip(parameters_of(code)[positional:named], bound[positional:named]))
    if kinds.co_flags & CO_VARARGS:
        call.arguments += bound[named]
    if kinds.co_flags & CO_VARKEYWORDS:
        call.keywords.update(bound[-1])
    return 0
