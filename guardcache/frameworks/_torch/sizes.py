"""Translate between SIR's symbolic sizes and torch's, which are SymPy expressions."""

from collections.abc import Iterable
from typing import Any

from sympy.core.relational import Relational
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from guardcache._errors import NotSupportedTensorArgumentError
from guardcache.frameworks._torch.trial import FixedSizes
from guardcache.sir import MetaInfo, Size, SymbolicSize, ValueKind
from guardcache.sir.internal import Condition, Variable, evaluate, leaves_of, product

_MIN_SIZE = 2  # torch takes it for granted of a size that is symbolic


class Sizes(FixedSizes):
    """The variables of one call. `env` is None if it has none."""

    def __init__(self, metas: Iterable[MetaInfo], may_be_unknown: bool = False) -> None:
        metas = list(metas)
        sizes = [size for meta in metas for size in (*meta.shape, meta.value)]
        leaves = [
            leaf for size in sizes if isinstance(size, SymbolicSize) for leaf in leaves_of(size)
        ]
        self.env: Any = None
        if may_be_unknown or leaves or any(meta.kind is ValueKind.NUMBER for meta in metas):
            self.env = ShapeEnv(
                allow_scalar_outputs=False,
                allow_dynamic_output_shape_ops=may_be_unknown,
                duck_shape=False,
            )
        self._examples: dict[str, int] = {}
        self._numbers: dict[str, Any] = {}
        self._variables: dict[Any, Size] = {}
        self._unknowns: dict[Any, Size] = {}  # by expression
        self._conditions: list[Condition] = []
        for leaf in dict.fromkeys(leaves):
            assert isinstance(leaf, Variable), "`unknown_sizes` has replaced the others"
            self._declare(leaf)

    def _declare(self, leaf: Variable) -> None:
        variable = SymbolicSize.variable(leaf.name, leaf.example)
        is_size = leaf.example >= _MIN_SIZE
        create = self.env.create_symbol if is_size else self.env.create_unspecified_symbol
        symbol = create(leaf.example, ConstantSource(leaf.name), DimDynamic.DYNAMIC)
        if is_size:
            self._conditions.append(Condition(variable, ">=", _MIN_SIZE))
        self._examples[leaf.name], self._variables[symbol] = leaf.example, variable
        self._numbers[leaf.name] = self.env.create_symintnode(symbol, hint=leaf.example)

    def to_torch(self, size: Size) -> Any:
        return evaluate(size, self._numbers)

    def number(self, meta: MetaInfo) -> Any:
        """Torch may ask nothing of a number that is no size."""
        if meta.value is not None:
            return self.to_torch(meta.value)
        is_int = meta.python_type is int
        return self.env.create_unbacked_symint() if is_int else self.env.create_unbacked_symfloat()

    def from_torch(self, size: Any) -> Size:
        if type(size) is int:
            return size
        expr = size.node.expr
        if any(map(self.env.is_unbacked_symint, expr.free_symbols)):
            return self._unknowns.setdefault(expr, SymbolicSize.unknown())
        return self._convert(expr)

    def are_equal(self, left: tuple[Size, ...], right: tuple[Size, ...]) -> bool:
        """Whether two shapes are equal, given what torch has assumed so far."""
        return len(left) == len(right) and all(
            a == b or self.from_torch(self.to_torch(a)) == self.from_torch(self.to_torch(b))
            for a, b in zip(left, right, strict=True)
        )

    def conditions(self) -> tuple[Condition, ...]:
        """Comparisons whose outcomes together settle everything that torch has assumed."""
        if self.env is None:
            return ()
        for guard in self.env.guards:
            for test in guard.expr.atoms(Relational):
                left, right = self._convert(test.lhs), self._convert(test.rhs)
                if test.rel_op in ("==", "!="):
                    self._note_equal(left, right)
                elif test.rel_op in (">=", "<"):
                    self._is_at_least(left, right)
                else:
                    self._is_at_least(right, left)
        for symbol, replacement in self.env.replacements.items():
            self._note_equal(self._convert(symbol), self._convert(replacement))
        return tuple(dict.fromkeys(self._conditions))

    def _note_equal(self, left: Size, right: Size) -> None:
        is_equal = evaluate(left - right, self._examples) == 0
        self._conditions.append(Condition(left, "==" if is_equal else "!=", right))

    def _is_at_least(self, left: Size, right: Size) -> bool:
        answer = evaluate(left - right, self._examples) >= 0
        self._conditions.append(Condition(left, ">=" if answer else "<", right))
        return answer

    def _convert(self, expr: Any) -> Size:
        if expr.is_Integer:
            return int(expr)
        if expr in self._variables:
            return self._variables[expr]
        parts = [self._convert(part) for part in expr.args]
        match type(expr).__name__, parts:
            case "Add", _:
                return sum(parts)
            case "Mul", _:
                return product(parts)
            case "Pow" | "PowByNatural", [base, int(exponent)] if exponent >= 0:
                return product([base] * exponent)
            case "FloorDiv" | "CleanDiv", [dividend, divisor]:
                return dividend // divisor
            case "Mod" | "PythonMod", [dividend, divisor]:
                return dividend % divisor
            case "Max" | "Min" as choice, [best, *others]:
                for other in others:
                    best = other if self._is_at_least(other, best) == (choice == "Max") else best
                return best
        raise NotSupportedTensorArgumentError(f"the size {expr} is not a polynomial")
