"""How much C stack this thread has left, for Python code that recurses through C."""


def is_low():
    return gc_stack_is_low()
