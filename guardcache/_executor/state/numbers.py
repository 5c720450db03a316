"""The symbolic numbers of one translation, as statements of the graph and as guards.

A number is a recipe. It becomes statements only if the graph needs it, and an expression only if a
guard does. A guard must never raise, so a step that can is first assumed to succeed.
"""

import dataclasses
import functools
import operator
import struct
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from guardcache._executor.errors import Unsupported, WouldRaise
from guardcache._executor.state.dynamism import Dynamism
from guardcache._executor.state.graph_builder import GraphBuilder
from guardcache._executor.state.variables import Constant, Number, Operand
from guardcache._inspect.assumptions import Assumptions
from guardcache.core import (
    ArrayMatchGuard,
    BinaryExprNode,
    CallExprNode,
    ConstantExprNode,
    ExprNodeBase,
    SizeExprNode,
    UnaryExprNode,
    ValueMatchGuard,
)
from guardcache.sir import MetaInfo, Size, SymbolicSize
from guardcache.sir.internal import Atom, Condition, Quotient, SizeOracle, success_test, terms_of

MIN_SYMBOLIC_SIZE = 2  # 0 and 1 broadcast and reduce differently
_MAX_GUARD_WEIGHT = 100  # past it, a guard on the inputs is cheaper than one on the result
_MAX_RECIPE_WEIGHT = 8  # past it, `n + 1 + 1 + ...` is computed from its canonical form
_MAX_SIZE_SPELLING = 80
MAX_AXIS_SPELLING = 400  # slicing and joining in a loop can double it with each iteration

_BINARY_SIGNS: dict[object, str] = {
    operator.eq: "==",
    operator.lt: "<",
    operator.le: "<=",
    operator.ne: "!=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.pow: "**",
    operator.and_: "&",
    operator.or_: "|",
    operator.xor: "^",
    operator.lshift: "<<",
    operator.rshift: ">>",
}
_UNARY_SIGNS: dict[object, str] = {operator.neg: "-", operator.invert: "~"}


