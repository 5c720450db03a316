"""Expressions and guards as JSON and back."""

from collections.abc import Collection, Sequence
from inspect import Parameter
from typing import Any

import numpy as np

from guardcache import core
from guardcache._errors import LoadError, SaveError
from guardcache._ops.memory import FLAGS
from guardcache.core import (
    ExprNodeBase,
    Frame,
    GuardBase,
    GuardNodeBase,
    expected_by,
    guard_of,
    key_of,
    operands_of,
    operator_of,
)
from guardcache.core.reflection import meets_own_eq
from guardcache.frameworks.saving import Saving, savings_in_use
from guardcache.saved._fields import expect, named, quote
from guardcache.saved._operators import find_operator, name_of_operator
from guardcache.saved._tensor_calls import find_query, name_of_query
from guardcache.saved._tensors import saving_named, saving_of
from guardcache.saved._values import (
    ValueReader,
    ValueWriter,
    is_unique,
    read_dtype,
    write_dtype,
)
from guardcache.sir import Op
from guardcache.sir.internal import function_tested_by, success_test

_OF_TENSORS = ("shape", "strides")
_ATTRIBUTES = {"start", "stop", "step", "flags", *_OF_TENSORS, *FLAGS}  # all that may be read
_TYPE_GUARDS = (core.TypeMatchGuard, core.TensorClassGuard)


