cimport numpy as cnp

from guardcache.core.guards.sizes cimport Sizes
from guardcache.core.shortcut cimport Shortcut

cdef void offer_array_shortcut(Shortcut* shortcut, cnp.dtype dtype, Sizes* shape) noexcept
cdef object explain_dtype(cnp.dtype expected, cnp.dtype actual, str name)
