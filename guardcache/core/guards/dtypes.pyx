"""What guards need of NumPy dtypes."""

cimport numpy as cnp

from guardcache.core.capi cimport address_of, gc_pause_collector, gc_resume_collector

import copy

import numpy as np

from guardcache._support.extent import TooLarge
from guardcache.core.wording import require_limited_nesting

cnp.import_array()


cdef object dtype_key(cnp.dtype dtype):
    metadata = (<object>dtype).metadata
    tags = None if metadata is None else addresses_in(metadata)
    return (dtype.num, dtype.str, repr(dtype), tags)


cdef bint is_interchangeable(cnp.dtype a, cnp.dtype b) except -1:
    """Stricter than `==`, to which `long` is `long long` and metadata is nothing."""
    if type(a) is not type(b) or not same_dtype(a, b):
        return False
    cdef bint collects = gc_pause_collector()  # a native guard must run no finalizer
    try:
        first, second = (<object>a).metadata, (<object>b).metadata
        if first is None or second is None:
            return first is second
        return addresses_in(first) == addresses_in(second)
    finally:
        gc_resume_collector(collects)


cdef tuple addresses_in(object metadata):
    # Comparing the items themselves could run user code.
    return tuple([address_of(part) for item in metadata.items() for part in item])


cdef cnp.dtype frozen_dtype(cnp.dtype dtype):
    # The fields of a structured dtype can be renamed in place.
    if (<object>dtype).base.names is None:
        return dtype
    try:
        require_limited_nesting(dtype)
    except TooLarge as error:
        raise TooLarge(f"a dtype {error}") from None
    metadata = (<object>dtype).metadata or {}
    return copy.deepcopy(dtype, {address_of(value): value for value in metadata.values()})


cdef cnp.dtype require_dtype(str name, object value):
    # NumPy reads None and any other class as a dtype, which here is a mistake.
    if isinstance(value, (cnp.dtype, str, type, list)):
        try:
            dtype = np.dtype(value)
        except TypeError:
            pass
        else:
            if not isinstance(value, type) or dtype.kind != "O" or value in (object, dtype.type):
                return frozen_dtype(dtype)
    raise TypeError(f"{name} must be a NumPy dtype, not {value!r}")