class CheckWriter:
    """Spells what depends on `parameters`. All else is a constant, with its value in `frame`."""

    def __init__(self, values: ValueWriter, parameters: Sequence[Parameter], frame: Frame) -> None:
        self._values, self._frame = values, frame
        self._parameters = {each.name for each in parameters}
        self._keywords = {
            core.LocalVarExprNode(each.name) for each in parameters if each.kind is each.VAR_KEYWORD
        }
        self._savings = savings_in_use()

    def reads_arguments(self, expr: ExprNodeBase, typed: Collection[ExprNodeBase] = ()) -> bool:
        if type(expr) is core.TypeExprNode and operands_of(expr)[0] in typed:
            return False
        if isinstance(expr, core.LocalVarExprNode):
            return expr.var_name in self._parameters
        return any(self.reads_arguments(operand, typed) for operand in operands_of(expr))

    def checks_arguments(self, node: GuardNodeBase) -> bool:
        return any(map(self.reads_arguments, getattr(node, "exprs", ())))

    def guards(self, nodes: Sequence[GuardNodeBase]) -> list[list[Any]]:
        """Those on the settings of frameworks, and then those on the arguments."""
        typed = {node.exprs[0] for node in nodes if _is_guard(node, *_TYPE_GUARDS)}  # type: ignore[attr-defined]
        saved = [guard for node in nodes for guard in self.modes(node) or ()]
        return saved + [self._guard(node) for node in nodes if self._is_saved(node, typed)]

    def _is_saved(self, node: GuardNodeBase, typed: Collection[ExprNodeBase]) -> bool:
        """`typed` are the expressions whose class another guard fixes, with all facts about it."""
        exprs = getattr(node, "exprs", ())
        for part in (part for expr in exprs for part in operands_of(expr)):
            if operator_of(part) is meets_own_eq:  # only keeps later guards from calling `__eq__`
                return False
            if operator_of(part) == "is" and not self._keywords.isdisjoint(operands_of(part)):
                return False  # the dict of `**kwargs` is new in every call
        # A backend may have asked for an alignment, but a loaded program runs on the default one.
        is_needed = not _is_guard(node, core.AlignmentMatchGuard)
        return is_needed and any(self.reads_arguments(expr, typed) for expr in exprs)

    def modes(self, node: GuardNodeBase) -> list[list[Any]] | None:
        """The guards that stand for one on a setting of a framework. None for any other node."""
        if not isinstance(node, core.GuardNode) or type(guard_of(node)) is not core.ValueMatchGuard:
            return None
        for saving in self._savings:
            if (
                found := saving.modes_of(node.exprs[0], _value_in(guard_of(node), saving))
            ) is not None:
                write = self._values.write
                return [["mode", name, write(where), write(value)] for name, where, value in found]
        return None

    def expression(self, expr: ExprNodeBase) -> list[Any]:
        if not self.reads_arguments(expr):
            return ["constant", self._values.write(expr.eval(self._frame))]
        operands = [self.expression(operand) for operand in operands_of(expr)]
        match expr:
            case core.LocalVarExprNode():
                return ["argument", expr.var_name]
            case core.ItemExprNode():
                return ["item", *operands]
            case core.SizeExprNode():
                return ["size", *operands, key_of(expr)]
            case core.TypeExprNode():
                return ["type", *operands]
            case core.AttributeExprNode() if expr.attr_name in _ATTRIBUTES:
                self._values.tensors.is_used |= expr.attr_name in _OF_TENSORS
                return ["attribute", *operands, expr.attr_name]
            case core.BinaryExprNode() if operator_of(expr) != "is" or self._keeps_identity(expr):
                return ["binary", operator_of(expr), *operands]
            case core.UnaryExprNode():
                return ["unary", operator_of(expr), *operands]
            case core.CallExprNode() if query := name_of_query(operator_of(expr)):
                return ["call", query, *operands]
            case core.CallExprNode():
                tested = function_tested_by(operator_of(expr))
                name = name_of_operator(Op.of_function(tested or operator_of(expr)))
                return ["succeeds" if tested else "call", name, *operands]
        raise SaveError(f"the format has no expression for `{expr}`")

    def _keeps_identity(self, test: ExprNodeBase) -> bool:
        """Whether `is` means the same after loading. A captured array lives on as its copy."""
        fixed = [
            each.eval(self._frame) for each in operands_of(test) if not self.reads_arguments(each)
        ]
        return all(
            type(value) is np.ndarray or is_unique(value) or _is_tensor(value) for value in fixed
        )

    def _guard(self, node: GuardNodeBase) -> list[Any]:
        try:
            if isinstance(node, core.ExprGuardNode):
                return ["true", self.expression(node.exprs[0])]
            if isinstance(node, core.GuardNode):
                expr, is_absent = node.exprs[0], type(guard_of(node)) is core.AbsenceGuard
                if type(expr) is core.StoredAttributeExprNode and is_absent:
                    self._values.tensors.is_used = True
                    return ["lacks", self.expression(operands_of(expr)[0]), expr.attr_name]
                kind, *expected = self._expectation(guard_of(node))
                return [kind, self.expression(node.exprs[0]), *expected]
            raise SaveError("the format has no such guard")
        except SaveError as error:
            raise SaveError(f"it checks its arguments for `{node}`, and {error}") from None

    def _expectation(self, guard: GuardBase) -> list[Any]:
        write = self._values.write
        match guard:
            case core.ArrayMatchGuard() if expected_by(guard)[2] is None:  # any strides
                dtype, ranges, _ = expected_by(guard)
                minimum = max((low for low, high in ranges if low != high), default=0)
                shape = [low if low == high else None for low, high in ranges]
                return ["array", write_dtype(dtype), shape, minimum]
            case core.TensorClassGuard():
                like, ranges = expected_by(guard)
                minimum = max((low for low, high in ranges if low != high), default=0)
                like = like._replace(shape=[low if low == high else None for low, high in ranges])
                return ["tensor", self._values.tensors.describe(like), like.layout, minimum]
            case core.StridesMatchGuard():
                self._values.tensors.is_used = True
                return ["strides", list(expected_by(guard))]
            case core.TypeMatchGuard():
                return ["type", write(expected_by(guard))]
            case core.IdMatchGuard() if is_unique(expected_by(guard)):
                return ["is", write(expected_by(guard))]
            case core.ValueMatchGuard() if expected_by(guard):
                return ["value", write(*expected_by(guard))]
            case core.DictKeysMatchGuard() if expected_by(guard) is not None:
                return ["keys", write(expected_by(guard))]
            case core.LengthMatchGuard():
                return ["length", expected_by(guard)]
            case core.PresenceGuard():
                return ["present"]
            case core.AbsenceGuard():
                return ["absent"]
        raise SaveError("the format holds only guards on arrays, tensors and plain Python data")


