"""examples/numba_kernel.py computes what the plain functions do."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from guardcache import stats

numba = pytest.importorskip("numba")
kernel = runpy.run_path(str(Path(__file__).parents[2] / "examples/numba_kernel.py"))["kernel"]


def scale_row(matrix, row, out, factor, negate):
    for i in range(matrix.shape[1]):
        out[i] = matrix[row, i] * (-factor if negate else factor)


def test_each_layout_is_compiled_once_for_all_sizes():
    launch = kernel(scale_row)
    for size in (5, 6):
        square = np.arange(size * size, dtype=np.float32).reshape(size, size)
        for matrix in (square, square.T, square[::-1, 1::2]):
            out = np.zeros(matrix.shape[1])
            assert launch(matrix, 1, out, np.float32(0.5), negate=size == 5) is None
            assert out.tolist() == (matrix[1] * (-0.5 if size == 5 else 0.5)).tolist()
    assert stats(launch).misses == 3


def test_a_kernel_cannot_write_to_a_read_only_array():
    out = np.frombuffer(bytes(16))
    with pytest.raises(numba.TypingError, match="readonly"):
        kernel(scale_row)(np.ones((2, 2)), 0, out, 1.0, False)
