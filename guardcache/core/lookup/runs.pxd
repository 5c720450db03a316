cimport cython
from cpython.object cimport PyObject

from guardcache.core.guard cimport GuardBase
from guardcache.core.lookup.plans cimport Plan
from guardcache.core.lookup.steps cimport Step, Walk
from guardcache.core.lookup.terms cimport Check, Term


cdef extern from "untrack.h":
    void gc_untrack_if_acyclic(object items)


@cython.final
cdef class Entry:
    cdef object payload
    cdef Py_ssize_t serial  # lower is older
    cdef Py_ssize_t last_used, hits
    cdef tuple inputs  # the terms that a dispatcher passes on; None for the arguments as bound
    cdef Py_ssize_t* input_registers  # theirs, in a row, as a model's terms fill many cache lines
    cdef bint is_fallback
    cdef tuple nodes, checks
    cdef dict watchers  # weak references with a callback, by the address of their object
    cdef object detail
    cdef tuple classes  # its class in each profile that ran at `profiles_version`
    cdef Py_ssize_t profiles_version

    cdef int set_inputs(self, tuple terms) except -1


@cython.final
cdef class Run:
    # What a hit reads comes first and together, to span few cache lines.
    cdef size_t digest  # that of the first guard
    cdef PyObject* next_in_bucket
    cdef Entry entry  # the one whose chain ends here, or None
    cdef PyObject* first_fork  # the oldest, or NULL
    cdef Py_ssize_t length
    cdef Step* steps
    cdef Step inline_steps[2]
    cdef Py_ssize_t oldest  # no entry from here on has a lower serial
    cdef PyObject* fork  # the one that leads here; NULL in the root
    cdef Plan plan  # or None
    cdef int passes_before_plan, plan_interval
    cdef dict spare_plans  # by the address of a subject: its plan, or its passes without one
    cdef dict forks  # by key, oldest first; None if there are none
    cdef tuple checks
    cdef Py_ssize_t depth  # how many checks come before this run

    cdef int set_checks(self, tuple checks) except -1
    cdef int switch_plan(self, PyObject** arguments) except -1
    cdef int consider_plan(self, Walk* walk) except -1
    cdef Run child(self, Check check)
    cdef Run attach(self, tuple checks, Py_ssize_t oldest)
    cdef int detach(self, Run child) except -1
    cdef int split(self, Py_ssize_t length) except -1
    cdef int absorb_only_child(self) except -1
    cdef int take_over(self, Run other) except -1


@cython.final
cdef class Fork:
    cdef PyObject* only  # the run, if there is just one
    cdef PyObject* following  # the owner's next fork, or NULL
    cdef Py_ssize_t oldest
    cdef PyObject** buckets
    cdef int shift  # from a digest to its bucket
    cdef GuardBase sample  # any guard of the family, to compute digests
    cdef Term term
    cdef PyObject* owner
    cdef PyObject* previous
    cdef dict runs  # by first check
    cdef object key

    cdef int add(self, Run run) except -1
    cdef int remove(self, Run run) except -1
    cdef int rebuild(self) except -1
    cdef Run newest(self)


cdef Run extend_path(Run root, tuple checks, Py_ssize_t serial)
cdef Run end_of_path(Run root, tuple checks)
cdef int prune(Run run) except -1
