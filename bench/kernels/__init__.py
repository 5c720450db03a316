"""Scientific kernels, one module for each style. Plain NumPy takes 10 to 100 ms for each."""

from . import (
    complex_arithmetic,
    convolutions,
    dynamic_programming,
    factorizations,
    histograms,
    masked_iteration,
    n_body,
    networks,
    sparse,
    stencils,
)
from ._registry import KERNELS, best_times, timed_call

STYLES = (
    stencils,
    factorizations,
    dynamic_programming,
    sparse,
    masked_iteration,
    complex_arithmetic,
    histograms,
    n_body,
    convolutions,
    networks,
)

__all__ = ["KERNELS", "STYLES", "best_times", "timed_call"]
