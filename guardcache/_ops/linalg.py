"""Norms, factorisations and solvers. `eig` has no rule: its dtype depends on the data."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from guardcache._ops.lowering import Builder, lowering_for, require_array, require_constant
from guardcache._ops.products import matmul_shape
from guardcache._ops.reductions import lower_reduction, reduced
from guardcache._ops.registry import rule_for
from guardcache._ops.rule import Call, Shape, constant, refuse
from guardcache.sir import Size, Symbol, SymbolicSize
from guardcache.sir.internal import Relation


@rule_for("linalg.norm")
def _norm(call: Call, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    return call.result(reduced(call, x, axis, keepdims, needs_items=constant(ord) is not None))


@lowering_for("linalg.norm")
def _lower_norm(build: Builder, x: Any, axis: Any, keepdims: bool) -> Symbol:
    ndim, tensor = require_array(x, kinds="biuf").ndim, build.tensor(x)
    axes = normalize_axis_tuple(range(ndim) if axis is None else require_constant(axis), ndim)
    squares = build.call("multiply", tensor, tensor)
    return build.call("sqrt", lower_reduction(build, "sum", squares, axes, keepdims))


@rule_for("linalg.vector_norm")
def _vector_norm(
    call: Call, x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2
) -> Any:
    return _norm(call, x, ord, axis, keepdims)


@rule_for("linalg.matrix_norm")
def _matrix_norm(call: Call, x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return _norm(call, x, ord, (-2, -1), keepdims)


def _square_shape(call: Call, a: Any) -> Shape:
    shape = call.shape(a)
    if len(shape) < 2 or not call.same_size(shape[-1], shape[-2]):
        refuse("the last two axes must form square matrices")
    return shape


def _matrices(call: Call, a: Any) -> tuple[Shape, Size, Size]:
    shape = call.filled_shape(a)
    if len(shape) < 2:
        refuse("the array is not a matrix")
    return shape[:-2], shape[-2], shape[-1]


@rule_for("linalg.inv linalg.cholesky")
def _inv(call: Call, a: Any, /, *, upper: Any = False) -> Any:
    return call.result(_square_shape(call, a))


@rule_for("linalg.matrix_power", view=Relation.COPY_OR_VIEW)
def _matrix_power(call: Call, a: Any, n: Any) -> Any:
    constant(n)
    return call.result(_square_shape(call, a))


@rule_for("linalg.pinv")
def _pinv(call: Call, a: Any, rcond: Any = None, hermitian: Any = False) -> Any:
    stack, rows, columns = _matrices(call, a)
    if constant(hermitian):
        _square_shape(call, a)
    if rcond is not None and call.shape(rcond):
        refuse("`rcond` must be a scalar")
    return call.result((*stack, columns, rows))


@rule_for("linalg.det")
def _det(call: Call, a: Any, /) -> Any:
    return call.result(_square_shape(call, a)[:-2])


@rule_for("linalg.slogdet")
def _slogdet(call: Call, a: Any, /) -> Any:
    return call.results(*[_square_shape(call, a)[:-2]] * 2)


@rule_for("linalg.matrix_rank linalg.cond")
def _matrix_rank(call: Call, a: Any, /) -> Any:
    return call.result(_matrices(call, a)[0])


@rule_for("linalg.solve")
def _solve(call: Call, a: Any, b: Any, /) -> Any:
    return call.result(matmul_shape(call, _square_shape(call, a), call.shape(b)))


@rule_for("linalg.lstsq")
def _lstsq(call: Call, a: Any, b: Any, rcond: Any = None) -> Any:
    (rows, columns), (equations, *sides) = call.filled_shape(a), call.filled_shape(b)
    if not call.same_size(rows, equations):
        refuse("the matrix and the right-hand side differ in their rows")
    residuals = (SymbolicSize.unknown(),)  # empty unless the rank is full
    return call.results((columns, *sides), residuals, (), (call.smaller(rows, columns),))


@rule_for("linalg.eigvalsh")
def _eigvalsh(call: Call, a: Any, UPLO: Any = "L") -> Any:
    return call.result(_square_shape(call, a)[:-1])


@rule_for("linalg.eigh")
def _eigh(call: Call, a: Any, UPLO: Any = "L") -> Any:
    shape = _square_shape(call, a)
    return call.results(shape[:-1], shape)


@rule_for("linalg.svdvals")
def _svdvals(call: Call, a: Any, /) -> Any:
    return _svd(call, a, compute_uv=False)


@rule_for("linalg.svd")
def _svd(call: Call, a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    stack, rows, columns = _matrices(call, a)
    rank = call.smaller(rows, columns)
    if not constant(compute_uv):
        return call.result((*stack, rank))
    left, right = (rows, columns) if constant(full_matrices) else (rank, rank)
    return call.results((*stack, rows, left), (*stack, rank), (*stack, right, columns))


@rule_for("linalg.qr")
def _qr(call: Call, a: Any, mode: Any = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        refuse("the mode must be 'reduced', 'complete' or 'r'")
    stack, rows, columns = _matrices(call, a)
    inner = rows if mode == "complete" else call.smaller(rows, columns)
    triangle = (*stack, inner, columns)
    return call.result(triangle) if mode == "r" else call.results((*stack, rows, inner), triangle)
