from guardcache.core.lookup.plans cimport Plan
from guardcache.core.lookup.terms cimport Scope


cdef bint has_paid_off(Plan plan) noexcept
cdef Plan make_plan(tuple checks, Scope* scope, Plan earlier)
