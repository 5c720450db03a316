"""Ufuncs, Python's operators, and other functions that broadcast their arguments."""

import operator
from typing import Any

import numpy as np

from guardcache._ops.lowering import Builder, lowering_for, require_array
from guardcache._ops.products import matmul_shape
from guardcache._ops.registry import add_spelling, define, rule_for, ufunc_rules
from guardcache._ops.rule import Call, Shape, constant, describe, is_number, refuse, stand_in
from guardcache._ops.ufunc_lowering import LOWERED_UFUNCS, lower_ufunc
from guardcache.sir import MetaInfo, Op, Size, Symbol
from guardcache.sir.internal import (
    BINARY,
    COMPARISON,
    IN_PLACE,
    UNARY,
    Operands,
    Relation,
    either,
    is_array,
    meta_of,
    product,
)

UFUNCS = [value for value in vars(np).values() if type(value) is np.ufunc and not value.signature]

_MAX_POWER = 4  # of a size that stays an expression
_UFUNCS_OF_OPERATORS = dict(
    pair.split("=")
    for pair in [
        "add=add",
        "sub=subtract",
        "mul=multiply",
        "truediv=divide",
        "floordiv=floor_divide",
        "mod=remainder",
        "pow=power",
        "matmul=matmul",
        "lshift=left_shift",
        "rshift=right_shift",
        "and=bitwise_and",
        "or=bitwise_or",
        "xor=bitwise_xor",
        "neg=negative",
        "pos=positive",
        "invert=invert",
        "abs=absolute",
        "divmod=divmod",
        "eq=equal",
        "ne=not_equal",
        "lt=less",
        "le=less_equal",
        "gt=greater",
        "ge=greater_equal",
    ]
)
# Of a Python int of any size these give a float64, or raise if it needs over 64 bits.
_FLOAT_OR_ERROR = {np.sqrt, np.exp, np.log, np.log2, np.log10, np.sin, np.cos, np.tan, np.tanh}
_SIZE_ARITHMETIC = {"add", "sub", "mul", "floordiv", "mod", "neg", "pos"}


def _operand_shapes(call: Call, operands: tuple[Any, ...]) -> list[Shape]:
    """Beside a NumPy value a Python int is weak: its magnitude has no say in the dtype."""
    if all(map(is_number, operands)):
        return [call.shape(operand) for operand in operands]
    return [() if is_number(operand) else call.shape(operand) for operand in operands]


def _ufunc(
    call: Call, *args: Any, out: Any = None, where: Any = True, **options: Any
) -> MetaInfo | Symbol | tuple[MetaInfo, ...]:
    ufunc: Any = call.op.function
    constant(options)
    operands, outs = args[: ufunc.nin], args[ufunc.nin :] or out
    outs = outs if isinstance(outs, tuple) else (outs,)
    targets = [call.shape(target) for target in outs if target is not None]
    is_lone_number = ufunc in _FLOAT_OR_ERROR and is_number(operands[0])
    shapes = [] if is_lone_number else _operand_shapes(call, operands)
    shape = call.broadcast(*shapes, call.shape(where), *targets)
    if ufunc.nout == 1:
        return call.result(shape, *outs)
    if targets:
        refuse("`out` is not supported with several results")
    return tuple(describe(example, shape) for example in call.example())


def _ufunc_outer(call: Call, a: Any, b: Any, /, *, out: Any = None, dtype: Any = None) -> Any:
    constant(dtype)
    return call.result(call.shape(a) + call.shape(b), out)


def _operator(call: Call, /, *operands: Any) -> Any:
    name = call.op.name.removeprefix("i") if call.op.function in IN_PLACE else call.op.name
    if not all(
        isinstance(operand, Symbol | np.generic) or is_number(operand) for operand in operands
    ):
        # `[1, 2] * n` repeats the list, even if `n` is a NumPy integer.
        if not any(is_array(operand) and meta_of(operand).ndim for operand in operands):
            refuse("an operand is not an array or a number")
        if call.op.function in IN_PLACE and not is_array(operands[0]):
            refuse("the target is not an array or a number")
    if all(map(is_number, operands)):
        return _python_arithmetic(call, name, operands)

    shapes = _operand_shapes(call, operands)
    shape = matmul_shape(call, *shapes) if name == "matmul" else call.broadcast(*shapes)
    if name == "divmod":
        return tuple(describe(example, shape) for example in call.example())
    if call.op.function in IN_PLACE and is_array(operands[0]):
        return call.result(shape, operands[0])
    if name == "pow":
        _require_one_type_of_power(call, *operands)
    return call.result_or_number(shape)  # `1j + np.float64(1)` is a Python complex