def _is_guard(node: GuardNodeBase, *kinds: type) -> bool:
    return isinstance(node, core.GuardNode) and type(guard_of(node)) in kinds


def _is_tensor(value: object) -> bool:
    saving = saving_of(value)
    return saving is not None and issubclass(type(value), saving.capture.tensor_types)


def _value_in(guard: GuardBase, saving: Saving) -> Any:
    """What a guard on a setting expects. It tells only plain values, so try the dtypes."""
    if plain := expected_by(guard):
        return plain[0]
    return next((each for each in saving.constants.values() if guard.check(each)), NotImplemented)


class CheckReader:
    def __init__(self, values: ValueReader, parameters: Collection[str]) -> None:
        self._values, self._parameters = values, parameters

    def expression(self, data: object) -> ExprNodeBase:
        read = self.expression
        match data:
            case ["argument", str(name)] if name in self._parameters:
                return core.LocalVarExprNode(name)
            case ["constant", value]:
                return core.ConstantExprNode(self._values.read(value))
            case ["item", container, key]:
                return core.ItemExprNode(read(container), read(key))
            case ["size", array, int(axis)]:
                return core.SizeExprNode(read(array), axis)
            case ["type", operand]:
                return core.TypeExprNode(read(operand))
            case ["attribute", owner, str(name)] if name in _ATTRIBUTES:
                return core.AttributeExprNode(read(owner), name)
            case ["binary", str(sign), left, right]:
                return core.BinaryExprNode(read(left), read(right), sign)
            case ["unary", str(sign), operand]:
                return core.UnaryExprNode(read(operand), sign)
            case ["call", name, *operands]:
                function = find_query(name) or find_operator(name).function
                return core.CallExprNode(function, *map(read, operands))
            case ["succeeds", name, *operands]:
                test = success_test(find_operator(name).function)
                return core.CallExprNode(test, *map(read, operands))
        raise LoadError(f"{quote(data)} is not an expression")

    def guard(self, data: object) -> GuardNodeBase:
        match data:
            case ["true", expr]:
                return core.ExprGuardNode(self.expression(expr))
            case ["lacks", owner, str(name)]:
                stored = core.StoredAttributeExprNode(self.expression(owner), name)
                return core.GuardNode(core.AbsenceGuard(), [stored])
            case ["mode", str(name), where, value]:
                saving, expected = saving_named(name), self._values.read(value)
                if saving.turns_on_autocast(name, expected):
                    self._values.tensors.require_same_kind_of_device(saving)
                operands = map(core.ConstantExprNode, self._values.read(where))
                mode = core.CallExprNode(named(saving.modes, name, "mode"), *operands)
                return core.GuardNode(core.ValueMatchGuard(expected), [mode])
            case [kind, expr, *expected] if guard := self._expectation([kind, *expected]):
                return core.GuardNode(guard, [self.expression(expr)])
        raise LoadError(f"{quote(data)} is not a guard")

    def _expectation(self, data: list[Any]) -> GuardBase | None:
        read = self._values.read
        match data:
            case ["array", dtype, list(shape), int(minimum)]:
                return core.ArrayMatchGuard(read_dtype(dtype), shape, minimum)
            case ["tensor", record, layout, int(minimum)]:
                return self._values.tensors.guard(record, layout, minimum)
            case ["strides", list(strides)]:
                return core.StridesMatchGuard(strides)
            case ["type", cls]:
                return core.TypeMatchGuard(read(cls))
            case ["is", value] if is_unique(target := read(value)):
                return core.IdMatchGuard(target)
            case ["value", value]:
                return core.ValueMatchGuard(read(value))
            case ["keys", keys]:
                return core.DictKeysMatchGuard(expect(read(keys), tuple, "the keys"))
            case ["length", int(length)]:
                return core.LengthMatchGuard(length)
            case ["present"]:
                return core.PresenceGuard()
            case ["absent"]:
                return core.AbsenceGuard()
        return None
