"""Sample calls for each rule, by the rule's name. Every operator of a rule runs all of them."""

from typing import NamedTuple

import numpy as np


class A:
    """An array argument. Without a dtype of its own it takes each of the tested dtypes."""

    def __init__(self, *shape, dtype=None):
        self.shape, self.dtype = shape, dtype

    def __repr__(self):
        return f"A{self.shape}"


class Scalar(NamedTuple):
    """A NumPy scalar that is a symbol."""

    dtype: object = None


class Number(NamedTuple):
    """A Python number that is a symbol."""

    value: object


def c(*args, **kwargs):
    return args, kwargs


M, V, T, S, SQUARE = A(4, 6), A(6), A(2, 4, 6), Scalar(), A(4, 4)
N = Number(3)
ROWS, MASK = A(3, dtype="i8"), A(4, dtype="?")

UNARY = [c(x) for x in (M, V, T, A(), A(1), A(0, 3), S, N, Number(2.5), [1, 2])]
OPERANDS = (M, A(4, 1), A(), S, N, Number(-2.5), Number(1j), 2, 0.5, np.float32(2))
BINARY = [
    *[c(M, other) for other in (*OPERANDS, V, A(5), A(6, 3), [1, 2, 3, 4, 5, 6])],
    *[c(other, S) for other in (*OPERANDS, [1, 2])],
    *[c(N, other) for other in (N, Number(-2), Number(0.5), 2, -1, 0.5, True, M)],
    *[c(A(), other) for other in (2, N, V)],
    c(SQUARE, SQUARE),
    c(M, A(6, dtype="i4")),
    c(Number(-2.0), 0.5),
]
ALONG = [*UNARY, c(T, 1), c(T, axis=-1), c(T, axis=None), c(M, 2), c(A(0, 3), 1)]
REDUCE = [*ALONG, c(T, (0, 2)), c(T, axis=1, keepdims=True), c(M, keepdims=True), c(M, (0, 0))]
TYPED = [c(M, axis=0, dtype=np.float32), c(V, dtype="O"), c(M, 0, out=V), c(M, 0, out=M)]
PRODUCTS = [
    *[c(left, right) for left in (V, M, T, S) for right in (V, M, A(6, 3), A(2, 6, 3), 2)],
    c(M, V, out=A(4)),
]
MATRICES = [c(SQUARE), c(A(2, 3, 3)), c(M), c(V)]
JOINS = [c([M, M]), c((V, V, V)), c([M, A(3, 6)]), c([M, A(4, 2)]), c([S, S]), c([V, [1.5, 2]])]
JOINS_ALONG = [*JOINS, c([M, M], 1), c([M, A(4, 2, dtype="f4")], axis=-1), c([M, V], axis=None)]
INDICES = [
    *(1, -1, 9, N, Scalar("i8"), A(dtype="i8"), (), ..., None, [0, 1], ROWS, MASK, 1.5, True),
    *np.s_[1:, :-1, ::-1, 1:9:2, -9:2, 3:1, 3:0:-2, :N, N:, : Scalar("i8"), ::N],
    *(np.s_[1, 2], np.s_[..., 1], np.s_[1, 2, ...], np.s_[:, None, 1:], np.s_[ROWS, ROWS]),
    *(np.s_[:, ROWS], np.s_[MASK, 1:], np.s_[1, None, ROWS], A(4, 6, dtype="?"), (0, 0, 0)),
]
SHAPES = [c(3), c(N), c((N, 2)), c([2, 0], np.int8), c((), dtype="f4"), c(-1), c(2, "O")]
RESHAPES = [c(M, shape) for shape in (-1, (2, -1), (N, -1), [6, 4], (5, -1), (-1, -1))]
CONVERSIONS = [*UNARY, c(M, np.float32), c([V, V]), c([[S, 1], [N, 2]]), c(range(3)), c([])]