def _number_like(example: Any) -> MetaInfo:
    return MetaInfo.from_number_type(type(example))


def _require_one_type_of_power(call: Call, base: Any, exponent: Any) -> None:
    """`array ** 2` is `np.square`, whose dtype can differ from that of `array ** 3`."""
    if not is_array(base) or not isinstance(exponent, Symbol) or meta_of(exponent).shape:
        return
    if len({call.probe(base, stand_in(exponent, fill)).dtype for fill in (1, 2, 3)}) > 1:
        constant(exponent)


def _python_arithmetic(call: Call, name: str, operands: tuple[Any, ...]) -> Any:
    example = call.example()
    if name == "divmod":
        return tuple(map(_number_like, example))
    if name == "pow":
        base, exponent = operands
        if other := _other_type_of_python_power(base, exponent):
            return either(_number_like(example), MetaInfo.from_number_type(other))
        size = meta_of(base).value if isinstance(base, Symbol) else None
        if size is not None and type(exponent) is int and 0 <= exponent <= _MAX_POWER:
            return MetaInfo.from_number_type(int, product([size] * exponent))
    if type(example) is not int or name not in _SIZE_ARITHMETIC:
        return _number_like(example)
    sizes: list[Size | None] = [
        meta_of(operand).value if isinstance(operand, Symbol) else int(operand)
        for operand in operands
    ]
    values = [size for size in sizes if size is not None]
    if len(values) < len(sizes):
        return _number_like(example)
    if name in ("floordiv", "mod") and call.sizes.equal(values[1], 0):
        refuse("division by zero")
    return MetaInfo.from_number_type(int, getattr(operator, name)(*values))


def _other_type_of_python_power(base: Any, exponent: Any) -> type | None:
    """`2 ** -1` is a float, and `(-1) ** 0.5` is complex."""
    base_type, exponent_type = map(type, stand_in((base, exponent)))
    if exponent_type is int and base_type in (bool, int):
        return float if isinstance(exponent, Symbol) else None
    if exponent_type is float and base_type is not complex:
        is_whole = not isinstance(exponent, Symbol) and exponent.is_integer()
        if not is_whole and (isinstance(base, Symbol) or base < 0):
            if isinstance(base, Symbol):
                return complex
            constant(exponent)
    return None


def _to_complex(call: Call, real: Any, imag: Any = 0, /) -> MetaInfo:
    _to_number(call, imag)
    return _to_number(call, real)


def _to_number(call: Call, value: Any, /) -> MetaInfo:
    if not is_number(value) and call.shape(value):
        refuse("only a scalar converts to a Python number")
    if call.op.function is int and isinstance(value, Symbol) and meta_of(value).value is not None:
        return meta_of(value)
    return _number_like(call.example())


def _in_place(ufunc: Any, target: Any, value: Any, /) -> Any:
    """`x += y` writes to an array, but makes a new scalar."""
    return ufunc(target, value, out=target if is_array(target) else None)


_callable: Any
for _function in dict.fromkeys(UFUNCS):
    define(Op(f"np.{_function.__name__}", _function), _ufunc, **ufunc_rules(_function))
    if (_function.nin, _function.nout) == (2, 1):
        _outer = Op(f"np.{_function.__name__}.outer", _function.outer)
        define(_outer, _ufunc_outer, buffers_overlap=True)
lowering_for(LOWERED_UFUNCS)(lower_ufunc)
for _callable in (*BINARY, *COMPARISON, *UNARY, abs, divmod):
    if _name := _UFUNCS_OF_OPERATORS.get(_callable.__name__.rstrip("_")):
        add_spelling(Op.of_function(_callable), _name, _operator)
for _callable in IN_PLACE:
    _name = _UFUNCS_OF_OPERATORS[_callable.__name__.removeprefix("i")]
    add_spelling(Op.of_function(_callable), _name, _operator, _in_place)
