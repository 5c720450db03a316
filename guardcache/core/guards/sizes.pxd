from guardcache.core.capi cimport mix


cdef struct Range:
    Py_ssize_t low, high  # both included


cdef enum:
    MAX_AXES = 64
    INLINE_AXES = 4
    SPREAD = 1_000_003


# What a guard expects of a shape or of strides: a range for each axis.
cdef struct Sizes:
    int ndim
    unsigned long long exact_axes  # a bit for each axis that a digest covers
    unsigned long long bucket_axes  # the same for power-of-two buckets, such as 5 to 8
    Range* axes
    Range inline_axes[INLINE_AXES]


cdef tuple parse_shape(Sizes* sizes, object shape, object minimum)
cdef tuple parse_strides(Sizes* sizes, object strides)
cdef tuple parse_ranges(Sizes* sizes, object ranges)
cdef tuple set_ranges(Sizes* sizes, list ranges)
cdef void free_sizes(Sizes* sizes) noexcept
cdef size_t digest_expected(Sizes* sizes, size_t digest) noexcept
cdef str describe_sizes(Sizes* sizes)
cdef object explain_sizes(Sizes* sizes, int ndim, const Py_ssize_t* actual, str name, str what)


cdef inline object family_of(Sizes* sizes):
    """Equal for sizes whose digests are computed alike."""
    return (sizes.exact_axes, sizes.bucket_axes)


cdef inline int bucket_of(Py_ssize_t size) noexcept:
    cdef int bits = 0
    while size > 1 and (size - 1) >> bits:
        bits += 1
    return bits


cdef inline bint sizes_match(Sizes* sizes, int ndim, const Py_ssize_t* actual) noexcept:
    cdef int axis
    if ndim != sizes.ndim:
        return False
    for axis in range(ndim):
        if not sizes.axes[axis].low <= actual[axis] <= sizes.axes[axis].high:
            return False
    return True


cdef inline size_t digest_sizes(
    Sizes* sizes, size_t digest, int ndim, const Py_ssize_t* actual
) noexcept:
    cdef int axis
    # Only the last step mixes well: the walk waits for each multiplication in turn.
    digest += <size_t>ndim << 40
    for axis in range(min(ndim, <int>MAX_AXES)):
        if sizes.exact_axes >> axis & 1:
            digest = digest * SPREAD + actual[axis]
        elif sizes.bucket_axes >> axis & 1:
            digest = digest * SPREAD + bucket_of(actual[axis])
    return mix(0, digest)
