"""Products of arrays."""

from collections import Counter
from typing import Any

import numpy as np

from guardcache._ops.lowering import Builder, NotLoweredError, lowering_for, require_array
from guardcache._ops.registry import rule_for
from guardcache._ops.rule import Call, Shape, constant, padded, refuse
from guardcache._ops.ufunc_lowering import call_ufunc
from guardcache.sir import Size, Symbol
from guardcache.sir.internal import is_array, meta_of, product


def _contract(call: Call, left: Size, right: Size) -> None:
    if not call.same_size(left, right):
        refuse(f"sizes {left} and {right} are not aligned")


def _factor(call: Call, value: Any) -> Shape:
    """To `dot` and its kin an empty sequence has no dtype, whereas its stand-in has one."""
    return call.shape(value) if is_array(value) else call.filled_shape(value)


def _columns(shape: Shape) -> Shape:
    return shape[-1:] if len(shape) > 1 else ()


def matmul_shape(call: Call, left: Shape, right: Shape) -> Shape:
    if not left or not right:
        refuse("a scalar cannot be multiplied as a matrix")
    _contract(call, left[-1], right[-2:][0])
    return call.broadcast(left[:-2], right[:-2]) + left[-2:-1] + _columns(right)


@rule_for("matmul linalg.matmul=matmul", ufunc=np.matmul, layout="K", buffers_overlap=True)
def _matmul(call: Call, x1: Any, x2: Any, /, out: Any = None) -> Any:
    return call.result(matmul_shape(call, call.shape(x1), call.shape(x2)), out)


@rule_for("dot", methods="dot", layout="K")
def _dot(call: Call, a: Any, b: Any, out: Any = None) -> Any:
    left, right = _factor(call, a), _factor(call, b)
    if not left or not right:
        return call.result(left + right, out)
    _contract(call, left[-1], right[-2:][0])
    return call.result(left[:-1] + right[:-2] + _columns(right), out)


@lowering_for("dot")
def _lower_dot(build: Builder, a: Any, b: Any) -> Symbol:
    if max(require_array(a).ndim, require_array(b).ndim) > 2:
        raise NotLoweredError("only vectors and matrices are lowered")
    return build.call("matmul", build.tensor(a), build.tensor(b))


@rule_for("inner")
def _inner(call: Call, a: Any, b: Any, /) -> Any:
    left, right = _factor(call, a), _factor(call, b)
    if not left or not right:
        return call.result(left + right)
    _contract(call, left[-1], right[-1])
    return call.result(left[:-1] + right[:-1])


@rule_for("vdot")
def _vdot(call: Call, a: Any, b: Any, /) -> Any:
    _contract(call, product(_factor(call, a)), product(_factor(call, b)))
    return call.result(())


@rule_for("outer")
def _outer(call: Call, a: Any, b: Any, out: Any = None) -> Any:
    return call.result((product(call.shape(a)), product(call.shape(b))), out)


@lowering_for("outer")
def _lower_outer(build: Builder, a: Any, b: Any) -> Symbol:
    column = build.call("reshape", build.tensor(a), (-1, 1))
    row = build.call("reshape", build.tensor(b), (1, -1))
    return call_ufunc(build, "multiply", build.result.dtype, column, row)


@rule_for("einsum")
def _einsum(
    call: Call, subscripts: Any, /, *operands: Any, dtype: Any = None, optimize: Any = False
) -> Any:
    if constant(optimize) is not False:
        refuse("with `optimize`, the result's dtype can depend on the path that NumPy picks")
    shapes = [call.shape(operand) for operand in operands]
    constant(dtype)
    if not isinstance(subscripts, str):
        refuse("the subscripts must be a string")
    call.example()  # NumPy checks the syntax and the ranks
    terms, arrow, output = subscripts.replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Shape] = {".": ()}
    for term, whole in zip(terms.split(","), shapes, strict=True):
        for label, shape in _label_axes(call, term, whole).items():
            sizes[label] = call.broadcast(sizes.get(label, ()), shape)
    if not arrow:
        counts = Counter(filter(str.isalpha, terms))
        output = "." + "".join(sorted(label for label in counts if counts[label] == 1))
    if len(operands) == 1:
        call.aliases += filter(is_array, operands)
    return call.result([size for label in output for size in sizes[label]])


@lowering_for("einsum")
def _lower_einsum(build: Builder, subscripts: Any, operands: Any) -> Symbol:
    if len(operands) < 2:  # the result can be a view
        raise NotLoweredError("only the plain call is lowered")
    if not isinstance(subscripts, str) or build.result.dtype.kind not in "fc":
        raise NotLoweredError("only a string of subscripts on floats is lowered")
    return build.call("einsum", subscripts, *map(build.tensor, operands))


def _label_axes(call: Call, term: str, shape: Shape) -> dict[str, Shape]:
    """The sizes under each label of one operand. The ellipsis, ".", takes the spare axes."""
    labelled: dict[str, Shape] = {}
    spare = len(shape) - len(term) + 1
    for label in term:
        count = spare if label == "." else 1
        sizes, shape = shape[:count], shape[count:]
        if not call.same_shape(labelled.setdefault(label, sizes), sizes):
            refuse(f"the axes labelled {label!r} differ in size")
    return labelled


@rule_for("tensordot")
def _tensordot(call: Call, a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = call.shape(a), call.shape(b)
    if type(constant(axes)) is int:
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    first, second = call.axes(axes[0], len(left)), call.axes(axes[1], len(right))
    for one, other in zip(first, second, strict=True):
        _contract(call, left[one], right[other])
    kept = [size for axis, size in enumerate(left) if axis not in first]
    return call.result(kept + [size for axis, size in enumerate(right) if axis not in second])


@rule_for("vecdot linalg.vecdot=vecdot", layout="K")
def _vecdot(call: Call, a: Any, b: Any, /, *, axis: Any = -1) -> Any:
    left, right = list(call.shape(a)), list(call.shape(b))
    _contract(call, left.pop(call.axis(axis, len(left))), right.pop(call.axis(axis, len(right))))
    return call.result(call.broadcast(tuple(left), tuple(right)))


@rule_for("matvec", layout="K")
def _matvec(call: Call, matrix: Any, vector: Any, /) -> Any:
    return call.result(matmul_shape(call, call.shape(matrix), (*call.shape(vector), 1))[:-1])


@rule_for("vecmat", layout="K")
def _vecmat(call: Call, vector: Any, matrix: Any, /) -> Any:
    *stack, length = call.shape(vector)
    *stack, _, columns = matmul_shape(call, (*stack, 1, length), call.shape(matrix))
    return call.result((*stack, columns))


@rule_for("kron")
def _kron(call: Call, a: Any, b: Any) -> Any:
    left, right = call.shape(a), call.shape(b)
    pairs = zip(padded(left, len(right)), padded(right, len(left)), strict=True)
    return call.result(map(product, pairs))


@rule_for("cross linalg.cross")
def _cross(call: Call, a: Any, b: Any, /) -> Any:
    left, right = call.shape(a), call.shape(b)
    if not all(call.sizes.equal(shape[-1], 3) for shape in (left, right)):
        refuse("the vectors must have three components")
    call.stand_in_size = 3
    return call.result(call.broadcast(left, right))


@rule_for("linalg.multi_dot")
def _multi_dot(call: Call, arrays: Any, /) -> Any:
    shape, *others = map(call.shape, arrays)
    for other in others:
        shape = matmul_shape(call, shape, other)
    if len({meta_of(array).dtype for array in arrays}) > 1:
        refuse("with several dtypes, that of the result can depend on the order of the products")
    return call.result(shape)
