"""How a payload hands a call over to the next part of a function, without growing the stack."""

cimport cython

from guardcache.core.arguments cimport require_count


@cython.final
cdef class Exits:
    """A result `(exits, *arguments, choice)` has the dispatcher call `targets[choice](*arguments)`.

    With `max_iterations`, the exits are in a loop and lead to dispatchers. Once a call has taken
    that many such exits, it goes to the dispatcher's plain function instead.
    """

    def __cinit__(self, tuple targets not None, max_iterations=None):
        self.targets = targets
        self.max_iterations = -1
        if max_iterations is not None:
            self.max_iterations = require_count("max_iterations", max_iterations)
