"""Expectations of shapes and strides, shared by the array and the tensor guards."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.pyport cimport PY_SSIZE_T_MAX, PY_SSIZE_T_MIN

from guardcache.core.arguments cimport require_count, require_int, require_items

from guardcache.core.wording import Mismatch


cdef tuple parse_shape(Sizes* sizes, object shape, object minimum):
    """Fill `sizes` from a guard's arguments, and return them as a key."""
    cdef Py_ssize_t low = require_count("min_non_specialized_number", minimum)
    cdef Py_ssize_t size
    ranges = []
    for axis, item in enumerate(require_items("shape", shape, object)):
        size = -1 if item is None else require_int(f"shape[{axis}]", item)
        ranges.append((low if size < 0 else size, PY_SSIZE_T_MAX if size < 0 else size))
    return set_ranges(sizes, ranges)


cdef tuple parse_strides(Sizes* sizes, object strides):
    cdef tuple any_step = (PY_SSIZE_T_MIN, PY_SSIZE_T_MAX)
    return set_ranges(sizes, [
        any_step if step is None else (require_int(f"strides[{axis}]", step),) * 2
        for axis, step in enumerate(require_items("strides", strides, object))
    ])


cdef tuple parse_ranges(Sizes* sizes, object ranges):
    parsed = []
    for axis, pair in enumerate(require_items("ranges", ranges, object)):
        name = f"ranges[{axis}]"
        bounds = tuple([require_count(name, bound) for bound in require_items(name, pair, object)])
        if len(bounds) != 2 or bounds[0] > bounds[1]:
            raise ValueError(f"{name} must be (low, high), not {bounds}")
        parsed.append(bounds)
    return set_ranges(sizes, parsed)


cdef tuple set_ranges(Sizes* sizes, list ranges):
    cdef int axis
    if len(ranges) > MAX_AXES:
        raise ValueError(f"shape has more than {MAX_AXES} axes")
    sizes.axes = sizes.inline_axes
    if len(ranges) > INLINE_AXES:
        sizes.axes = <Range*>PyMem_Malloc(len(ranges) * sizeof(Range))
        if sizes.axes == NULL:
            raise MemoryError()
    sizes.ndim = len(ranges)
    # Axes that are not there count as exact, so that shapes of any rank can share a family.
    sizes.exact_axes = ~0ULL
    for axis in range(sizes.ndim):
        sizes.axes[axis].low, sizes.axes[axis].high = ranges[axis]
        if sizes.axes[axis].low != sizes.axes[axis].high:
            sizes.exact_axes &= ~(1ULL << axis)
            if bucket_of(sizes.axes[axis].low) == bucket_of(sizes.axes[axis].high):
                sizes.bucket_axes |= 1ULL << axis
    return tuple(ranges)


cdef void free_sizes(Sizes* sizes) noexcept:
    if sizes.axes != &sizes.inline_axes[0]:
        PyMem_Free(sizes.axes)


cdef size_t digest_expected(Sizes* sizes, size_t digest) noexcept:
    cdef Py_ssize_t smallest[MAX_AXES]
    for axis in range(sizes.ndim):
        smallest[axis] = sizes.axes[axis].low
    return digest_sizes(sizes, digest, sizes.ndim, smallest)


cdef str describe_range(Range allowed):
    if allowed.low == allowed.high:
        return str(allowed.low)
    if allowed.high < PY_SSIZE_T_MAX:
        return f"{allowed.low} to {allowed.high}"
    return f"at least {allowed.low}" if allowed.low > 0 else "any"


cdef str describe_sizes(Sizes* sizes):
    axes = [describe_range(sizes.axes[axis]) for axis in range(sizes.ndim)]
    return f"({', '.join(axes)}{',' if sizes.ndim == 1 else ''})"


cdef object explain_sizes(Sizes* sizes, int ndim, const Py_ssize_t* actual, str name, str what):
    """The first axis that differs, or else the whole. `what` is "shape" or "strides"."""
    cdef Py_ssize_t axes[MAX_AXES]  # as making an object can run a finalizer that reshapes an array
    cdef int axis
    for axis in range(ndim):
        axes[axis] = actual[axis]
    if ndim == sizes.ndim:
        for axis in range(ndim):
            if not sizes.axes[axis].low <= axes[axis] <= sizes.axes[axis].high:
                wanted = describe_range(sizes.axes[axis])
                return Mismatch(f"{name}.{what}[{axis}]", what, wanted, str(axes[axis]))
    found = "no fixed shape" if ndim < 0 else str(tuple([axes[axis] for axis in range(ndim)]))
    return Mismatch(f"{name}.{what}", what, describe_sizes(sizes), found)
