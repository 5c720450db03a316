"""Binding the arguments of a vectorcall to a function's parameters, as Python does."""

cimport cython
from cpython.tuple cimport PyTuple_GET_ITEM

from guardcache.core.capi cimport (
    Py_NewRef,
    PyObject_Vectorcall,
    gc_dict_get,
    gc_function_defaults,
    gc_function_kwdefaults,
)
from guardcache.core.frame cimport CO_VARARGS, CO_VARKEYWORDS, MISSING, frame_of_function
from guardcache.core.values cimport as_tuple, reserve

from types import FunctionType

cdef object EMPTY_CODE = compile("lambda: None", "<signature>", "eval").co_consts[0]


@cython.final
cdef class Signature:
    """The parameters of one code object. Defaults can change, so they are read on each call."""

    cdef int bind(self, PyObject** args, Py_ssize_t count, PyObject* names, Values* out) except -1:
        """Fill `out` in the order of `co_varnames`. The caller releases it, on errors too."""
        cdef Py_ssize_t i, given = min(count, self.positional)
        reserve(out, len(self.frame.parameters))
        out.count = len(self.frame.parameters)
        cdef PyObject** slots = out.items
        for i in range(out.count):
            slots[i] = Py_NewRef(args[i]) if i < given else NULL
        if self.has_args:
            extra = as_tuple(args + given, count - given)
            slots[self.named] = Py_NewRef(<PyObject*>extra)
        if self.has_kwargs:
            others = {}
            slots[out.count - 1] = Py_NewRef(<PyObject*>others)
        if (
            (count == given or self.has_args)
            and (names == NULL or self.bind_keywords(args + count, <tuple>names, slots))
            and self.bind_defaults(given, slots)
        ):
            return 0
        return self.refuse(args, count, names)

    cdef bint bind_keywords(self, PyObject** values, tuple names, PyObject** slots) except -1:
        cdef Py_ssize_t i, slot = -1
        for i in range(len(names)):
            slot = self.slot_of(<object>PyTuple_GET_ITEM(names, i), slot + 1)
            if slot >= 0 and slots[slot] == NULL:
                slots[slot] = Py_NewRef(values[i])
            elif slot < 0 and self.has_kwargs:
                (<dict>slots[self.named + self.has_args])[names[i]] = <object>values[i]
            else:
                return False
        return True

    cdef Py_ssize_t slot_of(self, object name, Py_ssize_t guess) except -2:
        """The parameter that a keyword names, or -1. Callers tend to keep the signature's order."""
        cdef PyObject* parameters = <PyObject*>self.frame.parameters
        cdef Py_ssize_t slot
        for slot in range(max(guess, self.positional_only), self.named):
            if PyTuple_GET_ITEM(<object>parameters, slot) == <PyObject*>name:
                return slot
        for slot in range(self.positional_only, min(guess, self.named)):
            if PyTuple_GET_ITEM(<object>parameters, slot) == <PyObject*>name:
                return slot
        for slot in range(self.positional_only, self.named):
            if name == self.frame.parameters[slot]:
                return slot
        return -1

    cdef bint bind_defaults(self, Py_ssize_t first, PyObject** slots) except -1:
        cdef Py_ssize_t slot, index
        for slot in range(first, self.named):
            if slots[slot] != NULL:
                continue
            value = MISSING
            if slot < self.positional:
                defaults = gc_function_defaults(self.frame._function)
                index = -1 if defaults is None else len(<tuple>defaults) - self.positional + slot
                if index >= 0:
                    value = <object>PyTuple_GET_ITEM(defaults, index)
            else:
                defaults = gc_function_kwdefaults(self.frame._function)
                if defaults is not None:
                    value = gc_dict_get(defaults, self.frame.parameters[slot], MISSING)
            if value is MISSING:
                return False
            slots[slot] = Py_NewRef(<PyObject*>value)
        return True

    cdef int refuse(self, PyObject** args, Py_ssize_t count, PyObject* names) except -1:
        """Have Python word the TypeError, by calling an empty function of the same signature."""
        function, code = self.frame._function, self.frame._code
        twin = FunctionType(
            EMPTY_CODE.replace(
                co_argcount=code.co_argcount,
                co_posonlyargcount=code.co_posonlyargcount,
                co_kwonlyargcount=code.co_kwonlyargcount,
                co_varnames=self.frame.parameters,
                co_nlocals=len(self.frame.parameters),
                co_flags=EMPTY_CODE.co_flags | code.co_flags & (CO_VARARGS | CO_VARKEYWORDS),
            ),
            {},
        )
        for attribute in ("__qualname__", "__defaults__", "__kwdefaults__"):
            setattr(twin, attribute, getattr(function, attribute))
        PyObject_Vectorcall(twin, args, count, names)
        raise TypeError(f"the defaults of {function.__qualname__}() changed during the call")


cdef Signature signature_of(object function):
    cdef Signature signature = Signature.__new__(Signature)
    code = function.__code__
    signature.frame = frame_of_function(function, code)
    signature.code = <PyObject*>code
    signature.positional_only = code.co_posonlyargcount
    signature.positional = code.co_argcount
    signature.named = code.co_argcount + code.co_kwonlyargcount
    signature.has_args = code.co_flags & CO_VARARGS != 0
    signature.has_kwargs = code.co_flags & CO_VARKEYWORDS != 0
    is_plain = signature.positional == len(signature.frame.parameters)
    signature.plain_count = signature.positional if is_plain else -1
    return signature
