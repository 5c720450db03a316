from guardcache.core.tensors.array_view cimport ArrayView

cdef object read_foreign(object value, ArrayView* array, int wanted)
