"""The namespaces that expressions read."""

cimport cython

from guardcache.core.capi cimport gc_function_builtins, gc_function_globals

import builtins as builtins_module
from collections.abc import Mapping
from types import FrameType, ModuleType

MISSING = object()
OPAQUE = object()


@cython.final
cdef class Frame:
    """Locals, globals and builtins to check guards against. The mappings are not copied."""

    def __cinit__(self, locals=None, globals=None, builtins=None):
        self._locals = require_mapping("locals", locals)
        self._globals = require_mapping("globals", globals)
        if builtins is None:
            builtins = self._globals.get("__builtins__", builtins_module)
        if isinstance(builtins, ModuleType):
            builtins = vars(builtins)
        self._builtins = require_mapping("builtins", builtins)

    cdef object find_local(self, str name):
        if self._locals is not None:
            return find_name(self._locals, name)
        cdef Py_ssize_t slot
        for slot in range(len(self._arguments)):
            if self.parameters[slot] is name:  # both are interned
                return self._arguments[slot]
        return find_free_variable(self._function, name)

    cdef Frame with_arguments(self, tuple arguments):
        cdef Frame frame = Frame.__new__(Frame, self._globals, self._globals, self._builtins)
        frame._locals = None
        frame._code = self._code
        frame._function = self._function
        frame.parameters = self.parameters
        frame._arguments = arguments
        return frame

    @property
    def locals(self):
        """The local variables, cells included."""
        if self._locals is not None:
            return self._locals
        found = dict(zip(self.parameters, self._arguments))
        for name in self._code.co_freevars:
            value = self.find_local(name)
            if value is not MISSING:
                found[name] = value
        return found

    @property
    def globals(self):
        return self._globals

    @property
    def builtins(self):
        return self._builtins

    @property
    def code(self):
        """The code object, or None in a frame made from mappings."""
        return self._code

    @property
    def function(self):
        """The function being called, or None if the frame is not that of a call."""
        return self._function

    @property
    def arguments(self):
        """The bound arguments of a call, in the order of `code.co_varnames`."""
        return self._arguments or ()


cdef object require_mapping(str name, object value):
    if value is None:
        return {}
    if not isinstance(value, dict) and not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a mapping, not {type(value).__name__}")
    return value


cdef Frame as_frame(object frame):
    if type(frame) is Frame:
        return <Frame>frame
    if type(frame) is not FrameType:
        raise TypeError(f"frame must be a Frame or a frame object, not {type(frame).__name__}")
    cdef Frame converted = Frame(frame.f_locals, frame.f_globals, frame.f_builtins)
    converted._code = frame.f_code
    return converted


cdef Frame frame_of_function(object function, object code):
    """What all calls of `function` have in common: a frame that lacks only the arguments."""
    cdef Frame frame = Frame(None, gc_function_globals(function), gc_function_builtins(function))
    cdef int flags = code.co_flags
    starred = (flags & CO_VARARGS != 0) + (flags & CO_VARKEYWORDS != 0)
    frame._locals = None
    frame._code = code
    frame._function = function
    frame.parameters = code.co_varnames[:code.co_argcount + code.co_kwonlyargcount + starred]
    frame._arguments = ()
    return frame
