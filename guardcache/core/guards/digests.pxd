cdef size_t digest_value(object value) except? 0
