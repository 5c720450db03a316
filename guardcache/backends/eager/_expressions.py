"""Spells statements as `ast` nodes. Nothing that a user wrote is ever parsed."""

import ast
import functools
import itertools
import operator
import types
from collections.abc import Callable, Hashable
from typing import Any

from guardcache._ops import ERRORS, SIZE_OF
from guardcache.sir import Statement, StatementKind, Symbol
from guardcache.sir.internal import BINARY, BUILD, COMPARISON, CONSTANT, IN_PLACE, UNARY, symbols_in

_LITERALS = (bool, int, float, complex, str, bytes, type(None), type(Ellipsis))
_LITERAL_TYPE_IDS = frozenset(map(id, _LITERALS))
_BASIC_INDEX_TYPES = frozenset({int, type(None), type(Ellipsis)})
_RESERVED = ("__debug__", "None", "True", "False")
_CHOICES: dict[Callable[..., Any], ast.cmpop] = {min: ast.Gt(), max: ast.Lt()}
_OF_NUMBERS = (StatementKind.NUMPY, StatementKind.SYMBOLIC)
_LOAD, _STORE = ast.Load(), ast.Store()


@functools.lru_cache(maxsize=256)
def position(line: int) -> dict[str, Any]:
    # Without columns, a traceback underlines nothing rather than the wrong thing.
    return {"lineno": line, "end_lineno": line, "col_offset": -1, "end_col_offset": -1}


def is_store(statement: Statement) -> bool:
    """Whether it can be spelled `target[key] = value` or `target.name = value`."""
    function, args = statement.op.function, statement.args
    if function is setattr and len(args) == 3 and not statement.kwargs:
        return not statement.outputs and type(args[1]) is str and args[1] not in _RESERVED
    return function is operator.setitem and not statement.outputs


def operands(statement: Statement) -> list[Symbol]:
    """The symbols that the statement reads, in the order in which its syntax evaluates them."""
    if is_store(statement):
        target, index, value = statement.args
        return symbols_in((value, target, index))
    return statement.inputs


def is_expression(statement: Statement) -> bool:
    return not is_store(statement) and not _is_in(statement.op.function, IN_PLACE)


def _is_immutable(value: Any) -> bool:
    kind = type(value)
    return all(map(_is_immutable, value)) if kind is tuple else id(kind) in _LITERAL_TYPE_IDS


def _is_unique(value: Any) -> bool:
    """Whether all literals that are equal to this one are the same object."""
    if type(value) is int:
        return -5 <= value <= 256
    return value is None or value is ... or type(value) is bool


def _is_in(function: Callable[..., Any], table: dict[Callable[..., Any], Any]) -> bool:
    # The callable of a PYTHON statement need not be hashable.
    return type(function) is types.BuiltinFunctionType and function in table


def _basic_index_key(index: Any, parts: tuple[Any, ...]) -> Hashable:
    """Tells apart constant indices that have a slice, which is not hashable. None for any other."""
    key: list[Any] = [type(index)]
    for part in parts:
        bounds = (part.start, part.stop, part.step) if type(part) is slice else (part,)
        if not _BASIC_INDEX_TYPES.issuperset(map(type, bounds)):
            return None
        key.append(bounds)
    return tuple(key) if slice in map(type, parts) else None