SAMPLES = {
    "_ufunc": [*UNARY, *BINARY, c(M, M, M), c(V, out=M), c(M, V, out=(M,)), c(M, M, out=V)],
    "_ufunc_outer": [c(V, M), c(S, 2), c(V, V, out=A(6, 6))],
    "_ufunc_reduce": [*REDUCE, *TYPED],
    "_ufunc_accumulate": [*ALONG, *TYPED],
    "_operator": [*UNARY, *BINARY],
    "_to_number": UNARY,
    "_item": UNARY,
    "_clip": [c(M, 0, 1), c(V, None, M), c(S, N, 5.5), c(M, 0, 1, out=M), c(M, max=V)],
    "_round": [*UNARY, c(M, 1), c(M, decimals=N)],
    "_complex_part": UNARY,
    "_same_shape": UNARY,
    "_nan_to_num": [*UNARY, c(M, nan=1)],
    "_isclose": BINARY,
    "_copyto": [c(M, V), c(M, 1), c(V, M), c(M, V, where=A(6, dtype="?"))],
    "_fill": [c(M, 1), c(M, S), c(M, V), c(S, 1)],
    "_sum": [*REDUCE, *TYPED],
    "_var": [*REDUCE, *TYPED, c(M, 0, ddof=1)],
    "_max": [*REDUCE, c(M, 0, V)],
    "_any": REDUCE,
    "_median": REDUCE,
    "_norm": [*UNARY, c(M, 1), c(T, axis=-1, keepdims=True), c(T, "fro", (0, 1))],
    "_cumsum": [*ALONG, *TYPED],
    "_sorted": ALONG,
    "_sort": ALONG,
    "_diff": [*UNARY, c(M, 0), c(M, 2, 0), c(M, 9), c(M, N)],
    "_trace": [*UNARY, c(M, 1)],
    "_searchsorted": [c(V, M), c(V, 1), c(M, V), c(V, S, side="right")],
    "_matmul": PRODUCTS,
    "_dot": PRODUCTS,
    "_inner": PRODUCTS,
    "_vdot": PRODUCTS,
    "_outer": PRODUCTS,
    "_einsum": [
        *[c(text, M, A(6, 3)) for text in ("ij,jk", "ij, jk -> ki", "ij,ij", "Bj,ja", "...,ab")],
        *[c(text, SQUARE) for text in ("ii", "ii->i", "ji", "i...->...", "ijk")],
        c("...j,...j->...", T, A(4, 1)),
        c("ii", M),
    ],
    "_inv": MATRICES,
    "_det": MATRICES,
    "_solve": [c(SQUARE, A(4)), c(SQUARE, M), c(A(2, 4, 4), M), c(SQUARE, V), c(A(2, 4, 4), A(4))],
    "_fft": [*UNARY, c(M, axis=0)],
    "_getitem": [c(array, index) for array in (M, A(4), A(), S) for index in INDICES],
    "_setitem": [c(M, index, value) for index in INDICES for value in (1, S, V)],
    "_take": [c(M, ROWS), c(M, 1), c(M, [[0, 1]], 1), c(M, N, axis=0)],
    "_nonzero": UNARY,
    "_where": [*UNARY, c(A(6, dtype="?"), M, 0), c(True, N, 1.5), c(MASK, V, V), c(M, M)],
    "_some_items": UNARY,
    "_diagonal": [*UNARY, c(M, 3), c(T, -1), c(M, 9)],
    "_diag": [*UNARY, c(M, 3), c(V, -1), c(V, N)],
    "_triangle": [*UNARY, c(M, k=N)],
    "_reshape": [*RESHAPES, c(A(1), ()), c(S, 1), c(A(0, 3), (0, -1))],
    "_reshape_method": [*RESHAPES, c(M, 2, N, 4), c(M, -1, order="F"), c(A(1), ()), c(S, ())],
    "_ravel": [*UNARY, c(M, "F")],
    "_transpose": [*UNARY, c(T, (1, 0, 2)), c(T, [0, 1])],
    "_transpose_method": [*UNARY, c(T, (1, 0, 2)), c(T, -1, 0, 1), c(T, None), c(V, 0)],
    "_swapaxes": [*UNARY, c(T, 0, -1), c(M, 0, 2)],
    "_moveaxis": [c(T, 0, -1), c(T, (0, 1), (2, 0))],
    "_expand_dims": [c(M, 0), c(M, (-1, 1)), c(S, 0), c(V, 3)],
    "_squeeze": [*UNARY, c(A(1, 4, 1)), c(A(1, 4, 1), -1), c(M, 0)],
    "_broadcast_to": [c(V, (N, 6)), c(S, 2), c(M, (6,)), c(A(), ())],
    "_atleast": UNARY,
    "_flip": ALONG,
    "_roll": [c(M, 1), c(M, N, 1), c(M, (1, 2), axis=(0, 1))],
    "_repeat": [c(M, 2), c(M, N, 1), c(M, -1), c(S, 2), c(V, V)],
    "_tile": [c(M, 2), c(V, (N, 2)), c(S, 2)],
    "_concatenate": JOINS_ALONG,
    "_stack": JOINS_ALONG,
    "_vstack": JOINS,
    "_hstack": JOINS,
    "_column_stack": JOINS,
    "_split": [c(M, 2), c(M, 3, axis=-1), c(M, 3), c(V, [1, N, 2, 9]), c(V, N), c(V, 0)],
    "_zeros": SHAPES,
    "_full": [c((N, 6), V), c(2, 1.5), c(2, N, np.float32), c(2, V), c((), S)],
    "_zeros_like": CONVERSIONS,
    "_full_like": [c(M, 1), c(M, V, np.float32), c(V, M)],
    "_eye": [c(3), c(N, 2, 1), c(2, dtype=bool), c(-1)],
    "_identity": SHAPES,
    "_arange": [
        *(c(5), c(N), c(1, N), c(N, -4, -2), c(5, 2), c(0, 1, 0.3), c(2.0), c(0, 5, 0)),
        *(c(Number(2.5)), c(N, dtype=np.float32), c(0, 9, N), c(1, 0, 0.5)),
    ],
    "_linspace": [c(0, 1), c(0, Number(2.0), N), c(V, 1, 4, False), c(S, S, 0), c(0, 1, -1)],
    "_array": [*CONVERSIONS, c(M, copy=None)],
    "_asarray": CONVERSIONS,
    "_copy": UNARY,
    "_astype": [c(M, np.float32), c(M, "f8", copy=False), c(S, int), c(M, str)],
    "_scalar_type": UNARY,
}
