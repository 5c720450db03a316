"""The callable behind `Native`: it turns a kernel's parameters into C values, and calls C."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from libc.math cimport isinf
from libc.stdint cimport INT64_MAX, UINT64_MAX, int64_t, uint64_t, uintptr_t

from guardcache.core.capi cimport (
    PyVectorcall_Call,
    PyVectorcall_NARGS,
    gc_enable_vectorcall,
    vectorcallfunc,
)
from guardcache.core.tensors.array_view cimport WITH_OWNER, ArrayView
from guardcache.core.tensors.arrays cimport read_array
from guardcache.core.tensors.views cimport WITH_ADDRESS, Kind, View

from numbers import Real

import numpy as np

cnp.import_array()

# In C variables, which unlike globals outlast the emptying of modules at exit.
cdef object BOOL_SCALAR = np.bool_
cdef object DURATION = np.timedelta64  # which NumPy counts among its integers
cdef tuple REALS = (float, np.floating, np.integer, int, Real)  # only the last runs Python code


cdef extern from "Python.h":
    int raise_if_set "!!PyErr_Occurred"() except 1


cdef extern from "native.h":
    enum:
        GC_INTEGER_REGISTERS
        GC_FLOAT_REGISTERS
        GC_MAX_ARGUMENTS
    const bint GC_CALLS_DIRECTLY

    ctypedef union gc_word:
        uint64_t bits
        double float64
        float float32

    ctypedef struct gc_result:
        uint64_t integer
        double floating

    gc_result gc_call_c(uintptr_t function, const gc_word* words, int on_stack) nogil


cdef enum:
    REGISTERS = GC_INTEGER_REGISTERS + GC_FLOAT_REGISTERS

cdef enum Category:
    VOID
    BOOL
    SIGNED
    UNSIGNED
    POINTER
    FLOAT32
    FLOAT64

cdef enum Part:
    NUMBER
    DATA
    SIZE
    SHAPE
    STRIDES


cdef struct CType:
    Category category
    int unused_bits  # of a word
    int64_t smallest, largest  # as far as an int64 can tell


# How one argument of the C function is made.
cdef struct Step:
    CType type
    Part part
    int parameter, axis
    int position  # among the arguments
    int word  # where the call expects it
    int wanted  # of the array's reader; -1 if the step before has read this array


cdef dict PARTS = {None: NUMBER, "data": DATA, "size": SIZE, "shape": SHAPE, "strides": STRIDES}

# The category and the number of bits, by name.
C_TYPES = {
    "bool": (BOOL, 8),
    **{f"int{bits}": (SIGNED, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (UNSIGNED, bits) for bits in (8, 16, 32, 64)},
    "float32": (FLOAT32, 32),
    "float64": (FLOAT64, 64),
    "pointer": (POINTER, 8 * sizeof(void*)),
}
MAX_ARGUMENTS = GC_MAX_ARGUMENTS
CALLS_DIRECTLY = GC_CALLS_DIRECTLY


cdef CType c_type(object name):
    category, bits = (VOID, 64) if name is None else C_TYPES[name]
    smallest = -(1 << bits - 1) if category == SIGNED else 0
    largest = 1 if category == BOOL else min(smallest + (1 << bits) - 1, INT64_MAX)
    return CType(category, 64 - bits, smallest, largest)


@cython.final
@cython.no_gc_clear
cdef class NativeCall:
    """Takes the values of `parameters` by position, and calls the function of `native`.

    With a `portable` callable, it passes the converted arguments to that instead.
    """

    cdef vectorcallfunc vectorcall
    cdef Step* steps
    cdef int step_count, parameter_count, on_stack
    cdef bint release_gil
    cdef CType result
    cdef uintptr_t address
    cdef object portable
    cdef object native  # which holds `keep`
    cdef tuple arguments

    def __cinit__(self, native, tuple parameters not None, portable):
        cdef int integers = 0, floats = 0
        cdef Step* step
        self.native, self.portable, self.arguments = native, portable, native.arguments
        self.address, self.release_gil = native.address, native.release_gil
        self.result = c_type(native.result)
        self.parameter_count, self.step_count = len(parameters), len(self.arguments)
        assert self.step_count <= GC_MAX_ARGUMENTS and (GC_CALLS_DIRECTLY or portable)
        self.steps = <Step*>PyMem_Malloc(self.step_count * sizeof(Step))
        if self.steps == NULL:
            raise MemoryError()

        # Numbers go first, as converting one can run code that moves an array. Then each array is
        # read once, for all that is passed of it. Its address, which may need no reading, is last.
        order = sorted(
            [(bool(a.part), a.name, a.part == "data", i) for i, a in enumerate(self.arguments)]
        )
        places = {entry[3]: place for place, entry in enumerate(order)}
        with_data = {argument.name for argument in self.arguments if argument.part == "data"}
        for position, argument in enumerate(self.arguments):
            place = places[position]
            step = &self.steps[<int>place]
            step.type, step.part = c_type(argument.type), PARTS[argument.part]
            step.parameter, step.axis = parameters.index(argument.name), argument.axis
            step.position = position
            step.wanted = WITH_ADDRESS | WITH_OWNER if argument.name in with_data else 0
            if place > 0 and order[place - 1][:2] == order[place][:2]:
                step.wanted = -1
            if step.type.category < FLOAT32 and integers < GC_INTEGER_REGISTERS:
                step.word = integers
                integers += 1
            elif step.type.category >= FLOAT32 and floats < GC_FLOAT_REGISTERS:
                step.word = GC_INTEGER_REGISTERS + floats
                floats += 1
            else:
                step.word = REGISTERS + self.on_stack
                self.on_stack += 1
        self.vectorcall = <vectorcallfunc>call
        gc_enable_vectorcall(self, &self.vectorcall, False)

    def __dealloc__(self):
        PyMem_Free(self.steps)

    def __call__(self, *args, **kwargs):
        return PyVectorcall_Call(self, args, kwargs)

    def __repr__(self):
        return f"<call of {self.native!r}>"

    cdef int refuse(self, Step* step, object error, str reason) except -1:
        raise error(f"Native cannot pass {self.arguments[step.position].text!r}: {reason}")

    cdef int refuse_array(self, Step* step, object value) except -1:
        return self.refuse(step, TypeError, f"this {type(value).__name__} is no usable array")

    cdef int overflow(self, Step* step, object number) except -1:
        # Python refuses to print a very long int.
        shown = "the value" if isinstance(number, int) and number.bit_length() > 128 else number
        wanted = self.arguments[step.position].type
        return self.refuse(step, OverflowError, f"{shown} does not fit {wanted}")

    cdef inline int put_integer(self, Step* step, int64_t number, gc_word* word) except -1:
        if step.type.category >= FLOAT32:
            return self.put_float(step, <double>number, word)
        if not step.type.smallest <= number <= step.type.largest:
            return self.overflow(step, number)
        word.bits = number
        return 0

    cdef inline int put_float(self, Step* step, double number, gc_word* word) except -1:
        if step.type.category == FLOAT64:
            word.float64 = number
            return 0
        word.float32 = <float>number
        return self.overflow(step, number) if isinf(word.float32) and not isinf(number) else 0

    cdef inline int put_number(self, Step* step, object value, gc_word* word) except -1:
        cdef int is_large = 0
        cdef int64_t number
        if type(value) is float and step.type.category >= FLOAT32:
            return self.put_float(step, PyFloat_AS_DOUBLE(value), word)
        if type(value) is int or type(value) is bool:
            number = PyLong_AsLongLongAndOverflow(value, &is_large)
            if not is_large:
                return self.put_integer(step, number, word)
        return self.put_unusual_number(step, value, word)

    cdef int put_unusual_number(self, Step* step, object value, gc_word* word) except -1:
        cdef bint wants_float = step.type.category >= FLOAT32
        cdef double real
        if value is None and step.type.category == POINTER:
            return self.put_integer(step, 0, word)
        if isinstance(value, BOOL_SCALAR):
            return self.put_integer(step, <bint>value, word)
        if wants_float and isinstance(value, REALS) and not isinstance(value, DURATION):
            try:
                real = value
            except OverflowError:
                return self.overflow(step, value)
            if isinf(real) and value != real:  # a long double
                return self.overflow(step, value)
            return self.put_float(step, real, word)
        try:
            number = PyNumber_Index(value)
        except TypeError:
            number = None
        if number is None:
            wanted = "a real number" if wants_float else "an integer"
            return self.refuse(step, TypeError, f"it takes {wanted}, not {type(value).__name__}")
        if wants_float or -INT64_MAX - 1 <= number <= INT64_MAX:
            return self.put_number(step, number, word)
        if step.type.category == SIGNED or step.type.unused_bits or not 0 < number <= UINT64_MAX:
            return self.overflow(step, number)
        word.bits = number
        return 0

    cdef inline size_t address_of(self, Step* step, View* view) except? 1:
        if not view.has_address:
            self.refuse(step, TypeError, "the array has no dense memory of its own")
        if (<Kind>view.kind).is_conj or (<Kind>view.kind).is_neg:
            self.refuse(step, TypeError, "the tensor is lazily conjugated or negated")
        return view.address

    cdef inline Py_ssize_t measure(self, Step* step, View* view) except? -1:
        cdef int axis
        cdef Py_ssize_t size = 1
        if view.ndim < 0:
            return self.refuse(step, TypeError, "the array has no fixed shape")
        if step.part == SIZE:
            for axis in range(view.ndim):
                size *= view.shape[axis]
            return size
        axis = step.axis + view.ndim if step.axis < 0 else step.axis
        if not 0 <= axis < view.ndim:
            return self.refuse(step, TypeError, "the array has no such axis")
        return view.shape[axis] if step.part == SHAPE else self.stride_of(step, view, axis)

    @cython.cdivision(True)
    cdef Py_ssize_t stride_of(self, Step* step, View* view, int axis) except? -1:
        if view.strides == NULL:
            return self.refuse(step, TypeError, "the array has no strides")
        cdef Py_ssize_t stride = view.strides[axis], item = view.item_stride
        if item == 0 or stride % item:
            reason = f"{stride} bytes are no whole number of items of {item} bytes"
            return self.refuse(step, TypeError, reason)
        return stride // item

    cdef object call_portably(self, gc_word* words):
        values = [None] * self.step_count
        for i in range(self.step_count):
            step = &self.steps[i]
            values[step.position] = to_python(&step.type, words[step.word])
        result = self.portable(*values)
        return result or 0 if self.result.category == POINTER else result


cdef inline object to_python(CType* type, gc_word word):
    """A function leaves the unused bits of its result undefined."""
    if type.category == VOID:
        return None
    if type.category == FLOAT64:
        return word.float64
    if type.category == FLOAT32:
        return word.float32
    if type.category == SIGNED:
        return <int64_t>(word.bits << type.unused_bits) >> type.unused_bits
    if type.category == BOOL:
        return word.bits & 0xFF != 0
    return word.bits << type.unused_bits >> type.unused_bits


cdef object call(NativeCall self, PyObject** args, size_t nargsf, PyObject* names):
    cdef gc_word words[REGISTERS + GC_MAX_ARGUMENTS]
    cdef gc_word word
    cdef gc_result result
    cdef ArrayView array
    cdef Step* step
    cdef PyObject* value
    cdef tuple exports = None  # the buffers and capsules that keep memory in place, as a chain
    cdef int i
    if PyVectorcall_NARGS(nargsf) != self.parameter_count or names != NULL and len(<tuple>names):
        raise TypeError(f"{self!r} takes {self.parameter_count} arguments, all by position")
    for i in range(self.step_count):
        step = &self.steps[i]
        value = args[step.parameter]
        if step.part == DATA and cnp.PyArray_CheckExact(<object>value):
            words[step.word].bits = <size_t>cnp.PyArray_DATA(<cnp.ndarray>value)
            continue
        if step.part == NUMBER:
            self.put_number(step, <object>value, &words[step.word])
            continue
        if step.wanted >= 0:
            owner = read_array(<object>value, &array, step.wanted)
            if owner is None:
                self.refuse_array(step, <object>value)
            if <PyObject*>owner != value:
                exports = (owner, exports)
        if step.part == DATA:
            words[step.word].bits = self.address_of(step, &array.view)
        else:
            self.put_integer(step, self.measure(step, &array.view), &words[step.word])

    if self.portable is not None:
        return self.call_portably(words)
    if self.release_gil:
        with nogil:
            result = gc_call_c(self.address, words, self.on_stack)
    else:
        result = gc_call_c(self.address, words, self.on_stack)
    raise_if_set()
    if self.result.category >= FLOAT32:
        word.float64 = result.floating
    else:
        word.bits = result.integer
    return to_python(&self.result, word)
