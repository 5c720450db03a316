cimport cython

from guardcache.core.capi cimport gc_cell_get, gc_dict_get, gc_function_cell


cdef enum:
    CO_VARARGS = 4
    CO_VARKEYWORDS = 8

# What an expression yields in place of a value. MISSING: it names nothing. OPAQUE: only user code
# could tell, and the expression promises to run none.
cdef object MISSING, OPAQUE


@cython.final
cdef class Frame:
    cdef object _locals  # a mapping; None in the frame of a call
    cdef object _globals
    cdef object _builtins
    cdef object _code
    cdef object _function
    cdef tuple parameters
    cdef tuple _arguments
    cdef bint has_expired

    cdef object find_local(self, str name)
    cdef Frame with_arguments(self, tuple arguments)
    cdef tuple live_arguments(self)
    cdef void expire(self) noexcept


cdef Frame as_frame(object frame)
cdef Frame frame_of_function(object function, object code)
cdef Frame blank_frame()
cdef tuple parameters_of(object code)


cdef inline object find_name(object namespace, str name):
    if type(namespace) is dict:
        return gc_dict_get(namespace, name, MISSING)
    try:
        return namespace[name]
    except KeyError:
        return MISSING


cdef inline object find_global(object module_names, object builtin_names, str name):
    value = find_name(module_names, name)
    return find_name(builtin_names, name) if value is MISSING else value


cdef inline object find_free_variable(object function, str name):
    cell = gc_function_cell(function, name, MISSING)
    return cell if cell is MISSING else gc_cell_get(cell, MISSING)