for _callable in (bool, int, float, operator.not_):
    define(Op.of_function(_callable), _to_number, f"python.{_callable.__name__}")
define(Op.of_function(complex), _to_complex, "python.complex")


@rule_for(methods="item")
def _item(call: Call, a: Any, /) -> MetaInfo:
    if not all(call.sizes.equal(size, 1) for size in call.shape(a)):
        refuse("the array has more than one item")
    return _number_like(call.example())


def _normalize_clip(operands: Operands) -> None:
    for bound in ("min", "max"):
        operands[bound] = operands.pop(f"a_{bound}", operands[bound])


@rule_for("clip", methods="clip", normalize=_normalize_clip, layout="K")
def _clip(
    call: Call, a: Any, /, min: Any = None, max: Any = None, *, out: Any = None, **bounds: Any
) -> Any:
    if bounds.keys() - {"a_min", "a_max"}:
        refuse("only bounds and `out=` are supported")
    given = [bound for bound in (min, max, *bounds.values()) if bound is not None]
    return call.result(call.broadcast(*map(call.shape, (a, *given))), out)


@lowering_for("clip")
def _lower_clip(build: Builder, a: Any, min: Any, max: Any) -> Symbol:
    require_array(a, kinds="iuf")
    result = build.tensor(a)
    for name, bound in (("maximum", min), ("minimum", max)):
        if bound is not None:
            result = build.call(name, result, build.tensor(bound))
    return result


def _round_view(old: MetaInfo, new: MetaInfo, operands: Operands) -> Relation:
    return Relation.COPY if old.dtype.kind in "fc" else Relation.COPY_OR_VIEW


@rule_for("round around=round", methods="round", view=_round_view)
def _round(call: Call, a: Any, decimals: Any = 0) -> Any:
    constant(decimals)
    return call.result(call.shape(a))


@lowering_for("round")
def _lower_round(build: Builder, a: Any) -> Symbol:
    require_array(a, kinds="f")
    return build.call("rint", build.tensor(a))


def same_items_view(old: MetaInfo, new: MetaInfo, operands: Operands) -> Relation:
    return Relation.SAME if new.dtype == old.dtype else Relation.OTHER_VIEW


def _imag_view(old: MetaInfo, new: MetaInfo, operands: Operands) -> Relation:
    return Relation.OTHER_VIEW if old.dtype.kind == "c" else Relation.UNKNOWN


@rule_for("real", attributes="real", view=same_items_view)
@rule_for("imag", attributes="imag", view=_imag_view)
@rule_for(methods="conj conjugate=conj", view=Relation.COPY_OR_VIEW)  # the ufunc always copies
def _complex_part(call: Call, a: Any, /) -> Any:
    return call.result_or_number(() if is_number(a) else call.shape(a))


@rule_for("angle sinc isposinf isneginf isreal iscomplex fix i0")
def _same_shape(call: Call, a: Any, /) -> Any:
    return call.result(call.shape(a))


@rule_for("nan_to_num")
def _nan_to_num(
    call: Call, a: Any, /, *, nan: Any = 0, posinf: Any = None, neginf: Any = None
) -> Any:
    constant((nan, posinf, neginf))
    return call.result(call.shape(a))


@rule_for("isclose")
def _isclose(
    call: Call, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    return call.result(call.broadcast(*map(call.shape, (a, b, rtol, atol))))


@rule_for("allclose")
def _allclose(
    call: Call, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False
) -> Any:
    call.broadcast(*map(call.shape, (a, b, rtol, atol)))
    return call.result_or_number()


@rule_for("array_equal array_equiv")
def _array_equal(call: Call, a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    call.shape(a1), call.shape(a2)
    return call.result_or_number()


@rule_for("select")
def _select_by_conditions(call: Call, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    return call.result(call.broadcast(*map(call.shape, (*condlist, *choicelist, default))))


@rule_for("copyto", mutates=True)
def _copyto(call: Call, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    call.require_broadcasts_to(call.broadcast(call.shape(src), call.shape(where)), call.shape(dst))
    call.example()


@rule_for(methods="fill", mutates=True)
def _fill(call: Call, a: Any, value: Any, /) -> None:
    if call.shape(value) or not is_array(a):
        refuse("only an array can be filled, and only with a scalar")
    call.example()
