from guardcache.core.frame cimport Frame
from guardcache.core.lookup.terms cimport Check
from guardcache.core.nodes cimport GuardNodeBase


cdef object fingerprint_of(tuple checks)
cdef object describe(Check check, Frame template)
cdef tuple explain_miss(list checks, object value, Frame template)
cdef GuardNodeBase dead_check(tuple nodes, object dying)
