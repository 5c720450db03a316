# cython: cdivision=True, infer_types=True
"""What the native backend's kernels call. `backends/native/prelude.h` declares these functions.

They are compiled with the package, so that a kernel includes no header and builds quickly. All
objects of a running kernel are in one list, its frame, and it names them by their positions.
"""

cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_release_lock,
    PyThread_start_new_thread,
    PyThread_type_lock,
)
from cpython.ref cimport Py_INCREF, Py_REFCNT
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport int64_t as i64
from libc.stdlib cimport llabs
from libc.string cimport memchr, memcmp, memcpy, memset

import numpy as np

from guardcache._support.forks import on_fork_in_child

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object new_array "PyArray_NewFromDescr"(
        void* cls, cnp.dtype stolen, int ndim, i64* shape, i64* steps, void* data, int flags, void*
    )
    object new_scalar "PyArray_Scalar"(void* data, cnp.dtype, void* base)
    char ndarray_type "PyArray_Type"


cdef enum:
    BLOCK = 64  # items of a mask, which are often all false or all true
    CLEARED_LAZILY = 1 << 25  # bytes, from which `calloc` always takes fresh pages
    MAX_AXES = 64
    MAX_COMPARED = 64  # arrays, of which each pair is tested for overlap
    MAX_THREADS = 256
    PARTS_PER_THREAD = 4
    SPINS = 20000  # tries at a lock before sleeping on it, which would cost tens of microseconds

# How a kernel passes a value: a position in the frame, or one of these codes and further words.
cpdef enum:
    NUMBER = -1  # the type number, and the address of the value
    SCALAR = -2  # the same
    VIEW = -3  # the type number, the owner's position, the address, the rank, sizes and strides
    OWNER = -4  # the same, for the owner itself

# What a kernel may rely on of an array's strides.
cpdef enum:
    C_ORDER
    F_ORDER
    DENSE_ROWS  # the last stride is one item
    STRIDED

cdef i64 MAX_SIZE = 1LL << 47  # kernels count on sums of sizes not to overflow
cdef tuple DTYPES = tuple([cnp.PyArray_DescrFromType(n) for n in range(cnp.NPY_CDOUBLE + 1)])


# Objects


cdef object make_array(i64 type, int ndim, i64* shape, i64* steps, void* data, int flags):
    cdef cnp.dtype dtype = <cnp.dtype>DTYPES[type]
    cdef i64 strides[MAX_AXES]
    for axis in range(ndim):
        strides[axis] = steps[axis] * dtype.itemsize
    Py_INCREF(dtype)
    return new_array(&ndarray_type, dtype, ndim, shape, strides, data, flags, NULL)


cdef bint has_layout(cnp.ndarray array, int ndim, i64* shape, i64* steps) noexcept:
    if array.ndim != ndim:
        return False
    for axis in range(ndim):
        if array.shape[axis] != shape[axis]:
            return False
        if shape[axis] > 1 and array.strides[axis] != steps[axis] * cnp.PyArray_ITEMSIZE(array):
            return False
    return True


cdef object make_view(list frame, i64* words):
    if words[0] == OWNER or frame[words[2]] is None:  # nothing reads a None
        return frame[words[2]]
    cdef cnp.ndarray owner = <cnp.ndarray>frame[words[2]]
    cdef int ndim = words[4]
    flags = cnp.PyArray_FLAGS(owner) & cnp.NPY_ARRAY_WRITEABLE
    view = make_array(words[1], ndim, words + 5, words + 5 + ndim, <void*>words[3], flags)
    cnp.set_array_base(view, owner)
    return view


cdef object make_number(i64 type, void* value):
    if type == cnp.NPY_BOOL:
        return (<char*>value)[0] != 0
    if type == cnp.NPY_DOUBLE:
        return (<double*>value)[0]
    if type == cnp.NPY_CDOUBLE:
        return complex((<double*>value)[0], (<double*>value)[1])
    return (<i64*>value)[0]


cdef int call(list frame, i64 function, i64 count, i64* words, i64 first, i64 results) except -1:
    """Call a function of the frame, and put the items of its result at `first` and after."""
    cdef tuple arguments = PyTuple_New(count)
    for i in range(count):
        if words[0] >= 0:
            value = frame[words[0]]
            words += 1
        elif words[0] == NUMBER:
            value = make_number(words[1], <void*>words[2])
            words += 3
        elif words[0] == SCALAR:
            value = new_scalar(<void*>words[2], <cnp.dtype>DTYPES[words[1]], NULL)
            words += 3
        else:
            value = make_view(frame, words)
            words += 5 + 2 * words[4]
        Py_INCREF(value)
        PyTuple_SET_ITEM(arguments, i, value)
    for i in range(results):
        frame[first + i] = None  # so that NumPy can use that memory again
    returned = frame[function](*arguments)
    for i in range(results):
        frame[first + i] = returned[i]
    return 0


