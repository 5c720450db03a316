"""The namespaces that expressions read."""

cimport cython

from guardcache.core.capi cimport gc_function_builtins, gc_function_globals

import builtins as builtins_module
from collections.abc import Mapping
from types import FrameType, ModuleType

MISSING = object()
OPAQUE = object()
cdef object BLANK = object()


@cython.final
cdef class Frame:
    """Locals, globals and builtins to check guards against. The mappings are not copied."""

    def __cinit__(self, locals=None, globals=None, builtins=None):
        if locals is BLANK:
            return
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
        cdef tuple arguments = self.live_arguments()
        for slot in range(len(arguments)):
            if self.parameters[slot] is name:  # both are interned
                return arguments[slot]
        return find_free_variable(self._function, name)

    cdef Frame with_arguments(self, tuple arguments):
        cdef Frame frame = blank_frame()
        frame._globals, frame._builtins = self._globals, self._builtins
        frame._code = self._code
        frame._function = self._function
        frame.parameters = self.parameters
        frame._arguments = arguments
        return frame

    cdef tuple live_arguments(self):
        with cython.critical_section(self):  # a callback may have lent the frame to another thread
            require_live(self)
            return self._arguments

    cdef void expire(self) noexcept:
        """Refuse all further use, and let go of the arguments."""
        with cython.critical_section(self):
            self.has_expired, self._arguments = True, ()

    @property
    def locals(self):
        """The local variables, cells included."""
        require_live(self)
        if self._locals is not None:
            return self._locals
        found = dict(zip(self.parameters, self.live_arguments()))
        for name in self._code.co_freevars:
            value = self.find_local(name)
            if value is not MISSING:
                found[name] = value
        return found

    @property
    def globals(self):
        return require_live(self)._globals

    @property
    def builtins(self):
        return require_live(self)._builtins

    @property
    def code(self):
        """The code object, or None in a frame made from mappings."""
        return require_live(self)._code

    @property
    def function(self):
        """The function being called, or None if the frame is not that of a call."""
        return require_live(self)._function

    @property
    def arguments(self):
        """The bound arguments of a call, in the order of `code.co_varnames`."""
        return self.live_arguments() or ()


cdef inline Frame require_live(Frame frame):
    if frame.has_expired:
        raise RuntimeError("this Frame was valid only until the hook's callback returned")
    return frame


cdef Frame blank_frame():
    """A frame whose fields are all None, for the caller to fill in."""
    return Frame.__new__(Frame, BLANK)


cdef object require_mapping(str name, object value):
    if value is None:
        return {}
    if not isinstance(value, dict) and not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a mapping, not {type(value).__name__}")
    return value


cdef Frame as_frame(object frame):
    if type(frame) is Frame:
        return require_live(<Frame>frame)
    if type(frame) is not FrameType:
        raise TypeError(f"frame must be a Frame or a frame object, not {type(frame).__name__}")
    cdef Frame converted = Frame(frame.f_locals, frame.f_globals, frame.f_builtins)
    converted._code = frame.f_code
    return converted


cdef Frame frame_of_function(object function, object code):
    """What all calls of `function` have in common: a frame that lacks only the arguments."""
    cdef Frame frame = Frame(None, gc_function_globals(function), gc_function_builtins(function))
    frame._locals = None
    frame._code = code
    frame._function = function
    frame.parameters = parameters_of(code)
    frame._arguments = ()
    return frame


cdef tuple parameters_of(object code):
    cdef int flags = code.co_flags
    starred = (flags & CO_VARARGS != 0) + (flags & CO_VARKEYWORDS != 0)
    return code.co_varnames[:code.co_argcount + code.co_kwonlyargcount + starred]