class NodeBuilder:
    """Makes the nodes of one function, at the line in `at`, and collects its constants."""

    def __init__(self, read: Callable[[Symbol], ast.expr], line: int) -> None:
        self.at = position(line)
        # The compiler merges equal literals, which `is` would show if one leaves the function.
        self.keeps_identity = False
        self.constants: dict[str, Any] = {}
        self._constant_names: dict[Hashable, str] = {}
        self._loads: dict[tuple[str, int], ast.Name] = {}
        self._read = read
        self._choices = itertools.count()

    def load(self, name: str) -> ast.Name:
        # The compiler only reads nodes, so those of an unrolled loop can be shared.
        key = name, self.at["lineno"]
        if (node := self._loads.get(key)) is None:
            node = self._loads[key] = ast.Name(name, _LOAD, **self.at)
        return node

    def store(self, name: str) -> ast.Name:
        return ast.Name(name, _STORE, **self.at)

    def take(self, name: str) -> ast.expr:
        """`(name, name := None)[0]`: the value, with no reference left in the variable."""
        clear = ast.NamedExpr(self.store(name), self.value(None), **self.at)
        pair = ast.Tuple([self.load(name), clear], _LOAD, **self.at)
        return ast.Subscript(pair, self.value(0), _LOAD, **self.at)

    def value(self, value: Any) -> ast.expr:
        kind = type(value)
        if kind is Symbol:
            return self._read(value)
        if self.keeps_identity and _is_immutable(value) and not _is_unique(value):
            return self._constant(value, id(value))
        if id(kind) in _LITERAL_TYPE_IDS:
            return ast.Constant(value, **self.at)
        if kind is tuple:
            return ast.Tuple(self._values(value), _LOAD, **self.at)
        if kind is list:
            if self.keeps_identity and value and _is_immutable(items := tuple(value)):
                return ast.List(
                    [ast.Starred(self.value(items), _LOAD, **self.at)], _LOAD, **self.at
                )
            return ast.List(self._values(value), _LOAD, **self.at)
        if kind is dict:
            pairs = [self._values(item) for item in value.items()]
            return ast.Dict([key for key, _ in pairs], [item for _, item in pairs], **self.at)
        if kind is slice:
            bounds = self._values((value.start, value.stop, value.step))
            return ast.Call(self._constant(slice, id(slice)), bounds, [], **self.at)
        return self._constant(value, id(value))

    def expression(self, statement: Statement) -> ast.expr:
        op, args, at = statement.op, statement.args, self.at
        function = op.function
        if function is operator.getitem:
            return ast.Subscript(self.value(args[0]), self._index(statement), _LOAD, **at)
        nodes = self._values(args)
        if _is_in(function, BINARY):
            return ast.BinOp(nodes[0], BINARY[function], nodes[1], **at)
        if _is_in(function, COMPARISON):
            return ast.Compare(nodes[0], [COMPARISON[function]], [nodes[1]], **at)
        if _is_in(function, UNARY):
            return ast.UnaryOp(UNARY[function], nodes[0], **at)
        if _is_in(function, _CHOICES) and len(nodes) == 2 and statement.kind in _OF_NUMBERS:
            return self._choice(_CHOICES[function], *nodes)
        if op is BUILD or op is CONSTANT:
            return nodes[0]
        if op is SIZE_OF.op:
            return ast.Subscript(
                ast.Attribute(nodes[0], "shape", _LOAD, **at), nodes[1], _LOAD, **at
            )
        if op.attribute:
            return ast.Attribute(nodes[0], op.attribute, _LOAD, **at)
        keywords = [ast.keyword(k, self.value(v), **at) for k, v in statement.kwargs.items()]
        if op.method:
            method = ast.Attribute(nodes[0], op.method, _LOAD, **at)
            return ast.Call(method, nodes[1:], keywords, **at)
        return ast.Call(self._constant(function, id(function)), nodes, keywords, **at)

    def assignment(self, statement: Statement) -> ast.stmt:
        value, owner = self.value(statement.args[2]), self.value(statement.args[0])
        target: ast.expr
        if statement.op.function is setattr:
            target = ast.Attribute(owner, statement.args[1], _STORE, **self.at)
        else:
            target = ast.Subscript(owner, self._index(statement), _STORE, **self.at)
        return ast.Assign([target], value, **self.at)

    def update(self, statement: Statement, result: str) -> list[ast.stmt]:
        """`result = target; result += value`, for any in-place operator."""
        target, value = self._values(statement.args)
        node = IN_PLACE[statement.op.function]
        is_there = type(target) is ast.Name and target.id == result
        first = [] if is_there else [ast.Assign([self.store(result)], target, **self.at)]
        return [*first, ast.AugAssign(self.store(result), node, value, **self.at)]

    def raising(self, statement: Statement) -> ast.stmt:
        """A real `raise`, so that the traceback ends at the user's line."""
        (name, *values), at = statement.args, self.at
        args = self._values(values)
        if formats := statement.kwargs.get("formats"):
            specifications = [ast.JoinedStr([self.value(each)], **at) for each in formats]
            pairs = zip(args, specifications, strict=True)
            args = [ast.JoinedStr([ast.FormattedValue(a, -1, b, **at) for a, b in pairs], **at)]
        return ast.Raise(ast.Call(self.value(ERRORS[name]), args, [], **at), None, **at)

    def _choice(self, test: ast.cmpop, first: ast.expr, second: ast.expr) -> ast.expr:
        """`min` or `max` of two scalars, without the call, which costs more than the comparison."""
        names = [f"m{next(self._choices)}" for _ in range(2)]
        left, right = (
            ast.NamedExpr(self.store(name), node, **self.at)
            for name, node in zip(names, (first, second), strict=True)
        )
        is_second = ast.Compare(left, [test], [right], **self.at)
        return ast.IfExp(is_second, self.load(names[1]), self.load(names[0]), **self.at)

    def _values(self, values: Any) -> list[ast.expr]:
        return [self.value(value) for value in values]

    def _index(self, statement: Statement) -> ast.expr:
        index = statement.args[1]
        parts = index if type(index) is tuple else (index,)
        if statement.kind is StatementKind.NUMPY and (key := _basic_index_key(index, parts)):
            return self._constant(index, key)  # built once, not on each call
        nodes = [self._slice(part) if type(part) is slice else self.value(part) for part in parts]
        return ast.Tuple(nodes, _LOAD, **self.at) if type(index) is tuple else nodes[0]

    def _slice(self, part: slice) -> ast.expr:
        start, stop, step = self._values((part.start, part.stop, part.step))
        return ast.Slice(start, stop, step, **self.at)

    def _constant(self, value: Any, key: Hashable) -> ast.expr:
        if (name := self._constant_names.get(key)) is None:
            name = self._constant_names[key] = f"c{len(self.constants)}"
            self.constants[name] = value
        return self.load(name)