def pack(*values):
    """What a kernel calls to make one result of its outputs."""
    return (values,)


cdef int read_scalar(list frame, i64 place, i64 code, i64 type, void* out) noexcept:
    """Whether the object has this type and fits."""
    cdef int is_large = 0
    value = frame[place]
    cls = <object>(<PyObject*>value).ob_type
    if code == SCALAR:
        if cls is not <object>(<cnp.dtype>DTYPES[type]).typeobj:
            return False
        cnp.PyArray_ScalarAsCtype(value, out)
    elif cls is bool and type == cnp.NPY_BOOL:
        (<char*>out)[0] = value is True
    elif cls is int and type == cnp.NPY_INT64:
        (<i64*>out)[0] = PyLong_AsLongLongAndOverflow(value, &is_large)
    elif cls is float and type == cnp.NPY_DOUBLE:
        (<double*>out)[0] = value
    elif cls is complex and type == cnp.NPY_CDOUBLE:
        (<double*>out)[0], (<double*>out)[1] = (<complex>value).real, (<complex>value).imag
    else:
        return False
    return not is_large


cdef bint has_distinct_items(cnp.ndarray array) noexcept:
    """Each stride must exceed the reach of all the smaller ones."""
    cdef i64 reach, stride, other
    for axis in range(array.ndim):
        reach, stride = 0, llabs(array.strides[axis])
        for each in range(array.ndim):
            other = llabs(array.strides[each])
            if each != axis and other <= stride:
                reach += other * (array.shape[each] - 1)
        if array.shape[axis] > 1 and stride <= reach:
            return False
    return True


cdef bint is_laid_out(cnp.ndarray array, i64 layout) noexcept:
    if layout == C_ORDER:
        return cnp.PyArray_IS_C_CONTIGUOUS(array)
    if layout == F_ORDER:
        return cnp.PyArray_IS_F_CONTIGUOUS(array)
    if layout == DENSE_ROWS:
        return array.ndim and array.strides[array.ndim - 1] == cnp.PyArray_ITEMSIZE(array)
    return True


cdef char* end_of(cnp.ndarray array, bint is_upper) noexcept:
    cdef char* end = array.data + is_upper * cnp.PyArray_ITEMSIZE(array)
    for axis in range(array.ndim):
        if array.shape[axis] and (array.strides[axis] > 0) == is_upper:
            end += array.strides[axis] * (array.shape[axis] - 1)
    return end


cdef bint may_overlap(list arrays) noexcept:
    if len(arrays) > MAX_COMPARED:
        return True
    for i in range(len(arrays)):
        low, high = end_of(arrays[i], False), end_of(arrays[i], True)
        for j in range(i):
            if low < end_of(arrays[j], True) and end_of(arrays[j], False) < high:
                return True
    return False


def layouts(tuple values, bint minds_overlap):
    """The layout of each value, and then whether the memory of any two may overlap."""
    cdef int layout
    cdef list found = [], arrays = []
    for value in values:
        layout = C_ORDER
        if cnp.PyArray_CheckExact(value):
            arrays.append(value)
            while not is_laid_out(value, layout):
                layout += 1
        found.append(layout)
    found.append(minds_overlap and may_overlap(arrays))
    return tuple(found)


cdef int read_array(list frame, i64 place, i64 type, i64 ndim, i64 layout, i64* out) noexcept:
    """Whether C can use the array. Gives its address, if it may be written, sizes and strides."""
    if not cnp.PyArray_CheckExact(frame[place]):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>frame[place]
    cdef i64 item = cnp.PyArray_ITEMSIZE(array)
    if cnp.PyArray_TYPE(array) != type or array.ndim != ndim or not cnp.PyArray_ISBEHAVED_RO(array):
        return False
    out[0] = <i64>array.data
    out[1] = cnp.PyArray_ISWRITEABLE(array) and (
        cnp.PyArray_IS_C_CONTIGUOUS(array) or has_distinct_items(array)
    )
    for axis in range(ndim):
        if array.strides[axis] % item or array.shape[axis] > MAX_SIZE:
            return False
        out[2 + axis], out[2 + ndim + axis] = array.shape[axis], array.strides[axis] // item
    return is_laid_out(array, layout)


