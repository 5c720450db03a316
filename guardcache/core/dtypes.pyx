"""What guards need of NumPy dtypes."""

cimport numpy as cnp

import copy

import numpy as np

cnp.import_array()


cdef object dtype_key(cnp.dtype dtype):
    return (dtype.num, dtype.str, repr(dtype))


cdef cnp.dtype frozen_dtype(cnp.dtype dtype):
    # The fields of a structured dtype can be renamed in place.
    return copy.deepcopy(dtype) if cnp.PyDataType_HASFIELDS(dtype) else dtype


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
