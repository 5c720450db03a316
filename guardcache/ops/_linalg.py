"""Products of arrays, and the common parts of `np.linalg`."""

from collections import Counter
from typing import Any

from guardcache.ops._registry import rule_for
from guardcache.ops._rule import Call, Shape, is_array, refuse
from guardcache.sir import Size
from guardcache.sir._sizes import product


def _contract(call: Call, left: Size, right: Size) -> None:
    if not call.sizes.equal(left, right):
        refuse(f"sizes {left} and {right} are not aligned")


def _columns(shape: Shape) -> Shape:
    return shape[-1:] if len(shape) > 1 else ()


def matmul_shape(call: Call, left: Shape, right: Shape) -> Shape:
    if not left or not right:
        refuse("a scalar cannot be multiplied as a matrix")
    _contract(call, left[-1], right[-2:][0])
    return call.broadcast(left[:-2], right[:-2]) + left[-2:-1] + _columns(right)


@rule_for("matmul")
def _matmul(call: Call, a: Any, b: Any, /, out: Any = None) -> Any:
    return call.result(matmul_shape(call, call.shape(a), call.shape(b)), out)


@rule_for("dot", methods="dot")
def _dot(call: Call, a: Any, b: Any, out: Any = None) -> Any:
    left, right = call.shape(a), call.shape(b)
    if not left or not right:
        return call.result(left + right, out)
    _contract(call, left[-1], right[-2:][0])
    return call.result(left[:-1] + right[:-2] + _columns(right), out)


@rule_for("inner")
def _inner(call: Call, a: Any, b: Any, /) -> Any:
    left, right = call.shape(a), call.shape(b)
    if not left or not right:
        return call.result(left + right)
    _contract(call, left[-1], right[-1])
    return call.result(left[:-1] + right[:-1])


@rule_for("vdot")
def _vdot(call: Call, a: Any, b: Any, /) -> Any:
    _contract(call, product(call.shape(a)), product(call.shape(b)))
    return call.result(())


@rule_for("outer")
def _outer(call: Call, a: Any, b: Any, out: Any = None) -> Any:
    return call.result((product(call.shape(a)), product(call.shape(b))), out)


@rule_for("einsum")
def _einsum(call: Call, subscripts: Any, /, *operands: Any) -> Any:
    if not isinstance(subscripts, str):
        refuse("the subscripts must be a string")
    call.example()  # NumPy checks the syntax and the ranks
    terms, arrow, output = subscripts.replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, Shape] = {".": ()}
    for term, operand in zip(terms.split(","), operands, strict=True):
        for label, shape in _label_axes(call, term, call.shape(operand)).items():
            sizes[label] = call.broadcast(sizes.get(label, ()), shape)
    if not arrow:
        counts = Counter(filter(str.isalpha, terms))
        output = "." + "".join(sorted(label for label in counts if counts[label] == 1))
    if len(operands) == 1:
        call.aliases += filter(is_array, operands)
    return call.result([size for label in output for size in sizes[label]])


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


def _square_shape(call: Call, a: Any) -> Shape:
    shape = call.shape(a)
    if len(shape) < 2 or not call.sizes.equal(shape[-1], shape[-2]):
        refuse("the last two axes must form square matrices")
    return shape


@rule_for("linalg.inv linalg.cholesky")
def _inv(call: Call, a: Any, /) -> Any:
    return call.result(_square_shape(call, a))


@rule_for("linalg.det")
def _det(call: Call, a: Any, /) -> Any:
    return call.result(_square_shape(call, a)[:-2])


@rule_for("linalg.solve")
def _solve(call: Call, a: Any, b: Any, /) -> Any:
    return call.result(matmul_shape(call, _square_shape(call, a), call.shape(b)))


@rule_for("fft.fft fft.ifft")
def _fft(call: Call, a: Any, /, *, axis: Any = -1, norm: Any = None) -> Any:
    shape = call.shape(a)
    if not call.sizes.at_least(shape[call.axis(axis, len(shape))], 1):
        refuse("there are no points to transform")
    return call.result(shape)
