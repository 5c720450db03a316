"""Keeping `torch.compile` from tracing the Python code that handles a miss."""

cimport cython

# In a C variable, which unlike a global outlasts the emptying of modules at exit.
cdef dict modules

from sys import modules


@cython.final
cdef class HiddenFromDynamo:
    """A block in which this thread's frames are not traced, as under `torch.compiler.disable`.

    That decorator would import Dynamo, and is itself Python code that gets traced.
    """

    def __enter__(self):
        if "torch._dynamo" in modules:
            module = modules.get("torch._C._dynamo.eval_frame")
            self.set_callback = getattr(module, "set_eval_frame", None)
        if self.set_callback is not None:
            self.previous = self.set_callback(None)

    def __exit__(self, kind, error, traceback):
        if self.previous is not None:
            self.set_callback(self.previous)
