"""Binding the arguments of a vectorcall to a function's parameters, as Python does."""

cimport cython
from cpython.mem cimport PyMem_Malloc
from cpython.tuple cimport PyTuple_GET_ITEM

from guardcache.core.capi cimport (
    PyObject_Vectorcall,
    gc_dict_get,
    gc_function_defaults,
    gc_function_kwdefaults,
)
from guardcache.core.frame cimport CO_VARARGS, CO_VARKEYWORDS, MISSING, frame_of_function
from guardcache.core.values cimport as_tuple

from sys import intern
from types import FunctionType

cdef object EMPTY_CODE = compile("lambda: None", "<signature>", "eval").co_consts[0]


@cython.final
cdef class Signature:
    """The parameters of one code object, and the options: keywords that are not passed on.

    The defaults of parameters can change, so they are read on each call.
    """

    cdef int bind_slowly(
        self, PyObject** args, Py_ssize_t count, PyObject* names, Bound* out
    ) except -1:
        cdef Py_ssize_t slot, given = min(count, self.positional)
        cdef PyObject** slots
        release_bound(out)
        init_bound(out)
        if self.total > INLINE_SLOTS:
            slots = <PyObject**>PyMem_Malloc((self.total + SPARE_SLOTS) * sizeof(PyObject*))
            if slots == NULL:
                raise MemoryError()
            out.slots = slots + <int>SPARE_SLOTS
        slots = out.slots
        for slot in range(self.total):
            slots[slot] = args[slot] if slot < given else NULL
        out.first_owned, out.end_owned = given, self.total
        if self.has_args:
            extra = as_tuple(args + given, count - given)
            slots[self.named] = Py_NewRef(<PyObject*>extra)
        elif count > given:
            return self.refuse(args, count, names)
        if self.has_kwargs:
            others = {}
            slots[self.passed - 1] = Py_NewRef(<PyObject*>others)
        if names != NULL and not self.bind_keywords(args + count, <tuple>names, slots):
            return self.refuse(args, count, names)
        for slot in range(given, self.total):
            if slots[slot] == NULL:
                slots[slot] = self.default_of(slot)
            if slots[slot] == NULL:
                return self.refuse(args, count, names)
        return 0

    cdef bint bind_keywords(self, PyObject** values, tuple names, PyObject** slots) except -1:
        cdef Py_ssize_t i, slot
        for i in range(len(names)):
            slot = self.slot_of(<object>PyTuple_GET_ITEM(names, i))
            if slot >= 0 and slots[slot] == NULL:
                slots[slot] = Py_NewRef(values[i])
            elif slot < 0 and self.has_kwargs:
                (<dict>slots[self.passed - 1])[names[i]] = <object>values[i]
            else:
                return False
        return True

    cdef Py_ssize_t slot_of(self, object name) except -2:
        """The parameter or the option that a keyword names, or -1."""
        cdef PyObject** wanted = items_of(<PyObject*>self.frame.parameters)
        cdef Py_ssize_t slot
        for slot in range(self.positional_only, self.total):
            if wanted[slot] == <PyObject*>name:
                return -1 if self.named <= slot < self.passed else slot
        for slot in range(self.positional_only, self.total):
            if not self.named <= slot < self.passed and name == <object>wanted[slot]:
                return slot
        return -1

    cdef PyObject* default_of(self, Py_ssize_t slot) except? NULL:
        """A new reference, or NULL if there is no default."""
        cdef Py_ssize_t index
        value = MISSING
        if slot < self.positional:
            defaults = gc_function_defaults(self.frame._function)
            index = -1 if defaults is None else len(<tuple>defaults) - self.positional + slot
            if index >= 0:
                value = <object>PyTuple_GET_ITEM(defaults, index)
        elif slot < self.named:
            defaults = gc_function_kwdefaults(self.frame._function)
            if defaults is not None:
                value = gc_dict_get(defaults, self.frame.parameters[slot], MISSING)
        else:
            value = self.option_defaults[slot - self.passed]
        return NULL if value is MISSING else Py_NewRef(<PyObject*>value)

    cdef int refuse(self, PyObject** args, Py_ssize_t count, PyObject* names) except -1:
        """Have Python word the TypeError, by calling an empty function of the same signature."""
        function, code = self.frame._function, self.frame._code
        parameters, options = self.frame.parameters, self.frame.parameters[self.passed:]
        twin = FunctionType(
            EMPTY_CODE.replace(
                co_argcount=code.co_argcount,
                co_posonlyargcount=code.co_posonlyargcount,
                co_kwonlyargcount=code.co_kwonlyargcount + len(options),
                co_varnames=parameters[:self.named] + options + parameters[self.named:self.passed],
                co_nlocals=self.total,
                co_flags=EMPTY_CODE.co_flags | code.co_flags & (CO_VARARGS | CO_VARKEYWORDS),
            ),
            {},
        )
        twin.__qualname__, twin.__defaults__ = function.__qualname__, function.__defaults__
        twin.__kwdefaults__ = {**(function.__kwdefaults__ or {}), **dict.fromkeys(options)}
        PyObject_Vectorcall(twin, args, count, names)
        raise TypeError(f"the defaults of {function.__qualname__}() changed during the call")


cdef Signature signature_of(object function, dict options):
    cdef Signature signature = Signature.__new__(Signature)
    code = function.__code__
    signature.frame = frame_of_function(function, code)
    for name in options:
        # An expression knows all of these by name alone.
        if name in signature.frame.parameters or name in code.co_freevars:
            kind = "closure variable" if name in code.co_freevars else "parameter"
            raise ValueError(f"options names {name!r}, a {kind} of {function.__qualname__}")
    signature.passed = len(signature.frame.parameters)
    signature.frame.parameters += tuple(map(intern, options))
    signature.total = len(signature.frame.parameters)
    signature.option_defaults = tuple(options.values())
    signature.code = <PyObject*>code
    signature.positional_only = code.co_posonlyargcount
    signature.positional = code.co_argcount
    signature.named = code.co_argcount + code.co_kwonlyargcount
    signature.has_args = code.co_flags & CO_VARARGS != 0
    signature.has_kwargs = code.co_flags & CO_VARKEYWORDS != 0
    signature.plain_count = signature.positional if signature.positional == signature.total else -1
    is_quick = signature.named == signature.passed and signature.total <= INLINE_SLOTS
    signature.quick_count = signature.positional if is_quick else -1
    return signature
