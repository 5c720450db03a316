cimport cython

from guardcache.core.cache cimport CodeCache


@cython.final
cdef class CacheControl:
    cdef CodeCache cache
    cdef object pool  # of the cache when this was made; False if that is already out of date
