"""Triton's `JITFunction.run` on a machine with no GPU."""

import contextlib
from types import SimpleNamespace


@contextlib.contextmanager
def pretended_gpu():
    """A driver that says that there is an H100. Kernels are compiled, and cannot be launched."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    target, before = GPUTarget("cuda", 90, 32), dict(vars(driver))
    answers = {"device": lambda: 0, "stream": lambda device: 0, "target": lambda: target}
    driver.set_active(SimpleNamespace(**{f"get_current_{k}": v for k, v in answers.items()}))
    try:
        yield
    finally:
        vars(driver).update(before)