class Numbers:
    def __init__(self, assume: Assumptions, graph: GraphBuilder, dynamism: Dynamism) -> None:
        self._assume, self._graph, self._dynamism = assume, graph, dynamism
        # Weakly, or the cycle would keep the caller's arrays alive.
        self.oracle = SizeOracle(
            functools.partial(Numbers._assume_condition, weakref.proxy(self)), graph.unknowns
        )
        self.steps = 0
        self._by_source: dict[ExprNodeBase, Number | None] = {}
        self._by_size: dict[Size, Number] = {}
        self._fixed_variables: set[str] = set()
        self._by_spelling: dict[str, dict[ExprNodeBase, int]] = {}

    # Making numbers

    def read(self, source: ExprNodeBase, value: float) -> Number | None:
        """Return the number for an int or a float of the frame, unless it is to be a constant."""
        if source not in self._by_source:
            seen = struct.pack("d", value) if type(value) is float else value
            self._by_source[source] = None
            if self._dynamism.varies((self._place(source), type(value).__name__), seen):
                self._assume.of_type(source, type(value))
                number = Number(value, expr=source, source=source)
                self._by_source[source] = self._sized(number)
        return self._by_source[source]

    def read_array(self, source: ExprNodeBase, array: np.ndarray[Any, Any]) -> MetaInfo:
        """Guard an array of the frame, and describe it with a variable for each varying size."""
        place = self._place(source), array.ndim
        symbolic: dict[int, Size] = {}
        for axis, size in enumerate(array.shape):
            if self._dynamism.varies((place, axis), size) and size >= MIN_SYMBOLIC_SIZE:
                symbolic[axis] = variable = self.oracle.new_variable(size, MIN_SYMBOLIC_SIZE)
                number = Number(size, size=variable, expr=SizeExprNode(source, axis))
                number.axis = self._graph.input(source), axis
                self._by_size[variable] = number
        shape = [None if axis in symbolic else size for axis, size in enumerate(array.shape)]
        minimum = MIN_SYMBOLIC_SIZE if symbolic else 0
        self._assume.exactly(source, ArrayMatchGuard(array.dtype, shape, minimum))
        return MetaInfo.from_numpy(array, symbolic)

    def _place(self, source: ExprNodeBase) -> tuple[str, int]:
        """What other translations know it by. Two closures can spell different cells alike."""
        namesakes = self._by_spelling.setdefault(spelling := str(source), {})
        return spelling, namesakes.setdefault(source, len(namesakes))

    def simplified(self, meta: MetaInfo) -> MetaInfo:
        """Put a constant, under a guard, in the place of each size that has grown too long."""
        meta = self.oracle.unknowns.numbered(meta)
        if not any(map(_is_too_long, meta.shape)):
            return meta
        sizes = [self._short_size(n) if _is_too_long(n) else n for n in meta.shape]
        return dataclasses.replace(meta, shape=tuple(sizes))

    def _short_size(self, size: Size) -> Size:
        if isinstance(size, SymbolicSize) and size.is_data_dependent:
            return SymbolicSize.unknown()
        return self.oracle.specialize(size)

    def of_size(self, size: Size) -> Operand:
        if isinstance(size, int):
            return Constant(size)
        if size not in self._by_size:
            # Those that are added come first, so that `a - b` is not spelled `-1*b + a`.
            terms = sorted(terms_of(size), key=lambda term: term[1] < 0)
            total = self._of_term(*terms[0])
            for factors, coefficient in terms[1:]:
                combine = operator.add if coefficient > 0 else operator.sub
                total = self._step(combine, total, self._of_term(factors, abs(coefficient)))
            assert isinstance(total, Number)
            total.size = size
            self._by_size[size] = total
        return self.current(self._by_size[size])

    def _of_term(self, factors: tuple[Atom, ...], coefficient: int) -> Operand:
        parts: list[Operand] = [] if coefficient == 1 and factors else [Constant(coefficient)]
        for atom in factors:
            if isinstance(atom, Quotient):
                dividend, divisor = self.of_size(atom.dividend), self.of_size(atom.divisor)
                parts.append(self._step(operator.floordiv, dividend, divisor))
            else:
                parts.append(self._by_size[SymbolicSize.variable(str(atom))])
        return functools.reduce(functools.partial(self._step, operator.mul), parts)

    def _step(self, function: Callable[..., Any], *operands: Operand) -> Number:
        value = function(*[operand.value for operand in operands])
        weight = 1 + sum(each.weight if isinstance(each, Number) else 1 for each in operands)
        if weight > _MAX_GUARD_WEIGHT or len(operands) > 2:  # no expression takes more
            weight = _MAX_GUARD_WEIGHT + 1
        return Number(value, function, operands, weight=weight)

    def compute(
        self,
        function: Callable[..., Any],
        *operands: Operand,
        size: Size | None = None,
        may_raise: bool = False,
    ) -> Operand:
        """Apply a pure function whose type of result follows from the types of its operands."""
        self.steps += 1
        try:
            number = self._step(function, *operands)
        except (ArithmeticError, MemoryError, TypeError, ValueError) as error:
            self._assume_outcome(function, operands, succeeds=False)
            raise WouldRaise(f"{type(error).__name__}: {error}") from None
        if size is not None and len(str(size)) <= _MAX_SIZE_SPELLING:
            number.size = size
            if number.weight > _MAX_RECIPE_WEIGHT:
                return self.of_size(size)
            self._by_size.setdefault(size, number)
        else:
            self._sized(number)
        number.may_raise = may_raise
        if may_raise and self._graph.is_in_block:
            self._assume_outcome(function, operands, succeeds=True)
        elif may_raise:
            try:
                self._graph.argument(number)  # now, so that it raises in its turn
            except Unsupported:  # the graph cannot raise here, as in a try block
                self._assume_outcome(function, operands, succeeds=True)
        return number

    def _sized(self, number: Number) -> Number:
        """Give an int a variable of its own, so that it can be a size."""
        if type(number.value) is int:
            number.size = self.oracle.new_variable(number.value, minimum=None)
            self._by_size[number.size] = number
        return number

    # Guards

    def current(self, number: Number) -> Operand:
        """Return the constant if guards have settled the value by now."""
        if number.constant is None and number.size is not None and self._is_fixed(number.size):
            number.constant = Constant(number.value, source=number.source)
        return number.constant or number

    def specialize(self, number: Number) -> Constant:
        """Assume that the number keeps its value."""
        if isinstance(known := self.current(number), Constant):
            return known
        if type(number.value) is bool:
            self.decide(number)
        elif number.weight <= _MAX_GUARD_WEIGHT:
            self._assume.exactly(self._expression(number), ValueMatchGuard(number.value))
        else:
            self._specialize_inputs(number)
        if isinstance(number.size, SymbolicSize) and str(number.size) in self.oracle.values:
            self._fixed_variables.add(str(number.size))
        number.constant = Constant(number.value, source=number.source)
        return number.constant

    def decide(self, number: Operand) -> bool:
        """Assume that the number stays as true or false as it is."""
        if isinstance(number, Constant) or self.current(number) is not number:
            return bool(number.value)
        if number.size is not None:
            return not self.oracle.equal(number.size, 0)
        sizes = [size for size in map(size_of, number.operands) if size is not None]
        if len(sizes) == 2 and number.function in _SIZE_TESTS:
            return _SIZE_TESTS[number.function](self.oracle, *sizes)
        if number.weight > _MAX_GUARD_WEIGHT:
            self._specialize_inputs(number)
            return bool(number.value)
        return self._assume.truth(self._expression(number), bool(number.value))

    def _is_fixed(self, size: Size) -> bool:
        return isinstance(size, int) or size.variables <= self._fixed_variables

    def _assume_condition(self, condition: Condition) -> None:
        left, relation, right = condition
        difference, assume = left - right, self._assume
        if self._is_fixed(difference):
            return
        if relation in ("==", "!="):
            first, second = self.of_size(left), self.of_size(right)
            if relation == "==" and isinstance(first, Number) and isinstance(second, Constant):
                self.specialize(first)
            else:
                test = BinaryExprNode(self._expression(first), self._expression(second), relation)
                assume.truth(test, True)
            return
        # As a bound on an expression, of which a loop then leaves only the tightest.
        margin = difference if relation == ">=" else -difference - 1  # is not negative
        offset = dict(terms_of(margin)).get((), 0)
        varying = margin - offset
        if terms_of(varying)[0][1] > 0:
            assume.bounded(self._expression(self.of_size(varying)), ">=", -offset)
        else:
            assume.bounded(self._expression(self.of_size(-varying)), "<=", offset)

    def _assume_outcome(
        self, function: Callable[..., Any], operands: tuple[Operand, ...], succeeds: bool
    ) -> None:
        exprs = [self._expression(operand) for operand in operands]
        if function is operator.truediv and all(type(each.value) is float for each in operands):
            self._assume.truth(exprs[1], succeeds)
        else:
            self._assume.truth(CallExprNode(success_test(function), *exprs), succeeds)

    def _expression(self, operand: Operand) -> ExprNodeBase:
        if isinstance(operand, Number) and operand.weight > _MAX_GUARD_WEIGHT:
            operand = self.specialize(operand)
        if isinstance(operand, Constant):
            return ConstantExprNode(operand.value)
        if operand.expr is None:
            function = operand.function
            assert function is not None
            if operand.may_raise:
                self._assume_outcome(function, operand.operands, succeeds=True)
            exprs = [self._expression(each) for each in operand.operands]
            if function in _BINARY_SIGNS:
                operand.expr = BinaryExprNode(exprs[0], exprs[1], _BINARY_SIGNS[function])
            elif function in _UNARY_SIGNS:
                operand.expr = UnaryExprNode(exprs[0], _UNARY_SIGNS[function])
            else:
                operand.expr = CallExprNode(function, *exprs)
        return operand.expr

    def _specialize_inputs(self, number: Number) -> None:
        steps = list(number.steps(lambda each: each.constant is not None))
        for each in steps:
            if not each.operands:
                self.specialize(each)
        for each in steps:
            each.constant = Constant(each.value, source=each.source)


_SIZE_TESTS: dict[object, Callable[..., bool]] = {
    operator.eq: lambda oracle, left, right: oracle.equal(left, right),
    operator.ne: lambda oracle, left, right: not oracle.equal(left, right),
    operator.ge: lambda oracle, left, right: oracle.at_least(left, right),
    operator.le: lambda oracle, left, right: oracle.at_least(right, left),
    operator.lt: lambda oracle, left, right: not oracle.at_least(left, right),
    operator.gt: lambda oracle, left, right: not oracle.at_least(right, left),
}


def _is_too_long(size: Size) -> bool:
    return isinstance(size, SymbolicSize) and len(str(size)) > MAX_AXIS_SPELLING


def size_of(operand: Operand) -> Size | None:
    if isinstance(operand, Number):
        return operand.size
    return operand.value if type(operand.value) is int else None
