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
COLUMNS = A(6, dtype="?")
SIX = [1, 2, 3, 4, 5, 6]
OPTIONS = [
    *(c(M, where=COLUMNS), c(M, axis=0, initial=1), c(A(0, 3), initial=S), c(M, where=MASK)),
    *(c(M, 1, where=COLUMNS, initial=0, keepdims=True), c(M, initial=V), c(M, where=[True] * 6)),
]
PRODUCTS = [
    *(c(V, SIX), c([SIX, SIX], V), c(M, [1, 2])),
    *[c(left, right) for left in (V, M, T, S) for right in (V, M, A(6, 3), A(2, 6, 3), 2)],
    c(M, V, out=A(4)),
]
MATRICES = [c(SQUARE), c(A(2, 3, 3)), c(M), c(A(6, 4)), c(V), c([[1, 2], [3, 4]])]
SLICES = np.s_[:N, 1:8:3, 0:1:5j, 0 : Number(2.0) : 1j, 0:1:0.3, 5:0:-2, 3:1, :2.5]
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
    "_ufunc_reduce": [*REDUCE, *TYPED, *OPTIONS],
    "_ufunc_reduceat": [c(V, ROWS), c(M, [0, 2], axis=1), c(M, ROWS, 0, np.float32)],
    "_ufunc_at": [c(V, ROWS), c(V, ROWS, 1), c(M, (ROWS, 1), A(3)), c(M, [0, 0], V), c(V, 0, M)],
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
    "_sum": [*REDUCE, *TYPED, *OPTIONS],
    "_var": [*REDUCE, *TYPED, c(M, 0, ddof=1), c(M, correction=1), *OPTIONS],
    "_max": [*REDUCE, c(M, 0, V), *OPTIONS],
    "_any": [*REDUCE, *OPTIONS],
    "_median": REDUCE,
    "_norm": [*UNARY, c(M, 1), c(T, axis=-1, keepdims=True), c(T, "fro", (0, 1))],
    "_cumsum": [*ALONG, *TYPED],
    "_sorted": ALONG,
    "_sort": ALONG,
    "_diff": [*UNARY, c(M, 0), c(M, 2, 0), c(M, 9), c(M, N), c(M, prepend=0), c(V, append=V)],
    "_trace": [*UNARY, c(M, 1), c(T, axis1=-1, axis2=0)],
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
    "_fft": [*UNARY, c(M, axis=0), c(M, N), c(V, 9, norm="ortho"), c(V, 0)],
    "_getitem": [c(array, index) for array in (M, A(4), A(), S) for index in INDICES],
    "_setitem": [c(M, index, value) for index in INDICES for value in (1, S, V)],
    "_take": [c(M, ROWS), c(M, 1), c(M, [[0, 1]], 1), c(M, N, axis=0)],
    "_nonzero": UNARY,
    "_where": [*UNARY, c(A(6, dtype="?"), M, 0), c(True, N, 1.5), c(MASK, V, V), c(M, M)],
    "_some_items": UNARY,
    "_diagonal": [*UNARY, c(M, 3), c(T, -1), c(M, 9), c(T, 1, 2, 0)],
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
    "_atleast": [*UNARY, c(V, S, M)],
    "_flip": ALONG,
    "_roll": [c(M, 1), c(M, N, 1), c(M, (1, 2), axis=(0, 1)), c(V, Scalar("i8"))],
    "_repeat": [c(M, 2), c(M, N, 1), c(M, -1), c(S, 2), c(V, V), c(V, SIX)],
    "_tile": [c(M, 2), c(V, (N, 2)), c(S, 2)],
    "_concatenate": JOINS_ALONG,
    "_stack": JOINS_ALONG,
    "_vstack": JOINS,
    "_hstack": JOINS,
    "_column_stack": JOINS,
    "_split": [c(M, 2), c(M, 3, axis=-1), c(M, 3), c(V, [1, N, 2, 9]), c(V, N), c(V, 0)],
    "_zeros": [*SHAPES, c((Scalar("i8"), 2)), c(Scalar("f4"))],
    "_full": [c((N, 6), V), c(2, 1.5), c(2, N, np.float32), c(2, V), c((), S)],
    "_zeros_like": [*CONVERSIONS, c(M, shape=(N, 2, 2)), c(M, subok=False)],
    "_full_like": [c(M, 1), c(M, V, np.float32), c(V, M)],
    "_eye": [c(3), c(N, 2, 1), c(2, dtype=bool), c(-1)],
    "_identity": SHAPES,
    "_arange": [
        *(c(5), c(N), c(1, N), c(N, -4, -2), c(5, 2), c(0, 1, 0.3), c(2.0), c(0, 5, 0)),
        *(c(Number(2.5)), c(N, dtype=np.float32), c(0, 9, N), c(1, 0, 0.5)),
        *(c(Scalar("i8")), c(0.5, Scalar("i8"), 2), c(S), c(ROWS)),
    ],
    "_linspace": [c(0, 1), c(0, Number(2.0), N), c(V, 1, 4, False), c(S, S, 0), c(0, 1, -1)],
    "_array": [*CONVERSIONS, c(M, copy=None), c(V, ndmin=3, subok=True), c(SIX, ndmin=2)],
    "_asarray": CONVERSIONS,
    "_copy": UNARY,
    "_copy_method": UNARY,
    "_astype": [c(M, np.float32), c(M, "f8", copy=False), c(S, int), c(M, str)],
    "_scalar_type": UNARY,
    "_math": [c(S), c(Number(0.5)), c(N), c(V), c(S, 2), c(Number(0.5), N)],
    "_round_scalar": [*UNARY, c(S, 1), c(Number(2.5), -1), c(N, N)],
    "_index": UNARY,
    "_test": UNARY,
    "_extreme": [*BINARY, c(S, S, S), c(Number(0.5), 1.5)],
    "_tolist": UNARY,
    "_is_kind": UNARY,
    "_as_strided": [c(V, (N, 2), (0, 0)), c(M, (2,), (0, 0)), c(S, (1,), (0,))],
    "_logspace": [c(0, 1), c(V, 1, N, base=2), c(0, S, 4, False, S), c(0, 1, base=V)],
    "_grid": [
        c(grid, key)
        for grid in (np.mgrid, np.ogrid)
        for key in (*SLICES, *[(np.s_[0:N], part) for part in SLICES], SLICES[:1], 1)
    ],
    "_meshgrid": [
        *(c(V), c(V, A(4)), c(V, M, S, indexing="ij"), c(V, [1, 2], A(3), sparse=True)),
        c(V, A(4), copy=False),
    ],
    "_indices": [c((N, 2)), c([2, 3], np.int8, True), c(()), c(2)],
    "_ix": [c(ROWS), c(ROWS, [0, 1]), c(MASK, ROWS), c([]), c(M)],
    "_triangle_indices": [c(4), c(4, 1), c(3, -1, 5), c(5, 9, 2), c(5, -2, 2), c(0), c(N)],
    "_diag_indices": [c(3), c(N), c(-1)],
    "_unravel_index": [c(ROWS, (4, N)), c(Scalar("i8"), (2, 2)), c(1, 5), c(0, ())],
    "_window": [c(5), c(N), c(1), c(-1)],
    "_vander": [*UNARY, c(V, N), c(V, 2, increasing=True)],
    "_allclose": BINARY,
    "_array_equal": BINARY,
    "_select_by_conditions": [c([COLUMNS, COLUMNS], [M, 1]), c([MASK], [S], 0.5), c([MASK], [V])],
    "_put": [
        *(c(A(6), ROWS, 1), c(V, COLUMNS, 2), c(SQUARE, 1), c(M, A(4, 1, dtype="i8"), 0, 1)),
        c(S, 0, 1),
    ],
    "_take_along_axis": [
        c(M, A(4, 2, dtype="i8"), 1),
        c(M, A(3, 1, dtype="i8"), 0),
        c(M, ROWS, None),
    ],
    "_diagflat": [*UNARY, c(V, -2)],
    "_partitioned": [c(M, 1), c(M, N, 0), c(M, (0, 1), axis=None)],
    "_lexsort": [c((V, V)), c(M), c(T), c(V)],
    "_digitize": [c(M, V), c(S, [0, 1]), c(V, M), c(1.5, V, right=True)],
    "_isin": [c(M, V), c(S, [1, 2]), c(1, M, invert=True)],
    "_argwhere": UNARY,
    "_some_of_two": [c(V, V), c(M, M), c(V, SIX), c(V, A(6, dtype="f4"))],
    "_compress": [c(MASK, M, 0), c([True, False], M), c(COLUMNS, M, axis=-1)],
    "_unique": [
        *ALONG,
        *(c(M, True, True, True), c(V, return_counts=True), c(S, return_inverse=True)),
        c(M, return_inverse=True, axis=1),
    ],
    "_quantile": [
        *[c(M, q) for q in (0.5, 1, Number(0.5), [0.2, 0.8], Scalar("f8"))],
        *(c(T, 0.5, (0, 2)), c(M, [0.5], 1, keepdims=True), c(V, 0.5, method="lower")),
    ],
    "_average": [
        *REDUCE,
        c(M, 1, V),
        c(M, weights=M),
        c(M, weights=V),
        c(V, weights=SIX),
        c(M, 0, returned=True),
    ],
    "_cov": [
        *UNARY,
        c(V, V),
        c(M, V),
        c(M, rowvar=False),
        c(M, A(4), False),
        c(M, ddof=0),
        c(V, A(4)),
    ],
    "_histogram": [
        *UNARY,
        *(c(V, N), c(M, 4, (0, 2)), c(V, SIX), c(V, A(4)), c(V, "sturges"), c(V, 0)),
        *(c(V, 3, weights=V), c(V, density=True), c(V, 2, (Scalar("i1"), 5))),
    ],
    "_bincount": [*UNARY, c(ROWS, A(3)), c(ROWS, minlength=N), c(ROWS, V)],
    "_ediff1d": UNARY,
    "_gradient": [
        *UNARY,
        c(M, 0.5),
        c(M, V, axis=1),
        c(V, edge_order=2),
        c(M, A(4), S),
        c(V, A(4)),
    ],
    "_trapezoid": [*UNARY, c(M, V), c(M, M, axis=0), c(M, dx=S), c(M, A(4))],
    "_unwrap": [*UNARY, c(M, axis=0)],
    "_interp": [c(M, V, V), c(0.5, SIX, V), c(S, V, V, 0, 1), c(V, V, A(4))],
    "_polyval": [c(V, M), c([1, 2], S), c(V, 2), c(M, V)],
    "_convolve": [
        *[c(*pair, mode) for pair in ((V, A(3)), (A(3), V)) for mode in ("full", "same", "valid")],
        *(c(V, [1, 2]), c(V, S), c(M, V), c(V, V, 1)),
    ],
    "_tensordot": [
        c(T, M),
        c(M, V, 1),
        c(M, V, 0),
        c(T, M, ([1, 2], [0, 1])),
        c(M, M, (0, 0)),
        c(M, V),
    ],
    "_vecdot": [*PRODUCTS, c(M, A(4), axis=0)],
    "_matvec": PRODUCTS,
    "_vecmat": PRODUCTS,
    "_kron": PRODUCTS,
    "_cross": [c(A(3), A(3)), c(A(4, 3), [0, 0, 1]), c(V, V)],
    "_multi_dot": [c([M, A(6, 3), A(3)]), c([V, A(6, 4), M, V]), c([M, M]), c([M])],
    "_vector_norm": [*UNARY, c(T, axis=(0, 1), ord=1), c(M, keepdims=True)],
    "_matrix_norm": [*MATRICES, c(T, ord=2, keepdims=True)],
    "_matrix_power": [c(SQUARE, n) for n in (0, 1, 3, -1, N)],
    "_pinv": [*MATRICES, c(M, 0.1), c(SQUARE, hermitian=True)],
    "_slogdet": MATRICES,
    "_matrix_rank": MATRICES,
    "_lstsq": [c(M, A(4)), c(A(6, 4), A(6, 2)), c(M, V)],
    "_eigvalsh": MATRICES,
    "_eigh": [*MATRICES, c(SQUARE, "U")],
    "_svdvals": MATRICES,
    "_svd": [*MATRICES, c(M, False), c(T, full_matrices=False), c(M, compute_uv=False)],
    "_qr": [*MATRICES, *[c(A(6, 4), mode) for mode in ("complete", "r", "raw")]],
    "_fftn": [*UNARY, c(T, axes=(2, 0)), c(M, (N, 5), (0, 1)), c(M, (2, 2)), c(M, axes=())],
    "_fft2": [*UNARY, c(T, (5, N)), c(T, axes=(0, 1))],
    "_fftshift": [*UNARY, c(M, 0)],
    "_fftfreq": [c(4), c(N, 0.1), c(5, S), c(0)],
    "_flat_item": [c(M, index) for index in INDICES],
    "_set_flat_item": [c(M, index, value) for index in INDICES for value in (1, V)],
    "_read_flag": [c(M, "c_contiguous"), c(M, "no_such_flag")],
    "_with_shape": [c(M, -1), c(V, (1, N)), c(M, (7, 7))],
    "_to_complex": [c(S), c(S, N), c(1, S), c(V, 1)],
    "_nbytes": UNARY,
    "_strides": UNARY,
    "_view": [*UNARY, c(M, np.uint8), c(A(4, 16), dtype="f8"), c(A(3), "c16"), c(S, "i4")],
    "_sliding_window_view": [c(V, N), c(M, (2, 2)), c(M, 2, axis=0), c(V, 9)],
    "_shares_memory": [c(M, V), c(M, 1)],
    "_broadcast_arrays": [c(V), c(M, V, S), c(V, A(4))],
    "_rot90": [*UNARY, c(M, 2), c(T, -1, (2, 1))],
    "_dstack": JOINS,
    "_append": [c(M, V), c(V, 1.5), c(M, M, 1), c(M, [SIX], axis=0), c(M, V, 0)],
    "_split_by_name": [c(array, parts) for array in (V, M, T) for parts in (2, 5, [1, N])],
    "_delete": [c(M, 1), c(M, N, 1), c(M, ROWS, 0), c(V, np.s_[::2]), c(V, COLUMNS), c(V, 0.5)],
    "_pad": [
        *[c(M, widths) for widths in (1, N, (1, 2), [(0, 1), (N, 0)], ((1,), (2,)), -1, (1, 2, 3))],
        *(c(V, 2, "edge"), c(V, 1, mode="mean"), c(M, 1, constant_values=S), c(S, 1)),
    ],
}