cdef void* allocate(list frame, i64 place, i64 type, i64 ndim, i64* layout, i64 zeroed) except NULL:
    """Put a new array at `place`, or an earlier one that nothing else refers to.

    The next place holds the array before that, which a loop may still have been carrying.
    """
    cdef cnp.ndarray array
    for _ in range(2):
        if Py_REFCNT(<object>PyList_GET_ITEM(frame, place)) == 1 and frame[place] is not None:
            array = <cnp.ndarray>frame[place]
            size = cnp.PyArray_NBYTES(array) * zeroed
            if size < CLEARED_LAZILY and has_layout(array, ndim, layout, layout + ndim):
                if cnp.PyArray_ISWRITEABLE(array):
                    return memset(array.data, 0, size)
            array = frame[place] = None
        frame[place], frame[place + 1] = frame[place + 1], frame[place]
    if zeroed:  # in C order. The system clears large blocks only as they are used.
        array = cnp.PyArray_ZEROS(ndim, <cnp.npy_intp*>layout, type, 0)
    else:
        array = make_array(type, ndim, layout, layout + ndim, NULL, 0)
    frame[place] = array
    return array.data


cdef void* reserve(list frame, i64 place, i64 size) except NULL:
    """Memory of at least `size` bytes, for a value that Python never sees."""
    cdef i64 layout[2]
    if frame[place] is None or (<cnp.ndarray>frame[place]).shape[0] < size:
        layout[:] = [size if frame[place] is None else size + size // 2, 1]
        frame[place] = make_array(cnp.NPY_UINT8, 1, layout, layout + 1, NULL, 0)
    return (<cnp.ndarray>frame[place]).data


cdef void move(list frame, i64 target, i64 source) noexcept:
    frame[target] = frame[source] if source >= 0 else None


# Copies


cdef inline void copy_item(char* target, char* source, i64 size) noexcept nogil:
    """A `memcpy` of a constant size is a single instruction."""
    if size == 8:
        memcpy(target, source, 8)
    elif size == 4:
        memcpy(target, source, 4)
    elif size == 16:
        memcpy(target, source, 16)
    elif size == 1:
        target[0] = source[0]
    else:
        memcpy(target, source, size)


cdef void copy(char* target, char* source, i64 item, i64 ndim, i64* axes) noexcept nogil:
    """`axes` has each one's size, its stride in the target, and its stride in the source."""
    cdef i64 i, size = axes[0], to = axes[1] * item, step = axes[2] * item
    if ndim > 1:
        for i in range(size):
            copy(target + i * to, source + i * step, item, ndim - 1, axes + 3)
    elif to == step == item:
        memcpy(target, source, size * item)
    else:
        for i in range(size):
            copy_item(target + i * to, source + i * step, item)


cdef inline i64 count_in_block(char* mask, i64 size) noexcept nogil:
    cdef i64 i
    cdef unsigned char count = 0
    if size < BLOCK:
        for i in range(size):
            count += mask[i] != 0
    else:  # with a constant length, compilers vectorise it
        for i in range(BLOCK):
            count += mask[i] != 0
    return count


cdef i64 count_true(char* mask, i64 size) noexcept nogil:
    cdef i64 start = 0, count = 0
    while start < size:
        count += count_in_block(mask + start, size - start)
        start += BLOCK
    return count


cdef inline i64 copy_runs(
    char* whole, char* packed, char* mask, i64 size, i64 count, i64 item, bint unpacks
) noexcept nogil:
    """For a block that is mostly true. Like `copy_items`, it says how many items it has copied."""
    cdef i64 length, start = 0, found = 0
    while start < size:
        end = <char*>memchr(mask + start, 0, size - start)
        length = min((end - mask if end else size) - start, count - found)
        here, there = whole + start * item, packed + found * item
        memcpy(here if unpacks else there, there if unpacks else here, length * item)
        start, found = start + length + 1, found + length
    return found


cdef inline i64 copy_items(
    char* whole, char* packed, char* mask, i64 size, i64 count, i64 item, bint unpacks
) noexcept nogil:
    """It has no branch on each item of the mask, as that would often be mispredicted."""
    cdef i64 i, found = 0
    cdef i64 places[BLOCK]
    for i in range(size):
        places[found] = i * item
        found += mask[i] != 0
    found = min(found, count)
    if unpacks:
        for i in range(found):
            copy_item(whole + places[i], packed + i * item, item)
    else:
        for i in range(found):
            copy_item(packed + i * item, whole + places[i], item)
    return found


cdef void copy_masked(
    char* whole, char* packed, char* mask, i64 size, i64 count, i64 item, i64 unpacks
) noexcept nogil:
    """Copy the items under a mask. Even if another thread changes it, they are at most `count`."""
    while size > 0:
        found = count_in_block(mask, size)
        if found > BLOCK - 8:
            found = copy_runs(whole, packed, mask, min(size, BLOCK), count, item, unpacks)
        elif found:
            found = copy_items(whole, packed, mask, min(size, BLOCK), count, item, unpacks)
        whole, packed, mask = whole + BLOCK * item, packed + found * item, mask + BLOCK
        size, count = size - BLOCK, count - found


# Threads

cdef extern from *:
    """
    #ifdef _WIN32
    #define sched_yield() 0
    #else
    #include <sched.h>
    #endif
    """
    int sched_yield() nogil

ctypedef void (*Nest)(void* arguments, i64 start, i64 stop) noexcept nogil

cdef struct Worker:
    PyThread_type_lock has_work, is_done

cdef struct Job:
    Nest nest
    void* arguments
    i64 size, parts, taken

cdef Job job
cdef Worker workers[MAX_THREADS]
cdef int started = 0, wanted = 0  # workers, not counting the thread that calls
cdef PyThread_type_lock in_use = PyThread_allocate_lock(), taking = PyThread_allocate_lock()


cdef void wait_for(PyThread_type_lock lock, bint is_idle=False) noexcept nogil:
    for turn in range(SPINS):
        if PyThread_acquire_lock(lock, NOWAIT_LOCK):
            return
        if is_idle and turn % 256 == 0:  # the caller may need this very processor
            sched_yield()
    PyThread_acquire_lock(lock, WAIT_LOCK)


cdef void do_parts() noexcept nogil:
    """Each thread takes the next part, so one that gets no processor holds nobody up."""
    while True:
        wait_for(taking)
        part = job.taken
        job.taken += 1
        PyThread_release_lock(taking)
        if part >= job.parts:
            return
        job.nest(job.arguments, job.size * part // job.parts, job.size * (part + 1) // job.parts)


cdef void work(void* address) noexcept nogil:
    cdef Worker* worker = <Worker*>address
    while True:
        wait_for(worker.has_work, True)
        do_parts()
        PyThread_release_lock(worker.is_done)


cdef void start_workers() noexcept:
    global started, wanted
    while started < wanted:
        worker = &workers[started]
        worker.has_work, worker.is_done = PyThread_allocate_lock(), PyThread_allocate_lock()
        if worker.has_work and worker.is_done:
            PyThread_acquire_lock(worker.has_work, WAIT_LOCK)
            PyThread_acquire_lock(worker.is_done, WAIT_LOCK)
            if PyThread_start_new_thread(work, worker) != -1:
                started += 1
                continue
        wanted = started


cdef void share(Nest nest, void* arguments, i64 size, i64 parts) noexcept:
    """Run `nest` over `size` indices in at most `parts` threads, and without the GIL."""
    global job
    cdef i64 i, helpers
    parts = min(parts, size, PARTS_PER_THREAD * (wanted + 1))
    if parts < 2 or not wanted or not PyThread_acquire_lock(in_use, NOWAIT_LOCK):
        with nogil:
            nest(arguments, 0, size)
        return
    start_workers()
    helpers, job = min(parts - 1, wanted, started), Job(nest, arguments, size, parts, 0)
    with nogil:
        for i in range(helpers):
            PyThread_release_lock(workers[i].has_work)
        do_parts()
        for i in range(helpers):
            if not PyThread_acquire_lock(workers[i].has_work, NOWAIT_LOCK):  # it has started
                wait_for(workers[i].is_done)
    PyThread_release_lock(in_use)


def use_threads(int count):
    global wanted
    wanted = max(1, min(count, MAX_THREADS)) - 1


def _forget_workers():
    global started, in_use, taking
    started, in_use, taking = 0, PyThread_allocate_lock(), PyThread_allocate_lock()


on_fork_in_child(_forget_workers)


# NumPy's loops


cdef extern from "numpy/ufuncobject.h":
    ctypedef struct PyUFuncObject:
        int nargs, ntypes
        void** functions
        void** data
        const char* types


def inner_loop(ufunc, tuple types):
    """The address of a ufunc's loop for these type numbers and that of its data, or None."""
    if type(ufunc) is not np.ufunc or len(types) != ufunc.nargs:
        raise TypeError("inner_loop takes a ufunc and a type number for each of its operands")
    cdef PyUFuncObject* found = <PyUFuncObject*>ufunc
    cdef bytes signature = bytes(types)
    for i in range(found.ntypes):
        if not memcmp(found.types + i * found.nargs, <char*>signature, found.nargs):
            data = <size_t>found.data[i] if found.data else 0
            return (<size_t>found.functions[i], data) if found.functions[i] else None
    return None


SERVICES = {
    "gc_call": <size_t>&call,
    "gc_read_scalar": <size_t>&read_scalar,
    "gc_read_array": <size_t>&read_array,
    "gc_allocate": <size_t>&allocate,
    "gc_reserve": <size_t>&reserve,
    "gc_move": <size_t>&move,
    "gc_copy": <size_t>&copy,
    "gc_count": <size_t>&count_true,
    "gc_copy_masked": <size_t>&copy_masked,
    "gc_share": <size_t>&share,
}
