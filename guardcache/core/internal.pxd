cimport cython

from guardcache.core.cache cimport CodeCache
from guardcache.core.frame cimport Frame
from guardcache.core.lookup.runs cimport Entry


@cython.final
cdef class CacheControl:
    cdef CodeCache cache
    cdef list permit  # the cache's pool when this was made; empty if it may add nothing

    cdef Entry entry_for(self, Frame frame)
