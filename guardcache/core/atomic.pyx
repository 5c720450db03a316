"""Steps that Python code cannot take without a thread or an interrupt coming in between."""

cimport cython


def add_to(dict counts not None, str key not None, Py_ssize_t amount):
    """`counts[key] += amount`, without a lock that a finalizer or a fork could find held."""
    with cython.critical_section(counts):
        counts[key] = counts.get(key, 0) + amount


def while_holding(lock, work, *args):
    """`with lock: return work(*args)`. On 3.14 an interrupt can skip the `__exit__` there."""
    with lock:
        return work(*args)
